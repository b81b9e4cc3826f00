"""Tiny data and tiny models."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from typer.testing import CliRunner

import nextlook
from nextlook.cli.main import app
from nextlook.core.boxes import widened
from nextlook.core.geometry import Geometry
from nextlook.core.preprocessing import Preprocessing
from nextlook.model.config import ModelConfig
from nextlook.recipe import read_config
from nextlook.scenes.images import open_scene
from nextlook.sensors.patch import PatchSensor
from nextlook.training.batches import CanvasBatch
from nextlook.training.prepare import prepare, read_for_training
from nextlook.training.request import resolve

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "saved"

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
_RECURRENT = {"features": 8, "hidden": 16, "encoder_widths": [8]}
_RAM = {**_RECURRENT, "policy_width": 16}
_WHOLE = {"widths": [4, 8], "depths": [0, 1]}
# The toy task is learned mostly in the joint stage, which a budget in epochs does not penalise.
_MOSTLY_JOINT = {"classifier_share": 0.25, "vae_share": 0.05, "joint_rate": 1, "hold": 0}
_SIZES = {"gain": _GAIN, "expac": _EXPAC | _MOSTLY_JOINT, "expac-pixels": _EXPAC, "rbm": _RBM}
_ZOOM = {"glimpse": 16, "steps": 4, "width": 4, "batch_size": 32, "places": 2}
_SIZES |= {"ram": _RAM, "gram": _RAM, "random": _RECURRENT, "cnn": _WHOLE, "soft-attention": _WHOLE}
TINY = {method: {"method": method, **_SHARED, **sizes} for method, sizes in _SIZES.items()}
PYRAMIDAL = ("zoom", "scan", "downscale")
TINY |= {method: {"method": method, **_ZOOM} for method in PYRAMIDAL}

COMPARED = ("gain", "expac-pixels", "gram", "cnn")
HOSTILE_CLASSES = ("=1+1", "<img src=x onerror=alert(1)>")


def corner_images(count, height=12, width=16, channels=3, seed=0):
    """Noise, with a top-right corner that is "dark" or "light". Nothing else tells the class."""
    images = np.random.default_rng(seed).integers(96, 160, (count, height, width, channels), dtype=np.uint8)
    labels = np.array(["dark", "light"])[np.arange(count) % 2]
    images[0::2, :4, -4:] -= 90
    images[1::2, :4, -4:] += 90
    return images, labels


def uneven(count, seed, every=10):
    """One image in `every` is "light", and half of those have a faint corner."""
    images, labels = corner_images(2 * count, seed=seed)
    rows = 2 * np.arange(count) + (np.arange(count) % every == 0)
    images, labels = images[rows], labels[rows]
    images[:: 2 * every, :4, -4:] -= 150
    return images, labels


def pointed_images(count):
    """The left side is bright or dark, and so points to the corner on the right that holds the class."""
    random = np.random.default_rng(0)
    images = random.integers(120, 136, (count, 12, 12), dtype=np.uint8)
    labels, is_top, decoys = random.integers(0, 2, (3, count))
    images[:, :, :8] = np.where(is_top, 200, 50)[:, None, None]
    images[:, :4, 8:] = 255 * np.where(is_top, labels, decoys)[:, None, None]
    images[:, 8:, 8:] = 255 * np.where(is_top, decoys, labels)[:, None, None]
    return images, labels


def spot_scenes(count, height=96, width=128, channels=1, seed=0, classes=("across", "down")):
    """Scenes with one striped spot of 8×8 among two plain ones, and its box. At 1/4 the three look alike."""
    random, boxes = np.random.default_rng(seed), []
    scenes, labels = np.zeros((count, height, width, channels), np.uint8), np.resize(classes, count)
    stripes = np.tile(np.uint8([0, 0, 250, 250]), (8, 2))[..., None]
    for scene, label in zip(scenes, labels, strict=True):
        cells = random.choice((height // 32) * (width // 32), 3, replace=False)
        for top, left in 32 * np.stack(np.divmod(cells, width // 32), axis=1) + 4 * random.integers(
            1, 5, (3, 2)
        ):
            scene[top : top + 8, left : left + 8] = 125
        boxes.append(nextlook.Box(int(top), int(left), 8, 8))
        if label != "none":
            scene[boxes[-1].slices] = stripes if label == "down" else stripes.swapaxes(0, 1)
    return scenes, labels, boxes


def ground(side, count, seed):
    """Red and blue squares of 20 to 60 pixels on a gentle slope, one to a plot of 64."""
    random, plots, boxes = np.random.default_rng(seed), side // 64, []
    scene = np.zeros((side, side, 3), np.uint8) + np.uint8(90 + np.arange(side) * 20 // side)[:, None, None]
    for plot in random.choice(plots**2, count, replace=False):
        name, size = random.choice(["red", "blue"]), int(random.integers(20, 60))
        top, left = (64 * np.array(divmod(plot, plots)) + random.integers(0, 62 - size, 2)).tolist()
        scene[top : top + size, left : left + size] = (230, 60, 60) if name == "red" else (60, 60, 230)
        boxes.append((nextlook.Box(top, left, size, size), str(name)))
    return scene, boxes


def write_scenes(root, scenes, labels, boxes):
    """Class folders, and a table of boxes beside them."""
    write_folders(root / "scenes", [scene.squeeze() for scene in scenes], labels)
    rows = [
        f"{label}/{index:03}.png,{label},{left},{top},{left + width},{top + height}\n"
        for index, (label, (top, left, height, width)) in enumerate(zip(labels, boxes, strict=True))
        if label != "none"
    ]
    (root / "boxes.csv").write_text("file,label,xmin,ymin,xmax,ymax\n" + "".join(rows))
    return root / "scenes", root / "boxes.csv"


def simulated(count, seed, sharpness=1.0, shares=(0.25,) * 4):
    """Exact posteriors (count, 1, 5, classes) after each of 5 noisy looks, made too sure by `sharpness`."""
    random, classes = np.random.default_rng(seed), len(shares)
    labels = random.choice(classes, count, p=shares)
    evidence = random.normal(size=(count, 1, 5, classes)) + np.eye(classes)[labels][:, None, None]
    weights = np.exp(sharpness * evidence.cumsum(axis=2)) * shares
    return (weights / weights.sum(axis=-1, keepdims=True)).astype(np.float32), labels


def train_tiny(data, config=None, method="expac", **options):
    if "minutes" not in options:
        options.setdefault("epochs", 2)
    return nextlook.train(
        data, config=TINY.get(method, {"method": method}) | (config or {}), progress=False, **options
    )


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def tiny_tables(path, **tables):
    """A config for `compare`."""
    shared = {name: value for name, value in _SHARED.items() if name != "shift"}
    path.write_text(json.dumps(shared | _SIZES | tables))
    return path


def write_folders(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / label / f"{index:03}.png")
    return root


def save_dino(folder, seed=0):
    """A tiny, untrained DINOv2."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 4]}'
    )
    return folder


