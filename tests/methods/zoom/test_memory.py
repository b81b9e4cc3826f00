import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from nextlook.methods.zoom.normal.gallery import Gallery, mirrored
from nextlook.methods.zoom.normal.memory import Memory, coreset, distances_to_span
from nextlook.methods.zoom.normal.threshold import groups_needed, promised_rate, threshold_of


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_distance_is_that_of_the_best_blend_of_neighbours(seed):
    offsets = torch.randn(1, 5, 7, generator=generator(seed)).double()
    points = offsets[0].numpy()
    ridge = 0.03 * points[0] @ points[0]

    def error(free):
        weights = np.append(free, 1 - free.sum())
        return np.square(weights @ points).sum() + ridge * weights @ weights

    assert float(distances_to_span(offsets)) == pytest.approx(minimize(error, np.zeros(4)).fun ** 0.5, 1e-3)


def test_neighbours_that_coincide_with_a_point_give_no_distance():
    assert distances_to_span(torch.zeros(2, 12, 8)).tolist() == pytest.approx([0, 0], abs=1e-4)
    assert distances_to_span(100 * torch.ones(1, 12, 4)).item() == pytest.approx(200, rel=0.01)


@given(st.integers(1, 80), st.integers(0, 9))
def test_a_coreset_repeats_no_point(count, seed):
    points = torch.randint(2, (60, 3), generator=generator(seed)).float()  # with many copies
    assert len(set(coreset(points, count, generator(seed)).tolist())) == min(count, 60)


def test_a_coreset_reaches_the_rare_clusters():
    centres = 20 * torch.eye(8)
    points = centres[[0] * 2_000 + [*range(1, 8)]] + 0.1 * torch.randn(2_007, 8, generator=generator())
    assert {*range(2_000, 2_007)} <= set(coreset(points, 16, generator()).tolist())


def test_a_defect_among_the_good_scenes_is_named_and_forgotten():
    features, owners = 1 + 0.05 * torch.randn(30, 20, 6, generator=generator()), torch.arange(30)
    features[7, :3, 0] += 3
    (memory := Memory(6, 5, 600)).whiten(features.flatten(0, 1))
    descriptors = memory.describe(features.flatten(0, 1))
    worst = memory.fill(descriptors, owners.repeat_interleave(20), generator())
    assert max(worst, key=worst.get) == 7
    assert memory.surprise(descriptors[140:143]).min() > 2
    assert memory.surprise(descriptors[:140]).max() < 1


@pytest.mark.parametrize("way", range(8))
def test_the_gallery_finds_a_piece_in_any_of_its_ways(way):
    gallery, patches = Gallery(16, 2, 2), torch.randn(4, 16, 16, 2, generator=generator())
    gallery.keep(gallery.packed(patches))
    gallery.ways.fill_(True)
    piece = mirrored(patches[2], way)[4:14, 2:12]
    torch.testing.assert_close(gallery.nearest(piece), piece, atol=0.03, rtol=0)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=30), st.sampled_from([0.05, 0.1, 0.25, 0.5]))
def test_over_each_group_left_out_the_alarms_stay_within_the_promise(sizes, rate):
    """Any group is as likely as any other to be the new one, so this mean is the expected rate."""
    groups = np.repeat(np.arange(len(sizes) + 1), [*sizes, 2])
    random = np.random.default_rng(len(groups))
    scores = (random.normal(size=len(sizes) + 1)[groups] + random.normal(0, 0.3, len(groups))).round(1)
    shares = [
        (scores[groups == new] > threshold_of(scores[groups != new], groups[groups != new], rate)).mean()
        for new in range(len(sizes) + 1)
    ]
    assert np.mean(shares) <= promised_rate(rate, len(sizes)) + 1e-9


@pytest.mark.parametrize(
    ("count", "rate", "rank"), [(19, 0.05, 19), (39, 0.05, 38), (99, 0.01, 99), (9, 0.5, 5)]
)
def test_the_threshold_is_no_higher_than_the_promise_needs(count, rate, rank):
    assert threshold_of(np.arange(1.0, count + 1), np.arange(count), rate) == rank
    assert groups_needed(rate) <= count
    assert promised_rate(rate, groups_needed(rate) - 1) > rate
