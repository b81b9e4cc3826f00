import shutil

import numpy as np
import pytest

import nextlook
from nextlook import UsageError
from nextlook.analysis import calibration
from nextlook.files import claimed
from nextlook.training.checkpoint import read_checkpoint

from toys import SAVED, run, same_weights, train_tiny


def test_a_resumed_run_may_repeat_a_setting_without_naming_its_method(data, tmp_path):
    first = train_tiny(data, out=tmp_path, epochs=1)
    again = nextlook.train(data, out=tmp_path, resume=True, config={"latents": 3}, progress=False)
    assert same_weights(again, first)


@pytest.mark.filterwarnings("ignore:There are only")
@pytest.mark.slow
def test_a_checkpoint_from_any_release_resumes(tmp_path):
    checkpoints = sorted(SAVED.glob("v*/*/checkpoint.safetensors"))
    checkpoints = [path for path in checkpoints if not read_checkpoint(path).config.retired]
    assert checkpoints
    for number, checkpoint in enumerate(checkpoints):
        run = shutil.copytree(checkpoint.parent, tmp_path / str(number))
        images = (np.arange(120 * 12 * 16 * 3) ** 2 % 65521 % 256).astype(np.uint8).reshape(120, 12, 16, 3)
        nextlook.train((images, np.arange(120) % 3), out=run, resume=True, progress=False)
        before, after = read_checkpoint(checkpoint).state, read_checkpoint(run / checkpoint.name).state
        assert after.batches > before.batches
        assert after.metrics[: len(before.metrics)] == before.metrics


def test_a_run_is_replaced_only_when_asked(data, tmp_path):
    first = train_tiny(data, out=tmp_path)
    with pytest.raises(UsageError, match="already holds a run"):
        train_tiny(data, out=tmp_path, seed=1)
    assert same_weights(nextlook.load(tmp_path), first)
    second = train_tiny(data, out=tmp_path, seed=1, overwrite=True)
    assert same_weights(nextlook.load(tmp_path), second)


def test_a_saved_model_is_not_replaced_by_resuming(model, data, tmp_path):
    model.save(tmp_path)
    with pytest.raises(UsageError, match="without a checkpoint"):
        train_tiny(data, out=tmp_path, resume=True)


def test_two_runs_cannot_share_a_folder(data, tmp_path):
    with claimed(tmp_path), pytest.raises(UsageError, match="Another run"):
        train_tiny(data, out=tmp_path)


def test_resuming_refuses_changed_settings_or_data(data, tmp_path):
    train_tiny(data, out=tmp_path)
    for changed, message in [({"seed": 1}, "seed was 0"), ({"config": {"hidden": 8}}, "hidden was 16")]:
        with pytest.raises(UsageError, match=message):
            train_tiny(data, out=tmp_path, resume=True, **changed)
    with pytest.raises(UsageError, match="data has changed"):
        train_tiny((data[0], data[1][::-1]), out=tmp_path, resume=True)


def test_nothing_is_written_into_the_data(photos):
    with pytest.raises(UsageError, match="inside the data"):
        train_tiny(photos, out=photos / "run")
    assert not (photos / "run").exists()


def test_calibrating_and_training_never_share_a_folder(folder, photos, data, monkeypatch):
    def fit_while_training(*given):
        with pytest.raises(UsageError, match="Another run is writing"):
            train_tiny(data, method="gain", out=folder, overwrite=True)
        return fit(*given)

    with claimed(folder):
        assert "Another run is writing" in run("calibrate", folder, photos, "--split", "test").stderr
    assert not (folder / "reliability.png").exists()
    fit = calibration.fit_model
    monkeypatch.setattr(calibration, "fit_model", fit_while_training)
    assert run("calibrate", folder, photos, "--split", "test").exit_code == 0


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors", "episode"])
@pytest.mark.parametrize("where", [0.7, 0.9, 0.999])
def test_one_changed_bit_is_named(folder, data, name, where):
    episode = (model := nextlook.load(folder)).start(12, 16)
    while not episode.done:
        episode.observe(box := episode.next(), data[0][0][box.slices])
    episode.save(folder / "episode")
    content = bytearray((folder / name).read_bytes())
    content[int(where * len(content))] ^= 1
    (folder / name).write_bytes(content)
    opens = {
        "model.safetensors": lambda: nextlook.load(folder),
        "checkpoint.safetensors": lambda: train_tiny(data, method="gain", epochs=1, out=folder, resume=True),
        "episode": lambda: model.resume(folder / "episode"),
    }
    with pytest.raises(UsageError, match=f"{name} is damaged"):
        opens[name]()


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors"])
def test_resuming_restores_a_lost_file(folder, finished, data, lost):
    (folder / lost).unlink()
    with pytest.raises(UsageError, match=f"lost its {lost}.*--resume"):
        nextlook.load(folder)
    train_tiny(data, method="gain", epochs=1, out=folder, resume=True)
    assert same_weights(nextlook.load(folder), nextlook.load(finished))
