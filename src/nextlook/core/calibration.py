"""What `calibrate` fitted, or `train` on good scenes alone. `portable.promises` applies it."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from nextlook.core.options import Costs
from nextlook.core.schema import Schema
from nextlook.portable.familiarity import COUNTS


def at_true_frequencies(log_belief: Tensor, repeats: Sequence[int]) -> Tensor:
    """By Bayes' rule, for a model whose training saw each class's images that many times an epoch."""
    return (log_belief - log_belief.new_tensor(repeats).log()).log_softmax(dim=-1) if repeats else log_belief


class Recall(Schema):
    """The answer is one class whenever its probability reaches the last floor, however small that is."""

    label: NonNegativeInt  # the class's index
    share: float = Field(gt=0, lt=1)  # of its scenes, that is promised
    floors: tuple[NonNegativeFloat, ...]  # for each step; to stop with another answer, it must be below
    images: PositiveInt  # of the class, that fitted them
    false_alarms: float | None = None  # the share of the other calibration images that get this answer


class Familiarity(Schema):
    """A Gaussian over `angles`, and the squared Mahalanobis distance that few familiar episodes pass."""

    centre: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    limit: NonNegativeFloat
    false_alarms: float  # the share of familiar episodes that it is set to flag

    @model_validator(mode="after")
    def _has_a_value_for_each_count(self) -> Self:
        if {len(self.centre), len(self.whitening), *map(len, self.whitening)} != {COUNTS + 1}:
            raise ValueError(f"The calibration's 'familiarity' does not have {COUNTS + 1} values a row.")
        return self


class ErrorRate(Schema):
    """How often a reader erred in one way on boxed scenes."""

    errors: NonNegativeFloat
    exposure: PositiveFloat  # the hits, the finds or the megapixels that they are a rate of
    spread: float = Field(ge=1)  # their variance over their mean, which clusters raise
    unseen: PositiveFloat  # the errors of one bad scene, such as the boxed ones may have lacked


class Miscounts(Schema):
    """A reader's errors on one class, in scans of boxed scenes. `portable.true_counts` applies them."""

    scenes: PositiveInt
    missed_per_hit: ErrorRate
    false_per_find: ErrorRate
    false_per_megapixel: ErrorRate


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
    false_alarms: float | None = Field(default=None, gt=0, lt=1)  # of good scenes, as `train` promised
    familiarity: Familiarity | None = None
    images: tuple[int, int, int]  # that fitted the temperatures, the thresholds and the floor
    # What the promises count once. An earlier release did not say, and took each group, if there were any.
    per: Literal["scene", "group"] | None = None
    largest_group: PositiveInt = 1  # in images
    policy: str | None = None  # the identity of a user's own
    precision: str = "float32"  # of any backbone
    read_cost: PositiveFloat = 1.0
    travel_cost: NonNegativeFloat = 0.0
    smallest: tuple[PositiveInt, PositiveInt]  # the least height and width among the scenes
    largest: tuple[PositiveInt, PositiveInt]

    @property
    def costs(self) -> Costs:
        return Costs(self.read_cost, self.travel_cost)