def same_weights(first, second):
    one, other = first._classifier.agent.state_dict(), second._classifier.agent.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def assert_same_trace(first, second, tolerance=0.0):
    assert (first.boxes, first.seed, first.stop_reason) == (second.boxes, second.seed, second.stop_reason)
    np.testing.assert_allclose(first.probabilities, second.probabilities, rtol=0, atol=tolerance)
    for one, other in zip(first.scores, second.scores, strict=True):
        assert (one is None) == (other is None)
        if one is not None:
            np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


_UNITS = {"white": 1, "mean": (0, 0), "deviation": (1, 1)}
GEOMETRY = Geometry(height=9, width=12, glimpse=4, stride=4)


def settings_for(config, space, steps, channels, classes, images, survey=None):
    request = resolve(read_config(config))
    names = [str(number) for number in range(classes)]
    return request.settings(request.workload(space, steps, channels, names, images, survey))


def prepared(data, boxes=None, **config):
    return prepare(*read_for_training(data, boxes, resolve(read_config(config))))


def build(method, **changes):
    """An agent whose weights and statistics are all away from their first values, and its stages."""
    settings = settings_for(TINY[method] | changes, GEOMETRY, 3, channels=2, classes=3, images=100)
    config = ModelConfig(
        method=method,
        classes=("a", "b", "c"),
        geometry=GEOMETRY.model_dump(),
        preprocessing=_UNITS,
        stop={"steps": 3},
        settings=dict(settings),
    )
    agent = config.build()
    torch.manual_seed(0)
    for value in agent.state_dict().values():
        if value.is_floating_point():
            value += 0.1 * torch.randn_like(value)
    return agent, {stage.name: stage for stage in agent.stages()}


def batch_of(sensor, canvases, labels, generator=None, progress=0.0):
    return CanvasBatch(
        sensor=sensor,
        canvases=canvases,
        labels=labels,
        sizes=np.array([canvases.shape[1:3]] * len(canvases)),
        generator=generator or torch.Generator().manual_seed(0),
        progress=progress,
    )


def batch():
    """For the agents of `build`."""
    generator, sensor = torch.Generator().manual_seed(0), PatchSensor(GEOMETRY, Preprocessing(**_UNITS))
    return batch_of(sensor, torch.randn(6, 9, 12, 2, generator=generator), torch.arange(6) % 3, generator)


def read_image(source):
    return open_scene(source).read()


def plates(count, defect=None, seed=0, size=(128, 160)):
    """Plates with three studs, shifted a little, and the box of each one's "scratch" or "missing" stud."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(size)
    scenes, boxes = random.normal(110, 2, (count, *size)), []
    for scene in scenes:
        studs = np.array([[32, 32], [32, 120], [92, 76]]) + random.integers(-4, 5, 2)
        for y, x in studs[: 3 - (defect == "missing")]:
            scene += 90 * (12 - np.hypot(rows - y, columns - x)).clip(0, 1)
        top, left = random.integers((56, 10), (100, 36)).tolist()
        if defect == "scratch":
            scene[top : top + 2, left : left + 14] -= 70
        y, x = studs[2].tolist()
        boxes.append(nextlook.Box(*((top, left, 2, 14) if defect == "scratch" else (y - 12, x - 12, 24, 24))))
    return scenes.round().astype(np.uint8), boxes


def write_parts(root, good=40, each=4):
    """As a category of MVTec AD is laid out."""
    write_folders(root / "train", plates(good)[0], ["good"] * good)
    for seed, kind in enumerate(("good", "scratch", "missing"), start=1):
        scenes, boxes = plates(each, kind, seed)
        write_folders(root / "test", scenes, [kind] * each)
        for index, box in enumerate(boxes if kind != "good" else ()):
            (mask := np.zeros_like(scenes[0]))[widened(box, 8).slices] = 255
            (root / "ground_truth" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(root / "ground_truth" / kind / f"{index:03}_mask.png")
    return root
