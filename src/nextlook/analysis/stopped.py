"""What a calibrated model achieves when it stops early."""

from dataclasses import dataclass

from nextlook.core.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Stopped:
    """Means over images, where each stopped. Without label sets, `coverage` and `set_size` are `None`."""

    accuracy: float
    mean_glimpses: float
    coverage: float | None
    set_size: float | None
    undecided: float
    guaranteed: float  # the share of episodes that the promises hold for


class StopTally:
    def __init__(self) -> None:
        self._images = 0
        self._totals: dict[str, float] = {}

    def add(self, label: str, trace: Trace) -> None:
        values = {
            "accuracy": trace.label == label,
            "mean_glimpses": trace.steps,
            "undecided": trace.undecided,
            "guaranteed": trace.guaranteed,
        }
        if trace.label_set is not None:
            values |= {"coverage": label in trace.label_set, "set_size": len(trace.label_set)}
        self._images += 1
        self._totals = {name: self._totals.get(name, 0) + value for name, value in values.items()}

    @property
    def result(self) -> Stopped | None:
        if not self._images:
            return None
        means = {name: total / self._images for name, total in self._totals.items()}
        return Stopped(coverage=means.pop("coverage", None), set_size=means.pop("set_size", None), **means)
