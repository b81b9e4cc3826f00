"""How many objects there really are, from a person's counts in random squares.

The scenes are cut into squares. Those in which the model found something show how far its counts are off
(`true_counts`). The others show what it passes over (`counting`), so they are drawn mostly where it had
doubtful finds. The order is fixed beforehand, so nobody chooses which squares are counted.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box, box_centres
from nextlook.core.calibration import Miscounts
from nextlook.core.space import Ints
from nextlook.portable.counting import Ground, still_unfound
from nextlook.portable.true_counts import fit_miscounts, true_count
from nextlook.workbench.marks import Mark
from nextlook.workbench.proposals import Proposals

FEWEST = 5  # counted squares with finds of a class, before it gets an interval

_FINDS_A_SIDE, _SIDES = 6, (128, 1_024)  # of a square
_MOST_SQUARES = 500_000
_UNSEEN = 0.03  # objects without even a doubtful find, as a share of those found, until the sample says more
_EVEN = 0.25  # the share of the squares without finds that are drawn evenly

Estimate = tuple[float, float, float]  # and the ends of its 95% interval


class Census:
    def __init__(self, proposed: Mapping[int, Proposals], labels: Sequence[int], seed: int) -> None:
        proposed = {scene: each for scene, each in sorted(proposed.items()) if not each.fault}
        side, self.labels = _side_for([*proposed.values()]), list(labels)
        parts = [_squares(scene, each, side, self.labels) for scene, each in proposed.items()]
        none = np.zeros((0, 5), np.int64), np.zeros((0, len(labels)), np.int64), np.zeros((0, len(labels)))
        # (squares, 5), each with its scene and box; and (squares, classes)
        self._squares, self._found, self._promise = map(np.concatenate, zip(none, *parts, strict=True))
        self._places = {tuple(square): at for at, square in enumerate(self._squares.tolist())}
        self._pixels = self._squares[:, 3:].prod(axis=1)
        self._order = self._drawn(np.random.default_rng(seed))

    def _drawn(self, random: np.random.Generator) -> Ints:
        """Two squares with finds, and then one without, for as long as both last."""
        has_finds, promise = self._found.any(axis=1), self._promise.sum(axis=1)
        weights = _EVEN * _shares(self._pixels * ~has_finds) + (1 - _EVEN) * _shares(promise * ~has_finds)
        keys = random.exponential(size=len(weights)) / np.where(has_finds, 1, weights)
        turns = np.zeros(len(keys))
        for is_own, pace in ((has_finds, 1), (~has_finds, 2)):
            turns[is_own] = pace * (1 + keys[is_own].argsort().argsort()) + pace / 4
        return np.argsort(turns)

    def in_order(self, most: int | None = None) -> list[tuple[int, Box]]:
        """The first squares to count, each with its scene."""
        return [(scene, Box(*box)) for scene, *box in self._squares[self._order[:most]].tolist()]

    def _counted(self, marks: Sequence[Mark]) -> Ints:
        """(squares, classes), with −1 for what nobody has counted."""
        counts = np.full(self._found.shape, -1)
        for mark in marks:
            if (at := self._places.get((mark.scene, *mark.region))) is not None and mark.label in self.labels:
                counts[at, self.labels.index(mark.label)] = mark.count
        return counts

    def summary(self, marks: Sequence[Mark]) -> dict[str, Any]:
        """From the marks of the kind "counted": each class's counts, and the next square."""
        counts, classes = self._counted(marks), []
        for column, label in enumerate(self.labels):
            found, true = self._found[:, column], self._true(column, counts[:, column])
            ends = true and {"estimate": round(true[0]), "low": round(true[1]), "high": round(true[2])}
            classes.append({"label": label, "found": int(found.sum()), "true": ends})
        is_left = counts.max(axis=1) < 0
        upcoming = [
            {"scene": scene, "box": Box(*box), "found": self._found[at].tolist()}
            for at in self._order[is_left[self._order]][:1]
            for scene, *box in [self._squares[at].tolist()]
        ]
        totals = {"squares": len(counts), "counted": int((~is_left).sum())}
        return {"classes": classes, "next": next(iter(upcoming), None), **totals}

    def _true(self, column: int, counts: Ints) -> Estimate | None:
        """The two parts err independently, so their margins add as squares."""
        found, is_counted = self._found[:, column], counts >= 0
        is_blind = not (found.any() or is_counted.all())  # so nothing says where to look
        if is_blind or not is_counted.any() or (among_finds := self._among_finds(found, counts)) is None:
            return None
        parts = np.array([among_finds, self._elsewhere(found, self._promise[:, column], counts)])
        known, estimate = int(counts[is_counted].sum()), parts[:, 0].sum()
        below, above = np.hypot(*(parts[:, 1:] - parts[:, :1]))
        return known + estimate, known + max(0, estimate - below), known + estimate + above

    def _among_finds(self, found: Ints, counts: Ints) -> Estimate | None:
        """The objects in the uncounted squares that have finds."""
        sampled, left = (found > 0) & (counts >= 0), (found > 0) & (counts < 0)
        if not left.any():
            return 0, 0, 0
        hits, total = np.minimum(found, counts)[sampled], int(found[left].sum())
        if len(hits) < FEWEST or not hits.any():
            return None
        tallies = np.c_[hits, found[sampled] - hits, counts[sampled] - hits]
        errors = Miscounts(**fit_miscounts(tallies, self._pixels[sampled] / 1e6))
        return true_count(errors, total, total, total, self._pixels[left].sum() / 1e6)

    def _elsewhere(self, found: Ints, promise: NDArray[np.float64], counts: Ints) -> Estimate:
        """The objects in the other uncounted squares. They are missed in groups, so it counts in those."""
        shares, total = _shares(self._pixels * (found == 0)), int(found.sum())
        group = max(1, int(found @ found) / max(1, total))  # as many as a typical find's square has
        promise = (promise + _UNSEEN * (total + 1) * shares) / group
        sampled, left = (found == 0) & (counts >= 0), (found == 0) & (counts < 0)
        groups = np.diff((counts[sampled].cumsum() / group).round(), prepend=0).astype(int)
        met = [Ground(promise[at], shares[at]) for at in np.flatnonzero(sampled).repeat(groups)]
        grounds = (Ground(promise[some].sum(), shares[some].sum()) for some in (sampled, left))
        estimate, low, high = still_unfound(round(total / group), met, *grounds)
        return group * estimate, group * low, group * high


