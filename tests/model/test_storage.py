import errno
import os
import shutil

import numpy as np
import pytest

import nextlook
from nextlook import NextlookError, UsageError
from nextlook.files import partial_beside

from toys import same_weights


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


def test_a_save_clears_what_a_killed_write_left_long_ago(model, tmp_path):
    old, recent = (partial_beside(tmp_path / "any") for _ in range(2))
    for path in (old, recent):
        path.touch()
    os.utime(old, (0, 0))
    model.save(tmp_path)
    assert (old.exists(), recent.exists()) == (False, True)
