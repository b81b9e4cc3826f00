"""What the commands print."""

import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from nextlook.errors import listed

if TYPE_CHECKING:
    from nextlook.analysis.audit import MeanGain
    from nextlook.analysis.evaluation import Evaluation
    from nextlook.analysis.tallies import Stopped
    from nextlook.core.calibration import Calibration
    from nextlook.core.trace import Trace
    from nextlook.data.inspection import Check
    from nextlook.studies.comparison.results import Comparison, Summary
    from nextlook.studies.driver import Claim
    from nextlook.studies.papers.results import Results, Run


_MOST_PRINTED = 20  # classes; a wider matrix fits no terminal


def _table(header: Sequence[object], rows: Iterable[Sequence[object]], first: JustifyMethod = "left") -> str:
    """The columns after the first are set to the right. No cell is wrapped, or read as markup."""

    def cells(row: Sequence[object]) -> list[Text]:
        return [Text(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row]

    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(cells(header)):
        table.add_column(title, justify="right" if number else first)
    for row in rows:
        table.add_row(*cells(row))
    Console(file=(text := io.StringIO()), width=sys.maxsize, color_system=None, force_jupyter=False).print(
        table
    )
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def check(result: "Check") -> str:
    groups = f" in {result.groups:,} groups" if result.groups else ""
    counts = [[name, *(split[name] for split in result.splits.values())] for name in result.classes]
    lines = [f"{result.images:,} readable images of {len(result.classes):,} classes{groups}.", ""]
    lines[1:1] = [f"Labels: {result.tables}"] if result.tables else []
    lines += [_table(["Class", *result.splits], counts), ""]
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
    return _table(rows[0], rows[1:])


def per_glimpse(columns: Mapping[str, Sequence[float]]) -> str:
    """A table of fractions, with a row for each glimpse."""
    rows = enumerate(zip(*columns.values(), strict=True), start=1)
    return _table(["Glimpse", *columns], ([step, *map(percent, row)] for step, row in rows), "right")


def percent(share: float) -> str:
    """A few patches of a huge scene must not show as 0.0%."""
    return f"{share:.3%}" if 0 < share < 0.001 else f"{share:.1%}"


def mean_gains(means: Mapping[str, "MeanGain"], heading: str = "Positions") -> str:
    rows = (
        [name, *map("{:.3f}".format, (each.predicted, each.kl, each.fall))] for name, each in means.items()
    )
    return _table([heading, "Predicted", "Realised KL", "Fall in cross-entropy"], rows)


def results(results: "Results") -> str:
    rows = (
        [run.name, str(run.seed), *_last(run), f"{run.paper:.2%}" if run.paper else ""]
        for run in results.runs
    )
    return "\n".join(
        [_table(["Run", "Seed", "Accuracy", "95% interval", "Paper"], rows), *_verdicts(results.claims)]
    )


def comparison(results: "Comparison", out: Path) -> str:
    rows = (
        [
            each.name,
            *_last(each),
            f"{each.area[-1]:.0%}",
            percent(each.pixels_read[-1]),
            round(each.images_per_second),
        ]
        for each in results.methods
    )
    table = _table(["Method", "Accuracy", "95% interval", "Area", "Pixels read", "Images a second"], rows)
    return "\n".join([table, *_verdicts(results.claims), f"The report is {out / 'report.html'}."])


def _last(run: "Run | Summary") -> tuple[str, str]:
    return f"{run.accuracy[-1]:.2%}", "{:.2%} to {:.2%}".format(*run.interval[-1])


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


def stopped(result: "Stopped", is_calibrated: bool) -> str:
    text = (
        f"Stopping early: {result.accuracy:.2%} right after {result.mean_glimpses:.2f} glimpses on average, "
        f"from {percent(result.pixels_read)} of the pixels, and {result.undecided:.1%} undecided."
    )
    if result.coverage is not None:
        text += f"\nLabel sets: {result.coverage:.2%} hold the true label, with {result.set_size:.2f} labels."
    if result.guaranteed < 1 and is_calibrated:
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
            "evidence": [box._asdict() for box in trace.evidence],
            "pixels_read": trace.pixels_read.tolist(),
            "stop_reason": trace.stop_reason,
            "seed": trace.seed,
            **(promises if trace.calibrated else {}),
        }
    )
