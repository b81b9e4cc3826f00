"""One scene as a data set."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from nextlook import Box, NextlookWarning
from nextlook.data.areas import as_trained, in_areas
from nextlook.data.columns import Labelling
from nextlook.data.readers import read_data
from nextlook.scenes import views
from nextlook.scenes.arrays import ArrayScene

from toys import prepared, run, train_tiny


def saved(folder, pixels, boxes):
    tifffile.imwrite(folder / "mosaic.tif", pixels, tile=(64, 64))
    rows = (f"{left},{top},{left + width},{top + height}\n" for top, left, height, width in boxes)
    (folder / "boxes.csv").write_text("xmin,ymin,xmax,ymax\n" + "".join(rows))
    return folder / "mosaic.tif", folder / "boxes.csv"


def areas_of(scene, boxes, **options):
    labelling = Labelling(boxes)
    return in_areas(read_data(scene, labelling=labelling), labelling, **options)["all"]


def scattered(count, seed, size=(400, 520), spacing=16):
    """Boxes that do not overlap, in rows that are staggered, so that no straight cut passes a crowd."""
    random, columns = np.random.default_rng(seed), size[1] // spacing - 1
    shifts = random.integers(0, spacing, size[0] // spacing)
    places = (divmod(int(at), columns) for at in random.permutation(len(shifts) * columns)[:count])
    return [
        Box(row * spacing, column * spacing + int(shifts[row]), *random.integers(8, spacing + 1, 2).tolist())
        for row, column in places
    ]


@pytest.mark.parametrize(("count", "seed"), [(1, 0), (15, 1), (120, 2), (700, 3)])
def test_each_box_is_whole_in_one_area_and_no_pixel_is_in_two(tmp_path, count, seed):
    numbers, boxes = np.arange(400 * 520, dtype=np.uint32).reshape(400, 520), scattered(count, seed)
    shown, found = np.zeros(numbers.shape, int), []
    for area in areas_of(*saved(tmp_path, numbers, boxes)):
        pixels, place = area.open().read()[..., 0], area.source.box
        is_true = pixels == numbers[place.slices]
        values, times = np.unique(pixels, return_counts=True)
        shown[place.slices] += is_true & ~np.isin(pixels, values[times > 1])  # which is the paint
        assert all(is_true[box.slices].all() for box, _ in area.boxes)
        assert area.names == ["object"] * bool(area.boxes)
        found += [box._replace(top=box.top + place.top, left=box.left + place.left) for box, _ in area.boxes]
    assert sorted(found) == sorted(boxes)
    assert shown.max() == 1
    assert shown.mean() > (0.999 if count <= 15 else 0.9)


def test_ground_without_data_is_skipped_and_unknown_ground_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("nextlook.data.areas._SIDE", 64)
    monkeypatch.setattr("nextlook.data.areas._FEWEST_UNKNOWN", 16)
    pixels = np.random.default_rng(0).integers(0, 256, (640, 640), np.uint8)
    pixels[:, 320:] = 0
    data = saved(tmp_path, pixels, [Box(10, 10, 8, 8)])
    every, some = areas_of(*data), areas_of(*data, is_partial=True)
    assert (len(every), len(some)) == (50, 17)
    assert all(area.source.box.left < 320 for area in every)


@pytest.mark.parametrize("level", [0, 2])
def test_a_large_area_is_read_as_it_is_needed(monkeypatch, level):
    scene = ArrayScene(np.random.default_rng(0).random((90, 70, 2), np.float32))
    arguments = scene, Box(8, 12, 64, 48), [(Box(-4, 8, 20, 20), False), (Box(4, 12, 4, 4), True)]
    held = views.cropped(*arguments)
    monkeypatch.setattr(views, "_LARGEST_HELD", 0)
    lazy = views.cropped(*arguments)
    assert lazy.is_lazy
    np.testing.assert_allclose(lazy.read(level, Box(1, 2, 9, 8)), held.read(level, Box(1, 2, 9, 8)), 1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1000, 1000), (200, 200)], ids=["spread", "huddled"])
def test_of_fifteen_boxes_most_train_and_a_few_validate(tmp_path, size):
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
    data = saved(tmp_path, pixels, scattered(15, 0, size))
    ready = prepared(*data, backbone="none")
    training, validation = (sum(map(len, each.boxes.values())) for each in (ready.train, ready.validation))
    assert (ready.config.method, ready.config.settings["partial"], training + validation) == (
        "zoom",
        True,
        15,
    )
    assert 2 <= validation <= 5
    whole = read_data(data[0], labelling=(labelling := Labelling(data[1])))
    with pytest.warns(NextlookWarning, match="trained on parts of .*mosaic"):
        assert as_trained(whole, labelling, ready.splits, is_partial=True) == whole


def test_a_fully_boxed_scene_has_test_areas_that_can_be_found_again(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 520, 3), np.uint8)
    Image.fromarray(pixels).save(scene := tmp_path / "slide.png")
    points = {"type": "MultiPoint", "coordinates": [[box.left, box.top] for box in scattered(90, 0)]}
    (boxes := tmp_path / "cells.geojson").write_text(json.dumps(points))
    ready = prepared(scene, boxes, backbone="none", partial=False)
    side = ready.config.settings["point_size"]
    assert f"Points: each stands for a square of {side} pixels" in " ".join(ready.summary)
    labelling = Labelling.of("labels", ready.config.classes, ready.config.settings, boxes)
    again = as_trained(read_data(scene, labelling=labelling), labelling, ready.splits, is_partial=False)[
        "all"
    ]
    assert set() < set(ready.splits["test"].tolist()) < {area.identity(area.open()) for area in again}


@pytest.mark.slow
def test_one_scene_trains_a_finder_and_its_run_resumes(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    scene, boxes = saved(tmp_path, pixels, scattered(8, 0, pixels.shape))
    with pytest.warns(NextlookWarning, match=r"too few boxes .* 'object' \(\d\)"):
        model = train_tiny(scene, method="zoom", epochs=1, boxes=boxes, out=tmp_path / "run")
    assert list(model.findable) == ["object"]
    assert run("train", scene, "--boxes", boxes, "--out", tmp_path / "run", "--resume").exit_code == 0
    changed = run("train", scene, "--boxes", boxes, "--out", tmp_path / "run", "--resume", "--no-partial")
    assert "partial was True, not False" in changed.stderr
