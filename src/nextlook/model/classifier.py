"""A trained model as the package works on it. `Model` is its public face."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from nextlook.core.boxes import Box
from nextlook.core.calibration import Calibration
from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Agent, Policy
from nextlook.core.loop import Loop
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.policies import chosen_variant
from nextlook.core.pyramid import Pyramid
from nextlook.core.scene import Scene
from nextlook.core.space import Space
from nextlook.core.trace import Trace
from nextlook.data.splitting import SplitRecord
from nextlook.methods.base import Method
from nextlook.model import departures
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.model.identity import Identity, digest_of
from nextlook.scenes.conversions import NODATA

# Whatever batch size is asked for, a batch ends at this many bytes of scenes, glimpses and score maps.
_BATCH_BYTES = 64 << 20
_MOST_EPISODES = 1024
_USUAL = EpisodeOptions()


@dataclass(frozen=True)
class Case:
    """A scene to classify."""

    scene: Scene
    label: int
    seed: int
    index: int = 0  # in its split
    boxes: Sequence[Box] = ()  # where its evidence is known to be
    part: str | None = None  # that of the model's own data which holds it, if it had a say in the model


@dataclass(frozen=True)
class Classifier:
    config: ModelConfig
    method: Method  # with the weights that are saved
    splits: SplitRecord
    leader: Policy | None = None  # in place of the trained policy
    identity: Identity | None = None  # of the leader, if it is a user's own
    describes: bool = False  # whether its traces have an `appearance`, though no calibration needs it
    precision: str = "float32"  # of its backbone

    @cached_property
    def agent(self) -> Agent:
        return self.method if self.leader is None else self.method.with_policy(self.leader).eval()

    @cached_property
    def _player(self) -> Agent:
        """It may hold copies of the weights, so those must not change any more."""
        return self.method._for_episodes(self.agent.policy).eval()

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
        return (
            self.space.whole
            if isinstance(self.space, Geometry)
            else isinstance(self.space, Pyramid) and self.steps == 1
        )

    @property
    def is_slow(self) -> bool:
        return self.config.backbone is not None or self.space.canvas is None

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

    def loop(
        self,
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        options: EpisodeOptions = _USUAL,
        completions: int = 0,
    ) -> Loop:
        usual, calibration = self.agent.policy, self.calibration
        leader = chosen_variant(usual, first=options.first, interpolate=options.interpolate)
        agent = self._player if leader is usual else self.method._for_episodes(leader).eval()
        options = self.resolved(options) if calibration else options
        loop = Loop(
            agent,
            self.steps,
            self.classes,
            sizes,
            seeds,
            options,
            calibration,
            completions,
            self.config.repeats,
            self.describes,
        )
        if options.interpolate or leader.first != usual.first or not self._has_the_calibrated_policy():
            loop.depart("policy")
        if calibration and calibration.precision != self.precision:
            loop.depart("precision")
        return loop

    def look(
        self, scene: Scene, seed: int, options: EpisodeOptions, completions: int = 0
    ) -> tuple[Trace, set[str]]:
        """One episode, and the `remarks` on its scene."""
        loop = self.loop([scene.shape[:2]], [seed], options, completions)
        if departures.other_magnification(scene, self.config, self.space):
            loop.depart("resolution")
        trace = loop.run([scene])[0]
        if scene.dtype.kind == "f" and (scene.is_lazy or NODATA in scene.notes):
            blank = [box for box in trace.evidence if departures.lacks_data(scene[box.slices])]
            trace = replace(trace, without_data=blank)
        trace = trace if scene.georeference is None else replace(trace, georeference=scene.georeference)
        return trace, self.remarks(scene)

    def remarks(self, scene: Scene) -> set[str]:
        """Its conversions, and how it departs from the training images."""
        doubts = (
            departures.other_range(scene, self.config),
            departures.other_magnification(scene, self.config, self.space),
        )
        return {*scene.notes, *filter(None, doubts)}

    def play(self, cases: Sequence[Case], options: EpisodeOptions = _USUAL) -> list[Trace]:
        """One batch of episodes. Off a grid, candidates may depend on the size, so each size goes apart."""
        groups: dict[object, list[int]] = {}
        for row, case in enumerate(cases):
            groups.setdefault(self.space.canvas or case.scene.shape[:2], []).append(row)
        traces: dict[int, Trace] = {}
        for rows in groups.values():
            scenes, seeds = [cases[row].scene for row in rows], [cases[row].seed for row in rows]
            traces.update(
                zip(
                    rows,
                    self.loop([each.shape[:2] for each in scenes], seeds, options).run(scenes),
                    strict=True,
                )
            )
        return [traces[row] for row in range(len(cases))]

    def batches(self, cases: Iterable[Case], batch_size: int = 256) -> Iterator[list[Case]]:
        batch, size, episode_bytes = [], 0, cache(self._episode_bytes)
        for case in cases:
            batch.append(case)
            size += case.scene.nbytes + episode_bytes(case.scene.shape[:2])
            if len(batch) >= min(batch_size, _MOST_EPISODES) or size >= _BATCH_BYTES * (
                1 if self.space.canvas else 4
            ):
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def episodes(
        self, cases: Iterable[Case], options: EpisodeOptions = _USUAL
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
