"""A method's own passes: loading its pretrained weights, its study, and its conclusion."""

import json
import signal
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import torch

import nextlook
from nextlook import UsageError
from nextlook.model.tensors import read_tensors
from nextlook.training import trainer

from scholar import Scholar
from toys import prepared, same_weights, spot_scenes, write_scenes


def train(data, method=Scholar, **options):
    budget = {} if "minutes" in options else {"epochs": 3}
    return nextlook.train(data, method=method, steps=3, **{"progress": False, **budget, **options})


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


class Watched(Scholar):
    calls: ClassVar[list] = []

    def load_pretrained(self, backbone):
        self.calls.append(backbone)
        super().load_pretrained(backbone)


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(Watched, "calls", [])
    return Watched.calls


@pytest.mark.parametrize("backbone", [None, "none", "some/network"])
def test_only_a_new_run_loads_pretrained_weights_and_the_model_needs_none(data, tmp_path, calls, backbone):
    model = train(data, Watched, backbone=backbone, out=tmp_path / "run")
    train(data, Watched, out=tmp_path / "run", resume=True)
    again = train(data, Watched, start_from=tmp_path / "run")
    assert same_weights(nextlook.load(tmp_path / "run", method=Watched), model)
    assert calls == [backbone]
    assert model._classifier.config.backbone is None
    assert again._classifier.method.pretrained == (backbone != "none")


def test_a_studys_notes_reach_each_loss_and_stay_out_of_the_model(data, tmp_path, capsys):
    model = train(data, out=tmp_path, progress=True)
    assert "Studied 150 scenes." in capsys.readouterr().err
    assert [row["misplaced"] for row in rows(tmp_path)] == [0]
    assert model._classifier.method.brightness != 0
    assert "notes.mean" in read_tensors(tmp_path / "checkpoint.safetensors")[0]
    assert not [name for name in read_tensors(tmp_path / "model.safetensors")[0] if "notes" in name]


def test_notes_without_a_row_for_each_scene_are_refused(data):
    class Careless(Scholar):
        def study(self, lessons, allowance):
            return {"mean": torch.zeros(3)}

    with pytest.raises(UsageError, match="each of the 150 scenes, and 'mean'"):
        train(data, Careless)


@pytest.mark.parametrize("keeps_last", [True, False])
def test_the_conclusion_works_on_the_kept_weights_and_is_saved_and_validated(
    data, tmp_path, monkeypatch, keeps_last
):
    monkeypatch.setattr(Scholar, "keeps_last", keeps_last)
    model = train(data, out=tmp_path)
    method = model._classifier.method
    assert method.concluded.tolist() == [20, 150, method.observer.linear.bias[0].item()]
    assert same_weights(nextlook.load(tmp_path, method=Scholar), model)
    assert [row["epoch"] for row in rows(tmp_path)] == ([3] if keeps_last else [1, 2, 3, 3])
    assert all("validation_accuracy" in row and "loss" in row for row in rows(tmp_path))


def test_a_conclusion_that_spoils_the_model_is_what_the_warning_is_about(data):
    class Spoiler(Scholar):
        def conclude(self, validation, training, allowance):
            self.observer.linear.weight.data.zero_()

    with pytest.warns(nextlook.NextlookWarning, match="Training found no evidence"):
        train(data, Spoiler)


@pytest.mark.parametrize("keeps_last", [True, False])
@pytest.mark.parametrize("moment", ["study", "loss", "conclude"])
def test_a_run_that_is_stopped_in_any_pass_goes_on_exactly(data, tmp_path, monkeypatch, moment, keeps_last):
    monkeypatch.setattr(Scholar, "keeps_last", keeps_last)
    work = getattr(Scholar, moment)
    with monkeypatch.context() as patch:
        patch.setattr(Scholar, moment, lambda *given: signal.raise_signal(signal.SIGINT) or work(*given))
        with pytest.raises(KeyboardInterrupt, match="--resume"):
            train(data, out=tmp_path)
    assert same_weights(train(data, out=tmp_path, resume=True), train(data))


def test_the_stages_share_what_the_study_and_the_conclusion_leave(data, monkeypatch):
    clock, spent = SimpleNamespace(seconds=0), []

    class Timed(Scholar):
        concluding_share = 0.25

        def study(self, lessons, allowance):
            clock.seconds += 30
            spent.append((allowance.seconds, allowance.spent()))
            return super().study(lessons, allowance)

        def loss(self, batch):
            clock.seconds += 1
            spent.append(batch.progress)
            return super().loss(batch)

        def conclude(self, validation, training, allowance):
            spent.append(allowance.spent())

    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    train(data, Timed, minutes=2)
    assert spent[:2] == [(120, 0.25), 0]
    assert spent[-2:] == pytest.approx([1, 0.74], abs=0.01)
    spent.clear()
    train(data, Timed)
    assert (spent[0], spent[-1]) == ((None, 0), 0)


def test_ten_thousand_boxes_in_a_scene_take_one_row_each(tmp_path):
    folder, table = write_scenes(tmp_path, *spot_scenes(4))
    many = (
        f"across/000.png,across,{at % 100},{at // 125},{at % 100 + 2 + at % 3},96\n" for at in range(9_999)
    )
    table.write_text(table.read_text() + "".join(many))
    images = prepared({"train": folder}, boxes=table, method="zoom").train
    boxes, _ = images.padded_boxes(np.arange(len(images)))
    assert boxes.shape == (len(images), 10_000, 4)
    assert boxes[..., 0].isfinite().sum() == 9_999 + len(images)
