"""Images resized to a model's canvas, for training."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.preprocessing import Preprocessing, to_channels, to_training_units, white_of
from nextlook.core.scene import Pixels, Scene
from nextlook.data.dataset import require_finite
from nextlook.data.store import Index, gathered
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.resample import in_type, resize

CANVAS_FIELDS = [("type", "S1"), ("channels", "i4"), ("white", "f8"), ("peak", "f8")]

_STATISTICS_CHUNK = 1 << 18


def to_canvas(scene: Scene, height: int, width: int) -> Pixels:
    """The image at the canvas's size, in its own type, which keeps 8-bit data small."""
    if not scene.is_lazy and scene.size == (height, width):
        return scene.read()
    values = resize(scene, height, width)
    require_finite(values)
    return in_type(values, scene.dtype)


def canvas_facts(canvas: Pixels) -> tuple[str, int, float, float]:
    """As in `CANVAS_FIELDS`. White is NaN if the values fit no convention."""
    peak = float(np.fmax.reduce(canvas, axis=None))
    if not (canvas.dtype.kind in "bu" and (white := white_of(canvas.dtype))):
        white = 1.0 if canvas.dtype.kind == "f" else 255.0
        white = white if np.fmin.reduce(canvas, axis=None) >= 0 and peak <= white * 1.001 else math.nan
    return canvas.dtype.char, canvas.shape[-1], white, peak


def dim_type(types: NDArray[Any], shares: NDArray[np.float64]) -> tuple[str, int] | None:
    """A doubt and an example's place, if one type's peaks, as shares of white, are far below another's."""
    if len(kinds := np.unique(types)) < 2 or np.isnan(shares).any():
        return None
    peaks = {kind: np.quantile(shares[types == kind], 0.9) for kind in kinds}
    dim, bright = (pick(peaks, key=peaks.__getitem__) for pick in (min, max))
    if not 0 < 3 * peaks[dim] < peaks[bright]:
        return None
    return (
        f"The {np.dtype(dim).name} images come out {peaks[bright] / peaks[dim]:.0f} times darker than the "
        f"{np.dtype(bright).name} ones, since each type is scaled by its full range. Save them all at one "
        "depth."
    ), int(np.argmax(types == dim))


def odd_channels(channels: NDArray[Any]) -> tuple[int, NDArray[np.int64]]:
    """The channels that most images can be brought to, and the places of the images that cannot."""
    kinds = np.where(channels == 1, 3, channels)  # only grey and RGB mix
    is_usual = kinds == Counter(kinds.tolist()).most_common(1)[0][0]
    return int(channels[is_usual].max()), np.flatnonzero(~is_usual)


@dataclass(frozen=True)
class Stored(ABC):
    """Images in a store, each in its own type and channels."""

    content: NDArray[np.uint8]
    rows: Index

    def __len__(self) -> int:
        return len(self.rows)

    @abstractmethod
    def __getitem__(self, place: int) -> Scene: ...

    @abstractmethod
    def preprocessing(self, channels: int, white: float | None) -> Preprocessing: ...

    def sizes(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """(places, 2), as they were before any resizing."""
        return np.stack([self.rows[side][places] for side in ("height", "width")], axis=-1, dtype=np.int64)

    def among(self, places: NDArray[np.int64]) -> Self:
        return replace(self, rows=self.rows[places])

    @property
    def types(self) -> tuple[str, ...]:
        """Those that the images may have had. Resizing turns any float into a float32."""
        found = [np.dtype(code.decode()) for code in set(self.rows["type"].tolist())]
        floats = ["float32", "float64"] * any(each.kind == "f" for each in found)
        return tuple(sorted({*(each.name for each in found if each.itemsize <= 8), *floats}))

    @property
    def white(self) -> float | None:
        """The level that all of them can be brought to."""
        white = float(self.rows["white"].max())
        return None if math.isnan(white) else white


@dataclass(frozen=True)
class Canvases(Stored):
    size: tuple[int, int]

    def __getitem__(self, place: int) -> Scene:
        row = self.rows[place]
        return ArrayScene(
            np.ndarray(
                (*self.size, int(row["channels"])), row["type"].decode(), self.content.data, int(row["start"])
            )
        )

    def stacked(self, places: NDArray[np.int64], channels: int, white: float | None) -> Tensor:
        """Some (places, height, width, channels) in one format: bytes if they fit, else floats."""
        height, width = self.size
        rows, pixels = self.rows[places], height * width
        kinds = set(rows[["type", "channels"]].tolist())
        if kinds == {(b"B", channels)} and white == 255:
            stacked = gathered(self.content, rows["start"], np.uint8, pixels * channels)
        else:
            stacked = np.empty((len(rows), pixels, channels), np.float32)
            for code, count in kinds:
                are_alike, dtype = (
                    (rows["type"] == code) & (rows["channels"] == count),
                    np.dtype(code.decode()),
                )
                values = gathered(self.content, rows["start"][are_alike], dtype, pixels * count)
                values = values.astype(np.float32, copy=False).reshape(-1, pixels, count)
                stacked[are_alike] = to_channels(to_training_units(values, dtype, white), channels)
        return torch.from_numpy(stacked.reshape(len(rows), height, width, channels))

    def preprocessing(self, channels: int, white: float | None) -> Preprocessing:
        """Each channel's mean and deviation, from one pass over the canvases."""
        chunks = math.ceil(len(self) * math.prod(self.size) * channels / _STATISTICS_CHUNK)
        batches = np.array_split(np.arange(len(self)), min(chunks, len(self)))
        # Made beforehand: small arrays kept among the large ones would stop the heap from reusing those.
        moments = np.empty((len(batches), 3, channels))
        for number, places in enumerate(batches):
            moments[number] = moments_of(self.stacked(places, channels, white))
        return pooled_preprocessing(moments, white)


def moments_of(pixels: Tensor) -> NDArray[np.float64]:
    """The count, mean and variance (3, channels) of those of the pixels (..., channels) that have data."""
    values = pixels.flatten(0, -2).T.contiguous().double()
    counts = values.shape[1] - values.isnan().sum(dim=1)
    means = values.nansum(dim=1) / counts.clamp(min=1)
    variances = values.sub_(means[:, None]).square_().nansum(dim=1) / counts.clamp(min=1)
    return torch.stack([counts, means, variances]).numpy()


def pooled_preprocessing(moments: NDArray[np.float64], white: float | None) -> Preprocessing:
    """From the moments (groups, 3, channels) of groups of pixels."""
    counts, means, variances = moments.swapaxes(0, 1)
    counts = counts + 1e-9  # a channel may have no data at all
    overall = np.average(means, axis=0, weights=counts)
    deviation = np.average(variances + (means - overall) ** 2, axis=0, weights=counts) ** 0.5
    deviation[deviation <= 1e-6 * abs(overall)] = white or 1.0  # a constant channel
    return Preprocessing(
        white=white,
        mean=tuple(overall.astype(np.float32).tolist()),
        deviation=tuple(deviation.astype(np.float32).tolist()),
    )
