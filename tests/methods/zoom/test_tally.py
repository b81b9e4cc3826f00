import numpy as np
import torch

from nextlook.methods.zoom.tally import TallyWeights
from nextlook.portable import search


def overconfident(count, seed):
    """Terms (count, 1, 6, 2) whose `FOUND` is three times the true log-odds of class 1, and the labels."""
    random = np.random.default_rng(seed)
    true = random.normal(-0.5, 2, count)
    terms = np.zeros((count, 1, 6, 2))
    terms[:, 0, search.FOUND, 1], terms[:, :, search.UNREAD] = 3 * true, search.FAINTEST
    return terms, (random.random(count) < search.sigmoid(true)).astype(int), search.sigmoid(true)


def fitted(count):
    (terms, labels, _), numbers = overconfident(count, 0), TallyWeights(2)
    numbers.expect(torch.from_numpy(labels), 0, 1000)
    numbers.fit_beliefs(terms, labels)
    return numbers.tally


def test_fitted_beliefs_are_the_true_probabilities():
    terms, _, true = overconfident(500, 1)
    assert abs(np.exp(fitted(2000).log_belief(terms))[:, 0, 1] - true).max() < 0.05


def test_the_best_of_more_decoys_is_no_more_believed():
    tally, random, rates = fitted(2000), np.random.default_rng(0), []
    for times in (1, 25):
        terms = np.zeros((4000, 1, 6, 2))
        terms[:, 0, search.FOUND, 1] = random.gumbel(-7, 3, (4000, times)).max(axis=1)
        terms[:, :, search.UNREAD], terms[:, :, search.AREA] = search.FAINTEST, np.log(1000 * times)
        rates.append((tally.log_belief(terms)[:, 0].argmax(axis=-1) == 1).mean())
    assert rates[1] < 1.2 * rates[0] > 0.05


def test_fitted_gains_are_right_on_average():
    random, numbers = np.random.default_rng(0), TallyWeights(2)
    facts = np.c_[np.ones(20_000), random.normal(0, 0.5, (20_000, 6))]
    mean = np.exp(facts @ [-2, 0.8, 0.3, 1, 0.2, -0.3, 0.5])
    numbers.fit_gains(facts, random.exponential(mean))
    assert abs(np.exp(facts @ numbers.gain.numpy()) / mean - 1).mean() < 0.05


def test_a_model_that_is_always_right_among_many_classes_is_sure():
    labels, numbers = np.arange(100) % 10, TallyWeights(10)
    terms = np.full((100, 1, 6, 10), -6.0)
    terms[np.arange(100), 0, search.FOUND, labels], terms[:, :, search.COUNT] = 6, 0
    numbers.fit_beliefs(terms, labels)
    assert np.exp(numbers.tally.log_belief(terms).max(axis=-1)).mean() > 0.97
