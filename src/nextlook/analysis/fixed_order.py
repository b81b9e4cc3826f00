"""The best single order of positions for a model, found greedily on validation images."""

import math

import numpy as np
import torch
from torch import Tensor

from nextlook.analysis.cases import canvases_of, select
from nextlook.core import seeds
from nextlook.core.geometry import Grid, as_grid
from nextlook.core.interfaces import Agent, First
from nextlook.core.policies import FixedPolicy
from nextlook.data.dataset import Splits
from nextlook.errors import UsageError
from nextlook.model.classifier import Classifier

_MOST_IMAGES = 1_000
_MOST_VALUES = 1 << 26  # of their canvases
_FEWEST_CANDIDATES = 100  # a finer grid is thinned, but not below this
_BATCH = 256


def best_fixed_policy(model: Classifier, splits: Splits, first: First, seed: int) -> FixedPolicy:
    agent, geometry = model.agent, as_grid(model.space, "A fixed order")
    preprocessing, grid = model.config.preprocessing, Grid(geometry).to(agent.device)
    fitting = max(1, _MOST_VALUES // (geometry.height * geometry.width * preprocessing.channels))
    try:
        selection = select(model, splits, "validation", min(_MOST_IMAGES, fitting), seed)
    except UsageError:
        raise UsageError(
            "A fixed order is found on validation images, and the data has none. "
            "Give the data that the model was trained on, or add a validation split."
        ) from None
    # One at a time, since whole scenes may be large.
    found = [
        (canvases_of(model, [case]), case.label, case.seed)
        for case in selection.cases(model, expects_overlap=True)
    ]
    canvases, labels, case_seeds = zip(*found, strict=True)
    starts = grid.positions[seeds.first_cells(np.array(case_seeds, np.uint64), len(grid))]
    order = greedy_order(
        agent,
        torch.cat(canvases),
        torch.tensor(labels, device=agent.device),
        starts if first == "random" else None,
        _candidates(grid, model.steps),
        model.steps,
    )
    return FixedPolicy(order, grid if first == "random" else None)


@torch.no_grad()
def greedy_order(
    agent: Agent, canvases: Tensor, labels: Tensor, starts: Tensor | None, candidates: Tensor, steps: int
) -> list[tuple[int, int]]:
    """`steps` of the candidates (n, 2). Each in turn most raises the labels' mean log-probability.

    Episodes begin at `starts` (images, 2), if any. An image gains nothing from a position that it began at.
    """

    def after(states: Tensor, positions: Tensor) -> Tensor:
        parts = zip(*(each.split(_BATCH) for each in (states, canvases, positions)), strict=True)
        return torch.cat(
            [
                agent.observer.update(state, agent.sensor.cut(few, places[:, None])[:, 0], places)
                for state, few, places in parts
            ]
        )

    def with_glimpse(states: Tensor, position: Tensor) -> Tensor:
        updated = after(states, position.expand(len(states), -1))
        return updated if starts is None else states.where((starts == position).all(dim=-1)[:, None], updated)

    def likelihood(states: Tensor) -> float:
        return agent.observer.log_belief(states).gather(1, labels[:, None]).mean().item()

    states = agent.observer.start(len(labels))
    states = states if starts is None else after(states, starts)
    remaining, order = [*candidates], []
    for _ in range(steps):
        best = remaining.pop(int(np.argmax([likelihood(with_glimpse(states, each)) for each in remaining])))
        states = with_glimpse(states, best)
        order.append((int(best[0]), int(best[1])))
    return order


def _candidates(grid: Grid, steps: int) -> Tensor:
    every = max(1, math.isqrt(len(grid) // max(_FEWEST_CANDIDATES, steps)))
    return torch.cartesian_prod(grid.tops[::every], grid.lefts[::every])
