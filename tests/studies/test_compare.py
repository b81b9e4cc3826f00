import csv
import json
import shutil
import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook import Box, parts
from nextlook.analysis.cases import select
from nextlook.data.readers import read_data
from nextlook.data.spreadsheets import as_text
from nextlook.studies.comparison import compare as driver
from nextlook.studies.comparison import measuring
from nextlook.studies.comparison.bootstrap import estimate
from nextlook.studies.comparison.occlusion import occluded
from nextlook.studies.comparison.plan import Entrant, Plan
from nextlook.training.trainer import Trainer

from toys import COMPARED, corner_images, run, tiny_tables, train_tiny

pytestmark = pytest.mark.slow


def results_in(out):
    return json.loads((out / "results.json").read_text())


def rows_in(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def quick(photos, tmp_path):
    """Compares cheap methods."""

    def compare(methods, *flags, data=photos):
        config = tiny_tables(tmp_path / "tiny.json", small={"method": "random", "hidden": 4})
        return run(
            "compare",
            data,
            "--methods",
            methods,
            "--out",
            tmp_path / "out",
            "--epochs",
            1,
            "--config",
            config,
            *flags,
        )

    return compare


def test_every_figure_is_the_one_that_eval_gives(comparison):
    data, out = comparison
    results = results_in(out)
    assert [(each["name"], each["seed"]) for each in results["runs"]] == [(name, 0) for name in COMPARED]
    asked = {
        "random": {"policy": "random"},
        "fixed": {"policy": "fixed"},
        "interpolated": {"interpolate": True},
    }
    asked["samples-4"] = {"samples": 4}
    for method in results["methods"]:
        model = nextlook.load(out / "models" / f"{method['name']}-seed-0")
        for view, curve in {"own": method, **method["views"]}.items():
            if view in asked or view == "own":
                expected = nextlook.evaluate(model, data, **asked.get(view, {}))
                assert (curve["accuracy"], curve["area"]) == (pytest.approx(expected.accuracy), expected.area)
    views = {each["name"]: set(each["views"]) for each in results["methods"]}
    assert views["cnn"] == {"train"}
    assert views["gram"] == {"train", "random", "fixed", "occluded", "led-by-gain", "led-by-expac-pixels"}
    assert views["expac-pixels"] > {*asked, "occluded-interpolated"}


def test_a_crossed_observer_reads_the_glimpses_that_the_other_policy_chose(comparison):
    photos, out = comparison
    observer, leader = (nextlook.load(out / "models" / f"{name}-seed-0") for name in ("expac-pixels", "gain"))
    model = leader._classifier
    right = []
    for case in select(model, read_data(photos), None, None, 0).cases(model):
        order = torch.tensor(leader.look(case.scene, seed=case.seed).positions)
        trace = observer.with_policy(lambda _, order=order: Scripted(order)).look(case.scene)
        right.append(trace.probabilities.argmax(axis=1) == case.label)
    results = json.loads((out / "results.json").read_text())["methods"][COMPARED.index("expac-pixels")]
    assert results["views"]["led-by-gain"]["accuracy"] == pytest.approx(np.mean(right, axis=0))


class Scripted(parts.Policy):
    def __init__(self, order):
        super().__init__()
        self.order = order

    def choose(self, situation, observer, sensor):
        return parts.Choice(self.order[situation.step, None])


def test_methods_share_their_split_augmentation_and_first_glimpses(comparison, data):
    models = [nextlook.load(comparison[1] / "models" / f"{name}-seed-0") for name in COMPARED]
    assert len({tuple(model._classifier.splits["test"]) for model in models}) == 1
    assert (
        len(
            {
                tuple(model._classifier.config.settings[key] for key in ("shift", "jitter", "flip"))
                for model in models
            }
        )
        == 1
    )
    firsts = {tuple(model.look(data[0][0], seed=3).positions[0]) for model in models if model.steps > 1}
    assert len(firsts) == 1


def test_the_tables_agree_with_the_results_and_keep_names_as_text(comparison):
    out = comparison[1]
    methods = results_in(out)["methods"]
    header, *rows = rows_in(out / "predictions.csv")
    assert {row[1] for row in rows} == {"'=1+1", "<img src=x onerror=alert(1)>"}
    assert all(row[0].startswith(row[1]) for row in rows)  # and so hold no path to the data
    for column, method in enumerate(methods, start=2):
        assert header[column] == f"{method['name']}, seed 0"
        assert np.mean([row[column] == row[1] for row in rows]) == pytest.approx(method["accuracy"][-1])
    assert [float(row[2]) for row in rows_in(out / "summary.csv")[1:]] == [
        each["accuracy"][-1] for each in methods
    ]
    own = [float(row[4]) for row in rows_in(out / "curves.csv") if row[:2] == ["gain", "own"]]
    assert own == methods[0]["accuracy"]
    assert Image.open(out / "figures" / "accuracy.png").width > 500


@pytest.mark.parametrize("name", ["=A1", "+x", "-x", "@x", " =1", "\tx", "007", "1-2", "1e5", "3.10", "TRUE"])
def test_what_a_spreadsheet_would_change_is_marked_as_text(name):
    assert as_text(name) == f"'{name}"


@given(st.text())
def test_marking_can_be_undone(name):
    assert as_text(name).removeprefix("'") == name
    assert [as_text(plain) for plain in ("7", "cat", "e")] == ["7", "cat", "e"]


def test_a_broken_comparison_goes_on_without_repeating_anything(quick, tmp_path, monkeypatch):
    trained, played = [], []

    def train(data, **options):
        trained.append(options["config"]["method"])
        if len(trained) == 2:
            raise KeyboardInterrupt
        return nextlook.train(data, **options)

    play = measuring._play
    monkeypatch.setattr(driver, "train", train)
    monkeypatch.setattr(
        measuring, "_play", lambda *arguments: played.append(arguments[2]) or play(*arguments)
    )
    assert quick("random,cnn").exit_code == 130
    (before,) = results_in(tmp_path / "out")["runs"]
    assert quick("random,cnn").exit_code == quick("cnn,small,random").exit_code == 0
    assert trained == ["random", "cnn", "cnn", "random"]
    assert len(played) == len(set(played)) == 6
    assert results_in(tmp_path / "out")["runs"][2] == before


def test_a_run_on_record_whose_model_is_half_trained_is_finished(quick, tmp_path, monkeypatch):
    quick("random")
    folder, (whole,) = tmp_path / "out" / "models" / "random-seed-0", results_in(tmp_path / "out")["runs"]
    shutil.rmtree(folder)
    train_batch = Trainer._train_batch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "_train_batch", lambda *each: (train_batch(*each), signal.raise_signal(signal.SIGINT))
        )
        assert quick("random").exit_code == 130
    quick("random")
    assert results_in(tmp_path / "out")["runs"][0]["accuracy"] == whole["accuracy"]
    assert results_in(tmp_path / "out")["runs"][0]["epochs"] == 1


