import codecs
import json
import math
import shutil
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookError, NextlookWarning, UsageError
from nextlook.files import claimed
from nextlook.methods.base import Loss
from nextlook.methods.expac.losses import ExpacLosses
from nextlook.recipe import read_config
from nextlook.training import folder, trainer
from nextlook.training.checkpoint import read_checkpoint
from nextlook.training.ema import EMA
from nextlook.training.optimiser import Optimiser
from nextlook.training.schedule import Plateau, linear_factor

from toys import corner_images, same_weights, train_tiny, write_folders


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def on_joint_batch(monkeypatch, number, action):
    """Pass the joint stage's loss through `action` at its `number`-th batch."""
    joint, calls = ExpacLosses.joint, count(1)

    def patched(self, batch):
        loss = joint(self, batch)
        return (action(loss) or loss) if next(calls) == number else loss

    monkeypatch.setattr(ExpacLosses, "joint", patched)


@pytest.mark.parametrize(
    ("method", "config"),
    [
        ("expac", {"shift": 0.1, "flip": True, "hidden": 24, "encoder_widths": [32, 24]}),  # Muon's width
        ("expac", {"encoder": "conv", "decoder": "conv", "optimiser": "adam", "schedule": "plateau"}),
        ("gain", {"jitter": 0.2, "random_share": 0.4, "planning": 0.5, "features": 24, "hidden": 24}),
        ("rbm", {"preprocessing": 6, "pretraining_share": 0.3, "averaging": 0.9, "optimiser": "sgd"}),
    ],
)
def test_resuming_from_any_checkpoint_ends_like_an_unbroken_run(data, tmp_path, monkeypatch, method, config):
    write_run, moments = folder.write_run, []

    def write_and_copy(out, *arguments):
        write_run(out, *arguments)
        moments.append(shutil.copytree(out, tmp_path / f"moment-{len(moments)}"))

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(folder, "write_run", write_and_copy)
        unbroken = train_tiny(data, config, method, out=tmp_path / "run", epochs=3)
    assert len(moments) == 16
    for moment in moments:
        assert same_weights(nextlook.train(data, out=moment, resume=True, progress=False), unbroken)
        assert same_weights(nextlook.load(moment), unbroken)
        assert [row["loss"] for row in metrics(moment)] == [row["loss"] for row in metrics(tmp_path / "run")]


def test_a_resumed_run_may_repeat_a_setting_without_naming_its_method(data, tmp_path):
    first = train_tiny(data, out=tmp_path, epochs=1)
    again = nextlook.train(data, out=tmp_path, resume=True, config={"latents": 3}, progress=False)
    assert same_weights(again, first)


def test_each_stages_average_begins_afresh(data, monkeypatch):
    counts = {}
    monkeypatch.setattr(EMA, "update", lambda own, count: counts.setdefault(own, []).append(count))
    train_tiny(data, {"preprocessing": 6, "pretraining_share": 0.3, "averaging": 0.9}, "rbm")
    assert [stage[:2] for stage in counts.values()] == [[0, 1], [0, 1]]


def test_the_model_keeps_the_average_of_the_weights_and_training_never_sees_it(data, monkeypatch):
    step, biases = Optimiser.step, []

    def step_and_record(self, rate):
        step(self, rate)
        biases.append(
            next(each for each, name in self._names.items() if "label_bias" in name).detach().clone()
        )

    monkeypatch.setattr(Optimiser, "step", step_and_record)
    model = train_tiny(data, {"averaging": 0.75}, "rbm", epochs=1)
    expected = torch.stack(biases[:4]).mean(dim=0).lerp(biases[4], 0.25)
    torch.testing.assert_close(model._classifier.agent.observer.label_bias, expected)
    for averaging in (0.75, 0):
        train_tiny(data, {"averaging": averaging}, "rbm", epochs=2)
    assert len(biases) == 25
    assert torch.equal(biases[14], biases[24])


def test_a_run_ends_once_validation_has_long_ceased_to_improve(data, tmp_path):
    still = {"learning_rate": 1e-30, "controller_rate": 1e-30, "fixations": [(0, 0), (0, 4), (0, 8)]}
    train_tiny(data, still | {"validate_every": 2, "patience": 5}, "rbm", out=tmp_path, epochs=99)
    nextlook.train(data, out=tmp_path, resume=True, progress=False)
    assert [row["epoch"] for row in metrics(tmp_path)] == [2, 4, 6, 8]