def _shares(amounts: NDArray[Any]) -> NDArray[np.float64]:
    return amounts / (amounts.sum() or 1)


def _side_for(proposed: list[Proposals]) -> float:
    sides = [side for each in proposed for side in each.boxes[: each.counted, 2:].max(axis=1)]
    least = math.sqrt(sum(math.prod(each.size) for each in proposed) / _MOST_SQUARES)
    return max(least, float(np.clip(_FINDS_A_SIDE * np.median(sides or [0]), *_SIDES)))


def _squares(scene: int, proposals: Proposals, side: float, labels: list[int]) -> tuple[Any, Any, Any]:
    """One scene's squares, with the finds in each, and the sum of its doubtful finds' probabilities."""
    rows, columns = (
        np.linspace(0, each, max(1, round(each / side)) + 1).astype(int) for each in proposals.size
    )
    corners = np.stack(np.meshgrid(rows[:-1], columns[:-1], indexing="ij"), axis=-1).reshape(-1, 2)
    sides = np.stack(np.meshgrid(np.diff(rows), np.diff(columns), indexing="ij"), axis=-1).reshape(-1, 2)
    ys, xs = box_centres(proposals.boxes).T
    places = (rows.searchsorted(ys, "right") - 1) * (len(columns) - 1) + columns.searchsorted(xs, "right") - 1
    is_of, is_found = proposals.labels[:, None] == labels, np.arange(len(places)) < proposals.counted
    found, promise = np.zeros((len(sides), len(labels)), np.int64), np.zeros((len(sides), len(labels)))
    np.add.at(found, places, is_of * is_found[:, None])
    np.add.at(promise, places, is_of * (proposals.probabilities * ~is_found)[:, None])
    return np.c_[np.full(len(sides), scene), corners, sides], found, promise
