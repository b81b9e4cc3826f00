"""What every method must do. A method joins by being in the registry."""

import numpy as np
import pytest

from nextlook.methods.registry import METHODS
from nextlook.training.contract import RULES

from toys import PYRAMIDAL, assert_same_trace, corner_images, train_tiny

pytestmark = pytest.mark.slow

SIZES = {"canvas": (14, 18), "larger": (53, 37), "smaller": (9, 11), "mixed": (7, 90)}
WHOLE = ("cnn", "soft-attention", *PYRAMIDAL)  # their first read covers everything
RETINA = {"sensor": "retina", "hexagons": 6, "periphery": 1}

KINDS = {f"{method}-5": (method, 5, {}) for method in METHODS} | {
    **{f"{method}-1": (method, 1, {}) for method in ("gain", "expac", "expac-pixels", "rbm", "gram", "cnn")},
    **{f"{method}-3": (method, 3, {}) for method in ("gain", "expac", "expac-pixels", "rbm")},
    "zoom-deep": ("zoom", 3, {"levels": [2, 1, 0], "steps": 6}),
    "gain-pyramid": ("gain", 3, {"glimpse": 3, "stride": 3, "scales": 2}),
    "gain-planning": ("gain", 1, {"stride": 1, "planning": 1, "first": "learned"}),
    "rbm-fixed": ("rbm", 1, {"fixations": [(0, 0), (4, 8), (10, 14)], "visible": "binary"}),
    "rbm-preprocessed": ("rbm", 3, {"sensor": "fovea", "preprocessing": 6, "first": "random"}),
    "ram-pyramid": ("ram", 3, {"glimpse": 3, "stride": 3, "scales": 2, "first": "learned"}),
    "expac-neural-process": ("expac", 1, {"objective": "neural-process"}),
    **{f"{method}-retina": (method, 3, RETINA) for method in METHODS if method not in WHOLE},
}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    method, channels, config = KINDS[request.param]
    return train_tiny(corner_images(160, *SIZES["canvas"], channels), config, method=method, epochs=4)


def noise(model, size, seed=0):
    shape = (*size, model._classifier.config.preprocessing.channels)
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.fixture(params=SIZES)
def scene(request, model):
    return noise(model, SIZES[request.param])


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_each_rule_of_the_public_contract_holds(model, rule):
    rule(model, list(SIZES.values()))


def test_the_finest_map_leaks_nothing_either(model, scene):
    interpolate = model._classifier.agent.policy.unit == "nats" and model.method != "zoom"
    trace, changed = model.look(scene, seed=0, interpolate=interpolate), 255 - scene
    for box in trace.boxes:
        changed[box.slices] = scene[box.slices]
    assert (changed != scene).any() == (model.method not in ("gram", *WHOLE))
    assert_same_trace(model.look(changed, seed=0, interpolate=interpolate), trace)


def test_the_first_glimpse_matters_and_a_trace_repeats_from_its_own_seed(model, scene):
    trace, changed = model.look(scene), scene.copy()
    assert_same_trace(model.look(scene, seed=trace.seed), trace)
    trace = model.look(scene, seed=0)
    changed[trace.boxes[-trace.steps].slices] = 0
    other = model.look(changed, seed=0)
    assert not np.array_equal(other.probabilities[0], trace.probabilities[0])
