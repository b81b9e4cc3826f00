"""Which image goes to training, validation, calibration or test."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nextlook.cache import key_of
from nextlook.data.dataset import UNSPLIT, Splits
from nextlook.portable.grid import splitmix

SPLITS = ("train", "validation", "calibration", "test")
CALIBRATED = "calibrated"  # recorded beside those: the images that `calibrate` used, from wherever
INHERITED = "inherited"  # and those, not in its own data, that shaped the model that it started from
GROUPS = "groups"  # and not images, but the keys of the groups, and the cut scenes, that shaped the model

SplitRecord = dict[str, NDArray[np.int64]]  # a part's name to its images' fingerprints

# For each part that can be set aside: its share of the images, and the most that it takes.
_SHARES = {"validation": (0.1, 2_000), "test": (0.15, 10_000), "calibration": (0.05, 2_000)}
FEWEST_FOR_CALIBRATION = 2_000  # with fewer images, the part would be too small to guarantee anything
_FEWEST_LEFT_TO_TRAIN = 2  # a class
_ENOUGH_THINGS, _MOST_OF_FEW = 20, 0.2  # validation wants that many of a class, but takes at most that share


def set_aside(
    fingerprints: NDArray[np.int64],
    labels: Sequence[str],
    wanted: Collection[str],
    seed: int,
    groups: Sequence[str | None] = (),
    known: SplitRecord | None = None,
    contents: Sequence[Counter[str]] | None = None,
) -> SplitRecord:
    """Split images, class by class, into "train" and the `wanted` parts.

    The outcome depends on content and seed alone, not on order. Copies of an image stay together, and so
    does a group. Whatever an earlier model has `known` stays in the part where that had it.
    With several labels a scene, its `contents` count in place of its label: how many of each class it holds.
    """
    label_of = _labels_by_image(fingerprints, labels)
    order = shuffled(np.array(sorted(label_of)), seed).tolist()
    bundles = _bundles(fingerprints.tolist(), groups, order) if any(groups) else [[each] for each in order]
    # Where a bundle was in several parts, the one that had the most say in the model wins.
    says, kept, new = (INHERITED, *SPLITS), dict[str, list[int]](), []
    was = {image: rank for rank in reversed(range(len(says))) for image in (known or {}).get(says[rank], ())}
    if old := known_groups(groups, known or {}):  # a new image of an old group must not test the model
        was = {
            image: 0 for image, group in zip(fingerprints.tolist(), groups, strict=True) if group in old
        } | was
    for bundle in bundles:
        if ranks := [was[image] for image in bundle if image in was]:
            kept.setdefault(name if (name := says[min(ranks)]) in wanted else "train", []).extend(bundle)
        else:
            new.append(bundle)
    label_of = {image: label_of[image] for bundle in new for image in bundle}
    shares = {
        name: min(share, most / max(1, len(label_of)))
        for name, (share, most) in _SHARES.items()
        if name in wanted and (name != "calibration" or len(label_of) >= FEWEST_FOR_CALIBRATION)
    }
    if contents is not None:
        held = dict(zip(fingerprints.tolist(), contents, strict=True))
        parts = _by_bundles(new, held, shares, are_things=True)
    elif any(groups):
        parts = _by_bundles(new, {image: Counter([label]) for image, label in label_of.items()}, shares)
    else:
        parts = _by_images([*label_of], label_of, shares)
    return {
        name: np.array(sorted(parts.get(name, []) + kept.get(name, [])), dtype=np.int64)
        for name in ("train", *wanted)
    }


def group_keys(groups: Iterable[str | None]) -> NDArray[np.int64]:
    return np.array([key_of(group) for group in set(groups) if group], np.int64)


def known_groups(groups: Iterable[str | None], record: SplitRecord) -> set[str]:
    """Those of these names that were among a model's training or validation images."""
    keys = set(record[GROUPS].tolist()) if GROUPS in record else set()
    return {group for group in set(groups) if group and key_of(group) in keys}


def folds_of(
    fingerprints: NDArray[np.int64],
    labels: Sequence[str],
    groups: Sequence[str | None],
    count: int,
    seed: int,
) -> NDArray[np.int64]:
    """Each image's fold. The classes are spread evenly, and copies and groups stay together."""
    label_of, fold_of = _labels_by_image(fingerprints, labels), dict[int, int]()
    bundles = _bundles(fingerprints.tolist(), groups, shuffled(np.array(sorted(label_of)), seed).tolist())
    totals, held = Counter(label_of.values()), [Counter[str]() for _ in range(count)]
    for bundle in sorted(bundles, key=len, reverse=True):
        counts = Counter(map(label_of.__getitem__, bundle))
        crowding = [
            (sum(counts[label] * has[label] / totals[label] ** 2 for label in counts), has.total())
            for has in held
        ]
        held[fold := crowding.index(min(crowding))].update(counts)
        fold_of |= dict.fromkeys(bundle, fold)
    return np.array([fold_of[image] for image in fingerprints.tolist()])


