"""Where a loss's glimpses come from: augmented canvases, a backbone's cached features, or whole scenes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Agent
from nextlook.core.scene import Scene
from nextlook.core.seeds import derive
from nextlook.data.augment import augmented, jittered, turned
from nextlook.data.splitting import shuffled
from nextlook.distributed import Ranks
from nextlook.errors import UsageError
from nextlook.methods.base import Settings
from nextlook.methods.batch import Batch
from nextlook.scenes.resample import resize_batch
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.training.features import Features
from nextlook.training.prepare import Prepared

WEIGHTS, ORDER, BATCH, VALIDATION = range(4)  # what a derived seed is for


@dataclass(frozen=True, kw_only=True)
class CanvasBatch(Batch):
    canvases: Tensor  # (batch, height, width, channels), augmented and normalised

    def glimpses(self, positions: Tensor) -> Tensor:
        return self.sensor.cut(self.canvases, positions)

    def whole(self, size: tuple[int, int] | None = None) -> Tensor:
        return self.canvases if size is None else resize_batch(self.canvases, *size)


@dataclass(frozen=True, kw_only=True)
class FeatureBatch(Batch):
    positions: Tensor  # (batch, cached, 2), the only ones at which each image can be read
    features: Tensor  # (batch, cached, features)
    dropout: float

    def glimpses(self, positions: Tensor) -> Tensor:
        is_cached, slots = (positions[:, :, None] == self.positions[:, None]).all(dim=-1).max(dim=-1)
        if not is_cached.all():
            raise UsageError(
                "The loss asks for a position that the backbone has not encoded. "
                "Choose by `batch.among_available` or `batch.random_positions`."
            )
        glimpses = self.features.take_along_dim(slots[..., None], dim=1)
        return glimpses * (self.uniform(*glimpses.shape[1:]) >= self.dropout) / (1 - self.dropout)

    def among_available(self, scores: Tensor, grid: Grid) -> Tensor:
        return scores.where(grid.visited(self.positions), -math.inf)


@dataclass(frozen=True, kw_only=True)
class SceneBatch(Batch):
    """Reads as an episode does, so it suits any space."""

    scenes: Sequence[Scene]

    def glimpses(self, positions: Tensor) -> Tensor:
        each = positions.expand(len(self), -1, -1).cpu().numpy().swapaxes(0, 1)
        return torch.stack([self.sensor.read(self.scenes, places, self.sizes) for places in each], dim=1)

    def windows(self, positions: Tensor, shape: tuple[int, int]) -> Tensor:
        if not isinstance(self.sensor, PyramidSensor):
            return super().windows(positions, shape)
        return self.sensor.windows(self.scenes, positions.cpu().numpy(), shape)


class Batches(ABC):
    """A batch is a function of the seed and its number alone, which is what makes resuming exact."""

    def __init__(self, data: Prepared, agent: Agent, seed: int, labels: Tensor, settings: Settings) -> None:
        self._data, self._agent, self._seed, self._settings = data, agent, seed, settings
        repeats = np.array(data.config.repeats)[labels.numpy()] if data.config.repeats else 1
        self._places = np.arange(len(labels)).repeat(repeats)
        self.images = images = len(self._places)
        # Batches are of nearly equal size, so none is left with a single image.
        self.per_epoch = min(math.ceil(images / settings.batch_size), images // 2)
        self._order: tuple[int, list[NDArray[np.int64]]] = (-1, [])

    def check_sharing(self, ranks: Ranks) -> None:
        if (smallest := self.images // self.per_epoch) < 2 * ranks.size:
            raise UsageError(
                f"A batch of {smallest} images is too small for {ranks.size} processes, which need two each. "
                "Start fewer, or raise 'batch_size' in --config."
            )

    def at(self, number: int, progress: float, ranks: Ranks) -> tuple[Batch, float]:
        """This rank's part of a batch, and the fraction of the batch that it is."""
        epoch, place = divmod(number, self.per_epoch)
        if self._order[0] != epoch:
            order = shuffled(np.arange(self.images), derive(self._seed, ORDER, epoch))
            self._order = epoch, np.array_split(self._places[order], self.per_epoch)
        seed, places = derive(self._seed, BATCH, number), self._order[1][place]
        generator = torch.Generator().manual_seed(seed if ranks.leads else derive(seed, ranks.rank))
        own = places[ranks.rank :: ranks.size].copy()
        return self._of(own, generator, progress), len(own) / len(places)

    @abstractmethod
    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch: ...

    def _shared(
        self, places: NDArray[np.int64], generator: torch.Generator, progress: float
    ) -> dict[str, Any]:
        """The fields of `Batch`, for these places among the training images."""
        train, canvas, device = self._data.train, self._data.space.canvas, self._agent.device
        sizes, (boxes, box_labels) = train.canvases.sizes(places), train.padded_boxes(places)
        if canvas is not None:
            boxes, sizes = (
                boxes * torch.from_numpy(canvas / sizes).float().repeat(1, 2)[:, None],
                np.broadcast_to(canvas, sizes.shape),
            )
        tensors = {"labels": train.labels[places], "boxes": boxes, "box_labels": box_labels}
        others = {"sensor": self._agent.sensor, "sizes": sizes, "generator": generator, "progress": progress}
        return {name: tensor.to(device) for name, tensor in tensors.items()} | others


class PixelBatches(Batches):
    def __init__(self, data: Prepared, agent: Agent, seed: int, settings: Settings) -> None:
        super().__init__(data, agent, seed, data.train.labels, settings)

    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch:
        settings, shared, seed = (
            self._settings,
            self._shared(places, generator, progress),
            generator.initial_seed(),
        )
        if self._data.space.canvas is None:
            scenes = self._data.train.scenes(places, seed)
            shared["sizes"] = np.array([each.shape[:2] for each in scenes])  # a data set may crop afresh
            return SceneBatch(**shared, scenes=scenes)
        canvases, boxes = self._data.training_canvases(places, seed), shared["boxes"].cpu()
        canvases = augmented(canvases, settings.shift, settings.flip, generator, boxes)
        canvases = turned(canvases, generator, boxes) if settings.turn else canvases
        shared["boxes"] = boxes.to(self._agent.device)
        normalised = self._agent.sensor.normalise(canvases.to(self._agent.device))
        return CanvasBatch(**shared, canvases=jittered(normalised, settings.jitter, generator))


class FeatureBatches(Batches):
    def __init__(
        self, data: Prepared, agent: Agent, seed: int, settings: Settings, features: Features
    ) -> None:
        super().__init__(data, agent, seed, data.train.labels[features.images], settings)
        self._features = features
        self._grid = Grid(agent.sensor.geometry)

    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch:
        features, device = self._features, self._agent.device
        return FeatureBatch(
            **self._shared(features.images[places], generator, progress),
            positions=self._grid.positions[features.cells[places]].to(device),
            features=features.sensor.standardise(features.of(places).to(device)),
            dropout=self._settings.feature_dropout,
        )
