"""Which images fit the temperatures, the stop rule and the label sets. No image serves two of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis import guarantees
from nextlook.analysis.cases import select, warn_if_overlap_is_unknown
from nextlook.core.progress import quietly
from nextlook.data.cache import UNKNOWN, ImageCache
from nextlook.data.dataset import Example, Splits
from nextlook.data.splitting import shuffled
from nextlook.errors import UsageError, warn
from nextlook.model.classifier import Classifier

_FEWEST_FOR_TEMPERATURES = 30
_MOST_FOR_TEMPERATURES = 5_000

Images = NDArray[np.int64]  # fingerprints


@dataclass(frozen=True)
class Pool:
    """Distinct images, in an order that depends only on their content and the seed."""

    examples: list[Example]
    index_of: dict[int, int]  # by fingerprint
    validation: Images  # those that the model was validated on
    fresh: Images  # those that had no say in the model


def find_pool(model: Classifier, splits: Splits, split: str | None, seed: int) -> Pool:
    """Without a split, test images are left alone, so that they can still judge the result."""
    record = model.splits
    if split is None:
        offered = [example for name, examples in splits.items() if name != "test" for example in examples]
    else:
        offered = select(model, splits, split, None, seed).examples
    warn_if_overlap_is_unknown(model, offered)
    is_offered = set(map(id, offered))
    others = [
        example for examples in splits.values() for example in examples if id(example) not in is_offered
    ]
    examples = offered + others
    found = ImageCache(examples).fingerprints(quietly)
    index_of = {image: index for index, image in reversed(list(enumerate(found.tolist())))}
    used = np.concatenate([record[name] for name in ["train", "validation"] + ["test"] * (split is None)])
    unseen = np.setdiff1d(found[: len(offered)], np.append(used, UNKNOWN))
    if unreadable := int((found[: len(offered)] == UNKNOWN).sum()):
        warn(f"{unreadable:,} unreadable image(s) are left out. `nextlook check` lists them.")
    validation = np.intersect1d(found, record["validation"])
    groups = {image: examples[index].group for image, index in index_of.items()}
    fresh = _one_of_each_group(shuffled(unseen, seed), groups, used)
    return Pool(examples, index_of, shuffled(validation, seed)[:_MOST_FOR_TEMPERATURES], fresh)


def _one_of_each_group(images: Images, groups: dict[int, str | None], used: Images) -> Images:
    """A group's images are alike, so they are no more evidence than one, and none if the model knows it."""
    met, kept = {groups.get(image) for image in used.tolist()}, []
    for image in images.tolist():
        if not groups[image] or groups[image] not in met:
            kept.append(image)
            met.add(groups[image])
    if len(kept) < len(images):
        warn(
            f"One image counts from each group that the model has not seen: {len(kept):,} of {len(images):,}."
        )
    return np.array(kept, dtype=np.int64)


def share_out(
    validation: Images, fresh: Images, max_loss: float | None, confidence: float, coverage: float | None
) -> tuple[Images, Images, Images]:
    """The images for the temperatures, for the stop rule, and for the label sets."""
    for_loss = 0 if max_loss is None else guarantees.images_for_loss(max_loss, confidence)
    for_sets = 0 if coverage is None else guarantees.images_for_coverage(coverage)
    lacks_validation = len(validation) < _FEWEST_FOR_TEMPERATURES
    needs = {
        "the temperatures": _FEWEST_FOR_TEMPERATURES * lacks_validation,
        f"a loss of {max_loss} at a confidence of {confidence}": for_loss,
        f"a coverage of {coverage}": for_sets,
    }
    if (spare := len(fresh) - sum(needs.values())) < 0:
        wants = " and ".join(f"{count:,} for {purpose}" for purpose, count in needs.items() if count)
        raise UsageError(
            f"Calibrating needs at least {sum(needs.values()):,} images that the model was not trained, "
            f"validated or tested on ({wants}), and there are {len(fresh):,}. "
            "Add labelled images, choose a --split, or promise less."
        )
    if lacks_validation:
        count = min(max(_FEWEST_FOR_TEMPERATURES, len(fresh) // 5), _FEWEST_FOR_TEMPERATURES + spare)
        validation, fresh = np.split(fresh, [min(count, _MOST_FOR_TEMPERATURES)])
    if coverage is None:
        return validation, fresh, fresh[:0]
    # The stop rule gains more from each further image than the sets do.
    count = len(fresh) if max_loss is None else min(max(for_sets, len(fresh) // 4), len(fresh) - for_loss)
    return validation, fresh[count:], fresh[:count]
