"""A trained model as the package works on it. `Model` is its public face."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from nextlook.core.boxes import Box, rescaled_box, widened
from nextlook.core.calibration import Calibration
from nextlook.core.interfaces import Agent, Policy
from nextlook.core.loop import Loop
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, costs_of
from nextlook.core.policies import chosen_variant
from nextlook.core.recorder import Terms
from nextlook.core.scene import Scene
from nextlook.core.space import Space
from nextlook.core.task import Task
from nextlook.core.trace import Trace, at_size
from nextlook.data.splitting import GROUPS, SplitRecord
from nextlook.digests import digest_of
from nextlook.methods.base import Method
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.model.identity import Identity
from nextlook.portable.held import Inspector
from nextlook.portable.promises import has_promises
from nextlook.portable.scales import Magnification, magnification_of, reach_of, scaled_size
from nextlook.scenes.conversions import NODATA
from nextlook.scenes.resample import resize
from nextlook.scenes.views import rescaled

# Whatever batch size is asked for, a batch ends at this many bytes of scenes, glimpses and score maps.
_BATCH_BYTES = 64 << 20
_MOST_EPISODES = 1024
_QUICK_BATCH = 256
_SLOW_BATCH = 32  # so that several processes share a few hundred large scenes evenly


@dataclass(frozen=True)
class Case:
    """A scene to classify."""

    scene: Scene
    label: Any  # its task's target
    seed: int
    index: int = 0  # in its split
    boxes: Sequence[Box] = ()  # where its evidence is known to be
    part: str | None = None  # that of the model's own data which holds it, if it had a say in the model
    forbidden: tuple[Box, ...] = ()  # in this scene alone

    def options_from(self, usual: EpisodeOptions) -> EpisodeOptions:
        return replace(usual, forbidden=(*usual.forbidden, *self.forbidden)) if self.forbidden else usual


@dataclass(frozen=True)
class Classifier:
    config: ModelConfig
    method: Method  # with the weights that are saved
    splits: SplitRecord
    leader: Policy | None = None  # in place of the trained policy
    identity: Identity | None = None  # of the leader, if it is a user's own
    describes: bool = False  # whether its traces have all that `calibrate` needs
    precision: str | None = None  # of its backbone, if one was asked for

    @cached_property
    def agent(self) -> Agent:
        return self.method if self.leader is None else self.method.with_policy(self.leader).eval()

    @cached_property
    def _player(self) -> Agent:
        """It may hold copies of the weights, so those must not change any more."""
        return self.method._for_episodes(self.agent.policy).eval()

    @cached_property
    def inspector(self) -> Inspector | None:
        config = self.config
        return Inspector(config.preprocessing, config.ordinary, config.types) if config.ordinary else None

    @cached_property
    def _terms(self) -> Terms:
        config, fitted, inspector = self.config, self.calibration, self.inspector
        describes = self.describes or bool(fitted and fitted.familiarity)
        own = describes, _picture_of, self.precision or "float32", self.describes
        return Terms(self.task, self.steps, fitted, config.repeats, inspector, *own)

    @cached_property
    def departures(self) -> list[str]:
        """What voids the promises in every episode. An old one may count groups, and yet speak of scenes."""
        fitted = self.calibration
        is_vague = fitted and has_promises(fitted) and fitted.per is None and GROUPS in self.splits
        return ["policy"] * (not self._has_the_calibrated_policy()) + ["groups"] * bool(is_vague)

    @cached_property
    def task(self) -> Task:
        return self.config.task_of

    @property
    def space(self) -> Space:
        return self.method.sensor.space

    @property
    def classes(self) -> list[str]:
        return list(self.config.classes)

    @property
    def steps(self) -> int:
        return self.config.stop.steps

    @property
    def calibration(self) -> Calibration | None:
        return self.config.stop.calibration

    @property
    def reads(self) -> str:
        """What an episode reads, in words."""
        return self.config.describe(self.space)

    @property
    def reads_whole(self) -> bool:
        return self.space.reads_whole(self.steps)

    @property
    def batch_size(self) -> int:
        return min(self.space.batch_size, _SLOW_BATCH if self.config.backbone else _QUICK_BATCH)

    @property
    def is_slow(self) -> bool:
        return self.batch_size < _QUICK_BATCH

    def led_by(self, policy: Policy) -> "Classifier":
        """Any guarantee lapses, unless this policy already leads."""
        return self if policy is self.agent.policy else replace(self, leader=policy, identity=None)

    def with_calibration(self, calibration: Calibration | None) -> "Classifier":
        stop = StopConfig(steps=self.steps, calibration=calibration)
        return replace(self, config=self.config.model_copy(update={"stop": stop}))

    def resolved(self, options: EpisodeOptions) -> EpisodeOptions:
        """With any cost that was left out filled in: the calibration's, if there is one."""
        costs = costs_of(options, self.calibration.costs if self.calibration else None)
        return replace(options, read_cost=costs.read, travel_cost=costs.travel)

    def magnified(self, size: tuple[int, int], pixel_size: float | None) -> Magnification:
        if not pixel_size:
            return Magnification()
        own, wider = (self.space.scale_of(pixel_size, width) for width in (size[1], 2 * size[1]))
        return magnification_of(own, self.config, is_stretched=own != wider)

    def scaled_loop(
        self,
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        options: EpisodeOptions,
        magnification: Magnification,
        completions: int = 0,
    ) -> Loop:
        """On scenes at the model's pixel size. They must be of one size, if that is not their own."""
        factor, usual, calibration = magnification.factor, self.agent.policy, self.calibration
        leader = chosen_variant(usual, first=options.first, interpolate=options.interpolate)
        agent = self._player if leader is usual else self.method._for_episodes(leader).eval()
        options = self.resolved(options) if calibration else options
        if factor != 1:
            size = scaled_size(sizes[0], factor)
            reach = reach_of(factor, max(self.space.levels_read))
            forbidden = [widened(rescaled_box(box, sizes[0], size), reach) for box in options.forbidden]
            sizes, options = [size] * len(sizes), replace(options, forbidden=forbidden)
        loop = Loop(agent, self._terms, sizes, seeds, options, completions)
        is_variant = options.interpolate or leader.first != usual.first
        loop.depart(*["policy"] * is_variant, *self.departures, *["resolution"] * magnification.departs)
        loop.hold(magnification.held)
        return loop

    def look(self, scene: Scene, seed: int, options: EpisodeOptions, completions: int = 0) -> Trace:
        """One episode, with all that a user is shown of it."""
        (trace,) = self._run([scene], [seed], options, self._magnified(scene, options), completions)
        return self.shown(trace, scene)

    def shown(self, trace: Trace, scene: Scene) -> Trace:
        """With what only its scene can say."""
        if scene.dtype.kind == "f" and (scene.is_lazy or NODATA in scene.notes):
            blank = [box for box in trace.evidence if np.isnan(resize(scene[box.slices], 8, 8)).mean() > 0.5]
            trace = replace(trace, without_data=blank)
        return trace if scene.georeference is None else replace(trace, georeference=scene.georeference)

    def remarks(self, scene: Scene, options: EpisodeOptions = USUAL_OPTIONS) -> frozenset[str]:
        """Its conversions, and any magnification that cannot be undone."""
        remark = self._magnified(scene, options).remark
        return scene.notes | {remark} if remark else scene.notes

    def play(self, cases: Sequence[Case], options: EpisodeOptions = USUAL_OPTIONS) -> list[Trace]:
        """One batch of episodes. Those that differ in what they may read, or in pixel size, go apart."""
        traces: dict[int, Trace] = {}
        for alike in self.space.alike([case.scene.size for case in cases]) if cases else ():
            groups: dict[tuple[Magnification, tuple[Box, ...]], list[int]] = {}
            for row, case in ((row, cases[row]) for row in alike):
                groups.setdefault((self._magnified(case.scene, options), case.forbidden), []).append(row)
            for (magnification, _), rows in groups.items():
                scenes, seeds = [cases[row].scene for row in rows], [cases[row].seed for row in rows]
                own = cases[rows[0]].options_from(options)
                traces.update(zip(rows, self._run(scenes, seeds, own, magnification), strict=True))
        return [traces[row] for row in range(len(cases))]

    def batches(self, cases: Iterable[Case], batch_size: int = 256) -> Iterator[list[Case]]:
        batch, size, episode_bytes = [], 0, cache(self._episode_bytes)
        for case in cases:
            batch.append(case)
            size += case.scene.nbytes + episode_bytes(case.scene.shape[:2])
            if len(batch) >= min(batch_size, _MOST_EPISODES) or size >= _BATCH_BYTES * (1 + 3 * self.is_slow):
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def episodes(
        self, cases: Iterable[Case], options: EpisodeOptions = USUAL_OPTIONS
    ) -> Iterator[tuple[Case, Trace]]:
        """Any number of them, in bounded memory."""
        for batch in self.batches(cases):
            yield from zip(batch, self.play(batch, options), strict=True)

    def digests(self) -> dict[str, bool]:
        """Texts that tell it from any model that would read or stop otherwise, as in `Identity.versions`."""
        recall = self.calibration and self.calibration.recall
        rule: object = self.calibration and (self.calibration.temperatures, self.calibration.thresholds)
        rule = (rule, recall.label, recall.floors) if recall else rule
        policies: Mapping[Any, bool] = self.identity.versions if self.identity else {None: True}
        weights = self.method.state_dict().items()
        return {digest_of((text, self.steps, rule), weights): is_sure for text, is_sure in policies.items()}

    def _magnified(self, scene: Scene, options: EpisodeOptions) -> Magnification:
        return self.magnified(scene.size, scene.pixel_size or options.pixel_size)

    def _run(
        self,
        scenes: Sequence[Scene],
        seeds: Sequence[int],
        options: EpisodeOptions,
        magnification: Magnification,
        completions: int = 0,
    ) -> list[Trace]:
        sizes, factor = [scene.size for scene in scenes], magnification.factor
        loop = self.scaled_loop(sizes, seeds, options, magnification, completions)
        if factor == 1:
            return loop.run(scenes)
        return list(map(at_size, loop.run([rescaled(scene, factor) for scene in scenes]), sizes))

    def _has_the_calibrated_policy(self) -> bool:
        saved = self.calibration.policy if self.calibration else None
        if self.identity is None:
            return saved is None and self.leader is None
        return self.identity.versions.get(saved or "", False)

    def _episode_bytes(self, size: tuple[int, int]) -> int:
        """Allows for copies of each step's map, and an encoder's activations for each pixel read."""
        space, sizes = self.agent.score_space, np.array([size])
        candidates = space.candidates(np.zeros((1, 0, space.axes), np.int64), sizes)
        pixels = int(space.shapes(candidates[:, candidates.shape[1] // 2], sizes).prod())
        return 4 * (candidates.shape[1] * (self.steps + 4) + pixels * 128) + self.agent.sensor.working_bytes


def _picture_of(trace: Trace) -> bytes:
    from nextlook.plots.notebook import picture_of_trace  # only notebooks need matplotlib loaded

    return picture_of_trace(trace)
