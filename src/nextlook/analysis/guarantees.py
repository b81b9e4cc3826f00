"""The statistics of calibration.

The stop rule is chosen by Learn-then-Test (Angelopoulos et al. 2021). An image is *harmed* if it is wrong
where it stops and right after the whole budget, and *helped* if it is the reverse. The accuracy lost is the
share harmed less the share helped. A fixed ladder of rules is tested from the most cautious down, up to the
first that fails. The test is exact, and without any help it is the binomial test. So a loss α at confidence 1
− δ needs log δ / log(1 − α) images.

A threshold is for the top class's share of the top two, since an answer changes only by losing to its best
rival. In each rule, the log-odds needed grow in proportion to the glimpses left, up to six. On CIFAR-10 that
saves as much as a regression on the beliefs and the predicted gain does.

A recall's floor is an order statistic of its class's probabilities, the highest that the binomial test
vouches for. A recall r needs log δ / log r images of that class. To stop early with another answer, an
episode must be under an eighth of the floor, and each image is scored by its worst step. So the recall holds
under any threshold. The threshold, in turn, counts every image that could be harmed under any floor, and
takes no credit for help. That lets the two share their images.

The label sets are split-conformal: the label, the top class, and every class above a floor. A coverage c
needs c / (1 − c) images. The floor is fitted last, on other images, from the beliefs where they stop. Sets
fitted step by step would lose coverage, because the images that stop at a step are not a fair sample of it.
Of one label a scene, a set is never empty, so coverage is never below accuracy.

Unfamiliarity is the Mahalanobis distance of 39 shares: of the pixels read that lie above fixed marks of
brightness, of the step to the next pixel, of exposure near black and white, and of tint. Two more values say
whether the reads are flat. A Gaussian is fitted to them on up to about 10,000 images, and the limit is the
99th percentile of the distances under ten-fold cross-fitting. With n images or groups, if under 99, about 1
in n + 1 familiar scenes is flagged. With a backbone on a grid, its features stand in for the pixels.

Temperatures minimise the cross-entropy at each step. They change no glimpse, since policies go by the model's
own state.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import bdtr, expit, log_softmax
from scipy.stats import binom

from nextlook.core.calibration import Familiarity, Recall
from nextlook.errors import UsageError
from nextlook.portable.familiarity import angles, distances
from nextlook.portable.promises import leads

Probabilities = NDArray[np.float32]
Labels = NDArray[np.int64]

_TEMPERATURES = (0.25, 10.0)  # a few images that are all right would take it to zero
# The stop rules that are tried, from the most cautious on. They are fixed before any data is seen.
_LOG_ODDS = np.append(np.geomspace(14, 0.01, 720), 0)
_HORIZON = 6  # glimpses left; more ask for no greater lead
_MOST_CREDITED = 5_000  # helped images
_EARLY_CAUTION = 8  # by which a recall's floor is lower before the last step; a power of 2 divides exactly
_FALSE_ALARMS = 0.01  # of unfamiliarity
_LEAST_SPREAD = 0.02  # of an angle
_FOLDS = 10


@dataclass(frozen=True)
class Played:
    """A few numbers from episodes that took every glimpse. All but `labels` are (images, runs, steps).

    The runs differ in their seeds, and whatever is fitted must hold for each.
    """

    labels: Labels
    answers: NDArray[np.int32]  # the most probable class
    sureness: Probabilities  # its probability
    lead: Probabilities  # its share of the top two
    truth: Probabilities  # that of the true class
    watched: Probabilities  # that of the class whose recall is promised
    is_held: NDArray[np.bool_]  # so it would get no label there, and count as wrong

    @classmethod
    def of(cls, beliefs: Probabilities, labels: Labels, watched: int = 0) -> "Played":
        """From probabilities (images, runs, steps, classes)."""
        answers, truth = (
            beliefs.argmax(axis=-1).astype(np.int32),
            beliefs[np.arange(len(labels)), ..., labels],
        )
        figures = beliefs.max(axis=-1), leads(beliefs), truth, beliefs[..., watched].copy()
        return cls(labels, answers, *figures, np.zeros(answers.shape, bool))

    @classmethod
    def of_flags(cls, choices: Probabilities, flags: NDArray[np.bool_]) -> "Played":
        """Of several labels, from choices (images, runs, steps, classes, 2) and the truth (images, classes).

        The answer stands as its number of wrong flags, and so the label as 0. Its best rival differs in its
        least sure flag, and a set must reach down to the least probable true class that it does not name.
        """
        chances, flags = choices[..., 1], flags[:, None, None]
        wrong = ((chances > 0.5) != flags).sum(axis=-1, dtype=np.int32)
        truth = np.where(flags & (chances < 0.5), chances, 1).min(axis=-1)
        sureness, lead = choices.max(axis=-1).prod(axis=-1), leads(choices).min(axis=-1)
        figures = sureness, lead, truth, np.zeros_like(truth), np.zeros(wrong.shape, bool)
        return cls(np.zeros(len(flags), np.int64), wrong, *figures)

    @classmethod
    def joined(cls, parts: list["Played"]) -> "Played":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Played":
        return Played(*(values[rows] for values in vars(self).values()))

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return (self.answers == self.labels[:, None, None]) & ~self.is_held

    def stops(self, thresholds: Probabilities | None, recall: Recall | None = None) -> Labels:
        """The step (images, runs), from 0, at which each stops, as in `promises.may_stop`."""
        stops = self.lead >= (math.inf if thresholds is None else thresholds)
        if recall is not None:
            stops &= (self.answers == recall.label) | (self.watched < np.array(recall.floors, np.float32))
        stops[..., -1] = True
        return stops.argmax(axis=-1)

    def named(self, stops: Labels, recall: Recall | None) -> NDArray[np.int32]:
        """The label (images, runs) that each gets there, as in `promises.promised_answer`; −1 if held."""
        answers = at(self.answers, stops)
        if recall is not None:
            answers = np.where(at(self.watched, stops) >= recall.floors[-1], recall.label, answers)
        return np.where(at(self.is_held, stops), -1, answers)


def at(values: NDArray[Any], steps: Labels) -> NDArray[Any]:
    """Values (images, runs, steps, ...) at steps (images, runs)."""
    return values[(*np.indices(steps.shape, sparse=True), steps)]


def fit_temperatures(probabilities: Probabilities, labels: Labels) -> NDArray[np.float64]:
    """The temperatures (steps,) of least cross-entropy, for probabilities (images, steps, classes)."""

    def cross_entropy(temperature: float, logs: NDArray[np.float64]) -> float:
        return -log_softmax(logs / temperature, axis=-1)[np.arange(len(labels)), labels].mean()

    tiny = np.finfo(np.float32).tiny
    by_step = (np.log(each.clip(min=tiny), dtype=np.float64) for each in probabilities.swapaxes(0, 1))
    return np.array(
        [minimize_scalar(cross_entropy, bounds=_TEMPERATURES, args=(logs,)).x for logs in by_step]
    )


def images_for_loss(max_loss: float, confidence: float) -> int:
    """With fewer, not even a rule that harmed none of them could be vouched for."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-max_loss))


