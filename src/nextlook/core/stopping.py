"""Stop rules."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from nextlook.core.calibration import Calibration
from nextlook.core.interfaces import Beliefs, StopRule
from nextlook.core.options import EpisodeOptions
from nextlook.core.task import Task
from nextlook.errors import UsageError
from nextlook.portable.promises import may_stop


@dataclass
class StopAtConfidence(StopRule):
    """Stop once the answer is probable enough. The threshold is the user's, and guarantees nothing."""

    threshold: float
    task: Task
    reason = "confidence"

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise UsageError(
                f"'stop_at' is a probability, so it must be above 0 and at most 1, not {self.threshold}."
            )

    def stops(self, belief: Beliefs, steps: int) -> NDArray[np.bool_]:
        return self.task.is_sure(belief, self.threshold)


@dataclass
class StopWhenCalibrated(StopRule):
    """Stop once one class is as sure as the threshold that `calibrate` found for this step."""

    calibration: Calibration
    reason = "calibrated"

    def stops(self, belief: Beliefs, steps: int) -> NDArray[np.bool_]:
        return may_stop(belief, steps, self.calibration)


def budget_of(options: EpisodeOptions, most: int) -> int:
    steps = most if options.steps is None else options.steps
    if not isinstance(steps, Integral) or not 1 <= steps <= most:
        raise UsageError(f"'steps' cannot be {steps!r}: this model takes from 1 to {most} glimpses.")
    return steps


def stop_rule(options: EpisodeOptions, task: Task, calibration: Calibration | None) -> StopRule | None:
    """What ends an episode early. A rule of the user's own replaces the calibrated one."""
    if options.stop_at is not None:
        return StopAtConfidence(options.stop_at, task)
    if calibration and calibration.thresholds and options.stop_early and options.min_gain is None:
        return StopWhenCalibrated(calibration)
    return None
