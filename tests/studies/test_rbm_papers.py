import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.svm import SVC, LinearSVC
from typer.testing import CliRunner

from nextlook import NextlookWarning, UsageError
from nextlook.cli.main import app
from nextlook.core.geometry import Geometry
from nextlook.studies.driver import Claim
from nextlook.studies.papers import pretrained_net, rbm_bars, rbm_faces, rbm_mnist, svm
from nextlook.studies.papers.base import Bench, Labelled
from nextlook.studies.papers.reproduce import reproduce
from nextlook.studies.papers.results import Run, lead
from nextlook.training.checkpoint import read_checkpoint


def squares(count, side, seed):
    """Noise, brighter by class."""
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 60, (count, side, side))
    return (noise + 90 * labels[:, None, None]).astype(np.uint8), labels


def archive(path, side, **counts):
    arrays = {}
    for seed, (name, count) in enumerate(counts.items()):
        arrays[f"{name}_images"], arrays[f"{name}_labels"] = squares(count, side, seed)
    np.savez(path, **arrays)
    return path


def blobs(classes=4):
    """Classes that overlap, so that settings matter."""
    generator = torch.Generator().manual_seed(0)
    centres, labels = torch.randn(classes, 5, generator=generator), torch.arange(160) % classes
    return {
        name: (centres[labels] + torch.randn(160, 5, generator=generator) + 3, labels)
        for name in ("train", "validation", "test")
    }


def test_the_rbf_svm_is_libsvms_and_validation_chooses_it():
    data = blobs()
    outcome = svm.rbf_svm(data)
    variance = data["train"][0].numpy().var(axis=0).sum()
    grid = [SVC(gamma=width / variance, C=c) for width in svm._RBF_WIDTHS for c in svm._RBF_PENALTIES]
    data = {name: [each.numpy() for each in pair] for name, pair in data.items()}
    best = max((each.fit(*data["train"]) for each in grid), key=lambda each: each.score(*data["validation"]))
    assert (outcome.details["gamma"], outcome.details["C"]) == pytest.approx((best.gamma, best.C))
    assert outcome.accuracy == [pytest.approx(best.score(*data["test"]))]


def test_mirrored_vectors_count_as_further_training_vectors():
    data = blobs(2)
    vectors, labels = data["train"]
    outcome = svm.rbf_svm(data | {"mirrored": (vectors.flip(1), labels)})
    doubled = torch.cat([vectors, vectors.flip(1)]), labels.repeat(2)
    theirs = SVC(gamma=outcome.details["gamma"], C=outcome.details["C"]).fit(*doubled)
    assert outcome.accuracy == [pytest.approx(theirs.score(*data["test"]))] != svm.rbf_svm(data).accuracy


@pytest.mark.slow
def test_every_svm_on_faces_trains_on_each_image_and_its_mirror(tmp_path, monkeypatch):
    data = {
        name: Labelled(*squares(6, 48, seed)) for seed, name in enumerate(["train", "validation", "test"])
    }
    for name in ("rbf_svm", "linear_svm"):
        monkeypatch.setattr(rbm_faces, name, dict)
    flipped = data | {"train": Labelled(data["train"].images[..., ::-1].copy(), data["train"].labels)}
    bench = Bench(data, tmp_path, 1, 0, "cpu")
    model = bench.trained("controller", rbm_faces.CONFIG, 0)
    monkeypatch.setattr(Bench, "trained", lambda *_: model)
    *rbf, linear = (job.run() for job in rbm_faces.jobs(bench)[2:])
    *rbf_flipped, linear_flipped = (job.run() for job in rbm_faces.jobs(replace(bench, data=flipped))[2:])
    for ours, theirs in zip(rbf, rbf_flipped, strict=True):
        torch.testing.assert_close(ours["mirrored"], theirs["train"])
    assert len(linear["train"][0]) == 12
    torch.testing.assert_close([each.roll(6, 0) for each in linear["train"]], [*linear_flipped["train"]])


def test_the_linear_svm_is_liblinears():
    vectors, labels = blobs()["train"]
    # A large scale frees LIBLINEAR's bias from its penalty.
    theirs = LinearSVC(C=0.3, intercept_scaling=300, tol=1e-10, max_iter=10**5).fit(vectors, labels)
    ours = svm.fit_linear(vectors, labels, 0.3, torch.zeros(6, 4))
    np.testing.assert_allclose(ours, np.vstack([theirs.coef_.T, theirs.intercept_]), atol=0.01)


def test_the_pretrained_net_learns_and_repeats(monkeypatch):
    monkeypatch.setattr(pretrained_net, "_HIDDEN", 16)
    data = {name: ((vectors - 3).sigmoid(), labels) for name, (vectors, labels) in blobs(2).items()}
    first, second = (pretrained_net.pretrained_net(data, epochs=30, seed=1) for _ in range(2))
    assert first == second
    assert first.accuracy[0] > 0.8


def test_intervals_are_wilsons():
    run = Run(name="a", seed=0, images=10, accuracy=[0.5, 1])
    np.testing.assert_allclose(run.interval, [(0.2366, 0.7634), (0.7225, 1)], atol=1e-4)
    assert lead(0.5, 0.4, 4_900) == pytest.approx((0.1, 0.0804, 0.1196), abs=1e-4)


