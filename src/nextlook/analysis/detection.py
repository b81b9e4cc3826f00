"""Finds against true boxes: average precision, counts and intervals.

A find is a hit *by overlap* if its IoU with a true box of its class is at least a half, and *by centre* if
its centre lies in one. The most probable find chooses first, and a true box is taken only once.
A find that hits nothing counts neither way if a region to ignore covers half of it, or its centre.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.space import Ints
from nextlook.core.task import sorted_classes
from nextlook.model.finds import Count, Finds

Truths = Sequence[tuple[Box, str]]

MISSED, IGNORED = -1, -2  # in place of the index of a true box

_RECALLS = np.linspace(0, 1, 101)  # at which COCO reads the precision
_SHARES = (0.01, 0.02, 0.03, 0.05, 0.07, 0.08, 0.1, 0.12, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)  # of the pixels
_BINS = 10


@dataclass(frozen=True)
class Matched:
    """One scene's finds, from the most probable, beside its true boxes. It is small."""

    labels: NDArray[np.str_]  # (finds,), as are the next six
    boxes: Ints
    probabilities: NDArray[np.float64]
    seen_at: NDArray[np.float64]  # the share of the pixels that had been read
    is_counted: NDArray[np.bool_]
    by_overlap: Ints  # the index of the true box that it hit, MISSED or IGNORED
    by_centre: Ints
    true_labels: NDArray[np.str_]
    true_boxes: Ints
    counts: dict[str, Count]
    pixels_read: float

    @classmethod
    def of(cls, finds: Finds, truths: Truths, ignored: Truths = ()) -> Self:
        every = [*finds.objects, *finds.doubtful]
        order = np.argsort([-each.probability for each in every], kind="stable")
        every = [every[at] for at in order]
        labels, true_labels = (
            np.array(names, np.str_) for names in ([each.label for each in every], [n for _, n in truths])
        )
        boxes, true_boxes = (
            np.array(some, np.int64).reshape(-1, 4)
            for some in ([each.box for each in every], [box for box, _ in truths])
        )
        hits = np.full((2, len(every)), MISSED)
        for name in np.intersect1d(labels, true_labels):
            own, true = np.flatnonzero(labels == name), np.flatnonzero(true_labels == name)
            hits[:, own] = np.append(true, -1)[_hits(boxes[own], true_boxes[true])]
        for region, name in ignored:
            hits[_in_region(boxes, region) & (hits == MISSED) & ((labels == name) | (not name))] = IGNORED
        return cls(
            labels,
            boxes,
            np.array([each.probability for each in every]),
            np.array([each.pixels_read for each in every]),
            order < len(finds.objects),
            hits[0],
            hits[1],
            true_labels,
            true_boxes,
            finds.counts,
            finds.pixels_read,
        )

    def tally(self, name: str) -> tuple[int, int, int]:
        """Of one class: the counted finds that hit by centre, the false ones, and the missed objects."""
        own = self.by_centre[self.is_counted & (self.labels == name)]
        hits = int((own >= 0).sum())
        return hits, int((own == MISSED).sum()), int((self.true_labels == name).sum()) - hits

    def ignored(self, name: str) -> int:
        """The counted finds of one class that lie in regions to ignore."""
        return int((self.is_counted & (self.labels == name) & (self.by_centre == IGNORED)).sum())


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Of one class, or of all. A share of nothing is `None`.

    Attributes:
        objects: The true boxes.
        found, estimate: The sums of the scenes' `Count.found` and `Count.estimate`, less the finds in
            regions to ignore.
        ap50, centre_ap: Average precision, by overlap and by centre, of the doubtful finds too. Of all
            classes, it is the mean over those that have a true box.
        precision, recall: Of the counted finds, by centre.
        count_error: `found` less `objects`, as a share of `objects`.
        scene_error: The mean distance between a scene's found and true counts, in objects.
        coverage, width: How often the interval for a scan's count holds the true count, which it does not
            promise, and its mean width in objects. Each class of each scene is one trial.
        true_coverage, true_width: The same for the true count's interval, if the model is calibrated.
    """

    objects: int
    found: int
    estimate: float
    ap50: float | None
    centre_ap: float | None
    precision: float | None
    recall: float | None
    count_error: float | None
    scene_error: float
    coverage: float | None
    width: float | None
    true_coverage: float | None
    true_width: float | None


@dataclass(frozen=True, kw_only=True)
class Slip:
    """A missed object, with the probability of any doubtful find of it, or a false find with its own."""

    image: str
    label: str
    probability: float
    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True, kw_only=True)
class Detection(Figures):
    """How well a model finds. The fields of `Figures` are those of all classes together.

    Attributes:
        pixels_read: The mean share of a scene's pixels that the search read.
        calibration_error: The mean gap between the finds' probabilities and how often they hit by centre,
            in ten bins of probability.
        recall_by_pixels: Pairs of a share of each scene's pixels, and the recall once that much was read.
        misses, false_finds: The eight worst, each with its `image`, `label`, `probability` and box. Each
            scene's worst comes before any scene's second.
    """

    scenes: int
    pixels_read: float
    calibration_error: float | None
    recall_by_pixels: list[tuple[float, float]] = field(repr=False)
    per_class: dict[str, Figures] = field(repr=False)
    misses: list[Slip] = field(default_factory=list, repr=False)
    false_finds: list[Slip] = field(default_factory=list, repr=False)


def detection_of(scenes: Sequence[Matched]) -> Detection:
    """The classes are those that were searched for, found or boxed."""
    names = (name for each in scenes for name in {*each.counts, *each.labels, *each.true_labels})
    classes = sorted_classes(map(str, names))
    areas = {name: [average_precision(*curve(scenes, name, by)) for by in (False, True)] for name in classes}
    probabilities, is_hit = _joined(scenes, "probabilities"), _joined(scenes, "by_centre") >= 0
    is_judged = _joined(scenes, "by_centre") != IGNORED
    gaps = np.bincount(
        (probabilities * _BINS).astype(int).clip(max=_BINS - 1), (probabilities - is_hit) * is_judged
    )
    whole = _figures(scenes, classes, *(_mean(each[at] for each in areas.values()) for at in (0, 1)))
    seen_at = np.sort(_joined(scenes, "seen_at")[is_hit & _joined(scenes, "is_counted")])
    most = float(seen_at.max(initial=max(each.pixels_read for each in scenes)))
    shares = [*(each for each in _SHARES if each < most), most] if whole.objects else []
    return Detection(
        **vars(whole),
        scenes=len(scenes),
        pixels_read=fmean(each.pixels_read for each in scenes),
        calibration_error=_share(float(abs(gaps).sum()), int(is_judged.sum())),
        recall_by_pixels=[
            (each, int(seen_at.searchsorted(each, "right")) / whole.objects) for each in shares
        ],
        per_class={name: _figures(scenes, [name], *areas[name]) for name in classes},
    )


def curve(scenes: Sequence[Matched], name: str, by_centre: bool) -> tuple[NDArray[np.float64] | None, Any]:
    """One class's recall, unless it has no true box, and its precision, after each of its finds."""
    outcomes = _joined(scenes, "by_centre" if by_centre else "by_overlap")
    is_own = (_joined(scenes, "labels") == name) & (outcomes != IGNORED)
    order = np.argsort(-_joined(scenes, "probabilities")[is_own], kind="stable")
    hits = (outcomes[is_own][order] >= 0).cumsum()
    objects = (_joined(scenes, "true_labels") == name).sum()
    return hits / objects if objects else None, hits / np.arange(1, len(hits) + 1)


