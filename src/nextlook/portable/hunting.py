"""The search for objects: read where an unfound one is most expected, until few are expected to remain.

It needs only NumPy, since an export runs this very file. docs/zoom.md has the method.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from nextlook.portable.counting import Ground, poisson_quantile, still_unfound
from nextlook.portable.prospects import Prospects, Terms
from nextlook.portable.sightings import Hunter, Objects, Sightings
from nextlook.portable.surveying import TILE, Reading, Request, Survey
from nextlook.portable.units import Array, extents
from nextlook.portable.windows import Cell, Windows

_BATCH = 32  # cells
_RANDOM_SHARE, _FEWEST_RANDOM = 0.1, 4  # of the search's reads, and in number
_CAPPED_SHARE = 0.25  # of a cap that ends the search, after which the count rests more on them
_FLAT = 1e-6  # a scan skips only ground with no edge at all
_RENAMED = 0.005  # of the finds: those that a scan would merge, or give another class


class Hunt:
    """One scene's search. Drive `run` to its end, and then take `objects` and `counts`."""

    def __init__(self, hunter: Hunter, size: Sequence[int], terms: Terms) -> None:
        self._hunter, self.size, self._terms = hunter, np.array(size), terms
        plain = min(hunter.plain, _FLAT) if terms.scan else hunter.plain
        self._survey = Survey(self.size, hunter.overview_level, plain, hunter.map, hunter.is_crowded)
        self._windows = Windows(self.size, hunter.levels, hunter.window)
        self._prospects = Prospects(self._windows, terms, TILE << hunter.overview_level)
        self.proposals = self._survey.proposals
        self._sightings = Sightings(hunter, self._windows, self.proposals)
        self._place, self._cells_read, self._sample = self.size / 2, 0, Ground(0, 0)
        self.requests: list[Request] = []
        self.pixels, self.cost = 0, 0.0

    @property
    def progress(self) -> tuple[str, float]:
        if not self._cells_read:
            return "Reading the overview", self._survey.done
        total = len(self._windows) if self._terms.scan else self._cells_read + self._prospects.waiting
        return "Reading patches", self._cells_read / min(total, self._terms.max_reads or total)

    @property
    def stop_reason(self) -> str:
        return "scanned" if self._terms.scan else "budget" if self._prospects.waiting else "settled"

    @property
    def busy_pixels(self) -> int:
        """Those of the scene whose overview was read, which leaves out plain ground."""
        overviews = (each for each in self.requests if each.kind == "overview")
        return sum(each.height * each.width << 2 * each.level for each in overviews)

    @property
    def shunned(self) -> Array:
        """The forbidden boxes (n, 4), with the ground around them whose windows would touch them."""
        reach, (corners, sides) = (
            3 * self._windows.side // 4 << self._hunter.levels[-1],
            np.hsplit(self._prospects.forbidden, 2),
        )
        starts, ends = (corners - reach).clip(0, self.size), (corners + sides + reach).clip(0, self.size)
        return np.c_[starts, ends - starts][(ends > starts).all(axis=1)]

    def run(self) -> Reading:
        reading = self._run()
        requests = next(reading)
        while True:
            pictures = yield requests
            for request in requests:
                self._pay(request)
            try:
                requests = reading.send(list(map(self.concealed, requests, pictures)))
            except StopIteration:
                return

    def concealed(self, request: Request, pixels: Array) -> Array:
        """Without what is forbidden, and a pixel to spare, since a file's own shrinking may blur a little."""
        corners, sides = np.hsplit(self._prospects.forbidden, 2)
        if len(corners) and request.kind in ("screen", "overview"):
            pixels, origin = pixels.copy(), np.array(request[2:4])
            starts, ends = (corners >> request.level) - 1, extents(corners + sides, request.level) + 1
            for top, left, bottom, right in np.c_[starts - origin, ends - origin].clip(min=0).tolist():
                pixels[top:bottom, left:right] = 0
        return pixels

    def objects(self) -> Objects:
        return self._sightings.objects()

    def counts(self, objects: Objects, classes: Sequence[int]) -> list[tuple[int, float, int, int]]:
        """For each class: those found, and the estimate and the bounds of what a scan would find."""
        are_counted = [(objects.classes == index) & (objects.logits > 0) for index in classes]
        found = [int(each.sum()) for each in are_counted]
        if self._terms.scan:
            return [(count, float(count), count, count) for count in found]
        # The map is unsure of classes, so its guesses are pooled, and mixed with the finds.
        chances, cells = self._hunter.chances(self.proposals), len(self._windows)
        expected = np.array([chances[self.proposals[:, 5] == index].sum() for index in classes]) + found
        shares = (expected + 1 / len(classes)) / (expected.sum() + 1)
        unread = Ground(sum(self._prospects.promises.values()), 1 - len(self._prospects.spent) / cells)
        counts = []
        for is_counted, count, share in zip(are_counted, found, shares.tolist(), strict=True):
            promises = objects.promises[is_counted]
            met = [Ground(promise * share, 1 / cells) for promise in promises[~np.isnan(promises)].tolist()]
            grounds = (Ground(each.promise * share, each.share) for each in (self._sample, unread))
            more, low, high = still_unfound(count, met, *grounds)
            fewer = poisson_quantile(np.array([_RENAMED * count * unread.share]), np.ones(1), 0.975)
            counts.append((count, count + more, count + low - fewer, count + high))
        return counts

    def expected(self, most: int) -> tuple[Array, int]:
        """The objects still expected in squares (rows, columns), at most so many a side, and their side."""
        side = max(self._windows.stride << self._hunter.levels[0], math.ceil(self.size.max() / most))
        squares = np.zeros(-(-self.size // side))
        for cell, promise in self._prospects.promises.items():
            squares[tuple(np.minimum(self._windows.centre(cell), self.size - 1) // side)] += promise
        return squares, side

    def _run(self) -> Reading:
        yield from self._survey.run()
        self.proposals, most = self._survey.proposals, self._terms.max_reads
        self._sightings = Sightings(self._hunter, self._windows, self.proposals)
        if self._terms.scan:
            yield from self._scan()
            return
        owners, totals = self._sightings.owners(self.proposals[:, :4]), defaultdict[Cell, float](float)
        for cell, chance in zip(owners, self._hunter.chances(self.proposals).tolist(), strict=True):
            totals[cell] += chance
        self._prospects.expect(totals.items())
        spare = 0 if most is None else min(most // 2, max(_FEWEST_RANDOM, round(_CAPPED_SHARE * most)))
        yield from self._search(most and most - spare)
        count = max(_FEWEST_RANDOM, round(_RANDOM_SHARE * self._cells_read))
        if most:
            count = spare if self._prospects.waiting else min(count, most - self._cells_read)
        yield from self._sample_rest(count)
        yield from self._search(most)

    def _scan(self) -> Reading:
        allowed = filter(self._prospects.allows, self._windows)
        while cells := list(islice(allowed, _BATCH)):
            yield from self._look(cells, "search")
        for level in self._hunter.levels:
            self.requests.append(Request("search", level, 0, 0, *extents(self.size, level).tolist()))

    def _search(self, most: int | None) -> Reading:
        """Until no cell promises enough, or so many have been read in all."""
        while cells := self._prospects.best(_BATCH if most is None else min(_BATCH, most - self._cells_read)):
            yield from self._look(self._prospects.toured(cells, self._place), "search")

    def _sample_rest(self, count: int) -> Reading:
        cells = self._prospects.drawn(count)
        promise = sum(self._prospects.promises.get(cell, 0) for cell in cells)
        self._sample = Ground(promise, len(cells) / len(self._windows))
        for start in range(0, len(cells), _BATCH):
            yield from self._look(
                self._prospects.toured(cells[start : start + _BATCH], self._place), "random"
            )

    def _look(self, cells: list[Cell], kind: str) -> Reading:
        windows, is_scan = (yield from self._windows.read(cells, kind)), self._terms.scan
        self._cells_read += len(cells)
        promises = [0 if is_scan else self._prospects.spend(cell) for cell in cells]  # a scan keeps no record
        varied = np.flatnonzero((windows != windows[:, :1, :1]).any(axis=(1, 2, 3))).tolist()
        for at, outputs in zip(varied, self._hunter.reader(windows[varied]) if varied else [], strict=True):
            promise = promises[at] if kind == "random" else math.nan
            leads = list(self._sightings.add(cells[at], outputs, self.pixels, promise))
            self._prospects.expect(() if is_scan else leads)

    def _pay(self, request: Request) -> None:
        centre = (np.array(request[2:4]) + np.array(request[4:]) / 2) * 2**request.level
        travel = math.dist(centre, self._place) if self.requests else 0
        self.cost += self._terms.read_cost + self._terms.travel_cost * travel
        self.pixels, self._place = self.pixels + request.height * request.width, centre
        if not (self._terms.scan and request.kind == "search"):  # which are listed as one for each level
            self.requests.append(request)