def _labels_by_image(fingerprints: NDArray[np.int64], labels: Sequence[str]) -> dict[int, str]:
    label_of: dict[int, str] = {}
    for image, label in zip(fingerprints.tolist(), labels, strict=True):
        label_of[image] = min(label, label_of.get(image, label))
    return label_of


def shuffled(values: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Non-negative `values` in an order that depends on nothing but them and the seed."""
    return values[np.argsort(splitmix(seed, values), kind="stable")]


def straddling_groups(splits: Splits) -> dict[str, list[str]]:
    """The groups that the data itself puts in several splits, with those."""
    found: dict[str, set[str]] = {}
    for name, examples in splits.items():
        for group in filter(None, {example.group for example in examples}):
            found.setdefault(group, set()).add("train" if name == UNSPLIT else name)
    return {group: sorted(names) for group, names in sorted(found.items()) if len(names) > 1}


def _by_images(
    order: list[int], label_of: Mapping[int, str], shares: Mapping[str, float]
) -> dict[str, list[int]]:
    by_class: dict[str, list[int]] = {}
    for image in order:
        by_class.setdefault(label_of[image], []).append(image)
    parts: dict[str, list[int]] = {name: [] for name in ("train", *shares)}
    for images in by_class.values():
        total = len(images)
        for name, share in shares.items():
            count = min(max(1, round(share * total)), max(0, len(images) - _FEWEST_LEFT_TO_TRAIN))
            parts[name] += images[:count]
            del images[:count]
        parts["train"] += images
    return parts


def _bundles(images: list[int], groups: Sequence[str | None], order: list[int]) -> list[list[int]]:
    """The images that must stay together: a group, and any group that shares a copy with it."""
    from scipy.cluster.hierarchy import DisjointSet  # which is slow to import

    joined, first_of = DisjointSet(order), dict[str, int]()
    for image, group in zip(images, groups, strict=True):
        if group:
            joined.merge(image, first_of.setdefault(group, image))
    # Each stands at its least image's place in the order, so a large one is no likelier to come first.
    place = {image: number for number, image in enumerate(order)}
    bundles = [sorted(bundle, key=place.__getitem__) for bundle in joined.subsets()]
    return sorted(bundles, key=lambda bundle: place[min(bundle)])


def _by_bundles(
    bundles: list[list[int]],
    contents: Mapping[int, Counter[str]],
    shares: Mapping[str, float],
    are_things: bool = False,
) -> dict[str, list[int]]:
    """A part takes each bundle that brings its classes nearer to their shares, and then any that it lacks.

    If the contents `are_things`, of which one image may hold nearly all, training keeps half of each class.
    """
    free = {
        place: Counter(chain.from_iterable(contents[image].elements() for image in bundle))
        for place, bundle in enumerate(bundles)
    }
    totals = Counter(chain.from_iterable(counts.elements() for counts in free.values()))
    left, parts = totals.copy(), {name: list[int]() for name in shares}
    kept = {label: max(_FEWEST_LEFT_TO_TRAIN, are_things * total / 2) for label, total in totals.items()}
    for number, (name, share) in enumerate(shares.items()):
        has: Counter[str] = Counter()
        enough = _ENOUGH_THINGS * (are_things and name == "validation")
        due = {
            label: max(share * total, min(enough, _MOST_OF_FEW * total)) for label, total in totals.items()
        }
        smallest_first = sorted(free, key=lambda place: free[place].total())
        for place, fills_gaps in [
            *((each, False) for each in free),
            *((each, True) for each in smallest_first),
        ]:
            counts = free.get(place)
            if not counts or any(left[label] - counts[label] < kept[label] for label in counts):
                continue
            if parts[name] and len(free) <= len(shares) - number:  # one for each later part, and training
                break
            wants = {label: due[label] - has[label] for label in counts}
            nearer = sum(
                (abs(want) - abs(want - counts[label])) / totals[label] for label, want in wants.items()
            )
            if nearer > 0 or (fills_gaps and not all(has[label] for label in counts)):
                parts[name] += bundles[place]
                has.update(counts)
                left.subtract(free.pop(place))
    return {**parts, "train": [image for place in free for image in bundles[place]]}
