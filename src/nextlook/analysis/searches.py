"""Search boxed scenes for objects, to evaluate a model's finds or to calibrate its counts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nextlook.analysis.cases import Selection, check_size
from nextlook.analysis.detection import MISSED, Matched, Slip, curve
from nextlook.core.boxes import Box
from nextlook.core.options import EpisodeOptions
from nextlook.data.dataset import Example
from nextlook.distributed import Ranks
from nextlook.errors import UnreadableImageError, listed, warn
from nextlook.model.classifier import Case, Classifier
from nextlook.model.finder import finder_of
from nextlook.plots.detection import Findings, Shown, close_up
from nextlook.progress import Show
from nextlook.scenes.images import name_of

_MOST_SLIPS = 8  # of each kind


class Searched(NamedTuple):
    case: Case  # without its scene
    example: Example
    matched: Matched
    megapixels: float
    is_held: bool
    is_partial: bool


@dataclass(frozen=True)
class Search:
    """How each scene is searched."""

    options: EpisodeOptions
    scan: bool = False
    max_reads: int | None = None

    def over(
        self, model: Classifier, selection: Selection, ranks: Ranks, show: Show, expects_overlap: bool = False
    ) -> tuple[list[Searched], Selection]:
        """The readable scenes whose boxes are known, and those that are small enough to be given a label."""
        finder, examples = finder_of(model), selection.examples
        if others := {name for at in selection.indices for _, name in examples[at].boxes} - {*model.classes}:
            warn(f"The boxes of classes that the model lacks are left out: {listed(sorted(others))}.")
        done: list[tuple[Searched | None, int | None]] = []

        def progress(_: str, share: float) -> None:
            show("Finding", (len(done) + share) / selection.count)

        def search(case: Case) -> tuple[tuple[Matched, float, bool, bool] | None, bool]:
            example, fits = examples[case.index], False
            with suppress(UnreadableImageError):
                check_size(model, case.scene)
                fits = True
            is_labelled = bool({*model.task.names_in(example)} & {*finder.classes})
            if is_labelled and not (example.boxes or example.ignored):
                return None, fits
            fits &= is_labelled or not example.ignored  # a scene with just a crowd is not an empty one
            finds = finder.find(
                case.scene,
                case.seed,
                case.options_from(self.options),
                scan=self.scan,
                max_reads=self.max_reads,
                show=progress,
            )
            truths = [each for each in example.boxes if each[1] not in others]
            matched = Matched.of(finds, truths, example.ignored)
            return (matched, finds.megapixels, finds.held is not None, finds.partial), fits

        for case, (outcome, fits) in selection.searched(model, search, ranks, expects_overlap):
            done.append(
                (outcome and Searched(case, examples[case.index], *outcome), case.index if fits else None)
            )
        scenes = [scene for scene, _ in done if scene]
        if unboxed := len(done) - len(scenes):
            warn(f"{unboxed:,} scene(s) have a class's label but no box, so their finds are not measured.")
        return scenes, replace(selection, indices=[at for _, at in done if at is not None], is_repeat=True)


def worst(scenes: Sequence[Searched], are_missed: bool) -> list[tuple[Searched, Slip]]:
    """The least suspected misses, or the surest false finds. Each scene's worst comes before any second."""
    ranked = [
        (rank, badness, at, slip)
        for at, scene in enumerate(scenes)
        for rank, (badness, slip) in enumerate(_slips(scene, are_missed))
    ]
    ranked.sort(key=lambda row: row[:3])
    return [(scenes[at], slip) for *_, at, slip in ranked[:_MOST_SLIPS]]


def _slips(scene: Searched, are_missed: bool) -> Iterator[tuple[tuple[float, int], Slip]]:
    """Its worst few, each with a key that is lower for a worse one. Of equals, the largest is worst."""
    own, name = scene.matched, name_of(scene.example.source, scene.case.index)
    labels, boxes, chances, is_hit = own.labels, own.boxes, own.probabilities, own.by_centre >= 0
    rows, keys = np.flatnonzero(own.is_counted & (own.by_centre == MISSED)), -chances
    if are_missed:
        labels, boxes, keys = own.true_labels, own.true_boxes, np.zeros(len(own.true_labels))
        keys[own.by_centre[is_hit]] = chances[is_hit]
        rows = np.setdiff1d(np.arange(len(keys)), own.by_centre[own.is_counted])
    sizes = -boxes[:, 2:].prod(axis=1)
    for row in rows[np.lexsort((sizes[rows], keys[rows]))][:_MOST_SLIPS]:
        sides = Box(*boxes[row].tolist())._asdict()
        slip = Slip(image=name, label=str(labels[row]), probability=abs(float(keys[row])), **sides)
        yield (keys[row], sizes[row]), slip


def findings(
    scenes: Sequence[Searched], areas: dict[str, float], by_pixels: Sequence[Sequence[float]]
) -> Findings:
    """What the plot shows, with the curves of the classes that have these values of `ap50`."""
    matched = [each.matched for each in scenes]
    curves = {name: (*curve(matched, name, by_centre=False), area) for name, area in areas.items()}
    return Findings(curves, by_pixels, *([*_close_ups(worst(scenes, kind))] for kind in (True, False)))


def _close_ups(slips: Sequence[tuple[Searched, Slip]]) -> Iterator[Shown]:
    for scene, slip in slips:
        box, own = Box(slip.top, slip.left, slip.height, slip.width), scene.matched
        with suppress(UnreadableImageError):  # an object in a damaged tile is missed, and has no picture
            picture, window = close_up(scene.example.open(), box)
            boxes = own.true_boxes, own.boxes[own.is_counted]
            yield Shown(slip.image, slip.label, slip.probability, box, picture, window, *boxes)
