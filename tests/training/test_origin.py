"""`train --from`."""

import shutil
import signal

import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.training.trainer import Trainer

from toys import corner_images, run, same_weights, spot_scenes, train_tiny, write_folders


@pytest.fixture(scope="module")
def first(data, tmp_path_factory):
    train_tiny(data, method="gain", epochs=8, out=(folder := tmp_path_factory.mktemp("first")))
    return folder


def go_on(data, folder, **options):
    return nextlook.train(data, start_from=folder, progress=False, **{"epochs": 1, **options})


@pytest.mark.learns
def test_it_begins_from_the_weights_and_keeps_the_layout_and_units(first):
    model = go_on(corner_images(60, 24, 32, seed=1), first, config={"learning_rate": 1e-9})
    was, now = nextlook.load(first)._classifier.config, model._classifier.config
    assert (now.geometry, now.preprocessing, now.stop) == (was.geometry, was.preprocessing, was.stop)
    assert nextlook.evaluate(model, corner_images(100, seed=2)).accuracy[-1] > 0.9


@pytest.mark.parametrize("method", ["gain", "expac", "rbm", "ram", "cnn", "zoom"])
def test_new_classes_come_after_the_old_ones(method, tmp_path):
    images, labels = (spot_scenes if method == "zoom" else corner_images)(24)[:2]
    old = train_tiny((images, labels), method=method, epochs=1, out=tmp_path)
    more = np.where(np.arange(24) % 3, labels, "a new")
    model = go_on((images, more), tmp_path, config={"learning_rate": 1e-9})
    assert model.classes == [*old.classes, "a new"]
    assert model.look(images[0], seed=0).probabilities.shape[1] == 3
    was, now = (dict(each._classifier.method.named_parameters()) for each in (old, model))
    kept = [name for name in was if was[name].shape == now[name].shape]
    assert len(kept) > len(was) / 2
    assert all(now[name].allclose(was[name], atol=1e-4) for name in kept)
    if method == "zoom":
        head = "observer.networks.1.head.weight"
        assert now[head][:2].allclose(was[head], atol=1e-4)


def test_a_backbones_features_stay_on_their_scale(data, tmp_path):
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, 8))
    old = train_tiny(data, method="gain", epochs=1, backbone=network, out=tmp_path)
    new = go_on((data[0] // 2, data[1]), tmp_path, backbone=network)
    assert new._classifier.method.sensor.spread.equal(old._classifier.method.sensor.spread)


def test_new_images_of_an_old_group_neither_test_nor_calibrate(tmp_path):
    tables = []
    for seed in (0, 1):
        images, labels = corner_images(80, seed=seed)
        rows = [f"{label}/{at:03}.png,{label},p{at // 4}" for at, label in enumerate(labels)]
        tables.append(write_folders(tmp_path / str(seed), images, labels) / "labels.csv")
        tables[-1].write_text("\n".join(["file,label,patient", *rows]))
    old = train_tiny(tables[0], method="gain", epochs=1, out=tmp_path / "old")
    with pytest.warns(NextlookWarning, match="groups of the same names"):
        nextlook.evaluate(old, tables[1], split="all")
    with pytest.warns(NextlookWarning, match="Left out 68 image"):
        assert nextlook.evaluate(old, tables[1]).images == 12
    with pytest.warns(NextlookWarning, match="3 of 80"), pytest.raises(UsageError, match="there are 3"):
        nextlook.calibrate(old, tables[1])
    assert len(go_on(tables[1], tmp_path / "old")._classifier.splits["train"]) >= 4 * 17


def test_no_image_that_shaped_the_first_model_tests_the_second(first, data, tmp_path):
    both = tuple(
        np.concatenate([old[:100], new]) for old, new in zip(data, corner_images(100, seed=1), strict=True)
    )
    go_on(both, first, seed=5, out=tmp_path)
    was, now = (nextlook.load(folder)._classifier.splits for folder in (first, tmp_path))
    assert not np.intersect1d(now["test"], np.append(was["train"], was["validation"])).size
    assert not np.intersect1d(now["validation"], was["train"]).size
    assert np.setdiff1d(now["test"], was["test"]).size == 16
    with pytest.warns(NextlookWarning, match="overlap the model's own"):
        nextlook.evaluate(nextlook.load(tmp_path), (data[0][100:], data[1][100:]), split="all")


def test_it_resumes_exactly_after_the_first_model_is_gone(first, data, tmp_path, monkeypatch):
    whole, copy = go_on(data, first, seed=3), shutil.copytree(first, tmp_path / "first")
    train_batch = Trainer._train_batch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "_train_batch", lambda *each: (train_batch(*each), signal.raise_signal(signal.SIGINT))
        )
        with pytest.raises(KeyboardInterrupt):
            go_on(data, copy, seed=3, out=tmp_path / "second")
    shutil.rmtree(copy)
    assert same_weights(whole, go_on(data, copy, seed=3, out=tmp_path / "second", resume=True))


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"glimpse": 6, "steps": 3}, r"Leave out --glimpse\."),
        ({"method": "ram"}, "method was gain"),
        ({"config": {"hidden": 24}}, "do not fit these settings"),
        ({"backbone": "some/network"}, "has no backbone"),
    ],
)
def test_what_the_weights_cannot_follow_is_refused(first, data, options, fault):
    with pytest.raises(UsageError, match=fault):
        go_on(data, first, **options)


def test_the_command_never_replaces_its_origin(first, photos, tmp_path):
    assert (
        "Choose another --out" in run("train", photos, "--from", first, "--out", first, "--overwrite").stderr
    )
    assert run("train", photos, "--from", first, "--out", tmp_path, "--epochs", 1).exit_code == 0
    with pytest.raises(UsageError, match="5 channel"):
        go_on(corner_images(20, channels=5), first)
