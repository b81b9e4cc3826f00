import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from nextlook.studies.comparison import measuring
from nextlook.studies.comparison.bootstrap import estimate
from nextlook.studies.comparison.plan import Plan
from nextlook.studies.papers import expac
from nextlook.studies.papers.expac_claims import claims
from nextlook.training.request import resolve

from toys import run


def archive(path, seeds):
    images = np.concatenate(
        [np.random.default_rng(seed).integers(0, 256, (40, 16, 16, 3), np.uint8) for seed in seeds]
    )
    np.savez(path, images=images, labels=np.arange(len(images)) % 10)
    return path


@pytest.mark.parametrize("name", expac.STUDIES)
@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_every_study_has_valid_runs(name, preset):
    plan = Plan(name, "", expac._entrants(expac.STUDIES[name], preset == "paper"), {"preset": preset})
    options = {each.name: resolve(plan.options_of(each, 0)).recipe for each in plan.entrants}
    assert options["expac-gaussian"].settings["flow_layers"] == 0
    assert {name for name, each in options.items() if each.settings["first"] == "learned"} <= {"gram"}


@pytest.mark.slow
def test_cifars_study_runs_and_its_models_are_scored_on_the_images_that_they_never_had(tmp_path, monkeypatch):
    few = replace(
        expac.STUDIES["expac-cifar10"], methods=("expac", "ram", "cnn"), ablations=("expac-gaussian",)
    )
    monkeypatch.setitem(expac.STUDIES, "expac-cifar10", few)
    monkeypatch.setattr(measuring, "ANALYSED", 4)
    monkeypatch.setattr("nextlook.studies.comparison.report._EXPLORED", 1)
    monkeypatch.setattr("nextlook.studies.comparison.report._MISTAKES_OF_A_CLASS", 0)
    cifar, cinic = archive(tmp_path / "cifar.npz", [0, 1]), archive(tmp_path / "cinic.npz", [1, 2])
    assert (
        "Covering RAM's"
        in run("reproduce", "expac-cifar10", "--data", cifar, "--out", tmp_path / "a", "--epochs", 1).stdout
    )
    run("reproduce", "expac-cinic10", "--data", cinic, "--out", tmp_path / "b", "--models", tmp_path / "a")
    results = json.loads((tmp_path / "b" / "results.json").read_text())
    assert [(each["name"], each["images"]) for each in results["runs"]] == [
        (name, 40) for name in (*few.methods, *few.ablations)
    ]
    assert "trained on other data" in (tmp_path / "b" / "report.html").read_text()
    assert not (tmp_path / "b" / "models").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["expac-cifar100"], "has 100 classes, and this has 10"),
        (["expac-svhn", "--models", "x"], "Leave out --models"),
        (["expac-cinic10", "--models", "x"], "no finished"),
        (["rbm-mnist", "--minutes", 1], "Leave out --minutes"),
    ],
)
def test_a_mistake_is_refused(tmp_path, arguments, message):
    data = archive(tmp_path / "data.npz", [0])
    assert message in run("reproduce", *arguments, "--data", data, "--out", tmp_path / "out").stderr


def test_a_claim_holds_only_if_its_interval_says_so():
    right = {
        "cnn": 900,
        "soft-attention": 800,
        "expac": 700,
        "ram": 699,
        "gram": 600,
        "random": 650,
        "gain": 750,
    }
    evidence = SimpleNamespace(
        has=lambda name, view="own": name in right and view == "own",
        accuracy=lambda name: estimate([np.arange(1_000)[:, None] < right[name]]),
    )
    found = claims("CIFAR-10", False, evidence)
    assert [claim.holds for claim in found] == [True, False, False, False, True, True]
    assert found[1].measured.startswith("In points: expac − soft-attention -10.00 (")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["expac-gaussian"], 0),
        (["expac-np"], 0),
        (["expac", "expac-gaussian"], 2),
        (["expac", "expac-np"], 1),
    ],
)
def test_an_ablation_is_judged_exactly_when_its_full_model_ran(names, count):
    run = SimpleNamespace(model=SimpleNamespace(config=SimpleNamespace(method="expac")))
    right = {name: np.ones((10, 7), bool) for name in names}
    evidence = SimpleNamespace(
        contenders={name: [run] for name in names},
        has=lambda name, view="own": name in names and view == "own",
        accuracy=lambda name: estimate([right[name]]),
    )
    assert len(claims("MNIST", True, evidence)) == count
