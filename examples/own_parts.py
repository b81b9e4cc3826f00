"""A policy and a sensor from outside the package: python examples/own_parts.py DATA"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import nextlook
from nextlook import parts


class KeepApart(parts.Policy):
    """Looks as far as it can from all earlier glimpses, but not into the corners."""

    unit = "pixels"  # of the scores, which explanations draw
    is_adaptive = False  # it ignores what it has seen, so the same path for each image is no collapse

    def __init__(self, geometry: parts.Geometry) -> None:
        super().__init__()
        self.grid = parts.Grid(geometry)

    @property
    def score_grid(self) -> parts.Grid:
        return self.grid

    def choose(
        self, situation: parts.Situation, observer: parts.Observer, sensor: parts.Sensor
    ) -> parts.Choice:
        if situation.step == 0:
            return parts.random_start(self.grid, situation)
        positions = self.grid.positions.float()  # (cells, 2)
        apart = torch.cdist(situation.history.float(), positions[None]).amin(dim=1)  # (batch, cells)
        off_centre = (positions - positions.mean(dim=0)).norm(dim=1)
        return parts.best_unvisited(apart - off_centre, self.grid, situation.history)


class RoundAperture(parts.PatchSensor):
    """Sees only the disc inside each square. `sense` serves episodes and `cut` training: they must agree."""

    def sense(self, crops: Sequence[Any], positions: Any, sizes: Any) -> Tensor:
        return self._masked(super().sense(crops, positions, sizes))

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        return self._masked(super().cut(canvases, positions))

    def _masked(self, glimpses: Tensor) -> Tensor:
        side = self.geometry.glimpse  # glimpses are (..., side, side, channels)
        offsets = torch.arange(side, device=glimpses.device) - (side - 1) / 2
        return glimpses * (offsets[:, None].hypot(offsets) <= side / 2)[..., None]


if __name__ == "__main__":
    model = nextlook.train(sys.argv[1], sensor=RoundAperture, minutes=0.5)
    for name, each in (("learned", model), ("KeepApart", model.with_policy(KeepApart))):
        print(f"{name}: {nextlook.evaluate(each, sys.argv[1]).accuracy[-1]:.1%}")
