import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import nextlook
from nextlook import NextlookWarning
from nextlook.analysis import doubts
from nextlook.analysis.calibration import fit_rules
from nextlook.analysis.calibration_data import Promises, find_pool, for_recall
from nextlook.analysis.guarantees import Played, at, fit_recall
from nextlook.core.calibration import in_label_set
from nextlook.data.augment import turned
from nextlook.data.readers import read_data
from nextlook.deploy.grid_runner import Runner
from nextlook.parts import FixedPolicy, RandomPolicy
from nextlook.training.batches import PixelLessons
from nextlook.training.checkpoint import read_checkpoint

from toys import corner_images, prepared, run, same_weights, simulated, spot_scenes, train_tiny, write_folders


def uneven(count, seed, every=10):
    """One image in `every` is "light", and half of those have a faint corner."""
    images, labels = corner_images(2 * count, seed=seed)
    rows = 2 * np.arange(count) + (np.arange(count) % every == 0)
    images, labels = images[rows], labels[rows]
    images[:: 2 * every, :4, -4:] -= 150
    return images, labels


@pytest.fixture(scope="module")
def trained():
    return train_tiny(uneven(400, 0), method="gain", epochs=8)


@pytest.fixture(scope="module")
def wary(trained):
    return nextlook.calibrate(trained, uneven(500, 1), recall={"light": 0.9}, max_loss=0.1, coverage=0.8)


def test_an_epoch_repeats_a_rare_class_and_the_probabilities_undo_that(trained, monkeypatch):
    seen, make = [], PixelLessons.made
    monkeypatch.setattr(PixelLessons, "made", lambda *given: seen.append(make(*given)) or seen[-1])
    assert train_tiny(uneven(400, 0), method="gain", epochs=1)._classifier.config.repeats == (1, 4)
    assert torch.cat([batch.labels for batch in seen]).bincount().tolist() == [270, 4 * 30]
    trace = trained.look(uneven(1, 2)[0][0], seed=0)
    weights = np.exp(trace.log_beliefs[1:]) / [1, 4]
    np.testing.assert_allclose(trace.probabilities, weights / weights.sum(axis=1, keepdims=True), rtol=1e-4)
    assert not train_tiny(uneven(400, 0), {"balance": 0}, "gain", epochs=1)._classifier.config.repeats


@pytest.mark.learns
def test_without_any_evidence_the_probability_is_the_frequency_and_a_constant_answer_is_told():
    blank = np.random.default_rng(0).integers(127, 129, (600, 12, 16, 3), dtype=np.uint8), uneven(600, 0)[1]
    with pytest.warns(NextlookWarning, match="no evidence.*always saying 'dark' gets 90.0%"):
        model = train_tiny(blank, {"weight_decay": 1, "validate_every": 99}, "random", epochs=2)
    beliefs = [model.look(image, seed=0).probabilities[-1, 1] for image in blank[0][:40]]
    assert 0.04 < np.mean(beliefs) < 0.2  # and 0.31 as it was trained
    with pytest.warns(NextlookWarning, match="no better than the commonest class"):
        nextlook.evaluate(model, blank)


def test_the_first_few_validation_images_hold_the_rare_class():
    for seed in range(3):
        labels = prepared(uneven(1500, 0, every=75), seed=seed, steps=3).validation.labels
        assert labels[:16].sum() == labels.sum() == 2


def test_validation_goes_by_balanced_accuracy(tmp_path):
    train_tiny(uneven(200, 0), method="gain", epochs=3, out=tmp_path)
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    best = max(np.mean(row["validation_balanced_accuracy"]) for row in rows)
    state = read_checkpoint(tmp_path / "checkpoint.safetensors").state
    assert state.best_score[0] == pytest.approx(best)


@pytest.mark.parametrize(
    ("right", "counts", "is_told"),
    [
        ([95, 0], [95, 5], True),
        ([95, 5], [95, 5], False),
        ([90, 5], [95, 5], True),
        ([9] * 9, [80] * 9, True),
    ],
)
def test_a_model_must_clearly_beat_the_commonest_class(right, counts, is_told):
    assert bool(doubts.of_answers(np.array(right), np.array(counts), [*"abcdefghi"])) == is_told


@pytest.mark.learns
def test_a_policy_that_is_no_better_than_random_places_is_told(data, recwarn):
    class Idle(RandomPolicy):
        is_adaptive = True

    class Keen(FixedPolicy):
        is_adaptive = True

    trained, images = train_tiny(data, method="gain", epochs=12), corner_images(100, seed=4)
    recwarn.clear()
    nextlook.evaluate(trained.with_policy(lambda _: Keen([(0, 12), (0, 0), (4, 4)], None)), images)
    assert not [each for each in recwarn if "random places" in str(each.message)]
    with pytest.warns(NextlookWarning, match="no better than random places"):
        nextlook.evaluate(trained.with_policy(Idle), images)


@given(st.integers(29, 300), st.sampled_from([0.8, 0.9]), st.integers(0, 99))
def test_the_floor_is_the_highest_that_the_binomial_vouches_for(count, share, seed):
    played = Played.of(simulated(count, seed)[0], np.zeros(count, int))
    missed = (played.watched[:, 0, -1] < fit_recall(played, share, 0.95, False).floors[-1]).sum()
    assert binom.cdf(missed, count, 1 - share) <= 0.05 < binom.cdf(missed + 1, count, 1 - share)


