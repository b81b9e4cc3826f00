import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binom, multinomial

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.analysis import guarantees
from nextlook.analysis.calibration import fit_rules
from nextlook.analysis.calibration_data import find_pool, share_out
from nextlook.analysis.guarantees import Played, at
from nextlook.analysis.promises import Promises
from nextlook.data.dataset import fingerprint
from nextlook.data.readers import read_data
from nextlook.model.classifier import Case
from nextlook.portable.promises import in_label_set, tempered
from nextlook.scenes.images import open_scene
from nextlook.sensors.patch import PatchSensor

from toys import TINY, corner_images, run, simulated, train_tiny, write_folders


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
    beliefs, labels = simulated(5000, 0, sharpness)
    fitted = guarantees.fit_temperatures(beliefs[:, 0], labels)
    np.testing.assert_allclose(fitted, sharpness, rtol=0.07)


@given(st.integers(9, 60), st.sampled_from([0.5, 0.8, 0.9]), st.integers(0, 99))
def test_each_left_out_image_is_covered_often_enough_but_no_more(count, coverage, seed):
    beliefs, labels = simulated(count + 1, seed)
    played, beliefs, covered = Played.of(beliefs, labels), beliefs[:, 0, 0], 0
    for left_out in range(count + 1):
        others = np.arange(count + 1) != left_out
        floor = guarantees.fit_set_floor(played[others], np.zeros((count, 1), int), coverage)
        covered += in_label_set(beliefs[left_out], floor)[labels[left_out]]
    assert covered == max(math.ceil(round(coverage * (count + 1), 6)), (beliefs.argmax(1) == labels).sum())


@pytest.mark.parametrize(
    ("images", "max_loss", "confidence"), [(30, 0.1, 0.9), (80, 0.2, 0.95), (120, 0.05, 0.8)]
)
def test_no_rate_of_help_lets_too_large_a_loss_pass(images, max_loss, confidence):
    allowed = guarantees.harms_allowed(images, max_loss, confidence)
    harmed, helped = np.indices((images + 1,) * 2).reshape(2, -1)
    passes = (harmed <= allowed[helped.clip(max=len(allowed) - 1)]) & (harmed + helped <= images)
    counts = np.stack([harmed, helped, images - harmed - helped], axis=1)[passes]
    chances = [
        multinomial.pmf(counts, images, [rate + max_loss, rate, 1 - 2 * rate - max_loss]).sum()
        for rate in np.linspace(1e-9, (1 - max_loss) / 2.001, 150)
    ]
    assert 0.7 * (1 - confidence) < max(chances) <= 1 - confidence + 1e-6


@pytest.mark.parametrize("images", [299, 2000, 10_000])
def test_help_never_costs_allowance_and_much_help_earns_some(images):
    allowed = guarantees.harms_allowed(images, 0.01, 0.95)
    assert allowed[0] >= guarantees.most_harmed(images, 0.01, 0.95)
    assert (np.diff(allowed) >= 0).all()
    assert allowed[20] >= allowed[0] + 8


@pytest.mark.slow
def test_both_promises_hold_together_under_early_stopping():
    beliefs, labels = simulated(20_000, 0)
    world, promises, outcomes = Played.of(beliefs, labels), Promises(0.05, 0.9, 0.95), []
    for seed in range(1, 61):
        some = Played.of(*simulated(600, seed))
        thresholds, _, floor = fit_rules(some[:400], some[:0], some[400:], promises)
        stops = world.stops(thresholds)
        loss = world.is_right[..., -1].mean() - at(world.is_right, stops).mean()
        covered = in_label_set(at(beliefs, stops)[:, 0], floor)[np.arange(20_000), labels].mean()
        outcomes.append((loss, covered, stops.mean() + 1))
    losses, coverages, glimpses = np.array(outcomes).T
    assert (losses > 0.05).sum() <= binom.ppf(0.99, 60, 0.1)
    assert losses.mean() > 0.028  # so it is not safe just by being timid
    assert 0.945 < coverages.mean() < 0.96
    assert glimpses.mean() < 3.5


def test_a_rule_must_hold_for_each_run_and_not_on_their_average():
    good, labels = simulated(1000, 0)
    bad = good.copy()
    bad[:, :, 0] = np.roll(good[:, :, -1], 1, axis=-1)  # a first glimpse that is sure, and wrong
    alone, other, both = (
        fit_rules(*[Played.of(np.hstack(runs), labels)] * 3, Promises(0.05, 0.9))[0]
        for runs in ([good], [bad], [good, bad])
    )
    assert (other > alone).all()
    np.testing.assert_array_equal(both, other)


