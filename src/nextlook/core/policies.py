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


def check_first(first: object) -> None:
    if first not in (None, *get_args(First)):
        raise UsageError(f"The first glimpse is 'random' or 'learned', not {first!r}.")


def chosen_variant(policy: Policy, **options: Any) -> Policy:
    """The policy under a user's options, of which `None` and `False` mean that they were left out."""
    check_first(options.get("first"))
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return policy.variant(**given) if given else policy


def check_choice(choice: object, policy: Policy, geometry: Geometry, batch: int) -> None:
    """A policy may be a user's own, and its boxes may go to real hardware."""
    name, positions = type(policy).__name__, choice.positions if isinstance(choice, Choice) else None
    if not isinstance(positions, Tensor) or (positions.dtype, positions.shape) != (torch.long, (batch, 2)):
        raise UsageError(f"{name} must give a `Choice` whose positions are int64, of shape (batch, 2).")
    last = geometry.height - geometry.glimpse, geometry.width - geometry.glimpse
    values = positions.cpu().numpy()
    if values.min() < 0 or (values > last).any():
        raise UsageError(f"{name} chose a position off the canvas. They run from (0, 0) to {last}.")
    assert isinstance(choice, Choice)
    grid = policy.score_grid
    if choice.scores is not None and (
        grid is None or choice.scores.shape != (batch, *grid.geometry.grid_shape)
    ):
        raise UsageError(f"{name}'s scores must have the shape (batch, rows, columns) of its `score_grid`.")


def ban_revisits(scores: Tensor, grid: Grid, history: Tensor) -> Tensor:
    """Scores (batch, cells), with −inf at the positions (batch, steps, 2) already seen."""
    return scores.masked_fill(grid.visited(history), -math.inf)


def best_unvisited(scores: Tensor, grid: Grid, history: Tensor) -> Choice:
    """The greedy choice by scores (batch, cells), with its map."""
    allowed = ban_revisits(scores, grid, history)
    return Choice(grid.positions[allowed.argmax(dim=-1)], allowed.unflatten(-1, grid.geometry.grid_shape))


class RandomPolicy(Policy):
    """Uniform over the grid's unvisited positions."""

    is_adaptive = False

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.grid = Grid(geometry)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0:
            return random_start(self.grid, situation)
        lots = seeds.uniform(situation.step_seeds, len(self.grid)).to(situation.history.device)
        return Choice(self.grid.positions[ban_revisits(lots, self.grid, situation.history).argmax(dim=-1)])


class FixedPolicy(Policy):
    """The same positions, in the same order, for every scene.

    With `start_grid`, they follow a random first glimpse on it, and pass over the place where that fell.
    """

    is_adaptive = False
    order: Tensor  # (steps, 2)

    def __init__(self, order: Sequence[tuple[int, int]], start_grid: Grid | None = None) -> None:
        super().__init__()
        self.register_buffer("order", torch.tensor(order), persistent=False)
        self.start_grid = start_grid
        self.first = "learned" if start_grid is None else "random"

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0 and self.start_grid is not None:
            return random_start(self.start_grid, situation)
        is_visited = (situation.history[:, :, None] == self.order).all(dim=-1).any(dim=1)
        # A real sensor may read elsewhere than it was asked to, so the history alone would ask again.
        is_past = is_visited if situation.memory is None else is_visited | situation.memory
        places = is_past.int().argmin(dim=-1)
        return Choice(self.order[places], memory=is_past.scatter(1, places[:, None], True))

    def variant(self, *, first: First | None = None, **options: Any) -> Policy:
        if first not in (None, self.first):
            raise UsageError("This model's positions are fixed, the first too. Leave out --first.")
        return super().variant(**options)


def information_gain(log_after: Tensor, log_before: Tensor) -> Tensor:
    """KL[after ‖ before] (...) in nats, from log-probabilities (..., classes), so underflow is harmless."""
    return (log_after.exp() * (log_after - log_before)).sum(dim=-1)