def average_precision(recall: NDArray[np.float64] | None, precision: NDArray[np.float64]) -> float | None:
    """COCO's: the mean, over 101 recalls, of the best precision at that recall or beyond."""
    if recall is None:
        return None
    best = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    return float(best[recall.searchsorted(_RECALLS)].mean())


def _hits(boxes: Ints, truths: Ints) -> Ints:
    """For boxes (finds, 4) in their order, the true box (2, finds) hit by overlap and by centre, or −1."""
    hits, is_free = np.full((2, len(boxes)), -1), np.ones((2, len(truths)), np.bool_)
    starts, ends, areas = truths[:, :2], truths[:, :2] + truths[:, 2:], truths[:, 2:].prod(axis=1)
    # An overlap of a half puts the centre inside too, so only a band of rows can hold a hit of either kind.
    centres, by_top = boxes[:, :2] + boxes[:, 2:] / 2, np.argsort(starts[:, 0])
    tops = starts[by_top, 0]
    bands = tops.searchsorted(centres[:, 0] - truths[:, 2].max()), tops.searchsorted(centres[:, 0], "right")
    for row, (box, centre, first, last) in enumerate(zip(boxes, centres, *bands, strict=True)):
        near = by_top[first:last]
        if not len(near := near[((starts[near] <= centre) & (centre <= ends[near])).all(axis=1)]):
            continue
        near = np.sort(near)[::-1]  # of equals, COCO takes the last
        shared = (np.minimum(ends[near], box[:2] + box[2:]) - np.maximum(starts[near], box[:2])).prod(axis=1)
        ious = shared / (areas[near] + box[2] * box[3] - shared)
        for kind, least in enumerate((0.5, 0)):
            if (offers := np.where(is_free[kind, near], ious, -1)).max() >= least:
                hits[kind, row] = best = near[offers.argmax()]
                is_free[kind, best] = False
    return hits