@given(st.integers(0, 40), st.integers(0, 200), st.sampled_from([None, 0.1]), st.sampled_from([None, 0.9]))
def test_the_shares_are_disjoint_and_large_enough_or_refused(validated, count, max_loss, coverage):
    validation, others = np.arange(validated), 100 + np.arange(count)
    needs = 30 * (validated < 30), 29 * bool(max_loss), 9 * bool(coverage)
    if count < sum(needs):
        with pytest.raises(UsageError, match=f"at least {sum(needs)} images.*there are {count}"):
            share_out(validation, others, Promises(max_loss, 0.95, coverage))
        return
    shares = share_out(validation, others, Promises(max_loss, 0.95, coverage))
    assert len(np.unique(np.concatenate(shares))) == sum(map(len, shares))
    assert all(len(share) >= least for share, least in zip(shares, (30, *needs[1:]), strict=True))


def test_only_images_without_a_say_in_the_model_are_used_and_each_once(plain, data, fresh):
    images, labels = (np.concatenate([old, new, new]) for old, new in zip(data, fresh, strict=True))
    pool = find_pool(plain._classifier, read_data((images, labels)), None, 0)
    assert sorted(pool.fresh) == sorted(map(fingerprint, map(open_scene, fresh[0])))
    assert sorted(pool.validation) == sorted(plain._classifier.splits["validation"])
    assert not len(find_pool(plain._classifier, read_data({"train": data, "test": fresh}), None, 0).fresh)
    assert (
        len(find_pool(plain._classifier, read_data({"train": data, "test": fresh}), "test", 0).fresh) == 300
    )


@pytest.mark.slow
def test_the_part_that_training_set_aside_is_found():
    data = corner_images(2000)
    model = train_tiny(data, method="gain", epochs=1)
    fitted = nextlook.calibrate(model, data, max_loss=0.1)
    assert fitted._classifier.config.stop.calibration.images == (200, 100, 0)
    assert nextlook.evaluate(fitted, data).images == 300


@pytest.mark.learns
def test_stopping_changes_no_glimpse_and_stopped_images_are_read_no_further(plain, calibrated, monkeypatch):
    # Floats, since bytes are read by a shorter way.
    images, reads, sense = corner_images(40, seed=2)[0] / np.float32(255), [], PatchSensor.sense
    full = [plain.look(image, seed=seed) for seed, image in enumerate(images)]
    monkeypatch.setattr(PatchSensor, "sense", lambda *given: reads.append(len(given[1])) or sense(*given))
    traces = calibrated._classifier.play(
        [Case(open_scene(image), 0, seed) for seed, image in enumerate(images)]
    )
    assert sum(reads) == sum(trace.steps for trace in traces) < 0.8 * 40 * plain.steps
    temperatures = calibrated._classifier.config.stop.calibration.temperatures
    for trace, whole in zip(traces, full, strict=True):
        assert trace.boxes == whole.boxes[: trace.steps]
        expected = tempered(whole.probabilities, temperatures)[: trace.steps]
        np.testing.assert_allclose(trace.probabilities, expected, atol=1e-5)
        assert (trace.stop_reason, trace.undecided) in [("calibrated", False), ("budget", True)]
        assert trace.guaranteed != trace.unfamiliar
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
    assert (trace.lapsed, trace.guaranteed) == (lapsed, not lapsed and not trace.unfamiliar)


def test_they_lapse_at_another_resolution_and_hold_under_calibrated_costs(plain, calibrated, fresh):
    assert calibrated.look(fresh[0][0].repeat(2, 0).repeat(2, 1)).lapsed == ["resolution"]
    thrifty = nextlook.calibrate(plain, fresh, max_loss=0.1, travel_cost=0.5)
    assert thrifty.look(fresh[0][0]).travel_cost == 0.5
    assert thrifty.look(fresh[0][0], seed=0).lapsed == []
    assert thrifty.look(fresh[0][0], travel_cost=0).lapsed == ["costs"]


@pytest.mark.parametrize("method", ["expac", "expac-pixels", "rbm", "ram", "gram", "random"])
@pytest.mark.slow
def test_every_glimpse_method_is_calibrated(method, data, fresh):
    model = nextlook.calibrate(train_tiny(data, method=method), fresh, max_loss=0.1, coverage=0.9)
    result = nextlook.evaluate(model, corner_images(200, seed=3))
    assert result.stopped.accuracy >= result.accuracy[-1] - 0.15
    assert result.stopped.coverage >= 0.8
    assert result.stopped.guaranteed == pytest.approx(1 - result.stopped.unfamiliar)
    assert result.stopped.unfamiliar < 0.06
    assert result.stopped.mean_glimpses < 3


def test_evaluation_warns_of_calibration_images_and_tells_of_lapses(calibrated, fresh):
    with pytest.warns(NextlookWarning, match="calibrated on 300 of these"):
        assert nextlook.evaluate(calibrated, fresh, policy="random").stopped.guaranteed == 0


