"""What the commands print."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from nextlook.errors import listed, printable

if TYPE_CHECKING:
    from nextlook.analysis.audit import MeanGain
    from nextlook.core.calibration import Calibration
    from nextlook.core.task import Task
    from nextlook.data.inspection import Check
    from nextlook.model.prediction import Prediction
    from nextlook.studies.comparison.results import Comparison, Summary
    from nextlook.studies.driver import Claim
    from nextlook.studies.papers.results import Results, Run


def say(line: str) -> None:
    print(printable(line))


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], first: Literal["left", "right"] = "left"
) -> str:
    """The columns after the first are set to the right. No cell is wrapped, or read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cells(row: Sequence[object]) -> list[Text]:
        return [Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row]

    grid = Table(box=None, pad_edge=False)
    for number, title in enumerate(cells(header)):
        grid.add_column(title, justify="right" if number else first)
    for row in rows:
        grid.add_row(*cells(row))
    Console(file=(text := io.StringIO()), width=sys.maxsize, color_system=None, force_jupyter=False).print(
        grid
    )
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def check(result: "Check") -> str:
    groups = f" in {result.groups:,} groups" if result.groups else ""
    counts = [[name, *(split[name] for split in result.splits.values())] for name in result.classes]
    lines = [f"{result.images:,} readable images of {len(result.classes):,} classes{groups}.", ""]
    lines[1:1] = [printable(f"Labels: {result.tables}")] if result.tables else []
    lines += [table(["Class", *result.splits], counts), ""]
    for title, tally in (
        ("Sizes", result.sizes),
        ("Channels", result.formats),
        ("Conversions", result.conversions),
    ):
        lines.append(
            f"{title}: {listed((f'{name} ({count:,})' for name, count in tally.items()), 8) or 'none'}"
        )
    lines.append(f"Duplicates: {sum(len(alike) - 1 for alike in result.duplicates) or 'none'}")
    lines += _boxes(result) if result.box_format else []
    lines.append(f"Problems: {len(result.problems) or 'none'}")
    return "\n".join(
        lines + [printable(f"  {problem.path}: {problem.reason}") for problem in result.problems]
    )


def _boxes(result: "Check") -> list[str]:
    rows = [
        [
            name,
            sizes["count"],
            *("{1:,} ({0:,} to {2:,})".format(*sizes[side]) for side in ("height", "width")),
        ]
        for name, sizes in result.box_sizes.items()
    ]
    boxed = len({each["path"] for each in result.boxes})
    lines = ["", f"Boxes: {len(result.boxes):,} in {boxed:,} image(s), read as {result.box_format}.", ""]
    lines += [table(["Class", "Boxes", "Median height", "Median width"], rows), ""]
    lines += [f"Regions to ignore: {len(result.ignored):,}"] * bool(result.ignored)
    lines.append("Left out:" if result.left_out else "Left out: nothing")
    lines += [
        printable(f"  {each.count:,} {each.reason}: {listed(each.examples)}") for each in result.left_out
    ]
    return [*lines, *[printable(f"Sheet of boxed crops: {result.plot}")] * bool(result.plot), ""]


def per_glimpse(columns: Mapping[str, Sequence[float]]) -> str:
    """A table of fractions, with a row for each glimpse."""
    rows = enumerate(zip(*columns.values(), strict=True), start=1)
    return table(["Glimpse", *columns], ([step, *map(percent, row)] for step, row in rows), "right")


def percent(share: float) -> str:
    """A few patches of a huge scene must not show as 0.0%."""
    return f"{share:.3%}" if 0 < share < 0.001 else f"{share:.1%}"


def mean_gains(means: Mapping[str, "MeanGain"], heading: str = "Positions") -> str:
    rows = (
        [name, *map("{:.3f}".format, (each.predicted, each.kl, each.fall))] for name, each in means.items()
    )
    return table([heading, "Predicted", "Realised KL", "Fall in cross-entropy"], rows)


def results(results: "Results") -> str:
    rows = (
        [run.name, str(run.seed), *_last(run), f"{run.paper:.2%}" if run.paper else ""]
        for run in results.runs
    )
    return "\n".join(
        [table(["Run", "Seed", "Accuracy", "95% interval", "Paper"], rows), *_verdicts(results.claims)]
    )


