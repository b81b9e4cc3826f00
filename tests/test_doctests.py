"""The examples in docstrings. They share the public names, a tiny `model`, and its `images` and `labels`."""

import doctest
import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
import torch

import nextlook
from nextlook import parts

from surface import MODULES
from toys import corner_images, train_tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]

NAMES = [
    each.name for each in pkgutil.walk_packages(nextlook.__path__, "nextlook.") if "__main__" not in each.name
]
EXAMPLES = [
    test for name in NAMES for test in doctest.DocTestFinder().find(import_module(name)) if test.examples
]


@pytest.fixture(scope="module")
def shared(data):
    arrays = dict(
        zip(
            ("images", "labels", "new_images", "new_labels"), (*data, *corner_images(60, seed=1)), strict=True
        )
    )
    return {
        "nextlook": nextlook,
        "np": np,
        "torch": torch,
        "model": train_tiny(data, method="gain"),
        **arrays,
    }


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda test: test.name)
def test_an_example_gives_what_it_shows(example, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs.update({name: getattr(parts, name) for name in parts.__all__} | shared)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("module", MODULES)
def test_each_public_function_and_class_has_an_example(module):
    values = [getattr(import_module(module), name) for name in import_module(module).__all__]
    documented = [each for each in values if inspect.isfunction(each) or inspect.isclass(each)]
    assert not [
        each for each in documented if ">>>" not in each.__doc__ and "has an example" not in each.__doc__
    ]