def test_repeating_the_models_own_option_is_no_lapse_but_no_promise_is_no_guarantee(plain, calibrated, fresh):
    unseen = corner_images(20, seed=5)
    assert nextlook.evaluate(calibrated, unseen, first="random").stopped.guaranteed > 0.8
    tempered_only = nextlook.calibrate(plain, fresh)
    assert nextlook.evaluate(tempered_only, unseen).stopped.guaranteed == 0
    assert len(tempered_only._classifier.splits["calibrated"]) == 60


def test_evaluation_leaves_out_what_the_model_knows_unless_it_is_asked_for(plain, data, fresh):
    mixed = tuple(np.concatenate([old, new[:10]]) for old, new in zip(data, fresh, strict=True))
    with pytest.warns(NextlookWarning, match="Left out 170 image"):
        assert nextlook.evaluate(plain, mixed).images == 40
    with pytest.warns(NextlookWarning, match="overlap the model's own"):
        assert nextlook.evaluate(plain, mixed, split="all").images == 210


def test_a_group_counts_once(plain, fresh, tmp_path):
    write_folders(tmp_path, fresh[0][:60], fresh[1][:60])
    rows = [f"{label}/{index:03}.png,{label},p{index % 3}" for index, label in enumerate(fresh[1][:60])]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    with pytest.warns(NextlookWarning, match="3 of 60"), pytest.raises(UsageError, match="there are 3"):
        nextlook.calibrate(plain, tmp_path / "labels.csv", coverage=0.9)


@pytest.mark.learns
@pytest.mark.slow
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
    assert after["stopped"]["loss"] == pytest.approx(after["accuracy"][-1] - after["stopped"]["accuracy"])
    assert "Stopping early loses" in run("eval", folder, photos).stdout
    answer = json.loads(run("predict", folder, photos / "dark/000.png", "--json", "--seed", 0).stdout)
    assert (answer["stop_reason"], answer["guaranteed"], answer["label_set"]) == (
        "calibrated",
        True,
        ["dark"],
    )


@pytest.mark.slow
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


def test_images_of_one_class_are_refused_and_an_absent_class_is_named(plain, fresh):
    dark = fresh[0][::2], fresh[1][::2]
    with pytest.raises(UsageError, match="of one class, 'dark'"):
        nextlook.calibrate(plain, dark, max_loss=0.1)
    with pytest.warns(NextlookWarning, match="no calibration image.*light"):
        nextlook.calibrate(plain, dark)


@pytest.mark.learns
def test_labels_that_are_shifted_or_shuffled_are_told(plain, fresh):
    with pytest.raises(UsageError, match=r"look shifted.*'dark' as 'light'"):
        nextlook.calibrate(plain, (fresh[0], np.roll(fresh[1], 1)), coverage=0.9)
    with pytest.warns(NextlookWarning, match="Calibrating cannot make it more accurate"):
        nextlook.calibrate(plain, (fresh[0], np.sort(fresh[1])), coverage=0.9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda images: images / 255,
        lambda images: images.astype(np.float32) / 255,
        lambda images: images.astype(np.uint16) * 257,
        lambda images: images.astype(np.uint16) << 8,
        lambda images: images.astype(np.int64),
    ],
)
def test_training_images_in_another_type_are_known(plain, data, fresh, convert):
    copies = convert(data[0]), data[1]
    mixed = np.concatenate([copies[0], convert(fresh[0][:30])]), np.append(data[1], fresh[1][:30])
    with pytest.warns(NextlookWarning, match=r"170 image.s. are left out.*another type"):
        assert nextlook.calibrate(plain, mixed, max_loss=0.1)._classifier.calibration.images == (30, 30, 0)
    with pytest.warns(NextlookWarning, match="trained on 150 and validated on 20"):
        nextlook.evaluate(plain, copies)


def test_calibration_says_that_training_set_nothing_aside(photos, tmp_path):
    config = tmp_path / "tiny.json"
    config.write_text(json.dumps(TINY["gain"]))
    said = run("train", photos, "--out", tmp_path / "model", "--config", config, "--epochs", 1).stderr
    assert "calibrate" not in said
    assert "`train` set none aside" in run("calibrate", tmp_path / "model", photos, "--coverage", 0.9).stderr


def test_what_is_kept_of_an_image_does_not_grow_with_the_classes():
    few, many = (
        Played.of(np.full((9, 2, 7, count), 1 / count, np.float32), np.zeros(9, int)) for count in (2, 999)
    )
    for name, values in vars(many).items():
        assert (values.base is None or values.base.size == values.size, values.nbytes) == (
            True,
            vars(few)[name].nbytes,
        )
