"""Stop rules."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from nextlook.core.calibration import Calibration, leads
from nextlook.core.interfaces import Beliefs, StopRule
from nextlook.core.options import EpisodeOptions
from nextlook.errors import UsageError


@dataclass
class StopAtConfidence(StopRule):
    """Stop once one class is probable enough. The threshold is the user's, and guarantees nothing."""

    threshold: float
    reason = "confidence"

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise UsageError(
                f"'stop_at' is a probability, so it must be above 0 and at most 1, not {self.threshold}."
            )

    def stops(self, belief: Beliefs, steps: int) -> NDArray[np.bool_]:
        return belief.max(axis=-1) >= self.threshold


@dataclass
class StopWhenCalibrated(StopRule):
    """Stop once one class is as sure as the threshold that `calibrate` found for this step."""

    calibration: Calibration
    reason = "calibrated"

    def stops(self, belief: Beliefs, steps: int) -> NDArray[np.bool_]:
        fitted, leaders = self.calibration, belief.argmax(axis=-1)
        assert fitted.thresholds is not None
        sureness = leads(belief) if fitted.sure_by == "lead" else belief.max(axis=-1)
        is_sure = sureness >= fitted.thresholds[steps - 1]
        if (recall := fitted.recall) is None:
            return is_sure
        return is_sure & ((leaders == recall.label) | (belief[:, recall.label] < recall.floors[steps - 1]))


def budget_of(options: EpisodeOptions, most: int) -> int:
    steps = most if options.steps is None else options.steps
    if not isinstance(steps, Integral) or not 1 <= steps <= most:
        raise UsageError(f"'steps' cannot be {steps!r}: this model takes from 1 to {most} glimpses.")
    return steps


def stop_rules(options: EpisodeOptions, calibration: Calibration | None) -> list[StopRule]:
    """Those that end an episode early. A rule of the user's own replaces the calibrated one."""
    early: list[StopRule] = []
    if options.stop_at is not None:
        early = [StopAtConfidence(options.stop_at)]
    elif calibration and calibration.thresholds and options.stop_early and options.min_gain is None:
        early = [StopWhenCalibrated(calibration)]
    return early
