import json
import math
import shutil
import signal
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookError, NextlookWarning
from nextlook.methods.base import Loss
from nextlook.methods.expac.losses import ExpacLosses
from nextlook.training import folder, trainer
from nextlook.training.checkpoint import read_checkpoint
from nextlook.training.ema import EMA
from nextlook.training.optimiser import Optimiser

from toys import same_weights, train_tiny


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
@pytest.mark.slow
def test_resuming_from_any_checkpoint_ends_like_an_unbroken_run(data, tmp_path, monkeypatch, method, config):
    write_run, moments, data = folder.write_run, [], (data[0][:120], data[1][:120])

    def write_and_copy(out, *arguments):
        write_run(out, *arguments)
        moments.append(shutil.copytree(out, tmp_path / f"moment-{len(moments)}"))

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(folder, "write_run", write_and_copy)
        unbroken = train_tiny(data, config, method, out=tmp_path / "run", epochs=3)
    assert len(moments) == 10
    for moment in moments:
        assert same_weights(nextlook.train(data, out=moment, resume=True, progress=False), unbroken)
        assert same_weights(nextlook.load(moment), unbroken)
        assert [row["loss"] for row in metrics(moment)] == [row["loss"] for row in metrics(tmp_path / "run")]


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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
