"""The search for objects: read where an unfound one is most expected, until few are expected to remain.

It needs only NumPy, since an export runs this very file. docs/zoom.md has the method.

A large scene is read in errands. How they are cut, and the order in which their outcomes count, depend on the
scene alone. So the answer is the same whoever runs them.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from nextlook.portable.counting import Ground, poisson_quantile, still_unfound
from nextlook.portable.prospects import Terms
from nextlook.portable.scouting import BATCH, Crew, Errand, Haul, Leads, Round, Scout
from nextlook.portable.sightings import Hunter, Objects, Sightings
from nextlook.portable.surveying import SCREEN_HOP, TILE, Reading, Request, Square
from nextlook.portable.units import Array, extents
from nextlook.portable.windows import Cell

_RANDOM_SHARE, _FEWEST_RANDOM = 0.1, 4  # of the search's reads, and in number
_CAPPED_SHARE = 0.25  # of a cap that ends the search, after which the count rests more on them
_RENAMED = 0.005  # of the finds: those that a scan would merge, or give another class
# The cells of an errand. Neighbours in two errands share no pixels, but random cells have no neighbours.
_SEARCHED, _SAMPLED, _SCANNED = 256, 64, 4096
_ERRANDS_AHEAD = 4


class Hunt(Scout):
    """One scene's search. Drive `run` to its end, and then take `objects` and `counts`."""

    def __init__(self, hunter: Hunter, size: Sequence[int], terms: Terms) -> None:
        super().__init__(hunter, size, terms)
        self.proposals = np.zeros((0, 6), np.float32)  # as from `Survey.read`, by the row of their centres
        self._sample, self._tiles, self._surveyed = Ground(0, 0), list[Square](), list[Array]()
        self._planned = 0  # cells that have been read, or given to errands
        self._crew: Crew | None = None
        self._scout: Scout | None = None  # of the errand that is being run here
        self._next = deque[Errand]()  # those after it

    def upcoming(self) -> Iterator[Request]:
        if self._scout is None:
            yield from super().upcoming()
            return
        yield from self._scout.upcoming()
        for errand in self._next:
            if (plan := getattr(errand, "keywords", {}).get("plan")) is None:
                yield from next(errand(self))  # a screen or a tile, which is one read
            elif errand is self._next[0] and len(self._scout._due) < 2 * BATCH:
                yield from self._untold(plan.cells[: 4 * BATCH])

    @property
    def progress(self) -> tuple[str, float]:
        if not (read := self._cells_read + (self._scout._cells_read if self._scout else 0)):
            return "Reading the overview", len(self._surveyed) / max(len(self._tiles), 1)
        waiting = max(self._cells_read + self._prospects.waiting, self._planned)
        total = len(self._windows) if self._terms.scan else waiting
        return "Reading patches", read / max(read, min(total, self._terms.max_reads or total))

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

    def run(self, crew: Crew | None = None) -> Reading[None]:
        self._crew, most = crew, self._terms.max_reads
        yield from self._survey_all()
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

    def _survey_all(self) -> Reading[None]:
        if self._survey.is_screened:
            screens = (
                partial(Scout.screen, region=each) for each in self._survey.squares(TILE << SCREEN_HOP)
            )
            yield from self._share(screens, self._tiles.extend)
        else:
            self._tiles = self._survey.squares(TILE)
        yield from self._share(
            (partial(Scout.survey, tile=each) for each in self._tiles), self._surveyed.append
        )
        found = np.concatenate([self.proposals, *self._surveyed])
        self.proposals = found[np.argsort(found[:, 0], kind="stable")]
        self._sightings = Sightings(self._hunter, self._windows, self.proposals)

    def _scan(self) -> Reading[None]:
        chunks = _chunks(filter(self._prospects.allows, self._windows), _SCANNED)
        yield from self._visit(Round("search", cells, self._sightings.near(cells), []) for cells in chunks)
        for level in self._hunter.levels:
            self.requests.append(Request("search", level, 0, 0, *extents(self.size, level).tolist()))

    def _search(self, most: int | None) -> Reading[None]:
        """Until no cell promises enough, or so many have been read in all."""
        while self._is_shared and self._prospects.waiting > _SEARCHED:
            yield from self._visit(self._rounds())
        while cells := self._prospects.best(BATCH if most is None else min(BATCH, most - self._cells_read)):
            yield from self._tour(cells, "search")

    def _rounds(self) -> list[Round]:
        """All the cells that wait, by whole tiles. A lead out of them waits for the next rounds."""
        prospects, waiting = self._prospects, defaultdict[tuple[int, int], list[Cell]](list)
        promised, spent = (
            defaultdict[tuple[int, int], Leads](list),
            defaultdict[tuple[int, int], list[Cell]](list),
        )
        for cell in prospects.best(prospects.waiting):
            waiting[self._tile_of(cell)].append(cell)
        for lead in prospects.promises.items():
            promised[self._tile_of(lead[0])].append(lead)
        for cell in sorted(prospects.spent):
            spent[self._tile_of(cell)].append(cell)
        self._planned = self._cells_read + sum(map(len, waiting.values()))
        rounds, tiles, cells = [], [], []
        for number, (tile, own) in enumerate(waiting.items(), start=1):
            tiles, cells = [*tiles, tile], cells + own
            if len(cells) >= _SEARCHED or number == len(waiting):
                promises, read = ([each for at in tiles for each in of[at]] for of in (promised, spent))
                near = self._sightings.near(cells)
                rounds.append(Round("search", cells, near, promises, frozenset(tiles), read))
                tiles, cells = [], []
        return rounds

    def _sample_rest(self, count: int) -> Reading[None]:
        cells, promises = self._prospects.drawn(count), self._prospects.promises
        self._sample = Ground(sum(promises.get(cell, 0) for cell in cells), len(cells) / len(self._windows))
        if self._is_shared and len(cells) > _SAMPLED:
            drawn = [[(cell, promises.get(cell, 0)) for cell in some] for some in _chunks(cells, _SAMPLED)]
            chunks = zip(_chunks(cells, _SAMPLED), drawn, strict=True)
            yield from self._visit(
                Round("random", some, self._sightings.near(some), own) for some, own in chunks
            )
        else:
            for number, some in enumerate(_chunks(cells, BATCH), start=1):
                self._due = cells[number * BATCH :]
                yield from self._tour(some, "random")

    @property
    def _is_shared(self) -> bool:
        """Whether many patches go by errands. Under a cap, each choice depends on all the reads before it."""
        return not self._terms.max_reads and bool(self.size.max() > self._tile)

    def _tour(self, cells: list[Cell], kind: str) -> Reading[None]:
        self._prospects.expect((yield from self._look(self._prospects.toured(cells, self._place), kind)))

    def _visit(self, rounds: Iterable[Round]) -> Reading[None]:
        def take(haul: Haul) -> None:
            self._cells_read += len(haul.cells)
            for cell in () if self._terms.scan else haul.cells:
                self._prospects.spend(cell)
            self._prospects.expect(haul.leads)
            self._sightings.adopt(haul.reports, self.pixels)

        return self._share((partial(Scout.visit, plan=each) for each in rounds), take)

    def _share(self, errands: Iterator[Errand], take: Callable[[Any], None]) -> Reading[None]:
        """They are run here until the crew is free, which then gets all the rest."""
        self._next.extend(islice(errands, _ERRANDS_AHEAD))
        while self._next:
            self._next.extend(islice(errands, 1))
            errand = self._next.popleft()
            if self._crew and self._crew.is_free():
                outcomes = self._crew.outcomes(chain([errand, *self._next], errands))
                self._next.clear()
            else:
                self._scout = Scout(self._hunter, self.size, self._terms)
                outcomes, self._scout = iter([(yield from self._scout.outcome(errand))]), None
            for result, requests in outcomes:
                take(result)
                for request in requests:
                    self._pay(request)
                # A scan's patches are listed as one read for each level.
                self.requests += [
                    each for each in requests if not (self._terms.scan and each.kind == "search")
                ]


def _chunks(cells: Iterable[Cell], size: int) -> Iterator[list[Cell]]:
    rest = iter(cells)
    while some := list(islice(rest, size)):
        yield some
