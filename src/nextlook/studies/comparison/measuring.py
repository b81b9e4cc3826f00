"""Play a model's episodes for each view of it that a comparison shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import max_pool2d

from nextlook.analysis.cases import Selection
from nextlook.analysis.estimates import MOST_RANKED, numbered
from nextlook.analysis.evaluation import led_by_policy
from nextlook.analysis.scoring import Scorer
from nextlook.analysis.tallies import has_found
from nextlook.core.trace import Trace
from nextlook.methods.expac.method import Expac
from nextlook.model import storage
from nextlook.model.classifier import Classifier
from nextlook.progress import progress_bar
from nextlook.studies.comparison.corpus import Corpus
from nextlook.studies.comparison.crossing import can_cross, crossed
from nextlook.studies.comparison.occlusion import occluded
from nextlook.studies.comparison.outcomes import Outcomes, ScoreCache, digest, joined

ANALYSED = 2_000  # images, for the views that are slow or that need less precision
SAMPLES = (1, 4, 20, 40)  # EXPAC's P
LED_BY = "led-by-"  # begins the view of a model on another's glimpses


@dataclass(frozen=True)
class Contender:
    """One trained model of a comparison, and its outcomes by view."""

    name: str
    seed: int
    folder: Path
    model: Classifier
    views: dict[str, Outcomes]
    folds: Sequence["Contender"] = ()  # that it stands for; its own model is then the first one's

    @classmethod
    def of_folds(cls, folds: Sequence["Contender"]) -> "Contender":
        shared = [view for view in folds[0].views if all(view in fold.views for fold in folds)]
        views = {view: joined([fold.views[view] for fold in folds]) for view in shared}
        return replace(folds[0], views=views, folds=folds)

    def model_for(self, index: int) -> Classifier:
        """The one that scored that test image."""
        return next((fold.model for fold in self.folds if index in fold.views["own"].indices), self.model)

    @cached_property
    def digest(self) -> str:
        return digest(self.model.config, (self.folder / storage.WEIGHTS).read_bytes())


@dataclass(frozen=True)
class Measurer:
    """Fills in a contender's views."""

    corpus: Corpus
    test: Selection
    cache: ScoreCache

    def score(self, contender: Contender) -> None:
        self._add(contender, "own", self.test)

    def analyse(self, contender: Contender) -> None:
        """Whichever of the views "train", "random", "fixed", "interpolated" and "samples-P" apply."""
        model, corpus, few = contender.model, self.corpus, self.test.thinned(ANALYSED)
        if (trained_on := corpus.part(model, "train", self.test.seed)).count:
            self._add(contender, "train", trained_on.thinned(few.count))
        if model.agent.policy.is_adaptive:
            self._add(contender, "random", self.test, policy="random")
            has_validation = (
                "validation" in corpus.splits or corpus.part(model, "validation", self.test.seed).count
            )
            if has_validation:
                self._add(contender, "fixed", self.test, policy="fixed")
        if isinstance(model.method, Expac):
            if model.method.sensor.geometry.can_interpolate:
                self._add(contender, "interpolated", self.test, interpolate=True)
            for samples in SAMPLES:
                self._add(contender, f"samples-{samples}", few, samples=samples)

    def occlude(self, contender: Contender, judge: Contender) -> None:
        """The views "occluded" and "occluded-interpolated": the judge's answers with the glimpses covered."""
        few, geometry = self.test.thinned(ANALYSED), contender.model.agent.sensor.geometry
        for view, name in (("own", "occluded"), ("interpolated", "occluded-interpolated")):
            if (episodes := contender.views.get(view)) is not None:
                key = contender.digest, judge.digest, name, self.corpus.identity(few)
                contender.views[name] = self.cache.get(
                    key, partial(occluded, judge.model, few, episodes, geometry)
                )

    def cross(self, contender: Contender, leader: Contender) -> None:
        """The contender's observer on the glimpses of the leader's policy."""
        episodes = leader.views["own"]
        if can_cross(contender.model, leader.model) and np.array_equal(
            episodes.indices, contender.views["own"].indices
        ):
            key = contender.digest, leader.digest, LED_BY, self.corpus.identity(self.test)
            contender.views[LED_BY + leader.name] = self.cache.get(
                key, partial(crossed, contender.model, self.test, episodes)
            )

    def _add(self, contender: Contender, view: str, selection: Selection, **options: Any) -> None:
        def measure() -> Outcomes:
            led = led_by_policy(contender.model, self.corpus.splits, selection.seed, **options)
            return _play(led, selection, f"Scoring {contender.name}: {view}", self.corpus.progress)

        contender.views[view] = self.cache.get(
            (contender.digest, view, self.corpus.identity(selection)), measure
        )


def _play(model: Classifier, selection: Selection, description: str, progress: bool) -> Outcomes:
    scorer, rows, found = Scorer(model), [], []
    is_ranked, examples = len(model.classes) <= MOST_RANKED, selection.examples
    with progress_bar(progress) as show:
        for batch, traces in scorer.over(selection.cases(model, expects_overlap=True)):
            rows += [
                (
                    case.index,
                    case.label,
                    trace.probabilities.argmax(axis=1),
                    trace.positions,
                    peaks,
                    model.task.scores(trace.probabilities[-1]) if is_ranked else (),
                )
                for case, trace, peaks in zip(batch, traces, _peaks(traces), strict=True)
            ]
            pairs = zip(batch, traces, strict=True)
            found += [has_found(trace, case.boxes, model.space) for case, trace in pairs if case.boxes]
            show(description, scorer.images / selection.count)
    indices, labels, predictions, positions, peaks, scores = map(np.array, zip(*rows, strict=True))
    groups = numbered([each.group for each in examples])
    return Outcomes(
        indices=indices,
        labels=labels,
        predictions=predictions,
        positions=positions,
        area=np.array(scorer.area),
        pixels_read=np.array(scorer.pixels_read),
        found=np.array(found, bool),
        peaks=peaks,
        scores=scores.astype(np.float32),
        groups=groups[indices] if any(each.group for each in examples) else groups[:0],
        seconds=scorer.seconds,
        collapse=scorer.collapse or "",
    )


def _peaks(traces: list[Trace]) -> NDArray[np.float32]:
    """As in `Outcomes`. A peak is above its eight neighbours, and at least half as high as the highest."""
    peaks = torch.full((len(traces), traces[0].steps, 2), torch.nan)
    for step, example in enumerate(traces[0].scores):
        if example is None or traces[0].score_unit != "nats":
            continue
        maps: list[Any] = [trace.scores[step] for trace in traces]
        peaks[:, step, 0] = highest = torch.tensor([float(each.max()) for each in maps])
        if example.ndim == 2:  # off a grid, a candidate has no neighbours
            cells = torch.from_numpy(np.array(maps))
            is_peak = (cells == max_pool2d(cells, 3, 1, 1)) & (cells > highest[:, None, None] / 2)
            peaks[:, step, 1] = is_peak.sum(dim=(1, 2))
    return peaks.numpy()
