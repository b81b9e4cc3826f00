"""A trained model's search for objects, on scenes that are at hand."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from nextlook.core.boxes import Box, rescaled_box, widened
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.scene import Pixels, Scene, Tiling
from nextlook.errors import FetchError, UnreadableImageError, UsageError
from nextlook.methods.zoom.method import Zoom
from nextlook.model.classifier import Classifier
from nextlook.model.finds import Finds, Look
from nextlook.portable.hunting import Hunt
from nextlook.portable.prospects import Terms
from nextlook.portable.reporting import Report
from nextlook.portable.scales import reach_of, scaled_size, source_level
from nextlook.portable.scouting import Errand, Outcome
from nextlook.portable.surveying import SCREEN_HOP, Reading, Request, Result, driven
from nextlook.portable.units import Array
from nextlook.progress import Show, quietly
from nextlook.scenes.limits import MAX_SIDE
from nextlook.scenes.views import rescaled

_EXPECTED_SIDE = 512  # the most squares of `Finds.expected`
_LEAST_SHARED = 1 << 24  # pixels of a scene that other processes help with
_PIECES = 8  # along each side, into which a read that fails is cut
_KINDS: dict[str, Literal["overview", "search", "random"]] = {"search": "search", "random": "random"}


def findable(classifier: Classifier) -> list[str]:
    method = classifier.method
    if not (isinstance(method, Zoom) and method.finding):
        return []
    return [name for name, boxes in zip(classifier.classes, method.objects.boxes, strict=False) if boxes]


def finder_of(classifier: Classifier) -> "Finder":
    if isinstance(classifier.method, Zoom) and (classes := findable(classifier)):
        return Finder(classifier, classifier.method, classes)
    if (config := classifier.config).good_class and config.method == "zoom":
        raise UsageError(
            "A model of good scenes does not count objects. `find`, `predict` and an ordinary live episode "
            "give its places."
        )
    cause = "it learned from labels alone"
    if config.method != "zoom":
        cause = f"its method is {config.method}"
    elif config.retired:
        cause = "an earlier release trained it"
    raise UsageError(
        f"This model cannot find objects, since {cause}. "
        "Train a new one with `nextlook train DATA --boxes FILE --method zoom`."
    )


@dataclass(frozen=True)
class Finder:
    classifier: Classifier
    method: Zoom
    classes: list[str]

    def find(
        self,
        scene: Scene,
        seed: int,
        options: EpisodeOptions,
        *,
        scan: bool = False,
        max_reads: int | None = None,
        show: Show = quietly,
    ) -> Finds:
        tilings = [*filter(None, map(scene.tiling, range(MAX_SIDE.bit_length())))]
        quest = Quest(self, scene.size, scene.pixel_size, seed, options, scan, max_reads, tilings)
        is_worth_sharing = scene.is_lazy and math.prod(scene.size) >= _LEAST_SHARED
        helpers = HELPERS.get() if is_worth_sharing else None
        quest.follow(quest.hunt.run(_Crew(helpers, quest) if helpers else None), scene, show)
        own = {
            "georeference": scene.georeference,
            "remarks": sorted(scene.notes),
            "bytes_fetched": quest.fetched,
        }
        finds = quest.finds()
        if finds.unread and not quest.has_read:
            raise UnreadableImageError(finds.unread[0][1])
        return finds.model_copy(update=own)

    def exported(self) -> dict[str, Any]:
        """What a runner needs beside the networks."""
        fields = {name: each for name, each in vars(self.method.hunter).items() if not callable(each)}
        return {"classes": self.classes} | {name: np.array(each).tolist() for name, each in fields.items()}


class Share(NamedTuple):
    """An errand's outcome, with what a `Quest` notes of its reads."""

    outcome: Outcome
    reasons: list[tuple[str, str | None]]
    failures: list[tuple[Request, str]]
    has_read: bool
    fetched: int


class Helpers(Protocol):
    """Other processes, each with the model and the scene that is being searched."""

    def are_free(self) -> bool: ...

    def mapped(self, works: Iterator[Callable[[Finder, Scene], Share]]) -> Iterator[Share]:
        """In order."""


HELPERS = ContextVar[Helpers | None]("helpers", default=None)  # which a worker of a batch sets


@dataclass(frozen=True)
class _Crew:
    helpers: Helpers
    quest: "Quest"

    def is_free(self) -> bool:
        return self.helpers.are_free()

    def outcomes(self, errands: Iterator[Errand]) -> Iterator[Outcome]:
        works = (partial(_share_of, errand, self.quest.asked) for errand in errands)
        return map(self.quest.adopted, self.helpers.mapped(works))


def _share_of(errand: Errand, asked: tuple[Any, ...], finder: Finder, scene: Scene) -> Share:
    return Quest(finder, *asked).share(errand, scene)