@pytest.mark.parametrize(
    ("ends", "to_beat", "to_match"),
    [
        ((0.001, 0.02), "Holds", "Holds"),
        ((-0.005, 0.02), "Undecided", "Holds"),
        ((-0.02, 0.02), "Undecided", "Undecided"),
        ((-0.005, -0.001), "Fails", "Fails"),
    ],
)
def test_a_claim_is_as_firm_as_its_worst_interval(ends, to_beat, to_match):
    differences = {"clear": (0.2, 0.1, 0.3), "other": (sum(ends) / 2, *ends)}
    assert [Claim.of("", differences, or_level=each).verdict for each in (False, True)] == [to_beat, to_match]


def test_each_claim_about_faces_follows_its_own_figures():
    figures = {
        "controller": [0.3, 0.4, 0.45, 0.44, 0.5, 0.55],
        "random": [0.3, 0.54],
        "rbf-svm": [0.49],
        "rbf-svm-half": [0.46],
        "linear-svm-49": [0.56],
    }
    runs = [Run(name=name, seed=0, images=3_589, accuracy=values) for name, values in figures.items()]
    verdicts = " ".join(claim.verdict for claim in rbm_faces.claims(runs))
    assert verdicts == "Fails Fails Undecided Undecided Holds Undecided Undecided"


@pytest.mark.slow
def test_the_bar_task_runs_from_the_command_line_and_keeps_finished_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(rbm_bars, "SEEDS", 2)
    command = ["reproduce", "rbm-bars", "--out", str(tmp_path), "--epochs", "2"]
    assert (
        "Fails: With the generative cost" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    )
    results = json.loads((tmp_path / "results.json").read_text())
    names = [(run["name"], run["seed"], len(run["accuracy"])) for run in results["runs"]]
    assert names == [("alpha-1", 0, 1), ("alpha-1", 1, 1), ("alpha-0", 0, 1), ("alpha-0", 1, 1)]
    assert Image.open(tmp_path / "results.png").width > 500

    (tmp_path / "results.json").write_text(json.dumps(results | {"runs": results["runs"][:3]}))
    again = CliRunner().invoke(app, command, catch_exceptions=False)
    assert again.stderr.count("Run '") == 1
    assert [run["accuracy"] for run in json.loads((tmp_path / "results.json").read_text())["runs"]] == [
        run["accuracy"] for run in results["runs"]
    ]
    with pytest.raises(UsageError, match="differ in: --epochs"):
        reproduce("rbm-bars", tmp_path, None, 3, 0, "cpu")


@pytest.mark.slow
def test_the_mnist_experiment_splits_in_order_and_fixates_at_9_and_19(tmp_path, monkeypatch):
    monkeypatch.setattr(rbm_mnist, "IMAGES", 210)
    parts = {"train": slice(120), "validation": slice(120, 150), "test": slice(-45, None)}
    monkeypatch.setattr(rbm_mnist, "SPLITS", parts)
    data = archive(tmp_path / "digits.npz", 28, test=30, train=180)
    with warnings.catch_warnings():
        warnings.simplefilter("error", NextlookWarning)  # such as that of an overlap
        warnings.filterwarnings("ignore", ".*(is no better than|most probable class does not)")
        results = reproduce("rbm-mnist", tmp_path / "out", data, 1, 0, "cpu")
    found = [(run.name, run.images, len(run.accuracy)) for run in results.runs]
    assert found == [("hybrid-sequential", 45, 4), ("hybrid", 45, 4), ("rbf-svm", 45, 1), ("rbm-net", 45, 1)]
    config = read_checkpoint(tmp_path / "out" / "hybrid-seed-0" / "checkpoint.safetensors").config
    assert (Geometry(**config.geometry).glimpse_shape, config.settings["cost"]) == ((98,), "hybrid")
    assert (np.array(config.settings["fixations"]) + 3).tolist() == [[9, 9], [9, 19], [19, 9], [19, 19]]


@pytest.mark.slow
def test_the_faces_experiment_runs(tmp_path):
    data = archive(tmp_path / "faces.npz", 48, train=102, validation=9, test=12)
    runs = reproduce("rbm-faces", tmp_path / "out", data, 2, 0, "cpu").runs
    assert [len(run.accuracy) for run in runs] == [6, 6, 1, 1, 1]
    assert [run.accuracy for run in runs[2:]] == [[1], [1], [1]]


@pytest.mark.parametrize(
    ("name", "has_data", "message"),
    [
        ("rbm-mnist", False, "Give it as --data"),
        ("rbm-mnist", True, "this has 6"),
        ("rbm-faces", True, "not FER2013"),
        ("rbm-bars", True, "Leave out --data"),
    ],
)
def test_the_wrong_data_is_refused_before_anything_is_written(tmp_path, name, has_data, message):
    data = archive(tmp_path / "other.npz", 8, train=3, validation=3, test=3) if has_data else None
    with pytest.raises(UsageError, match=message):
        reproduce(name, tmp_path / "out", data, None, 0, "cpu")
    assert not (tmp_path / "out").exists()


def test_a_users_own_results_are_never_replaced(tmp_path):
    (tmp_path / "results.json").write_text('{"mine": 1}')
    with pytest.raises(UsageError, match="another origin"):
        reproduce("rbm-bars", tmp_path, None, 1, 0, "cpu")
    assert (tmp_path / "results.json").read_text() == '{"mine": 1}'
