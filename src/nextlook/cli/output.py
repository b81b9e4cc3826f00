"""What the commands print."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextlook.analysis.gains import MeanGain
    from nextlook.comparison.results import Comparison
    from nextlook.core.trace import Trace
    from nextlook.experiments.results import Claim, Results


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


def prediction(path: Path, trace: "Trace", as_json: bool) -> str:
    if not as_json:
        return f"{path}: {trace.label} ({trace.probability:.1%}) after {trace.steps} glimpse(s)"
    return json.dumps(
        {
            "path": str(path),
            "label": trace.label,
            "probability": trace.probability,
            "boxes": [box._asdict() for box in trace.boxes],
            "kinds": trace.kinds,
            "stop_reason": trace.stop_reason,
            "seed": trace.seed,
        }
    )
