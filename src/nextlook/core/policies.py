"""What grid policies share, and the simplest of them."""

import math
from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from nextlook.core import seeds
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, Sensor, Situation
from nextlook.errors import UsageError


def random_start(grid: Grid, situation: Situation) -> Choice:
    """The first position of the standard protocol. All policies share it, so their results pair up."""
    return Choice(grid.positions[seeds.first_cells(situation.seeds, len(grid))])


def chosen_variant(policy: Policy, **options: Any) -> Policy:
    """The policy under a user's options, of which `None` and `False` mean that they were left out."""
    if options.get("first") not in (None, *get_args(First)):
        raise UsageError(f"The first glimpse is 'random' or 'learned', not {options['first']!r}.")
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return policy.variant(**given) if given else policy


def ban_revisits(scores: Tensor, grid: Grid, history: Tensor) -> Tensor:
    """Scores (batch, cells), with −inf at the positions (batch, steps, 2) already seen."""
    return scores.masked_fill(grid.visited(history), -math.inf)


def best_unvisited(scores: Tensor, grid: Grid, history: Tensor) -> Choice:
    """The greedy choice by scores (batch, cells), with its map."""
    allowed = ban_revisits(scores, grid, history)
    return Choice(grid.positions[allowed.argmax(dim=-1)], allowed.unflatten(-1, grid.geometry.grid_shape))


class RandomPolicy(Policy):
    """Uniform over the grid's unvisited positions."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.grid = Grid(geometry)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0:
            return random_start(self.grid, situation)
        lots = seeds.uniform(situation.step_seeds, len(self.grid)).to(situation.history.device)
        return Choice(self.grid.positions[ban_revisits(lots, self.grid, situation.history).argmax(dim=-1)])


class FixedPolicy(Policy):
    """The same positions, in the same order, for every scene."""

    first: First = "learned"
    order: Tensor  # (steps, 2)

    def __init__(self, order: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        return Choice(self.order[situation.step].repeat(len(situation.seeds), 1))

    def variant(self, *, first: First | None = None, **options: Any) -> Policy:
        if first == "random":
            raise UsageError("This model's positions are fixed, the first too. Leave out --first.")
        return super().variant(**options)
