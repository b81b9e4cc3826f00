import errno
import json
import os
import shutil

import numpy as np
import pytest

import nextlook
from nextlook import NextlookError, UsageError
from nextlook.methods.registry import METHODS
from nextlook.model.config import FORMAT_VERSION
from nextlook.portable import grid_runner, zoom_runner

from toys import SAVED, corner_images, run, same_weights, write_folders

SCENE = (np.arange(20 * 30 * 3).reshape(20, 30, 3) * 7 % 256).astype(np.uint8)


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
    scene = (120 + np.arange(12 * 16 * 3).reshape(12, 16, 3) * 7 % 16).astype(np.uint8)
    episode = nextlook.load(folder).resume(folder / "episode.safetensors")
    while not episode.done:
        episode.observe(box := episode.next(), scene[box.slices])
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
    [("export-v1", "v1/gain", grid_runner), ("zoom-export-v1", "v1/zoom", zoom_runner)],
)
def test_an_export_from_any_release_runs_in_todays_runner(name, model, runner):
    then = json.loads((SAVED / model / "trace.json").read_text())
    result = runner.Runner(SAVED / name).look(SCENE, seed=then["seed"])
    assert [list(box) for box in result["boxes"]] == then["boxes"]
    assert result["probability"] == pytest.approx(max(then["probabilities"][-1]), abs=1e-4)


def test_each_method_has_a_saved_model_in_the_current_format():
    assert {folder.name for folder in (SAVED / f"v{FORMAT_VERSION}").iterdir()} == set(METHODS)


def test_a_saved_model_is_two_files_and_keeps_its_split(model, model_folder):
    assert {path.name for path in model_folder.glob("[!.]*")} == {"config.json", "model.safetensors"}
    loaded = nextlook.load(model_folder)
    assert all(
        np.array_equal(loaded._classifier.splits[name], images)
        for name, images in model._classifier.splits.items()
    )


def test_a_kill_at_any_point_of_a_save_leaves_one_whole_model(model, pixel_model, tmp_path, monkeypatch):
    folder, moments = tmp_path / "model", []
    model.save(folder)

    def photographed(operation):
        def run(*arguments, **options):
            moments.append(shutil.copytree(folder, tmp_path / f"moment-{len(moments)}"))
            return operation(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "fsync"):
            patch.setattr(os, name, photographed(getattr(os, name)))
        pixel_model.save(folder)
    survivors = [nextlook.load(moment) for moment in moments]
    assert {survivor.method for survivor in survivors} == {"expac", "expac-pixels"}
    for moment, survivor in zip(moments, survivors, strict=True):
        assert same_weights(survivor, model if survivor.method == "expac" else pixel_model)
        model.save(moment)
        assert same_weights(nextlook.load(moment), model)


@pytest.mark.parametrize("writes_that_fit", [0, 1])
def test_a_full_disk_leaves_the_previous_model(model, pixel_model, tmp_path, monkeypatch, writes_that_fit):
    model.save(tmp_path)
    before, room = set(tmp_path.iterdir()), iter(range(writes_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(NextlookError, match="No space left"):
        pixel_model.save(tmp_path)
    assert set(tmp_path.iterdir()) == before
    assert same_weights(nextlook.load(tmp_path), model)


def test_another_programs_config_is_never_replaced(model, tmp_path):
    (tmp_path / "config.json").write_text('{"mine": true}')
    with pytest.raises(UsageError, match="not nextlook's"):
        model.save(tmp_path)
    assert (tmp_path / "config.json").read_text() == '{"mine": true}'


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "damaged"),
        ("config.json", lambda content: content[:-9], "damaged"),
        ("config.json", lambda content: content.replace(b'"hidden": 16', b'"hidden": 17'), "do not fit"),
        ("config.json", lambda content: content.replace(b'"expac"', b'"os.system"'), "no method"),
        ("config.json", lambda content: content.replace(b'_version": 2', b'_version": 99'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(model, tmp_path, name, change, message):
    model.save(tmp_path)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(UsageError, match=message):
        nextlook.load(tmp_path)
