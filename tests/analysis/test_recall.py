import json
import re
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import nextlook
from nextlook import NextlookWarning
from nextlook.analysis.calibration import fit_rules
from nextlook.analysis.calibration_data import find_pool, for_recall
from nextlook.analysis.guarantees import Played, at, fit_recall
from nextlook.analysis.promises import Promises
from nextlook.data.readers import read_data
from nextlook.model.model import model_of
from nextlook.portable.promises import in_label_set

from toys import run, simulated, uneven, write_folders


@pytest.fixture(scope="module")
def wary(trained):
    return nextlook.calibrate(trained, uneven(500, 1), recall={"light": 0.9}, max_loss=0.1, coverage=0.8)


@given(st.integers(29, 300), st.sampled_from([0.8, 0.9]), st.integers(0, 99))
def test_the_floor_is_the_highest_that_the_binomial_vouches_for(count, share, seed):
    played = Played.of(simulated(count, seed)[0], np.zeros(count, int))
    missed = (played.watched[:, 0, -1] < fit_recall(played, share, 0.95, False).floors[-1]).sum()
    assert binom.cdf(missed, count, 1 - share) <= 0.05 < binom.cdf(missed + 1, count, 1 - share)


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_export_has_the_same_frequencies_recall_and_familiarity(wary, tmp_path):
    nextlook.export(wary, tmp_path)
    runner, images = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path), uneven(20, 3, every=3)[0]
    for image in [*images, images[0] // 16]:
        result, trace = runner.look(image, seed=1), wary.look(image, seed=1)
        for name in ("label", "label_set", "stop_reason", "unfamiliar", "guaranteed"):
            assert result[name] == getattr(trace, name)
        assert result["probability"] == pytest.approx(trace.probability, abs=1e-4)
    assert result["unfamiliar"]


@pytest.mark.slow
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


def test_eval_and_predict_speak_of_the_answers_that_a_recall_gives(wary, tmp_path):
    fitted = wary._classifier.calibration
    always = fitted.model_copy(update={"recall": fitted.recall.model_copy(update={"floors": (0, 0, 0)})})
    model_of(wary._classifier.with_calibration(always)).save(folder := tmp_path / "model")
    new = write_folders(tmp_path / "new", *uneven(20, 3, every=4))
    said = " ".join(run("eval", folder, new).stdout.split())
    assert re.search(
        r"As the model answers \(95% interval\) Accuracy 25.0%.*1. dark 0 15 2. light 0 5 Mistake", said
    )
    assert "Stopping early loses, in accuracy: 0.0%" in said
    answers = [json.loads(line) for line in run("predict", folder, new, "--json").stdout.splitlines()]
    assert [each["for_recall"] for each in answers] == [each["probability"] < 0.5 for each in answers]
    assert "to keep the promised recall" in run("predict", folder, new).stdout


def test_a_recall_counts_one_image_of_its_class_from_each_group(trained, tmp_path):
    images, labels = uneven(250, 5)
    write_folders(tmp_path, images, labels)
    rows = [f"{label}/{index:03}.png,{label},part{index % 100 // 4}" for index, label in enumerate(labels)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    with pytest.warns(NextlookWarning, match="25 of 250"):
        pool = find_pool(trained._classifier, read_data(tmp_path), None, 0, "light", per_group=True)
    chosen = [pool.examples[pool.index_of[image]] for image in for_recall(pool, pool.fresh, Promises())]
    assert (
        [each.label for each in chosen] == ["light"] * len({each.group for each in chosen}) == ["light"] * 10
    )
