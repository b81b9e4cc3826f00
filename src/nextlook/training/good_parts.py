"""A run that learns from good scenes alone: which are held out for its threshold, and what that promises."""

import math
from dataclasses import replace

import numpy as np

from nextlook.core.calibration import Calibration
from nextlook.core.space import Ints
from nextlook.data.splitting import INHERITED, SplitRecord, bundles_of, known_groups, shuffled
from nextlook.errors import UsageError, warn
from nextlook.methods.zoom.normal.threshold import groups_needed, promised_rate
from nextlook.training.images import Images
from nextlook.training.partition import Partition

_SHARE, _PLENTY = 0.2, 100  # of the good scenes, and their number, held out where fewer would do
_FEW = 16  # scenes or groups, under which training needs more than half of them


def with_held_out(partition: Partition, good: str, rate: float, seed: int, known: SplitRecord) -> Partition:
    """Its validation split is good scenes that shaped no model, in whole groups, and without copies."""
    given, images, examples = partition.members, partition.fingerprints, partition.examples
    offered = [place for place in given["validation"].tolist() if examples[place].label == good]
    pool = np.array([*given["train"].tolist(), *offered], np.int64)
    groups = [examples[place].group for place in pool]
    bundles = bundles_of(images[pool].tolist(), groups, shuffled(np.unique(images[pool]), seed).tolist())
    first = {*images[offered].tolist(), *known.get("validation", pool[:0]).tolist()}
    old = known_groups(groups, known)
    barred = {image for name in ("train", INHERITED) for image in known.get(name, pool[:0]).tolist()} | {
        int(images[place])
        for place, group in zip(pool, groups, strict=True)
        if examples[place].label != good or (group in old and images[place] not in first)
    }
    free = sorted((each for each in bundles if barred.isdisjoint(each)), key=first.isdisjoint)
    wanted = max(groups_needed(rate), min(round(_SHARE * len(bundles)), _PLENTY))
    most = len(bundles) // 2 if len(bundles) >= _FEW else math.ceil((len(bundles) - 1) / 4)
    most = max(most, min(len(bundles) - 1, sum(not first.isdisjoint(each) for each in free)))
    if not (taken := free[: min(wanted, most)]):
        raise UsageError(
            f"The threshold is set on '{good}' scenes, or groups of them, that the model has not learned "
            "from, and the data has none to spare. Add some. With --from, give the earlier good scenes again."
        )
    held = pool[np.isin(images[pool], [image for bundle in taken for image in bundle])]
    members = {
        "train": given["train"][~np.isin(images[given["train"]], images[held])],
        "validation": held[np.unique(images[held], return_index=True)[1]],
    }
    return replace(partition, members=given | members)


def promise_of(train: Images, held_out: Images, rate: float, steps: int) -> Calibration:
    """What holds once the threshold is set."""
    counts = np.bincount(held_out.groups)
    sizes: Ints = np.concatenate([each.canvases.sizes(np.arange(len(each))) for each in (train, held_out)])
    promised, what = promised_rate(rate, len(counts)), "groups" if counts.max() > 1 else "scenes"
    if promised > rate:
        warn(
            f"To promise {100 * rate:g}% false alarms takes {2 * groups_needed(rate):,} good {what}, half of "
            f"which are held out. With {len(counts):,} held out, the promise is {100 * promised:.3g}%. The "
            f"threshold still aims at {100 * rate:g}%."
        )
    return Calibration(
        temperatures=(1,) * steps,
        false_alarms=promised,
        images=(0, 0, len(held_out)),
        per="group" if counts.max() > 1 else "scene",
        largest_group=int(counts.max()),
        smallest=tuple(sizes.min(axis=0).tolist()),
        largest=tuple(sizes.max(axis=0).tolist()),
    )


def summary_of(promise: Calibration, good: str, defective: int) -> list[str]:
    shown = f", and from {defective:,} defective one(s)" * bool(defective)
    whose = "a new group's good scenes" if promise.per == "group" else "new good scenes"
    rate = f"{100 * (promise.false_alarms or 0):.3g}%"
    return [
        f"It learns what is normal from the '{good}' scenes{shown}. Anything else is an anomaly.",
        f"The validation scenes set its threshold: on average, at most {rate} of {whose} raise a false "
        "alarm. --false-alarms asks for another rate.",
    ]
