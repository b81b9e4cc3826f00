"""Scoring a model on the validation images, and what to tell the user about its worth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from scipy.special import entr

from nextlook.analysis import doubts
from nextlook.analysis.detection import Matched, detection_of
from nextlook.analysis.scoring import FEWEST_JUDGED, Scorer, beats_chance
from nextlook.core.boxes import Box
from nextlook.core.options import EpisodeOptions
from nextlook.core.seeds import derive
from nextlook.distributed import ALONE, Ranks
from nextlook.model.classifier import Case, Classifier
from nextlook.model.finder import findable, finder_of
from nextlook.training.batches import VALIDATION
from nextlook.training.prepare import Prepared

_BATCH = 128
_SLOW_BATCH, _SLOW_IMAGES = 8, 256  # with a backbone, or off a grid
_SEARCHED, _LEAST_RECALL = 6, 0.25  # boxed scenes, and the share of their objects that a useful model finds
_FEWEST_TRIES, _MOST_TRIES = 3, 10  # one run's validations are alike, so more are worth no more tries


@dataclass(frozen=True)
class Validation:
    data: Prepared

    def scored(
        self,
        classifier: Classifier,
        images: int | None,
        seconds: float = math.inf,
        fewest: int = 0,
        ranks: Ranks = ALONE,
    ) -> Scorer:
        """The first `images`, or else as many as those seconds allow, but no fewer than `fewest`."""
        scorer, scored, is_slow = Scorer(classifier), 0, classifier.is_slow
        cases = self._cases(images or (_SLOW_IMAGES if is_slow else None))
        # The ranks share out each batch, so wherever they stop, they have scored the first few images once.
        for batch in classifier.batches(cases, ranks.size * (_SLOW_BATCH if is_slow else _BATCH)):
            if own := batch[ranks.rank :: ranks.size]:
                scorer.add(own)
            scored += len(batch)
            after_next = ranks.largest(scorer.seconds)[0] * (1 + len(batch) / scored)
            if after_next > seconds and scored >= fewest and not images:
                break
        scorer.pool(ranks.gathered(scorer.totals))
        return scorer

    def doubt(self, classifier: Classifier, scorer: Scorer | None, tries: int) -> str | None:
        """A warning, unless that score, the best of so many, shows that model and policy both beat chance."""
        advice, tries = self.data.advice, min(max(tries, _FEWEST_TRIES), _MOST_TRIES)
        if not classifier.task.is_exclusive and findable(classifier) and self.data.validation.boxes:
            return self._doubt_of_finds(classifier)
        if classifier.task.is_trivial and scorer is not None:
            return None
        if scorer is None:
            return f"No image was left to validate the model, so it may be no better than chance. {advice}"
        (right, counts), images = scorer.by_class, scorer.images
        if images < FEWEST_JUDGED or counts.max() == images:
            if beats_chance(right, counts, tries):
                return None
            return (
                f"The model may be no better than chance: it gets {right.sum()} of {images} validation "
                f"images right, and they are too few, or too much alike, to tell. {advice}"
            )
        if doubt := scorer.doubt("validation images", tries):
            if scorer.cross_entropy[-1] < 0.8 * entr(counts / images).sum():
                return (
                    f"{doubt} Its probabilities do tell the classes apart, "
                    "which `calibrate --recall` can use."
                )
            return f"Training found no evidence. {doubt} {advice}"
        return scorer.collapse or self._against_random_places(classifier, images)

    def _doubt_of_finds(self, classifier: Classifier) -> str | None:
        """Labels that follow from boxes are often nearly all alike, so a few searches judge the model."""
        images, finder, scenes = self.data.validation, finder_of(classifier), []
        for place, rows in islice(images.boxes.items(), _SEARCHED):
            truths = [(Box(*box), classifier.classes[index]) for *box, index in rows.tolist()]
            scenes.append(Matched.of(finder.find(images.canvases[place], 0, EpisodeOptions()), truths))
        found = detection_of(scenes)
        if (found.recall or 0) >= _LEAST_RECALL:
            return None
        return (
            f"The model finds only {found.recall or 0:.0%} of the {found.objects:,} objects in "
            f"{found.scenes} validation scene(s). {self.data.advice}"
        )

    def _against_random_places(self, classifier: Classifier, images: int) -> str | None:
        race = doubts.Race(classifier)
        for batch in classifier.batches(self._cases(min(race.wanted, images))):
            own = classifier.play(batch, EpisodeOptions(stop_early=False))
            for case, *pair in zip(batch, own, race.play(batch), strict=True):
                race.count(case.label, *pair)
        return race.doubt

    def _cases(self, most: int | None) -> Iterator[Case]:
        images, seed = self.data.validation, self.data.request.recipe.seed
        for index, label in enumerate(images.labels[:most].numpy()):
            yield Case(images.canvases[index], label, derive(seed, VALIDATION, index))
