"""Play episodes on a stream of labelled scenes, and keep only running totals."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from nextlook.core.options import EpisodeOptions, has_stop_rule, without_stopping
from nextlook.core.space import Space
from nextlook.core.stopping import budget_of
from nextlook.core.task import sorted_classes
from nextlook.core.trace import Trace
from nextlook.model.classifier import Case, Classifier

_MOST_KEPT = 50_000  # episodes whose positions are kept, to judge a collapse
FEWEST_JUDGED = 20  # images
_BY_LUCK = 0.025  # as at the lower end of a 95% interval
_COLLAPSED = 0.95  # the share of glimpses at their step's usual position
_SAME_PLACE = 0.25  # of a glimpse's side


@dataclass(frozen=True)
class Totals:
    """What a scorer has counted, for another to take in."""

    images: int
    sums: NDArray[np.float64]  # (4, steps)
    by_label: dict[str, NDArray[np.int64]]  # (1 + steps,): the images, and the hits
    positions: list[NDArray[np.int64]]  # each (steps, axes)


class Scorer:
    """Means (steps,) after each glimpse. It ignores calibration and stop rules. A held scene is wrong."""

    def __init__(self, classifier: Classifier, options: EpisodeOptions | None = None) -> None:
        options, fitted = options or EpisodeOptions(), classifier.calibration
        # A threshold for anomalies changes no belief and stops nothing, so it may stay, with its promise.
        self.plays_as_asked = bool(fitted and fitted.false_alarms) and not has_stop_rule(options)
        self._classifier = classifier if self.plays_as_asked else classifier.with_calibration(None)
        self._options = without_stopping(options)
        self.steps = budget_of(self._options, classifier.steps)
        self._totals = np.zeros((4, self.steps))
        self._by_label: dict[str, Any] = defaultdict(int)  # as in `Totals`
        self._positions: list[NDArray[np.int64]] = []
        self.images = 0
        self.seconds = 0.0  # in the loop

    @property
    def accuracy(self) -> list[float]:
        return (self._totals[0] / self.images).tolist()

    @property
    def balanced_accuracy(self) -> list[float]:
        occurring = np.array([counts for _, counts in sorted(self._by_label.items())])
        return (occurring[:, 1:] / occurring[:, :1]).mean(axis=0).tolist()

    @property
    def by_class(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each label that occurs, the images that were right at the end, and all its images."""
        counts = np.array([self._by_label[label] for label in sorted_classes(self._by_label)])
        return counts[:, -1], counts[:, 0]

    def doubt(self, what: str = "images", tries: int = 1) -> str | None:
        """A warning, if the last answers do not clearly beat the commonest label."""
        return beside_commonest(*self.by_class, sorted_classes(self._by_label), what, tries)

    @property
    def cross_entropy(self) -> list[float]:
        return (self._totals[1] / self.images).tolist()

    @property
    def area(self) -> list[float]:
        return (self._totals[2] / self.images).tolist()

    @property
    def pixels_read(self) -> list[float]:
        return (self._totals[3] / self.images).tolist()

    @property
    def collapse(self) -> str | None:
        """A warning, if the policy is meant to adapt, but looks at the same places in every image."""
        policy, options = self._classifier.agent.policy, self._options
        if not policy.is_adaptive or options.forbidden or not self._positions:
            return None
        share = sameness(np.array(self._positions), policy.first == "random", self._classifier.space)
        if share is None or share < _COLLAPSED:
            return None
        return (
            f"The policy has collapsed: {share:.0%} of its glimpses fall at the same positions for every "
            "image. One order may suit this data, or training may have been too short. "
            "Compare with --policy fixed."
        )

    @property
    def totals(self) -> Totals:
        return Totals(self.images, self._totals, dict(self._by_label), self._positions)

    def pool(self, parts: list[Totals]) -> None:
        """Replace the totals with the sum of `parts`, in their order, so that all who pool them agree."""
        self.images = sum(part.images for part in parts)
        self._totals = np.sum([part.sums for part in parts], axis=0)
        self._by_label.clear()
        for label, counts in (pair for part in parts for pair in part.by_label.items()):
            self._by_label[label] = self._by_label[label] + counts
        self._positions = [positions for part in parts for positions in part.positions]

    def play(self, batch: list[Case]) -> list[Trace]:
        began = time.perf_counter()
        traces = self._classifier.play(batch, self._options)
        self.seconds += time.perf_counter() - began
        return traces

    def count(self, target: Any, trace: Trace, is_free: bool = True) -> float:
        """Gives the area that the episode saw. Only one that `is_free` to read anywhere shows a collapse."""
        if self.images < _MOST_KEPT and trace.steps == self.steps and is_free:
            self._positions.append(trace.positions)
        self.images += 1
        task = self._classifier.task
        truth = task.chance(trace.probabilities, target).clip(min=np.finfo(np.float32).tiny)
        figures = np.array([self.hits(target, trace), -np.log(truth), trace.area, trace.pixels_read])
        self._totals += (figures := self.by_step(figures.T).T)
        label = task.label(target)
        self._by_label[label] = self._by_label[label] + np.append(1, figures[0]).astype(np.int64)
        return float(figures[2, -1])

    def hits(self, target: Any, trace: Trace) -> NDArray[np.bool_]:
        """Whether the answer is right after each of an episode's glimpses."""
        task = self._classifier.task
        return task.is_right(task.decide(trace.probabilities), np.asarray(target)[None]) & (not trace.held)

    def add(self, batch: list[Case]) -> list[Trace]:
        traces = self.play(batch)
        for case, trace in zip(batch, traces, strict=True):
            self.count(case.label, trace)
        return traces

    def over(self, cases: Iterable[Case]) -> Iterator[tuple[list[Case], list[Trace]]]:
        """Add them all, a batch at a time."""
        return ((batch, self.add(batch)) for batch in self._classifier.batches(cases))

    def by_step(self, values: NDArray[Any]) -> NDArray[Any]:
        """(steps, ...), from those of an episode. One that ran out of allowed boxes keeps its last."""
        return values[np.arange(self.steps).clip(max=len(values) - 1)]


