"""Turns a policy's wish into a choice that a real sensor can afford and reach. It suits any policy."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box, Grid, box_centres
from nextlook.core.interfaces import Agent, Choice
from nextlook.core.options import EpisodeOptions
from nextlook.errors import UsageError


class Constraints:
    """Chooses by score per cost among the allowed positions or, without scores, the nearest allowed one."""

    def __init__(self, agent: Agent, terms: EpisodeOptions, sizes: NDArray[np.int64]) -> None:
        if terms.min_gain is not None and agent.policy.unit != "nats":
            raise UsageError("This policy does not predict its gain, so it cannot stop at a least gain.")
        self._agent, self._terms, self._sizes = agent, terms, sizes
        self._regions = np.array(terms.forbidden, dtype=np.int64).reshape(-1, 4)
        self._bans: dict[int, list[tuple[NDArray[np.int64], float]]] = {}  # a position, and how far around
        self._reach: dict[tuple[int, ...], tuple[NDArray[Any], NDArray[Any]]] = {}  # by the scene's size

    @property
    def is_needed(self) -> bool:
        terms = self._terms
        return bool(terms.travel_cost or terms.forbidden or self._bans or terms.min_gain is not None)

    @property
    def unit(self) -> str | None:
        """Of the steered scores."""
        unit = self._agent.policy.unit
        return f"{unit} per cost" if unit and self._terms.travel_cost else unit

    def ban(self, episode: int, position: Tensor, around: float = 0) -> None:
        """Never again ask for this position (2,), nor for any within `around` canvas pixels of it."""
        self._bans.setdefault(episode, []).append((position.cpu().numpy(), around))

    def steer(
        self, choice: Choice, running: list[int], last_reads: list[Box | None], history: Tensor
    ) -> tuple[Choice, list[str | None]]:
        """The choice to act on and, for each running episode, a reason to stop instead, if there is one."""
        grid = self._grid
        cells = grid.positions.cpu().numpy()
        positions = choice.positions.cpu().numpy().copy()
        scores = None if choice.scores is None else choice.scores.flatten(1).cpu().numpy().copy()
        reasons: list[str | None] = [None] * len(running)
        for row, episode in enumerate(running):
            centres, is_free = self._reachable(cells, episode)
            is_allowed = is_free & ~self._is_banned(cells, episode)
            if scores is not None:
                allowed = np.where(is_allowed, scores[row], -np.inf)
                ranking = scores[row] = self._worth(allowed, centres, last_reads[row])
            elif self._allows(positions[row], episode):
                continue
            else:
                is_allowed &= ~grid.visited(history[row, None])[0].cpu().numpy()
                ranking = np.where(is_allowed, -np.square(cells - positions[row]).sum(axis=1), -np.inf)
            positions[row] = cells[ranking.argmax()]
            if ranking.max() == -np.inf:
                reasons[row] = "blocked"
            elif scores is not None and history.shape[1] and self._gains_too_little(ranking.max()):
                reasons[row] = "gain"
        maps = None if scores is None else torch.from_numpy(scores).unflatten(1, grid.geometry.grid_shape)
        return replace(choice, positions=torch.from_numpy(positions).to(history.device), scores=maps), reasons

    @cached_property
    def _grid(self) -> Grid:
        agent = self._agent
        return agent.policy.score_grid or Grid(agent.sensor.geometry).to(agent.device)

    def _worth(self, scores: NDArray[Any], centres: NDArray[Any], last_read: Box | None) -> NDArray[Any]:
        """Scores (cells,) per cost, once costs differ between positions."""
        terms, is_open = self._terms, np.isfinite(scores)
        if not terms.travel_cost or not is_open.any():
            return scores
        if self._agent.policy.unit != "nats":  # other scores have no natural zero
            scores = scores - scores[is_open].min()
        distance = 0 if last_read is None else np.linalg.norm(centres - box_centres(last_read), axis=1)
        return scores / (terms.read_cost + terms.travel_cost * distance)

    def _gains_too_little(self, best: float) -> bool:
        terms = self._terms
        per_cost = best if terms.travel_cost else best / terms.read_cost
        return terms.min_gain is not None and per_cost < terms.min_gain

    def _reachable(self, cells: NDArray[Any], episode: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The centres (cells, 2) of the cells' boxes, and which (cells,) touch nothing forbidden."""
        size = tuple(self._sizes[episode].tolist())
        if size not in self._reach:
            boxes = self._boxes(cells, episode)
            self._reach = {size: (box_centres(boxes), self._are_free(boxes))}  # one size bounds the memory
        return self._reach[size]

    def _allows(self, position: NDArray[Any], episode: int) -> bool:
        is_free = self._are_free(self._boxes(position[None], episode))
        return bool(is_free[0] and not self._is_banned(position[None], episode)[0])

    def _boxes(self, positions: NDArray[Any], episode: int) -> NDArray[Any]:
        return self._agent.sensor.boxes(positions, np.broadcast_to(self._sizes[episode], positions.shape))

    def _are_free(self, boxes: NDArray[Any]) -> NDArray[np.bool_]:
        starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
        are_free = np.ones(len(boxes), dtype=bool)
        for region in self._regions:
            are_free &= ~((starts < region[:2] + region[2:]) & (ends > region[:2])).all(axis=1)
        return are_free

    def _is_banned(self, positions: NDArray[Any], episode: int) -> NDArray[np.bool_]:
        is_banned = np.zeros(len(positions), dtype=bool)
        for position, around in self._bans.get(episode, []):
            is_banned |= np.abs(positions - position).max(axis=1) <= around
        return is_banned
