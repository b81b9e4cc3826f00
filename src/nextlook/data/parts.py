"""Which image goes to training, validation, calibration or test."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from nextlook.core.seeds import splitmix

PARTS = ("train", "validation", "calibration", "test")

Parts = dict[str, NDArray[np.int64]]  # a part's name to its images' fingerprints

# For each part that can be set aside: its share of the images, and the most that it takes.
_SHARES = {"validation": (0.1, 2_000), "test": (0.15, 10_000), "calibration": (0.05, 2_000)}
_FEWEST_FOR_CALIBRATION = 2_000  # with fewer images, the part would be too small to guarantee anything
_FEWEST_LEFT_TO_TRAIN = 2  # a class


def set_aside(
    fingerprints: NDArray[np.int64], labels: Sequence[str], wanted: Collection[str], seed: int
) -> Parts:
    """Split images, class by class, into "train" and the `wanted` parts.

    The outcome depends on content and seed alone, not on order. Copies of an image stay together.
    """
    label_of: dict[int, str] = {}
    for image, label in zip(fingerprints.tolist(), labels, strict=True):
        label_of[image] = min(label, label_of.get(image, label))
    shares = {
        name: min(share, most / len(label_of))
        for name, (share, most) in _SHARES.items()
        if name in wanted and (name != "calibration" or len(label_of) >= _FEWEST_FOR_CALIBRATION)
    }
    by_class: dict[str, list[int]] = {}
    for image in shuffled(np.array(sorted(label_of)), seed).tolist():
        by_class.setdefault(label_of[image], []).append(image)
    parts: dict[str, list[int]] = {name: [] for name in ("train", *wanted)}
    for images in by_class.values():
        total = len(images)
        for name, share in shares.items():
            count = min(max(1, round(share * total)), max(0, len(images) - _FEWEST_LEFT_TO_TRAIN))
            parts[name] += images[:count]
            del images[:count]
        parts["train"] += images
    return {name: np.array(sorted(images), dtype=np.int64) for name, images in parts.items()}


def shuffled(values: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Non-negative `values` in an order that depends on nothing but them and the seed."""
    return values[np.argsort(splitmix(seed, values), kind="stable")]
