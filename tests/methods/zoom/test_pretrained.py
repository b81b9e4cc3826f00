"""What only the full-width networks do: wait before fine-tuning, and find in int8."""

import pickle
import platform

import numpy as np
import pytest
import torch

import nextlook
from nextlook.methods.zoom import quantising
from nextlook.methods.zoom.losses import EvidenceLoss
from nextlook.model.model import classifier_of

from toys import spot_scenes, write_scenes

pytestmark = pytest.mark.slow
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="int8 is for x86")

CONFIG = {"method": "zoom", "glimpse": 32, "steps": 4, "places": 2}
SCENES = spot_scenes(12, classes=("across", "none"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), *SCENES)


@pytest.fixture(scope="module")
def saved(files, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    nextlook.train(files[0], boxes=files[1], config=CONFIG, epochs=1, out=out, progress=False)
    return out


def outputs_of(model):
    windows = np.random.default_rng(0).normal(size=(2, 32, 32, SCENES[0].shape[-1])).astype(np.float32)
    return classifier_of(model).method.hunter.reader(windows)


@on_x86
def test_find_takes_int8_and_labels_float32_unless_a_precision_is_given(saved):
    usual, exact, rough = (nextlook.load(saved, precision=each) for each in (None, "float32", "int8"))
    np.testing.assert_array_equal(outputs_of(usual), outputs_of(rough))
    assert 0 < abs(outputs_of(usual) - outputs_of(exact)).max() < 0.2
    first, second, third = (each.look(SCENES[0][0], seed=0).probabilities for each in (usual, exact, rough))
    np.testing.assert_array_equal(first, second)
    assert 0 < abs(first - third).max() < 0.1
    np.testing.assert_array_equal(outputs_of(pickle.loads(pickle.dumps(usual))), outputs_of(usual))


@on_x86
def test_a_network_that_fails_its_trial_stays_in_float32(saved, files, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "_MOST_ERROR", -1)
    options = {"start_from": saved, "epochs": 1, "out": tmp_path, "progress": False}
    model = nextlook.train(files[0], boxes=files[1], **options)
    np.testing.assert_array_equal(outputs_of(model), outputs_of(nextlook.load(tmp_path, precision="float32")))


@pytest.mark.parametrize(("has_boxes", "wait"), [(False, 0.5), (True, 0)])
def test_the_readers_trunk_waits_only_where_leads_stand_in_for_boxes(has_boxes, wait, files, monkeypatch):
    monkeypatch.setattr("nextlook.methods.zoom.teacher._BEYOND_LUCK", -np.inf)
    moved, loss = {}, EvidenceLoss.__call__

    def noting(self, batch):
        result, stem = loss(self, batch), self.levels[-1].network.trunk.stem.weight
        gradient = torch.autograd.grad(result.total, stem, retain_graph=True, allow_unused=True)[0]
        moved[batch.progress] = gradient is not None
        return result

    monkeypatch.setattr(EvidenceLoss, "__call__", noting)
    boxes = files[1] if has_boxes else None
    config = CONFIG | {"batch_size": 2, "empty_class": 1}
    nextlook.train(files[0], boxes=boxes, config=config, epochs=1, progress=False)
    assert len(moved) > 2
    assert moved == {progress: progress >= wait for progress in moved}