class Quest:
    """A `Hunt` in a user's terms: their scene's own pixels and units, and the classes' names."""

    def __init__(
        self,
        finder: Finder,
        size: tuple[int, int],
        pixel_size: float | None,
        seed: int,
        options: EpisodeOptions,
        scan: bool,
        max_reads: int | None,
        tilings: Sequence[Tiling] = (),
    ) -> None:
        """`tilings` are those of the scene's own levels, if it is a tiled file."""
        _check(options, scan, max_reads)
        self._finder, self.size, self._seed = finder, size, seed
        self.asked = size, pixel_size, seed, options, scan, max_reads, tilings
        self.factor = finder.classifier.magnified(size, pixel_size or options.pixel_size).factor
        self._read_size, hunter = scaled_size(size, self.factor), finder.method.hunter
        coarsest = max(hunter.overview_level + SCREEN_HOP, *hunter.levels)
        reach = 0 if self.factor == 1 else reach_of(self.factor, coarsest)
        forbidden = [widened(rescaled_box(box, size, self._read_size), reach) for box in options.forbidden]
        costs = costs_of(options)
        terms = Terms(
            seed,
            scan,
            max_reads,
            options.min_gain,
            costs.read,
            costs.travel / self.factor,
            forbidden,
            [self._tiling(tilings, level) for level in range(coarsest + 1) if tilings],
        )
        self.hunt, self.has_read, self.fetched = Hunt(hunter, self._read_size, terms), False, 0
        self._report = Report(
            self.hunt, size, finder.classifier.inspector, finder.method.sensor.space.levels[0]
        )

    def _tiling(self, own: Sequence[Tiling], level: int) -> Tiling:
        """At the size at which the scene is read."""
        if self._read_size == self.size:
            return own[level]
        source, height, width = own[min(source_level(self.size, self._read_size, level), len(own) - 1)]
        return source, height * self.factor, width * self.factor

    def follow(self, reading: Reading[Result], scene: Scene, show: Show = quietly) -> Result:
        """To its end, on a scene at hand."""
        view, before = rescaled(scene, self.factor), scene.fetched

        def read(requests: list[Request]) -> list[Array]:
            show(*self.hunt.progress)
            if scene.traffic:  # what comes next travels while the networks work on this
                view.prefetch(_reads(requests))
                view.prefetch(_reads(self.hunt.upcoming()))
            try:
                crops = view.read_many(_reads(requests))
            except FetchError:  # which says nothing of a tile, and may have mixed two versions
                raise
            except UnreadableImageError:
                return [_salvaged(self, view, each) for each in requests]
            return [self.taken(*each, view.dtype) for each in zip(requests, crops, strict=True)]

        try:
            result = driven(reading, read)
        finally:
            if scene.traffic:
                scene.traffic.stop()
        own = scene.fetched[1] - before[1] if scene.fetched and before else 0
        self.fetched += scene.traffic.settled() if scene.traffic else own
        return result

    def share(self, errand: Errand, scene: Scene) -> Share:
        """Run one errand, for the same quest in another process."""
        outcome = self.follow(self.hunt.outcome(errand), scene)
        return Share(outcome, self._report.reasons, self._report.failures, self.has_read, self.fetched)

    def adopted(self, share: Share) -> Outcome:
        self._report.reasons += share.reasons
        self._report.failures += share.failures
        self.has_read, self.fetched = self.has_read or share.has_read, self.fetched + share.fetched
        return share.outcome

    def box_of(self, request: Request) -> Box:
        """In the user's pixels."""
        return Box(*self._report.box_of(request))

    def pixel_edges(self, request: Request) -> tuple[Array, Array]:
        """Of its rows and of its columns, in the user's pixels."""
        rows, columns = (
            (np.arange(start, start + count + 1) << request.level).clip(max=read) * own / read
            for start, count, read, own in zip(
                request[2:4], request[4:], self._read_size, self.size, strict=True
            )
        )
        return rows, columns

    def taken(self, request: Request, pixels: Pixels, dtype: np.dtype[Any]) -> Array:
        """A read's pixels, normalised."""
        units = self._finder.classifier.config.preprocessing
        values = units.conform(pixels.astype(np.float32), dtype)
        values = (values - np.array(units.mean, np.float32)) / np.array(units.deviation, np.float32)
        self.has_read = True
        self._report.inspect(request, values, dtype.name, pixels.shape[2])
        return values

    def failed(self, request: Request, cause: str) -> Array:
        self._report.fail(request, cause)
        return np.full((*request[4:], self._finder.method.sensor.channels), np.nan, np.float32)

    def finds(self) -> Finds:
        hunt, names = self.hunt, self._finder.classifier.classes
        values = self._report.values(names, self._finder.classes, self._finder.classifier.config.miscounts)
        values["unread"] = [(Box(*box), cause) for box, cause in values["unread"]]
        squares, side = hunt.expected(_EXPECTED_SIDE)
        reads = [
            Look(_KINDS.get(each.kind, "overview"), each.level, self.box_of(each)) for each in hunt.requests
        ]
        where = {"reads": reads, "expected": squares.tolist(), "expected_cell": side / self.factor}
        return Finds(**values, **where, size=self.size, seed=self._seed)


def _reads(requests: Iterable[Request]) -> list[tuple[int, Box]]:
    return [(each.level, Box(*each[2:])) for each in requests if min(each[4:]) > 0]


def _check(options: EpisodeOptions, scan: bool, max_reads: int | None) -> None:
    if max_reads is not None and not (isinstance(max_reads, Integral) and max_reads > 0):
        raise UsageError(f"'max_reads' must be a whole number above 0, not {max_reads!r}.")
    if scan and (max_reads or options.min_gain is not None):
        raise UsageError("A scan reads everything, so it cannot also stop early. Ask for just one.")


def _salvaged(quest: Quest, scene: Scene, request: Request) -> Array:
    """As much of a read as can be had, piece by piece."""
    kind, level, top, left, height, width = request
    tall, wide = (max(-(-side // _PIECES), 128 >> level, 1) for side in (height, width))

    def piece(row: int, column: int) -> Array:
        box = Box(top + row, left + column, min(tall, height - row), min(wide, width - column))
        try:
            return quest.taken(Request(kind, level, *box), scene.read(level, box), scene.dtype)
        except FetchError:
            raise
        except UnreadableImageError as error:
            return quest.failed(Request(kind, level, *box), str(error))

    return np.vstack(
        [np.hstack([piece(y, x) for x in range(0, width, wide)]) for y in range(0, height, tall)]
    )
