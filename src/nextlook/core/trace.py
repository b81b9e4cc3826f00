"""The record of one episode."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core import reasons
from nextlook.core.boxes import Box, box_centres, rescaled_box, union_areas
from nextlook.core.scene import Georeference
from nextlook.core.space import Space
from nextlook.core.task import Answers, Task
from nextlook.geojson import geojson_of
from nextlook.portable.inspecting import Place, reported

_LEAST_SUPPORT = math.log(1.5)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    """Where a model looked, why, and what it believed.

    Entry t of each sequence belongs to glimpse t, except that `boxes` and `kinds` begin with any
    preliminary reads. Those guide the policy, and count in area and cost, but are not steps.

    Attributes:
        classes: The class names, in the order of the columns of `probabilities`.
        size: The scene's height and width.
        seed: Gives this trace again when passed to `Model.look`.
        boxes: Every read, in order.
        preliminary_positions: The position of each preliminary read but a gist.
        gist_size: The resolution of the gist, if any: a preliminary read of the whole scene.
        positions: (steps, axes). On a grid, the top and left of a glimpse's finest scale, in canvas pixels.
        probabilities: (steps, classes), the belief after each glimpse.
        scores: The map (rows, columns) that chose each glimpse, with −inf at banned positions.
            `None` where there was none, as for the random first glimpse. Off a grid, it is (candidates,).
        score_unit: What the maps measure: "nats" of gain, or the "log-probability" of the label.
            Where travel has a cost, " per cost" is added.
        score_centres: The scene coordinates of the maps' rows and of their columns.
        completions: The scenes (samples, canvas height, canvas width, channels) imagined while choosing
            each glimpse, in the training images' units. `None` unless asked for and the method has them.
        stop_reason: "budget", "confidence" (`stop_at`), "calibrated", "gain" (`min_gain`), "settled" (the
            policy's own rule), or "blocked" when no allowed box was left. `None` while the episode runs.
        held: Why the model would not judge the scene, in words: a dead camera, noise, a grey image, or
            another bit depth or magnification. `label` is then `None`. For an ordinary scene, it is `None`.
        undecided: The budget or the allowed boxes ran out before a stop rule was satisfied.
        route: Every box that the sensor went to, in order, with those whose read failed.
        failed: The boxes whose read failed.
        pixels: How many pixels each of `boxes` returned.
        log_beliefs: The observer's own, uncalibrated, before the first glimpse and after each.
        reads: How many reads were paid for. In a space whose reads differ in cost, each counts at its own.
        read_cost: What one read costs.
        travel_cost: What one pixel of travel costs.
        calibrated: Whether the model was calibrated, and so its probabilities.
        label_set: The conformal set, most probable first, once the episode has ended. `None` unless the
            model was calibrated with a coverage. Of several labels, it is meant to hold all.
        lapsed: How the episode departs from those of calibration: "policy", "budget", "stop rule", "costs",
            "forbidden regions", "resolution", "precision", "another box", "failed read" or "groups". Any of
            them voids its promises.
        unfamiliar: Whether the reads are unlike those of calibration. `None` until the episode has ended,
            and if the model cannot tell: it is not calibrated, or an earlier release calibrated it.
        guaranteed: The episode has ended, `calibrate` made a promise, nothing has lapsed, and the scene is
            neither unfamiliar nor held.
        answer: The index of `label`, if a calibration chose it.
        appearance: (steps, counts), the running histograms that `unfamiliar` is judged from, where it is.
        starts_at_random: Whether chance chose the first glimpse.
        without_data: The boxes that mostly held NaN or nodata. None of them is `evidence`.
        suspects: Of a `zoom` model of good scenes, the odd places in the patches, from the oddest. Each has
            a `top`, `left`, `height` and `width`, its peak's `y` and `x`, and a `score`.
        georeference: Where the scene lies on a map, if its file says.

    >>> trace = model.look(images[0], seed=0)
    >>> trace.steps, trace.probabilities.shape, trace.stop_reason
    (3, (3, 2), 'budget')
    >>> trace.area.round(2).tolist()
    [0.08, 0.17, 0.25]
    """

    classes: list[str] = field(repr=False)
    size: tuple[int, int]
    seed: int
    boxes: list[Box]
    preliminary_positions: list[tuple[int, ...]] = field(default_factory=list, repr=False)
    gist_size: tuple[int, int] | None = field(default=None, repr=False)
    positions: NDArray[np.int64] = field(repr=False)
    probabilities: NDArray[np.float32] = field(repr=False)
    scores: list[NDArray[np.float32] | None] = field(repr=False)
    score_unit: str | None = field(repr=False)
    score_centres: tuple[NDArray[np.float64], NDArray[np.float64]] | None = field(repr=False)
    completions: list[NDArray[np.float32] | None] = field(repr=False)
    stop_reason: str | None
    held: str | None = None
    undecided: bool = False
    route: list[Box] = field(default_factory=list, repr=False)
    failed: list[Box] = field(default_factory=list, repr=False)
    pixels: list[int] = field(default_factory=list, repr=False)
    log_beliefs: list[NDArray[np.float32]] = field(default_factory=list, repr=False)
    reads: float | None = field(default=None, repr=False)
    read_cost: float = field(default=1.0, repr=False)
    travel_cost: float = field(default=0.0, repr=False)
    calibrated: bool = field(default=False, repr=False)
    label_set: list[str] | None = field(default=None, repr=False)
    lapsed: list[str] = field(default_factory=list, repr=False)
    guaranteed: bool = field(default=False, repr=False)
    unfamiliar: bool | None = field(default=None, repr=False)
    answer: int | None = field(default=None, repr=False)
    appearance: NDArray[np.float32] | None = field(default=None, repr=False)
    starts_at_random: bool = field(default=True, repr=False)
    without_data: list[Box] = field(default_factory=list, repr=False)
    georeference: Georeference | None = field(default=None, repr=False)
    suspects: list[Place] | None = field(default=None, repr=False)
    _task: Task = field(repr=False)
    _score_space: Space = field(repr=False)
    _draw: "Callable[[Trace], bytes] | None" = field(default=None, repr=False)
    _held_by_step: tuple[bool, ...] = field(default=(), repr=False)  # had it ended there; for calibration
    _as_read: "Trace | None" = field(default=None, repr=False)  # if the scene was read at another size

    @property
    def label(self) -> str | None:
        """The most probable class after the last glimpse, or that of a promised recall. `None` if `held`.

        Where a scene may have several labels, it is those that are more probable than not, joined by ";".
        """
        return None if self.held else self._task.label(answer_of(self))

    @property
    def probability(self) -> float:
        """The probability of `label`. It means nothing if the scene is `held`."""
        return float(self._task.chance(self.probabilities[-1], answer_of(self)))

    @property
    def score(self) -> float | None:
        """Of a model of good scenes, how odd the scene is. It is an anomaly above 0. `None` if `held`."""
        return None if self.held else self._task.score(self.log_beliefs[-1])

    @property
    def places(self) -> list[Place]:
        """The `suspects` that make the scene an anomaly."""
        return [] if (score := self.score) is None else reported(self.suspects or [], score)

    @property
    def steps(self) -> int:
        """The number of glimpses."""
        return len(self.positions)

    @property
    def kinds(self) -> list[str]:
        """For each box, "gist", "preliminary" or "glimpse"."""
        gists = [] if self.gist_size is None else ["gist"]
        return gists + ["preliminary"] * len(self.preliminary_positions) + ["glimpse"] * self.steps

    @property
    def cost(self) -> float:
        """What the reads cost, failed ones too, and the travel between them."""
        reads = len(self.boxes) + len(self.failed) if self.reads is None else self.reads
        return self.read_cost * reads + self.travel_cost * self.travel

    @property
    def travel(self) -> float:
        """The distance along `route`, in straight lines between the boxes' centres, in scene pixels."""
        centres = box_centres(np.reshape(self.route, (-1, 4)))
        return float(np.linalg.norm(np.diff(centres, axis=0), axis=1).sum())

    @property
    def area(self) -> NDArray[np.float64]:
        """(steps,), the fraction of the scene seen after each glimpse. Overlaps count once."""
        return union_areas(self.boxes)[-self.steps :] / (self.size[0] * self.size[1])

    @property
    def pixels_read(self) -> NDArray[np.float64]:
        """(steps,), the pixels that the reads have returned after each glimpse, over the scene's."""
        return np.cumsum(self.pixels)[-self.steps :] / (self.size[0] * self.size[1])

    @property
    def evidence(self) -> list[Box]:
        """The boxes that decided the answer, strongest first: each raised its odds by half or more.

        It is empty if the answer rests on having found nothing, or the scene is held.
        """
        if self.held:
            return []
        support = log_odds_rises(self)
        ranked = np.argsort(-support, kind="stable")
        boxes = (self.boxes[step - self.steps] for step in ranked[support[ranked] >= _LEAST_SUPPORT])
        return [box for box in boxes if box not in self.without_data]

    @property
    def geojson(self) -> dict[str, Any]:
        """The reads and the evidence: in a GeoTIFF's map coordinates, or else in pixels, as for QuPath."""
        return geojson_of(self)

    @property
    def near_ties(self) -> list[bool]:
        """For each glimpse, whether a place that is not just beside it scored within 5% of it."""
        ties, space = [False] * self.steps, self._score_space
        for step, scores in enumerate(self.scores):
            if scores is not None:
                places = space.candidates(self.positions[None, :step], np.array([as_read(self).size]))[0]
                distances = space.distances(places, places[scores.argmax()])
                ties[step] = reasons.is_near_tie(scores.ravel(), distances, self.score_unit)
        return ties

    @property
    def reasons(self) -> list[str]:
        """For each glimpse: what the model believed, what it expected to learn, and what changed."""
        sentences, befores, ties = [], [None, *self.probabilities[:-1]], self.near_ties
        outcome = reasons.changed if self._task.is_exclusive else reasons.moved
        for step, (before, scores, after) in enumerate(
            zip(befores, self.scores, self.probabilities, strict=True)
        ):
            if scores is not None:
                why = reasons.expected(scores, self.score_unit, ties[step])
            elif self.boxes[step - self.steps] == (0, 0, *self.size):
                is_coarse = self.pixels and self.pixels[step - self.steps] < math.prod(self.size)
                why = (
                    "It read a shrunken view of the whole scene." if is_coarse else "It read the whole scene."
                )
            elif step == 0 and self.starts_at_random:
                why = "The first place is random."
            else:
                why = "Its policy gives a place without scoring the others, so there is no map."
            sentences.append(
                f"{reasons.believed(self.classes, before)} {why} {outcome(self.classes, before, after)}"
            )
        return sentences

    def _repr_png_(self) -> bytes | None:
        """For notebooks."""
        return None if self._draw is None else self._draw(self)


def answer_of(trace: Trace) -> Answers:
    """In its task's form, and even if the scene is held."""
    return trace._task.decide(trace.probabilities[-1]) if trace.answer is None else np.array(trace.answer)


def log_odds_rises(trace: Trace) -> NDArray[np.float64]:
    """How much each glimpse (steps,) raised the log-odds of the final answer."""
    return np.diff(trace._task.log_odds(np.array(trace.log_beliefs), answer_of(trace)))


def as_read(trace: Trace) -> Trace:
    """In the pixels that its positions refer to: those of the scene at the model's pixel size."""
    return trace._as_read or trace


def at_size(trace: Trace, size: tuple[int, int]) -> Trace:
    """In the pixels of a scene of this size, which was read at the trace's."""
    if size == trace.size:
        return trace
    down, across = (own / read for own, read in zip(size, trace.size, strict=True))
    moved: dict[str, Any] = {
        name: [rescaled_box(box, trace.size, size) for box in getattr(trace, name)]
        for name in ("boxes", "route", "failed", "without_data")
    }
    centres = trace.score_centres
    return replace(
        trace,
        **moved,
        size=size,
        suspects=trace.suspects and [each.rescaled(trace.size, size) for each in trace.suspects],
        pixels=[min(count, box[2] * box[3]) for count, box in zip(trace.pixels, moved["boxes"], strict=True)],
        score_centres=centres and (centres[0] * down, centres[1] * across),
        travel_cost=trace.travel_cost / across,
        _as_read=trace,
    )
