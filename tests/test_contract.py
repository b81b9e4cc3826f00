"""What every method must do. A method joins by being in the registry."""

from itertools import product

import numpy as np
import pytest
import torch

import nextlook
from nextlook.core.loop import Loop
from nextlook.core.stopping import StopAtBudget
from nextlook.methods.registry import METHODS

from toys import assert_same_trace, corner_images, train_tiny

SIZES = {"canvas": (14, 18), "larger": (53, 37), "smaller": (9, 11), "mixed": (7, 90)}
RETINA = {"sensor": "retina", "hexagons": 6, "periphery": 1}

KINDS = {f"{method}-5": (method, 5, {}) for method in METHODS} | {
    **{f"{method}-1": (method, 1, {}) for method in ("gain", "expac", "expac-pixels", "rbm", "gram", "cnn")},
    **{f"{method}-3": (method, 3, {}) for method in ("gain", "expac", "expac-pixels", "rbm")},
    "gain-pyramid": ("gain", 3, {"glimpse": 3, "stride": 3, "scales": 2}),
    "gain-planning": ("gain", 1, {"stride": 1, "planning": 1, "first": "learned"}),
    "rbm-fixed": ("rbm", 1, {"fixations": [(0, 0), (4, 8), (10, 14)], "visible": "binary"}),
    "rbm-preprocessed": ("rbm", 3, {"sensor": "fovea", "preprocessing": 6, "first": "random"}),
    "ram-pyramid": ("ram", 3, {"glimpse": 3, "stride": 3, "scales": 2, "first": "learned"}),
    "expac-neural-process": ("expac", 1, {"objective": "neural-process"}),
    **{f"{method}-retina": (method, 3, RETINA) for method in METHODS if not METHODS[method].reads_whole},
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    method, channels, config = KINDS[request.param]
    return train_tiny(corner_images(160, *SIZES["canvas"], channels), config, method=method, epochs=4)


def noise(model, size, seed=0):
    shape = (*size, model._config.preprocessing.channels)
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture(params=SIZES)
def scene(request, model):
    return noise(model, SIZES[request.param])


def test_unseen_pixels_change_nothing(model, scene):
    for seed, interpolate in product(range(3), {False, model._agent.policy.unit == "nats"}):
        trace = model.look(scene, seed=seed, interpolate=interpolate)
        changed = 255 - scene
        for box in trace.boxes:
            changed[box.slices] = scene[box.slices]
        assert (changed != scene).any() == (model.method not in ("gram", "cnn", "soft-attention"))
        assert_same_trace(model.look(changed, seed=seed, interpolate=interpolate), trace)


def test_seen_pixels_matter(model, scene):
    trace = model.look(scene, seed=0)
    changed = scene.copy()
    changed[trace.boxes[-trace.steps].slices] = 0
    assert not np.array_equal(model.look(changed, seed=0).probabilities[0], trace.probabilities[0])


def test_a_live_episode_equals_look(model, scene):
    episode = model.start(*scene.shape[:2], seed=5)
    while not episode.done:
        box = episode.next()
        assert episode.next() == box
        episode.observe(box, scene[box.slices].copy())
    assert_same_trace(episode.trace, model.look(scene, seed=5))


def has_a_near_tie(trace):
    """Rounding differs between batch sizes, and may settle such a tie either way."""
    return any(
        np.diff(np.sort(scores, axis=None)[-2:]) < 1e-6 for scores in trace.scores if scores is not None
    )


def test_batch_size_and_order_change_nothing(model):
    scenes = [noise(model, size, seed) for seed, size in enumerate([*SIZES.values()] * 2)]
    alone = [model.look(scene, seed=seed) for seed, scene in enumerate(scenes)]
    clear = [index for index, trace in enumerate(alone) if not has_a_near_tie(trace)]
    assert len(clear) >= 4
    for order in (clear, clear[::-1], clear[1::2]):
        batch = [scenes[index] for index in order]
        sizes = [scene.shape[:2] for scene in batch]
        loop = Loop(model._agent, [StopAtBudget(model.steps)], model.classes, sizes, seeds=order)
        for index, trace in zip(order, loop.run(batch), strict=True):
            assert_same_trace(trace, alone[index], tolerance=1e-5)


def test_global_random_state_is_neither_used_nor_changed(model, scene):
    torch.manual_seed(1)
    before = torch.get_rng_state()
    first = model.look(scene, seed=3)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(2)
    assert_same_trace(model.look(scene, seed=3), first)


def test_a_reloaded_model_gives_the_same_trace(model, scene, tmp_path):
    model.save(tmp_path)
    assert_same_trace(nextlook.load(tmp_path).look(scene, seed=1), model.look(scene, seed=1))


def test_a_trace_is_well_formed(model, scene):
    trace = model.look(scene)
    assert_same_trace(model.look(scene, seed=trace.seed), trace)
    assert trace.probabilities.shape == (model.steps, len(model.classes))
    np.testing.assert_allclose(trace.probabilities.sum(axis=1), 1, atol=1e-5)
    assert trace.label in model.classes
    for box in trace.boxes:
        assert min(box.top, box.left) >= 0
        assert scene[box.slices].shape[:2] == (box.height, box.width)
