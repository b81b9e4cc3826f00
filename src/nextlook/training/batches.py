"""What a loss is given: augmented canvases or, with a backbone, cached features."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Agent
from nextlook.core.seeds import derive
from nextlook.data.augment import augmented, jittered
from nextlook.data.splitting import shuffled
from nextlook.errors import UsageError
from nextlook.methods.base import Batch, CachedGlimpses, Settings
from nextlook.sensors.backbone import BackboneSensor
from nextlook.training.distributed import Ranks
from nextlook.training.features import Features
from nextlook.training.prepare import Prepared

WEIGHTS, ORDER, BATCH, VALIDATION = range(4)  # what a derived seed is for


class Batches(ABC):
    """A batch is a function of the seed and its number alone, which is what makes resuming exact."""

    def __init__(self, data: Prepared, agent: Agent, seed: int, images: int, settings: Settings) -> None:
        self._data, self._agent, self._seed, self._settings = data, agent, seed, settings
        self.images = images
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
            self._order = epoch, np.array_split(order, self.per_epoch)
        seed, places = derive(self._seed, BATCH, number), self._order[1][place]
        generator = torch.Generator().manual_seed(seed if ranks.leads else derive(seed, ranks.rank))
        own = places[ranks.rank :: ranks.size].copy()
        return self._of(own, generator, progress), len(own) / len(places)

    @abstractmethod
    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch: ...


class CanvasBatches(Batches):
    def __init__(self, data: Prepared, agent: Agent, seed: int, settings: Settings) -> None:
        super().__init__(data, agent, seed, len(data.train), settings)

    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch:
        settings, device = self._settings, self._agent.device
        canvases = augmented(self._data.training_canvases(places), settings.shift, settings.flip, generator)
        canvases = jittered(self._agent.sensor.normalise(canvases.to(device)), settings.jitter, generator)
        return Batch(canvases, self._data.train.labels[places].to(device), generator, progress)


class FeatureBatches(Batches):
    def __init__(
        self, data: Prepared, agent: Agent, seed: int, settings: Settings, features: Features
    ) -> None:
        super().__init__(data, agent, seed, len(features), settings)
        self._features = features
        self._grid = Grid(agent.sensor.geometry)

    def _of(self, places: NDArray[np.int64], generator: torch.Generator, progress: float) -> Batch:
        features, sensor, device = self._features, self._agent.sensor, self._agent.device
        assert isinstance(sensor, BackboneSensor)
        positions = self._grid.positions[features.cells[places]].to(device)
        glimpses = sensor.standardise(features.of(places).to(device))
        encoded = CachedGlimpses(positions, glimpses, self._settings.feature_dropout)
        labels = self._data.train.labels[features.images[places]].to(device)
        return Batch(glimpses.new_empty(len(places), 0, 0, 0), labels, generator, progress, encoded)
