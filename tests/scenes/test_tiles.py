"""Tiled and pyramidal TIFF."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import nextlook
from nextlook.core.boxes import Box
from nextlook.errors import UnreadableImageError
from nextlook.scenes import limits, tiff_levels, tiles
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import resize

from toys import assert_same_trace, corner_images, read_image, train_tiny

NOISE = np.random.default_rng(0).integers(0, 256, (70, 90, 3), dtype=np.uint8)
LAYOUTS = {
    "contiguous": (NOISE, {"compression": "zlib"}),
    "planar": (np.moveaxis(NOISE, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
    "pages": (
        np.moveaxis(NOISE, -1, 0),
        {"photometric": "minisblack", "ome": True, "metadata": {"axes": "CYX"}},
    ),
}


def write_pyramid(path, pixels, levels=3):
    with tifffile.TiffWriter(path) as file:
        for level in range(levels):
            zoom, (height, width) = 2**level, pixels.shape[:2]
            padded = np.pad(pixels, [(0, -height % zoom), (0, -width % zoom), (0, 0)], mode="edge")
            shrunk = padded.reshape(len(padded) // zoom, zoom, -1, zoom, 3).mean(axis=(1, 3))
            options = {"subfiletype": 1} if level else {"subifds": levels - 1}
            file.write(shrunk.round().astype(np.uint8), tile=(16, 16), **options)
    return path


def enlarged(image, height=200, width=260):
    return resize(image, height, width).astype(np.uint8)


@pytest.fixture
def reads(monkeypatch):
    """The width of the level, and the number, of each tile that is read."""
    found, stored = [], tiff_levels._stored
    monkeypatch.setattr(
        tiff_levels, "_stored", lambda page, at: found.append((page.shape[1], at)) or stored(page, at)
    )
    return found


@pytest.fixture
def all_boxes_are_large(monkeypatch):
    monkeypatch.setattr(tiles, "_SMALL", 0)


@pytest.fixture(scope="module", params=LAYOUTS)
def tiled(request, tmp_path_factory):
    path, (stored, options) = tmp_path_factory.mktemp("tiled") / "a.tif", LAYOUTS[request.param]
    tifffile.imwrite(path, stored, tile=(16, 32), **options)
    return open_scene(path)


@given(st.integers(0, 69), st.integers(0, 89), st.integers(1, 70), st.integers(1, 90))
def test_a_window_is_that_of_the_whole(tiled, top, left, height, width):
    assert isinstance(tiled, tiles.TiledScene)
    slices = nextlook.Box(top, left, height, width).slices
    np.testing.assert_array_equal(tiled[slices], NOISE[slices])


def test_resampling_tile_by_tile_is_that_of_the_whole(tiled):
    np.testing.assert_allclose(resize(tiled, 9, 7), resize(NOISE, 9, 7), atol=1e-3)


def test_look_reads_just_the_tiles_that_it_touches(model, data, tmp_path, reads):
    scene = enlarged(data[0][0])
    tifffile.imwrite(tmp_path / "a.tif", scene, tile=(16, 16))
    trace = model.look(tmp_path / "a.tif", seed=1)
    assert_same_trace(trace, model.look(scene, seed=1))
    numbers = (np.arange(200)[:, None] // 16) * 17 + np.arange(260) // 16
    assert {at for _, at in reads} == {at for box in trace.boxes for at in numbers[box.slices].flat}


@pytest.mark.usefixtures("all_boxes_are_large")
@pytest.mark.parametrize("size", [(400, 520), (403, 517)])
def test_a_pyramid_is_read_coarsely_and_leaks_nothing(model, data, tmp_path, reads, size):
    scene = enlarged(data[0][0], *size)
    trace = model.look(write_pyramid(tmp_path / "a.tif", scene), seed=1)
    assert {width for width, _ in reads} == {130}
    crop = trace.boxes[0].slices
    np.testing.assert_allclose(
        resize(open_scene(tmp_path / "a.tif")[crop], 4, 4), resize(scene[crop], 4, 4), atol=8
    )
    changed = 255 - scene
    for box in trace.boxes:
        changed[box.slices] = scene[box.slices]
    assert_same_trace(trace, model.look(write_pyramid(tmp_path / "b.tif", changed), seed=1))


@pytest.mark.usefixtures("all_boxes_are_large")
def test_a_level_that_is_too_coarse_is_not_used(model, data, tmp_path, reads):
    model.look(write_pyramid(tmp_path / "a.tif", enlarged(data[0][0], 96, 128)), seed=1)
    assert {width for width, _ in reads} == {64}


def test_a_damaged_tile_is_named(model, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", NOISE, tile=(80, 96), compression="zlib")
    whole = path.read_bytes()
    for content, fault in ((whole[:-9], "truncated"), (whole[:-900] + bytes(900), "cannot be decoded")):
        path.write_bytes(content)
        with pytest.raises(UnreadableImageError, match=rf"a\.tif: .*{fault}"):
            model.look(path)


def test_slides_past_the_limit_are_checked_trained_on_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    for number, (image, label) in enumerate(zip(*corner_images(12), strict=True)):
        (tmp_path / "slides" / label).mkdir(parents=True, exist_ok=True)
        path = write_pyramid(tmp_path / "slides" / label / f"{number}.tif", enlarged(image, 48, 64))
    with pytest.raises(UnreadableImageError, match="limit"):
        read_image(path)
    found = nextlook.check(tmp_path / "slides")
    assert (found.sizes, found.duplicates, found.problems) == ({"48×64": 12}, [], [])
    with pytest.warns(nextlook.NextlookWarning):
        model = train_tiny(tmp_path / "slides", method="gain", size=(12, 16))
    assert nextlook.evaluate(model, tmp_path / "slides").images == 2
    assert nextlook.explain(model, path, out=tmp_path / "why.html")[0].size == (48, 64)


def test_many_threads_read_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "_RECENT_VALUES", 3 * 16 * 16)
    draw = np.random.default_rng(0).integers
    tifffile.imwrite(tmp_path / "a.tif", pixels := draw(0, 256, (160, 160, 3), np.uint8), tile=(16, 16))
    scene, boxes = (
        open_scene(tmp_path / "a.tif"),
        [Box(*at, 40, 40) for at in draw(120, size=(400, 2)).tolist()],
    )
    with ThreadPoolExecutor(8) as pool:
        for box, read in zip(boxes, pool.map(partial(scene.read, 0), boxes), strict=True):
            np.testing.assert_array_equal(read, pixels[box.slices])
