import pickle

import numpy as np
import pytest
import torch

from nextlook.core.geometry import Geometry
from nextlook.core.loop import Loop
from nextlook.core.options import EpisodeOptions
from nextlook.core.recorder import Terms
from nextlook.methods.gain.encoder import Encoder
from nextlook.model.classifier import Case
from nextlook.scenes.images import open_scene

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
    plain = Loop(agent, Terms(model.task, 3), [(12, 16)] * 9, range(9), options).run(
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
