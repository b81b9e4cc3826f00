"""The recurrent observer: EXPAC's F, R and C (sections 3.1.1 and 3.1.2)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from nextlook.core.interfaces import Observer, Sensor
from nextlook.nn.layers import mlp


class RecurrentObserver(Observer):
    """The state is one vector (hidden,). `encoder` maps glimpses to `features` numbers."""

    last_position: Tensor  # (2,)

    def __init__(
        self,
        sensor: Sensor,
        encoder: nn.Module,
        features: int,
        hidden: int,
        classifier_widths: Sequence[int],
        classes: int,
    ) -> None:
        super().__init__()
        geometry = sensor.geometry
        self.hidden = hidden
        self.glimpse_axes = len(sensor.glimpse_shape)
        self.what = encoder
        self.where = mlp([2, features, features], batch_norm=True)
        self.feature_norm = nn.BatchNorm1d(features)
        self.from_features = nn.Linear(features, hidden, bias=False)
        self.from_state = nn.Linear(hidden, hidden)
        self.state_norm = nn.LayerNorm(hidden)
        self.classifier = mlp([hidden, *classifier_widths, classes], batch_norm=False)
        # Starting from the identity, the state keeps earlier glimpses from the first update on.
        nn.init.eye_(self.from_state.weight)
        last = torch.tensor([geometry.height, geometry.width]) - geometry.glimpse
        self.register_buffer("last_position", last.clamp(min=1).float(), persistent=False)

    def features(self, glimpses: Tensor, positions: Tensor) -> Tensor:
        """f = BN(LeakyReLU(F_g(g) + F_l(l))): (..., *glimpse shape) and (..., 2) to (..., features)."""
        leading = glimpses.shape[: -self.glimpse_axes]
        what = self.what(glimpses.flatten(0, len(leading) - 1)).view(*leading, -1)
        where = self.where(2 * positions.flatten(0, -2) / self.last_position - 1)
        both = leaky_relu_(what + where.view(*positions.shape[:-1], -1))
        return self.feature_norm(both.flatten(0, -2)).view(both.shape)

    def fold(self, state: Tensor, features: Tensor) -> Tensor:
        """h' = LN(LeakyReLU(Linear(h) + Linear(f))): (..., hidden) and (..., features) to (..., hidden)."""
        return self.state_norm(leaky_relu_(self.from_state(state) + self.from_features(features)))

    def unroll(self, features: Tensor) -> Tensor:
        """The state (batch, steps, hidden) after each of an episode's features (batch, steps, features)."""
        states = [self.start(len(features))]
        for step_features in features.unbind(dim=1):
            states.append(self.fold(states[-1], step_features))
        return torch.stack(states[1:], dim=1)

    def start(self, batch: int) -> Tensor:
        return self.last_position.new_zeros(batch, self.hidden)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return self.fold(state, self.features(glimpses, positions))

    def log_belief(self, state: Tensor) -> Tensor:
        return self.classifier(state).log_softmax(dim=-1)
