"""The Gaussian policy, and the networks that say where it is centred and what reward to expect."""

import math
from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, PreliminaryRead, Sensor, Situation
from nextlook.core.policies import random_start
from nextlook.errors import UsageError
from nextlook.nn.layers import mlp


class Controller(nn.Module, ABC):
    """Its heads read a *context*, which `context` makes from the observer's state at each step."""

    gist: Sensor | None

    def __init__(self, inputs: int, width: int, gist: Sensor | None = None) -> None:
        super().__init__()
        self.gist = gist
        self.locate = mlp([inputs, width, 2], batch_norm=False)
        self.expect = mlp([inputs, width, 1], batch_norm=False)

    @abstractmethod
    def context(self, state: Tensor, memory: Tensor | None, step: int) -> Tensor:
        """From a state (batch, hidden) and the context before, or at step 0 any gist."""

    def mean(self, context: Tensor) -> Tensor:
        """(..., 2), from −1 at the first position to 1 at the last."""
        return self.locate(context).tanh()

    def baseline(self, context: Tensor) -> Tensor:
        """The return (...) to expect. Its error trains this head alone."""
        return self.expect(context.detach()).squeeze(-1)


class StateController(Controller):
    """RAM's, whose context is the state itself."""

    def __init__(self, hidden: int, width: int, shared_gradient: float) -> None:
        super().__init__(hidden, width)
        self.shared_gradient = shared_gradient

    def context(self, state: Tensor, memory: Tensor | None, step: int) -> Tensor:
        return state.detach().lerp(state, self.shared_gradient)


class GistController(Controller):
    """GRAM's: a recurrent net of its own, which starts from the gist. No gradient reaches the observer."""

    def __init__(self, hidden: int, width: int, gist: Sensor) -> None:
        super().__init__(width, width, gist)
        self.from_gist = mlp([math.prod(gist.glimpse_shape), width, width], batch_norm=False)
        self.from_state = nn.Linear(hidden, width, bias=False)
        self.from_context = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        nn.init.eye_(self.from_context.weight)

    def context(self, state: Tensor, memory: Tensor | None, step: int) -> Tensor:
        assert memory is not None
        earlier = self.from_context(memory if step else self.from_gist(memory.flatten(1)))
        return self.norm(leaky_relu(earlier + self.from_state(state.detach())))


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
