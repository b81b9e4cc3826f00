"""`nextlook.check`: what a data set holds, and what is wrong with it."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextlook.core.task import Task, check_classes, sorted_classes
from nextlook.data.box_sheet import sheet_of
from nextlook.data.catalog import is_far
from nextlook.data.columns import Labelling
from nextlook.data.dataset import Described, Example, Splits, require_finite, strangers
from nextlook.data.formats.boxes import FEW_BOXES
from nextlook.data.formats.tables import origin_of
from nextlook.data.parallel import in_parallel
from nextlook.data.problems import LeftOut, Problem
from nextlook.data.readers import output_path, read_data
from nextlook.data.splitting import straddling_groups
from nextlook.data.units import dim_type, odd_channels
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.files import save
from nextlook.portable.units import white_of
from nextlook.progress import progress_bar
from nextlook.recipe import Variation
from nextlook.scenes.conversions import Decoding, Tally
from nextlook.scenes.images import name_of
from nextlook.tasks.several_labels import SeveralLabels

_NO_SHARED_CLASS = "This split shares no class with training, so its folders are probably not classes."


@dataclass(frozen=True, kw_only=True)
class Check:
    """The counts are of readable images.

    Attributes:
        splits: For each split, the images of each class. Data without splits has one, called "all".
        tables: The tables of labels and the columns that were used, if any.
        groups: How many groups the table of labels names.
        sizes: The images of each "height×width", from the commonest.
        formats: The images of each number of channels and type, such as "3 × uint8".
        conversions: How many images each conversion applies to.
        duplicates: The paths of each set of images with the same pixels.
        problems: Each has a `path` and a `reason`.
        boxes: Each has its image's `path`, and a `label`, `top`, `left`, `height` and `width`, in pixels.
        box_format: The format that the boxes were recognised as, such as "COCO".
        box_sizes: By class, the boxes' `count`, and the least, median and greatest `height` and `width`.
        ignored: The regions that are neither objects nor background, as `boxes`. The label "" is any class.
        left_out: What gave no boxes. Each has a `reason`, a `count` and a few `examples`.
        plot: Where the sheet of boxed crops is, if one was drawn.

    >>> nextlook.check((images, labels)).sizes
    {'12×16': 200}
    """

    images: int
    classes: list[str]
    splits: dict[str, dict[str, int]]
    tables: str | None
    groups: int
    sizes: dict[str, int]
    formats: dict[str, int]
    conversions: dict[str, int]
    duplicates: list[list[str]]
    problems: list[Problem]
    boxes: list[dict[str, Any]]
    box_format: str | None
    box_sizes: dict[str, dict[str, Any]]
    ignored: list[dict[str, Any]]
    left_out: list[LeftOut]
    plot: str | None


@dataclass(frozen=True, slots=True)
class _Image:
    name: str
    split: str
    example: Example
    fingerprint: int
    shape: tuple[int, ...]
    type: str
    conversions: frozenset[str]
    peak: float  # as a share of white; NaN if that is unknown


def check(
    data: Any,
    *,
    boxes: str | os.PathLike[str] | None = None,
    point_size: int | None = None,
    keep: str | Sequence[str] = (),
    series: int | None = None,
    nodata: float | None = None,
    plot: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Check:
    """Decode every image as training would, and report on the data.

    Args:
        data: Anything that `train` takes.
        boxes, point_size, keep, series, nodata: As for `train`.
        plot: A PNG file for a sheet of the boxes' crops. Nothing else is written.
        progress: Show a progress bar on standard error.

    >>> found = nextlook.check((images, labels))
    >>> found.splits, found.problems
    ({'all': {'dark': 100, 'light': 100}}, [])
    """
    if plot is not None and boxes is None:
        raise UsageError("The plot of `check` shows the boxes. Add --boxes, or leave out --plot.")
    problems, plot = list[Problem](), output_path(plot, {"data": data, "boxes": boxes}, "--plot", (".png",))
    decoding = Decoding.parse({"keep": keep, "series": series, "nodata": nodata})
    labelling = Labelling(boxes, point_size=Variation.parse({"point_size": point_size}).point_size)
    splits = read_data(data, lambda _, found: problems.extend(found), decoding, labelling=labelling)
    problems += [Problem(name, _NO_SHARED_CLASS) for name in strangers(splits)]
    given = [(split, example) for split, examples in splits.items() for example in examples]
    task = SeveralLabels if SeveralLabels.suits([example for _, example in given]) else Task
    check_classes(len({name for _, example in given for name in task.names_in(example)}))
    images = _readable(given, problems, progress)
    duplicates = _duplicates(images)
    problems += [*_odd_ones(images), *_harmful(duplicates), *_straddling(images, straddling_groups(splits))]
    conversions = Tally()
    for image in images:
        conversions.note(image.name, image.conversions)
    conversions.warn_of_losses()
    counts = Counter((image.split, name) for image in images for name in task.names_in(image.example))
    classes = sorted_classes(label for _, label in counts)
    if plot:
        save(plot, sheet_of([image.example for image in images]))
    return Check(
        images=len(images),
        classes=classes,
        splits={split: {name: counts[split, name] for name in classes} for split in splits},
        tables=origin_of(splits),
        groups=len({image.example.group for image in images} - {None}),
        sizes=_tally(f"{image.shape[0]}×{image.shape[1]}" for image in images),
        formats=_tally(f"{image.shape[2]} × {image.type}" for image in images),
        conversions=dict(conversions.counts.most_common()),
        duplicates=[[image.name for image in alike] for alike in duplicates],
        problems=[*problems, *_few_boxes(images, str(boxes))],
        plot=str(plot) if plot else None,
        **_of_boxes(images, splits),
    )


def _readable(given: list[tuple[str, Example]], problems: list[Problem], progress: bool) -> list[_Image]:
    images: list[_Image] = []
    with progress_bar(progress) as show:
        outcomes = in_parallel(
            lambda place: _inspect(place, *given[place]),
            range(len(given)),
            are_far=is_far(each.source for _, each in given),
        )
        for done, outcome in enumerate(outcomes):
            if isinstance(outcome, Problem):
                problems.append(outcome)
            else:
                images.append(outcome)
            show("Reading the images", done / len(given))
    return images


def _duplicates(images: list[_Image]) -> list[list[_Image]]:
    copies: dict[int, list[_Image]] = {}
    for image in images:
        copies.setdefault(image.fingerprint, []).append(image)
    return [alike for alike in copies.values() if len(alike) > 1]


def _of_boxes(images: list[_Image], splits: Splits) -> dict[str, Any]:
    """The fields of `Check` that are about them."""
    rows = {
        field: [
            {"path": each.name, "label": name, **box._asdict()}
            for each in images
            for box, name in getattr(each.example, field)
        ]
        for field in ("boxes", "ignored")
    }
    sides: dict[str, list[tuple[int, int]]] = {}
    for row in rows["boxes"]:
        sides.setdefault(row["label"], []).append((row["height"], row["width"]))
    sizes = {}
    for name in sorted_classes(sides):
        heights, widths = np.quantile(sides[name], (0, 0.5, 1), axis=0).round().astype(int).T.tolist()
        sizes[name] = {"count": len(sides[name]), "height": heights, "width": widths}
    described = splits if isinstance(splits, Described) else Described({}, None)
    return {**rows, "box_sizes": sizes, "box_format": described.box_format, "left_out": [*described.left_out]}


def _inspect(place: int, split: str, example: Example) -> _Image | Problem:
    name = name_of(example.source, place)
    try:
        scene, peak = example.open(loaded=True), np.nan
        for piece in scene.pieces():
            require_finite(piece)
            peak = np.fmax(peak, np.fmax.reduce(piece, axis=None))
        share = peak / (white_of(scene.dtype) or np.nan)
        return _Image(
            name, split, example, example.identity(scene), scene.shape, scene.dtype.name, scene.notes, share
        )
    except UnreadableImageError as error:
        return Problem(name, str(error))


def _tally(names: Iterator[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _odd_ones(images: list[_Image]) -> Iterator[Problem]:
    if images:
        channels, odd = odd_channels(np.array([image.shape[2] for image in images]))
        for image in map(images.__getitem__, odd):
            yield Problem(image.name, f"It has {image.shape[2]} channel(s), and most images have {channels}.")
        if dim := dim_type(
            np.array([each.type for each in images]), np.array([each.peak for each in images])
        ):
            yield Problem(images[dim[1]].name, dim[0])


def _few_boxes(images: list[_Image], path: str) -> Iterator[Problem]:
    for name, count in sorted(Counter(name for each in images for _, name in each.example.boxes).items()):
        if count < FEW_BOXES:
            yield Problem(
                path, f"'{name}' has only {count} box(es). Box at least {2 * FEW_BOXES} to find it."
            )


def _harmful(duplicates: list[list[_Image]]) -> Iterator[Problem]:
    """A copy does no harm within one split and class."""
    for first, *others in duplicates:
        for image in others:
            if image.split != first.split:
                yield Problem(image.name, f"It is a duplicate of {first.name}, across splits.")
            elif image.example.label != first.example.label:
                yield Problem(image.name, f"It is a duplicate of {first.name}, with another label.")


def _straddling(images: list[_Image], groups: dict[str, list[str]]) -> Iterator[Problem]:
    for group, image in {image.example.group or "": image for image in images}.items():
        if group in groups:
            yield Problem(image.name, f"Its group, '{group}', is in {' and '.join(groups[group])}.")
