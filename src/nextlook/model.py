"""A trained model."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

from nextlook import storage
from nextlook.config import ModelConfig
from nextlook.core.episode import Episode
from nextlook.core.interfaces import Agent, First, StopRule
from nextlook.core.loop import Loop
from nextlook.core.policies import chosen_variant
from nextlook.core.seeds import given_or_drawn
from nextlook.core.stopping import StopAtBudget, StopAtConfidence
from nextlook.core.trace import Trace
from nextlook.data.images import as_pixels, open_scene
from nextlook.data.parts import Parts
from nextlook.devices import find_device
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.files import claimed
from nextlook.nn.backbone import Source, needed_backbone


class Model:
    """Classifies scenes from glimpses. `nextlook.train` and `nextlook.load` make it."""

    def __init__(self, config: ModelConfig, agent: Agent, parts: Parts) -> None:
        self._config = config
        self._agent = agent.eval()
        self._parts = parts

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

    def look(
        self,
        image: Any,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        first: First | None = None,
        interpolate: bool = False,
        completions: int = 0,
    ) -> Trace:
        """Classify one image from glimpses.

        Args:
            image: A path, a PIL image, an H×W[×C] array or a [C×]H×W tensor, of any size. Of a tiled
                TIFF, only the tiles that the glimpses touch are read.
            seed: Fixes the first position and the policy's samples. If left out, one is drawn and recorded.
            stop_at: Stop early once a class is this probable. The probability is not calibrated.
            first: "random" or "learned": who chooses the first glimpse. By default as in training.
            interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
            completions: Keep this many of the scenes imagined at each step, where the method has any.
        """
        if completions < 0:
            raise UsageError(f"The number of completions must be 0 or more, not {completions}.")
        try:
            scene = open_scene(image)
            loop = self._loop(scene.shape[:2], seed, stop_at, first, interpolate, completions)
            return loop.run([scene])[0]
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
    ) -> Episode:
        """Begin an episode on a scene of this size, which the caller reads box by box. See `look`."""
        if not all(isinstance(side, Integral) and 0 < side < 2**31 for side in (height, width)):
            raise UsageError(f"A scene's sides must be positive whole numbers, not {height}×{width}.")
        return Episode(self._loop((height, width), seed, stop_at, first, interpolate), as_pixels)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder. A model already there is replaced whole, or not at all."""
        folder = Path(folder)
        storage.refuse_foreign_files(folder)
        with claimed(folder):
            storage.write_model(folder, self._config, self._agent.state_dict(), self._parts)

    def _loop(
        self,
        size: tuple[int, int],
        seed: int | None,
        stop_at: float | None,
        first: First | None,
        interpolate: bool,
        completions: int = 0,
    ) -> Loop:
        policy = chosen_variant(self._agent.policy, first=first, interpolate=interpolate)
        agent = self._agent if policy is self._agent.policy else self._agent.with_policy(policy)
        early: list[StopRule] = [] if stop_at is None else [StopAtConfidence(stop_at)]
        rules = [*early, StopAtBudget(self.steps)]
        return Loop(agent, rules, self.classes, [size], [given_or_drawn(seed)], completions)


def load(folder: str | os.PathLike[str], *, device: str = "cpu", backbone: Source | None = None) -> Model:
    """Open the folder that `train` or `Model.save` wrote. No code in it is run.

    Args:
        folder: The model's.
        device: A torch device.
        backbone: The torch module that it was trained with, or the new place of its pretrained backbone.
    """
    config, weights, parts = storage.read_model(Path(folder))
    agent = config.build(backbone=needed_backbone(config.backbone, backbone))
    try:
        agent.load_state_dict(weights)
    except RuntimeError:
        raise UsageError(
            f"The model in {folder} is damaged: its weights do not fit its config. Restore or retrain it."
        ) from None
    return Model(config, agent.to(find_device(device)), parts)
