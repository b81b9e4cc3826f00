"""The true count's interval, in simulated worlds whose errors cluster by scene."""

import numpy as np
import pytest

from nextlook.core.calibration import Miscounts
from nextlook.portable.true_counts import fit_miscounts, true_count


def scenes(random, count, density=1, recall=0.9, blind=0, by_ground=0.3, by_object=0):
    """Hits, false finds and misses (count, 3), and megapixels. In a share of them, the reader is `blind`."""
    megapixels = random.uniform(0.5, 1.5, count)
    objects = random.negative_binomial(2, 1 / (1 + 4 * density), count) * (random.random(count) < 0.6)
    recalls = random.beta(5 * recall, 5 * (1 - recall), count) * (random.random(count) >= blind)
    hits = random.binomial(objects, recalls)
    false = random.poisson((by_ground * megapixels + by_object * objects) * random.gamma(0.3, 1 / 0.3, count))
    return np.stack([hits, false, objects - hits], axis=1), megapixels


@pytest.mark.slow
@pytest.mark.parametrize(("boxed", "widest"), [(20, 1), (150, 0.3)])
def test_it_holds_the_true_count_of_a_small_scene_and_of_any_mosaic(boxed, widest):
    random, worlds = np.random.default_rng(0), [{}, {"blind": 0.05}, {"by_ground": 0.02, "by_object": 0.12}]
    outcomes = []
    for world in worlds * 67:
        fitted = Miscounts(**fit_miscounts(*scenes(random, boxed, **world)))
        for count, density in ((1, 1), (300, 1), (300, 0), (300, 5)):
            tallies, megapixels = scenes(random, count, density, **world)
            hits, false, missed = tallies.sum(axis=0)
            scanned, truth = hits + false, hits + missed
            estimate, low, high = true_count(fitted, scanned, scanned, scanned, megapixels.sum())
            outcomes.append((low <= truth <= high, high - low, estimate, truth, scanned))
    covered, width, estimate, truth, scanned = np.reshape(outcomes, (-1, 4, 5)).mean(axis=0).T
    assert covered.min() >= 0.93
    assert width[0] < 12
    assert (width[1::2] < widest * truth[1::2]).all()
    assert width[2] < 1.75 * scanned[2]
    assert estimate[1] == pytest.approx(truth[1], rel=0.03)


def test_a_flawless_reader_keeps_its_count_and_the_doubt_of_what_was_not_read():
    fitted = Miscounts(**fit_miscounts(np.tile([5, 0, 0], (2_000, 1)), np.ones(2_000)))
    assert true_count(fitted, 0, 0, 0, 1) == (0, 0, 0)
    assert true_count(fitted, 7, 7, 7, 1) == (7, 7, 7)
    assert true_count(fitted, 100, 90, 130, 20) == pytest.approx((100, 90, 130), abs=2)


@pytest.mark.slow
def test_it_allows_for_a_crowd_that_is_missed_in_a_scene_which_calibration_lacked():
    """A briefly trained model's errors on thirty scenes, one of which holds nearly half of the misses."""
    hits = [1, 3, 2, 3, 1, 4, 4, 2, 6, 2, 1, 2, 6, 8, 1, 2, 4, 2, 3, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0]
    false = [0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 2, 0, 0, 1, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]
    missed = [0, 1, 0, 3, 0, 0, 0, 2, 2, 14, 0, 0, 0, 0, 3, 0, 0, 0, 3, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0]
    kinds = np.transpose([hits, false, missed])
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        fitted = Miscounts(**fit_miscounts(random.choice(kinds, 30), np.ones(30)))
        hits, false, missed = random.choice(kinds, 200).sum(axis=0)
        _, low, high = true_count(fitted, *[hits + false] * 3, 200)
        covered.append(low <= hits + missed <= high)
    assert np.mean(covered) >= 0.93


@pytest.mark.slow
def test_it_counts_objects_and_not_groups_where_a_few_large_groups_are_hard():
    random, covered = np.random.default_rng(0), []

    def groups(count):
        sizes = np.where(random.random(count) < 0.02, 30, 1)
        objects = random.poisson(3 * sizes)
        hits = random.binomial(objects, np.where(sizes > 1, random.beta(2, 3, count), 0.95))
        return np.stack([hits, random.poisson(0.2 * sizes), objects - hits], axis=1), sizes

    for _ in range(300):
        fitted, (tallies, sizes) = Miscounts(**fit_miscounts(*groups(190))), groups(2_000)
        hits, false, missed = tallies.sum(axis=0)
        _, low, high = true_count(fitted, *[hits + false] * 3, sizes.sum())
        covered.append(low <= hits + missed <= high)
    assert np.mean(covered) >= 0.93


def test_ground_that_is_cleaner_than_the_boxed_scenes_does_not_explain_the_finds_away():
    fitted = Miscounts(**fit_miscounts(*scenes(np.random.default_rng(0), 100)))
    assert true_count(fitted, 100, 100, 100, 10_000)[2] > 100
