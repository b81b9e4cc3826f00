"""Which images fit the temperatures, the stop rule and the label sets. No image serves two of them."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis import guarantees
from nextlook.analysis.cases import select, warn_if_overlap_is_unknown
from nextlook.analysis.promises import Promises
from nextlook.core.seeds import derive
from nextlook.data.catalog import UNKNOWN, Catalog
from nextlook.data.dataset import Example, Splits
from nextlook.data.splitting import (
    CALIBRATED,
    FEWEST_FOR_CALIBRATION,
    INHERITED,
    SplitRecord,
    known_groups,
    shuffled,
)
from nextlook.errors import UsageError, warn
from nextlook.model.classifier import Classifier
from nextlook.portable.grid import splitmix

_FEWEST_FOR_TEMPERATURES = 30
_MOST_FOR_SETS_BESIDE_RECALL = 1_000
_MOST_FOR_TEMPERATURES = 5_000

Images = NDArray[np.int64]  # fingerprints


class Shares(NamedTuple):
    temperatures: Images
    rule: Images
    of_class: Images  # for the recall, from the stop rule's groups
    sets: Images


@dataclass(frozen=True)
class Pool:
    """Distinct images, in an order that depends only on their content and the seed."""

    examples: list[Example]
    index_of: dict[int, int]  # by fingerprint
    validation: Images  # those that the model was validated on
    fresh: Images  # those that had no say in the model
    drawn: Images  # those of them that are a fair sample of what the promises count
    watched: dict[int, int]  # such a sample of the watched class, each by the fresh image of its group
    largest_group: int
    advice: str  # if there are too few

    def among(self, images: Images) -> "Pool":
        kept = set(images.tolist())
        validation, fresh = (each[np.isin(each, images)] for each in (self.validation, self.fresh))
        watched = {image: mate for image, mate in self.watched.items() if {image, mate} <= kept}
        return replace(self, validation=validation, fresh=fresh, watched=watched)

    def shared_out(self, promises: Promises) -> Shares:
        """Each part takes a run of the groups, so that what is left is still a fair sample."""
        first = share_out(self.validation, self.fresh, promises, self.advice)[0]
        rest = self.fresh[~np.isin(self.fresh, first)]
        _, for_rule, for_sets = share_out(first, rest[np.isin(rest, self.drawn)], promises, self.advice)
        after_sets = rest[np.flatnonzero(np.isin(rest, for_sets)).max(initial=-1) + 1 :]
        return Shares(first, for_rule, np.array(for_recall(self, after_sets, promises), np.int64), for_sets)


def find_pool(
    model: Classifier,
    splits: Splits,
    split: str | None,
    seed: int,
    watched: str | None = None,
    *,
    whole_groups: bool = False,
    per_group: bool = False,
) -> Pool:
    """Without a split, test images are left alone, so that they can still judge the result.

    Of each group that the model does not know, one image is fresh, or with `whole_groups` all are.
    """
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
    found = Catalog(examples).fingerprints()
    index_of = {image: index for index, image in reversed(list(enumerate(found.tolist())))}
    parts = ["train", "validation", INHERITED] + ["test"] * (split is None)
    used = np.concatenate([record[name] for name in parts if name in record])
    unseen = np.setdiff1d(found[: len(offered)], np.append(used, UNKNOWN))
    if unreadable := int((found[: len(offered)] == UNKNOWN).sum()):
        warn(f"{unreadable:,} unreadable image(s) are left out. `nextlook check` lists them.")
    validation = np.intersect1d(found, record["validation"])
    groups = {image: examples[index].group for image, index in index_of.items()}
    fresh = _one_of_each_group(unseen := shuffled(unseen, seed), groups, used, record, whole_groups)
    fresh = shuffled(fresh, derive(seed, 0)) if any(groups.values()) else fresh  # or large groups would lead
    keys = {image: groups[image] or image for image in unseen.tolist()}
    of_class = {image: key for image, key in keys.items() if examples[index_of[image]].label == watched}
    (drawn, largest), (with_class, _) = (
        drawn_by_size(fresh, keys, Counter(some.values()), seed, per_group) for some in (keys, of_class)
    )
    mate_of = {key: image for image, key in of_class.items()}
    mates = {image: mate_of[keys[image]] for image in with_class.tolist()}
    advice = "Add labelled images, choose a --split, or promise less."
    if not len(record["calibration"]) and split is None:
        advice = (
            f"`train` set none aside, as it does only from {FEWEST_FOR_CALIBRATION:,} distinct training "
            "images. Give new labelled images, or use --split test, after which `eval` needs new ones."
        )
    if len(drawn) < len(fresh) or len(mates) < len({*of_class.values()} & {*map(keys.get, fresh.tolist())}):
        advice = (
            f"The groups differ in size, up to {largest:,} images, and a small one says little about scenes "
            "in general. Add images, promise less, or add --per-group to count each group once."
        )
    validation = shuffled(validation, seed)[:_MOST_FOR_TEMPERATURES]
    return Pool(examples, index_of, validation, fresh, drawn, mates, largest, advice)


def drawn_by_size(
    images: Images, keys: dict[int, str | int], sizes: Counter[str | int], seed: int, per_group: bool
) -> tuple[Images, int]:
    """Of one image from each group, a sample in which every scene is as likely; and the largest group's size.

    It is rejection sampling: a group is kept with a chance of its size over the largest. Those that are kept
    are independent draws of scenes, so every bound for images without groups holds as it is.
    """
    own = np.array([sizes[keys[image]] for image in images.tolist()], np.int64)
    largest, luck = int(own.max(initial=1)), splitmix(derive(seed, 1), images) / 2.0**64
    return images[own > (0 if per_group else luck * largest)], largest


def with_images(model: Classifier, images: Images, adds: bool) -> Classifier:
    """With a record of those that calibrated it. It `adds` them if the labels' or the counts' still count."""
    earlier = model.splits.get(CALIBRATED, images) if adds else images
    return replace(model, splits=model.splits | {CALIBRATED: np.union1d(earlier, images)})


def _one_of_each_group(
    images: Images, groups: dict[int, str | None], used: Images, record: SplitRecord, keeps_all: bool
) -> Images:
    """A group's images are alike, so they are no more evidence than one, and none if the model knows it."""
    met, kept = {groups.get(image) for image in used.tolist()} | known_groups(groups.values(), record), []
    for image in images.tolist():
        if not groups[image] or groups[image] not in met:
            kept.append(image)
            met.add(None if keeps_all else groups[image])
    if len(kept) < len(images):
        counting = "Images count only" if keeps_all else "One image counts"
        warn(
            f"{counting} from each group whose name the model has not seen: {len(kept):,} of {len(images):,}."
        )
    return np.array(kept, dtype=np.int64)


