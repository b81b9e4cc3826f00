"""The search for anomalies: that of `zoom`, which also notes the most suspicious place in each patch."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextlook.portable.search import CHILD_STRIDE, FAINTEST, Search, Seen, log_sum
from nextlook.portable.units import Array

_EXTENT = 8.0  # a place covers the cells whose log-odds are within this of its peak's


class Place(NamedTuple):
    """A suspicious place, in the scene's own pixels. Its `score` is above 0 if it alone raises the alarm."""

    top: int
    left: int
    height: int
    width: int
    y: int  # of its most surprising point
    x: int
    score: float

    def rescaled(self, size: tuple[int, int], other: tuple[int, int]) -> "Place":
        """From a scene of this size to the same at another."""
        scales = np.tile(np.divide(other, size), 3)
        edges = scales * [self.top, self.left, self.top + self.height, self.left + self.width, self.y, self.x]
        return _place(edges, self.score, other)


@dataclass(frozen=True)
class Inspection(Search):
    """A row of its `Seen.spots` is a top, left, bottom and right, the peak's y and x, and a score."""

    def start(self) -> Seen:
        return super().start()._replace(spots=np.zeros((0, 7), np.float32))

    def after(self, seen: Seen, position: Array, shape: tuple[int, ...], logits: Array) -> Seen:
        spot = np.r_[np.zeros(6), -np.inf]
        if position[0] == self.levels[-1] and seen.overview.size:
            spot = self._spot(seen.overview, position, logits[..., -1])
        spots = np.vstack([seen.spots, spot]).astype(np.float32)
        return super().after(seen, position, shape, logits)._replace(spots=spots)

    def places(self, seen: Seen, size: tuple[int, int]) -> list[Place]:
        """From the most suspicious. Those that touch are one, if each raises the alarm."""
        kept: list[Array] = []
        for spot in seen.spots[np.argsort(-seen.spots[:, 6], kind="stable")]:
            if spot[6] <= FAINTEST:
                break
            near = [each for each in kept if (each[:2] <= spot[2:4]).all() and (spot[:2] <= each[2:4]).all()]
            if not near:
                kept.append(spot.copy())
            elif spot[6] > 0:
                near[0][:4] = [*np.minimum(near[0][:2], spot[:2]), *np.maximum(near[0][2:4], spot[2:4])]
        return [_place(each, float(each[6]), size) for each in kept]

    def _spot(self, overview: Array, position: Array, logits: Array) -> Array:
        """From the log-odds (rows, columns) of a patch, and the overview's at the same cells."""
        first = np.rint(position[1:] / CHILD_STRIDE).astype(int)
        rows, columns = (start + np.arange(count) for start, count in zip(first, logits.shape, strict=True))
        context = np.pad(overview, 1, constant_values=FAINTEST)[
            np.ix_(rows.clip(-1, overview.shape[0]) + 1, columns.clip(-1, overview.shape[1]) + 1)
        ]
        joint, spacing = logits + context, CHILD_STRIDE << self.levels[-1]
        cells, peak = np.argwhere(joint >= joint.max() - _EXTENT), np.argwhere(joint == joint.max())[0]
        edges = np.r_[cells.min(axis=0) - 0.5, cells.max(axis=0) + 0.5, peak] + np.tile(first, 3)
        by_found, by_context, *_, by_overall, bias = self.tally.weights
        own, around = log_sum(logits), context[len(context) // 2, len(context) // 2]
        return np.r_[
            edges * spacing, by_found * own + by_context * (own + around) + by_overall * around + bias
        ]


def reported(places: list[Place], score: float) -> list[Place]:
    """Those that raise the alarm. If only the scene as a whole does, by its `score`, the most suspicious."""
    return ([each for each in places if each.score > 0] or places[:1]) if score > 0 else []


def _place(edges: Array, score: float, size: tuple[int, int]) -> Place:
    last = np.tile(size, 3) - 1
    top, left, _, _, y, x = np.floor(edges[:6]).clip(0, last).astype(int).tolist()
    bottom, right = (min(math.ceil(end), side) for end, side in zip(edges[2:4], size, strict=True))
    return Place(top, left, max(1, bottom - top), max(1, right - left), y, x, score)
