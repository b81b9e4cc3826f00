"""Stop rules."""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextlook.core.calibration import Calibration
from nextlook.core.interfaces import Beliefs
from nextlook.core.options import EpisodeOptions
from nextlook.core.task import Task
from nextlook.errors import UsageError
from nextlook.portable.promises import may_stop


class StopRule(NamedTuple):
    reason: str
    stops: Callable[[Beliefs, int], NDArray[np.bool_]]  # which episodes (batch,) end after so many glimpses


def budget_of(options: EpisodeOptions, most: int) -> int:
    steps = most if options.steps is None else options.steps
    if not isinstance(steps, Integral) or not 1 <= steps <= most:
        raise UsageError(f"'steps' cannot be {steps!r}: this model takes from 1 to {most} glimpses.")
    return steps


def stop_rule(options: EpisodeOptions, task: Task, calibration: Calibration | None) -> StopRule | None:
    """What ends an episode early. A rule of the user's own replaces the calibrated one."""
    if (threshold := options.stop_at) is not None:
        return StopRule("confidence", lambda belief, _: task.is_sure(belief, threshold))
    if calibration and calibration.thresholds and options.stop_early and options.min_gain is None:

        def is_sure(belief: Beliefs, steps: int) -> NDArray[np.bool_]:
            return np.asarray(may_stop(task.choices(belief), steps, calibration).all(axis=-1))

        return StopRule("calibrated", is_sure)
    return None
