"""A scene of another pixel size is read at the model's."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook import Box
from nextlook.core.boxes import overlap, rescaled_box
from nextlook.model.model import model_of

from toys import run, spot_scenes, train_tiny

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

MICRON = 1e-6


@pytest.fixture(scope="module")
def pair():
    """A model of 1 µm a pixel, a scene of that, and the same at 0.5 µm."""
    scenes, labels, _ = spot_scenes(24)
    # So that no places tie. It is by blocks, since a live read's means are rounded to its type.
    scenes += np.random.default_rng(0).integers(0, 5, (24, 24, 32, 1), np.uint8).repeat(4, 1).repeat(4, 2)
    trained = train_tiny((scenes, labels), method="zoom", epochs=1)._classifier
    model = model_of(replace(trained, config=trained.config.model_copy(update={"pixel_size": MICRON})))
    return model, scenes[0], scenes[0].repeat(2, axis=0).repeat(2, axis=1)


def assert_is_twice(trace, small):
    assert trace.boxes == [Box(*(2 * side for side in box)) for box in small.boxes]
    assert (trace.size, trace.area.tolist()) == ((192, 256), small.area.tolist())
    np.testing.assert_allclose(trace.probabilities, small.probabilities, atol=1e-3)


def test_look_reads_it_at_the_models_size_and_answers_in_its_own_pixels(pair):
    model, scene, finer = pair
    trace = model.look(finer, pixel_size=MICRON / 2, stop_early=False)
    assert_is_twice(trace, model.look(scene, stop_early=False))
    assert trace.geojson["features"][0]["geometry"]["coordinates"][0][2] == [256, 192]
    assert len(trace.reasons) == trace.steps
    assert model.look(finer, pixel_size=1.1 * MICRON).boxes == model.look(finer).boxes
    with pytest.raises(nextlook.UsageError, match="in metres"):
        model.look(finer, pixel_size=0.5)


def test_a_live_episode_asks_in_the_cameras_pixels_and_resumes(pair, tmp_path):
    model, scene, finer = pair
    episode = model.start(192, 256, pixel_size=MICRON / 2, stop_early=False)
    while not episode.done:
        episode.observe(box := episode.next(), finer[box.slices])
        episode.save(tmp_path / "episode")
        episode = model.resume(tmp_path / "episode")
    assert_is_twice(episode.trace, model.look(scene, stop_early=False))


@pytest.mark.slow
def test_an_export_reads_it_as_the_library_does(pair, tmp_path):
    model, scene, _ = pair
    nextlook.export(model, tmp_path)
    runner = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path)
    for factor in (2, 2.7, 0.6):
        other = np.asarray(Image.fromarray(scene[..., 0]).resize((round(128 * factor), round(96 * factor))))
        result, trace = (
            runner.look(other, pixel_size=MICRON / factor),
            model.look(other, pixel_size=MICRON / factor),
        )
        assert (result["boxes"], result["probability"]) == (
            trace.boxes,
            pytest.approx(trace.probability, abs=1e-3),
        )
    with pytest.raises(ValueError, match="in metres"):
        runner.look(scene, pixel_size=0.5)


def test_forbidden_regions_are_in_the_scenes_own_pixels(pair):
    model, _, finer = pair
    wanted = model.look(finer, pixel_size=MICRON / 2).boxes[1]
    trace = model.look(finer, pixel_size=MICRON / 2, forbidden=[wanted], stop_early=False)
    assert trace.steps > 1
    assert not any(overlap(box, wanted) for box in trace.boxes[1:])


def test_the_commands_take_it_from_the_file_or_else_from_the_flag(pair, tmp_path):
    model, scene, finer = pair
    model.save(tmp_path / "model")
    stated = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "stated.ome.tif", finer[..., 0], metadata=stated)
    tifffile.imwrite(tmp_path / "plain.tif", finer[..., 0])
    expected = [Box(*(2 * side for side in box))._asdict() for box in model.look(scene).boxes]
    for name, size in (("stated.ome.tif", "3um"), ("plain.tif", "0.5um")):
        printed = run("predict", tmp_path / "model", tmp_path / name, "--pixel-size", size, "--json")
        assert json.loads(printed.stdout)["boxes"] == expected
    (trace,) = nextlook.explain(model, tmp_path / "stated.ome.tif", out=tmp_path / "why.html")
    assert [box._asdict() for box in trace.boxes] == expected
    areas = [
        nextlook.evaluate(model, (each[None], ["across"]), pixel_size=size).area
        for each, size in ((scene, None), (finer, MICRON / 2))
    ]
    assert areas[0] == areas[1]


@given(
    st.tuples(*[st.integers(0, 30)] * 2, *[st.integers(1, 20)] * 2), st.integers(5, 200), st.integers(5, 200)
)
def test_a_box_at_another_size_covers_the_same_ground(sides, height, width):
    box = Box(*sides)
    back = rescaled_box(rescaled_box(box, (50, 50), (height, width)), (height, width), (50, 50))
    assert overlap(back, box) == box.height * box.width
