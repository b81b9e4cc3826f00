import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binom

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.analysis import guarantees
from nextlook.analysis.calibration import Beliefs, Promises, fit_values
from nextlook.analysis.calibration_data import find_pool, share_out
from nextlook.core.calibration import in_label_set, tempered
from nextlook.data.dataset import fingerprint
from nextlook.data.readers import read_data
from nextlook.model.classifier import Case
from nextlook.sensors.patch import PatchSensor

from toys import corner_images, run, train_tiny, write_folders


def simulated(count, seed, sharpness=1.0):
    """Exact posteriors over 4 classes after each of 5 noisy looks, made too sure by `sharpness`."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 4, count)
    evidence = random.normal(size=(count, 5, 4)) + np.eye(4)[labels][:, None]
    weights = np.exp(sharpness * evidence.cumsum(axis=1))
    return Beliefs((weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32), labels)


@pytest.fixture(scope="module")
def plain(data):
    return train_tiny(data, method="gain", epochs=12)


@pytest.fixture(scope="module")
def fresh():
    return corner_images(300, seed=1)


@pytest.fixture(scope="module")
def calibrated(plain, fresh):
    return nextlook.calibrate(plain, fresh, max_loss=0.05, coverage=0.9)


@given(st.integers(1, 3000), st.floats(0.001, 0.5), st.floats(0.5, 0.999))
def test_the_allowed_harm_is_the_exact_binomial_tests(images, max_loss, confidence):
    most = guarantees.most_harmed(images, max_loss, confidence)
    assert binom.cdf(most, images, max_loss) <= 1 - confidence + 1e-9
    assert binom.cdf(most + 1, images, max_loss) > 1 - confidence - 1e-9


@pytest.mark.parametrize(("max_loss", "confidence", "needed"), [(0.01, 0.95, 299), (0.1, 0.9, 22)])
def test_the_images_needed_are_the_fewest_that_can_vouch(max_loss, confidence, needed):
    assert guarantees.images_for_loss(max_loss, confidence) == needed
    assert [guarantees.most_harmed(count, max_loss, confidence) for count in (needed - 1, needed)] == [-1, 0]


@pytest.mark.parametrize("sharpness", [0.5, 1, 2.5])
def test_the_temperatures_undo_a_known_distortion(sharpness):
    played = simulated(5000, 0, sharpness)
    fitted = guarantees.fit_temperatures(played.probabilities, played.labels)
    np.testing.assert_allclose(fitted, sharpness, rtol=0.07)


@given(st.integers(9, 60), st.sampled_from([0.5, 0.8, 0.9]), st.integers(0, 99))
def test_each_left_out_image_is_covered_often_enough_but_no_more(count, coverage, seed):
    played = simulated(count + 1, seed)
    beliefs, labels, covered = played.probabilities[:, 0], played.labels, 0
    for left_out in range(count + 1):
        others = np.arange(count + 1) != left_out
        floor = guarantees.fit_set_floor(beliefs[others], labels[others], coverage)
        covered += in_label_set(beliefs[left_out], floor)[labels[left_out]]
    assert covered == max(math.ceil(round(coverage * (count + 1), 6)), (beliefs.argmax(1) == labels).sum())


def test_both_promises_hold_together_under_early_stopping():
    world, promises = simulated(20_000, 0, 2), Promises(0.05, 0.9, 0.95)
    rows, outcomes = np.arange(20_000), []
    for seed in range(1, 61):
        some = simulated(700, seed, 2)
        fitted = fit_values(some[:100], some[100:500], some[500:], promises)
        beliefs = tempered(world.probabilities, fitted["temperatures"])
        stops = guarantees.stopping_steps(beliefs.max(axis=-1), np.float32(fitted["thresholds"]))
        is_right = beliefs.argmax(axis=-1) == world.labels[:, None]
        harm = (is_right[:, -1] & ~is_right[rows, stops]).mean()
        covered = in_label_set(beliefs[rows, stops], fitted["set_floor"])[rows, world.labels].mean()
        outcomes.append((harm, covered, stops.mean() + 1))
    harms, coverages, glimpses = np.array(outcomes).T
    assert (harms > 0.05).sum() <= binom.ppf(0.99, 60, 0.1)
    assert harms.mean() > 0.025  # so it is not safe just by being timid
    assert 0.945 < coverages.mean() < 0.96
    assert glimpses.mean() < 3.5


@given(st.integers(0, 40), st.integers(0, 200), st.sampled_from([None, 0.1]), st.sampled_from([None, 0.9]))
def test_the_shares_are_disjoint_and_large_enough_or_refused(validated, count, max_loss, coverage):
    validation, others = np.arange(validated), 100 + np.arange(count)
    needs = 30 * (validated < 30), 29 * bool(max_loss), 9 * bool(coverage)
    if count < sum(needs):
        with pytest.raises(UsageError, match=f"at least {sum(needs)} images.*there are {count}"):
            share_out(validation, others, max_loss, 0.95, coverage)
        return
    shares = share_out(validation, others, max_loss, 0.95, coverage)
    assert len(np.unique(np.concatenate(shares))) == sum(map(len, shares))
    assert all(len(share) >= least for share, least in zip(shares, (30, *needs[1:]), strict=True))


def test_only_images_without_a_say_in_the_model_are_used_and_each_once(plain, data, fresh):
    images, labels = (np.concatenate([old, new, new]) for old, new in zip(data, fresh, strict=True))
    pool = find_pool(plain._classifier, read_data((images, labels)), None, 0)
    assert sorted(pool.fresh) == sorted(map(fingerprint, fresh[0]))
    assert sorted(pool.validation) == sorted(plain._classifier.splits["validation"])
    assert not len(find_pool(plain._classifier, read_data({"train": data, "test": fresh}), None, 0).fresh)
    assert (
        len(find_pool(plain._classifier, read_data({"train": data, "test": fresh}), "test", 0).fresh) == 300
    )


def test_the_part_that_training_set_aside_is_found():
    data = corner_images(2000)
    model = train_tiny(data, method="gain", epochs=1)
    fitted = nextlook.calibrate(model, data, max_loss=0.1)
    assert fitted._classifier.config.stop.calibration.images == (200, 100, 0)
    assert nextlook.evaluate(fitted, data).images == 300


@pytest.mark.learns
def test_stopping_changes_no_glimpse_and_stopped_images_are_read_no_further(plain, calibrated, monkeypatch):
    images, reads, sense = corner_images(40, seed=2)[0], [], PatchSensor.sense
    full = [plain.look(image, seed=seed) for seed, image in enumerate(images)]
    monkeypatch.setattr(PatchSensor, "sense", lambda *given: reads.append(len(given[1])) or sense(*given))
    traces = calibrated._classifier.play([Case(image, 0, seed) for seed, image in enumerate(images)])
    assert sum(reads) == sum(trace.steps for trace in traces) < 0.8 * 40 * plain.steps
    temperatures = calibrated._classifier.config.stop.calibration.temperatures
    for trace, whole in zip(traces, full, strict=True):
        assert trace.boxes == whole.boxes[: trace.steps]
        expected = tempered(whole.probabilities, temperatures)[: trace.steps]
        np.testing.assert_allclose(trace.probabilities, expected, atol=1e-5)
        assert (trace.stop_reason, trace.undecided) in [("calibrated", False), ("budget", True)]
        assert trace.guaranteed
        assert trace.label_set[0] == trace.label
    assert not plain.calibrated
    assert (full[0].guaranteed, full[0].undecided, full[0].label_set) == (False, False, None)


def test_an_episode_is_undecided_if_the_budget_runs_out_first(calibrated, data):
    trace = calibrated.look(data[0][0], seed=0, steps=1, forbidden=[Box(0, 12, 4, 4)])
    assert trace.probability < calibrated._classifier.config.stop.calibration.thresholds[0]
    assert (trace.stop_reason, trace.undecided, trace.label in trace.classes) == ("budget", True, True)


@pytest.mark.parametrize(
    ("options", "lapsed"),
    [
        ({"first": "learned"}, ["policy"]),
        ({"interpolate": True}, ["policy"]),
        ({"steps": 2}, ["budget"]),
        ({"stop_at": 0.6}, ["stop rule"]),
        ({"min_gain": 0.1}, ["stop rule"]),
        ({"stop_early": False}, ["stop rule"]),
        ({"travel_cost": 0.1}, ["costs"]),
        ({"forbidden": [(0, 0, 1, 1)]}, ["forbidden regions"]),
        ({"first": "random", "steps": 3, "read_cost": 5}, []),
    ],
)
def test_the_trace_says_when_the_guarantees_lapse(calibrated, data, options, lapsed):
    trace = calibrated.look(data[0][0], seed=0, **options)
    assert (trace.lapsed, trace.guaranteed) == (lapsed, not lapsed)


def test_they_lapse_at_another_resolution_and_hold_under_calibrated_costs(plain, calibrated, fresh):
    assert calibrated.look(fresh[0][0].repeat(2, 0).repeat(2, 1)).lapsed == ["resolution"]
    thrifty = nextlook.calibrate(plain, fresh, max_loss=0.1, travel_cost=0.5)
    assert thrifty.look(fresh[0][0]).travel_cost == 0.5
    assert thrifty.look(fresh[0][0]).guaranteed
    assert thrifty.look(fresh[0][0], travel_cost=0).lapsed == ["costs"]


@pytest.mark.parametrize("method", ["expac", "expac-pixels", "rbm", "ram", "gram", "random"])
def test_every_glimpse_method_is_calibrated(method, data, fresh):
    model = nextlook.calibrate(train_tiny(data, method=method), fresh, max_loss=0.1, coverage=0.9)
    result = nextlook.evaluate(model, corner_images(200, seed=3))
    assert result.stopped.accuracy >= result.accuracy[-1] - 0.15
    assert result.stopped.coverage >= 0.8
    assert result.stopped.guaranteed == 1
    assert result.stopped.mean_glimpses < 3


def test_evaluation_warns_of_calibration_images_and_tells_of_lapses(calibrated, fresh):
    with pytest.warns(NextlookWarning, match="calibrated on 300 of these"):
        assert nextlook.evaluate(calibrated, fresh, policy="random").stopped.guaranteed == 0


def test_repeating_the_models_own_option_is_no_lapse_but_no_promise_is_no_guarantee(plain, calibrated, fresh):
    unseen = corner_images(20, seed=5)
    assert nextlook.evaluate(calibrated, unseen, first="random").stopped.guaranteed == 1
    tempered_only = nextlook.calibrate(plain, fresh)
    assert nextlook.evaluate(tempered_only, unseen).stopped.guaranteed == 0
    assert len(tempered_only._classifier.splits["calibrated"]) == 60


def test_a_group_counts_once(plain, fresh, tmp_path):
    write_folders(tmp_path, fresh[0][:60], fresh[1][:60])
    rows = [f"{label}/{index:03}.png,{label},p{index % 3}" for index, label in enumerate(fresh[1][:60])]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    with pytest.warns(NextlookWarning, match="3 of 60"), pytest.raises(UsageError, match="there are 3"):
        nextlook.calibrate(plain, tmp_path / "labels.csv", coverage=0.9)


@pytest.mark.learns
def test_the_command_saves_what_eval_and_predict_then_use(plain, fresh, photos, tmp_path):
    plain.save(folder := tmp_path / "model")
    new = write_folders(tmp_path / "new", *fresh)
    before = json.loads(run("eval", folder, photos, "--json").stdout)
    refused = run("calibrate", folder, new, "--max-loss", 0.001)
    assert refused.exit_code == 2
    assert "at least 3,025 images" in refused.stderr
    assert not nextlook.load(folder).calibrated
    assert run("calibrate", folder, new, "--max-loss", 0.05, "--coverage", 0.9).exit_code == 0
    assert Image.open(folder / "reliability.png").width > 500
    after = json.loads(run("eval", folder, photos, "--json").stdout)
    assert "stopped" not in before
    assert (after["accuracy"], after["images"]) == (before["accuracy"], before["images"])
    assert after["stopped"]["mean_glimpses"] < 3
    assert after["stopped"]["coverage"] >= after["stopped"]["accuracy"] > 0.8
    assert "Stopping early" in run("eval", folder, photos).stdout
    answer = json.loads(run("predict", folder, photos / "dark/000.png", "--json", "--seed", 0).stdout)
    assert (answer["stop_reason"], answer["guaranteed"], answer["label_set"]) == (
        "calibrated",
        True,
        ["dark"],
    )


def test_resuming_a_finished_run_keeps_its_calibration(data, fresh, tmp_path):
    model = train_tiny(data, method="gain", out=tmp_path)
    nextlook.calibrate(model, fresh, coverage=0.9).save(tmp_path)
    train_tiny(data, method="gain", out=tmp_path, resume=True)
    assert nextlook.load(tmp_path).calibrated
    with pytest.warns(NextlookWarning, match="calibration is gone"):
        train_tiny(data, method="gain", out=tmp_path, overwrite=True, seed=1)
    assert not nextlook.load(tmp_path).calibrated


def test_a_calibration_for_other_steps_is_damage(calibrated, tmp_path):
    calibrated.save(tmp_path / "a")
    config = shutil.copytree(tmp_path / "a", tmp_path / "b") / "config.json"
    config.write_text(config.read_text().replace('"steps": 3', '"steps": 2'))
    with pytest.raises(UsageError, match="values for 2 steps"):
        nextlook.load(config.parent)


@pytest.mark.parametrize(
    "options",
    [{"max_loss": 1}, {"max_loss": 0}, {"coverage": 95}, {"confidence": math.nan}, {"coverage": "x"}],
)
def test_promises_must_be_fractions(plain, options):
    with pytest.raises(UsageError, match="fraction between 0 and 1"):
        nextlook.calibrate(plain, "no/such/data", **options)
