import numpy as np
import pytest
import torch

import nextlook
from nextlook import UsageError
from nextlook.core.boxes import union_areas
from nextlook.methods.rbm.losses import RbmLosses
from nextlook.model.config import ModelConfig
from nextlook.sensors.patch import PatchSensor
from nextlook.training.optimiser import Optimiser

from toys import batch_of, corner_images, train_tiny

FIXED = {"fixations": [(0, 0), (4, 8), (0, 12)]}


@pytest.fixture(scope="module")
def model(data):
    return train_tiny(data, method="rbm", epochs=25)


def untrained(**settings):
    config = ModelConfig.parse(
        {
            "method": "rbm",
            "classes": ["a", "b"],
            "geometry": {"height": 12, "width": 16, "glimpse": 4, "stride": 4},
            "preprocessing": {"white": 1, "mean": [0.5], "deviation": [0.2]},
            "stop": {"steps": 3},
            "settings": {"hidden": 6, "factors": 5, **settings},
        }
    )
    agent = config.build()
    return agent, RbmLosses(agent.observer, agent.policy, agent.settings, steps=3)


def batch(size=8):
    generator = torch.Generator().manual_seed(0)
    sensor = untrained()[0].sensor
    return batch_of(
        sensor, torch.randn(size, 12, 16, 1, generator=generator), torch.arange(size) % 2, generator
    )


def reached(agent, scalar):
    agent.zero_grad()
    scalar.backward(retain_graph=True)
    return {name for name, each in agent.named_parameters() if each.grad is not None and each.grad.any()}


@pytest.mark.learns
def test_the_controller_finds_the_corner_that_tells_the_class(model, data):
    assert nextlook.evaluate(model, data).accuracy[0] > 0.95
    assert nextlook.evaluate(model, data, policy="random").accuracy[0] < 0.75


@pytest.mark.parametrize(
    "config",
    [
        FIXED | {"cost": "hybrid", "visible": "binary"},
        {"preprocessing": 8, "pooling": False, "averaging": 0.8, "sensor": "fovea", "learning_rate": 0.03},
        {"first": "random", "sensor": "retina", "hexagons": 5, "periphery": 2},
    ],
)
@pytest.mark.learns
def test_each_form_learns(data, config):
    assert nextlook.evaluate(train_tiny(data, config, "rbm", epochs=25), data).accuracy[-1] > 0.9


def test_the_centre_is_read_and_counted_but_is_no_step(model, data):
    trace = model.look(data[0][0])
    assert trace.kinds == ["preliminary", "glimpse", "glimpse", "glimpse"]
    assert (trace.boxes[0], trace.cost, trace.steps) == ((4, 4, 4, 4), 4, 3)
    np.testing.assert_allclose(trace.area, union_areas(trace.boxes)[1:] / (12 * 16))
    assert model.look(data[0][0], first="random").kinds == ["glimpse"] * 3


@pytest.mark.learns
def test_the_centre_guides_the_first_choice_and_is_then_forgotten(model, data):
    scene = data[0][0].copy()
    before = model.look(scene)
    scene[before.boxes[0].slices] += 9
    after = model.look(scene)
    assert before.boxes[1] == after.boxes[1] != before.boxes[0]
    assert not np.array_equal(before.scores[0], after.scores[0])
    assert np.isfinite(after.scores[0]).all()  # so the centre may still be fixated
    np.testing.assert_array_equal(before.probabilities[0], after.probabilities[0])


def test_an_episode_has_no_trace_until_its_first_real_glimpse(model, data):
    episode = model.start(12, 16)
    episode.observe(episode.next(), data[0][0][episode.next().slices])
    with pytest.raises(UsageError, match="no trace"):
        _ = episode.trace


