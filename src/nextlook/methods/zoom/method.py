"""`zoom`, put together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.methods.batch import rollout
from nextlook.methods.layout import LayoutOptions, Survey
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom.descent import Descent, SearchObserver
from nextlook.methods.zoom.learner import EvidenceLearner, EvidenceObserver
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.networks import in_tiles
from nextlook.methods.zoom.objects import ObjectWeights
from nextlook.methods.zoom.settings import ZoomSettings, pyramid_for, with_objects
from nextlook.methods.zoom.supervision import are_done
from nextlook.portable.search import Search, Seen
from nextlook.portable.sightings import Hunter
from nextlook.portable.units import Array
from nextlook.sensors.pyramid import PyramidSensor

_OVERVIEW_VIEW = (
    16  # the side of the pieces of an overview at 1/8 that teach its map; twice for larger things
)
_WINDOW = 64  # pixels, to which the reader enlarges a smaller window


def levels_of(method: EvidenceLearner, pyramid: Pyramid) -> list[Level]:
    """With new networks: a map for each level but the finest, which has the reader.

    Evidence is a speck in a map's pixels, so those are enlarged. The reader has a third stage, for context.
    """
    *upper, finest = pyramid.levels
    reach = max(pyramid.patch, 32) / 6  # never much less than the 8 pixels between two places
    finds = bool(pyramid.object_levels)
    is_near = pyramid.cell(0) > 1 or max(pyramid.object_levels, default=-2) >= upper[0] - 1
    maps = []
    for depth, level in enumerate(upper):
        network = method.detector(
            stages=2, zoom=2, cell=pyramid.cell(depth), finds=finds and depth >= pyramid.surveyed
        )
        side = pyramid.patch if depth else _OVERVIEW_VIEW << is_near
        sees_whole = depth == 0 or (finds and depth == pyramid.surveyed)
        maps.append(Level(network, level, side, reach * 2 ** pyramid.levels[depth + 1], sees_whole))
    zoom = _WINDOW // pyramid.window
    reader = method.detector(stages=3, zoom=zoom, cell=8 // zoom, finds=finds)
    return [*maps, Level(reader, finest, pyramid.patch, reach * 2**finest)]


def levels_to_keep(pyramid: Pyramid) -> tuple[int, ...]:
    """Views of an overview are made from the level under it."""
    return tuple(sorted({*pyramid.levels, *pyramid.object_levels, pyramid.levels[0] - 1}, reverse=True))


class ZoomObserver(EvidenceObserver, SearchObserver):
    runner = "nextlook.portable.zoom_runner"

    def __init__(self, levels: list[Level], settings: ZoomSettings, classes: int, steps: int) -> None:
        super().__init__(levels, classes)
        self._layout = tuple(level.level for level in levels), levels[-1].side, steps
        self._stopping = settings.sure, settings.spare_gain

    @property
    def search(self) -> Search:
        return Search(*self._layout, *self._stopping, self.numbers.tally, self.numbers.gain.cpu().numpy())

    def logits(self, depth: int, pixels: Tensor) -> Tensor:
        network = self.levels[depth].network
        return network(pixels) if depth else in_tiles(network, pixels[0], network.cell)[None]

    def exported(self) -> tuple[list[tuple[nn.Module, int]], dict[str, Any]]:
        numbers = {"nextlook_export": 2, "tally": self.numbers.exported()}
        return [(level.network, level.side) for level in self.levels], numbers


class Zoom(EvidenceLearner):
    space_class = Pyramid

    sensor: PyramidSensor
    observer: ZoomObserver

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return pyramid_for(options, survey)

    @classmethod
    def layout_after(cls, space: Space, survey: Survey) -> Space:
        return with_objects(Pyramid.model_validate(space), survey)

    @classmethod
    def levels_read(cls, space: Space) -> tuple[int, ...]:
        return levels_to_keep(Pyramid.model_validate(space))

    def build(self) -> None:
        levels = levels_of(self, self.sensor.space)
        self.observer, self.policy = ZoomObserver(levels, self.settings, self.classes, self.steps), Descent()
        if self.finding:
            self.objects = ObjectWeights(self.classes)

    @property
    def finding(self) -> Pyramid | None:
        return self.sensor.space if self.sensor.space.object_levels else None

    @property
    def hunter(self) -> Hunter:
        pyramid = self.sensor.space
        return self.objects.hunter(pyramid, self.levels[pyramid.surveyed].network, self.levels[-1].network)

    def study(self, lessons: Lessons, allowance: Allowance) -> dict[str, Tensor]:
        if self.finding:
            self.objects.measure(lessons, self.finding)
        return super().study(lessons, allowance)

    @torch.no_grad()
    def conclude(self, validation: Lessons, training: Lessons, allowance: Allowance) -> None:
        super().conclude(validation, training, allowance)
        done = (bool(are_done(validation.batch([index]))) for index in range(len(validation)))
        if self.finding and self.settings.partial and not (len(validation) and all(done)):
            self.objects.assume_partial()
        elif self.finding:
            self.objects.fit(self.hunter, validation, self.held_out(validation, allowance, 0.5))
        if not self.task.is_trivial:
            self._fit_labels(validation, allowance)

    def _fit_labels(self, validation: Lessons, allowance: Allowance) -> None:
        """The maps alone decide where it reads, so the same episodes serve for any beliefs and gains."""
        episodes = []
        for batch in self.held_out(validation, allowance):
            seen = self.observer.seen(rollout(self.observer, self.policy, batch, self.steps).states[-1])[0]
            episodes.append([_first_reads(seen, count) for count in range(1, self.steps + 1)])
        if not episodes:
            return
        search = self.observer.search
        terms = np.array([[search.review(seen).terms for seen in episode] for episode in episodes])
        self.tally.fit_beliefs(terms, validation.labels[: len(terms)].numpy())
        search, facts = self.observer.search, list[list[Array]]()
        for episode, size in zip(episodes, validation.sizes, strict=False):
            allowance.show("Fitting the gains", len(facts) / len(episodes))
            facts.append([search.next(seen, search.review(seen), size).facts for seen in episode[:-1]])
        parents = self.sensor.space.parents(np.array([episode[-1].positions for episode in episodes]))
        nats = realised_gains(search.tally.log_chances(search.tally.log_belief(terms)), parents)
        self.tally.fit_gains(np.concatenate(facts), nats.ravel())


def realised_gains(log_beliefs: Array, parents: Array) -> Array:
    """(scenes, steps − 1), from beliefs (scenes, steps, classes). A read is worth the reads under it too."""
    gains = (np.exp(log_beliefs) * np.diff(log_beliefs, axis=1, prepend=log_beliefs[:, :1])).sum(axis=-1)
    for step in reversed(range(gains.shape[1])):
        rows = np.flatnonzero(parents[:, step] >= 0)
        gains[rows, parents[rows, step]] += gains[rows, step]
    return gains[:, 1:].clip(min=0)


def _first_reads(seen: Seen, count: int) -> Seen:
    return Seen(seen.positions[:count], seen.votes[:count], seen.overview, seen.children[:count])