def most_harmed(images: int, max_loss: float, confidence: float) -> int:
    """The most harmed images that still refute a rate of `max_loss`, by the exact binomial test; or −1."""
    return int((bdtr(np.arange(images + 1), images, max_loss) <= 1 - confidence).sum()) - 1


@cache
def harms_allowed(images: int, max_loss: float, confidence: float) -> Labels:
    """Entry g is the most harmed images that refute a net loss of `max_loss`, if g others were helped.

    The test is exact and unconditional. Its boundary is the score test's, and its margin is the least at
    which no rate of help lets a true loss of `max_loss` pass too often. It never allows less than
    `most_harmed`. The last entry holds for any more help.
    """
    allowance, plain = images * max_loss, most_harmed(images, max_loss, confidence)
    helped = np.arange(min(images, _MOST_CREDITED, round(20 + 4 * allowance)) + 1)
    # The chance of passing is smooth in the root of the expected help, whose deviation is a half.
    rates = np.linspace(0, math.sqrt(helped[-1]) + 6, 80 + 4 * math.isqrt(len(helped))) ** 2 / images
    rates = np.unique(rates.clip(max=(1 - max_loss) / 2))[:, None]
    reach = 6 + 5 * math.isqrt(len(helped))
    counts = (rates * images).astype(np.int64) + np.arange(-reach, reach + 1)
    chances, counts = binom.pmf(counts, images, rates), counts.clip(0, images)

    def boundary(margin: float) -> Labels:
        most = np.floor(allowance + helped - margin * np.sqrt(allowance + 2 * helped)).astype(np.int64)
        return np.maximum.accumulate(most.clip(min=plain))

    def is_safe(margin: float) -> bool:
        most, others = boundary(margin)[counts.clip(max=helped[-1])], images - counts
        fails = binom.sf(most, others, ((rates + max_loss) / (1 - rates)).clip(max=1))
        passes = 1 - (chances * fails).sum(axis=1)  # which counts whatever is out of reach as passing
        # A hundredth is kept back for the rates between these.
        return bool(passes.max() <= max(0.99 * (1 - confidence), passes[0] * (most[0, 0] == plain) + 1e-12))

    margins = np.linspace(0, 8, 256).tolist()
    first = bisect_left(margins, True, key=is_safe)
    return boundary(margins[first]) if first < len(margins) else np.array([plain])