def comparison(results: "Comparison", out: Path) -> str:
    rows = (
        [
            each.name,
            *_last(each),
            "" if each.auc is None else f"{each.auc:.3f}",
            f"{each.area[-1]:.0%}",
            percent(each.pixels_read[-1]),
            round(each.images_per_second),
        ]
        for each in results.methods
    )
    methods = table(
        ["Method", "Accuracy", "95% interval", "AUC", "Area", "Pixels read", "Images a second"], rows
    )
    folded = results.protocol if "folds" in results.recipe["shared"] else []
    return "\n".join(
        [
            methods,
            *map(printable, folded),
            *_verdicts(results.claims),
            printable(f"The report is {out / 'report.html'}."),
        ]
    )


def _last(run: "Run | Summary") -> tuple[str, str]:
    return f"{run.accuracy[-1]:.2%}", "{:.2%} to {:.2%}".format(*run.interval[-1])


def _verdicts(claims: "list[Claim]") -> list[str]:
    return [printable(f"{claim.verdict}: {claim.text}") for claim in claims]


def calibration(fitted: "Calibration", task: "Task") -> str:
    accuracy, top, truth = (
        ("accuracy", "the top class", "the true label")
        if task.is_exclusive
        else ("accuracy, where a scene is right if all its labels are", "the answer's", "all the true labels")
    )
    for_temperatures, for_rule, for_sets = fitted.images
    lines = [f"Temperatures, from {for_temperatures:,} images: {_each(fitted.temperatures, '.2f')}"]
    if fitted.thresholds and fitted.max_loss:
        lines += [
            f"Thresholds, from {for_rule:,} images: {_each(fitted.thresholds[:-1], '.4f')}",
            f"  With {100 * fitted.confidence:g}% confidence, stopping there loses at most "
            f"{100 * fitted.max_loss:g} point(s) of {accuracy}.",
        ]
    if fitted.coverage:
        lines += [
            f"Label sets, from {for_sets:,} images: {top}, and any at {fitted.set_floor:.3g} or more",
            f"  On average, at least {100 * fitted.coverage:g}% of the sets hold {truth}.",
        ]
    if recall := fitted.recall:
        lines += [
            printable(
                f"Recall, from {recall.images:,} images: the label is '{task.classes[recall.label]}' "
                f"wherever its probability is {recall.floors[-1]:.3g} or more"
            ),
            f"  With {100 * fitted.confidence:g}% confidence, at least {100 * recall.share:g}% of its scenes "
            f"get it{', on average over groups' * (fitted.per == 'group')}.",
        ]
        if recall.false_alarms is not None:
            lines.append(f"  That costs false alarms on {recall.false_alarms:.1%} of the other scenes.")
    if fitted.per == "group" and fitted.largest_group > 1:
        lines.append(
            "Each promise is a mean over groups, in which a large group counts no more than a small one. "
            "It may not hold for the scenes taken together."
        )
    elif fitted.largest_group > 1 and (fitted.max_loss or fitted.coverage or recall):
        lines.append(f"The promises count scenes, from new groups of up to {fitted.largest_group:,} images.")
    if fitted.familiarity:
        flagged = fitted.familiarity.false_alarms
        lines.append(f"Unfamiliar scenes are flagged, and so are about {flagged:.1%} of the familiar ones.")
    return "\n".join(lines)


def _each(values: Sequence[float], form: str) -> str:
    return listed((format(value, form) for value in values), 12)


def prediction(answer: "Prediction") -> str:
    if answer.held:
        return printable(f"{answer.path}: held, with no label: {answer.held}")
    notes = [f"{answer.label or 'nothing'} ({answer.probability:.1%}) after {answer.steps} glimpse(s)"]
    if answer.score is not None:
        spots = listed((f"x {each.x:,}, y {each.y:,}" for each in answer.places), 3)
        notes = [f"{answer.label} (score {answer.score:+.1f})" + f" at {spots}" * bool(spots)]
    notes += ["named to keep the promised recall, though another class is more probable"] * answer.for_recall
    notes += ["undecided"] * (answer.calibrated and answer.undecided)
    if len(answer.label_set or ()) > len(answer.labels or ()):
        notes.append(f"{'at most' if answer.details else 'one of'} {listed(answer.label_set or ())}")
    notes += ["unfamiliar, so no guarantee"] * bool(answer.unfamiliar)
    notes += [f"no guarantee ({listed(answer.lapsed)})"] if answer.lapsed else []
    return printable(f"{answer.path}: {'; '.join(notes)}")
