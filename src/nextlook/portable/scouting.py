"""The reading in a search for objects, in *errands* that any process can run with the same outcome."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from nextlook.portable.prospects import NEARLY_FREE, Prospects, Terms, Tile
from nextlook.portable.sightings import Hunter, Sightings
from nextlook.portable.surveying import TILE, Reading, Request, Result, Square, Survey
from nextlook.portable.units import Array, extents
from nextlook.portable.windows import Cell, Windows

BATCH = 32  # cells

_FORESEEN = 8 * BATCH  # cells
_FLAT = 1e-6  # a scan skips only ground with no edge at all

Leads = list[tuple[Cell, float]]  # what was seen promises so much of other cells
Errand = Callable[["Scout"], Reading[Any]]  # one of its methods, with the arguments
Outcome = tuple[Any, list[Request]]  # what that gave, and what it read


class Crew(Protocol):
    """Other processes that can read the scene."""

    def is_free(self) -> bool: ...

    def outcomes(self, errands: Iterator[Errand]) -> Iterator[Outcome]:
        """In order."""


class Round(NamedTuple):
    """Cells to read, with all that must be known for it."""

    kind: str
    cells: list[Cell]
    proposals: Array  # those near them
    promises: Leads
    tiles: frozenset[tuple[int, int]] = frozenset()  # within which leads are followed
    spent: Sequence[Cell] = ()  # in those


class Haul(NamedTuple):
    """What came of a `Round`."""

    cells: list[Cell]  # all that were read
    leads: Leads
    reports: Array


class Scout:
    """Reads, and keeps account. Each errand gets a new one, so that it depends on no other."""

    def __init__(self, hunter: Hunter, size: Sequence[int] | Array, terms: Terms) -> None:
        self._hunter, self.size, self._terms = hunter, np.array(size), terms
        plain = min(hunter.plain, _FLAT) if terms.scan else hunter.plain
        self._survey = Survey(self.size, hunter.overview_level, plain, hunter.map, hunter.is_crowded)
        self._windows = Windows(self.size, hunter.levels, hunter.window)
        self._tile = TILE << hunter.overview_level  # its side, in the scene's pixels
        self._prospects = Prospects(self._windows, terms, self._tile, hunter.overview_level)
        self._sightings = Sightings(hunter, self._windows, np.zeros((0, 6), np.float32))
        self._place, self._cells_read = self.size / 2, 0
        self.requests: list[Request] = []
        self.pixels, self.cost = 0, 0.0
        self._due: Sequence[Cell] = ()  # that will be read next, whatever is found
        self._told, self._paid_tiles = set[Cell](), set[Tile]()

    def upcoming(self) -> Iterator[Request]:
        """Some reads that are sure to come, for a driver that can fetch ahead."""
        waiting = () if self._terms.max_reads else self._prospects.foreseen(_FORESEEN)
        return self._untold(islice(chain(self._due, waiting), _FORESEEN))

    def _untold(self, cells: Iterable[Cell]) -> Iterator[Request]:
        earlier, self._told = self._told, set(cells)
        return map(self._windows.request_for, sorted(self._told - earlier))

    def outcome(self, errand: Errand) -> Reading[Outcome]:
        return (yield from errand(self)), self.requests

    def screen(self, region: Square) -> Reading[list[Square]]:
        return self._paid(self._survey.screen(region))

    def survey(self, tile: Square) -> Reading[Array]:
        return self._paid(self._survey.read(tile))

    def visit(self, plan: Round) -> Reading[Haul]:
        self._sightings, prospects = Sightings(self._hunter, self._windows, plan.proposals), self._prospects
        for cell in plan.spent:
            prospects.spend(cell)
        prospects.expect(plan.promises)
        read, leads = list[Cell](), Leads()
        while cells := plan.cells[len(read) : len(read) + BATCH] or prospects.best(BATCH * bool(plan.tiles)):
            cells = cells if self._terms.scan else prospects.toured(cells, self._place)
            self._due = plan.cells[len(read) + BATCH :][:_FORESEEN]
            new = yield from self._look(cells, plan.kind)
            prospects.expect(lead for lead in new if self._tile_of(lead[0]) in plan.tiles)
            read += cells
            leads += new
        return Haul(read, leads, self._sightings.reports)

    def concealed(self, request: Request, pixels: Array) -> Array:
        """Without what is forbidden, and a pixel to spare, since a file's own shrinking may blur a little."""
        corners, sides = np.hsplit(self._prospects.forbidden, 2)
        if len(corners) and request.kind in ("screen", "overview"):
            pixels, origin = pixels.copy(), np.array(request[2:4])
            starts, ends = (corners >> request.level) - 1, extents(corners + sides, request.level) + 1
            for top, left, bottom, right in np.c_[starts - origin, ends - origin].clip(min=0).tolist():
                pixels[top:bottom, left:right] = 0
        return pixels

    def _tile_of(self, cell: Cell) -> tuple[int, int]:
        """The row and column of the overview's tile that holds its centre."""
        (level, row, column), stride = cell, self._windows.stride
        down, across = ((each * stride + stride // 2 << level) // self._tile for each in (row, column))
        return down, across

    def _look(self, cells: list[Cell], kind: str) -> Reading[Leads]:
        windows, is_scan = (yield from self._paid(self._windows.read(cells, kind))), self._terms.scan
        self._cells_read += len(cells)
        promises = [0 if is_scan else self._prospects.spend(cell) for cell in cells]  # a scan keeps no record
        varied, leads = np.flatnonzero((windows != windows[:, :1, :1]).any(axis=(1, 2, 3))).tolist(), Leads()
        for at, outputs in zip(varied, self._hunter.reader(windows[varied]) if varied else [], strict=True):
            promise = promises[at] if kind == "random" else math.nan
            leads += self._sightings.add(cells[at], outputs, self.pixels, promise)
        return [] if is_scan else leads

    def _paid(self, reading: Reading[Result]) -> Reading[Result]:
        try:
            requests = next(reading)
            while True:
                pictures = yield requests
                for request in requests:
                    self._pay(request)
                self.requests += requests
                requests = reading.send(list(map(self.concealed, requests, pictures)))
        except StopIteration as end:
            return end.value

    def _pay(self, request: Request) -> None:
        centre = (np.array(request[2:4]) + np.array(request[4:]) / 2) * 2**request.level
        travel = math.dist(centre, self._place) if self.pixels else 0
        price = 1.0
        if self._terms.tilings:
            self._paid_tiles |= (new := self._terms.tiles_under(request) - self._paid_tiles)
            price = max(len(new), NEARLY_FREE)
        self.cost += self._terms.read_cost * price + self._terms.travel_cost * travel
        self.pixels, self._place = self.pixels + request.height * request.width, centre
