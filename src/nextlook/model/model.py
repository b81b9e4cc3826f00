"""A trained model."""

import os
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from nextlook.core.calibration import Calibration
from nextlook.core.devices import find_device
from nextlook.core.episode import Episode, Read
from nextlook.core.files import claimed
from nextlook.core.geometry import Box, Geometry
from nextlook.core.interfaces import Agent, First, Policy
from nextlook.core.loop import Loop
from nextlook.core.options import EpisodeOptions, as_regions
from nextlook.core.policies import chosen_variant
from nextlook.core.scene import Scene
from nextlook.core.seeds import given_or_drawn
from nextlook.core.stopping import stop_rules
from nextlook.core.trace import Trace
from nextlook.data.splitting import SplitRecord
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.model import storage
from nextlook.model.config import ModelConfig, StopConfig
from nextlook.model.identity import digest_of, identity_of
from nextlook.model.saved_episode import Opening, read_episode, write_episode
from nextlook.model.storage import model_folder
from nextlook.nn.backbone import Source, needed_backbone
from nextlook.scenes.images import as_pixels, open_scene
from nextlook.sensors.patch import PatchSensor

PolicyMaker = Callable[[Geometry], Policy]


class Model:
    """Classifies scenes from glimpses. `nextlook.train` and `nextlook.load` make it."""

    def __init__(
        self, config: ModelConfig, agent: Agent, parts: SplitRecord, policy: Policy | None = None
    ) -> None:
        self._config = config
        self._trained = agent.eval()
        self._agent = agent if policy is None else agent.with_policy(policy).eval()
        self._parts = parts
        self._own_policy = policy  # the user's, if one leads
        self._own_identity = None if policy is None else identity_of(policy)

    def __repr__(self) -> str:
        return f"Model(method={self.method!r}, classes={len(self.classes)}, steps={self.steps})"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of a trace's probabilities."""
        return list(self._config.classes)

    @property
    def method(self) -> str:
        return self._config.method

    @property
    def steps(self) -> int:
        """The most glimpses that an episode takes."""
        return self._config.stop.steps

    @property
    def calibrated(self) -> bool:
        """Whether it came from `nextlook.calibrate`."""
        return self._config.stop.calibration is not None

    def look(
        self,
        image: Any,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        first: First | None = None,
        interpolate: bool = False,
        completions: int = 0,
        steps: int | None = None,
        min_gain: float | None = None,
        stop_early: bool = True,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
    ) -> Trace:
        """Classify one image from glimpses. A calibrated model stops as early as its rule allows.

        Args:
            image: A path, a PIL image, an H×W[×C] array or a [C×]H×W tensor, of any size. Of a tiled
                TIFF, only the tiles that the glimpses touch are read.
            seed: Fixes the first position and the policy's samples. If left out, one is drawn and recorded.
            stop_at: Stop once a class is this probable, in place of a calibrated rule. It promises nothing.
            first: "random" or "learned": who chooses the first glimpse. By default as in training.
            interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
            completions: Keep this many of the scenes imagined at each step, where the method has any.
            steps: A smaller budget of glimpses than the model's.
            min_gain: Stop once no glimpse promises this many nats per cost, in place of a calibrated rule.
            stop_early: If false, take every glimpse, whatever a calibrated rule says.
            read_cost: What one read costs. By default 1, or as in calibration.
            travel_cost: What one pixel between two boxes' centres costs. By default 0, or as in calibration.
                A policy with a score map then chooses by score per cost.
            forbidden: Boxes that no read may touch.
        """
        if completions < 0:
            raise UsageError(f"The number of completions must be 0 or more, not {completions}.")
        terms = self._terms(
            read_cost,
            travel_cost,
            first=first,
            interpolate=interpolate,
            steps=steps,
            stop_at=stop_at,
            min_gain=min_gain,
            stop_early=stop_early,
            forbidden=as_regions(forbidden),
        )
        try:
            return self._look_at([open_scene(image)], [given_or_drawn(seed)], terms, completions)[0]
        except UnreadableImageError as error:
            if isinstance(image, str | os.PathLike):
                raise UnreadableImageError(f"{image}: {error}") from None
            raise

    def start(
        self,
        height: int,
        width: int,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        first: First | None = None,
        interpolate: bool = False,
        steps: int | None = None,
        min_gain: float | None = None,
        stop_early: bool = True,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
    ) -> Episode:
        """Begin an episode on a scene of this size, which the caller reads box by box. See `look`."""
        if not all(isinstance(side, Integral) and 0 < side < 2**31 for side in (height, width)):
            raise UsageError(f"A scene's sides must be positive whole numbers, not {height}×{width}.")
        terms = self._terms(
            read_cost,
            travel_cost,
            first=first,
            interpolate=interpolate,
            steps=steps,
            stop_at=stop_at,
            min_gain=min_gain,
            stop_early=stop_early,
            forbidden=as_regions(forbidden),
        )
        return self._episode((int(height), int(width)), given_or_drawn(seed), terms)

    def resume(self, path: str | os.PathLike[str]) -> Episode:
        """Go on with an episode that this model began, from the file that `Episode.save` wrote."""
        opening, reads = read_episode(Path(path), self._digest())
        episode = self._episode(opening.size, opening.seed, opening.terms)
        for read in reads:
            if not episode.done:  # on another machine, rounding may carry a probability over a threshold
                episode._replay(read)
        return episode

    def with_policy(self, policy: PolicyMaker) -> "Model":
        """The same classifier, led by a policy of your own: a class, or a function of the geometry.

        The new model is not calibrated. Saving it keeps the trained policy, so pass yours again to `load`.
        """
        return self._uncalibrated()._led_by(policy)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder. A model already there is replaced whole, or not at all."""
        folder = Path(folder)
        storage.refuse_foreign_files(folder)
        with claimed(folder):
            storage.write_model(folder, self._config, self._trained.state_dict(), self._parts)

    def _uncalibrated(self) -> "Model":
        return self._recalibrated(None, self._parts) if self.calibrated else self

    def _recalibrated(self, calibration: Calibration | None, parts: SplitRecord) -> "Model":
        stop = StopConfig(steps=self.steps, calibration=calibration)
        return Model(self._config.model_copy(update={"stop": stop}), self._trained, parts, self._own_policy)

    def _led_by(self, maker: PolicyMaker) -> "Model":
        policy = maker(self._config.geometry) if callable(maker) and not isinstance(maker, Policy) else None
        if not isinstance(policy, Policy):
            raise UsageError(
                "Pass a subclass of `nextlook.parts.Policy`, or a function that makes one from a geometry."
            )
        return Model(self._config, self._trained, self._parts, policy)

    def _terms(
        self, read_cost: float | None = None, travel_cost: float | None = None, **others: Any
    ) -> EpisodeOptions:
        usual = self._config.stop.calibration or EpisodeOptions()
        return EpisodeOptions(
            read_cost=usual.read_cost if read_cost is None else read_cost,
            travel_cost=usual.travel_cost if travel_cost is None else travel_cost,
            **others,
        )

    def _episode(self, size: tuple[int, int], seed: int, terms: EpisodeOptions) -> Episode:
        def write(path: Path, reads: list[Read]) -> None:
            write_episode(path, self._digest(), Opening(size=size, seed=seed, terms=terms), reads)

        return Episode(self._loop([size], [seed], terms), size, as_pixels, write)

    def _look_at(
        self,
        scenes: Sequence[Scene],
        seeds: Sequence[int],
        terms: EpisodeOptions,
        completions: int = 0,
        policy: Policy | None = None,
    ) -> list[Trace]:
        sizes = [scene.shape[:2] for scene in scenes]
        return self._loop(sizes, seeds, terms, completions, policy).run(scenes)

    def _loop(
        self,
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        terms: EpisodeOptions,
        completions: int = 0,
        policy: Policy | None = None,
    ) -> Loop:
        usual, calibration = self._agent.policy, self._config.stop.calibration
        leader = policy or chosen_variant(usual, first=terms.first, interpolate=terms.interpolate)
        agent = self._agent if leader is usual else self._agent.with_policy(leader)
        rules = stop_rules(terms, calibration, self.steps)
        loop = Loop(agent, rules, self.classes, sizes, seeds, completions, terms, calibration)
        is_varied = terms.interpolate or leader.first != usual.first or policy is not None
        if is_varied or (calibration and calibration.policy != self._own_identity):
            loop.depart("policy")
        return loop

    def _digest(self) -> str:
        """Tells this model from any that would have read or stopped otherwise."""
        fitted = self._config.stop.calibration
        rule = fitted and (fitted.temperatures, fitted.thresholds)
        return digest_of((self._own_identity, self.steps, rule), self._trained.state_dict().items())


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "cpu",
    backbone: Source | None = None,
    policy: PolicyMaker | None = None,
    sensor: type[PatchSensor] | None = None,
) -> Model:
    """Open the folder that `train` or `Model.save` wrote. No code in it is run.

    Args:
        folder: The model's, or a name on the Hugging Face Hub such as "owner/name".
        device: A torch device.
        backbone: The torch module that it was trained with, or the new place of its pretrained backbone.
        policy: One of your own, to lead in place of the trained one. See `Model.with_policy`.
        sensor: The class of your own that it was trained with.
    """
    config, weights, parts = storage.read_model(model_folder(folder))
    config.check_sensor(sensor)
    agent = config.build(backbone=needed_backbone(config.backbone, backbone), sensor_kind=sensor)
    try:
        agent.load_state_dict(weights)
    except RuntimeError:
        raise UsageError(
            f"The model in {folder} is damaged: its weights do not fit its config. Restore or retrain it."
        ) from None
    model = Model(config, agent.to(find_device(device)), parts)
    return model if policy is None else model._led_by(policy)
