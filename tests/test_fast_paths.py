"""Each fast path gives what the plain one does."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from nextlook import NextlookWarning
from nextlook.core.geometry import Geometry
from nextlook.core.loop import Loop
from nextlook.core.options import EpisodeOptions
from nextlook.methods.gain.encoder import Encoder
from nextlook.model.classifier import Case
from nextlook.nn.quantised import quantised
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import area_weights, resize
from nextlook.training.threads import Governor

from toys import assert_same_trace, corner_images, train_tiny


@pytest.mark.parametrize(
    "config",
    [
        {"glimpse": 8, "stride": 3, "filters": [6, 5], "planning": 0.5},
        {"glimpse": 11, "stride": 2, "first": "learned"},
        {"glimpse": 9, "stride": 2, "scales": 2},
        {"sensor": "retina"},
    ],
)
@pytest.mark.parametrize("options", [EpisodeOptions(), EpisodeOptions(interpolate=True, stop_at=0.6)])
def test_the_fused_step_plays_as_the_modules_do(data, config, options):
    model = train_tiny(data, config, "gain", epochs=1)._classifier
    scenes = list(corner_images(9, seed=1)[0])
    agent = model.method.with_policy(model.method.policy.variant(interpolate=options.interpolate))
    plain = Loop(agent, 3, model.classes, [(12, 16)] * 9, range(9), options).run(
        [each.astype(np.int16) for each in scenes]
    )
    cases = [Case(open_scene(scene), 0, seed) for seed, scene in enumerate(scenes)]
    for expected, in_batch, case in zip(plain, model.play(cases, options), cases, strict=True):
        assert_same_trace(expected, in_batch, 1e-5)
        assert_same_trace(expected, model.play([case], options)[0], 1e-5)


def test_a_model_that_has_looked_can_still_go_to_another_process(model, data):
    trace = model.look(data[0][0], seed=0)
    assert_same_trace(trace, pickle.loads(pickle.dumps(model)).look(data[0][0], seed=0), 0)


@pytest.mark.parametrize(("glimpse", "scales", "filters"), [(8, 1, (5,)), (12, 2, (5, 4)), (23, 1, (5, 4))])
def test_trainings_convolution_has_the_values_and_gradients_of_torchs(glimpse, scales, filters):
    geometry = Geometry(height=30, width=40, glimpse=glimpse, stride=4, scales=scales)
    torch.manual_seed(0)
    encoder, glimpses, found = (
        Encoder(geometry, 3, filters, 7, 6),
        torch.randn(2, 3, *geometry.glimpse_shape, 3),
        [],
    )
    glimpses[0] = 0.5  # so that windows tie
    for is_training in (True, False):
        encoder.train(is_training).zero_grad()
        (values := encoder(glimpses)).square().sum().backward()
        found.append([values, *(each.grad.clone() for each in encoder.parameters())])
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@example(60, 90, 20, 45)  # whole blocks
@given(st.integers(1, 90), st.integers(1, 150), st.integers(1, 100), st.integers(1, 80))
def test_resampling_in_bands_is_the_area_mean(height, width, rows, columns):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 2), dtype=np.uint8)
    down, across = area_weights(0, rows, rows, height), area_weights(0, columns, columns, width)
    np.testing.assert_allclose(
        resize(pixels, rows, columns),
        np.einsum("ry,yxc,kx->rkc", down, pixels, across, optimize=True),
        atol=1e-2,
    )


def test_int8_is_close_and_depends_on_no_other_row():
    torch.manual_seed(0)
    network, rows = (
        torch.nn.Sequential(torch.nn.Linear(64, 96)),
        torch.randn(2, 20, 64) * torch.tensor([1, 1000])[:, None, None],
    )
    with torch.no_grad():
        exact, fast = network(rows), quantised(network)
        assert ((fast(rows) - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.02
        assert fast(rows[:1]).equal(fast(rows)[:1])


def test_threads_give_way_to_another_program_and_come_back(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    governor, threads, used = Governor(is_on=True), 4, []
    for free in [4] * 5 + [2] * 60 + [4] * 100:
        rate, cores = (threads, threads) if threads <= free else (0.1, free)
        used.append(threads := governor.threads_after(threads, rate, cores))
    assert (used[4], used[-1]) == (4, 4)
    assert used[5:65].count(2) > 50


def test_one_slow_window_costs_no_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    governor = Governor(is_on=True)
    assert [governor.threads_after(2, *window) for window in [(0.5, 1), (8, 2)] * 2] == [2] * 4


def test_a_budget_that_bought_few_updates_says_so(data):
    with pytest.warns(NextlookWarning, match=r"bought only \d+ update"):
        train_tiny(data, method="gain", minutes=1e-4)
