"""What one model did on each image under one policy, and the folder that keeps such records."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.files import save

_VERSION = 3  # part of every key, so a release that changes the record measures again


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    indices: NDArray[np.int64]  # (images,), in their split
    labels: NDArray[np.int64]  # (images,), among the model's classes
    predictions: NDArray[np.int64]  # (images, steps)
    positions: NDArray[np.int64]  # (images, steps, axes)
    area: NDArray[np.float64]  # (steps,), the mean
    # (images, steps, 2), each gain map's greatest value and its number of peaks; NaN where there was no map.
    peaks: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0, 2), np.float32))
    pixels_read: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # (steps,), the mean
    found: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))  # for each image with boxes
    # (images, classes), log-odds after the last glimpse, unless the classes are too many.
    scores: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    groups: NDArray[np.int64] = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # (images,), if any has one
    seconds: float = 0.0  # in the loop
    collapse: str = ""  # the warning, if any

    @property
    def is_right(self) -> NDArray[np.bool_]:
        """(images, steps)"""
        return self.predictions == self.labels[:, None]


def joined(folds: Sequence[Outcomes]) -> Outcomes:
    """As one model's. A fold whose layout has fewer steps keeps its last."""
    steps = np.arange(max(len(fold.area) for fold in folds))

    def each(name: str, axis: int | None = None) -> list[NDArray[Any]]:
        arrays = [getattr(fold, name) for fold in folds]
        return arrays if axis is None else [array.take(steps, axis, mode="clip") for array in arrays]

    values: dict[str, Any] = {
        name: np.concatenate(each(name)) for name in ("indices", "labels", "found", "scores", "groups")
    }
    values |= {name: np.concatenate(each(name, 1)) for name in ("predictions", "positions", "peaks")}
    images = [len(fold.labels) for fold in folds]
    values |= {name: np.average(each(name, 0), 0, images) for name in ("area", "pixels_read")}
    return Outcomes(**values, seconds=sum(fold.seconds for fold in folds))


def digest(*parts: object) -> str:
    hashed = blake2b(digest_size=16)
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else repr(part).encode())
    return hashed.hexdigest()


@dataclass(frozen=True)
class ScoreCache:
    """Outcomes on disk, under a digest of all that they depend on."""

    folder: Path

    def get(self, key: tuple[object, ...], measure: Callable[[], Outcomes]) -> Outcomes:
        path = self.folder / f"{digest(_VERSION, *key)}.npz"
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return Outcomes(**{name: each if each.ndim else each.item() for name, each in arrays.items()})
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            pass
        outcomes, file = measure(), io.BytesIO()
        np.savez_compressed(file, **vars(outcomes))
        save(path, file.getvalue())
        return outcomes
