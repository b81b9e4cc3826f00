"""What a user asks `calibrate` to promise. The command checks it before it loads torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from nextlook.errors import UsageError


@dataclass(frozen=True)
class Promises:
    max_loss: float | None = None
    confidence: float = 0.95
    coverage: float | None = None
    recall: float | None = None
    watched: str | None = None  # the class whose recall that is
    per_group: bool = False  # whether each group counts once, rather than each scene

    @classmethod
    def of(
        cls,
        max_loss: float | None,
        confidence: float,
        coverage: float | None,
        recall: Mapping[str, float] | None,
        per_group: bool = False,
    ) -> "Promises":
        if recall is not None and not (isinstance(recall, Mapping) and len(recall) == 1):
            raise UsageError(
                "A scene gets one label, so a recall is promised for just one class: "
                "--recall defect=0.99, or in Python, recall={'defect': 0.99}."
            )
        ((name, share),) = recall.items() if recall else [(None, None)]
        return cls(max_loss, confidence, coverage, share, name, per_group)

    def __post_init__(self) -> None:
        is_needed = {
            "max_loss": False,
            "confidence": True,
            "coverage": False,
            "recall": self.watched is not None,
        }
        for name, value in ((name, getattr(self, name)) for name in is_needed):
            is_fraction = isinstance(value, Real) and 0 < float(value) < 1
            if not is_fraction and (value is not None or is_needed[name]):
                raise UsageError(
                    f"--{name.replace('_', '-')} is a fraction between 0 and 1, not {value!r}. "
                    "Write 1% as 0.01, and 95% as 0.95."
                )
