"""Turns a policy's wish into a choice that a real sensor can afford and reach, in any space."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box, box_centres
from nextlook.core.interfaces import Agent, Choice
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.space import Floats, Ints
from nextlook.errors import UsageError

Mask = NDArray[np.bool_]

_AT_ONCE = 500  # regions, whose table has up to 1,000² cells


class _Regions:
    """Boxes (n, 4) as a summed-area table over the cells that their edges make."""

    def __init__(self, boxes: Ints) -> None:
        spans = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])  # (start or end, n, axis)
        self._edges = [np.unique(spans[..., axis]) for axis in range(2)]
        rows, columns = (edges.searchsorted(spans[..., axis]) + 1 for axis, edges in enumerate(self._edges))
        is_covered = np.zeros([len(edges) for edges in self._edges], bool)
        for top, bottom, left, right in zip(*rows, *columns, strict=True):
            is_covered[top:bottom, left:right] = True
        self._sums = is_covered.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)

    def touch(self, boxes: Ints) -> Mask:
        (top, bottom), (left, right) = (
            (
                (edges.searchsorted(boxes[:, axis], "right") - 1).clip(min=0),
                edges.searchsorted(boxes[:, axis] + boxes[:, axis + 2]).clip(max=len(edges) - 1),
            )
            for axis, edges in enumerate(self._edges)
        )
        return (
            self._sums[bottom, right]
            - self._sums[top, right]
            - self._sums[bottom, left]
            + self._sums[top, left]
            > 0
        )


@dataclass(frozen=True)
class _Places:
    """Positions (n, axes) in a scene of some size."""

    positions: Ints
    size: Ints
    centres: Floats  # (n, 2), of their boxes
    is_free: Mask  # (n,): it exists, and touches nothing forbidden


class Constraints:
    """An allowed choice stands, unless travel has a cost and the policy has scores to weigh against it.

    Any other gives way to the allowed candidate with the best score per cost or, without scores, the nearest.
    Scores that are not gains, such as the RBM's, first have their lowest subtracted.
    """

    def __init__(self, agent: Agent, options: EpisodeOptions, sizes: Ints) -> None:
        if options.min_gain is not None and agent.policy.unit != "nats":
            raise UsageError(
                "'min_gain' is for a policy that predicts its gain, and this does not. Leave it out."
            )
        self._agent, self._sizes, self._min_gain, self._costs = (
            agent,
            sizes,
            options.min_gain,
            costs_of(options),
        )
        regions, starts = options.forbidden, range(0, len(options.forbidden), _AT_ONCE)
        self._regions = [_Regions(np.array(regions[at : at + _AT_ONCE], np.int64)) for at in starts]
        self._bans: dict[int, list[tuple[Ints, bool]]] = {}  # by episode; whether its surroundings are too
        self._latest: _Places | None = None  # a grid offers the same candidates at every step

    @property
    def is_needed(self) -> bool:
        return bool(self._costs.travel or len(self._regions) or self._bans or self._min_gain is not None)

    @property
    def unit(self) -> str | None:
        """Of the scores that `apply` gives."""
        unit = self._agent.policy.unit
        return f"{unit} per cost" if unit and self._costs.travel else unit

    def ban(self, episode: int, position: Tensor, *, around: bool = False) -> None:
        """Never again ask for this position (axes,), nor with `around` for any centred inside its glimpse."""
        self._bans.setdefault(episode, []).append((position.cpu().numpy(), around))

    def apply(
        self, choice: Choice, running: list[int], last_reads: list[Box | None], history: Tensor
    ) -> tuple[Choice, list[str | None]]:
        """The choice to act on and, for each running episode, a reason to stop instead, if there is one."""
        positions, read = choice.positions.cpu().numpy().copy(), history.cpu().numpy()
        maps = None if choice.scores is None else choice.scores.cpu().numpy().copy()
        reasons: list[str | None] = [None] * len(running)
        for row, episode in enumerate(running):
            size = self._sizes[episode]
            stands = self._allowed(self._places(positions[row, None], size), episode)[0]
            if stands and maps is None:
                continue
            candidates, is_unread = self._agent.score_space.open_candidates(read[row, None], size[None])
            places = self._cached_places(candidates[0], size)
            is_allowed = self._allowed(places, episode)
            if maps is None:
                nearness = -np.square(places.positions - positions[row]).sum(axis=1)
                ranking = np.where(is_allowed & is_unread[0], nearness, -np.inf)
            else:
                scores = np.where(is_allowed, maps[row].ravel(), -np.inf)
                ranking = self._per_cost(scores, places, last_reads[row])
                maps[row].flat = ranking if self._costs.travel else scores
            best = ranking.max()
            if best > -np.inf and (self._costs.travel or not stands):
                positions[row] = places.positions[ranking.argmax()]
            if best == -np.inf and not stands:
                reasons[row] = "blocked"
            elif maps is not None and read.shape[1] and self._min_gain is not None and best < self._min_gain:
                reasons[row] = "gain"
        steered = None if maps is None else torch.from_numpy(maps)
        return replace(choice, positions=history.new_tensor(positions), scores=steered), reasons

    def _per_cost(self, scores: Floats, places: _Places, last_read: Box | None) -> Floats:
        is_open = np.isfinite(scores)
        if self._agent.policy.unit != "nats" and is_open.any():  # other scores have no natural zero
            scores = scores - scores[is_open].min()
        distance = 0 if last_read is None else np.linalg.norm(places.centres - box_centres(last_read), axis=1)
        reads = self._agent.sensor.space.costs(places.positions, places.size)
        return scores / (self._costs.read * reads + self._costs.travel * distance)

    def _cached_places(self, positions: Ints, size: Ints) -> _Places:
        latest = self._latest
        if not (latest and np.array_equal(latest.size, size) and np.array_equal(latest.positions, positions)):
            latest = self._latest = self._places(positions, size)
        return latest

    def _places(self, positions: Ints, size: Ints) -> _Places:
        sensor, sizes = self._agent.sensor, np.broadcast_to(size, (len(positions), 2))
        boxes, is_free = sensor.boxes(positions, sizes), sensor.space.contains(positions, sizes)
        for regions in self._regions:
            is_free = is_free & ~regions.touch(boxes)
        return _Places(positions, size, box_centres(boxes), is_free | sensor.space.is_overview(positions))

    def _allowed(self, places: _Places, episode: int) -> Mask:
        is_allowed = places.is_free
        for position, around in self._bans.get(episode, []):
            distances = self._agent.sensor.space.distances(places.positions, position)
            is_allowed = is_allowed & (distances >= 0.5 if around else distances > 0)
        return is_allowed
