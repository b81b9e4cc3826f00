from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextlook import Box
from nextlook.data.dataset import Example
from nextlook.data.splitting import set_aside
from nextlook.recipe import Sampling
from nextlook.training.partition import Partition


@given(st.lists(st.integers(1, 120), min_size=2, max_size=5), st.integers(0, 2**64 - 1), st.randoms())
def test_a_split_is_a_stratified_partition_that_ignores_order(counts, seed, random):
    labels = np.repeat([str(label) for label in range(len(counts))], counts)
    images = np.arange(len(labels))
    parts = set_aside(images, labels, ("validation", "test"), seed)
    assert sorted(np.concatenate(list(parts.values()))) == images.tolist()
    in_train, in_test = (Counter(labels[parts[name]]) for name in ("train", "test"))
    for label, count in Counter(labels).items():
        assert in_train[label] >= min(count, 2)
        assert abs(in_test[label] - 0.15 * count) <= 1
    with_copies = np.array(random.sample([*images, *images[:2]], len(images) + 2))
    again = set_aside(with_copies, labels[with_copies], ("validation", "test"), seed)
    assert all(np.array_equal(again[name], parts[name]) for name in parts)


def test_the_seed_changes_the_split():
    first, second = (set_aside(np.arange(100), ["a"] * 100, ["test"], seed)["test"] for seed in (0, 1))
    assert set(first) != set(second)


@pytest.mark.parametrize("seed", range(8))
def test_validation_gets_things_of_every_class_and_training_keeps_most(seed):
    random = np.random.default_rng(seed)
    contents = [Counter(common=int(count)) for count in random.integers(1, 30, 60)]
    for name, scenes in (("rare", 3), ("crowded", 8)):
        for at in random.permutation(60)[:scenes]:
            contents[at][name] = 2 if name == "rare" else int(random.integers(1, 200))
    parts = set_aside(np.arange(60), [""] * 60, ("validation", "test"), seed, contents=contents)
    held = {name: sum((contents[at] for at in places), Counter()) for name, places in parts.items()}
    assert sorted(np.concatenate([*parts.values()])) == list(range(60))
    assert all(
        held["validation"][name] and 2 * held["train"][name] >= total
        for name, total in sum(contents, Counter()).items()
    )


@pytest.mark.parametrize("seed", range(4))
def test_validation_gets_one_of_the_few_boxed_images(seed):
    boxes = ((Box(0, 0, 4, 4), "bad"),)
    examples = [Example(None, ["ok", "bad"][at % 2], boxes=boxes * (at in (1, 3, 5, 7))) for at in range(100)]
    parts = Partition.of(
        {"train": examples}, np.arange(100), Sampling(seed=seed), {}, several=False, partial=False
    )
    assert any(each.boxes for each in parts.examples_at(parts.members["validation"]))