def test_the_calibration_part_can_be_left_to_training():
    many = corner_images(2_000, 4, 12)
    parts = [
        train_tiny(many, {"calibration": each}, "rbm", epochs=1)._classifier.splits for each in (True, False)
    ]
    assert [(len(each["train"]), len(each["calibration"])) for each in parts] == [(1_400, 100), (1_500, 0)]


@pytest.mark.filterwarnings("ignore:There are only")
def test_a_checkpoint_from_any_release_resumes(tmp_path):
    checkpoints = sorted((Path(__file__).parent / "saved").glob("v*/*/checkpoint.safetensors"))
    assert checkpoints
    for number, checkpoint in enumerate(checkpoints):
        run = shutil.copytree(checkpoint.parent, tmp_path / str(number))
        images = (np.arange(120 * 12 * 16 * 3) ** 2 % 65521 % 256).astype(np.uint8).reshape(120, 12, 16, 3)
        nextlook.train((images, np.arange(120) % 3), out=run, resume=True, progress=False)
        before, after = read_checkpoint(checkpoint).state, read_checkpoint(run / checkpoint.name).state
        assert after.batches > before.batches
        assert after.metrics[: len(before.metrics)] == before.metrics


def test_ctrl_c_leaves_a_usable_model_that_resumes(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        on_joint_batch(patch, 2, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="--resume"):
            train_tiny(data, out=tmp_path, epochs=4)
    assert len(nextlook.load(tmp_path).look(data[0][0]).boxes) == 3
    assert same_weights(train_tiny(data, out=tmp_path, epochs=4, resume=True), train_tiny(data, epochs=4))


def test_ctrl_c_without_a_folder_returns_the_model(data, monkeypatch):
    on_joint_batch(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.warns(NextlookWarning, match="interrupted"):
        assert train_tiny(data, epochs=4).classes == ["dark", "light"]


def test_a_nan_loss_stops_the_run_and_keeps_the_last_checkpoint(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        on_joint_batch(patch, 7, lambda loss: Loss(loss.total * math.nan, loss.terms))
        with pytest.raises(NextlookError, match="NaN"):
            train_tiny(data, out=tmp_path, epochs=4)
    assert read_checkpoint(tmp_path / "checkpoint.safetensors").state.batches >= 10
    assert np.isfinite(nextlook.load(tmp_path).look(data[0][0]).probabilities).all()
    assert same_weights(train_tiny(data, out=tmp_path, epochs=4, resume=True), train_tiny(data, epochs=4))


@pytest.mark.learns
def test_the_best_validation_weights_are_kept_not_the_last(data, tmp_path, monkeypatch):
    joint, calls = ExpacLosses.joint, count()

    def ends_on_swapped_labels(self, batch):
        return joint(self, batch if next(calls) < 50 else replace(batch, labels=1 - batch.labels))

    monkeypatch.setattr(ExpacLosses, "joint", ends_on_swapped_labels)
    kept = train_tiny(data, {"classifier_share": 0.3, "vae_share": 0}, out=tmp_path, epochs=40)
    assert metrics(tmp_path)[-1]["validation_accuracy"][-1] < 0.5
    assert nextlook.evaluate(kept, data).accuracy[-1] > 0.8
    assert same_weights(nextlook.load(tmp_path), kept)


def test_a_budget_in_minutes_is_shared_among_the_stages(data, tmp_path, monkeypatch):
    clock, joint = SimpleNamespace(seconds=0), trainer.Trainer._train_batch

    def takes_a_second(self, stage):
        clock.seconds += 1
        joint(self, stage)

    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(trainer.Trainer, "_train_batch", takes_a_second)
    train_tiny(data, {"classifier_share": 0.5, "vae_share": 0.25}, out=tmp_path, minutes=2)
    ends = {row["stage"]: row for row in metrics(tmp_path)}
    assert [row["seconds"] for row in ends.values()] == pytest.approx([59, 89, 118], abs=1)
    assert ends["joint"]["learning_rate"] < 0.1 * max(row["learning_rate"] for row in metrics(tmp_path))


def test_the_plateau_schedule_divides_the_rate_after_five_idle_validations():
    plateau, factors = Plateau(), []
    for accuracy in [0.5, 0.4, 0.6, 0.6, 0.5, 0.5, 0.5, 0.5, 0.7]:
        plateau = plateau.after(accuracy)
        factors.append(plateau.factor)
    assert factors == [1] * 7 + [0.1] * 2


def test_the_linear_schedule_warms_up_holds_and_falls():
    factors = [linear_factor(fraction, hold=0.45) for fraction in (0.025, 0.05, 0.5, 0.75, 1)]
    assert factors == pytest.approx([0.5, 1, 1, 0.5, 0.01])


def test_the_seed_decides_the_model_and_order_and_format_do_not(data, photos):
    before = torch.get_rng_state()
    first = train_tiny(data)
    assert torch.equal(torch.get_rng_state(), before)
    assert same_weights(train_tiny(photos), first)
    assert not same_weights(train_tiny(data, seed=1), first)


def test_test_images_choose_nothing(data):
    first, second = (train_tiny({"train": data, "test": corner_images(20, seed=seed)}) for seed in (1, 2))
    assert same_weights(first, second)
    assert first._classifier.config == second._classifier.config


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


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (40, 1), (3, 3)])
def test_tiny_data_trains_with_a_warning(counts):
    images, _ = corner_images(sum(counts))
    with pytest.warns(NextlookWarning) as warnings:
        model = train_tiny((images, np.repeat(["a", "b"], counts)))
    assert any("only one training image" in str(warning.message) for warning in warnings) == (1 in counts)
    assert np.isfinite(model.look(images[0]).probabilities).all()


def test_mixed_sizes_depths_and_a_broken_file_train(tmp_path):
    images, labels = corner_images(140)
    mixed = [*images[:100], *images[100:120, :, :, 0], *images[120:].repeat(3, axis=1)]
    mixed[100] = mixed[100].astype(np.uint16) * 257
    write_folders(tmp_path, mixed, labels)
    (tmp_path / "dark" / "broken.png").write_text("not a picture")
    with pytest.warns(NextlookWarning, match=r"Skipped 1 unreadable.*broken\.png"):
        config = train_tiny(tmp_path)._classifier.config
    assert (config.geometry["height"], config.geometry["width"], config.preprocessing.channels) == (12, 16, 3)
    assert np.array(config.preprocessing.mean) / config.preprocessing.white == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 13}, "13 steps are more than the 12 position"),
        ({"size": (200, 200), "stride": 1}, "the limit is 262,144"),
        ({"glimpse": 13}, "does not fit"),
        ({"epochs": 0}, "'epochs' cannot be 0"),
        ({"minutes": math.nan}, "'minutes' cannot be"),
        ({"minutes": 1, "epochs": 1}, "not both"),
        ({"method": "nope"}, "no method 'nope'"),
        ({"device": "nope"}, "device 'nope'"),
        ({"config": {"hiden": 3}}, "Did you mean 'hidden'"),
        ({"resume": True, "overwrite": True}, "leave out --overwrite"),
    ],
)
def test_a_bad_option_is_refused_before_training(data, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(data, out=tmp_path / "run", **options)
    assert not list(tmp_path.glob("run/[!.]*"))


def test_one_class_is_refused(data):
    with pytest.raises(UsageError, match="at least two classes"):
        train_tiny((data[0], ["same"] * len(data[0])))


@pytest.mark.parametrize(
    "content",
    [
        b"steps = 3\nhidden = 8\n",
        b"steps = 3\r\n[settings]\r\nhidden = 8",
        codecs.BOM_UTF8 + b'{"steps": 3, "hidden": 8}',
        "# taille cachée\nsteps = 3\nhidden = 8\n".encode("cp1252"),
        "steps = 3\nhidden = 8\n".encode("utf-16"),
    ],
)
def test_a_config_reads_however_it_was_saved(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    assert read_config(tmp_path / "config") == {"steps": 3, "settings": {"hidden": 8}}


@pytest.mark.parametrize(
    ("text", "message"), [("// mine\n{}", "not valid JSON"), ("[3]", "names and values")]
)
def test_a_bad_json_config_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "a.json")
