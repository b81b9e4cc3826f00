"""The recurrent observer: EXPAC's F, R and C (sections 3.1.1 and 3.1.2)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, leaky_relu_

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Observer, Sensor
from nextlook.nn.layers import mlp

_BUMP_WIDTH = 0.2  # its deviation, as a fraction of the positions' span
_BUMP_EDGE = 0.6  # the height at which a feature begins to answer
_OFFSET = 32.0  # above any feature, so that LeakyReLU passes their difference unchanged
_ANCHOR = 1e4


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
        self._add_aggregator_and_classifier(features, [*classifier_widths, classes])
        last = torch.tensor([geometry.height, geometry.width]) - geometry.glimpse
        self.register_buffer("last_position", last.clamp(min=1).float(), persistent=False)

    def _add_aggregator_and_classifier(self, features: int, widths: list[int]) -> None:
        self.from_features = nn.Linear(features, self.hidden, bias=False)
        self.from_state = nn.Linear(self.hidden, self.hidden)
        self.state_norm = nn.LayerNorm(self.hidden)
        self.classifier = mlp([self.hidden, *widths], batch_norm=False)
        # Starting from the identity, the state keeps earlier glimpses from the first update on.
        nn.init.eye_(self.from_state.weight)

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

    def log_belief_after(self, state: Tensor, features: Tensor) -> Tensor:
        return self.log_belief(self.fold(state, features))


class MaximumObserver(RecurrentObserver):
    """One whose R is each feature's running maximum, and has no weights. Its LayerNorm moves into C.

    Its state has the layout that `start_as_maximum` gives, so one posterior reads both.
    """

    def _add_aggregator_and_classifier(self, features: int, widths: list[int]) -> None:
        self.classifier = nn.Sequential(nn.LayerNorm(features), *mlp([features, *widths], batch_norm=False))

    def fold(self, state: Tensor, features: Tensor) -> Tensor:
        excess = leaky_relu_(maxima_in(state) - features)
        return torch.cat([excess, features.expand_as(excess), torch.zeros_like(excess[..., :1])], dim=-1)

    def log_belief(self, state: Tensor) -> Tensor:
        return super().log_belief(maxima_in(state))

    def log_belief_after(self, state: Tensor, features: Tensor) -> Tensor:
        """Without building the states, which would take longer than classifying them."""
        return super().log_belief(leaky_relu_(maxima_in(state) - features).add_(features))


@torch.no_grad()
def start_with_places(observer: RecurrentObserver, grid: Grid, height: float) -> None:
    """Set F_l to a bump for each feature, so that the feature answers only around a place of its own."""
    places = (grid.positions / observer.last_position).float()
    output = cast(nn.Linear, observer.where[-1])
    centres = torch.rand(output.out_features, 2) * places[-1]
    bumps = (-(places[:, None] - centres).square().sum(dim=-1) / (2 * _BUMP_WIDTH**2)).exp() - _BUMP_EDGE
    hidden = observer.where[:2](2 * places - 1)
    hidden = (hidden - hidden.mean(dim=0)) / (hidden.var(dim=0, correction=0) + 1e-5).sqrt()  # as BN will
    ridge = hidden.T @ hidden + 0.01 * len(places) * torch.eye(hidden.shape[1])
    output.weight.copy_(height * torch.linalg.solve(ridge, hidden.T @ bumps).T)
    output.bias.copy_(height * bumps.mean(dim=0))


@torch.no_grad()
def start_as_maximum(observer: RecurrentObserver) -> None:
    """Set R's weights so that it keeps each feature's greatest value, and so counts no evidence twice.

    max(m, f) = ReLU(m − f) + f, so the state holds those two terms, and their sum is the maximum. One more
    unit is so large that it alone sets LayerNorm's scale. LayerNorm's shift cancels in the sum.
    """
    count = observer.hidden // 2
    eye, excess, latest = torch.eye(count), slice(count), slice(count, -1)
    from_state, from_features = observer.from_state, observer.from_features
    for parameter in (*from_state.parameters(), from_features.weight):
        parameter.zero_()
    from_state.weight[excess, :-1] = eye.repeat(1, 2)
    from_features.weight[:-1] = -eye.repeat(2, 1)
    from_state.bias[latest], from_state.bias[-1] = _OFFSET, _ANCHOR
    deviation, mean = torch.std_mean(from_state.bias, correction=0)
    gain = observer.state_norm.weight
    gain[excess], gain[latest], gain[-1] = deviation, -deviation, 0
    observer.state_norm.bias.copy_(gain * (mean - from_state.bias) / deviation)
    first = cast(nn.Linear, observer.classifier[0]).weight
    first[:, latest] = first[:, excess]


def running_maxima(features: Tensor) -> Tensor:
    """States (batch, steps, hidden) that sum as `unroll`'s do while R is as `start_as_maximum` left it.

    Both halves are equal, so the classifier's weights for them stay equal. It needs no matrix product.
    """
    maxima = [torch.zeros_like(features[:, 0])]
    for step_features in features.unbind(dim=1):
        maxima.append(step_features + leaky_relu(maxima[-1] - step_features))
    half = torch.stack(maxima[1:], dim=1) / 2
    return torch.cat([half, half, torch.zeros_like(half[..., :1])], dim=-1)


def maxima_in(states: Tensor) -> Tensor:
    """The features' greatest values (..., features), in the states of an R that started as their maximum."""
    excess, latest = states[..., :-1].chunk(2, dim=-1)
    return excess + latest
