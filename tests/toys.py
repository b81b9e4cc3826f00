"""Tiny data and tiny models."""

import numpy as np
import torch
from PIL import Image

import nextlook

_SHARED = {"glimpse": 4, "stride": 4, "steps": 3, "batch_size": 32, "learning_rate": 0.01, "shift": 0}
_EXPAC = {
    "features": 8,
    "hidden": 16,
    "latents": 3,
    "encoder_widths": [8],
    "flow_width": 8,
    "flow_bins": 3,
    "decoder_width": 16,
    "samples": 3,
}
_GAIN = {"filters": [8], "encoder_width": 16, "features": 16, "hidden": 16, "policy_width": 16}
_RBM = {"hidden": 16, "factors": 16, "controller_rate": 0.01}
_SIZES = {"gain": _GAIN, "expac": _EXPAC, "expac-pixels": _EXPAC, "rbm": _RBM}
TINY = {method: {"method": method, **_SHARED, **sizes} for method, sizes in _SIZES.items()}


def corner_images(count, height=12, width=16, channels=3, seed=0):
    """Noise, with a top-right corner that is "dark" or "light". Nothing else tells the class."""
    images = np.random.default_rng(seed).integers(96, 160, (count, height, width, channels), dtype=np.uint8)
    labels = np.array(["dark", "light"])[np.arange(count) % 2]
    images[0::2, :4, -4:] -= 90
    images[1::2, :4, -4:] += 90
    return images, labels


def train_tiny(data, config=None, method="expac", **options):
    if "minutes" not in options:
        options.setdefault("epochs", 2)
    return nextlook.train(
        data, config=TINY.get(method, {"method": method}) | (config or {}), progress=False, **options
    )


def write_folders(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / label / f"{index:03}.png")
    return root


def same_weights(first, second):
    one, other = first._agent.state_dict(), second._agent.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def assert_same_trace(first, second, tolerance=0.0):
    assert (first.boxes, first.seed, first.stop_reason) == (second.boxes, second.seed, second.stop_reason)
    np.testing.assert_allclose(first.probabilities, second.probabilities, rtol=0, atol=tolerance)
    for one, other in zip(first.scores, second.scores, strict=True):
        assert (one is None) == (other is None)
        if one is not None:
            np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)
