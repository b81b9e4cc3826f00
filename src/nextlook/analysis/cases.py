"""From a user's data to the scenes that a model is measured on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from nextlook.core import seeds
from nextlook.core.geometry import as_grid
from nextlook.core.progress import quietly
from nextlook.core.scene import LazyPixels
from nextlook.data.cache import UNKNOWN, ImageCache
from nextlook.data.dataset import (
    UNSPLIT,
    Example,
    Splits,
    decode,
    evenly_spaced,
    known_by_index,
    other_fingerprints,
    split_name,
)
from nextlook.data.problems import UNREADABLE, Problem, warn_of
from nextlook.data.splitting import CALIBRATED, INHERITED, SPLITS, SplitRecord, known_groups
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.model.classifier import Case, Classifier
from nextlook.scenes.images import name_of
from nextlook.scenes.resample import resize

# By white, for a model that has no record of its images' types.
_USUAL_TYPES: dict[float | None, list[str]] = {
    255: ["uint8"],
    65535: ["uint16"],
    None: ["float32", "float64", "int16", "int32"],
}


@dataclass(frozen=True)
class Selection:
    """Some images of a split. An image's index in the split gives its seed."""

    split: str
    examples: list[Example]
    indices: list[int]
    seed: int

    @property
    def count(self) -> int:
        """Of images, readable or not."""
        return len(self.indices)

    def thinned(self, most: int | None) -> "Selection":
        return replace(self, indices=[self.indices[place] for place in evenly_spaced(self.count, most)])

    def cases(self, model: Classifier, expects_overlap: bool = False) -> Iterator[Case]:
        """Decodes the images one by one, and ends by warning of those skipped or known to the model."""
        if unknown := {example.label for example in self.examples} - set(model.classes):
            raise UsageError(
                f"The data has classes that the model lacks: {listed(sorted(unknown))}. "
                f"Leave those out, or name them as the model does: {listed(model.classes, 12)}."
            )
        return _cases(model, self, expects_overlap)


def select(model: Classifier, splits: Splits, split: str | None, limit: int | None, seed: int) -> Selection:
    """At most `limit` images of a split, which by default is the test images."""
    check_limit(limit)
    split, examples = _chosen_split(splits, split, model.splits)
    return Selection(split, examples, evenly_spaced(len(examples), limit), seeds.given_or_drawn(seed))


def canvases_of(model: Classifier, cases: Iterable[Case]) -> Tensor:
    """Whole scenes (cases, height, width, channels) as training has them: resized and normalised."""
    geometry, conform = as_grid(model.space, "A canvas"), model.config.preprocessing.conform
    resized = [
        conform(resize(case.scene, geometry.height, geometry.width), case.scene.dtype) for case in cases
    ]
    return model.agent.sensor.normalise(torch.from_numpy(np.stack(resized)).to(model.agent.device))


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise UsageError(f"The limit must be at least 1, not {limit}.")


def _chosen_split(splits: Splits, asked: str | None, record: SplitRecord) -> tuple[str, list[Example]]:
    """The data's own split of that name, or else its images in the split that the model recorded."""
    name = "test" if asked is None else split_name(asked) or asked
    everything = [example for examples in splits.values() for example in examples]
    if name == UNSPLIT:
        return name, everything
    if name in splits:
        return name, splits[name]
    if name not in SPLITS:
        raise UsageError(f"There is no split '{asked}'. Choose from: {', '.join((*SPLITS, UNSPLIT))}.")
    found = dict(enumerate(ImageCache(everything).fingerprints(quietly).tolist()))
    recorded = set(record[name].tolist())
    in_part = [everything[index] for index, image in found.items() if image in recorded]
    own = np.concatenate([record[each] for each in SPLITS if each in record])
    is_own_data = set(found.values()) - {UNKNOWN} == set(own.tolist())
    if in_part and (asked is not None or is_own_data):
        return name, in_part
    if asked is not None:
        raise UsageError(
            f"The data has no split '{asked}', nor the model's images of that split. Try '{UNSPLIT}'."
        )
    return ("validation", splits["validation"]) if "validation" in splits else (UNSPLIT, everything)


def _cases(model: Classifier, selection: Selection, expects_overlap: bool) -> Iterator[Case]:
    examples, indices = selection.examples, selection.indices
    class_index = {name: index for index, name in enumerate(model.classes)}
    known = [*[CALIBRATED] * (model.calibration is not None), "validation", "train", INHERITED]
    part_of = {image: part for part in known for image in model.splits.get(part, np.zeros(0)).tolist()}
    preprocessing = model.config.preprocessing
    types = model.config.types or _USUAL_TYPES.get(preprocessing.white, _USUAL_TYPES[None])
    overlap: Counter[str | None] = Counter()
    skipped: list[Problem] = []

    @cache
    def tiled() -> dict[int, int]:
        return dict(
            zip(
                indices, ImageCache(examples).survey(indices, quietly)[0]["fingerprint"].tolist(), strict=True
            )
        )

    for index, pixels in decode(examples, indices, skipped, keep_tiles=model.space.canvas is None):
        try:
            preprocessing.conform(np.zeros((1, 1, pixels.shape[2]), np.float32), pixels.dtype)
            model.space.check_size(pixels.shape[:2])
        except UnreadableImageError as error:
            skipped.append(Problem(name_of(examples[index].source, index), str(error)))
            continue
        example = examples[index]
        # A tiled file's fingerprint takes every tile, so it is kept in the cache.
        part = part_of.get(tiled()[index] if isinstance(pixels, LazyPixels) else example.identity(pixels))
        if part is None and not isinstance(pixels, LazyPixels):
            copies = other_fingerprints(pixels, types, preprocessing.white, preprocessing.channels)
            part = next(filter(None, map(part_of.get, copies)), None)
        part = "train" if part == INHERITED else part
        overlap[part] += 1
        yield Case(
            pixels,
            class_index[example.label],
            seeds.derive(selection.seed, index),
            index,
            [box for box, _ in example.boxes],
            part,
        )
    if not overlap:
        raise UsageError(f"None of the {len(indices)} images could be used: {listed(skipped, 1)}")
    warn_of(UNREADABLE, skipped)
    if not expects_overlap:
        warn_if_overlap_is_unknown(model, examples)
    if not expects_overlap and (overlap["train"] or overlap["validation"]):
        warn(
            f"The scored images overlap the model's own: of {overlap.total()}, it was trained on "
            f"{overlap['train']} and validated on {overlap['validation']}. The accuracy may be too high."
        )
    elif not expects_overlap and (
        groups := known_groups((examples[at].group for at in indices), model.splits)
    ):
        warn(
            "The model learned from groups of the same names, which may flatter it: "
            f"{listed(sorted(groups))}."
        )
    if not expects_overlap and overlap[CALIBRATED]:
        warn(f"The model was calibrated on {overlap[CALIBRATED]} of these images, so they cannot test that.")


def warn_if_overlap_is_unknown(model: Classifier, examples: list[Example]) -> None:
    """Images are told apart by their pixels, unless those change from one read to the next."""
    if not (known_by_index(examples) or model.config.known_by_index):
        return
    recorded = set(np.concatenate([*model.splits.values()]).tolist())
    if all(example.index_key in recorded for example in examples):
        warn(
            "This data set's pixels change from one read to the next, so overlap can be checked "
            "only by index. It has the labels of the model's own, in the same order, and is taken to be that."
        )
    else:
        whose = "This data set's" if known_by_index(examples) else "The training images'"
        warn(
            f"{whose} pixels change from one read to the next, so overlap cannot be checked. "
            "If the model was trained on any of these images, the result will flatter it."
        )
