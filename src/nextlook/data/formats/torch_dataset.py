"""A torch `Dataset` of (image, label) items, read lazily so that its own augmentation is drawn afresh.

The global generators of torch, NumPy and Python are seeded for each read and then put back, so a run still
repeats. Images are usually known by their pixels. Up to 256 items are read twice, and if any differs, the
items are known by their index instead.
"""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from nextlook.cache import key_of
from nextlook.core.seeds import derive
from nextlook.data.dataset import Example, class_name, evenly_spaced, fingerprint
from nextlook.data.formats.arrays import from_arrays
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.scenes.images import Deferred, open_scene

_PROBES = 256  # items that are read twice, to find whether their pixels change
_GLOBAL_GENERATORS = threading.RLock()  # and a data set need not be safe to read from two threads


@dataclass(frozen=True)
class Item(Deferred):
    dataset: Any = field(repr=False)
    index: int
    label: Any  # as the data set gave it
    seed: int = 0  # of its augmentation

    def read(self) -> Any:
        image, label = _item(self.dataset, self.index, self.seed)
        if label != self.label:
            raise UsageError(
                f"Item {self.index} of the data set had the label {self.label!r}, and now has {label!r}. "
                "An index must keep its label: leave shuffling and mixing out of the data set."
            )
        return image


def from_items(dataset: Any) -> list[Example]:
    """Its `classes`, if any, name integer labels. A list or an `IterableDataset` is held in memory."""
    if isinstance(dataset, IterableDataset | list | tuple):
        pairs = list(map(_as_pair, dataset))
        sources, labels = [image for image, _ in pairs], [label for _, label in pairs]
        again = islice(dataset, _PROBES if isinstance(dataset, IterableDataset) else 0)
        # A stream may come in another order, so each image is sought among all of them.
        new = {_content(image) for image, _ in again}
        varies = bool(new) and not new <= set(map(_content, sources))
    else:
        labels, contents, probed = [], dict[int, int | None](), set(evenly_spaced(len(dataset), _PROBES))
        for index in range(len(dataset)):
            image, label = _item(dataset, index, seed=0)
            labels.append(label)
            contents |= {index: _content(image)} if index in probed else {}
        varies = any(_content(_item(dataset, index, seed=1)[0]) != first for index, first in contents.items())
        sources = [Item(dataset, index, label) for index, label in enumerate(labels)]
    examples = from_arrays(sources, labels)
    names = {str(index): class_name(name) for index, name in enumerate(_classes_of(dataset))}
    if all(example.label in names for example in examples):
        examples = [replace(example, label=names[example.label]) for example in examples]
    if not varies:
        return examples
    whole = key_of([example.label for example in examples])
    return [replace(example, index_key=key_of(whole, index)) for index, example in enumerate(examples)]


def _classes_of(dataset: Any) -> list[Any]:
    """torch's wrappers, such as those of `random_split`, do not pass them on."""
    if hasattr(dataset, "classes") or not isinstance(dataset, Subset | ConcatDataset):
        return list(getattr(dataset, "classes", ()))
    first, *others = map(_classes_of, [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets)
    if any(each and first and each != first for each in others):
        raise UsageError(
            "The joined data sets differ in their `classes`, so a number would mean two. Give them the same."
        )
    return first if all(others) else []


def _item(dataset: Any, index: int, seed: int) -> tuple[Any, Any]:
    with _seeded(derive(seed, index)):
        return _as_pair(dataset[index])


def _as_pair(item: Any) -> tuple[Any, Any]:
    if not (isinstance(item, tuple | list) and len(item) == 2):
        raise UsageError(
            "Each item of the data set must be a pair (image, label). For arrays, pass (images, labels)."
        )
    return item[0], np.asarray(item[1]).tolist()


def _content(image: Any) -> int | None:
    try:
        return fingerprint(open_scene(image))
    except UnreadableImageError:  # which is reported when it is read in earnest
        return None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Augmentations draw from the global generators. Seeding those keeps a run repeatable, and resumable."""
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices=[]):
        states = random.getstate(), np.random.get_state()
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
