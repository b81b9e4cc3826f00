"""The settings and presets of `ram`, `gram` and `random`."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from nextlook.core.interfaces import First
from nextlook.methods.base import Workload
from nextlook.methods.layout import Preset
from nextlook.methods.presets import EXPAC_PAPER_TRAINING, backbone_training
from nextlook.methods.recurrent import CPU_TRAINING, RecurrentSettings, paper_sizes


class RandomSettings(RecurrentSettings):
    @model_validator(mode="after")
    def _starts_at_random(self) -> Self:
        if self.first != "random":
            raise ValueError("'random' has no learned first glimpse. Leave out --first.")
        return self


class ReinforceSettings(RecurrentSettings):
    """The settings of `ram` and `gram`.

    The loss has three terms. `cross_entropy` is that of the label, summed over steps, and trains the
    observer. `reinforce` is −advantage · log π, and only its gradient has a meaning. `baseline_error` is the
    squared error of the learned baseline against the return, and trains that network alone. No gradient
    passes through a position or a reward.

    Attributes:
        policy_width: That of the network that gives the Gaussian's mean.
        deviation: The Gaussian's, at the start of training and at its end. Positions run from −1 to 1.
        reward: "likelihood" is each glimpse's rise in the label's log-probability. It comes sooner and has
            less noise than `paper`'s "correct", which is Mnih's 1 for a right answer at the end.
        discount: That of later rewards. `paper` has 1.
        policy_weight: That of `reinforce`.
    """

    policy_width: PositiveInt = 128
    deviation: tuple[PositiveFloat, PositiveFloat] = (0.4, 0.15)
    reward: Literal["likelihood", "correct"] = "likelihood"
    discount: float = Field(0.2, ge=0, le=1)
    policy_weight: PositiveFloat = 0.3


class RamSettings(ReinforceSettings):
    """What only `ram` has.

    Attributes:
        shared_gradient: How much of REINFORCE's gradient goes on into the observer. The EXPAC paper has it
            shape the features, and 0 stops it.
    """

    shared_gradient: NonNegativeFloat = 1.0


class GramSettings(ReinforceSettings):
    """What only `gram` has.

    Its controller is a recurrent net that starts from the gist, and takes in the observer's state at each
    step. The EXPAC paper does not say what it takes. No gradient passes from it to the observer.

    Attributes:
        gist: The longer side of the coarse picture of the whole scene.
    """

    gist: PositiveInt = 8
    first: First = "learned"


def random_preset(preset: Preset, workload: Workload) -> dict[str, Any]:
    values = {**EXPAC_PAPER_TRAINING, **paper_sizes(workload)} if preset == "paper" else dict(CPU_TRAINING)
    return values | backbone_training(workload) if workload.has_backbone else values
