"""Which of a data set's images a run trains on, validates on, and leaves alone."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from nextlook.core.space import Ints
from nextlook.data.catalog import UNKNOWN
from nextlook.data.dataset import UNSPLIT, Example, Splits, strangers
from nextlook.data.splitting import (
    GROUPS,
    INHERITED,
    SPLITS,
    SplitRecord,
    group_keys,
    set_aside,
    shuffled,
    straddling_groups,
)
from nextlook.errors import UsageError, listed
from nextlook.recipe import Sampling
from nextlook.scenes.areas import Area

_LEADING = 16  # validation images, shared among the classes


@dataclass(frozen=True)
class Partition:
    examples: list[Example]
    fingerprints: Ints  # (examples,)
    members: dict[str, Ints]  # each split's places among the examples
    wants_test: bool  # because the data has no splits of its own

    @classmethod
    def of(
        cls,
        given: Splits,
        fingerprints: Ints,
        sampling: Sampling,
        known: SplitRecord,
        *,
        several: bool,
        partial: bool,
        sets_aside: bool = True,
    ) -> "Partition":
        """Keep the given splits, and take the missing ones out of the training images.

        Each is sorted by content, so that renaming or reordering files changes nothing. Data that is
        `partial` gets no test split, since a find that was not boxed could not be judged there.
        """
        examples = [example for some in given.values() for example in some]
        members, start, images = {}, 0, fingerprints.tolist()
        for name, some in given.items():
            readable = (place for place in range(start, start + len(some)) if images[place] != UNKNOWN)
            members[name] = np.array(
                sorted(readable, key=lambda at: (images[at], examples[at].label)), np.int64
            )
            start += len(some)
        if not len(pool := members["train"]):
            raise UsageError("None of the training images can be read. `nextlook check` lists their faults.")
        if not sets_aside:
            return cls(examples, fingerprints, {name: members.get(name, pool[:0]) for name in SPLITS}, False)
        wanted = ({"validation", "calibration"} if sampling.calibration else {"validation"}) - set(given)
        if wants_test := len(given) == 1 and not (several and partial):
            wanted.add("test")
        made = _set_aside([examples[at] for at in pool], fingerprints[pool], wanted, sampling, known, several)
        members |= {name: pool[np.isin(fingerprints[pool], part)] for name, part in made.items()}
        return cls(examples, fingerprints, {name: members.get(name, pool[:0]) for name in SPLITS}, wants_test)

    @property
    def used(self) -> Ints:
        """The places of the images that shape the model."""
        return np.concatenate([self.members["train"], self.members["validation"]])

    def examples_at(self, places: Ints) -> list[Example]:
        return [self.examples[place] for place in places.tolist()]

    def validation_order(self, seed: int, *, rare_first: bool) -> Ints:
        """A short validation scores only the first few images, which must hold the rare classes too."""
        places = self.members["validation"][shuffled(np.arange(len(self.members["validation"])), seed)]
        if not rare_first:
            return places
        held, met, is_late = [each.names or [""] for each in self.examples_at(places)], Counter[str](), []
        each = max(1, _LEADING // len({name for names in held for name in names} or {""}))
        for names in held:
            met.update(names)
            is_late.append(min(met[name] for name in names) > each)
        return places[np.argsort(is_late, kind="stable")]

    def record(self, earlier: SplitRecord) -> SplitRecord:
        """What a model keeps of it, with what shaped any `earlier` model that the run started from."""
        record = {name: self.fingerprints[places] for name, places in self.members.items()}
        own = group_keys(example.group for example in self.examples_at(self.used))
        cut = [each.source.scene_key for each in self.examples_at(self.used) if isinstance(each.source, Area)]
        if len(groups := np.union1d(np.array([*own, *cut], np.int64), earlier.get(GROUPS, own))):
            record[GROUPS] = groups
        if earlier:
            shaped = [earlier[name] for name in ("train", "validation", INHERITED) if name in earlier]
            record[INHERITED] = np.setdiff1d(np.concatenate(shaped), self.fingerprints[self.used])
        return record


def _set_aside(
    pool: list[Example], images: Ints, wanted: set[str], sampling: Sampling, known: SplitRecord, several: bool
) -> SplitRecord:
    """The probabilities of finds are fitted on validation, so it should have boxes of every class."""
    labels, groups, seed = (
        [each.label for each in pool],
        [each.group for each in pool],
        sampling.seed_of_split,
    )
    made = set_aside(
        images, labels, wanted, seed, groups, known, [*map(_contents, pool)] if several else None
    )
    if several or "validation" not in made:
        return made
    boxed = [{name for _, name in each.boxes} for each in pool]
    if set().union(*compress(boxed, np.isin(images, made["validation"]))) == set().union(*boxed):
        return made
    kinds = [repr((label, bool(names))) for label, names in zip(labels, boxed, strict=True)]
    return set_aside(images, kinds, wanted, seed, groups, known)


def _contents(example: Example) -> Counter[str]:
    """How many things of each class it is known to hold. Holding none counts as a class."""
    return Counter(name for _, name in example.boxes) | Counter(example.names) or Counter([""])


def given_splits(splits: Splits) -> Splits:
    pool = [*splits.get("train", []), *splits.get(UNSPLIT, [])]
    if not pool:
        raise UsageError(
            f"The data has only: {listed(splits)}. Add a 'train' split, or give it without splits."
        )
    if straddling := straddling_groups(splits):
        found = listed(f"'{group}' ({' and '.join(names)})" for group, names in straddling.items())
        raise UsageError(
            f"These groups are in more than one split: {found}. Move each into one, or drop the split column."
        )
    if others := strangers({**splits, "train": pool}):
        theirs = sorted({name for example in splits[others[0]] for name in example.names})
        raise UsageError(
            f"The {others[0]} split shares no class with training: it has {listed(theirs)}. "
            "Give it a folder for each class or a table of labels, or move it away."
        )
    return {"train": pool} | {name: splits[name] for name in ("validation", "test") if name in splits}
