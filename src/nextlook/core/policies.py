"""What policies share, and the simplest of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextlook.core import seeds
from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Agent, Choice, First, Observer, Policy, Sensor, Situation
from nextlook.core.space import Ints, Space
from nextlook.errors import UsageError
from nextlook.portable.grid import splitmix


def random_start(grid: Grid, situation: Situation) -> Choice:
    """The first position of the standard protocol. All policies share it, so their results pair up.

    >>> grid = Grid(Geometry(height=28, width=28, glimpse=8, stride=4))
    >>> random_start(grid, Situation(torch.zeros(2, 1), torch.zeros(2, 0, 2), np.uint64([0, 1]))).positions
    tensor([[ 4,  4],
            [ 0, 20]])
    """
    positions = grid.positions
    cells = seeds.first_cells(situation.seeds, positions.shape[0])
    return Choice(positions.index_select(0, cells.to(positions.device)))


def chosen_variant(policy: Policy, **options: Any) -> Policy:
    """The policy under a user's options, of which `None` and `False` mean that they were left out."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return policy.variant(**given) if given else policy


def check_choice(choice: object, agent: Agent, situation: Situation) -> None:
    """A policy may be a user's own, and its boxes may go to real hardware."""
    name, space, batch = type(agent.policy).__name__, agent.sensor.space, len(situation.seeds)
    if not (
        isinstance(choice, Choice)
        and isinstance(choice.positions, Tensor)
        and (choice.positions.dtype, choice.positions.shape) == (torch.long, (batch, space.axes))
    ):
        raise UsageError(
            f"{name} must give a `Choice` whose positions are int64, of shape (batch, {space.axes})."
        )
    positions = choice.positions.cpu().numpy()
    if not (exists := space.contains(positions, situation.sizes)).all():
        raise UsageError(f"{name} chose {positions[~exists][0].tolist()}, which is no position of {space!r}.")
    if choice.scores is not None:
        shape = batch, *agent.score_space.map_shape(situation.history.cpu().numpy(), situation.sizes)
        if choice.scores.shape != shape:
            raise UsageError(
                f"{name}'s scores must have the shape {shape}, of its `score_grid` or its candidates, "
                f"not {tuple(choice.scores.shape)}."
            )


def ban_revisits(scores: Tensor, grid: Grid, history: Tensor) -> Tensor:
    """Scores (batch, cells), with −inf at the positions (batch, steps, 2) already seen.

    >>> grid = Grid(Geometry(height=4, width=8, glimpse=4, stride=4))
    >>> ban_revisits(torch.ones(1, 2), grid, history=torch.tensor([[[0, 0]]]))
    tensor([[-inf, 1.]])
    """
    return scores.masked_fill(grid.visited(history), -math.inf)


def best_unvisited(scores: Tensor, grid: Grid, history: Tensor) -> Choice:
    """The greedy choice by scores (batch, cells), with its map.

    >>> grid = Grid(Geometry(height=4, width=12, glimpse=4, stride=4))
    >>> choice = best_unvisited(torch.tensor([[0.1, 0.9, 0.5]]), grid, history=torch.tensor([[[0, 4]]]))
    >>> choice.positions, choice.scores
    (tensor([[0, 8]]), tensor([[[0.1000,   -inf, 0.5000]]]))
    """
    allowed = ban_revisits(scores, grid, history)
    return Choice(grid.positions[allowed.argmax(dim=-1)], allowed.unflatten(-1, grid.geometry.grid_shape))


class RandomPolicy(Policy):
    """Uniform over the unread candidates of any space. On a grid, it begins as `random_start` does.

    >>> first = [each.look(images[0], seed=0).boxes[0] for each in (model, model.with_policy(RandomPolicy))]
    >>> first[0] == first[1]
    True
    """

    is_adaptive = False

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        history = situation.history
        chosen = random_candidates(self.space, history.cpu().numpy(), situation.sizes, situation.seeds)
        return Choice(history.new_tensor(chosen))


def random_candidates(space: Space, history: Ints, sizes: Ints, episodes: seeds.Seeds) -> Ints:
    """An unread position (batch, axes) for each episode, by its seed."""
    candidates, is_open = space.open_candidates(history, sizes)
    if step := history.shape[1]:
        lots = seeds.uniform(splitmix(episodes, step + 1), is_open.shape[1]).numpy()
        chosen = (is_open * lots).argmax(axis=1)
    else:
        rank = seeds.first_cells(episodes, is_open.sum(axis=1)).numpy()
        chosen = (is_open.cumsum(axis=1) <= rank[:, None]).sum(axis=1)
    return candidates[np.arange(len(chosen)), chosen]


class FixedPolicy(Policy):
    """The same positions, in the same order, for every scene.

    With `start_grid`, they follow a random first glimpse on it, and pass over the place where that fell.

    >>> model.with_policy(lambda _: FixedPolicy([(0, 12), (8, 0), (4, 4)])).look(images[0]).positions.tolist()
    [[0, 12], [8, 0], [4, 4]]
    """

    is_adaptive = False
    order: Tensor  # (steps, axes)

    def __init__(self, order: Sequence[Sequence[int]], start_grid: Grid | None = None) -> None:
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
        exists = sensor.space.contains(self.order.cpu().numpy()[None], situation.sizes[:, None])
        places = (is_past | ~is_past.new_tensor(exists)).int().argmin(dim=-1)
        return Choice(self.order[places], memory=is_past.scatter(1, places[:, None], True))

    def variant(self, *, first: First | None = None, **options: Any) -> Policy:
        if first not in (None, self.first):
            raise UsageError("This model's positions are fixed, the first too. Leave out --first.")
        return super().variant(**options)


def information_gain(log_after: Tensor, log_before: Tensor) -> Tensor:
    """KL[after ‖ before] = Σ after · (log after − log before), in nats: what a gain map predicts.

    It takes log-probabilities (..., classes), so underflow is harmless.

    >>> information_gain(torch.tensor([0.9, 0.1]).log(), torch.tensor([0.5, 0.5]).log())
    tensor(0.3681)
    """
    return (log_after.exp() * (log_after - log_before)).sum(dim=-1)
