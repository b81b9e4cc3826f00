"""The search for objects, with scripted networks. Each pixel holds its own level and place."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

from nextlook.portable import hunting
from nextlook.portable.counting import Ground, poisson_quantile, still_unfound
from nextlook.portable.detections import merged, overlaps
from nextlook.portable.hunting import Hunt
from nextlook.portable.prospects import Terms
from nextlook.portable.scouting import Scout
from nextlook.portable.sightings import Hunter
from nextlook.portable.surveying import TILE, driven
from nextlook.portable.windows import Windows


def places(requests):
    def picture(_, level, top, left, height, width):
        rows, columns = np.mgrid[top : top + height, left : left + width]
        return np.stack([np.full_like(rows, level + 1), rows, columns], axis=-1).astype(np.float32)

    return [picture(*each) for each in requests]


def network(boxes, classes, logits, cell):
    """It reports each box at its nearest place."""

    def outputs(pixels):
        found = np.zeros((*-(-np.array(pixels.shape[:2]) // cell), 6), np.float32)
        found[..., :2] = -9
        if len(inside := np.argwhere(pixels[::4, ::4, 0])):
            level, *place = pixels[tuple(4 * inside[0])]
            own = boxes / 2 ** (level - 1) - [*(place - 4 * inside[0]), 0, 0]
            cells = np.rint(own[:, :2] / cell).astype(int)
            for at in np.flatnonzero(((cells >= 0) & (cells < found.shape[:2])).all(axis=1)):
                row = found[tuple(cells[at])]
                row[:2], row[classes[at]] = -9, logits[at]
                row[2:] = *(own[at, :2] / cell - cells[at]) / 2, *np.log(own[at, 2:] / (4 * cell))
        return found

    return lambda reads: np.stack(list(map(outputs, reads)))


def hunted(boxes, size, promised=None, levels=(0, 1, 2, 3), window=64, is_free=None, **terms):
    classes, sure = np.arange(len(boxes)) % 2, np.full(len(boxes), 4.0)
    networks = (
        network(boxes, classes, sure if promised is None else promised, 4),
        network(boxes, classes, sure, window // 8),
    )
    hunter = Hunter(2, levels, window, 0, np.array([2, 0]), np.array([1, 0, 0, 0]), *networks)

    def outcomes(errands):
        """All are cut before any counts, and they are run backwards, by scouts that know nothing else."""
        sent = pickle.loads(pickle.dumps([*errands]))
        hunt.shared += len(sent)
        return [driven(Scout(hunter, size, Terms(**terms)).outcome(each), places) for each in sent[::-1]][
            ::-1
        ]

    hunt = Hunt(hunter, size, Terms(**terms))
    hunt.asked, hunt.shared, crew = [], 0, is_free and SimpleNamespace(is_free=is_free, outcomes=outcomes)
    driven(hunt.run(crew), lambda requests: hunt.asked.extend(requests) or places(requests))
    return hunt


def scattered(count, side, seed=0, sizes=(24, 40)):
    """One to a plot of 128 pixels."""
    random, plots = np.random.default_rng(seed), side // 128
    corners = np.stack(np.divmod(random.choice(plots**2, count, replace=False), plots), axis=1)
    return np.c_[128 * corners + random.uniform(30, 98, (count, 2)), random.uniform(*sizes, (count, 2))]


def assert_finds(hunt, boxes):
    found = hunt.objects().boxes
    assert len(found) == len(boxes)
    assert all(overlaps(box, found)[0].max() > 0.99 for box in boxes)


@pytest.mark.parametrize("scan", [False, True])
def test_each_object_is_found_once_whatever_its_size_and_wherever_cells_meet(scan):
    crowd = [(100 + 25 * row, 300 + 25 * column, 24, 24) for row, column in np.ndindex(4, 4)]
    others = [
        (32, 64, 30, 30),
        (256, 128, 48, 48),
        (400, 400, 260, 200),
        (500, 90, 26, 110),
        (3, 590, 20, 20),
    ]
    boxes = np.array(crowd + others, float)
    hunt = hunted(boxes, (601, 597), scan=scan)
    assert_finds(hunt, boxes)
    assert [count[0] for count in hunt.counts(hunt.objects(), [0, 1])] == [11, 10]


def test_a_scan_reads_each_pixel_once_a_level_and_leaves_no_doubt():
    hunt = hunted(scattered(3, 256), (250, 333), scan=True, levels=(0, 1))
    assert hunt.pixels == 250 * 333 + 125 * 167 + 63 * 84
    assert hunt.counts(hunt.objects(), [0]) == [(2, 2, 2, 2)]


def test_the_reads_grow_with_the_objects_and_not_with_the_ground():
    def patches(count, side):
        hunt = hunted(boxes := scattered(count, side), (side, side), levels=(0,))
        assert_finds(hunt, boxes)
        return sum(each.kind == "search" for each in hunt.requests)

    assert [patches(0, 1024), patches(5, 1024), patches(40, 1024)] == [0, 5, 40]
    assert patches(5, 4 * TILE + 300) == 5


def test_an_object_that_the_map_misses_is_found_from_its_neighbours_window():
    boxes = np.array([(112, 112, 24, 24), (112, 138, 24, 24), (400, 400, 24, 24.0)])
    assert_finds(hunted(boxes, (512, 512), np.array([4, -9, -9]), (0,)), boxes[:2])


def test_a_crowd_too_fine_for_the_map_is_followed_from_one_proposal():
    boxes = np.array([(40 + 22 * row, 50 + 22 * column, 10, 10) for row, column in np.ndindex(6, 6)], float)
    assert_finds(hunted(boxes, (256, 256), np.where(np.arange(36), -9, 4), (0,), window=32), boxes)


@pytest.mark.parametrize("most", [1, 7, 20])
def test_a_cap_holds_and_the_best_places_go_first(most):
    boxes = scattered(40, 1024)
    hunt = hunted(boxes, (1024, 1024), np.linspace(3, 0, 40), (0,), max_reads=most)
    assert (hunt.stop_reason, len(hunt.requests) - 1 <= most) == ("budget", True)
    assert overlaps(boxes[0], hunt.objects().boxes)[0].max() > 0.99
    assert hunt.counts(hunt.objects(), [0])[0][3] >= 20


@pytest.mark.slow
@pytest.mark.parametrize(("faint", "most"), [(-3, None), (0, 40), (-1.5, 40)])
def test_the_interval_holds_the_scans_count_though_the_map_is_wrong_about_a_part(faint, most):
    """The map gives a faint object a chance of 0.002, 0.5 or 0.05, and all of them are real."""
    boxes, counts = scattered(90, 1280), []
    for seed in range(20):
        promised = np.where(np.arange(90) < (4 if most is None else 60), faint, 3)
        hunt = hunted(boxes, (1280, 1280), promised, (0,), seed=seed, max_reads=most)
        counts += hunt.counts(hunt.objects(), [0, 1])
    found, _, low, high = np.transpose(counts)
    assert found.mean() < 44
    assert ((low <= 45) & (high >= 45)).mean() >= 0.9
    assert np.median(high) < 4 * 45


def crowds_across_tiles(monkeypatch):
    """Crowds that lie over the borders of tiles, with one proposal each. Errands are made small."""
    for name, cells in (("_SEARCHED", 2), ("_SAMPLED", 3), ("_SCANNED", 500)):
        monkeypatch.setattr(hunting, name, cells)
    crowd = np.array([(22 * row, 22 * column, 10, 10) for row, column in np.ndindex(2, 6)], float)
    boxes = np.vstack([crowd + np.array([30, 2048 * at - 60, 0, 0]) for at in (1, 2, 3, 4)])
    return boxes, (96, 8400), np.where(np.arange(48) % 12, -9, 4), (0,), 32


def test_errands_follow_leads_out_of_their_tiles_and_read_no_cell_twice(monkeypatch):
    scene = crowds_across_tiles(monkeypatch)
    assert_finds(hunt := hunted(*scene), scene[0])
    assert hunt._cells_read == len(hunt._prospects.spent)
    monkeypatch.setattr(hunting, "_SEARCHED", 10_000)
    assert hunted(*scene)._prospects.spent == hunt._prospects.spent


@pytest.mark.parametrize("terms", [{"travel_cost": 0.1}, {"max_reads": 30}, {"scan": True}])
def test_a_search_is_exactly_the_same_whoever_runs_its_errands(monkeypatch, terms):
    def facts(hunt):
        objects = hunt.objects()
        return [*objects, hunt.counts(objects, [0, 1]), hunt.requests, hunt.cost, hunt.expected(8)]

    scene, coin = crowds_across_tiles(monkeypatch), np.random.default_rng(0)
    alone = hunted(*scene, **terms)
    for is_free in (lambda: True, lambda: coin.random() < 0.5):
        hunt = hunted(*scene, is_free, **terms)
        assert hunt.shared > 2
        np.testing.assert_equal(facts(hunt), facts(alone))


def test_travel_shortens_the_path_and_finds_the_same():
    boxes, promised = scattered(25, 1024), np.linspace(3, 2, 25)
    free, dear = (hunted(boxes, (1024, 1024), promised, (0,), travel_cost=cost) for cost in (1e-9, 1))
    assert_finds(dear, boxes)
    assert dear.cost - len(dear.requests) < 0.6 * (free.cost - len(free.requests)) / 1e-9


@pytest.mark.parametrize("scan", [False, True])
def test_no_patch_touches_a_forbidden_region(scan):
    hunt = hunted(scattered(16, 512), (512, 512), forbidden=[(200, 300, 90, 50)], scan=scan, levels=(0, 1))
    boxes = np.array([np.array(each[2:]) << each.level for each in hunt.asked[1:]])
    assert not ((boxes[:, :2] < (290, 350)) & (boxes[:, :2] + boxes[:, 2:] > (200, 300))).all(axis=1).any()
    assert 8 < len(hunt.objects().boxes) < 16


def test_plain_ground_gets_no_overview_and_a_failed_screen_is_not_taken_for_plain():
    def read(requests):
        (each,), picture = asked.append(requests[0]) or requests, np.zeros((*requests[0][4:], 1), np.float32)
        if each.kind == "screen" and each.top == each.left == 0:
            picture[300, 200], picture[10, 400], picture[500, 500] = 1, np.nan, 0.1
        return [picture]

    asked = []
    nothing = [lambda pixels: np.full((len(pixels), 20, 20, 5), -9.0)] * 2
    hunter = Hunter(2, (0,), 64, 0.5, np.array([2, 0]), np.array([1, 0, 0, 0]), *nothing)
    driven(Hunt(hunter, (20_000, 9_000), Terms())._survey_all(), read)
    overviews = [each for each in asked if each.kind == "overview"]
    assert [(round(each.top / 4, -1), round(each.left / 4, -1)) for each in overviews] == [
        (10, 400),
        (300, 200),
    ]
    assert sum(each.height * each.width for each in overviews) < 4_000


@given(st.integers(1, 150), st.integers(1, 150), st.integers(0, 2), st.randoms(use_true_random=False))
def test_a_window_is_the_levels_pixels_whatever_was_read_before(height, width, level, random):
    windows = Windows(np.array([height, width]), (level,), 32)
    cells = random.sample(list(windows), min(len(windows), 12))
    whole = places([("", level, 0, 0, -(-height >> level), -(-width >> level))])[0]
    padded = np.pad(whole, [(8, 40), (8, 40), (0, 0)])

    def reading():
        for some in (cells[::2], cells[1::2]):
            for (_, row, column), window in zip(
                some, (yield from windows.read(some, "")) if some else [], strict=True
            ):
                np.testing.assert_array_equal(window, padded[16 * row :, 16 * column :][:32, :32])

    driven(reading(), places)
    assert sorted(map(windows.numbered, range(len(windows)))) == sorted(windows)


@given(st.integers(0, 10_000))
def test_merging_is_greedy_suppression(seed):
    random = np.random.default_rng(seed)
    boxes, scores = (
        np.c_[random.uniform(0, 60, (30, 2)), random.uniform(10, 30, (30, 2))],
        random.normal(size=30),
    )
    classes, kept = random.integers(0, 2, 30), []
    for at in np.argsort(-scores):
        of_union, of_smaller = overlaps(boxes[at], boxes[kept])
        if not ((of_union > 0.5) | ((of_smaller > 0.7) & (classes[kept] == classes[at]))).any():
            kept.append(at)
    assert [group[0] for group in merged(boxes, scores, classes)[1]] == kept


@given(st.floats(0, 5_000), st.sampled_from([0.025, 0.975]))
def test_the_quantiles_are_a_poisson_distributions(rate, share):
    count = poisson_quantile(np.array([rate]), np.ones(1), share)
    assert poisson.cdf(count - 1, rate) - 0.006 < share < poisson.cdf(count, rate) + 0.006


def test_a_large_sample_overrules_the_maps_promise():
    estimate, low, high = still_unfound(500, [Ground(0.01, 2e-4)] * 400, Ground(10, 0.2), Ground(40, 0.8))
    assert 1_200 < low < 1_600 < high < 2_000
    assert estimate == pytest.approx(1_600, rel=0.1)


def test_a_find_where_the_map_promised_a_little_says_less_of_the_rest_than_one_where_it_promised_nothing():
    sampled, unread = Ground(0.1, 1e-3), Ground(0.3, 1)
    highs = [still_unfound(200, [Ground(promise, 2e-5)], sampled, unread)[2] for promise in (0.008, 0)]
    assert 5 * highs[0] < 500 < highs[1]


TILINGS = [(level, 256 << level, 256 << level) for level in range(5)]


@pytest.mark.parametrize(
    ("terms", "found"),
    [({"min_gain": 0.5, "tilings": TILINGS}, 2), ({"min_gain": 0.5}, 1), ({"tilings": TILINGS}, 3)],
)
def test_a_faint_promise_is_worth_a_read_in_a_tile_that_is_paid_for(terms, found, monkeypatch):
    monkeypatch.setattr("nextlook.portable.hunting._FEWEST_RANDOM", 0)
    sure, beside, afar = (80, 80, 24, 24), (176, 176, 24, 24), (336, 336, 24, 24)
    hunt = hunted(boxes := np.array([sure, beside, afar], float), (512, 512), [4, -1, -1], **terms)
    assert_finds(hunt, boxes[:found])
    # The overview's tile, and then one tile, or one read, for each place.
    assert hunt.cost == pytest.approx({1: 2, 2: 2.05, 3: 3.05}[found])


@pytest.mark.parametrize(("size", "share"), [(1024, 0.95), (4608, 0.5)])
def test_reads_are_announced_before_they_are_asked_for_and_none_in_vain(size, share):
    boxes, told, unforeseen = scattered(size // 17, size), set(), []
    sure = np.zeros(len(boxes), int), np.full(len(boxes), 4.0)
    networks = network(boxes, *sure, 4), network(boxes, *sure, 8)
    hunt = Hunt(
        Hunter(2, (0,), 64, 0, np.array([2, 0]), np.array([1, 0, 0, 0]), *networks), (size, size), Terms()
    )

    def blocks(requests):
        terms = Terms(tilings=[(level, 16 << level, 16 << level) for level in range(5)])
        return {tile for each in requests for tile in terms.tiles_under(each)}

    def read(requests):
        unforeseen.append(len(blocks(requests) - told))
        told.update(blocks(hunt.upcoming()))
        return places(requests)

    driven(hunt.run(), read)
    assert told <= blocks(hunt.requests)
    assert sum(unforeseen) < share * len(blocks(hunt.requests))
