"""The settings and presets of `rbm`."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nextlook.core.interfaces import First
from nextlook.methods.base import Settings
from nextlook.nn.boltzmann import Visible


class RbmSettings(Settings):
    """The settings of `rbm`. The defaults are the `cpu` preset.

    `paper` has the values of the paper's first experiment: H = 500, D = 250, binary units, α = 0.1, even
    gates at 100 times the rate, and plain SGD at 0.1 in batches of 100. The controller takes at most 4,096
    positions. Validation accuracy after the last glimpse picks the weights.

    The `joint` stage has three terms. `cross_entropy` is that of the label. `contrast` is the data's free
    energy less that of a one-step reconstruction; only its gradient has a meaning, so the loss need not fall.
    `controller_error` is the absolute error of the score at each position taken.

    Attributes:
        hidden, factors: H and D.
        pooling: False makes P the identity, and needs H = D.
        visible: "gaussian" units, of variance 1, get normalised pixels. "binary" ones get fractions of white.
        cost: "hybrid" scores the label after the last glimpse, and one chain resamples all glimpses and the
            label. "hybrid-sequential" sums over steps, and each step's chain resamples its own glimpse and
            the label, under the earlier glimpses as a hidden bias.
        generative_weight: α, the weight of `contrast`.
        reconstruction: Of glimpses in contrastive divergence. "mean" has less noise, and some bias.
        gates: At the start, each is open around a random place ("topographic"), or all are half open.
        gate_multiple: The gates' learning rate, as a multiple of the others'.
        controller_rate: The controller's learning rate.
        fixations: Positions in place of the controller, such as [[6, 6], [6, 16]]: the top and left of a
            glimpse on the grid, for each step. Training reshuffles them at every update.
        preprocessing: The units of a layer before the machine, whose own visible units are then binary. A
            `pretraining` stage trains it as a Gaussian RBM, on glimpses from all over the grid, and reports
            its mean squared error as `reconstruction`.
        pretraining_share, pretraining_rate: That stage's part of the budget, and its rate.
    """

    hidden: PositiveInt = 256
    factors: PositiveInt = 256
    pooling: bool = True
    visible: Visible = "gaussian"
    cost: Literal["hybrid", "hybrid-sequential"] = "hybrid-sequential"
    generative_weight: NonNegativeFloat = 0.003
    reconstruction: Literal["sample", "mean"] = "sample"
    gates: Literal["even", "topographic"] = "topographic"
    gate_multiple: PositiveFloat = 10.0
    controller_rate: PositiveFloat = 1e-3
    fixations: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    preprocessing: NonNegativeInt = 0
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
