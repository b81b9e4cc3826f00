"""Normal against not."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextlook.core.task import Answers, Labelled
from nextlook.errors import UsageError, listed
from nextlook.tasks.one_label import OneLabel

ANOMALY = "anomaly"
GOOD_NAMES = frozenset({"good", "ok", "okay", "normal", "pass", "nominal", "healthy"})


class Normality(OneLabel):
    """The classes are the good one and "anomaly", which stands for every other label.

    Only the training split can ask for it, so `train` chooses it and not `suits`.
    """

    name = "normality"

    @classmethod
    def suits(cls, examples: Sequence[Labelled]) -> bool:
        return False

    @classmethod
    def of(cls, examples: Sequence[Labelled], known: Sequence[str] = ()) -> Self:
        """The good class is the first that is `known`."""
        return cls(classes=(known[0], ANOMALY))

    def targets(self, examples: Sequence[Labelled]) -> Answers:
        return np.array([example.label != self.classes[0] for example in examples], np.int64)

    def repeats(self, targets: Answers, balance: float) -> tuple[int, ...]:
        return ()

    def details(self, answer: Answers) -> dict[str, Any]:
        return {"score": None, "places": None}  # which a trace fills in

    def score(self, log_belief: NDArray[np.float32]) -> float:
        return float(log_belief[1] - log_belief[0])

    def metrics(self, answers: Answers, targets: Answers) -> dict[str, float]:
        flagged = {"false_alarms": answers[targets == 0], "recall": answers[targets == 1]}
        return {name: float(each.mean()) for name, each in flagged.items() if len(each)}

    def check_labels(self, examples: Iterable[Labelled]) -> None:
        labels, good = {example.label for example in examples}, self.classes[0]
        alike = sorted(name for name in labels if name.casefold() in (*GOOD_NAMES, good.casefold()))
        if alike and good not in labels:
            raise UsageError(
                f"The model calls its good scenes '{good}', so {listed(alike)} would count as defects. "
                "Name them as the model does."
            )
