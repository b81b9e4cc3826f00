"""Scenes that get no label, by one rule wherever a model runs."""

import csv
import json
import runpy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook.core.preprocessing import Preprocessing
from nextlook.portable.held import Inspector

from toys import TINY, corner_images, run, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

SPOILT = {
    "black": ("black", np.zeros_like),
    "saturated": ("saturated", lambda image: np.full_like(image, 255)),
    "flat": ("flat", lambda image: np.full_like(image, 120)),
    "noise": ("noise", lambda image: np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)),
    "one band": ("grey", lambda image: image[..., 0]),
    "equal bands": ("grey", lambda image: image[..., :1].repeat(3, axis=-1)),
    "12 bits in 16": ("bit depth", lambda image: image.astype(np.uint16) * 16),
}


def waves(count, seed, side=24):
    """Smooth colour pictures."""
    random, lines = np.random.default_rng(seed), np.arange(side) * 6 / side
    phases = random.uniform(0, 6, (count, 1, 1, 1)) + np.array([0, 2, 3])
    pictures = 120 + 80 * np.sin(lines[:, None, None] + lines[:, None] + phases)
    return pictures.astype(np.uint8), np.arange(count) % 2


def convolution():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.Conv2d(3, 8, 3)


KINDS = {
    "gain": {"method": "gain"},
    "scales": {"method": "gain", "scales": 2},
    "backbone": {"method": "gain", "backbone": convolution()},
    "cnn": {"method": "cnn"},
    "zoom": {"method": "zoom"},
}


@pytest.fixture(scope="module", params=KINDS)
def judge(request):
    """A model of 60 scenes, and new scenes like them."""
    side, options = 96 if request.param == "zoom" else 24, KINDS[request.param]
    config = {} if request.param == "zoom" else {"glimpse": 8}
    return train_tiny(waves(60, 0, side), config, epochs=1, **options), waves(40, 1, side)[0]


def live(model, image, saved=None):
    episode = model.start(*image.shape[:2], seed=0)
    while not episode.done:
        episode.observe(box := episode.next(), image[box.slices])
    if saved is None:
        return episode.trace
    episode.save(saved)
    return model.resume(saved).trace


@pytest.mark.parametrize("kind", SPOILT)
def test_a_spoilt_scene_gets_no_label_but_a_reason(judge, kind, tmp_path):
    model, (word, spoil) = judge[0], SPOILT[kind]
    trace = model.look(image := spoil(judge[1][0]), seed=0)
    assert (trace.label, trace.evidence, word in trace.held) == (None, [], True)
    assert live(model, image, tmp_path / "episode").held == trace.held


def test_ordinary_scenes_keep_their_labels_in_any_honest_type(judge):
    model, images = judge
    assert nextlook.evaluate(model, (images, np.arange(40) % 2)).held == 0
    for image in (images[0], images[1] / 255, images[2].astype(np.uint16) * 257):
        assert (model.look(image).held, live(model, image).held) == (None, None)


@pytest.mark.slow
@pytest.mark.parametrize("judge", ["scales", "zoom"], indirect=True)
def test_the_exported_runner_holds_the_same_scenes(judge, tmp_path):
    model, images = judge
    nextlook.export(model, tmp_path)
    runner = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path)
    for image in (*images[:3], *(spoil(images[0]) for _, spoil in SPOILT.values())):
        result, trace = runner.look(image, 0), model.look(image, seed=0)
        assert (result["held"], result["label"]) == (trace.held, trace.label)


def test_only_what_was_read_has_a_say(model, data):
    image = data[0][0]
    for spoil in (lambda each: each, np.zeros_like):
        trace, rest = model.look(spoil(image), seed=0), 255 - image
        for box in trace.boxes:
            rest[box.slices] = spoil(image)[box.slices]
        assert model.look(rest, seed=0).held == trace.held
        assert (trace.held is None) == (spoil is not np.zeros_like)


