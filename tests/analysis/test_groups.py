"""Each promise counts what it says, and what `eval` reports, with unequal groups and held scenes."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.analysis import guarantees
from nextlook.analysis.calibration_data import drawn_by_size, find_pool
from nextlook.analysis.guarantees import Played, at
from nextlook.data.dataset import Example

from toys import corner_images, run, simulated, write_folders

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def worst_of(scores, rows):
    return Played.of(np.float32([scores, 1 - scores]).T[rows, None, None], np.zeros(len(rows), int))


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes_of",
    [
        lambda random: np.where(random.random(4_000) < 0.02, 30, 1),
        lambda random: random.geometric(0.25, 4_000),
        lambda random: random.integers(20, 31, 4_000),
    ],
    ids=["a few large", "a long tail", "alike"],
)
def test_the_promises_hold_for_the_scenes_of_a_world_whose_large_groups_are_hard(sizes_of):
    """A group's scenes are copies, which is the worst case. The truth is counted over the whole world."""
    random = np.random.default_rng(0)
    sizes = sizes_of(random)
    is_hard = sizes > np.quantile(sizes, 0.9 if sizes.min() == 1 else 0.5)
    beliefs, labels = simulated(4_000, 0)
    beliefs[is_hard, :, 0] = np.roll(beliefs[is_hard, :, -1], 1, axis=-1)  # sure at first, and wrong
    scores = np.where(is_hard, random.uniform(0, 0.5, 4_000), random.uniform(0.4, 1, 4_000))
    world, outcomes = Played.of(beliefs, labels), {False: [], True: []}
    for seed in range(100):
        rows = random.integers(4_000, size=800)
        for per_group, weights in ((False, sizes), (True, None)):
            own = Counter(dict(enumerate(sizes[rows].tolist())))
            some = rows[drawn_by_size(np.arange(800), range(800), own, seed, per_group)[0]]
            floor = guarantees.fit_recall(worst_of(scores, some), 0.85, 0.9, False).floors[-1]
            stops = world.stops(guarantees.fit_thresholds(world[some[:40]], 0.15, 0.9) if seed < 40 else None)
            lost = world.is_right[:, 0, -1] * 1.0 - at(world.is_right, stops)[:, 0]
            least = guarantees.fit_set_floor(world[some], 0 * stops[some], 0.8)
            covered = (world.truth[:, 0, 0] >= least) | world.is_right[:, 0, 0]
            figures = [np.average(each, weights=weights) for each in (scores >= floor, lost, covered)]
            outcomes[per_group].append([*figures, np.average(scores >= floor, weights=sizes)])
    for each in outcomes.values():
        recalls, losses, coverages, of_scenes = np.array(each).T
        assert (recalls < 0.85).sum() <= binom.ppf(0.99, 100, 0.1)
        assert (losses > 0.15).sum() <= binom.ppf(0.99, 40, 0.1)
        assert coverages.mean() > 0.785
        assert recalls.mean() < 0.96  # so it is not safe just by being timid
    assert of_scenes.mean() < 0.86  # a promise for groups is none for scenes


def test_large_groups_do_not_come_first(trained):
    images, labels = corner_images(260, seed=3)
    names = [f"large {at % 10}" if at < 200 else f"small {at}" for at in range(260)]
    splits = {"all": [*map(Example, images, labels.tolist(), names)]}
    places = []
    for seed in range(5):
        pool = find_pool(trained._classifier, splits, None, seed)
        places += [at for at, image in enumerate(pool.fresh.tolist()) if pool.index_of[image] < 200]
    assert np.mean(places) == pytest.approx(34.5, abs=9)


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """120 of one scene, and two of 30 in which a "light" corner is dark."""
    tables = []
    for seed in (1, 2):
        images, labels = corner_images(180, seed=seed)
        images[120:], labels[120:] = corner_images(120, seed=9 + seed)[0][::2], "light"
        rows = [
            f"{label}/{at:03}.png,{label},{seed}-{at if at < 120 else at % 2 - 2}"
            for at, label in enumerate(labels)
        ]
        tables.append(write_folders(tmp_path_factory.mktemp("patients"), images, labels) / "labels.csv")
        tables[-1].write_text("\n".join(["path,label,patient", *rows]))
    return tables


@pytest.mark.slow
def test_too_few_scenes_are_refused_and_a_promise_for_groups_says_so(trained, patients, tmp_path):
    trained.save(tmp_path)
    refused = run("calibrate", tmp_path, patients[0], "--recall", "light=0.85")
    assert (refused.exit_code, "--per-group" in refused.stderr) == (2, True)
    said = run("calibrate", tmp_path, patients[0], "--recall", "light=0.85", "--per-group").stdout
    assert "on average over groups" in said
    result = json.loads(run("eval", tmp_path, patients[1], "--json").stdout)
    missed = Counter(each["group"] for each in result["mistakes"] if each["label"] == "light")
    by_group = 1 - sum(count / (30 if "--" in group else 1) for group, count in missed.items()) / 62
    assert result["stopped"]["by_group"]["recall"] == pytest.approx(by_group)
    assert result["stopped"]["recall"] == pytest.approx(1 - missed.total() / 120)
    assert "by group. Promised: at least 85%, by group only" in run("eval", tmp_path, patients[1]).stdout


@pytest.mark.slow
def test_held_scenes_count_as_misses_and_shape_nothing_else(trained):
    images, labels = corner_images(300, seed=1)
    plain = nextlook.calibrate(trained, (images, labels))._classifier.calibration
    blank = [np.full((20, 20, 3), level, np.uint8) for level in range(40)]
    mixed = [*images, *blank], [*labels, *["light"] * 40]
    for promise in ({"recall": {"light": 0.9}}, {"coverage": 0.95}):
        with pytest.raises(UsageError, match="a held scene gets no label"):
            nextlook.calibrate(trained, mixed, **promise)
    with pytest.warns(NextlookWarning, match="holds 4. of these images"):
        model = nextlook.calibrate(trained, mixed, recall={"light": 0.6})
    assert nextlook.evaluate(model, mixed).stopped.recall >= 0.6
    assert model._classifier.calibration.largest == plain.largest
    np.testing.assert_allclose(
        model._classifier.calibration.familiarity.centre, plain.familiarity.centre, atol=0.03
    )


def test_a_stop_at_which_the_scene_would_be_held_is_a_loss():
    played = Played.of(*simulated(500, 0))
    is_held = np.zeros_like(played.is_held)
    is_held[:200, :, :-1] = True
    wary = replace(played, is_held=is_held)
    stops = wary.stops(guarantees.fit_thresholds(wary, 0.05, 0.9))
    assert (wary.named(stops, None)[:, 0] == wary.labels).mean() > played.is_right[..., -1].mean() - 0.05
