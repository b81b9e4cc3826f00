"""Stop rules."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nextlook.core.interfaces import StopRule
from nextlook.errors import UsageError


@dataclass
class StopAtBudget(StopRule):
    """Stop after a fixed number of glimpses."""

    steps: int
    reason = "budget"

    def stops(self, belief: Tensor, steps: int) -> Tensor:
        return torch.full((len(belief),), steps >= self.steps)


@dataclass
class StopAtConfidence(StopRule):
    """Stop once one class is probable enough. The threshold is not calibrated, and guarantees nothing."""

    threshold: float
    reason = "confidence"

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise UsageError(
                f"The probability to stop at must be above 0 and at most 1, not {self.threshold}."
            )

    def stops(self, belief: Tensor, steps: int) -> Tensor:
        return belief.amax(dim=-1) >= self.threshold
