"""What the commands print."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextlook.analysis.gains import MeanGain
    from nextlook.core.trace import Trace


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


def prediction(path: Path, trace: "Trace", as_json: bool) -> str:
    if not as_json:
        return f"{path}: {trace.label} ({trace.probability:.1%}) after {len(trace.boxes)} glimpse(s)"
    return json.dumps(
        {
            "path": str(path),
            "label": trace.label,
            "probability": trace.probability,
            "boxes": [box._asdict() for box in trace.boxes],
            "stop_reason": trace.stop_reason,
            "seed": trace.seed,
        }
    )
