"""The machine against enumeration of its energy, which `energy` writes out from equations 6 and 7."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import one_hot, softplus

from nextlook.core.geometry import Geometry
from nextlook.core.preprocessing import Preprocessing
from nextlook.methods.rbm import marginal
from nextlook.methods.rbm.generative import Generative
from nextlook.methods.rbm.machine import ThirdOrderRbm
from nextlook.methods.rbm.settings import RbmSettings
from nextlook.nn.boltzmann import PlainRbm
from nextlook.sensors.patch import PatchSensor

HIDDEN, UNITS, CLASSES = 3, 2, 3
POSITIONS, CELLS = torch.tensor([[1, 2], [0, 1]]), (5, 1)
GLIMPSES = torch.tensor([[1.0, 0.0], [1.0, 1.0]]).double()
LABEL = 2


def bits(*shape):
    return torch.tensor(list(product((0.0, 1.0), repeat=torch.Size(shape).numel()))).double().view(-1, *shape)


def randomised(module, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.double().parameters():
        parameter.data.normal_(generator=generator)
    return module


def tiny(visible="binary", seed=0, **settings):
    geometry = Geometry(height=2, width=3, glimpse=1, stride=1)
    sensor = PatchSensor(geometry, Preprocessing(white=1, mean=(0, 0), deviation=(1, 1)))
    settings = RbmSettings(hidden=HIDDEN, visible=visible, **{"factors": 4} | settings)
    return randomised(ThirdOrderRbm(settings, sensor, CLASSES), seed)


def weights(machine, step):
    pooling = torch.eye(HIDDEN).double() if machine.pooling is None else machine.pooling
    return pooling @ machine.gate_logits[CELLS[step]].sigmoid().diag() @ machine.filters


def energy(machine, label, glimpses, hidden):
    total = -machine.hidden_bias @ hidden - machine.label_bias[label] - hidden @ machine.label_weights[label]
    for step, x in enumerate(glimpses):
        is_binary = machine.front.kind == "binary"
        own = -machine.visible_bias @ x if is_binary else (x - machine.visible_bias).square().sum() / 2
        total = total + own - hidden @ weights(machine, step) @ x
    return total


def log_mass(machine, labels, choices):
    """log Σ exp(−E) over these labels and sets of glimpses, and all hidden units."""
    return torch.stack(
        [-energy(machine, *each) for each in product(labels, choices, bits(HIDDEN))]
    ).logsumexp(0)


def log_partition(machine, given, free):
    """The mass of everything that begins with the `given` glimpses, and has `free` more."""
    if machine.front.kind == "binary":
        return log_mass(machine, range(CLASSES), [[*given, *rest] for rest in bits(free, UNITS)])
    terms = []  # each Gaussian integrates to its peak, times a constant
    for label, hidden in product(range(CLASSES), bits(HIDDEN)):
        peaks = [machine.visible_bias + hidden @ weights(machine, len(given) + k) for k in range(free)]
        terms.append(-energy(machine, label, [*given, *peaks], hidden))
    return torch.stack(terms).logsumexp(0)


def state_after(machine, glimpses):
    state = machine.start(1)
    for glimpse, position in zip(glimpses, POSITIONS, strict=False):
        state = machine.update(state, glimpse.view(1, 1, 1, UNITS), position[None])
    return state


def gradient(module, scalar):
    return torch.cat([each.flatten() for each in torch.autograd.grad(scalar, list(module.parameters()))])


@pytest.mark.parametrize("settings", [{}, {"visible": "gaussian"}, {"pooling": False, "factors": HIDDEN}])
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_class_probabilities_and_their_gradient_are_exact(settings, steps):
    machine = tiny(**settings)
    masses = torch.stack([log_mass(machine, [label], [GLIMPSES[:steps]]) for label in range(CLASSES)])
    exact, found = masses.log_softmax(0), machine.log_belief(state_after(machine, GLIMPSES[:steps]))[0]
    torch.testing.assert_close(found, exact)
    trained = [
        machine.hidden_bias,
        machine.label_weights,
        *[machine.filters, machine.gate_logits][: 2 * steps],
    ]
    torch.testing.assert_close(*(torch.autograd.grad(each[LABEL], trained) for each in (found, exact)))


@given(st.integers(0, 99), st.sampled_from([0.1, 3, 30, 300]), st.sampled_from([0.1, 4, 100]))
def test_the_sum_over_hidden_units_holds_at_any_scale_and_across_chunks(seed, input_scale, weight_scale):
    generator = torch.Generator().manual_seed(seed)
    inputs, label_weights = (
        (scale * torch.randn(rows, 6, generator=generator)).requires_grad_()
        for scale, rows in ((input_scale, 7), (weight_scale, 4))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(marginal._CHUNK_VALUES, "cpu", 3 * label_weights.numel())
        found = marginal.class_evidence(inputs, label_weights).log_softmax(-1)
        exact = softplus(inputs.double()[:, None] + label_weights).sum(-1).log_softmax(-1).float()
        torch.testing.assert_close(found, exact, atol=1e-3, rtol=1e-4)
        gradients = (
            torch.autograd.grad(each[:, 0].sum(), [inputs, label_weights]) for each in (found, exact)
        )
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_the_hidden_and_label_conditionals_are_exact():
    machine, hidden = tiny(), bits(HIDDEN)
    joint = torch.stack([-energy(machine, LABEL, GLIMPSES, units) for units in hidden]).softmax(0)
    inputs = machine.hidden_inputs(state_after(machine, GLIMPSES), torch.eye(CLASSES).double()[LABEL])
    torch.testing.assert_close(inputs[0].sigmoid(), joint @ hidden)
    for units in hidden:
        exact = torch.stack([-energy(machine, label, GLIMPSES, units) for label in range(CLASSES)])
        torch.testing.assert_close(machine.label_inputs(units).softmax(0), exact.softmax(0))


def test_a_sweep_draws_from_the_conditionals():
    machine, chains = tiny(), 40_000
    outcomes = list(product(range(CLASSES), bits(2, UNITS)))
    to_hidden = torch.stack([-energy(machine, LABEL, GLIMPSES, units) for units in bits(HIDDEN)]).softmax(0)
    back = torch.stack([-energy(machine, *each, units) for units in bits(HIDDEN) for each in outcomes])
    exact = to_hidden @ back.view(len(to_hidden), -1).softmax(1)
    generative = Generative(machine, machine.connections(POSITIONS[:, None]), is_sequential=False)
    state = state_after(machine, GLIMPSES).expand(1, chains, -1)
    glimpses, labels = generative.sweep(
        state, torch.eye(CLASSES).double()[LABEL], torch.Generator().manual_seed(0)
    )
    drawn = 16 * labels[0].argmax(-1) + glimpses.transpose(0, 1).flatten(1).long() @ torch.tensor(
        [8, 4, 2, 1]
    )
    torch.testing.assert_close(drawn.bincount(minlength=48).double() / chains, exact, atol=0.008, rtol=0)


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_mean_reconstructions_average_to_the_sampled_ones(visible):
    machine = tiny(visible)
    state, labels = state_after(machine, GLIMPSES).expand(1, 40_000, -1), torch.eye(CLASSES).double()[LABEL]
    sampled, means = (
        Generative(machine, machine.connections(POSITIONS[:, None]), False, samples).sweep(
            state, labels, torch.Generator().manual_seed(0)
        )[0]
        for samples in (True, False)
    )
    torch.testing.assert_close(means.mean(dim=1), sampled.mean(dim=1), atol=0.015, rtol=0)
    assert (means.var(dim=1) < sampled.var(dim=1)).all()


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.parametrize("is_sequential", [False, True])
def test_the_generative_gradient_tends_to_the_exact_one(visible, is_sequential):
    machine, chains = tiny(visible, seed=3), 10_000
    spans = [(0, 1), (1, 2)] if is_sequential else [(0, 2)]
    cost = sum(
        log_partition(machine, GLIMPSES[:start], end - start) - log_mass(machine, [LABEL], [GLIMPSES[:end]])
        for start, end in spans
    )
    exact = gradient(machine, cost)
    glimpses, labels = GLIMPSES[:, None].expand(-1, chains, -1), one_hot(torch.full([chains], LABEL), CLASSES)

    def error(sweeps):
        connections = machine.connections(POSITIONS[:, None])
        estimate = Generative(machine, connections, is_sequential).contrastive_divergence(
            glimpses, connections.up(glimpses), labels.double(), torch.Generator().manual_seed(0), sweeps
        )
        return (gradient(machine, estimate) - exact).norm() / exact.norm()

    assert error(30) < 0.03 < error(1) < 0.9


@pytest.mark.parametrize("settings", [{}, {"pooling": False, "factors": HIDDEN}])
def test_the_factored_product_equals_the_explicit_one(settings):
    machine, generator = tiny(**settings), torch.Generator().manual_seed(0)
    visible, hidden = (torch.randn(2, 5, size, generator=generator).double() for size in (UNITS, HIDDEN))
    matrices = torch.stack([weights(machine, step) for step in range(2)])
    factored = machine.connections(POSITIONS[:, None])
    for connections in (factored, factored.explicit()):
        torch.testing.assert_close(connections.up(visible), visible @ matrices.mT)
        torch.testing.assert_close(connections.down(hidden), hidden @ matrices)


def test_a_plain_machine_follows_the_expected_one_step_gradient():
    machine, start = randomised(PlainRbm("binary", UNITS, HIDDEN), 0), GLIMPSES[0]
    visible, hidden = bits(UNITS), bits(HIDDEN)
    logits = hidden @ machine.weights @ visible.T + (hidden @ machine.hidden_bias)[:, None]
    logits = logits + visible @ machine.visible_bias
    is_start = (visible == start).all(dim=1).double()
    after_a_sweep = ((logits @ is_start).softmax(0) @ logits.softmax(1)).detach()
    exact = gradient(machine, (after_a_sweep - is_start) @ logits.logsumexp(0))
    estimate, _ = machine.contrastive_divergence(start.expand(40_000, -1), torch.Generator().manual_seed(0))
    torch.testing.assert_close(gradient(machine, estimate), exact, atol=0.01, rtol=0)