def test_the_choice_is_greedy_at_test_and_never_repeats(model, data):
    trace = model.look(data[0][3])
    for step, (scores, position) in enumerate(zip(trace.scores, trace.positions, strict=True)):
        assert np.unravel_index(scores.argmax(), scores.shape) == tuple(position // 4)
        assert np.isneginf(scores).sum() == step


def test_training_draws_from_the_boltzmann_distribution_without_repeats():
    agent, losses = untrained()
    scores = torch.linspace(-3, 0, 12)
    agent.policy.scorer.bias.data.copy_(scores)
    positions, predicted = losses.play(agent.policy, batch(8_000))
    cells = agent.policy.grid.cells(positions)
    torch.testing.assert_close(cells[:, 0].bincount() / 8_000, scores.softmax(0), atol=0.015, rtol=0)
    assert cells.sort().values.diff().all()
    torch.testing.assert_close(predicted, scores[cells].T)


@pytest.mark.parametrize("cost", ["hybrid", "hybrid-sequential"])
def test_the_terms_are_those_of_the_steps_played(cost):
    agent, losses = untrained(cost=cost)
    agent.policy.scorer.bias.data.copy_(torch.linspace(-2, 0, 12))
    images, machine = batch(), agent.observer
    positions, predicted = losses.play(agent.policy, batch())
    state, truth = machine.start(8), []
    for position in positions.unbind(dim=1):
        state = machine.update(state, agent.sensor.cut(images.canvases, position[:, None])[:, 0], position)
        truth.append(machine.log_belief(state)[range(8), images.labels])
    loss, truth = losses.joint(images), torch.stack(truth)
    counted = truth[-1:] if cost == "hybrid" else truth
    torch.testing.assert_close(loss.terms["cross_entropy"], -counted.sum() / 8)
    torch.testing.assert_close(loss.terms["controller_error"], (predicted - truth).abs().sum() / 8)
    weighted = losses.settings.generative_weight * loss.terms["contrast"]
    torch.testing.assert_close(
        loss.total, loss.terms["cross_entropy"] + weighted + loss.terms["controller_error"]
    )


def test_each_term_reaches_only_its_own_parameters():
    agent, losses = untrained(preprocessing=4)
    agent.policy.scorer.weight.data.fill_(0.1)
    agent.observer.label_bias.data[0] = 3  # or the imagined labels could balance the real ones
    terms, names = losses.joint(batch()).terms, {name for name, _ in agent.named_parameters()}
    front, pretrained = ({name for name in names if part in name} for part in ("front", "pretrained"))
    machine = {name for name in names if name.startswith("observer")} - front
    assert reached(agent, terms["contrast"]) == machine
    assert reached(agent, terms["cross_entropy"]) == (machine | front) - pretrained - {
        "observer.visible_bias"
    }
    assert reached(agent, terms["controller_error"]) == {"policy.scorer.weight", "policy.scorer.bias"}
    assert reached(agent, losses.pretraining(agent.observer.front, batch()).total) == pretrained


def test_gates_and_the_controller_learn_at_their_own_rates():
    rates = {"learning_rate": 0.1, "gate_multiple": 100, "controller_rate": 0.001}
    agent, losses = untrained(optimiser="sgd", weight_decay=0, **rates)
    for parameter in agent.parameters():
        parameter.data.zero_()
        parameter.grad = torch.ones_like(parameter)
    Optimiser(agent.stages()[-1], losses.settings).step(0.1)
    moved = [agent.observer.filters, agent.observer.gate_logits, agent.policy.scorer.weight]
    assert [-each[0, 0].item() for each in moved] == pytest.approx([0.1, 10, 0.001])


def test_fixed_fixations_are_reshuffled_at_each_update_and_kept_in_order_at_test(data, monkeypatch):
    cut, orders = PatchSensor.cut, []
    monkeypatch.setattr(PatchSensor, "cut", lambda *given: orders.append(given[2][0].tolist()) or cut(*given))
    trace = train_tiny(data, FIXED, "rbm", epochs=6).look(data[0][0])
    assert len({str(order) for order in orders}) == 6
    assert all(sorted(map(tuple, order)) == sorted(FIXED["fixations"]) for order in orders)
    assert [box[:2] for box in trace.boxes] == FIXED["fixations"]


def test_a_topographic_gate_is_open_only_in_one_neighbourhood():
    agent, _ = untrained(gates="topographic", factors=40)
    for gate in agent.observer.gate_logits.T:
        assert (gate > 0).sum() <= 4
        is_far = (agent.policy.grid.positions - agent.policy.grid.positions[gate.argmax()]).abs().amax(1) > 4
        assert (gate[is_far] < -2).all()


def test_binary_units_get_fractions_of_white():
    agent, _ = untrained(visible="binary")
    pixels = torch.rand(2, 4, 4, 1, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(agent.observer.front(agent.sensor.normalise(pixels)), pixels.flatten(1))


def test_a_random_first_glimpse_is_uniform_in_training():
    agent, losses = untrained(first="random")
    agent.policy.scorer.bias.data[0] = 50
    cells = agent.policy.grid.cells(losses.play(agent.policy, batch(1_200))[0])
    assert cells[:, 0].bincount().min() > 60
    assert (cells[:, :2] == 0).any(dim=1).all()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"pooling": False, "hidden": 7}, "must be equal"),
        ({"fixations": [(0, 0), (4, 4)]}, "Give --steps 2"),
        ({"fixations": [(0, 0), (0, 0), (4, 4)]}, "twice"),
        ({"fixations": [(0, 0), (0, 4), (1, 4)]}, r"\[1, 4\] is not on the grid"),
        (FIXED | {"first": "random"}, "Leave out --first"),
        ({"size": (80, 80), "stride": 1}, "limit for 'rbm'"),
    ],
)
def test_impossible_settings_are_refused(data, config, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(data, config, "rbm")


def test_binary_units_refuse_measurements():
    images, labels = corner_images(200)
    with pytest.raises(UsageError, match="gaussian"):
        train_tiny((images * -7.0, labels), {"visible": "binary"}, "rbm")


def test_what_the_method_lacks_is_refused(model, data):
    with pytest.raises(UsageError, match="nothing to audit"):
        nextlook.audit(model, data)
    with pytest.raises(UsageError, match="interpolate"):
        model.look(data[0][0], interpolate=True)