def test_what_training_held_is_ordinary():
    images, labels = waves(60, 0)
    images[:4], images[4:8] = 0, images[4:8, ..., :1]
    model = train_tiny({"train": (images, labels), "validation": waves(4, 2)}, method="gain", epochs=1)
    assert [model.look(each).held for each in (images[0], images[9, ..., 0])] == [None, None]
    assert "saturated" in model.look(images[0] + 255).held


def test_a_few_blank_glimpses_of_a_sparse_thumbnail_are_ordinary():
    images, random = np.zeros((260, 16, 16), np.uint8), np.random.default_rng(0)
    for image, (top, left) in zip(images, random.integers(0, 12, (260, 2)), strict=True):
        image[top : top + 4, left : left + 4] = random.integers(150, 256)
    model = train_tiny((images[:60], np.arange(60) % 2), method="random", epochs=1)
    assert nextlook.evaluate(model, (images[60:], np.arange(200) % 2)).held == 0


def test_the_commands_report_a_held_scene_and_count_it_wrong(model, model_folder, tmp_path):
    images, labels = corner_images(20, seed=1)
    whole = nextlook.evaluate(model, (images, labels))
    wrong = {each.seed for each in whole.mistakes}
    images[:5] = 0
    result = nextlook.evaluate(model, (images, labels))
    held = {each.seed for each in result.mistakes if each.answer is None}
    assert (result.held, len(held), np.sum(result.confusion)) == (0.25, 5, 15)
    assert result.accuracy[-1] == pytest.approx(1 - len(wrong | held) / 20)

    Image.fromarray(images[0]).save(black := tmp_path / "black.png")
    printed = run("predict", model_folder, black, "--json", "--csv", tmp_path / "out.csv")
    answer, (row,) = (
        json.loads(printed.stdout),
        csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()),
    )
    assert (printed.exit_code, answer["label"], row["label"], row["held"]) == (0, None, "", answer["held"])
    assert answer["held"] in run("predict", model_folder, black).stdout
    for page in (tmp_path / "why.html", tmp_path / "why.svg"):
        assert answer["held"] in run("explain", model_folder, black, "--out", page).stdout
        assert "dead or covered camera" in page.read_text()


def test_a_held_scene_has_no_guarantee_and_no_label_set(model):
    careful = nextlook.calibrate(model, corner_images(60, seed=1), coverage=0.9)
    trace = careful.look(np.zeros((12, 16, 3), np.uint8))
    assert (trace.label, trace.label_set, trace.guaranteed) == (None, None, False)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(TINY.keys() - {"gain", "cnn", "zoom"}))
def test_every_method_holds_a_black_frame(method):
    images, labels = waves(12, 0, 48)
    model = train_tiny((images, labels), method=method, epochs=1)
    assert [model.look(each).label is None for each in (images[0], 0 * images[0])] == [False, True]


@given(st.integers(0, 999), st.integers(2, 5), st.floats(0, 0.6))
def test_the_figures_are_those_of_the_pixels_with_data(seed, width, gaps):
    random, units = (
        np.random.default_rng(seed),
        Preprocessing(white=255, mean=(90.5, 100, 120), deviation=(50, 60, 70)),
    )
    pixels, has_data = random.uniform(0, 255, (4, width, 3)), random.random((4, width)) >= gaps
    has_data[0] = True
    inspector, normalised = Inspector(units, None, ()), (pixels - units.mean) / units.deviation
    seen = inspector.figures(inspector.tally(np.float32(normalised * has_data[..., None])[None])[0])
    grey = pixels.mean(axis=-1)
    steps = abs(np.diff(grey))[has_data[:, 1:] & has_data[:, :-1]].mean()
    known, colour = grey[has_data], abs(pixels[..., [0, 2]] - pixels[..., 1:2])[has_data].max()
    expected = known.mean(), known.max(), np.ptp(known), steps, steps / known.std(), colour
    assert seen == pytest.approx(expected, rel=2e-3, abs=1e-3)
