"""The third-order RBM (section 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Observer, Sensor
from nextlook.methods.rbm.connections import Factored
from nextlook.methods.rbm.inputs import input_layer_for
from nextlook.methods.rbm.marginal import class_evidence
from nextlook.methods.rbm.settings import RbmSettings
from nextlook.nn.boltzmann import small_weights, visible_energy

# Hundreds of half-active hidden units all push the label one way, and plain SGD then overshoots.
_FIRST_HIDDEN_BIAS = -3.0
_OPEN_GATE = 3.0  # the logit at the centre of a topographic gate, and minus that far from it
_GATE_WIDTH = 0.2  # the deviation of its bump, as a fraction of the grid's side


class ThirdOrderRbm(Observer):
    """The state (..., H) is the hidden units' input from their bias and the glimpses, without the label.

    Labels are one-hot (..., classes).
    """

    def __init__(self, settings: RbmSettings, sensor: Sensor, classes: int) -> None:
        super().__init__()
        self.grid = Grid(sensor.geometry)
        self.front = input_layer_for(settings, sensor)
        self.filters = _unit_gain(settings.factors, self.front.units)  # F
        self.pooling = _unit_gain(settings.hidden, settings.factors) if settings.pooling else None  # P
        self.gate_logits = nn.Parameter(_first_gate_logits(settings, self.grid))  # (cells, D)
        self.label_weights = small_weights(classes, settings.hidden)  # Uᵀ
        self.visible_bias = nn.Parameter(torch.zeros(self.front.units))  # b
        self.hidden_bias = nn.Parameter(torch.full([settings.hidden], _FIRST_HIDDEN_BIAS))  # c
        self.label_bias = nn.Parameter(torch.zeros(classes))  # d

    @property
    def matrices(self) -> list[Tensor]:
        return [self.filters] if self.pooling is None else [self.filters, self.pooling]

    def connections(self, positions: Tensor) -> Factored:
        """The weights at positions (..., 2) on the grid."""
        logits = nn.functional.embedding(self.grid.cells(positions), self.gate_logits)
        return Factored(self.filters, logits.sigmoid(), self.pooling)

    def start(self, batch: int) -> Tensor:
        return self.hidden_bias.expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return state + self.connections(positions).up(self.front(glimpses))

    def log_belief(self, state: Tensor) -> Tensor:
        """Equation 5, p(y | x) ∝ exp(d_y + Σⱼ softplus(stateⱼ + Uⱼy)): the hidden units sum out exactly."""
        return (self.label_bias + class_evidence(state, self.label_weights)).log_softmax(dim=-1)

    def hidden_inputs(self, state: Tensor, labels: Tensor) -> Tensor:
        """Equation 2: the logits (..., H) of the hidden units, c + Uy + Σₖ Wₖxₖ."""
        return state + labels @ self.label_weights

    def label_inputs(self, hidden: Tensor) -> Tensor:
        """Equation 4: the logits (..., classes) of the label, d + Uᵀh."""
        return nn.functional.linear(hidden, self.label_weights, self.label_bias)

    def free_energy(self, visible: Tensor, state: Tensor, labels: Tensor) -> Tensor:
        """The total over episodes of −log Σₕ exp(−E), for the visible units (..., R) behind the states."""
        hidden_terms = softplus(self.hidden_inputs(state, labels)).sum(dim=-1)
        own = visible_energy(self.front.kind, visible, self.visible_bias)
        return own.sum() - (labels @ self.label_bias + hidden_terms).sum()


def _unit_gain(outputs: int, inputs: int) -> nn.Parameter:
    """Each factor of W scales the others' gradients, so small ones would leave learning at a standstill."""
    return nn.Parameter(torch.randn(outputs, inputs) / inputs**0.5)


def _first_gate_logits(settings: RbmSettings, grid: Grid) -> Tensor:
    """Half open everywhere, or else each factor open around a place of its own."""
    if settings.gates == "even":
        return torch.zeros(len(grid), settings.factors)
    places = grid.positions / grid.positions[-1].clamp(min=1)
    centres = torch.rand(settings.factors, 2) * places[-1]
    bumps = (-(places[:, None] - centres).square().sum(dim=-1) / (2 * _GATE_WIDTH**2)).exp()
    return _OPEN_GATE * (2 * bumps - 1)
