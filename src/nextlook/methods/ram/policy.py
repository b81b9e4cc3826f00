"""The Gaussian policy. At inference it takes its mean."""

from typing import Any

from torch import Tensor

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, PreliminaryRead, Sensor, Situation
from nextlook.core.policies import random_start
from nextlook.errors import UsageError
from nextlook.methods.ram.controllers import Controller


class GaussianPolicy(Policy):
    """It may look at any whole pixel, and may return. The grid serves only for a random first glimpse."""

    def __init__(self, geometry: Geometry, controller: Controller, first: First) -> None:
        super().__init__()
        self.grid = Grid(geometry)
        self.controller = controller
        self.first = first

    @property
    def preliminary(self) -> PreliminaryRead | None:
        gist = self.controller.gist
        return None if gist is None else PreliminaryRead(self.grid.positions[0], gist)

    def variant(self, *, first: First | None = None, **options: Any) -> "GaussianPolicy":
        super().variant(**options)
        if first == "learned" != self.first:
            raise UsageError("This model never learned a first glimpse. Train it with --first learned.")
        copy = GaussianPolicy(self.grid.geometry, self.controller, first or self.first)
        return copy.to(self.grid.positions.device)

    def choose(
        self, situation: Situation, observer: Observer, sensor: Sensor, offsets: Tensor | float = 0.0
    ) -> Choice:
        """Training explores by `offsets` (batch, 2) from the mean."""
        context = self.controller.context(situation.state, situation.memory, situation.step)
        if situation.step == 0 and self.first == "random":
            return Choice(random_start(self.grid, situation).positions, memory=context)
        fractions = ((self.controller.mean(context) + offsets + 1) / 2).clamp(0, 1)
        return Choice((fractions * self.grid.positions[-1]).round().long(), memory=context)
