"""The tasks, and several labels a scene through the whole product."""

import csv
import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import nextlook
from nextlook import UsageError, tasks
from nextlook.analysis.calibration import fit_rules
from nextlook.analysis.guarantees import Played
from nextlook.analysis.promises import Promises
from nextlook.core.stopping import stop_rule
from nextlook.tasks.one_label import OneLabel

from toys import assert_same_trace, run, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def tinted(count, seed):
    """Noise that is raised in the red band, the blue one or both."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(60, 120, (count, 12, 16, 3), np.uint8), ["blue", "red", "blue;red"]
    labels = np.resize(labels, count)
    for band, name in ((0, "red"), (2, "blue")):
        images[[name in label for label in labels], ..., band] += 100
    return images, labels


@pytest.fixture(scope="module")
def several():
    rows = []
    return train_tiny(tinted(150, 0), method="gain", epochs=10, callbacks=[rows.append]), rows


@pytest.mark.learns
def test_it_trains_validates_and_answers_with_its_own_labels(several):
    (model, rows), (images, labels) = several, tinted(12, 1)
    assert model.classes == ["blue", "red"]
    assert rows[-1]["validation_accuracy"][-1] == 1
    traces = [model.look(image, seed=0) for image in images]
    assert [trace.label for trace in traces] == labels.tolist()
    assert traces[2].probabilities[-1].sum() > 1.5  # which no softmax gives
    assert traces[2].probability == pytest.approx(traces[2].probabilities[-1].prod())
    assert model.look(images[2], seed=0, stop_at=0.3).stop_reason == "confidence"
    assert model.look(images[2], seed=0, stop_at=1).stop_reason == "budget"


@pytest.mark.learns
def test_evaluation_counts_by_its_answers(several):
    images, labels = tinted(30, 1)
    labels[0] = "blue;red"
    result = nextlook.evaluate(several[0], (images, labels))
    assert (result.accuracy[-1], result.metrics) == (
        pytest.approx(29 / 30),
        {"hamming": pytest.approx(1 / 60)},
    )
    red = result.per_class["red"]
    assert (red.images, red.accuracy, red.precision) == (21, pytest.approx(20 / 21), 1)
    assert result.auc == pytest.approx((red.auc + result.per_class["blue"].auc) / 2)
    assert result.confusion is None
    assert [(each.label, each.answer) for each in result.mistakes] == [("blue;red", "blue")]


def test_it_is_saved_with_the_model_and_reaches_the_commands(several, tmp_path):
    model, image = several[0], tinted(3, 1)[0][2]
    model.save(tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["task"] == {
        "name": "labels",
        "alike": False,
    }
    assert_same_trace(nextlook.load(tmp_path / "model").look(image, seed=0), model.look(image, seed=0))
    Image.fromarray(image).save(tmp_path / "a.png")
    answer = json.loads(
        run("predict", tmp_path / "model", tmp_path / "a.png", "--json", "--csv", tmp_path / "a.csv").stdout
    )
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert (row["labels"], model.predict(image).labels) == (answer["label"], answer["labels"])
    assert model.predict(np.zeros_like(image)).as_printed()["labels"] is None  # it is held
    assert ";".join(answer["labels"]) == answer["label"] == model.look(image, seed=0).label
    assert run("explain", tmp_path / "model", tmp_path / "a.png", "--out", tmp_path / "a.html").exit_code == 0


@pytest.mark.learns
def test_calibration_keeps_each_class_apart_and_its_promises_are_measured(several, tmp_path):
    images, labels = tinted(900, 2)
    labels[::4] = "red"  # so an eighth of the flags is wrong, which the probabilities must own up to
    plain, plot = several[0], tmp_path / "reliability.png"
    model = nextlook.calibrate(plain, (images, labels), max_loss=0.1, coverage=0.9, plot=plot)
    before, after = (each.look(tinted(3, 1)[0][2], seed=0) for each in (plain, model))
    assert (after.label, sorted(after.label_set), after.steps < before.steps) == (
        before.label,
        plain.classes,
        True,
    )
    assert (after.probabilities[-1] > 0.5).all()
    chances = np.array([model.predict(image).probabilities for image in images[:12]])
    assert np.maximum(chances, 1 - chances).mean() == pytest.approx(7 / 8, abs=0.06)
    assert nextlook.evaluate(model, tinted(30, 3)).stopped.coverage > 0.9
    nextlook.export(model, tmp_path)
    runner = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path)
    for seed, image in enumerate(images[:6]):
        result, answer = runner.look(image, seed), model.predict(image, seed=seed)
        assert result.pop("probability") == pytest.approx(answer.probability, abs=1e-4)
        assert result == {name: getattr(answer, name) for name in result}


def test_a_single_class_is_evaluated_and_explained(tmp_path):
    images, labels = tinted(30, 0)
    data = images, np.where(labels == "blue", ";", "red;")
    model = train_tiny(data, method="gain", epochs=1)
    assert (model.classes, model.look(images[0]).reasons[1][:20]) == (["red"], "It believed 'red' at")
    assert nextlook.evaluate(model, (images[1::3], data[1][1::3]), split="all").auc is None


def test_what_knows_only_one_label_refuses_it(several, tmp_path):
    model, data = several[0], tinted(60, 1)
    for call in (
        lambda: nextlook.calibrate(model, data, recall={"red": 0.5}),
        lambda: nextlook.audit(model, data),
        lambda: nextlook.compare(data, methods=["gain"], epochs=1, out=tmp_path),
        lambda: train_tiny(data, method="ram"),
    ):
        with pytest.raises(UsageError, match="needs one label a scene"):
            call()


def test_a_task_that_this_release_lacks_is_named():
    with pytest.raises(UsageError, match="no task 'objects'"):
        tasks.saved_task(["a", "b"], {"name": "objects"})


def test_the_loss_of_one_label_is_the_cross_entropy_at_every_step():
    logs = torch.randn(5, 3, 4, generator=torch.Generator().manual_seed(0)).log_softmax(dim=-1)
    targets = torch.tensor([0, 3, 1, 1, 2])
    expected = [[-logs[row, step, targets[row]] for step in range(3)] for row in range(5)]
    assert OneLabel(classes=tuple("abcd")).loss(logs, targets).equal(torch.tensor(expected))


def examples(*labels, boxes=()):
    return [SimpleNamespace(label=label, boxes=boxes, is_one_name=False) for label in labels]


@pytest.mark.parametrize(
    ("labels", "is_boxed", "name", "classes", "is_trivial"),
    [
        (["a", "b"], True, "label", "ab", False),
        (["b; a;", "b"], False, "labels", "ab", False),
        (["a", ""], True, "labels", "a", False),
        (["a", "a"], True, "labels", "a", True),
        (["a;b", "b;a"], True, "labels", "ab", True),
    ],
)
def test_the_labels_choose_the_task(labels, is_boxed, name, classes, is_trivial):
    task = tasks.task_for(examples(*labels, boxes=[(None, "a")] * is_boxed))
    assert (task.name, task.classes, task.is_trivial) == (name, tuple(classes), is_trivial)


def test_the_loss_and_the_odds_of_several_labels_are_those_of_the_whole_answer():
    data = examples("a;c", "", "b", "a;b;c")
    task = tasks.task_for(data)
    logs = torch.randn(4, 2, 4, generator=torch.Generator().manual_seed(0)).log_softmax(dim=-1)
    targets = task.targets(data)
    assert [task.label(each) for each in targets] == [each.label for each in data]
    losses = task.loss(logs, torch.from_numpy(targets)).numpy()
    for log_belief, target, loss in zip(logs.numpy(), targets, losses, strict=True):
        chance = task.chance(task.probabilities(log_belief), target)
        assert loss == pytest.approx(-np.log(chance), rel=1e-5)
        if target.any():
            named = task.probabilities(log_belief)[:, target].prod(axis=1)
            assert task.log_odds(log_belief, target) == pytest.approx(np.log(named / (1 - named)), abs=1e-5)
        else:
            assert np.ptp(task.log_odds(log_belief, target)) == 0  # so nothing is evidence


def test_the_promises_of_several_labels_are_fitted_on_what_the_loop_does():
    random, task = np.random.default_rng(0), tasks.task_for(examples("a;b;c", ""))
    flags = random.random((3_000, 3)) < 0.3
    logits = (
        np.cumsum(2 * flags[:, None, None] - 1 + random.normal(0, 1, (3_000, 1, 4, 3)), axis=2) * 2 - 0.85
    )
    beliefs = (1 / (1 + np.exp(-logits))).astype(np.float32)
    played = Played.of_flags(task.choices(beliefs), flags)
    rules = fit_rules(played[:1_000], played[:0], played[1_000:2_000], Promises(0.05, coverage=0.97))
    fitted = SimpleNamespace(thresholds=rules[0].tolist(), recall=None, set_floor=rules[2], sure_by="lead")
    rule = stop_rule(nextlook.EpisodeOptions(), task, fitted)
    beliefs, flags = beliefs[2_000:, 0], flags[2_000:]
    stops = np.array([rule.stops(beliefs[:, step], step + 1) | (step == 3) for step in range(4)]).argmax(
        axis=0
    )
    assert stops.tolist() == played[2_000:].stops(rules.thresholds)[:, 0].tolist()
    assert stops.mean() < 2.5
    ends = beliefs[np.arange(1_000), stops]
    early, late = (task.is_right(task.decide(each), flags).mean() for each in (ends, beliefs[:, -1]))
    assert 0 < late - early < 0.05
    sets = [task.promised(belief, fitted)[1] for belief in ends]
    covered = [{*task.names(truth)} <= {*labels} for truth, labels in zip(flags, sets, strict=True)]
    assert np.mean(covered) == pytest.approx(0.97, abs=0.02)