def _in_region(boxes: Ints, region: Box) -> NDArray[np.bool_]:
    """(2, finds): by overlap, as COCO measures it with a crowd, and by centre."""
    start, end, centres = region[:2], np.add(region[:2], region[2:]), boxes[:, :2] + boxes[:, 2:] / 2
    shared = (np.minimum(end, boxes[:, :2] + boxes[:, 2:]) - np.maximum(start, boxes[:, :2])).clip(min=0)
    is_covered = 2 * shared.prod(axis=1) >= boxes[:, 2:].prod(axis=1)
    return np.stack([is_covered, ((start <= centres) & (centres <= end)).all(axis=1)])


def _figures(scenes: Sequence[Matched], classes: list[str], ap50: Any, centre_ap: Any) -> Figures:
    tallies = np.array([[each.tally(name) for name in classes] for each in scenes], np.int64)
    tallies = tallies.reshape(len(scenes), len(classes), 3)
    hits, false, missed = tallies.sum(axis=(0, 1)).tolist()
    trials = [
        (each.counts[name], int(right + lost) + each.ignored(name))
        for each, rows in zip(scenes, tallies, strict=True)
        for name, (right, _, lost) in zip(classes, rows, strict=True)
        if name in each.counts
    ]
    intervals = {}
    for kind in ("", "true_"):
        ends = [(getattr(count, f"{kind}low"), true, getattr(count, f"{kind}high")) for count, true in trials]
        ends = [each for each in ends if each[0] is not None]
        intervals[f"{kind}coverage"] = _mean(low <= true <= high for low, true, high in ends)
        intervals[f"{kind}width"] = _mean(high - low for low, _, high in ends)
    return Figures(
        objects=hits + missed,
        found=hits + false,
        estimate=sum(count.estimate or 0 for count, _ in trials)
        - sum(each.ignored(name) for each in scenes for name in classes),
        ap50=ap50,
        centre_ap=centre_ap,
        precision=_share(hits, hits + false),
        recall=_share(hits, hits + missed),
        count_error=_share(false - missed, hits + missed),
        scene_error=float(abs((tallies[..., 1] - tallies[..., 2]).sum(axis=1)).mean()),
        **intervals,
    )


def _joined(scenes: Sequence[Matched], name: str) -> NDArray[Any]:
    return np.concatenate([getattr(each, name) for each in scenes])


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return fmean(known) if known else None
