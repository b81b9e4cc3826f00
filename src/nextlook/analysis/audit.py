"""What a gain map predicted, beside what the glimpses then gained.

A map predicts the mean KL from the belief before a glimpse to the belief after. That is information about
the label only while beliefs are calibrated, and then the true label's cross-entropy falls by as much.
"""

import os
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.analysis.cases import Selection, select
from nextlook.analysis.scoring import Scorer
from nextlook.core.files import atomic_write, make_folder
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import RandomPolicy
from nextlook.core.progress import Show, progress_bar
from nextlook.core.trace import Trace
from nextlook.data.readers import plot_path, read_data
from nextlook.errors import UsageError
from nextlook.model.model import Model
from nextlook.plots.audit import audit_plot

_EDGES = 2.0 ** np.arange(-10, 3.5, 0.5)  # between the bins of predicted gain, in nats
_BATCH = 256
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


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Gains at the positions that the model chose, and at random ones, which check the rest of its maps."""

    split: str
    images: int
    chosen: Gains
    random: Gains


def measure_gains(model: Model, selection: Selection, show: Show) -> Audit:
    geometry, own = model._config.geometry, model._agent.policy
    if own.unit != "nats":
        raise UsageError(f"'{model.method}' predicts no information gain, so there is nothing to audit.")
    if model.steps == 1 and own.first == "random":
        raise UsageError("The model's only glimpse is random, so it has no map to check. Raise --steps.")
    leaders = own, RandomPolicy(geometry)
    scorers = [
        Scorer(model._agent.with_policy(_Annotated(leader, own.one_step)), model.classes, model.steps)
        for leader in leaders
    ]
    tallies, prior = (_Tally(), _Tally()), _prior(model)
    images = 0
    for batch in scorers[0].batches(selection.cases(model), _BATCH):
        for scorer, tally in zip(scorers, tallies, strict=True):
            for case, trace in zip(batch, scorer.play(batch), strict=True):
                tally.add(gains_of(trace, case.label, prior, geometry))
        images += len(batch)
        show("Scoring", images / selection.count)
    chosen, random = (tally.gains() for tally in tallies)
    return Audit(split=selection.split, images=images, chosen=chosen, random=random)


def gains_of(trace: Trace, label: int, prior: NDArray[np.float32], geometry: Geometry) -> NDArray[np.float64]:
    """The prediction, the KL and the fall in cross-entropy (glimpses, 3) of each glimpse that had a map."""
    beliefs = np.vstack([prior, trace.probabilities]).astype(np.float64)
    change = np.diff(np.log(beliefs.clip(min=np.finfo(np.float32).tiny)), axis=0)
    cells = -(-trace.positions // geometry.stride)
    return np.array(
        [
            (scores[tuple(cells[step])], beliefs[step + 1] @ change[step], change[step, label])
            for step, scores in enumerate(trace.scores)
            if scores is not None
        ]
    )


def _prior(model: Model) -> NDArray[np.float32]:
    observer = model._agent.observer
    return observer.log_belief(observer.start(1))[0].detach().exp().cpu().numpy()


class _Annotated(Policy):
    """One policy's positions, with another's maps."""

    def __init__(self, leader: Policy, scorer: Policy) -> None:
        super().__init__()
        self.leader, self.scorer = leader, scorer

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
        filled = [sums for sums in self._sums if sums[0, 0]]
        return Gains(overall=_means(self._sums.sum(axis=0)), bins=list(map(_means, filled)))


def _means(sums: NDArray[np.float64]) -> MeanGain:
    count = int(sums[0, 0])
    _, means, squares = sums / count
    predicted, kl, fall = means.tolist()
    _, kl_error, fall_error = np.sqrt((squares - means**2).clip(min=0) / max(1, count - 1)).tolist()
    return MeanGain(
        glimpses=count, predicted=predicted, kl=kl, kl_error=kl_error, fall=fall, fall_error=fall_error
    )


def audit(
    model: Model,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Audit:
    """Compare a model's predicted gains with the realised KL and the fall in true-label cross-entropy.

    Args:
        model: A trained model. If it plans, only the next glimpse's part of each score is checked.
        out: A `.png` file for the plot. Without it nothing is written.
        data, split, limit, seed, progress: As for `evaluate`.
    """
    out = plot_path(out, data)
    with progress_bar(progress) as show:
        result = measure_gains(model, select(model, read_data(data), split, limit, seed), show)
    if out is not None:
        panels = {
            "At the chosen positions": _drawn(result.chosen),
            "At random positions": _drawn(result.random),
        }
        content = audit_plot(f"{result.images:,} images ({result.split})", panels)
        make_folder(out.parent)
        atomic_write(out, content)
    return result


def _drawn(gains: Gains) -> NDArray[np.float64]:
    bins = [mean for mean in gains.bins if mean.glimpses >= _FEWEST_DRAWN] or [gains.overall]
    return np.array([astuple(mean)[1:] for mean in bins])
