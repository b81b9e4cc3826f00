import errno
import fcntl
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import nextlook
from nextlook import UsageError
from nextlook.analysis import calibration
from nextlook.errors import printable
from nextlook.files import atomic_write, claimed
from nextlook.training.checkpoint import read_checkpoint
from nextlook.training.trainer import Trainer

from toys import TINY, corner_images, run, same_weights, train_tiny, write_folders


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    train_tiny(data, method="gain", epochs=1, out=(folder := tmp_path_factory.mktemp("finished")))
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("has_folder", [True, False])
def test_sigterm_saves_and_then_ends_the_program(data, finished, tmp_path, monkeypatch, has_folder):
    def terminated(*given):
        train_batch(*given)
        for _ in range(2):  # as from a scheduler, and then from torchrun
            signal.raise_signal(signal.SIGTERM)

    train_batch, before, out = (
        Trainer._train_batch,
        signal.getsignal(signal.SIGTERM),
        tmp_path if has_folder else None,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_batch", terminated)
        with pytest.raises(KeyboardInterrupt):
            train_tiny(data, method="gain", epochs=1, out=out)
    assert signal.getsignal(signal.SIGTERM) == before
    if has_folder:
        assert read_checkpoint(tmp_path / "checkpoint.safetensors").state.batches == 1
        assert same_weights(
            train_tiny(data, method="gain", epochs=1, out=out, resume=True), nextlook.load(finished)
        )


def test_a_programs_own_handler_has_its_turn_after_the_save(data, tmp_path, monkeypatch):
    train_batch, saved = Trainer._train_batch, []
    monkeypatch.setattr(
        Trainer, "_train_batch", lambda *each: (train_batch(*each), signal.raise_signal(signal.SIGTERM))
    )
    before = signal.signal(
        signal.SIGTERM, lambda *_: saved.append(read_checkpoint(tmp_path / "checkpoint.safetensors"))
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            train_tiny(data, method="gain", out=tmp_path)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert [each.state.batches for each in saved] == [1]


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


def test_a_file_that_is_named_like_a_partial_one_is_left_alone(tmp_path):
    (theirs := tmp_path / ".why.png.partial").write_text("mine")
    atomic_write(tmp_path / "why.png", b"ours")
    assert (theirs.read_text(), len(list(tmp_path.iterdir()))) == ("mine", 2)


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors"])
def test_resuming_restores_a_lost_file(folder, finished, data, lost):
    (folder / lost).unlink()
    with pytest.raises(UsageError, match=f"lost its {lost}.*--resume"):
        nextlook.load(folder)
    train_tiny(data, method="gain", epochs=1, out=folder, resume=True)
    assert same_weights(nextlook.load(folder), nextlook.load(finished))


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_without_flock_a_folder_is_still_claimed_and_the_lock_is_named(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with claimed(tmp_path):
        with pytest.raises(UsageError, match="killed, delete") as caught, claimed(tmp_path):
            pass
        assert Path(str(caught.value).rpartition("delete ")[2][:-1]).exists()
    with claimed(tmp_path):
        pass


def test_control_codes_in_names_stay_text(tmp_path):
    images, labels = corner_images(60)
    names = [f"{label}\x1b]0;title\x07\x9b\n\u202e" for label in labels]
    photos, out = write_folders(tmp_path / "photos\x1b[2J", images, names), tmp_path / "run\x1b[31m"
    (photos / names[0] / "broken\x1b[5m.png").write_text("no picture")
    (config := tmp_path / "tiny.json").write_text(json.dumps(TINY["gain"]))
    for command in [
        ("check", photos),
        ("train", photos, "--out", out, "--config", config, "--epochs", 1),
        (
            "calibrate",
            out,
            write_folders(tmp_path / "new", corner_images(60, seed=1)[0], names),
            "--recall",
            f"{names[0]}=0.5",
        ),
        ("eval", out, photos, "--split", "all"),
        ("predict", out, photos),
        ("eval", out, photos / "none\x1b"),
    ]:
        said = run(*command).output
        assert "\\x1b" in said
        assert printable(said.replace("\n", "")) == said.replace("\n", "")


def test_a_files_answer_depends_on_neither_the_run_nor_the_other_files(finished, photos):
    def answers(*arguments):
        return run("predict", finished, *arguments, "--json").stdout.splitlines()

    file = photos / "dark" / "004.png"
    assert answers(file) == answers(file, "--seed", 0) == answers(photos / "light" / "001.png", file)[1:]
    assert len({nextlook.load(finished).look(file).seed for _ in range(3)}) == 3