def fit_thresholds(
    played: Played, max_loss: float, confidence: float, watched: int | None = None
) -> Probabilities | None:
    """The boldest thresholds (steps,) that Learn-then-Test vouches for, if it does for any.

    An image is harmed if it is wrong at its stop and right after the whole budget, and helped if it is the
    reverse. Testing in a fixed order, up to the first failure, needs no further correction.

    A recall's floor for the class `watched` moves stops and answers, and is fitted on the same images. So
    then an image counts as harmed if it could be under any floor, and none counts as helped.
    """
    allowed, vouched = harms_allowed(len(played), max_loss, confidence), None
    played = played[~played.is_right.all(axis=(1, 2))]
    is_right = played.is_right
    for thresholds in _candidates(is_right.shape[-1]):
        if watched is None:
            change = at(is_right, played.stops(thresholds)).astype(np.int8) - is_right[..., -1]
            harmed, most = change < 0, allowed[(change > 0).sum(axis=0).clip(max=len(allowed) - 1)]
        else:
            may_err = ((played.lead >= thresholds) & ~is_right)[..., :-1].any(axis=-1)
            harmed = may_err & (is_right[..., -1] | (played.labels == watched)[:, None])
            most = allowed[:1]
        if (harmed.sum(axis=0) > most).any():
            break
        vouched = thresholds
    return vouched


def _candidates(steps: int) -> Probabilities:
    """Thresholds (rules, steps). The more glimpses are left to mend an error, the surer a stop must be."""
    return expit(_LOG_ODDS[:, None] * np.arange(steps)[::-1].clip(1, _HORIZON)).astype(np.float32)


def fit_recall(played: Played, share: float, confidence: float, may_stop: bool) -> Recall:
    """From images of the one class. The floor is a tolerance limit: an order statistic of their scores.

    If episodes `may_stop`, an image's score is its worst at any step, so any thresholds keep the promise.
    """
    caution = np.full(played.watched.shape[-1], _EARLY_CAUTION, np.float32)
    caution[-1] = 1
    scores = np.where(played.is_held, -1, played.watched * caution)
    scores = scores.min(axis=-1) if may_stop else scores[..., -1]
    floor = np.sort(scores, axis=0)[most_harmed(len(played), 1 - share, confidence)].min()
    _refuse_if_held(floor, scores, f"a recall of {share}")
    return Recall(label=played.labels[0], share=share, floors=(floor / caution).tolist(), images=len(played))


def images_for_coverage(coverage: float) -> int:
    return math.ceil(round(coverage / (1 - coverage), 6))


def fit_set_floor(played: Played, stops: Labels, coverage: float) -> float:
    """The split-conformal floor, from the beliefs at the time of stopping."""
    truth = at(played.truth, stops)
    highest_floor = np.where(truth == at(played.sureness, stops), 1, truth)  # that keeps the label in its set
    rank = math.floor(round((len(played) + 1) * (1 - coverage), 6))
    highest_floor[at(played.is_held, stops)] = -1  # which has no set
    floor = float(np.sort(highest_floor, axis=0)[rank - 1].min()) if rank else 0.0
    _refuse_if_held(floor, highest_floor, f"a coverage of {coverage}")
    return floor


def _refuse_if_held(floor: float, scores: NDArray[Any], promise: str) -> None:
    """Of scores (images, runs), those of held scenes are −1, which no floor lets through."""
    if floor < 0:
        raise UsageError(
            f"The model holds {(scores < 0).any(axis=1).sum():,} of the {len(scores):,} images for "
            f"{promise}, and a held scene gets no label. Promise less, or leave out what `predict` holds."
        )


def fit_familiarity(counts: NDArray[np.float32], groups: Labels) -> Familiarity:
    """From the appearance (images, runs, counts) where each stopped, and its group's number from 0.

    The limit is a quantile of the distances, each from a Gaussian that was fitted without that group.
    """
    images, false_alarms = len(counts), max(_FALSE_ALARMS, 1 / (groups.max() + 2))
    folds = (groups if groups.any() else np.arange(images)) % _FOLDS

    def fitted(some: NDArray[np.float32], limit: float = 0) -> Familiarity:
        values = angles(some.reshape(-1, some.shape[-1]))
        spreads, axes = np.linalg.eigh(np.cov(values.T, bias=True))
        whitening = (axes / np.sqrt(spreads + _LEAST_SPREAD**2)).round(4).tolist()
        centre = values.mean(axis=0).round(6).tolist()
        return Familiarity(centre=centre, whitening=whitening, limit=limit, false_alarms=false_alarms)

    apart = [distances(counts[folds == fold], fitted(counts[folds != fold])) for fold in np.unique(folds)]
    rank = max(1, math.floor(round((images + 1) * _FALSE_ALARMS, 6)))
    # Where all scenes look the same, rounding alone must not make one unfamiliar.
    return fitted(counts, max(1.0, np.sort(np.concatenate(apart), axis=0)[-rank].max()))
