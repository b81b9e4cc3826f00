"""The few numbers that make beliefs and gains honest. They are fitted last, on scenes that no network saw."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logit, logsumexp
from torch import Tensor, nn
from torch.nn.functional import pad

from nextlook.methods.zoom.supervision import flags_of
from nextlook.portable.search import Tally
from nextlook.portable.units import Array

# Each weight's mean and deviation under a Gaussian prior, which decides where validation scenes are few.
_BELIEF_PRIOR = np.array(
    [
        (0.55, 0.25),  # of the patches' log-odds
        (0.15, 0.15),  # of those in context
        (0.6, 0.25),  # of the unread places' log-odds
        (-1.3, 1.5),  # added to those
        (0.1, 2.0),  # of the count
        (0.05, 0.15),  # of the whole overview's log-odds
        (-0.7, 1.5),  # added to all
    ]
).T
_GAIN_PRIOR = np.array(  # for each of `Step.facts`
    [(0.3, 1.5), (1.0, 0.3), (0.7, 0.3), (0.7, 0.3), (0.0, 0.3), (-0.3, 0.5), (0.0, 1.0)]
).T
_DECOY_RISE = 1.0, 1.5, 3.0  # the least, the usual and the most; see `Tally.area`


class TallyWeights(nn.Module):
    """`Tally`'s fields and `Search.gain`, kept with the model."""

    weights: Tensor
    log_prior: Tensor
    has_evidence: Tensor
    area: Tensor
    gain: Tensor
    is_several = False

    def __init__(self, classes: int) -> None:
        super().__init__()
        starts = {
            "weights": _BELIEF_PRIOR[0],
            "log_prior": [-math.log(classes)] * classes,
            "has_evidence": [1] * classes,
            "area": [0, 0],
            "gain": _GAIN_PRIOR[0],
        }
        for name, values in starts.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    @property
    def tally(self) -> Tally:
        fields = self.weights, self.log_prior, self.has_evidence, self.area
        weights, log_prior, has_evidence, area = (each.cpu().numpy() for each in fields)
        return Tally(weights, log_prior, has_evidence, area, self.is_several)

    def exported(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in self.state_dict().items()}

    def expect(self, labels: Tensor, empty_class: int | None, area: float) -> None:
        """From the training scenes, of which the median one had that many pixels."""
        counts = flags_of(labels, len(self.log_prior)).sum(dim=0) + 1
        odds = pad((counts[:-1] / (len(labels) + 2)).logit(), (0, 1)) if self.is_several else counts.log()
        self.log_prior.copy_(odds.log_softmax(dim=0))
        self.has_evidence.copy_(torch.tensor([index != empty_class for index in range(len(counts))]))
        self.area.copy_(torch.tensor([math.log(area), _DECOY_RISE[1]]))

    def fit_beliefs(self, terms: Array, labels: Array) -> None:
        """From terms (scenes, steps, 6, classes). The last step counts as much as all the others."""
        tally, (_, steps, _, classes) = self.tally, terms.shape
        # Platt's targets, with which scenes that are all right do not make it certain.
        if tally.is_several:
            is_empty = np.zeros(len(labels), np.bool_)
            targets = np.where(labels, 1 - 0.5 / (labels.sum() + 2), 0.5 / ((~labels).sum() + 2))
            targets = np.c_[targets, 1 - targets]
        else:
            is_empty = tally.has_evidence[labels] == 0
            doubt = 1 / (np.where(is_empty, is_empty.sum(), (~is_empty).sum())[:, None] + 2) / classes
            targets = np.where(np.arange(classes) == labels[:, None], 1 - doubt * (classes - 1), doubt)
        shares = np.full(steps, 0.5 / steps) + 0.5 * (np.arange(steps) == steps - 1)

        def beliefs(weights: Array) -> Array:
            return tally.log_chances(replace(tally, weights=weights).log_belief(terms))

        def error(weights: Array) -> float:
            return -np.einsum("nsc,nc,s", beliefs(weights), targets, shares) + penalty(weights, _BELIEF_PRIOR)

        # A stronger find, or more of them, never lowers a class's odds.
        bounds = [(0.05, None), (0, None), (0.05, None), (None, None), (0, None), (0, None), (None, None)]
        weights = minimize(error, _BELIEF_PRIOR[0], bounds=bounds).x
        self.weights.copy_(torch.from_numpy(weights))
        if is_empty.sum() >= 8:
            last = beliefs(weights)[is_empty, -1]
            self.area[1] = _tail_scale(
                logit(np.exp(logsumexp(last, -1, tally.has_evidence)).clip(1e-9, 1 - 1e-9))
            )

    def fit_gains(self, facts: Array, nats: Array) -> None:
        """From facts (reads, 7), by Poisson regression, whose loss is least at the mean gain."""

        def error(weights: Array) -> tuple[float, Array]:
            predicted = np.exp(logs := (facts @ weights).clip(max=10))
            slope = (predicted - nats) @ facts + (weights - _GAIN_PRIOR[0]) / _GAIN_PRIOR[1] ** 2
            return (predicted - nats * logs).sum() + penalty(weights, _GAIN_PRIOR), slope

        self.gain.copy_(torch.from_numpy(minimize(error, _GAIN_PRIOR[0], jac=True).x))


def penalty(weights: Array, prior: Array) -> float:
    return float(np.square((weights - prior[0]) / prior[1]).sum() / 2)


def _tail_scale(scores: Array) -> float:
    """The mean excess over the upper quartile. In an exponential tail, the best of n is that × log n more."""
    excess = scores - np.quantile(scores, 0.75)
    return float(np.clip(excess[excess >= 0].mean(), _DECOY_RISE[0], _DECOY_RISE[2]))
