"""`nextlook.audit`: what a gain map predicted, beside what the glimpses then gained.

A map predicts the mean KL from the belief before a glimpse to the belief after. That is information about
the label only while beliefs are calibrated, and then the true label's cross-entropy falls by as much.
"""

import os
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.cases import Selection, read_for, select
from nextlook.analysis.faithfulness import Faithfulness, Hiding
from nextlook.core.boxes import box_centres
from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Observer, Policy, PreliminaryRead, Sensor, Situation
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, takes_options
from nextlook.core.policies import RandomPolicy, chosen_variant
from nextlook.core.space import Space
from nextlook.core.stopping import budget_of
from nextlook.core.trace import Trace, as_read
from nextlook.data.readers import output_path
from nextlook.errors import UsageError
from nextlook.files import save
from nextlook.model.classifier import Classifier
from nextlook.model.model import Model, classifier_of
from nextlook.plots.audit import audit_plot
from nextlook.progress import Show, progress_bar

_FINER = 16  # the tally has this many bins for each that is reported, so that its fifths are even
_EDGES = 2.0 ** (np.arange(-20 * _FINER, 6 * _FINER + 1) / (2 * _FINER))  # of predicted gain, in nats
_FEWEST_DRAWN = 30  # glimpses in a bin; with fewer, the error bar itself is unreliable


@dataclass(frozen=True, kw_only=True)
class MeanGain:
    """Means in nats over some glimpses. The errors are standard errors, which take those as independent."""

    glimpses: int
    predicted: float
    kl: float
    kl_error: float
    fall: float  # in the true label's cross-entropy
    fall_error: float


