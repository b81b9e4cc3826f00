"""The settings and presets of `ram`, `gram` and `random`. docs/baselines.md describes them."""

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
    policy_width: PositiveInt = 128
    # The Gaussian's, at the start of training and at its end. Positions run from −1 to 1.
    deviation: tuple[PositiveFloat, PositiveFloat] = (0.4, 0.15)
    reward: Literal["likelihood", "correct"] = "likelihood"
    discount: float = Field(0.2, ge=0, le=1)
    policy_weight: PositiveFloat = 0.3


class RamSettings(ReinforceSettings):
    shared_gradient: NonNegativeFloat = 1.0  # how much of REINFORCE's gradient goes on into the state


class GramSettings(ReinforceSettings):
    gist: PositiveInt = 8  # its longest side
    first: First = "learned"


def random_preset(preset: Preset, workload: Workload) -> dict[str, Any]:
    values = {**EXPAC_PAPER_TRAINING, **paper_sizes(workload)} if preset == "paper" else dict(CPU_TRAINING)
    return values | backbone_training(workload) if workload.has_backbone else values
