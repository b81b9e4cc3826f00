"""A torch data set is read lazily. If its pixels change between reads, its items are known by index."""

import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.training.batches import CanvasBatch

from toys import corner_images, same_weights, train_tiny

NOISES = {
    "torch": lambda: int(torch.randint(8, ())),
    "numpy": lambda: np.random.randint(8),
    "python": lambda: random.randrange(8),
}


class Noisy(Dataset):
    def __init__(self, data, noise=NOISES["torch"]):
        self.images, self.labels, self.noise = *data, noise

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index] + np.uint8(self.noise()), self.labels[index]


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return (self.items[index] for index in range(len(self.items)))


def trained(data, **options):
    return train_tiny(data, method="cnn", **options)


def test_augmentation_is_drawn_afresh_in_each_epoch(data, monkeypatch):
    seen, whole = set(), CanvasBatch.whole
    monkeypatch.setattr(
        CanvasBatch,
        "whole",
        lambda batch: seen.update(each.numpy().tobytes() for each in whole(batch)) or whole(batch),
    )
    trained(Noisy(data), epochs=3)
    assert len(seen) > 2 * 150


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_a_run_repeats_and_leaves_the_global_generators_alone(data, noise):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, first = states(), trained(Noisy(data, noise))
    assert states() == before
    noise()
    assert same_weights(first, trained(Noisy(data, noise)))


def test_a_steady_data_set_is_its_arrays(data):
    model = trained(Noisy(data, lambda: 0))
    assert same_weights(model, trained(data))
    with warnings.catch_warnings(action="error", category=NextlookWarning):
        assert (
            nextlook.evaluate(model, Noisy(data, lambda: 0)).images
            == nextlook.evaluate(model, data).images
            == 30
        )


@pytest.mark.parametrize("wrap", [lambda items: items, Stream], ids=["items", "stream"])
def test_a_noisy_data_set_is_scored_on_its_test_items_alone(data, wrap):
    noisy = wrap(Noisy(data, lambda: np.random.default_rng().integers(8)))
    model = trained(noisy)
    with pytest.warns(NextlookWarning, match="only by index"):
        assert nextlook.evaluate(model, noisy).images == 30
    with (
        pytest.warns(NextlookWarning, match="only by index"),
        pytest.warns(NextlookWarning, match="trained on 150"),
    ):
        nextlook.evaluate(model, noisy, split="all")


@pytest.mark.slow
def test_where_overlap_cannot_be_checked_it_says_so(data):
    for training, scored in (
        (Noisy(data), data),
        (data, Noisy(data)),
        (Noisy(data), Noisy(corner_images(60))),
    ):
        model = trained(training, epochs=1)
        with pytest.warns(NextlookWarning, match="overlap cannot be checked"):
            nextlook.evaluate(model, scored)
        with pytest.warns(NextlookWarning, match="overlap cannot be checked"):
            nextlook.calibrate(model, scored)


def test_an_index_must_keep_its_label(data):
    class Shuffling(Noisy):
        def __getitem__(self, _):
            return super().__getitem__(random.randrange(200))

    with pytest.raises(UsageError, match="keep its label"):
        trained(Shuffling(data))
