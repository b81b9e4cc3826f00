import warnings

import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.analysis.collapse import sameness
from nextlook.analysis.fixed_order import best_fixed_policy, greedy_order
from nextlook.core.geometry import Grid
from nextlook.core.loop import Loop
from nextlook.core.policies import FixedPolicy
from nextlook.core.stopping import StopAtBudget
from nextlook.data.readers import read_data

from toys import corner_images, pointed_images, train_tiny


def play(model, policy, images):
    sizes, seeds = [image.shape[:2] for image in images], range(len(images))
    rules = [StopAtBudget(len(policy.order))]
    return Loop(model._agent.with_policy(policy), rules, model.classes, sizes, seeds).run(images)


def test_the_order_is_the_greedy_one_by_brute_force(model, data):
    images, labels = data[0][:16], np.arange(16) % 2
    grid, expected = Grid(model._config.geometry), []

    def likelihood(position):
        traces = play(model, FixedPolicy([*expected, position]), images)
        return np.log(
            [trace.probabilities[-1, label] for trace, label in zip(traces, labels, strict=True)]
        ).mean()

    for _ in range(3):
        expected.append(
            max(
                (each for each in map(tuple, grid.positions.tolist()) if each not in expected), key=likelihood
            )
        )
    canvases = model._agent.sensor.normalise(torch.from_numpy(images))
    assert greedy_order(model._agent, canvases, torch.from_numpy(labels), None, grid.positions, 3) == expected


def test_a_fixed_order_follows_the_shared_first_glimpse_and_never_repeats_it(model, data):
    policy = best_fixed_policy(model, read_data(data), "random", 0)
    order = policy.order.tolist()
    assert order[0] == [0, 12]
    for seed, trace in enumerate(play(model, policy, data[0][:40])):
        first, *rest = trace.positions.tolist()
        assert first == model.look(data[0][seed], seed=seed).positions[0].tolist()
        assert rest == [position for position in order if position != first][:2]


def test_test_images_have_no_say_in_the_order(model, data):
    orders = [
        best_fixed_policy(model, read_data({"validation": data, "test": test}), "learned", 0).order.tolist()
        for test in (data, (data[0][:, ::-1, ::-1], data[1]))
    ]
    assert orders[0] == orders[1]
    with pytest.raises(UsageError, match="found on validation images"):
        nextlook.evaluate(model, corner_images(9, seed=5), policy="fixed")


def test_a_fixed_order_loses_where_adapting_matters_and_such_a_policy_raises_no_warning():
    data = pointed_images(600)
    with warnings.catch_warnings():
        warnings.simplefilter("error", NextlookWarning)
        model = train_tiny(data, {"steps": 2}, "ram", epochs=30, first="learned")
        own, fixed = (nextlook.evaluate(model, data, policy=policy) for policy in ("own", "fixed"))
    assert fixed.first == "learned"
    assert fixed.accuracy[-1] < 0.9 < own.accuracy[-1]


def test_a_policy_that_always_looks_at_one_corner_is_called_collapsed():
    data = corner_images(400)
    with pytest.warns(NextlookWarning, match="collapsed"):
        model = train_tiny(data, {"steps": 2}, "gain", epochs=10)
    with pytest.warns(NextlookWarning, match="collapsed: 100%"):
        nextlook.evaluate(model, data)


def test_sameness_allows_for_the_first_glimpse_and_for_small_moves():
    firsts = [(0, 4 * (index % 10)) for index in range(100)]
    order = [(0, 0), (0, 8), (0, 16)]
    positions = np.array([[first, *[each for each in order if each != first][:2]] for first in firsts])
    assert sameness(positions, True, 2) == 1
    positions[::3] += 1
    assert sameness(positions, True, 2) == 1
    positions[3::10, 1] = 20
    assert sameness(positions, True, 2) == 1 - 10 / 160
    assert sameness(positions[:, :1], True, 2) is sameness(positions[:9], True, 2) is None
