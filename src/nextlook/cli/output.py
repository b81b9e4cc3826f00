"""What the commands print."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len

from nextlook.errors import listed

if TYPE_CHECKING:
    from nextlook.analysis.audit import MeanGain
    from nextlook.analysis.evaluation import Evaluation
    from nextlook.analysis.tallies import Stopped
    from nextlook.core.calibration import Calibration
    from nextlook.core.trace import Trace
    from nextlook.data.inspection import Check
    from nextlook.studies.comparison.results import Comparison
    from nextlook.studies.driver import Claim
    from nextlook.studies.papers.results import Results


_MOST_PRINTED = 20  # classes; a wider matrix fits no terminal


def _table(rows: Sequence[Sequence[object]]) -> str:
    """The first column is set to the left, and the others to the right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        first, *rest = (
            (cell, " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True)
        )
        lines.append("  ".join([first[0] + first[1], *(gap + cell for cell, gap in rest)]).rstrip())
    return "\n".join(lines)


def check(result: "Check") -> str:
    groups = f" in {result.groups:,} groups" if result.groups else ""
    counts = [[name, *(split[name] for split in result.splits.values())] for name in result.classes]
    lines = [f"{result.images:,} readable images of {len(result.classes):,} classes{groups}.", ""]
    lines[1:1] = [f"Labels: {result.tables}"] if result.tables else []
    lines += [_table([["Class", *result.splits], *counts]), ""]
    for title, tally in (
        ("Sizes", result.sizes),
        ("Channels", result.formats),
        ("Conversions", result.conversions),
    ):
        lines.append(
            f"{title}: {listed((f'{name} ({count:,})' for name, count in tally.items()), 8) or 'none'}"
        )
    lines.append(f"Duplicates: {sum(len(alike) - 1 for alike in result.duplicates) or 'none'}")
    lines.append(f"Problems: {len(result.problems) or 'none'}")
    return "\n".join(lines + [f"  {problem.path}: {problem.reason}" for problem in result.problems])


def per_class(result: "Evaluation") -> str:
    """With the confusion matrix to the right, if it fits. Its columns are numbered as the rows are."""
    matrix = result.confusion if len(result.per_class) <= _MOST_PRINTED else None
    rows: list[list[object]] = [["Class", "Images", "Accuracy", "Precision"]]
    if matrix:
        rows[0] += ["Taken for", *range(1, len(matrix) + 1)]
    for number, (name, each) in enumerate(result.per_class.items()):
        shares = ("" if share is None else f"{share:.1%}" for share in (each.accuracy, each.precision))
        title = f"{number + 1:2}. {name}" if matrix else name
        rows.append([title, each.images, *shares, *(["", *matrix[number]] if matrix else [])])
    return _table(rows)


def per_glimpse(columns: Mapping[str, Sequence[float]]) -> str:
    """A table of fractions, with a row for each glimpse."""
    lines = ["  ".join(["Glimpse", *columns])]
    for step, row in enumerate(zip(*columns.values(), strict=True), start=1):
        cells = (f"{value:{len(name)}.1%}" for name, value in zip(columns, row, strict=True))
        lines.append("  ".join([f"{step:7}", *cells]))
    return "\n".join(lines)


def mean_gains(rows: Mapping[str, "MeanGain"]) -> str:
    lines = ["Positions  Predicted  Realised KL  Fall in cross-entropy"]
    for name, mean in rows.items():
        lines.append(f"{name:9}  {mean.predicted:9.3f}  {mean.kl:11.3f}  {mean.fall:21.3f}")
    return "\n".join(lines)


def results(results: "Results") -> str:
    width = max(len(run.name) for run in results.runs)
    lines = [f"{'Run':{width}}  Seed  Accuracy      95% interval   Paper"]
    for run in results.runs:
        (low, high), paper = run.interval[-1], "" if run.paper is None else f"{run.paper:.2%}"
        figures = f"{run.accuracy[-1]:8.2%}  {f'{low:.2%} to {high:.2%}':>16}  {paper:>6}"
        lines.append(f"{run.name:{width}}  {run.seed:4}  {figures}".rstrip())
    return "\n".join(lines + _verdicts(results.claims))


def comparison(results: "Comparison", out: Path) -> str:
    width = max(len("Method"), *(len(each.name) for each in results.methods))
    lines = [f"{'Method':{width}}  Accuracy       95% interval  Area  Images a second"]
    for each in results.methods:
        low, high = each.interval[-1]
        figures = f"{each.accuracy[-1]:8.2%}  {f'{low:.2%} to {high:.2%}':>17}  {each.area[-1]:4.0%}"
        lines.append(f"{each.name:{width}}  {figures}  {each.images_per_second:15,.0f}")
    return "\n".join([*lines, *_verdicts(results.claims), f"The report is {out / 'report.html'}."])


def _verdicts(claims: "list[Claim]") -> list[str]:
    return [f"{'Holds' if claim.holds else 'Fails'}: {claim.text}" for claim in claims]


def calibration(fitted: "Calibration") -> str:
    for_temperatures, for_rule, for_sets = fitted.images
    lines = [f"Temperatures, from {for_temperatures:,} images: {_each(fitted.temperatures, '.2f')}"]
    if fitted.thresholds and fitted.max_loss:
        lines += [
            f"Thresholds, from {for_rule:,} images: {_each(fitted.thresholds[:-1], '.4f')}",
            f"  With {100 * fitted.confidence:g}% confidence, stopping there loses at most "
            f"{100 * fitted.max_loss:g} point(s) of accuracy.",
        ]
    if fitted.coverage:
        lines += [
            f"Label sets, from {for_sets:,} images: the top class, and any at {fitted.set_floor:.3g} or more",
            f"  On average, at least {100 * fitted.coverage:g}% of the sets hold the true label.",
        ]
    return "\n".join(lines)


def _each(values: Sequence[float], form: str) -> str:
    return listed((format(value, form) for value in values), 12)


def stopped(result: "Stopped") -> str:
    text = (
        f"Stopping early: {result.accuracy:.2%} right after {result.mean_glimpses:.2f} glimpses on average, "
        f"and {result.undecided:.1%} undecided."
    )
    if result.coverage is not None:
        text += f"\nLabel sets: {result.coverage:.2%} hold the true label, with {result.set_size:.2f} labels."
    if result.guaranteed < 1:
        text += f"\nNo guarantee holds for {1 - result.guaranteed:.1%} of these episodes."
    return text


def prediction(path: Path, trace: "Trace", as_json: bool) -> str:
    if not as_json:
        notes = [f"{trace.label} ({trace.probability:.1%}) after {trace.steps} glimpse(s)"]
        notes += ["undecided"] * (trace.calibrated and trace.undecided)
        notes += [f"one of {listed(trace.label_set or ())}"] if len(trace.label_set or ()) > 1 else []
        notes += [f"no guarantee ({listed(trace.lapsed)})"] if trace.lapsed else []
        return f"{path}: {'; '.join(notes)}"
    promises = {name: getattr(trace, name) for name in ("undecided", "label_set", "guaranteed", "lapsed")}
    return json.dumps(
        {
            "path": str(path),
            "label": trace.label,
            "probability": trace.probability,
            "boxes": [box._asdict() for box in trace.boxes],
            "kinds": trace.kinds,
            "stop_reason": trace.stop_reason,
            "seed": trace.seed,
            **(promises if trace.calibrated else {}),
        }
    )
