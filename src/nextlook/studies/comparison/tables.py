"""A comparison's CSV files."""

from collections.abc import Iterator
from operator import attrgetter

from nextlook.data.spreadsheets import Row
from nextlook.studies.comparison.results import Comparison, Curve


def summary_rows(results: Comparison) -> Iterator[Row]:
    costs = "images_per_second", "training_seconds", "epochs"
    others = "found", "balanced_accuracy", "auc"
    yield "name", "seeds", "accuracy", "low", "high", "area", *costs, "pixels_read", *others
    for each in results.methods:
        last = each.accuracy[-1], *each.interval[-1], each.area[-1]
        figures = *attrgetter(*costs)(each), each.pixels_read[-1], *attrgetter(*others)(each)
        yield each.name, len(each.seeds), *last, *figures


def curve_rows(results: Comparison) -> Iterator[Row]:
    yield "name", "view", "images", "glimpses", "accuracy", "low", "high", "area"
    for method in results.methods:
        views: dict[str, Curve] = {"own": method, **method.views}
        for view, curve in views.items():
            points = zip(curve.accuracy, curve.interval, curve.area, strict=True)
            for step, (accuracy, interval, area) in enumerate(points, start=not view.startswith("occluded")):
                yield method.name, view, curve.images, step, accuracy, *interval, area


def difference_rows(results: Comparison) -> Iterator[Row]:
    yield "first", "second", "glimpses", "difference", "low", "high", "excludes_zero"
    for pair in results.differences:
        for step, (difference, (low, high)) in enumerate(
            zip(pair.difference, pair.interval, strict=True), start=1
        ):
            yield pair.first, pair.second, step, difference, low, high, low > 0 or high < 0
