"""What `calibrate` fitted, and how an episode applies it."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from nextlook.core.familiarity import Familiarity
from nextlook.core.options import Costs, EpisodeOptions, costs_of, has_stop_rule
from nextlook.core.schema import Schema

_TINY = np.finfo(np.float32).tiny


def tempered(probabilities: NDArray[np.float32], temperature: ArrayLike) -> NDArray[np.float32]:
    """Probabilities (..., classes), with their logarithms divided by temperatures (...)."""
    logs = np.log(probabilities.clip(min=_TINY), dtype=np.float64) / np.asarray(temperature)[..., None]
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32)


def at_true_frequencies(log_belief: Tensor, repeats: Sequence[int]) -> Tensor:
    """By Bayes' rule, for a model whose training saw each class's images that many times an epoch."""
    return (log_belief - log_belief.new_tensor(repeats).log()).log_softmax(dim=-1) if repeats else log_belief


def leads(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """The top class's share (...) of the top two. An answer changes only by losing to its best rival."""
    ranked = np.sort(probabilities, axis=-1)
    return ranked[..., -1] / (ranked[..., -1] + ranked[..., -2])


def in_label_set(probabilities: NDArray[np.float32], floor: float) -> NDArray[np.bool_]:
    """Which classes (..., classes) a conformal set holds. The most probable one is always among them."""
    return probabilities >= probabilities.max(axis=-1, keepdims=True).clip(max=floor)


class Recall(Schema):
    """The answer is one class whenever its probability reaches the last floor, however small that is."""

    label: NonNegativeInt  # the class's index
    share: float = Field(gt=0, lt=1)  # of its scenes, that is promised
    floors: tuple[NonNegativeFloat, ...]  # for each step; to stop with another answer, it must be below
    images: PositiveInt  # of the class, that fitted them
    false_alarms: float | None = None  # the share of the other calibration images that get this answer


class Calibration(Schema):
    """The fitted values, what they promise, and the conditions that they were fitted under."""

    temperatures: tuple[PositiveFloat, ...]  # one for each step
    thresholds: tuple[PositiveFloat, ...] | None = None  # stop once a class is this sure
    sure_by: Literal["probability", "lead"] = "probability"
    max_loss: float | None = Field(default=None, gt=0, lt=1)
    confidence: float = Field(default=0.95, gt=0, lt=1)
    coverage: float | None = Field(default=None, gt=0, lt=1)
    set_floor: float | None = Field(default=None, ge=0, le=1)  # the least probability in a label set
    recall: Recall | None = None
    familiarity: Familiarity | None = None  # the first release did not fit one
    images: tuple[int, int, int]  # that fitted the temperatures, the thresholds and the floor
    policy: str | None = None  # the identity of a user's own
    precision: str = "float32"  # of any backbone
    read_cost: PositiveFloat = 1.0
    travel_cost: NonNegativeFloat = 0.0
    smallest: tuple[PositiveInt, PositiveInt]  # the least height and width among the scenes
    largest: tuple[PositiveInt, PositiveInt]

    @property
    def has_promises(self) -> bool:
        return (self.max_loss, self.coverage, self.recall) != (None, None, None)

    def answer(self, belief: NDArray[np.float32]) -> int:
        """The class to name, from probabilities (classes,)."""
        if self.recall and belief[self.recall.label] >= self.recall.floors[-1]:
            return self.recall.label
        return int(belief.argmax())

    @property
    def costs(self) -> Costs:
        return Costs(self.read_cost, self.travel_cost)

    def lapses(self, options: EpisodeOptions, size: Any) -> list[str]:
        """How an episode, on a scene of this size, departs from those that the promises were made for."""
        # Choices depend on the two costs only through their ratio.
        ratios = (costs.travel / costs.read for costs in (costs_of(options, self.costs), self.costs))
        skips_rule = not options.stop_early and self.thresholds is not None
        departures = {
            "budget": options.steps not in (None, len(self.temperatures)),
            "stop rule": skips_rule or has_stop_rule(options),
            "costs": not math.isclose(*ratios),
            "forbidden regions": bool(options.forbidden),
            "resolution": not all(self.smallest[axis] <= size[axis] <= self.largest[axis] for axis in (0, 1)),
        }
        return [name for name, departs in departures.items() if departs]
