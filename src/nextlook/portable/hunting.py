"""The search for objects: read where an unfound one is most expected, until few are expected to remain.

It needs only NumPy, since an export runs this very file. docs/zoom.md has the method.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from nextlook.portable.counting import Ground, poisson_quantile, still_unfound
from nextlook.portable.detections import decoded, level_for, merged, octaves
from nextlook.portable.search import sigmoid
from nextlook.portable.surveying import FAINTEST_PROPOSAL, MAP_CELL, TILE, Reading, Request, Survey, extent
from nextlook.portable.units import Array
from nextlook.portable.windows import Cell, Windows

LEAST_PROMISE = 0.01  # objects, for which a cell is read

_BATCH = 32  # cells
_FAINTEST_REPORT = -3.0  # the reader's log-odds
_SLACK, _OCTAVE_SLACK = 0.125, 0.25  # of a cell and of a level, by which neighbours answer for an object too
_SECOND_LOOK = 0.25  # × p (1 − p): the chance that a neighbour's view of an object changes the count
_RANDOM_SHARE, _FEWEST_RANDOM = 0.1, 4  # of the search's reads, and in number
_CAPPED_SHARE = 0.25  # of a cap that ends the search, after which the count rests more on them
_EVEN_SHARE = 0.25  # of the random reads, which fall anywhere
_MOST_SHORTFALL = -4.0  # log-odds
_RENAMED = 0.005  # of the finds: those that a scan would merge, or give another class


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


def weighed_facts(facts: Array, promise: Array) -> Array:
    """(n, 4): `Objects.facts`, how far the proposal falls short of being worth a read, and 1.

    The reader learns only from the map's best places, so it is to be trusted less at any other.
    """
    shortfall = (promise[0] * facts[:, 1] + promise[1] - math.log(LEAST_PROMISE)).clip(_MOST_SHORTFALL, 0)
    return np.c_[facts, shortfall, np.ones(len(facts))]


class Terms(NamedTuple):
    """How one search may read."""

    seed: int = 0
    scan: bool = False
    max_reads: int | None = None  # of cells
    min_gain: float | None = None  # objects per cost, in place of `LEAST_PROMISE`
    read_cost: float = 1.0
    travel_cost: float = 0.0
    forbidden: Sequence[Sequence[int]] = ()  # each a top, a left, a height and a width


class Objects(NamedTuple):
    """From the most probable."""

    boxes: Array  # (n, 4), as in `detections`
    classes: Array
    logits: Array
    facts: Array  # (n, 2): the reader's log-odds, and those of the best proposal there
    pixels: Array  # that had been read when each was first seen


class Hunt:
    """One scene's search. Drive `run` to its end, and then take `objects` and `counts`."""

    def __init__(self, hunter: Hunter, size: Sequence[int], terms: Terms) -> None:
        self._hunter, self.size, self._terms = hunter, np.array(size), terms
        self._survey = Survey(self.size, hunter.overview_level, hunter.plain, hunter.map)
        self._windows = Windows(self.size, hunter.levels, hunter.window)
        self._forbidden = np.array(terms.forbidden, np.int64).reshape(-1, 4)
        self._promises: dict[Cell, float] = {}  # of unread cells
        self._queue: list[tuple[int, float, Cell]] = []
        self._read: set[Cell] = set()  # which a scan need not keep
        self._reports = [np.zeros((0, 8))]  # a box, a class, the first two facts, and the pixels read so far
        self._place, self._cells_read = self.size / 2, 0
        self._sample, self._before_sample = Ground(0, 0), np.zeros(0, np.int64)
        self.proposals = self._survey.proposals
        self.requests: list[Request] = []
        self.pixels, self.cost, self.stop_reason = 0, 0.0, "scanned" if terms.scan else "settled"

    @property
    def progress(self) -> tuple[str, float]:
        if not self._cells_read:
            return "Reading the overview", self._survey.done
        total = len(self._windows) if self._terms.scan else self._cells_read + len(self._queue)
        return "Reading patches", self._cells_read / min(total, self._terms.max_reads or total)

    @property
    def busy_pixels(self) -> int:
        """Those of the scene whose overview was read, which leaves out plain ground."""
        return sum(
            each.height * each.width << 2 * each.level for each in self.requests if each.kind == "overview"
        )

    def run(self) -> Reading:
        reading = self._run()
        requests = next(reading, None)
        while requests is not None:
            pictures = yield requests
            for request in requests:
                self._pay(request)
            try:
                requests = reading.send(list(map(self.concealed, requests, pictures)))
            except StopIteration:
                return

    def concealed(self, request: Request, pixels: Array) -> Array:
        """Without what is forbidden, and a pixel to spare, since a file's own shrinking may blur a little."""
        if len(self._forbidden) and request.kind in ("screen", "overview"):
            pixels, corner = pixels.copy(), np.array(request[2:4])
            starts = (self._forbidden[:, :2] >> request.level) - 1 - corner
            ends = extent(self._forbidden[:, :2] + self._forbidden[:, 2:], request.level) + 1 - corner
            for top, left, bottom, right in np.c_[starts, ends].clip(min=0).tolist():
                pixels[top:bottom, left:right] = 0
        return pixels

    def objects(self) -> Objects:
        reports = np.concatenate(self._reports)
        facts, classes = reports[:, 5:7], reports[:, 4].astype(np.int64)
        logits = weighed_facts(facts, self._hunter.promise) @ self._hunter.trust
        boxes, groups = merged(reports[:, :4], logits, classes)
        best = np.array([group[0] for group in groups], np.int64)
        pixels = np.array([reports[group, 7].min() for group in groups])
        return Objects(boxes, classes[best], logits[best], facts[best], pixels)

    def counts(self, objects: Objects, classes: Sequence[int]) -> list[tuple[int, float, int, int]]:
        """For each class: those found, and the estimate and the bounds of what a scan would find."""
        counted = objects.classes[objects.logits > 0]
        found = np.array([(counted == index).sum() for index in classes])
        if self._terms.scan:
            return [(count, float(count), count, count) for count in found.tolist()]
        # The map is unsure of classes, so its guesses are pooled, and mixed with the finds.
        chances, guesses = self._chances(), self.proposals[:, 5]
        expected = np.array([chances[guesses == index].sum() for index in classes]) + found
        shares = (expected + 1 / len(classes)) / (expected.sum() + 1)
        promise, unread = sum(self._promises.values()), 1 - len(self._read) / len(self._windows)
        counts = []
        for index, count, share in zip(classes, found.tolist(), shares.tolist(), strict=True):
            met = max(0, count - int((self._before_sample == index).sum()))
            sampled = Ground(self._sample.promise * share, self._sample.share)
            more, low, high = still_unfound(count, met, sampled, Ground(promise * share, unread))
            fewer = poisson_quantile(np.array([_RENAMED * count * unread]), np.ones(1), 0.975)
            counts.append((count, count + more, count + low - fewer, count + high))
        return counts

    def expected(self, most: int) -> tuple[Array, int]:
        """The objects still expected in squares (rows, columns), at most so many a side, and their side."""
        side = max(self._windows.stride << self._hunter.levels[0], math.ceil(self.size.max() / most))
        squares = np.zeros(-(-self.size // side))
        for cell, promise in self._promises.items():
            squares[tuple(np.minimum(self._windows.centre(cell), self.size - 1) // side)] += promise
        return squares, side

    def _run(self) -> Reading:
        yield from self._survey.run()
        self.proposals, most = self._survey.proposals, self._terms.max_reads
        if self._terms.scan:
            allowed = filter(self._is_allowed, self._windows)
            while batch := list(islice(allowed, _BATCH)):
                yield from self._look(batch, "search")
            whole = ((level, 0, 0, *extent(self.size, level).tolist()) for level in self._hunter.levels)
            self.requests += [Request("search", *each) for each in whole]
            return
        totals: dict[Cell, float] = {}
        for cell, chance in zip(self._owners(self.proposals[:, :4]), self._chances().tolist(), strict=True):
            totals[cell] = totals.get(cell, 0) + chance
        self._expect(totals.items())
        spare = 0 if most is None else min(most // 2, max(_FEWEST_RANDOM, round(_CAPPED_SHARE * most)))
        yield from self._search(most and most - spare)
        count = max(_FEWEST_RANDOM, round(_RANDOM_SHARE * self._cells_read))
        if most:
            count = spare if self.stop_reason == "budget" else min(count, most - self._cells_read)
        yield from self._sample_rest(count)
        yield from self._search(most)

    def _sample_rest(self, count: int) -> Reading:
        objects, cells = self.objects(), self._drawn(count)
        self._before_sample = objects.classes[objects.logits > 0]
        promise = sum(self._promises.get(cell, 0) for cell in cells)
        self._sample = Ground(promise, len(cells) / len(self._windows))
        for start in range(0, len(cells), _BATCH):
            yield from self._look(self._toured(cells[start : start + _BATCH]), "random")

    def _search(self, most: int | None) -> Reading:
        """Until no cell promises enough, or so many have been read in all."""
        while True:
            room, batch = _BATCH if most is None else min(_BATCH, most - self._cells_read), dict[Cell, None]()
            while self._queue and len(batch) < room:
                if (cell := heapq.heappop(self._queue)[2]) in self._promises:
                    batch[cell] = None
            if not batch:
                is_left = any(cell in self._promises for *_, cell in self._queue)
                self.stop_reason = "budget" if is_left else "settled"
                return
            if cells := self._toured(list(batch), self._terms.min_gain or 0):
                yield from self._look(cells, "search")

    def _drawn(self, count: int) -> list[Cell]:
        """Unread cells: most in proportion to their promise, and the others evenly."""
        random, cells = np.random.default_rng(self._terms.seed), list(self._promises)
        even = random.binomial(count, _EVEN_SHARE) if cells else count
        # The largest of log weights plus Gumbel noise are a draw by weight, without replacement.
        keys = np.log(np.array(list(self._promises.values()))) + random.gumbel(size=len(cells))
        drawn = [cells[index] for index in np.argsort(-keys)[: count - even].tolist()]
        drawn += map(
            self._windows.numbered, random.integers(len(self._windows), size=count - len(drawn)).tolist()
        )
        return sorted(cell for cell in set(drawn) - self._read if self._is_allowed(cell))

    def _toured(self, cells: list[Cell], least: float = 0) -> list[Cell]:
        """In the order of their promise per cost, as long as that is at least `least`."""
        terms, place, tour = self._terms, self._place, list[Cell]()
        centres = np.array(list(map(self._windows.centre, cells)))
        promises = np.array([self._promises.get(cell, LEAST_PROMISE) for cell in cells])
        for _ in cells:
            worth = promises / (terms.read_cost + terms.travel_cost * np.hypot(*(centres - place).T))
            if worth[best := int(worth.argmax())] < least:
                break
            place, promises[best] = centres[best], -np.inf
            tour.append(cells[best])
        return tour

    def _look(self, cells: list[Cell], kind: str) -> Reading:
        windows = yield from self._windows.read(cells, kind)
        self._cells_read += len(cells)
        if not self._terms.scan:
            self._read.update(cells)
            for cell in cells:
                self._promises.pop(cell, None)
        if len(varied := np.flatnonzero((windows != windows[:, :1, :1]).any(axis=(1, 2, 3)))):
            for index, outputs in zip(varied.tolist(), self._hunter.reader(windows[varied]), strict=True):
                if outputs[..., :-4].max() > _FAINTEST_REPORT:
                    self._report(cells[index], outputs)

    def _report(self, cell: Cell, outputs: Array) -> None:
        """Keep the objects that the cell answers for. Any object in view is expected of the cells that do."""
        boxes, logits = decoded(
            outputs, self._windows.corner(cell), self._windows.side // len(outputs), cell[0]
        )
        is_seen = logits.max(axis=-1) > _FAINTEST_REPORT
        scores, classes = logits[is_seen].max(axis=-1), logits[is_seen].argmax(axis=-1)
        boxes, groups = merged(boxes[is_seen], scores, classes)
        for box, (best, *_) in zip(boxes, groups, strict=True):
            if not ((box[:2] >= 0) & (box[:2] < self.size)).all():
                continue
            facts, witnesses = (scores[best], self._context(box)), self._witnesses(box)
            chance = float(
                sigmoid(weighed_facts(np.array([facts]), self._hunter.promise)[0] @ self._hunter.trust)
            )
            if cell in witnesses:
                self._reports.append(np.array([[*box, classes[best], *facts, self.pixels]]))
                self._expect((other, _SECOND_LOOK * chance * (1 - chance)) for other in witnesses)
            else:
                self._expect([(self._owners(box[None])[0], chance)])

    def _context(self, box: Array) -> float:
        """The log-odds of the best proposal that is centred in a box, and within twice its size."""
        reach = np.maximum(box[2:] / 2, 2 * MAP_CELL << self._hunter.overview_level)
        rows = self.proposals[:, 0].searchsorted((box[0] + reach[0] * np.array([-1, 1])).astype(np.float32))
        near = self.proposals[slice(*rows)]
        is_alike = abs(np.log2(near[:, 2:4].prod(axis=1) / box[2:].prod())) < 2
        return float(
            near[is_alike & (abs(near[:, 1] - box[1]) <= reach[1]), 4].max(initial=FAINTEST_PROPOSAL)
        )

    def _chances(self) -> Array:
        return sigmoid(
            self._hunter.promise[0] * self.proposals[:, 4].astype(np.float64) + self._hunter.promise[1]
        )

    def _owners(self, boxes: Array) -> list[Cell]:
        levels = level_for(octaves(boxes[:, 2:], self._hunter.window), self._hunter.levels)
        return self._windows.cells_at(boxes[:, :2], levels)

    def _witnesses(self, box: Array) -> list[Cell]:
        """Its owner, and any cell that would own it if it were a little elsewhere or of another size."""
        size = octaves(box[2:], self._hunter.window) + np.array([-_OCTAVE_SLACK, _OCTAVE_SLACK])
        levels, shifts = (
            level_for(size, self._hunter.levels).repeat(4),
            np.array(2 * [*product((-1, 1), repeat=2)]),
        )
        places = box[:2] + shifts * _SLACK * (self._windows.stride << levels[:, None])
        return sorted(set(self._windows.cells_at(places, levels)))

    def _expect(self, promises: Iterable[tuple[Cell, float]]) -> None:
        terms = self._terms
        least = LEAST_PROMISE if terms.min_gain is None else terms.min_gain * terms.read_cost
        for cell, promise in () if terms.scan else promises:
            if promise > self._promises.get(cell, 0) and cell not in self._read and self._is_allowed(cell):
                self._promises[cell] = promise
                if promise >= least:
                    heapq.heappush(self._queue, (0 if terms.max_reads else self._turn(cell), -promise, cell))

    def _turn(self, cell: Cell) -> int:
        """Without a cap, a tile is finished before the next, while its pixels are at hand. The rows wind."""
        row, column = (self._windows.centre(cell) // (TILE << self._hunter.overview_level)).tolist()
        return (row << 32) + (-column if row % 2 else column)

    def _is_allowed(self, cell: Cell) -> bool:
        if not len(self._forbidden):
            return True
        start = self._windows.corner(cell) << cell[0]
        corners, sides = self._forbidden[:, :2], self._forbidden[:, 2:]
        return (
            not ((corners < start + (self._windows.side << cell[0])) & (corners + sides > start))
            .all(axis=1)
            .any()
        )

    def _pay(self, request: Request) -> None:
        centre = (np.array(request[2:4]) + np.array(request[4:]) / 2) * 2**request.level
        travel = math.dist(centre, self._place) if self.requests else 0
        self.cost += self._terms.read_cost + self._terms.travel_cost * travel
        self.pixels, self._place = self.pixels + request.height * request.width, centre
        if not (self._terms.scan and request.kind == "search"):  # which are listed as one for each level
            self.requests.append(request)
