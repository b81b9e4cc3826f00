from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nextlook.data.splitting import set_aside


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
