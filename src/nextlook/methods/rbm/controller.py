"""The controller (section 4.2)."""

from typing import Any

import torch
from torch import Tensor, nn

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, PreliminaryRead, Sensor, Situation
from nextlook.core.policies import best_unvisited, random_start


def untrained_scorer(hidden: int, cells: int) -> nn.Linear:
    """It promises certainty everywhere, so a position that has not been tried stays worth trying."""
    scorer = nn.Linear(hidden + cells, cells)
    for parameter in scorer.parameters():
        nn.init.zeros_(parameter)
    return scorer


class Controller(Policy):
    """Looks where a linear model expects the true label's log-probability to end up highest."""

    unit = "log-probability"

    def __init__(self, geometry: Geometry, scorer: nn.Linear, first: First) -> None:
        super().__init__()
        self.grid = Grid(geometry)
        self.scorer = scorer
        self.first = first

    @property
    def score_grid(self) -> Grid:
        return self.grid

    @property
    def centre(self) -> Tensor:
        """The position (2,) on the grid that is nearest to the middle."""
        positions = self.grid.positions
        return positions[(2 * positions - positions[-1]).abs().sum(dim=-1).argmin()]

    @property
    def preliminary(self) -> PreliminaryRead | None:
        return PreliminaryRead(self.centre) if self.first == "learned" else None

    def variant(self, *, first: First | None = None, **options: Any) -> "Controller":
        super().variant(**options)
        return Controller(self.grid.geometry, self.scorer, first or self.first).to(self.grid.positions.device)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        state = situation.state
        if situation.step == 0:
            if self.first == "random":
                return random_start(self.grid, situation)
            assert situation.memory is not None
            assert situation.preliminary is not None
            state = observer.update(state, situation.memory, situation.preliminary)  # and is then forgotten
        return best_unvisited(self.scores(state, situation.history), self.grid, situation.history)

    def scores(self, state: Tensor, history: Tensor) -> Tensor:
        """f (batch, cells), from σ(state), which is equation 12, and the positions (batch, steps, 2) seen."""
        return self.scorer(torch.cat([state.detach().sigmoid(), self.grid.visited(history)], dim=-1))
