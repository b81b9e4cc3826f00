"""Whatever an earlier release saved opens, and gives what it gave then."""

import json
import shutil
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch

import nextlook
from nextlook import UsageError
from nextlook.methods.gain.method import Gain
from nextlook.methods.registry import METHODS
from nextlook.migrations import first_runner, models
from nextlook.model.config import FORMAT_VERSION
from nextlook.portable import grid_runner

from make_saved import SCENE
from own_policies import Listed, Tabled
from toys import SAVED, corner_images, run, write_folders

PALE = (120 + np.arange(12 * 16 * 3).reshape(12, 16, 3) * 7 % 16).astype(np.uint8)


def assert_traces_as_then(model, folder):
    then = json.loads((folder / "trace.json").read_text())
    trace = model.look(SCENE, seed=then["seed"])
    assert [list(box) for box in trace.boxes] == then["boxes"]
    np.testing.assert_allclose(trace.probabilities, then["probabilities"], atol=1e-4)


@pytest.mark.parametrize(
    "folder",
    sorted([*SAVED.glob("v*/*"), *SAVED.glob("options-v*/*")]),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_model_from_any_release_gives_the_trace_it_gave_then(folder):
    assert_traces_as_then(nextlook.load(folder), folder)


@pytest.mark.parametrize("folder", sorted(SAVED.glob("deployed-v*")), ids=lambda path: path.name)
def test_a_calibrated_model_and_its_episode_from_any_release_go_on_as_then(folder):
    then = json.loads((folder / "trace.json").read_text())
    episode = nextlook.load(folder).resume(folder / "episode.safetensors")
    while not episode.done:
        episode.observe(box := episode.next(), PALE[box.slices])
    np.testing.assert_allclose(episode.trace.probabilities, then.pop("probabilities"), atol=1e-4)
    assert json.loads(json.dumps({name: getattr(episode.trace, name) for name in then})) == then


@pytest.mark.parametrize("folder", sorted(SAVED.glob("backbone-v*")), ids=lambda path: path.name)
def test_a_model_from_any_release_feeds_its_backbone_as_then(folder):
    assert_traces_as_then(nextlook.load(folder, backbone=folder / "dino"), folder)


@pytest.mark.parametrize("folder", sorted(SAVED.glob("comparison-v*")), ids=lambda path: path.name)
def test_a_comparison_from_any_release_goes_on_without_training_again(folder, tmp_path):
    out, photos = (
        shutil.copytree(folder, tmp_path / "out"),
        write_folders(tmp_path / "in", *corner_images(60)),
    )
    flags = "--methods", "random", "--epochs", 2, "--config", folder / "tables.json"
    assert run("compare", photos, "--out", out, *flags).exit_code == 0
    then, now = (json.loads((each / "results.json").read_text())["runs"][0] for each in (folder, out))
    assert (now["accuracy"], now["training_seconds"]) == (then["accuracy"], then["training_seconds"])
    assert (out / "predictions.csv").read_bytes() == (folder / "predictions.csv").read_bytes()


@pytest.mark.parametrize(
    ("name", "model", "runner"),
    [("export-v1", "v1/gain", grid_runner), ("zoom-export-v1", "v1/zoom", first_runner)],
)
def test_an_export_from_any_release_runs_in_todays_runner(name, model, runner):
    then = json.loads((SAVED / model / "trace.json").read_text())
    result = runner.Runner(SAVED / name).look(SCENE, seed=then["seed"])
    assert [list(box) for box in result["boxes"]] == then["boxes"]
    assert result["probability"] == pytest.approx(max(then["probabilities"][-1]), abs=1e-4)


def test_each_method_has_a_saved_model_in_the_current_format():
    assert {folder.name for folder in (SAVED / f"v{FORMAT_VERSION}").iterdir()} == set(METHODS)


@pytest.mark.parametrize("folder", sorted(SAVED.glob("own-policy-v*/*")), ids=lambda path: str(path)[-20:])
def test_an_own_policys_calibration_and_episode_from_any_release_go_on(folder):
    """The first version of the digest cannot vouch for a dict."""
    kind, then = (
        {"Listed": Listed, "Tabled": Tabled}[folder.name],
        json.loads((folder / "trace.json").read_text()),
    )
    is_sure = (folder.parent.name, kind) != ("own-policy-v1", Tabled)
    model = nextlook.load(folder, policy=kind)
    with warnings.catch_warnings(record=True, action="always") as caught:
        episode = model.resume(folder / "episode.safetensors")
    assert len(caught) == (not is_sure)
    while not episode.done:
        episode.observe(box := episode.next(), PALE[box.slices])
    for trace in (episode.trace, model.look(PALE, seed=then["seed"])):
        assert ([list(box) for box in trace.boxes], trace.label_set) == (then["boxes"], then["label_set"])
        np.testing.assert_allclose(trace.probabilities, then["probabilities"], atol=1e-4)
        assert trace.guaranteed == is_sure
    other = nextlook.load(folder, policy=partial(kind, cells=(1, 2, 4)))
    assert other.look(PALE).lapsed == ["policy"]
    if is_sure:
        with pytest.raises(UsageError, match="other weights, policy"):
            other.resume(folder / "episode.safetensors")


@pytest.mark.parametrize("folder", sorted(SAVED.glob("v1/*")), ids=lambda path: path.name)
def test_an_earlier_model_holds_only_what_its_own_records_rule_out(folder):
    model, images = nextlook.load(folder), corner_images(10, 20, 30)[0]
    assert not any(model.look(each).held for each in (*images, SCENE, SCENE[..., 0], SCENE / 255))
    assert "blank" in model.look(np.zeros_like(SCENE)).held
    assert "bit depth" in model.look(SCENE.astype(np.uint16) * 16).held


def test_an_episode_resumes_on_its_model_after_that_is_saved_in_todays_format(tmp_path):
    nextlook.load(SAVED / "deployed-v1").save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == FORMAT_VERSION
    first, again = (nextlook.load(each) for each in (SAVED / "deployed-v1", tmp_path))
    assert again._classifier.config == first._classifier.config
    assert again.resume(SAVED / "deployed-v1" / "episode.safetensors").trace.steps > 0


class EarlierGain(Gain):
    pass


def test_a_retired_design_keeps_its_class_through_a_save(monkeypatch, tmp_path):
    monkeypatch.setitem(models.RETIRED, "gain", f"{__name__}:EarlierGain")
    monkeypatch.setitem(sys.modules, __name__, SimpleNamespace(EarlierGain=EarlierGain))
    nextlook.load(SAVED / "v1" / "gain").save(tmp_path)
    model = nextlook.load(tmp_path)
    assert (type(model._classifier.method), model.method) == (EarlierGain, "gain")
    assert_traces_as_then(model, SAVED / "v1" / "gain")


def test_only_the_first_version_may_lack_a_checksum(model, tmp_path):
    model.save(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes())))
    with pytest.raises(UsageError, match="checksum"):
        nextlook.load(tmp_path)