@pytest.mark.parametrize(
    ("table", "message"), [("[expca]\nhidden = 4", "not a method"), ("[cnn]\nminutes = 9", "share minutes")]
)
def test_a_misspelt_or_unfair_table_is_refused(photos, tmp_path, table, message):
    (tmp_path / "config.toml").write_text(table)
    flags = "--methods", "cnn", "--config", tmp_path / "config.toml"
    assert message in run("compare", photos, "--out", tmp_path / "out", *flags).stderr


def test_changed_conditions_are_refused(quick, tmp_path, photos):
    assert "does not fit" in quick("random", "--glimpse", 99).stderr
    assert quick("random").exit_code == 0  # nothing had been trained, so the mend is no change
    assert "differ in: flip" in quick("cnn", "--flip").stderr
    other = shutil.copytree(photos, tmp_path / "other")
    assert quick("random", data=other).exit_code == 0
    next((other / "dark").iterdir()).unlink()
    assert "differ in: data" in quick("random", data=other).stderr


def test_seeds_share_the_split_and_are_averaged(quick, tmp_path):
    quick("random", "--seeds", 2, "--config", tiny_tables(tmp_path / "seeded.json", seed="4"))
    results = results_in(tmp_path / "out")
    one, other = (nextlook.load(tmp_path / "out" / "models" / f"random-seed-{seed}") for seed in (4, 5))
    assert np.array_equal(one._classifier.splits["test"], other._classifier.splits["test"])
    assert [each["seed"] for each in results["runs"]] == results["methods"][0]["seeds"] == [4, 5]
    mean = np.mean([each["accuracy"] for each in results["runs"]], axis=0)
    assert results["methods"][0]["accuracy"] == pytest.approx(mean)


