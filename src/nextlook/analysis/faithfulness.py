"""Whether an answer rests on the places that were chosen: hide them, and look again."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.estimates import Interval, mean
from nextlook.core.boxes import Box
from nextlook.core.options import EpisodeOptions, without_stopping
from nextlook.core.trace import Trace, as_read
from nextlook.model.classifier import Case, Classifier
from nextlook.scenes.views import hidden

_MOST, _MOST_SLOW = 1_000, 100  # images


@dataclass(frozen=True, kw_only=True)
class Faithfulness:
    """The mean fall in the answer's probability, with the chosen reads hidden, or as many others."""

    images: int
    chosen: float
    random: float
    interval: Interval | None  # 95%, of the difference


class Hiding:
    """Gathers the falls of the first few images."""

    def __init__(self, model: Classifier, options: EpisodeOptions) -> None:
        self._model, self._options = model, without_stopping(options)
        self._falls = list[NDArray[np.float32]]()

    def add(self, batch: list[Case]) -> None:
        model, options = self._model, self._options
        if not (batch := batch[: (_MOST_SLOW if model.is_slow else _MOST) - len(self._falls)]):
            return
        own = model.play(batch, options)
        chosen = list(map(self._chosen, own))
        random = list(map(_moved_at_random, chosen, batch))
        runs = (model.play(list(map(self._hidden, batch, boxes)), options) for boxes in (chosen, random))
        for before, *after in zip(own, *runs, strict=True):
            answer = before.probabilities[-1].argmax()
            self._falls.append(
                before.probabilities[-1, answer]
                - np.array([each.probabilities[-1, answer] for each in after])
            )

    @property
    def result(self) -> Faithfulness | None:
        if not self._falls:
            return None
        chosen, random = np.array(self._falls, np.float64).T
        lead = mean(chosen - random, np.arange(len(chosen)))
        return Faithfulness(
            images=len(chosen),
            chosen=float(chosen.mean()),
            random=float(random.mean()),
            interval=lead.interval if lead else None,
        )

    def _chosen(self, trace: Trace) -> list[Box]:
        """The sharpest reads, less an overview or a random first one."""
        space, positions = self._model.space, trace.positions
        is_chosen = space.is_sharpest(positions, as_read(trace).size) & ~space.is_overview(positions)
        is_chosen[0] &= not trace.starts_at_random
        return list(compress(trace.boxes[-trace.steps :], is_chosen))

    def _hidden(self, case: Case, boxes: list[Box]) -> Case:
        return replace(case, scene=hidden(case.scene, boxes, self._model.config.preprocessing.white))


def _moved_at_random(boxes: list[Box], case: Case) -> list[Box]:
    draw, (height, width, _) = np.random.default_rng(case.seed).integers, case.scene.shape
    return [
        box._replace(top=int(draw(height - box.height + 1)), left=int(draw(width - box.width + 1)))
        for box in boxes
    ]
