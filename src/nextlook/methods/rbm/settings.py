"""The settings and presets of `rbm`. docs/rbm.md describes them."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nextlook.core.interfaces import First
from nextlook.methods.base import Settings
from nextlook.nn.boltzmann import Visible


class RbmSettings(Settings):
    """The defaults are the `cpu` preset."""

    hidden: PositiveInt = 256  # H
    factors: PositiveInt = 256  # D
    pooling: bool = True  # false makes P the identity
    visible: Visible = "gaussian"
    cost: Literal["hybrid", "hybrid-sequential"] = "hybrid-sequential"
    generative_weight: NonNegativeFloat = 0.003  # α
    reconstruction: Literal["sample", "mean"] = "sample"  # of the glimpses, in contrastive divergence
    gates: Literal["even", "topographic"] = "topographic"  # at the start
    gate_multiple: PositiveFloat = 10.0  # of the learning rate
    controller_rate: PositiveFloat = 1e-3
    fixations: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()  # positions, in place of the controller
    preprocessing: NonNegativeInt = 0  # that layer's units
    pretraining_share: float = Field(0.1, gt=0, lt=1)
    pretraining_rate: PositiveFloat = 1e-3
    first: First = "learned"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.pooling and self.hidden != self.factors:
            raise ValueError("Without 'pooling', 'hidden' and 'factors' must be equal.")
        if len(set(self.fixations)) < len(self.fixations):
            raise ValueError("'fixations' names a position twice. Give each once.")
        if self.fixations and self.first == "random":
            raise ValueError(
                "'fixations' fixes the first glimpse too. Leave out --first, or set first = 'learned'."
            )
        return self


_CPU = {"batch_size": 128, "optimiser": "adam", "learning_rate": 0.015, "hold": 0.3, "weight_decay": 0.0}
_PAPER = {  # its first experiment's
    "hidden": 500,
    "factors": 250,
    "visible": "binary",
    "generative_weight": 0.1,
    "gates": "even",
    "gate_multiple": 100,
    "batch_size": 100,
    "optimiser": "sgd",
    "learning_rate": 0.1,
    "schedule": "constant",
    "weight_decay": 0.0,
    "gradient_norm": 0.0,
    "shift": 0.0,
}
PRESETS = {"cpu": _CPU, "paper": _PAPER}