@dataclass(frozen=True, kw_only=True)
class Gains:
    overall: MeanGain
    bins: list[MeanGain]  # by rising prediction
    fifths: list[MeanGain] = field(default_factory=list)  # each with a fifth of all the predicted gain


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Gains at the positions that the model chose, and at random ones, which check the rest of its maps.

    `faithfulness` has the mean fall in the answer's probability once the `chosen` reads are hidden, and once
    `random` ones are, with a 95% `interval` of their difference. It is measured on at most 1,000 `images`,
    or 100 for `zoom` or a backbone.

    `chosen` and `random` each hold `overall`, `bins` and `fifths`. Those have the number of `glimpses`, and
    three means in nats: the map's `predicted` gain, the `kl` from the belief before to the belief after, and
    the `fall` in the true label's cross-entropy. The standard errors `kl_error` and `fall_error` take one
    image's glimpses as independent. In a pyramid, a read above the finest level realises what the reads under
    it gain.

    `fifths` are five bins by rising prediction, each with a fifth of all the predicted gain. Most reads of a
    search promise next to nothing, and would fill bins of equal counts. The plot leaves out bins of under 30
    glimpses.

    >>> found = nextlook.audit(model, (images, labels))
    >>> sum(each.glimpses for each in found.random.bins) == found.random.overall.glimpses
    True
    """

    split: str
    images: int
    chosen: Gains
    random: Gains
    faithfulness: Faithfulness | None = None


def measure_gains(model: Classifier, selection: Selection, options: EpisodeOptions, show: Show) -> Audit:
    model.task.check_one_label("`audit`")
    own = chosen_variant(model.agent.policy, first=options.first, interpolate=options.interpolate)
    if own.unit != "nats":
        raise UsageError(
            f"'{model.config.method}' predicts no information gain, so there is nothing to audit. "
            "Use `eval --policy random` to see what its choices are worth."
        )
    if budget_of(options, model.steps) == 1 and own.first == "random":
        raise UsageError("The model's only glimpse is random, so it has no map to check. Raise --steps.")
    model, options = model.with_calibration(None), replace(options, first=None, interpolate=False)
    model = replace(model, config=model.config.model_copy(update={"repeats": ()}))  # as the maps learned
    runs = [
        (model.led_by(_Annotated(own, own.one_step)), options, _Tally()),
        # A random choice ignores costs.
        (
            model.led_by(_Annotated(RandomPolicy(model.space), own.one_step)),
            replace(options, travel_cost=0),
            _Tally(),
        ),
    ]
    images, prior, hiding = 0, _prior(model), Hiding(model.led_by(own), options)
    for batch in runs[0][0].batches(selection.cases(model)):
        for led, its_options, tally in runs:
            for case, trace in zip(batch, led.play(batch, its_options), strict=True):
                tally.add(gains_of(as_read(trace), case.label, prior, led.agent.score_space))
        hiding.add(batch)
        images += len(batch)
        show("Scoring", images / selection.count)
    chosen, random = (tally.gains() for _, _, tally in runs)
    return Audit(
        split=selection.split, images=images, chosen=chosen, random=random, faithfulness=hiding.result
    )


def gains_of(trace: Trace, label: int, prior: NDArray[np.float32], space: Space) -> NDArray[np.float64]:
    """The prediction, the KL and the fall in cross-entropy (glimpses, 3) of each glimpse that had a map."""
    beliefs, size = np.vstack([prior, trace.probabilities]).astype(np.float64), np.array([trace.size])
    change = np.diff(np.log(beliefs.clip(min=np.finfo(np.float32).tiny)), axis=0)
    costs = np.ones(trace.steps)
    if trace.travel_cost:  # the maps then hold gains per cost
        centres = box_centres(trace.route)
        travel = np.linalg.norm(np.diff(centres, axis=0, prepend=centres[:1]), axis=1)[-trace.steps :]
        costs = trace.read_cost * space.costs(trace.positions, size) + trace.travel_cost * travel
    realised, gains = np.stack([(beliefs[1:] * change).sum(axis=1), change[:, label]], axis=1), []
    for step, parent in reversed(list(enumerate(space.parents(trace.positions).tolist()))):
        if parent >= 0:  # a read above the finest level realises what the reads under it gain
            realised[parent] += realised[step]
    for step, (scores, position) in enumerate(zip(trace.scores, trace.positions, strict=True)):
        if scores is not None:
            candidates = space.candidates(trace.positions[None, :step], size)[0]
            likely = np.flatnonzero(candidates[:, -1] == position[-1])
            predicted = (
                scores.ravel()[likely[(candidates[likely] == position).all(axis=-1)]].max(initial=-np.inf)
                * costs[step]
            )
            gains.append((predicted, *realised[step]))
    return np.reshape([each for each in gains if np.isfinite(each[0])], (-1, 3))


def _prior(model: Classifier) -> NDArray[np.float32]:
    observer = model.agent.observer
    return observer.log_belief(observer.start(1))[0].detach().exp().cpu().numpy()


class _Annotated(Policy):
    """One policy's positions, with another's maps."""

    def __init__(self, leader: Policy, scorer: Policy) -> None:
        super().__init__()
        self.leader, self.scorer, self.unit = leader, scorer, scorer.unit

    @property
    def preliminary(self) -> PreliminaryRead | None:
        return self.scorer.preliminary

    @property
    def score_grid(self) -> Grid | None:
        return self.scorer.score_grid

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        scored = self.scorer.choose(situation, observer, sensor)
        if self.leader is self.scorer:
            return scored
        return replace(scored, positions=self.leader.choose(situation, observer, sensor).positions)


class _Tally:
    """Running sums for each bin, so that memory does not grow with the images."""

    def __init__(self) -> None:
        self._sums = np.zeros((len(_EDGES) + 1, 3, 3))  # by bin, power from 0 to 2, and quantity

    def add(self, gains: NDArray[np.float64]) -> None:
        np.add.at(self._sums, np.digitize(gains[:, 0], _EDGES), gains[:, None] ** np.arange(3)[:, None])

    def gains(self) -> Gains:
        sums, predicted = self._sums, self._sums[:, 1, 0]
        if not sums.any():
            raise UsageError("Every episode ended before a map chose a glimpse. Stop later, or forbid less.")

        def merged(groups: NDArray[np.int64]) -> list[MeanGain]:
            totals = (sums[groups == group].sum(axis=0) for group in np.unique(groups))
            return [_means(each) for each in totals if each[0, 0]]

        fifths = 5 * (predicted.cumsum() - predicted / 2) / (predicted.sum() or 1)
        bins = merged((np.arange(len(sums)) + _FINER - 1) // _FINER)
        return Gains(
            overall=_means(sums.sum(axis=0)), bins=bins, fifths=merged(fifths.astype(np.int64).clip(0, 4))
        )


def _means(sums: NDArray[np.float64]) -> MeanGain:
    count = int(sums[0, 0])
    _, means, squares = sums / count
    predicted, kl, fall = means.tolist()
    _, kl_error, fall_error = np.sqrt((squares - means**2).clip(min=0) / max(1, count - 1)).tolist()
    return MeanGain(
        glimpses=count, predicted=predicted, kl=kl, kl_error=kl_error, fall=fall, fall_error=fall_error
    )


@takes_options
def audit(
    model: Model,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = False,
    options: EpisodeOptions | None = None,
) -> Audit:
    """Compare a model's predicted gains with the realised KL and the fall in true-label cross-entropy.

    Args:
        model: A trained model. If it plans, only the next glimpse's part of each score is checked.
        out: A `.png`, `.svg` or `.pdf` file for the plot. Without it nothing is written.
        data, split, limit, seed, progress, options: As for `evaluate`. A calibrated stop rule is ignored.

    >>> nextlook.audit(model, (images, labels)).chosen.overall.glimpses  # of 30 images, after a random first
    60
    """
    options, classifier, out = options or USUAL_OPTIONS, classifier_of(model), output_path(out, data, "--out")
    with progress_bar(progress) as show:
        result = measure_gains(
            classifier,
            select(classifier, read_for(classifier, data, progress), split, limit, seed),
            options,
            show,
        )
    if out is not None:
        panels = {
            "At the chosen positions": _drawn(result.chosen),
            "At random positions": _drawn(result.random),
        }
        save(out, audit_plot(f"{result.images:,} images ({result.split})", panels, out.suffix))
    return result


def _drawn(gains: Gains) -> NDArray[np.float64]:
    bins = [mean for mean in gains.bins if mean.glimpses >= _FEWEST_DRAWN] or [gains.overall]
    return np.array([astuple(mean)[1:] for mean in bins])
