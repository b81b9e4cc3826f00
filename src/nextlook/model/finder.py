"""A trained model's search for objects, on scenes that are at hand."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from nextlook.core.boxes import Box, rescaled_box, widened
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.scene import Pixels, Scene
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.methods.zoom.method import Zoom
from nextlook.model.classifier import Classifier
from nextlook.model.finds import Finds, Look
from nextlook.portable.hunting import Hunt
from nextlook.portable.prospects import Terms
from nextlook.portable.reporting import Report
from nextlook.portable.scales import reach_of, scaled_size
from nextlook.portable.surveying import SCREEN_HOP, Request, driven
from nextlook.portable.units import Array
from nextlook.progress import Show, quietly
from nextlook.scenes.views import rescaled

_EXPECTED_SIDE = 512  # the most squares of `Finds.expected`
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
            "A model of good scenes does not count objects. `find`, `predict` and an ordinary live episode give "
            "its places."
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
        quest = Quest(self, scene.size, scene.pixel_size, seed, options, scan, max_reads)
        view, before = rescaled(scene, quest.factor), scene.fetched

        def read(requests: list[Request]) -> list[Array]:
            show(*quest.hunt.progress)
            try:
                crops = view.read_many((each.level, Box(*each[2:])) for each in requests)
            except UnreadableImageError:
                return [_salvaged(quest, view, each) for each in requests]
            return [quest.taken(*each, view.dtype) for each in zip(requests, crops, strict=True)]

        driven(quest.hunt.run(), read)
        fetched = scene.fetched[1] - before[1] if scene.fetched and before else 0
        own = {"georeference": scene.georeference, "remarks": sorted(scene.notes), "bytes_fetched": fetched}
        finds = quest.finds()
        if finds.unread and not quest.has_read:
            raise UnreadableImageError(finds.unread[0][1])
        return finds.model_copy(update=own)

    def exported(self) -> dict[str, Any]:
        """What a runner needs beside the networks."""
        fields = {name: each for name, each in vars(self.method.hunter).items() if not callable(each)}
        return {"classes": self.classes} | {name: np.array(each).tolist() for name, each in fields.items()}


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
    ) -> None:
        _check(options, scan, max_reads)
        self._finder, self.size, self._seed = finder, size, seed
        self.factor = finder.classifier.magnified(size, pixel_size or options.pixel_size).factor
        self._read_size, hunter = scaled_size(size, self.factor), finder.method.hunter
        coarsest = max(hunter.overview_level + SCREEN_HOP, *hunter.levels)
        reach = 0 if self.factor == 1 else reach_of(self.factor, coarsest)
        forbidden = [widened(rescaled_box(box, size, self._read_size), reach) for box in options.forbidden]
        costs = costs_of(options)
        terms = Terms(
            seed, scan, max_reads, options.min_gain, costs.read, costs.travel / self.factor, forbidden
        )
        self.hunt, self.has_read = Hunt(hunter, self._read_size, terms), False
        self._report = Report(
            self.hunt, size, finder.classifier.inspector, finder.method.sensor.space.levels[0]
        )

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
        except UnreadableImageError as error:
            return quest.failed(Request(kind, level, *box), str(error))

    return np.vstack(
        [np.hstack([piece(y, x) for x in range(0, width, wide)]) for y in range(0, height, tall)]
    )