def test_all_three_promises_hold_together_over_200_splits():
    shares, promises, outcomes = (0.1, 0.45, 0.45), Promises(0.05, 0.9, 0.9, 0.9, "0"), []
    beliefs, labels = simulated(10_000, 0, shares=shares)
    world = Played.of(beliefs, labels)
    for seed in range(1, 201):
        some = Played.of(*simulated(600, seed, shares=shares))
        for_rule = some[:500]
        thresholds, recall, floor = fit_rules(for_rule, for_rule[for_rule.labels == 0], some[500:], promises)
        stops = world.stops(thresholds, recall)
        early, late = (world.named(each, recall)[:, 0] for each in (stops, world.stops(None)))
        covered = in_label_set(at(beliefs, stops)[:, 0], floor)[np.arange(len(labels)), labels] | (
            early == labels
        )
        loss, alarms = (late == labels).mean() - (early == labels).mean(), (early[labels > 0] == 0).mean()
        outcomes.append(
            (
                (early[labels == 0] == 0).mean(),
                loss,
                covered.mean(),
                alarms - recall.false_alarms,
                stops.mean(),
            )
        )
    recalls, losses, coverages, surprises, stops = np.array(outcomes).T
    assert max((recalls < 0.9).sum(), (losses > 0.05).sum()) <= binom.ppf(0.99, 200, 0.1)
    assert recalls.mean() < 0.98
    assert coverages.mean() > 0.895
    assert abs(surprises.mean()) < 0.01
    assert stops.mean() < 3.5


def test_episodes_stop_and_answer_as_the_calibration_reckoned(trained, wary):
    fitted, (images, _) = wary._classifier.calibration, uneven(60, 3, every=3)
    traces = [wary.look(image, seed=0) for image in images]
    whole = np.array([[wary.look(image, seed=0, stop_early=False).probabilities] for image in images])
    played = Played.of(whole, np.zeros(60, int), watched=1)
    stops = played.stops(np.float32(fitted.thresholds), fitted.recall)
    assert [trace.steps - 1 for trace in traces] == stops[:, 0].tolist()
    assert [trace.label for trace in traces] == [
        wary.classes[each] for each in played.named(stops, fitted.recall)[:, 0]
    ]
    assert all(trace.label in trace.label_set for trace in traces)
    assert all(
        trace.probability == trace.probabilities[-1, wary.classes.index(trace.label)] for trace in traces
    )
    assert wary.look(images[0], steps=2).lapsed == ["budget"]


def test_an_export_has_the_same_frequencies_recall_and_familiarity(wary, tmp_path):
    nextlook.export(wary, tmp_path)
    runner, images = Runner(tmp_path), uneven(20, 3, every=3)[0]
    for image in [*images, images[0] // 16]:
        result, trace = runner.look(image, seed=1), wary.look(image, seed=1)
        for name in ("label", "label_set", "stop_reason", "unfamiliar", "guaranteed"):
            assert result[name] == getattr(trace, name)
        assert result["probability"] == pytest.approx(trace.probability, abs=1e-4)
    assert result["unfamiliar"]


def test_the_command_reports_false_alarms_and_what_is_missing(trained, tmp_path):
    trained.save(folder := tmp_path / "model")
    new = write_folders(tmp_path / "new", *uneven(300, 1, every=5))
    for flag, fault in [
        ("light=0.99", "at least 299 images of 'light'.*there are 5"),
        ("light", "such as defect=0.99"),
        ("light=99", "fraction between 0 and 1"),
        ("bright=0.9", "classes are: dark, light"),
    ]:
        refused = run("calibrate", folder, new, "--recall", flag)
        assert refused.exit_code == 2
        assert re.search(fault, refused.stderr)
    assert (
        "one class" in run("calibrate", folder, new, "--recall", "light=0.9", "--recall", "dark=0.9").stderr
    )
    assert "costs false alarms on" in run("calibrate", folder, new, "--recall", "light=0.9").stdout
    stopped = nextlook.evaluate(nextlook.load(folder), uneven(300, 2, every=3)).stopped
    assert stopped.recall > 0.8
    assert stopped.accuracy == pytest.approx(stopped.recall / 3 + (1 - stopped.false_alarms) * 2 / 3)


def test_a_recall_counts_one_image_of_its_class_from_each_group(trained, tmp_path):
    images, labels = uneven(250, 5)
    write_folders(tmp_path, images, labels)
    rows = [f"{label}/{index:03}.png,{label},part{index % 100 // 4}" for index, label in enumerate(labels)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    with pytest.warns(NextlookWarning, match="25 of 250"):
        pool = find_pool(trained._classifier, read_data(tmp_path), None, 0, "light")
    chosen = [pool.examples[pool.index_of[image]] for image in for_recall(pool, pool.fresh, Promises())]
    assert (
        [each.label for each in chosen] == ["light"] * len({each.group for each in chosen}) == ["light"] * 10
    )


@pytest.mark.parametrize(("width", "kinds"), [(6, 4), (9, 2)])
def test_turns_take_the_boxes_along(width, kinds):
    canvases, boxes = torch.zeros(40, 6, width, 1), torch.tensor([[[1.0, 0, 2, 3]]] * 40)
    canvases[:, 1:3, :3] = 1
    result = turned(canvases, torch.Generator().manual_seed(0), boxes)
    assert len(boxes.unique(dim=0)) == kinds
    for canvas, box in zip(result, boxes[:, 0].int().tolist(), strict=True):
        assert canvas[nextlook.Box(*box).slices].sum() == canvas.sum() == 6


@pytest.mark.parametrize("method", ["gain", "zoom"])
def test_turns_and_jitter_change_what_training_sees(method):
    data = spot_scenes(12, 64, 64, channels=3)[:2]
    models = [
        train_tiny(data, {"stride": 30} if method == "gain" else {}, method, **each)
        for each in ({"jitter": 0}, {"jitter": 0, "turn": True}, {"jitter": 0.3})
    ]
    assert not same_weights(models[0], models[1])
    assert not same_weights(models[0], models[2])