@pytest.mark.filterwarnings("always")
def test_the_explorer_replays_a_calibrated_model_as_it_was_scored(quick, data, tmp_path, monkeypatch):
    model = train_tiny(data, method="gain", epochs=12)
    nextlook.calibrate(model, corner_images(100, seed=1), max_loss=0.2, travel_cost=1).save(tmp_path / "gain")
    traces, look = [], nextlook.Model.look
    monkeypatch.setattr(nextlook.Model, "look", lambda *a, **k: traces.append(look(*a, **k)) or traces[-1])
    quick("random", "--model", tmp_path / "gain")
    assert {(trace.steps, trace.travel_cost) for trace in traces} == {(3, 0)}


def test_a_trained_model_joins_and_any_overlap_is_told(quick, data, tmp_path):
    train_tiny(data, {"steps": 2}, "random", seed=9).save(tmp_path / "random")
    before = {path: path.read_bytes() for path in (tmp_path / "random").iterdir()}
    assert "trained or validated on" in quick("random", "--model", tmp_path / "random").stderr
    trained, given = results_in(tmp_path / "out")["methods"]
    assert (given["name"], given["training_seconds"], given["images"]) == (
        "random-2",
        None,
        trained["images"],
    )
    assert (len(trained["notes"]), len(given["notes"])) == (0, 2)
    assert {path: path.read_bytes() for path in (tmp_path / "random").iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["random,rma"], "no method 'rma'"),
        (["random,expac", "--scales", 2], "For 'expac'"),
        (["../x"], "not a method's name"),
        ([""], "nothing to compare"),
        (["random", "--model", "nowhere"], "not a model"),
        (["random", "--seeds", 0], "from 1 to"),
        (["random", "--limit", 0], "at least 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_trained(quick, tmp_path, arguments, message):
    result = quick(*arguments)
    assert (result.exit_code, message in result.stderr, (tmp_path / "out").exists()) == (2, True, False)


def test_a_users_own_report_is_never_replaced(quick, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    assert "another origin" in quick("random").stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_intervals_match_the_normal_approximation_and_differences_are_paired():
    random = np.random.default_rng(0)
    first = random.random((4_000, 1)) < 0.7
    second = first & (random.random((4_000, 1)) < 0.99)
    for values, found in (
        (first, estimate([first])),
        (first & ~second, estimate([first]) - estimate([second], 1)),
    ):
        half = 1.96 * values.std() / 4_000**0.5
        assert found.interval[0] == pytest.approx(
            (values.mean() - half, values.mean() + half), abs=0.2 * half
        )


def test_seeds_that_disagree_widen_the_interval():
    runs = [np.arange(2_000)[:, None] < right for right in (1_000, 1_200, 1_400)]
    (low, high), (narrow_low, narrow_high) = estimate(runs).interval[0], estimate(runs[1:2] * 3).interval[0]
    assert low < 0.53 < narrow_low < 0.6 < narrow_high < 0.67 < high


@pytest.mark.learns
def test_occlusion_equals_painting_the_boxes_in_the_mean_colour(model, data):
    judge, images = train_tiny(data, method="cnn", epochs=8), corner_images(24, seed=1)
    selection = select(model._classifier, read_data(images), None, None, 0)
    episodes = measuring._play(model._classifier, selection, "", progress=False)
    covered = occluded(judge._classifier, selection, episodes, model._classifier.space)
    for image, positions, answers in zip(images[0], episodes.positions, covered.predictions, strict=True):
        painted = image.astype(np.float32) / 255
        expected = [judge.look(painted).probabilities.argmax()]
        for top, left in positions:
            painted[Box(top, left, 4, 4).slices] = np.array(judge._classifier.config.preprocessing.mean) / 255
            expected.append(judge.look(painted).probabilities.argmax())
        assert answers.tolist() == expected
    assert covered.is_right[:, 0].mean() > covered.is_right[:, -1].mean()
    assert covered.area.tolist() == pytest.approx([0, 1 / 12, 2 / 12, 3 / 12])


def test_the_empty_class_goes_only_to_the_methods_that_take_it():
    plan = Plan(
        "compare", "", [Entrant(name, {"method": name}) for name in ("zoom", "gain")], {"empty": "ok"}
    )
    assert [plan.options_of(each, 0).get("empty") for each in plan.entrants] == ["ok", None]
