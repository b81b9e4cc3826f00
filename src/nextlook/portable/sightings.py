"""What the reader has reported so far in a search for objects, and how far each report is believed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product, repeat
from typing import NamedTuple

import numpy as np

from nextlook.portable.detections import decoded, level_for, merged, octaves
from nextlook.portable.search import sigmoid
from nextlook.portable.surveying import FAINTEST_PROPOSAL, MAP_CELL, TILE
from nextlook.portable.units import Array
from nextlook.portable.windows import Cell, Windows

LEAST_PROMISE = 0.01  # objects, for which a cell is read

_FAINTEST_REPORT = -3.0  # the reader's log-odds
_MOST_SHORTFALL = -4.0  # log-odds
_SLACK, _OCTAVE_SLACK = 0.125, 0.25  # of a cell and of a level, by which neighbours answer for an object too
_SECOND_LOOK = 0.25  # × p (1 − p): the chance that a neighbour's view of an object changes the count


@dataclass(frozen=True)
class Hunter:
    """A trained model, as a search for objects needs it."""

    overview_level: int
    levels: tuple[int, ...]  # at which objects are read, from the finest
    window: int
    plain: float  # see `Survey`
    promise: Array  # (2,): a proposal's log-odds are linear in its map's, with this slope and offset
    trust: Array  # (4,): an object's are linear in its `weighed_facts`
    map: Callable[[Array], Array]  # from (n, height, width, channels) to (n, rows, columns, classes + 4)
    reader: Callable[[Array], Array]  # the same, for windows

    @property
    def is_crowded(self) -> bool:
        """Whether several cells fit between two peaks of the map, which cannot then stand for them all."""
        return self.window << self.levels[0] < 4 * MAP_CELL << self.overview_level

    def chances(self, proposals: Array) -> Array:
        """That each of the overview's proposals is an object."""
        return sigmoid(self.promise[0] * proposals[:, 4].astype(np.float64) + self.promise[1])


def weighed_facts(facts: Array, promise: Array) -> Array:
    """(n, 4): `Objects.facts`, how far the proposal falls short of being worth a read, and 1.

    The reader learns only from the map's best places, so it is to be trusted less at any other.
    """
    shortfall = (promise[0] * facts[:, 1] + promise[1] - math.log(LEAST_PROMISE)).clip(_MOST_SHORTFALL, 0)
    return np.column_stack([facts, shortfall, np.ones(len(facts))])


class Objects(NamedTuple):
    """From the most probable. Those with logits above 0 are counted."""

    boxes: Array  # (n, 4), as in `detections`
    classes: Array
    logits: Array
    facts: Array  # (n, 2): the reader's log-odds, and those of the best proposal there
    pixels: Array  # that had been read when each was first seen
    promises: Array  # of the cell, if only random reads made it count, and else NaN


class Sightings:
    def __init__(self, hunter: Hunter, windows: Windows, proposals: Array) -> None:
        self._hunter, self._windows, self._proposals = hunter, windows, proposals
        self._rows = np.ascontiguousarray(proposals[:, 0], np.float64)
        self._reports = [np.zeros((0, 10))]  # each as a row of `Objects`

    @property
    def reports(self) -> Array:
        return np.concatenate(self._reports)

    def adopt(self, reports: Array, pixels: int) -> None:
        """Those of another, which began once so many pixels had been read."""
        self._reports.append(reports + pixels * (np.arange(10) == 8))

    def near(self, cells: list[Cell]) -> Array:
        """The proposals that can bear on what is seen in these cells, or within a tile of them."""
        places, hunter = np.array(cells), self._hunter
        corners = places[:, 1:] * self._windows.stride << places[:, :1]
        reach = (TILE << hunter.overview_level) + (2 * hunter.window << hunter.levels[-1])
        (top, left), (bottom, right) = corners.min(axis=0) - reach, corners.max(axis=0) + reach
        near = self._proposals[slice(*self._rows.searchsorted([top, bottom]))]
        return near[(near[:, 1] >= left) & (near[:, 1] <= right)]

    def objects(self) -> Objects:
        reports = self.reports
        classes, logits, facts = reports[:, 4].astype(np.int64), reports[:, 5], reports[:, 6:8]
        boxes, groups = merged(reports[:, :4], logits, classes)
        best = np.array([group[0] for group in groups], np.int64)
        pixels = np.array([reports[group, 8].min() for group in groups])
        promises = np.array([reports[group[logits[group] > 0], 9].max(initial=0) for group in groups])
        return Objects(boxes, classes[best], logits[best], facts[best], pixels, promises)

    def add(self, cell: Cell, outputs: Array, pixels: int, promise: float) -> Iterator[tuple[Cell, float]]:
        """Keep the objects that a cell answers for. Give what those in its window promise of other cells."""
        if outputs[..., :-4].max() <= _FAINTEST_REPORT:
            return
        windows = self._windows
        boxes, logits = decoded(outputs, windows.corner(cell), windows.side // len(outputs), cell[0])
        is_seen = logits.max(axis=-1) > _FAINTEST_REPORT
        scores, classes = logits[is_seen].max(axis=-1), logits[is_seen].argmax(axis=-1)
        boxes, groups = merged(boxes[is_seen], scores, classes)
        for box, (best, *_) in zip(boxes, groups, strict=True):
            if not ((box[:2] >= 0) & (box[:2] < windows.size)).all():
                continue
            facts = np.array([[scores[best], self._context(box)]])
            logit = weighed_facts(facts, self._hunter.promise)[0] @ self._hunter.trust
            chance, witnesses = float(sigmoid(logit)), self._witnesses(box)
            if cell in witnesses:
                self._reports.append(np.array([[*box, classes[best], logit, *facts[0], pixels, promise]]))
                yield from ((other, _SECOND_LOOK * chance * (1 - chance)) for other in witnesses)
                if logit > 0 and self._hunter.is_crowded:
                    around = box[:2] + np.array([*product((-1, 0, 1), repeat=2)]) * (
                        windows.stride << cell[0]
                    )
                    yield from zip(windows.cells_at(around, np.full(9, cell[0])), repeat(LEAST_PROMISE))
            else:
                yield self.owners(box[None])[0], chance

    def owners(self, boxes: Array) -> list[Cell]:
        """The cell that answers for each box (n, 4)."""
        levels = level_for(octaves(boxes[:, 2:], self._hunter.window), self._hunter.levels)
        return self._windows.cells_at(boxes[:, :2], levels)

    def _witnesses(self, box: Array) -> list[Cell]:
        """Its owner, and any cell that would own it if it were a little elsewhere or of another size."""
        sizes = octaves(box[2:], self._hunter.window) + np.array([-_OCTAVE_SLACK, _OCTAVE_SLACK])
        levels = level_for(sizes, self._hunter.levels).repeat(4)
        shifts = np.array(2 * [*product((-_SLACK, _SLACK), repeat=2)]) * (
            self._windows.stride << levels[:, None]
        )
        return sorted(set(self._windows.cells_at(box[:2] + shifts, levels)))

    def _context(self, box: Array) -> float:
        """The log-odds of the best proposal that is centred in a box, and within twice its size."""
        down, across = np.maximum(box[2:] / 2, 2 * MAP_CELL << self._hunter.overview_level)
        near = self._proposals[slice(*self._rows.searchsorted([box[0] - down, box[0] + down]))]
        near = near[abs(near[:, 1] - box[1]) <= across]
        is_alike = abs(np.log2(near[:, 2:4].prod(axis=1) / box[2:].prod())) < 2
        return float(near[is_alike, 4].max(initial=FAINTEST_PROPOSAL))
