"""Arrays in memory or in an `.npz` file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nextlook.data.dataset import UNSPLIT, Example, Splits, class_name, split_among
from nextlook.errors import FetchError, UsageError, listed
from nextlook.remote.urls import is_url, located

_NPZ_WORDS = {"images": "labels", "x": "y", "X": "y"}


def from_arrays(images: Any, labels: Any) -> list[Example]:
    """N images, stacked or in a list, and their N labels."""
    if isinstance(images, np.ndarray | torch.Tensor):
        _check_stack(images)
    labels = np.asarray(labels.cpu() if isinstance(labels, torch.Tensor) else labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise UsageError(
            f"The labels have shape {labels.shape}. Give one class, a name or a number, an image."
        )
    if len(images) != len(labels):
        raise UsageError(f"There are {len(images)} images but {len(labels)} labels. Give one label an image.")
    values = labels.tolist()
    if missing := [index for index, label in enumerate(values) if label is None or label != label]:
        raise UsageError(f"The labels at {listed(missing)} are missing. Leave those images out.")
    images = (
        [located(each) if is_url(each) else each for each in images]
        if isinstance(images, list | tuple)
        else images
    )
    return [Example(image, class_name(label)) for image, label in zip(images, values, strict=True)]


def read_npz(path: Path) -> Splits:
    """`images` and `labels`, or `x` and `y`, alone or with a split: `x_train`, `test_images`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except FetchError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UsageError(
            f"{path} is damaged, or holds Python objects. Save plain arrays with numpy.savez."
        ) from None
    splits: Splits = {}
    for key, images in arrays.items():
        words = key.split("_")
        label_key = "_".join(_NPZ_WORDS.get(word, word) for word in words)
        name = UNSPLIT if len(words) == 1 else split_among(words)
        if name and label_key != key and label_key in arrays:
            splits[name] = from_arrays(images, arrays[label_key])
    if not splits:
        raise UsageError(f"{path} holds {listed(arrays)}. Name the arrays 'images' and 'labels'.")
    return splits


def _check_stack(images: Any) -> None:
    shape = tuple(images.shape)
    if len(shape) not in (3, 4):
        raise UsageError(f"The images have shape {shape}. Reshape them to N × height × width [× channels].")
    if isinstance(images, np.ndarray) and len(shape) == 4 and _has_bands_first(*shape[1:]):
        raise UsageError(
            f"The images have shape {shape}, which looks like channels first. Use numpy.moveaxis(images, 1, "
            "-1), or if the channels are last, pass list(images)."
        )


def _has_bands_first(first: int, middle: int, last: int) -> bool:
    return last > 4 and (first in (1, 3) or first != middle == last or 2 * first <= min(middle, last))
