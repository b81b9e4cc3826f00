"""A backbone's features at some positions of each training image, computed once and kept in the cache."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core import seeds
from nextlook.core.geometry import Grid
from nextlook.data import store
from nextlook.data.splitting import shuffled
from nextlook.errors import UsageError
from nextlook.portable.grid import splitmix
from nextlook.progress import Show
from nextlook.sensors.backbone import BackboneSensor
from nextlook.training.prepare import Prepared

_CHUNK = 24  # glimpses, between two looks at the clock
_FEWEST_POSITIONS = 12  # of every image, before any gets more
_KEEP_SECONDS = 20.0
_STATISTICS_IMAGES = 1_000


@dataclass(frozen=True)
class Features:
    images: NDArray[np.int64]  # (images,), their places among the training images
    cells: NDArray[np.int64]  # (images, positions)
    starts: NDArray[np.int64]  # (images, positions), in `content`
    content: NDArray[np.uint8]
    sensor: BackboneSensor

    def __len__(self) -> int:
        return len(self.images)

    def of(self, rows: NDArray[np.int64]) -> Tensor:
        """(rows, positions, features)"""
        return torch.from_numpy(
            store.gathered(self.content, self.starts[rows], np.float32, self.sensor.features)
        )

    def fit(self) -> None:
        """Have the sensor standardise these."""
        sensor = self.sensor
        sample = self.of(np.arange(min(len(self), _STATISTICS_IMAGES)))[:, :8].flatten(0, 1)
        spread, centre = torch.std_mean(sample, dim=0)
        sensor.centre.copy_(centre)
        sensor.spread.copy_(spread.clamp(min=0.1 * spread.mean().item() or 1))  # some hardly ever vary


class Encoding:
    """The images come in an order in which any first few are a fair sample, and so do each one's cells."""

    def __init__(self, data: Prepared, sensor: BackboneSensor, show: Show) -> None:
        self._data, self._sensor, self._show = data, sensor, show
        self._grid = Grid(sensor.geometry).to(sensor.centre.device)
        self._order = _by_class_in_turns(data.train.labels.numpy(), data.request.recipe.seed)
        self._fingerprints = data.splits["train"][self._order]
        self._kept_at = time.monotonic()

    def claimed_store(self) -> AbstractContextManager[store.ArrayStore]:
        return store.claimed_store(self._store_name(), [])

    def positions(self, asked: int | None, is_timed: bool) -> tuple[int, int]:
        """The fewest and the most to encode of each image."""
        fewest = min(len(self._grid), asked or max(_FEWEST_POSITIONS, self._data.config.stop.steps))
        return fewest, min(len(self._grid), 5 * fewest) if is_timed and not asked else fewest

    def run(
        self, kept: store.ArrayStore, images: int, fewest: int, most: int, spent: Callable[[], float]
    ) -> Features:
        """`fewest` positions of up to `images` images, and then more of each, until `spent()` reaches 1."""
        cells = self._cells(images, most)
        keys = (splitmix(self._fingerprints[:images, None], cells) >> np.uint64(1)).astype(np.int64)
        least = min(images, 2 * len(self._data.config.classes))  # however late it is

        def encoded(columns: slice, at_least: int) -> int:
            """Of how many images those positions are then at hand."""
            rows, places = np.nonzero(store.rows_of(kept.index, keys[:, columns]) < 0)
            places += columns.start
            for at in range(0, len(rows), _CHUNK):
                if spent() >= 1 and rows[at] >= at_least:
                    return int(rows[at])
                chunk = rows[at : at + _CHUNK], places[at : at + _CHUNK]
                self._add(kept, chunk[0], cells[chunk], keys[chunk])
                done = (rows[at] * (columns.stop - columns.start) + images * columns.start) / keys.size
                self._show(f"Encoding {columns.stop} glimpses of image {rows[at] + 1:,}", max(done, spent()))
            return images

        count, positions = encoded(slice(0, fewest), least), fewest
        while count == images and positions < most and encoded(slice(positions, positions + 1), 0) == images:
            positions += 1
        starts = kept.index["start"][store.rows_of(kept.index, keys[:count, :positions])]
        return Features(self._order[:count], cells[:count, :positions], starts, kept.mapped(), self._sensor)

    def _cells(self, images: int, count: int) -> NDArray[np.int64]:
        """(images, count), by each image's content alone, so that other runs find them in the cache."""
        chunks = np.array_split(self._fingerprints[:images].astype(np.uint64), -(-images // 64))
        lots = (seeds.uniform(chunk, len(self._grid)) for chunk in chunks)
        return torch.cat([each.argsort(stable=True)[:, :count].clone() for each in lots]).numpy()

    def _add(
        self,
        kept: store.ArrayStore,
        rows: NDArray[np.int64],
        cells: NDArray[np.int64],
        keys: NDArray[np.int64],
    ) -> None:
        sensor = self._sensor
        canvases = self._data.train.stacked(self._order[rows], sensor.preprocessing)
        canvases = sensor.normalise(canvases.to(sensor.centre.device))
        features = sensor.encode(sensor.inner.cut(canvases, self._grid.positions[cells][:, None])[:, 0])
        if not features.isfinite().all():
            raise UsageError("The backbone gives NaN or infinity on these images. Choose another.")
        for key, values in zip(keys.tolist(), features.cpu().numpy(), strict=True):
            kept.add(key, values)
        if time.monotonic() - self._kept_at > _KEEP_SECONDS:
            kept.keep()
            self._kept_at = time.monotonic()

    def _store_name(self) -> object:
        """All that features depend on, beside the image and the cell.

        A user's code cannot be told, nor an image that is known by its index.
        """
        config, geometry, fitted = self._sensor.config, self._sensor.geometry, self._data.config.preprocessing
        if (
            config.kind == "module"
            or self._data.config.sensor
            or self._data.config.known_by_index
            or self._data.config.own_method
        ):
            return None
        is_padded = geometry.footprint > geometry.glimpse or geometry.retina  # with the training images' mean
        units = fitted if is_padded or config.mean is None else (fitted.white, fitted.channels)
        # The classes keep runs on other data from waiting for this store.
        fed = config.model_dump(exclude={"kind", "name", "revision"})
        return fed, geometry, units, self._data.config.classes


def _by_class_in_turns(labels: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    order = shuffled(np.arange(len(labels)), seed)
    by_class = order[labels[order].argsort(kind="stable")]
    counts = np.bincount(labels)
    ranks = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[by_class]]
    return by_class[(ranks / counts[labels[by_class]]).argsort(kind="stable")]
