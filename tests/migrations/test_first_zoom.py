"""The models of the first `zoom` and its baselines answer as they did, and cannot be trained further."""

import json
import runpy
import shutil

import numpy as np
import pytest

import nextlook

from toys import SAVED, corner_images, spot_scenes

SCENES = spot_scenes(3, 100, 140, seed=5, classes=("across", "down", "none"))[0]


def loaded(name):
    backbone = SAVED / "backbone-v1" / "dino" if name == "backbone" else None
    return nextlook.load(SAVED / "zoom-v1" / name, backbone=backbone)


@pytest.mark.parametrize("name", ["deep", pytest.param("backbone", marks=pytest.mark.slow), "scan"])
def test_it_reads_believes_expects_and_stops_as_then(name, tmp_path):
    loaded(name).save(tmp_path)
    again = nextlook.load(tmp_path, backbone=SAVED / "backbone-v1" / "dino" if name == "backbone" else None)
    traces = json.loads((SAVED / "zoom-v1" / name / "traces.json").read_text())
    for scene, then in zip(SCENES, traces, strict=True):
        trace = again.look(scene, seed=0, stop_early=False)
        assert (list(map(list, trace.boxes)), trace.held) == (then["boxes"], None)
        np.testing.assert_allclose(trace.probabilities, then["probabilities"], atol=1e-5)
        np.testing.assert_allclose([each.max() for each in trace.scores[1:]], then["nats"], rtol=1e-3)
        assert again.look(scene, seed=0).steps == then["settles_after"]


def test_its_saved_episode_goes_on():
    episode, scene = loaded("deep").resume(SAVED / "zoom-v1/deep/episode.safetensors"), SCENES[0]
    while not episode.done:
        episode.observe(box := episode.next(), scene[box.slices])
    then = json.loads((SAVED / "zoom-v1/deep/episode.json").read_text())
    assert list(map(list, episode.trace.boxes)) == then["boxes"]
    np.testing.assert_allclose(episode.trace.probabilities, then["probabilities"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deep", "backbone"])
def test_it_can_still_be_exported(name, tmp_path):
    nextlook.export(model := loaded(name), tmp_path)
    runner = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path)
    for scene in SCENES:
        result, trace = runner.look(scene), model.look(scene)
        assert (result["boxes"], result["label"]) == (trace.boxes, trace.label)
        assert result["probability"] == pytest.approx(trace.probability, abs=1e-4)


@pytest.mark.parametrize("method", ["zoom", "scan", "downscale"])
def test_an_unfinished_run_says_how_to_go_on_and_stays_as_it_is(method, tmp_path):
    out = shutil.copytree(SAVED / "v1" / method, tmp_path / "run")
    before = (out / "model.safetensors").read_bytes()
    for options in ({"out": out, "resume": True}, {"start_from": out}):
        with pytest.raises(nextlook.UsageError, match=r"still answers.*Train a new one"):
            nextlook.train(corner_images(20), **options)
    assert (out / "model.safetensors").read_bytes() == before
