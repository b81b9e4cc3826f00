import warnings

import numpy as np
import pytest
import torch
from torch import nn

import nextlook
from nextlook import NextlookWarning, UsageError, parts
from nextlook.analysis.fixed_order import best_fixed_policy, greedy_order
from nextlook.analysis.scoring import sameness
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.options import EpisodeOptions
from nextlook.core.policies import FixedPolicy
from nextlook.data.readers import read_data
from nextlook.model.classifier import Case
from nextlook.scenes.images import open_scene

from toys import corner_images, pointed_images


def play(model, policy, images):
    cases = [Case(open_scene(image), 0, seed) for seed, image in enumerate(images)]
    return model._classifier.led_by(policy).play(cases, EpisodeOptions(steps=len(policy.order)))


def test_the_order_is_the_greedy_one_by_brute_force(model, data):
    images, labels = data[0][:16], np.arange(16) % 2
    grid, expected = Grid(model._classifier.space), []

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
    canvases = model._classifier.agent.sensor.normalise(torch.from_numpy(images))
    assert (
        greedy_order(model._classifier.agent, canvases, torch.from_numpy(labels), None, grid.positions, 3)
        == expected
    )


@pytest.mark.learns
def test_a_fixed_order_follows_the_shared_first_glimpse_and_never_repeats_it(model, data):
    policy = best_fixed_policy(model._classifier, read_data(data), "random", 0)
    order = policy.order.tolist()
    assert order[0] == [0, 12]
    for seed, trace in enumerate(play(model, policy, data[0][:40])):
        first, *rest = trace.positions.tolist()
        assert first == model.look(data[0][seed], seed=seed).positions[0].tolist()
        assert rest == [position for position in order if position != first][:2]


def test_test_images_have_no_say_in_the_order(model, data):
    orders = [
        best_fixed_policy(
            model._classifier, read_data({"validation": data, "test": test}), "learned", 0
        ).order.tolist()
        for test in (data, (data[0][:, ::-1, ::-1], data[1]))
    ]
    assert orders[0] == orders[1]
    with pytest.raises(UsageError, match="found on validation images"):
        nextlook.evaluate(model, corner_images(9, seed=5), policy="fixed")


class Remembers(parts.Observer):
    """The state is the mean of the pointer and of each corner, or 0 while unseen. Nothing is learned."""

    def __init__(self):
        super().__init__()
        self.sureness = nn.Parameter(torch.tensor(3.0))

    def start(self, batch):
        return torch.zeros(batch, 3)

    def update(self, state, glimpses, positions):
        top, left = positions.unbind(dim=-1)
        is_seen = torch.stack([left < 8, (left == 8) & (top == 0), (left == 8) & (top == 8)], dim=-1)
        return glimpses.mean(dim=(1, 2)).sign().where(is_seen, state)

    def log_belief(self, state):
        pointer, top, bottom = state.unbind(dim=-1)
        logit = self.sureness * ((1 + pointer) * top + (1 - pointer) * bottom)
        return torch.stack([-logit, logit], dim=-1).log_softmax(dim=-1)


class Follows(parts.Policy):
    """Reads the pointer, and then the corner that it points to."""

    first = "learned"

    def choose(self, situation, observer, sensor):
        corner = torch.where(situation.state[:, :1] > 0, torch.tensor([0, 8]), torch.tensor([8, 8]))
        return parts.Choice(corner * situation.step)


class Scripted(parts.Method):
    def build(self):
        self.observer, self.policy = Remembers(), Follows()

    def stages(self):
        return [parts.Stage("idle", lambda _: parts.Loss(0 * self.observer.sureness), self)]


class Stares(parts.Policy):
    def choose(self, situation, observer, sensor):
        return parts.Choice(torch.tensor([[0, 8]] * len(situation.state)))


def scripted(method):
    options = {"glimpse": 4, "stride": 4, "steps": 2, "epochs": 1, "progress": False}
    return nextlook.train(pointed_images(600), method=method, **options)


def test_a_fixed_order_loses_where_adapting_matters_and_such_a_policy_raises_no_warning():
    with warnings.catch_warnings(action="error", category=NextlookWarning):
        model = scripted(Scripted)
        own, fixed = (nextlook.evaluate(model, pointed_images(600), policy=each) for each in ("own", "fixed"))
    assert (own.accuracy[-1], fixed.first) == (1, "learned")
    assert fixed.accuracy[-1] == pytest.approx(0.75, abs=0.12)


def test_a_policy_that_always_looks_at_one_corner_is_called_collapsed():
    class Collapsed(Scripted):
        def build(self):
            self.observer, self.policy = Remembers(), Stares()
            self.policy.first = "learned"

    with pytest.warns(NextlookWarning, match="collapsed"):
        model = scripted(Collapsed)
    with pytest.warns(NextlookWarning, match="collapsed: 100%"):
        nextlook.evaluate(model, pointed_images(600))


def test_sameness_allows_for_the_first_glimpse_and_for_small_moves():
    space = Geometry(height=30, width=50, glimpse=8, stride=4)
    firsts = [(0, 4 * (index % 10)) for index in range(100)]
    order = [(0, 0), (0, 8), (0, 16)]
    positions = np.array([[first, *[each for each in order if each != first][:2]] for first in firsts])
    assert sameness(positions, True, space) == 1
    positions[::3] += 1
    assert sameness(positions, True, space) == 1
    positions[3::10, 1] = 20
    assert sameness(positions, True, space) == 1 - 10 / 160
    assert sameness(positions[:, :1], True, space) is sameness(positions[:9], True, space) is None
