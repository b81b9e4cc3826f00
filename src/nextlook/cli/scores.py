"""What `eval` prints, and `calibrate` of counts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nextlook.cli.output import per_glimpse, percent, table

if TYPE_CHECKING:
    from nextlook.analysis.detection import Detection, Figures, Slip
    from nextlook.analysis.evaluation import Evaluation
    from nextlook.analysis.tallies import Kind, Mistake, Stopped, Subset
    from nextlook.core.calibration import Calibration, Miscounts

_MOST_CLASSES = 20  # a wider matrix fits no terminal
_MOST_SUBSETS, _MOST_MISTAKES = 15, 10


def evaluation(result: "Evaluation", fitted: "Calibration | None") -> str:
    title = f"{result.images:,} images ({result.split}), {result.images_per_second:,.0f} a second."
    finds = _detection(result.detection) if result.detection else ""
    if not result.accuracy:
        held = f" {result.held:.1%} were held, so their objects count as missed." * bool(result.held)
        return f"{result.images:,} images ({result.split}).{held}\n\n{finds}"
    if result.first == "learned" and result.area[0] < 1:
        title += "\nThe first glimpse is learned, which departs from the standard protocol."
    columns = {"Accuracy": result.accuracy, "Balanced": result.balanced_accuracy, "Area seen": result.area}
    steps = per_glimpse(columns | {"Pixels read": result.pixels_read})
    if result.stopped and fitted and fitted.false_alarms:  # its threshold is only for the last glimpse
        parts = [title.splitlines()[0], _headline(result, result.stopped), _stopped(result.stopped, fitted)]
        parts.append(_kinds(result.per_kind))
    elif result.stopped is None:
        parts = [f"{title}\n{steps}", _headline(result, result), _per_class(result)]
    else:  # all that follows the table is of the answers that `predict` gives
        plain = "The most probable class after each glimpse, without any stop or calibration:"
        parts = [f"{title}\n{plain}\n{steps}", _headline(result, result.stopped)]
        parts += [_stopped(result.stopped, fitted), _per_class(result.stopped)]
    if result.tiles_fetched is not None:
        parts.append(
            f"Fetched from each tiled file: {result.tiles_fetched:,.1f} tiles, {result.bytes_fetched:,.0f} "
            "bytes."
        )
    parts += [
        _subsets("Site", result.per_site),
        _subsets("Group", result.per_group),
        _mistakes(result.mistakes),
        finds,
    ]
    return "\n\n".join(filter(None, parts))


def _shown(figures: Any, name: str, form: str = ".1%") -> str:
    """A figure, or the last of its list, with its interval."""
    value = getattr(figures, name)
    if (value := value[-1] if isinstance(value, list) else value) is None:
        return ""
    ends = " to ".join(format(end, form) for end in figures.intervals.get(name, ()))
    return format(value, form) + f" ({ends})" * bool(ends)


def _headline(result: "Evaluation", given: "Evaluation | Stopped") -> str:
    rows = [
        ("Accuracy", _shown(given, "accuracy")),
        ("Balanced accuracy", _shown(given, "balanced_accuracy")),
        ("AUC" + ", after the last glimpse" * (given is not result), _shown(result, "auc", ".3f")),
        *(
            (name.replace("_", " ").capitalize(), format(value, ".1%" if result.per_kind else ".3g"))
            for name, value in given.metrics.items()
        ),
        ("Held, and so counted as wrong", _shown(given, "held") if given.held else ""),
        ("Evidence found, where there are boxes", _shown(result, "found")),
        ("Best place on the defect", _shown(result, "on_defect")),
    ]
    heading = "95% interval, allowing for groups" if result.per_group else "95% interval"
    when = "After the last glimpse" if given is result else "As the model answers"
    return table([when, f"({heading})"], [row for row in rows if row[1]])


def _per_class(result: "Evaluation | Stopped") -> str:
    """And the confusion matrix, if it fits. Its columns are numbered as the rows are."""
    matrix = result.confusion if len(result.per_class) <= _MOST_CLASSES else None
    names = [f"{at:2}. {name}" if matrix else name for at, name in enumerate(result.per_class, start=1)]
    rows = (
        [name, each.images, _shown(each, "accuracy"), _shown(each, "precision"), _shown(each, "auc", ".3f")]
        for name, each in zip(names, result.per_class.values(), strict=True)
    )
    figures = table(["Class", "Images", "Accuracy", "Precision", "AUC"], rows)
    if not matrix:
        return figures
    counts = ([name, *row] for name, row in zip(names, matrix, strict=True))
    return f"{figures}\n\n{table(['Taken for', *range(1, len(matrix) + 1)], counts)}"


def _kinds(kinds: Mapping[str, "Kind"]) -> str:
    rows = (
        [name, each.images, _shown(each, "recall"), _shown(each, "auc", ".3f"), _shown(each, "on_defect")]
        for name, each in kinds.items()
    )
    return table(["Kind of defect", "Images", "Recall", "AUC", "Best place on it"], rows) if kinds else ""


def _stopped(result: "Stopped", fitted: "Calibration | None") -> str:
    lines = [
        f"It takes {_shown(result, 'mean_glimpses', '.2f')} glimpses on average, and "
        f"{percent(result.pixels_read)} of the pixels. {result.undecided:.1%} end undecided."
    ]
    lines += _promises(result, fitted) if fitted else []
    if result.recall is not None and result.false_alarms is not None:
        lines.append(f"False alarms: {_shown(result, 'false_alarms')} of the other classes' images.")
    if result.set_size is not None:
        lines.append(f"A set holds {result.set_size:.2f} labels on average.")
    if result.unfamiliar is not None:
        lines.append(f"Unfamiliar: {_shown(result, 'unfamiliar')}.")
    elif fitted and not fitted.false_alarms:
        lines.append("An earlier release calibrated this model, so it cannot tell an unfamiliar scene.")
    if result.guaranteed < 1 and fitted:
        lines.append(f"No guarantee holds for {1 - result.guaranteed:.1%} of these episodes.")
    return "\n".join(lines)


def _promises(result: "Stopped", fitted: "Calibration") -> list[str]:
    """Each beside the figure that counts the same thing."""
    lines = []
    for name, words, bound, promised in (
        ("loss", "Stopping early loses, in accuracy", "at most", fitted.max_loss),
        ("recall", "Recall of the promised class", "at least", fitted.recall and fitted.recall.share),
        ("coverage", "Label sets that hold every true label", "at least", fitted.coverage),
        ("false_alarms", "False alarms on good scenes", "on average at most", fitted.false_alarms),
    ):
        if promised and (figure := _shown(result, name)):
            if result.by_group:
                figure = f"{figure} by scene, and {_shown(result.by_group, name)} by group"
            scope = ", by group only" * bool(result.by_group)
            lines.append(f"{words}: {figure}. Promised: {bound} {100 * promised:.4g}%{scope}.")
    return lines


def _subsets(heading: str, subsets: Mapping[str, "Subset"]) -> str:
    worst = sorted(subsets.items(), key=lambda pair: (pair[1].accuracy, -pair[1].images))[:_MOST_SUBSETS]
    rows = (
        [
            name,
            each.images,
            _shown(each, "accuracy"),
            _shown(each, "balanced_accuracy"),
            _shown(each, "auc", ".3f"),
        ]
        for name, each in worst
    )
    rest = f"\nThose are the worst of {len(subsets):,}. --json has them all." * (len(subsets) > len(worst))
    return table([heading, "Images", "Accuracy", "Balanced", "AUC"], rows) + rest if subsets else ""


def _mistakes(mistakes: "list[Mistake]") -> str:
    rows = (
        [
            each.image,
            each.label or "(nothing)",
            *(
                ("(held)", "")
                if each.answer is None
                else (each.answer or "(nothing)", f"{each.probability:.1%}")
            ),
        ]
        for each in mistakes[:_MOST_MISTAKES]
    )
    rest = f"\nThose are the surest of {len(mistakes):,}. --mistakes FILE.csv writes them all."
    text = table(["Mistake", "Label", "Answer", "Probability"], rows) + rest * (
        len(mistakes) > _MOST_MISTAKES
    )
    return text if mistakes else ""


def _detection(result: "Detection") -> str:
    def row(name: str, each: "Figures") -> list[object]:
        values = each.ap50, each.centre_ap, each.precision, each.recall, each.count_error, each.scene_error
        forms = ".3f", ".3f", ".1%", ".1%", "+.1%", ".2f"
        cells = (
            "" if value is None else format(value, form) for value, form in zip(values, forms, strict=True)
        )
        return [name, each.objects, each.found, *cells]

    rows = [row(*pair) for pair in result.per_class.items()]
    header = "Class", "Objects", "Found", "AP50", "Centre AP", "Precision", "Recall", "Count", "Off a scene"
    lines = [
        f"Finds in {result.scenes:,} scene(s), from {percent(result.pixels_read)} of the pixels:",
        table(header, rows + [row("All", result)] * (len(rows) > 1)),
        "",
    ]
    if rising := [pair for pair in result.recall_by_pixels if pair[1]]:
        shares, recalls = zip(*rising, strict=True)
        lines += [table(["Pixels read", *map(percent, shares)], [["Recall", *map(percent, recalls)]]), ""]
    if result.calibration_error is not None:
        lines.append(f"The finds' probabilities are off by {100 * result.calibration_error:.1f} points.")
    for whose, coverage, width in (
        ("a scan's count, which makes no such promise,", result.coverage, result.width),
        ("the true count", result.true_coverage, result.true_width),
    ):
        if coverage is not None:
            lines.append(
                f"The interval for {whose} holds the truth in {coverage:.1%} of cases. Width: {width:.1f}."
            )
    slips = _slips("Worst misses", result.misses), _slips("Worst false finds", result.false_finds)
    return "\n\n".join(filter(None, ["\n".join(lines), *slips]))


def _slips(heading: str, slips: "list[Slip]") -> str:
    rows = ([each.image, each.label, f"{each.probability:.1%}", each.top, each.left] for each in slips)
    return table([heading, "Class", "Probability", "Top", "Left"], rows) if slips else ""


def miscounts(fitted: Mapping[str, "Miscounts"]) -> str:
    rows = (
        [
            name,
            *map(int, (each.false_per_find.exposure, each.false_per_find.errors, each.missed_per_hit.errors)),
        ]
        for name, each in fitted.items()
    )
    return (
        f"Counts, from scans of {next(iter(fitted.values())).scenes:,} scenes or groups:\n"
        f"{table(['Class', 'Found', 'False', 'Missed'], rows)}\n"
        "`find` now gives these classes a 95% interval for the true count."
    )
