"""A calibration or an episode belongs to one policy of a user's own, and to no other."""

from dataclasses import make_dataclass
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import nextlook
from nextlook import NextlookWarning
from nextlook.model.identity import Identity

from own_policies import Listed
from toys import GEOMETRY, corner_images

SCENE = (120 + np.arange(12 * 16 * 3).reshape(12, 16, 3) * 7 % 16).astype(np.uint8)
Pair = make_dataclass("Pair", ["first", "second"])

HOLDERS = {
    "dict": lambda n: {"a": [n]},
    "array": lambda n: np.array([n]),
    "array's shape": lambda n: np.zeros((n, 6 // n)),
    "numpy integer": np.int64,
    "set": lambda n: {n, 9},
    "none": lambda n: None if n == 1 else n,
    "tensors in a list": lambda n: [torch.tensor(n, dtype=torch.bfloat16)],
    "dataclass": lambda n: Pair(0, n),
    "layer's setting": lambda n: nn.LeakyReLU(n),
    "function": lambda n: (min, max)[n - 1],
}


def holding(value, geometry=GEOMETRY):
    policy = Listed(geometry)
    policy.held = value
    return policy


@pytest.mark.parametrize("make", HOLDERS.values(), ids=HOLDERS)
def test_any_data_tells_two_policies_apart(make):
    one, again, other = (Identity.of(holding(make(number))) for number in (1, 1, 2))
    assert one.is_sure
    assert one.text == again.text != other.text


def test_class_attributes_and_closures_count():
    def closing_over(cell):
        return type("Made", (Listed,), {"choose": lambda *_: cell})(GEOMETRY)

    def with_attribute(cell):
        return type("Made", (Listed,), {"cell": cell})(GEOMETRY)

    for make in (closing_over, with_attribute):
        assert Identity.of(make(1)).text == Identity.of(make(1)).text != Identity.of(make(2)).text


VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "1", "list of 1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.integers(0, 1), inner),
    max_leaves=4,
)


@given(VALUES, VALUES)
def test_identities_are_equal_just_when_the_data_is(one, other):
    assert (Identity.of(holding(one)).text == Identity.of(holding(other)).text) == (repr(one) == repr(other))


@pytest.mark.parametrize(
    "value", [lambda: 0, np.random.default_rng(0), object()], ids=["lambda", "rng", "object"]
)
def test_where_identity_cannot_be_told_the_guarantee_lapses(model, value, tmp_path):
    with pytest.warns(NextlookWarning, match="cannot be told"):
        led = nextlook.calibrate(
            model.with_policy(partial(holding, value)), corner_images(60, seed=1), coverage=0.9
        )
    assert led.look(SCENE).lapsed == ["policy"]
    led.start(12, 16).save(tmp_path / "episode")
    with pytest.warns(NextlookWarning, match="Cannot tell"):
        led.resume(tmp_path / "episode")
