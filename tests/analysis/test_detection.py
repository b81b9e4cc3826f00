"""Finds against true boxes. pycocotools is the judge of `ap50`."""

import tracemalloc

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from nextlook.analysis.detection import Matched, detection_of
from nextlook.core.boxes import Box
from nextlook.model.finds import Count, Finds, Found


def finds_of(rows, **others):
    """From a label, a probability, a box and perhaps the pixels read."""
    every = [
        Found(label=label, probability=chance, **Box(*box)._asdict(), pixels_read=sum(read))
        for label, chance, box, *read in sorted(rows, key=lambda row: -row[1])
    ]
    counted = sum(each.probability > 0.5 for each in every)
    return Finds(objects=every[:counted], doubtful=every[counted:], **others)


def crowded(random):
    """Small whole numbers and few probabilities, so that overlaps and ranks tie."""

    def boxes(count):
        return np.hstack([random.integers(0, 14, (count, 2)), random.integers(2, 7, (count, 2))]).tolist()

    truths = [(Box(*box), str(random.choice(list("abd")))) for box in boxes(random.integers(2) * 90)]
    rows = [(str(random.choice(list("aaabc"))), random.integers(1, 10) / 10, box) for box in boxes(250)]
    return finds_of(rows), truths


def coco_of(scenes):
    """A negative score marks a crowd."""
    coco, rows = COCO(), [(at, *row) for at, some in enumerate(scenes) for row in some]
    coco.dataset = {
        "images": [{"id": at} for at in range(len(scenes))],
        "categories": [{"id": ord(name)} for name in "abcd"],
        "annotations": [
            {"id": number, "image_id": at, "category_id": ord(label), "score": score, "iscrowd": score < 0}
            | {"bbox": [box.left, box.top, box.width, box.height], "area": box.height * box.width}
            for number, (at, box, label, score) in enumerate(rows, start=1)
        ],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(3))
def test_ap50_is_that_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    scenes = [crowded(random) for _ in range(5)]
    judge = COCOeval(
        coco_of([[(box, label, 1) for box, label in truths] for _, truths in scenes]),
        coco_of([[(x.box, x.label, x.probability) for x in one.objects + one.doubtful] for one, _ in scenes]),
        "bbox",
    )
    judge.params.iouThrs, judge.params.maxDets, judge.params.areaRng = [0.5], [10**6], [[0, 1e10]]
    judge.evaluate()
    judge.accumulate()
    a, b, c, d = judge.eval["precision"][0, :, :, 0, 0].mean(axis=0)
    result = detection_of([Matched.of(*scene) for scene in scenes])
    assert (a > 0, c, d) == (True, -1, 0)
    assert [each.ap50 for each in result.per_class.values()] == pytest.approx([a, b, None, d], abs=1e-12)
    assert result.ap50 == pytest.approx((a + b + d) / 3, abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_regions_to_ignore_count_as_crowds_do_in_pycocotools(seed):
    random = np.random.default_rng(seed)
    scenes = [(*crowded(random), [(Box(at, 2, 7, 9), "a"), (Box(3, at, 12, 5), "b")]) for at in range(4)]
    judge = COCOeval(
        coco_of(
            [
                [(*each, 1) for each in truths] + [(*each, -1) for each in crowds]
                for _, truths, crowds in scenes
            ]
        ),
        coco_of(
            [[(x.box, x.label, x.probability) for x in one.objects + one.doubtful] for one, *_ in scenes]
        ),
        "bbox",
    )
    judge.params.iouThrs, judge.params.maxDets, judge.params.areaRng = [0.5], [10**6], [[0, 1e10]]
    judge.evaluate()
    judge.accumulate()
    result = detection_of([Matched.of(*scene) for scene in scenes]).per_class
    expected = judge.eval["precision"][0, :, :2, 0, 0].mean(axis=0)
    assert [result[name].ap50 for name in "ab"] == pytest.approx(expected, abs=1e-12)
    assert result["a"].ap50 > detection_of([Matched.of(*scene[:2]) for scene in scenes]).per_class["a"].ap50


def test_a_find_in_a_region_to_ignore_is_neither_a_hit_nor_false():
    finds = finds_of([("a", 0.9, (0, 0, 9, 9)), ("a", 0.95, (50, 50, 9, 9)), ("a", 0.8, (60, 60, 9, 9))])
    result = detection_of([Matched.of(finds, [(Box(0, 0, 9, 9), "a")], [(Box(40, 40, 40, 40), "")])])
    assert (result.objects, result.found, result.precision, result.recall, result.centre_ap) == (1,) * 5


def test_the_figures_of_a_case_that_is_worked_by_hand():
    truths = [(Box(0, left, 10, 10), "a") for left in (0, 20, 40, 60)]
    rows = [
        ("a", 0.95, (0, 0, 10, 10), 0.02),
        ("a", 0.85, (1, 1, 10, 10), 0.02),  # a second of the same object
        ("a", 0.75, (4, 24, 2, 2), 0.04),  # a hit by its centre alone
        ("a", 0.25, (0, 40, 10, 10), 0.04),  # not counted
    ]
    count = Count(found=3, estimate=3.5, low=3, high=5, true_estimate=2, true_low=1, true_high=3)
    empty = Finds(counts={"a": Count(found=0, estimate=0, low=0, high=0)}, pixels_read=0.02)
    scenes = [
        Matched.of(finds_of(rows, counts={"a": count}, pixels_read=0.04), truths),
        Matched.of(empty, []),
    ]
    result = detection_of(scenes)
    assert (result.ap50, result.centre_ap) == pytest.approx(((26 + 25 / 2) / 101, (26 + 50 * 3 / 4) / 101))
    assert (result.objects, result.found, result.estimate) == (4, 3, 3.5)
    assert (result.precision, result.recall, result.count_error) == (2 / 3, 1 / 2, -1 / 4)
    assert (result.scene_error, result.pixels_read) == (0.5, 0.03)
    assert (result.coverage, result.width, result.true_coverage, result.true_width) == (1, 1, 0, 2)
    assert result.calibration_error == pytest.approx((0.05 + 0.85 + 0.25 + 0.75) / 4)
    assert result.recall_by_pixels == [(0.01, 0), (0.02, 0.25), (0.03, 0.25), (0.04, 0.5)]


def test_nothing_found_and_nothing_boxed_has_no_figures():
    result = detection_of([Matched.of(Finds(), [])])
    assert (result.ap50, result.precision, result.recall, result.calibration_error) == (None,) * 4


@pytest.mark.slow
def test_thousands_of_boxes_need_no_table_of_all_pairs():
    truths = [(Box(20 * (at // 60), 20 * (at % 60), 12, 12), "a") for at in range(3_000)]
    finds = finds_of([("a", 0.9, box) for box, _ in truths])
    tracemalloc.start()
    matched, peak = Matched.of(finds, truths), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matched.by_overlap.tolist() == list(range(3_000))
    assert peak < 3_000**2 / 4
