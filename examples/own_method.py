"""A trainable method from outside the package.

nextlook compare DATA --methods random,examples/own_method.py:OwnMethod --epochs 3 --out runs/own
"""

import math

import torch
from torch import Tensor, nn

from nextlook import parts


class OwnSettings(parts.Settings):
    """Users can set these in --config, and they are saved with the model."""

    width: int = 128
    exploration: float = 0.3  # the share of training glimpses that are random


class GruObserver(parts.Observer):
    """A GRU over what each glimpse shows, and where."""

    def __init__(self, sensor: parts.Sensor, width: int, classes: int) -> None:
        super().__init__()
        self.glimpse_axes, self.side = len(sensor.glimpse_shape), max(sensor.geometry.canvas)
        self.what, self.where = nn.Linear(math.prod(sensor.glimpse_shape), width), nn.Linear(2, width)
        self.cell, self.classifier = nn.GRUCell(width, width), nn.Linear(width, classes)

    def start(self, batch: int) -> Tensor:
        return self.what.weight.new_zeros(batch, self.cell.hidden_size)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        features = self.what(glimpses.flatten(-self.glimpse_axes)) + self.where(8 * positions / self.side - 4)
        return self.cell(features.relu(), state)

    def log_belief(self, state: Tensor) -> Tensor:
        return self.classifier(state).log_softmax(dim=-1)


class SurprisePolicy(parts.Policy):
    """Looks where it expects the belief to move most."""

    unit = "nats"

    def __init__(self, geometry: parts.Geometry, width: int) -> None:
        super().__init__()
        self.grid = parts.Grid(geometry)
        self.head = nn.Sequential(nn.Linear(width, len(self.grid)), nn.Softplus())
        nn.init.constant_(self.head[0].bias, -2)

    @property
    def score_grid(self) -> parts.Grid:
        return self.grid

    def choose(
        self, situation: parts.Situation, observer: parts.Observer, sensor: parts.Sensor
    ) -> parts.Choice:
        if situation.step == 0:
            return parts.random_start(self.grid, situation)
        return parts.best_unvisited(self.head(situation.state), self.grid, situation.history)


class OwnMethod(parts.Method):
    settings_class = OwnSettings

    def build(self) -> None:
        self.observer = GruObserver(self.sensor, self.settings.width, self.classes)
        self.policy = SurprisePolicy(self.sensor.geometry, self.settings.width)

    def stages(self) -> list[parts.Stage]:
        return [parts.Stage("joint", self.loss, trains=self)]

    def loss(self, batch: parts.Batch) -> parts.Loss:
        observer, policy = self.observer, self.policy

        def explore(situation: parts.Situation) -> parts.Choice:
            chosen = policy.choose(situation, observer, self.sensor).positions
            is_random = batch.uniform(1) < self.settings.exploration
            return parts.Choice(batch.random_positions(policy.grid, 1)[:, 0].where(is_random, chosen))

        played = parts.rollout(observer, policy, batch, self.steps, explore)
        states = torch.stack(played.states, dim=1)  # (batch, steps + 1, width)
        log_beliefs = observer.log_belief(states)
        cross_entropy = nn.functional.nll_loss(log_beliefs[:, 1:].mean(dim=1), batch.labels)
        gained = parts.information_gain(log_beliefs[:, 1:], log_beliefs[:, :-1]).detach()
        expected = policy.head(states[:, :-1]).gather(-1, policy.grid.cells(played.positions)[..., None])
        gain_error = (expected[..., 0] - gained).square().mean()
        return parts.Loss(
            cross_entropy + gain_error, {"cross_entropy": cross_entropy, "gain_error": gain_error}
        )


if __name__ == "__main__":
    parts.check_method(OwnMethod)
