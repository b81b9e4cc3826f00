"""The cells that a search for objects has not read: what each promises, and which come next."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nextlook.portable.sightings import LEAST_PROMISE
from nextlook.portable.surveying import Request
from nextlook.portable.units import Array
from nextlook.portable.windows import Cell, Windows

_EVEN_SHARE = 0.25  # of the random reads, which fall anywhere
NEARLY_FREE = 0.05  # of `read_cost`: the price of a read whose tiles this search has read before

Tile = tuple[int, int, int]  # a level of the file, a row and a column


class Terms(NamedTuple):
    """How one search may read."""

    seed: int = 0
    scan: bool = False
    max_reads: int | None = None  # of cells
    min_gain: float | None = None  # objects per `read_cost`, in place of `LEAST_PROMISE`
    read_cost: float = 1.0
    travel_cost: float = 0.0
    forbidden: Sequence[Sequence[int]] = ()  # each a top, a left, a height and a width
    # If the scene is a tiled file, for each level: the file's that serves, and its tiles' sides in the scene.
    tilings: Sequence[tuple[int, float, float]] = ()

    def tiles_under(self, request: Request) -> set[Tile]:
        source, *sides = self.tilings[request.level]
        spans = (
            range(int((start << request.level) / side), math.ceil((start + count << request.level) / side))
            for start, count, side in zip(request[2:4], request[4:], sides, strict=True)
        )
        return {(source, row, column) for row, column in product(*spans)}


class Prospects:
    """A cell's *promise* is how many objects are expected in it. `tile` is a side in the scene's pixels.

    Under `min_gain`, a cell of a tiled file must promise enough for each tile that it is the first to read.
    That depends on the file's layout and on this search, and never on where the file lies or what is cached.
    """

    def __init__(self, windows: Windows, terms: Terms, tile: int, overview_level: int) -> None:
        self._windows, self._terms, self._tile = windows, terms, tile
        self._is_priced = bool(terms.tilings) and terms.min_gain is not None
        self._surveyed = terms.tilings[overview_level][0] if terms.tilings else None  # a level of the file
        self._bought, self._held_back = set[Tile](), defaultdict[Tile, list[Cell]](list)
        self._least = LEAST_PROMISE if terms.min_gain is None else terms.min_gain * terms.read_cost
        self._queue: list[tuple[int, float, Cell]] = []
        self.forbidden = np.array(terms.forbidden, np.int64).reshape(-1, 4)
        self.promises: dict[Cell, float] = {}
        self.spent: set[Cell] = set()

    @property
    def waiting(self) -> int:
        """About how many cells are still worth a read."""
        while self._queue and self._queue[0][2] in self.spent:
            heapq.heappop(self._queue)
        return len(self._queue)

    def expect(self, promises: Iterable[tuple[Cell, float]]) -> None:
        for cell, promise in promises:
            if promise > self.promises.get(cell, 0) and cell not in self.spent and self.allows(cell):
                self.promises[cell] = promise
                if not self._offer(cell):
                    for tile in self._unread_tiles(cell):
                        self._held_back[tile].append(cell)

    def spend(self, cell: Cell) -> float:
        """What it had promised."""
        self.spent.add(cell)
        self._bought |= (tiles := self._unread_tiles(cell))
        for other in {each for tile in tiles for each in self._held_back.pop(tile, ())} - self.spent:
            self._offer(other)
        return self.promises.pop(cell, 0)

    def best(self, count: int) -> list[Cell]:
        cells = dict[Cell, None]()
        while len(cells) < count and self.waiting:
            cells[heapq.heappop(self._queue)[2]] = None
        return list(cells)

    def foreseen(self, count: int) -> list[Cell]:
        """About those that `best` will give."""
        return [cell for *_, cell in heapq.nsmallest(count, self._queue) if cell not in self.spent]

    def drawn(self, count: int) -> list[Cell]:
        """At random: most in proportion to their promise, and the others evenly."""
        random, cells = np.random.default_rng(self._terms.seed), sorted(self.promises)
        even = random.binomial(count, _EVEN_SHARE) if cells else count
        # The largest of log weights plus Gumbel noise are a draw by weight, without replacement.
        keys = np.log([self.promises[cell] for cell in cells]) + random.gumbel(size=len(cells))
        drawn = {cells[index] for index in np.argsort(-keys)[: count - even].tolist()}
        numbers = random.integers(len(self._windows), size=count - len(drawn)).tolist()
        return sorted(filter(self.allows, drawn.union(map(self._windows.numbered, numbers)) - self.spent))

    def toured(self, cells: list[Cell], place: Array) -> list[Cell]:
        """From a place, in the order of their promise per cost."""
        terms, tour = self._terms, list[Cell]()
        centres = np.array(list(map(self._windows.centre, cells)))
        promises = np.array([self.promises.get(cell, LEAST_PROMISE) for cell in cells])
        for _ in cells:
            worth = promises / (terms.read_cost + terms.travel_cost * np.hypot(*(centres - place).T))
            best = int(worth.argmax())
            place, promises[best] = centres[best], -np.inf
            tour.append(cells[best])
        return tour

    def allows(self, cell: Cell) -> bool:
        if not len(self.forbidden):
            return True
        start, (corners, sides) = self._windows.corner(cell) << cell[0], np.hsplit(self.forbidden, 2)
        touches = (corners < start + (self._windows.side << cell[0])) & (corners + sides > start)
        return not touches.all(axis=1).any()

    def _offer(self, cell: Cell) -> bool:
        """Queue it if it is worth its price. Even a free read must be worth the reader's time."""
        price = max(len(self._unread_tiles(cell)), NEARLY_FREE) if self._is_priced else 1
        if is_worth := self.promises[cell] >= max(price * self._least, min(self._least, LEAST_PROMISE)):
            heapq.heappush(self._queue, (self._turn(cell), -self.promises[cell], cell))
        return is_worth

    def _unread_tiles(self, cell: Cell) -> set[Tile]:
        if not self._is_priced or self._terms.tilings[cell[0]][0] == self._surveyed:
            return set()
        return self._terms.tiles_under(self._windows.request_for(cell)) - self._bought

    def _turn(self, cell: Cell) -> int:
        """Without a cap, a tile is finished before the next, while its pixels are at hand. The rows wind."""
        row, column = (self._windows.centre(cell) // self._tile).tolist()
        return 0 if self._terms.max_reads else (row << 32) + (-column if row % 2 else column)
