"""The policy: a head that predicts each position's information gain from the state alone."""

from typing import Any

import torch
from torch import Tensor, nn

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, Sensor, Situation
from nextlook.core.policies import best_unvisited, random_start
from nextlook.methods.gain.knots import Knots
from nextlook.methods.gain.settings import GainSettings


class GainHead(nn.Module):
    """Predicts gains as shares of the belief's entropy, which is the most that there is to gain.

    It has a map of what the next glimpse gains and, if it plans, one of what the glimpses after that do.
    """

    def __init__(self, settings: GainSettings, geometry: Geometry, classes: int) -> None:
        super().__init__()
        self.knots = Knots(geometry, settings.knot_spacing)
        self.hidden = settings.hidden
        self.maps = 2 if settings.planning else 1
        output = nn.Linear(settings.policy_width, self.maps * len(self.knots))
        output.weight.data *= 0.1
        output.bias.data.fill_(-2)  # about an eighth of the entropy
        inputs = settings.hidden + classes + len(self.knots)
        self.layers = nn.Sequential(nn.Linear(inputs, settings.policy_width), nn.ReLU(inplace=True), output)

    def forward(self, state: Tensor, log_belief: Tensor, history: Tensor) -> Tensor:
        """Logits (batch, maps, knots) after the glimpses at positions (batch, steps, 2)."""
        return self.from_coverage(
            state[..., -self.hidden :], log_belief, self.knots.weights(history).sum(dim=1)
        )

    def from_coverage(self, summary: Tensor, log_belief: Tensor, coverage: Tensor) -> Tensor:
        """The same, from the state's summary and the sum (batch, knots) of those positions' weights."""
        inputs = torch.cat([summary, log_belief.detach().exp(), coverage], dim=-1)
        return self.layers(inputs).unflatten(-1, (self.maps, -1))

    def on_grid(self, logits: Tensor, log_belief: Tensor, grid: Grid) -> Tensor:
        """Gains (batch, maps, cells) in nats."""
        return _in_nats(self.knots.on_grid(logits, grid.tops, grid.lefts), log_belief)

    def at(self, logits: Tensor, log_belief: Tensor, positions: Tensor) -> Tensor:
        """Gains (..., maps) in nats, at just one position (..., 2) for each state."""
        there = (logits * self.knots.weights(positions)[..., None, :]).sum(dim=-1, keepdim=True)
        return _in_nats(there, log_belief).squeeze(-1)


def _in_nats(logits: Tensor, log_belief: Tensor) -> Tensor:
    known = log_belief.detach()  # or the belief could grow sure just to make its gains easy to predict
    return logits.sigmoid() * -(known.exp() * known).sum(dim=-1)[..., None, None]


class LearnedGainPolicy(Policy):
    """Looks where the next glimpse's gain, plus `planning` times that of the later ones, is greatest."""

    unit = "nats"

    def __init__(self, geometry: Geometry, head: GainHead, planning: float, first: First) -> None:
        super().__init__()
        self.grid = Grid(geometry)
        self.start_grid = self.grid
        self.head = head
        self.planning = planning
        self.first = first

    @property
    def score_grid(self) -> Grid:
        return self.grid

    @property
    def one_step(self) -> "LearnedGainPolicy":
        return self._copy(self.grid.geometry, 0, self.first) if self.planning else self

    def variant(
        self, *, first: First | None = None, interpolate: bool = False, **options: Any
    ) -> "LearnedGainPolicy":
        super().variant(**options)
        geometry = self.grid.geometry
        if interpolate:
            geometry = geometry.interpolated()
        return self._copy(geometry, self.planning, first or self.first)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0 and self.first == "random":
            return random_start(self.start_grid, situation)
        log_belief = observer.log_belief(situation.state)
        logits = self.head(situation.state, log_belief, situation.history)
        return best_unvisited(self.scores(logits, log_belief), self.grid, situation.history)

    def scores(self, logits: Tensor, log_belief: Tensor, to_cells: Tensor | None = None) -> Tensor:
        """The score (batch, cells) of each position. A small grid's weights (knots, cells) speed it up."""
        gains = (
            self.head.on_grid(logits, log_belief, self.grid)
            if to_cells is None
            else _in_nats(logits @ to_cells, log_belief)
        )
        return gains[:, 0].add(gains[:, 1], alpha=self.planning) if self.planning else gains[:, 0]

    def _copy(self, geometry: Geometry, planning: float, first: First) -> "LearnedGainPolicy":
        copy = LearnedGainPolicy(geometry, self.head, planning, first)
        copy.start_grid = self.start_grid  # so that a seed's random first glimpse stays the same
        return copy.to(self.grid.positions.device)
