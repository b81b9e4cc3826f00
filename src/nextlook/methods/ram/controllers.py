"""The networks that say where the Gaussian policy is centred, and what reward to expect."""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from nextlook.core.interfaces import Sensor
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