def share_out(
    validation: Images, fresh: Images, promises: Promises, advice: str = ""
) -> tuple[Images, Images, Images]:
    """The images for the temperatures, for the stop rule and the recall, and for the label sets."""
    max_loss, confidence, coverage = promises.max_loss, promises.confidence, promises.coverage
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
            f"validated or tested on ({wants}), and there are {len(fresh):,}. {advice}"
        )
    # A recall gains more from each further image than the rest do, and a stop rule more than the sets.
    if lacks_validation:
        count = max(_FEWEST_FOR_TEMPERATURES, len(fresh) // (20 if promises.recall else 5))
        count = min(count, _FEWEST_FOR_TEMPERATURES + spare, _MOST_FOR_TEMPERATURES)
        validation, fresh = np.split(fresh, [count])
    if coverage is None:
        return validation, fresh, fresh[:0]
    count = len(fresh) if max_loss is None else len(fresh) // 4
    count = min(len(fresh) // 10, _MOST_FOR_SETS_BESIDE_RECALL) if promises.recall else count
    count = min(max(for_sets, count), len(fresh) - for_loss)
    return validation, fresh[count:], fresh[:count]


def for_recall(pool: Pool, images: Images, promises: Promises) -> list[int]:
    """Those of the watched class, among the stop rule's images or from their groups."""
    found = [pool.watched[image] for image in images.tolist() if image in pool.watched]
    needed = (
        0 if promises.recall is None else guarantees.images_for_loss(1 - promises.recall, promises.confidence)
    )
    if len(found) < needed:
        spent = len(pool.watched) - len(found)
        raise UsageError(
            f"A recall of {promises.recall} at a confidence of {promises.confidence} needs at least "
            f"{needed:,} images of '{promises.watched}' that the model was not trained, validated or tested "
            "on, and there are "
            f"{len(found):,}{f', beside {spent:,} for the temperatures or the sets' * bool(spent)}. "
            f"{pool.advice}"
        )
    return found