def beats_chance(right: NDArray[Any], counts: NDArray[Any], tries: int = 1) -> bool:
    """Whether the interval of the accuracy, or of the balanced one, lies above that of any constant answer.

    Both arrays are counts (classes,). The best of several `tries` must be so many times less likely by luck.
    """
    plain = right.sum() / counts.sum(), counts.sum(), counts.max() / counts.sum()
    balanced = (right / counts).mean(), len(counts) ** 2 / (1 / counts).sum(), 1 / len(counts)
    return any(
        share > chance and betainc(share * trials, (1 - share) * trials + 1, chance) < _BY_LUCK / tries
        for share, trials, chance in (plain, balanced)
    )


def beside_commonest(
    right: NDArray[Any], counts: NDArray[Any], classes: list[str], what: str = "images", tries: int = 1
) -> str | None:
    """If the model does not clearly beat naming the commonest class. Both arrays are counts (classes,)."""
    commonest, images = int(counts.argmax()), int(counts.sum())
    if images < FEWEST_JUDGED or counts[commonest] == images or beats_chance(right, counts, tries):
        return None
    saying = f"'{classes[commonest]}'" if classes[commonest] else "that there is nothing"
    return (
        f"The model is no better than the commonest class, within chance: it gets {right.sum() / images:.1%} "
        f"of {images:,} {what} right, and always saying {saying} gets "
        f"{counts[commonest] / images:.1%}."
    )


def sameness(positions: NDArray[np.int64], starts_at_random: bool, space: Space) -> float | None:
    """The share of chosen positions (images, steps, axes) near their step's median, if there are enough."""
    chosen = positions[:, int(starts_at_random) :]
    if chosen.shape[1] == 0:
        return None
    usual = np.median(chosen, axis=0)
    if starts_at_random:  # a ban on revisits shifts the order of an image that began at one of those places
        chosen = chosen[(space.distances(positions[:, :1], usual) > _SAME_PLACE).all(axis=-1)]
    if len(chosen) < FEWEST_JUDGED:
        return None
    return float((space.distances(chosen, usual) <= _SAME_PLACE).mean())
