"""The best single order of positions for a model, found greedily on validation images.

It takes up to 1,000 of them, and thins a grid of 400 positions or more. After a random first glimpse, the
order passes over the place where that fell. With a learned one, it is fixed from the start. Off a grid there
are too many candidates to try, so the order is of the places near which the model's own reads told most.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from nextlook.analysis.cases import canvases_of, select
from nextlook.core import seeds
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Agent, First
from nextlook.core.options import EpisodeOptions
from nextlook.core.policies import FixedPolicy
from nextlook.core.trace import log_odds_rises
from nextlook.data.dataset import Splits
from nextlook.errors import UsageError
from nextlook.model.classifier import Case, Classifier

_MOST_IMAGES = 1_000
_MOST_VALUES = 1 << 26  # of their canvases
_FEWEST_CANDIDATES = 100  # a finer grid is thinned, but not below this
_MOST_PLACES = 2_000
_BATCH = 256


def best_fixed_policy(model: Classifier, splits: Splits, first: First, seed: int) -> FixedPolicy:
    model.task.check_one_label("A fixed order")
    agent, canvas = model.agent, model.space.canvas
    fitting = max(1, _MOST_VALUES // (math.prod(canvas or [1]) * model.config.preprocessing.channels))
    try:
        selection = select(model, splits, "validation", min(_MOST_IMAGES, fitting), seed)
    except UsageError:
        raise UsageError(
            "A fixed order is found on validation images, and the data has none. "
            "Give the data that the model was trained on, or add a validation split."
        ) from None
    if not isinstance(model.space, Geometry):
        return FixedPolicy(_telling_places(model, selection.cases(model, expects_overlap=True)))
    grid = Grid(model.space).to(agent.device)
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


def _telling_places(model: Classifier, cases: Iterable[Case]) -> list[list[int]]:
    """Off a grid there are too many candidates to try, so these are where the model's own reads told most.

    The first is its usual first. Each later one has the most support near it that no earlier one has claimed.
    """
    episodes = model.with_calibration(None).episodes(cases, EpisodeOptions(stop_early=False))
    reads = [(trace.positions, log_odds_rises(trace).clip(min=0)) for _, trace in episodes]
    firsts, counts = np.unique([positions[0] for positions, _ in reads], axis=0, return_counts=True)
    order = [firsts[counts.argmax()].tolist()]
    positions, support = (np.concatenate([each[part][1:] for each in reads]) for part in (0, 1))
    strongest = np.argsort(-support, kind="stable")[:_MOST_PLACES]
    positions, support = positions[strongest], support[strongest] + 1e-9
    is_near = model.space.distances(positions[:, None], positions) <= 0.5
    while len(order) < model.steps and support.any():
        best = (is_near @ support).argmax()
        order.append(positions[best].tolist())
        support[is_near[best]] = 0
    return order
