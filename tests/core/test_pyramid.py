"""The pyramid, its levels and its sensor, against brute force."""

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from nextlook import Box, UsageError
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.data.augment import augmented
from nextlook.data.dataset import fingerprint
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import block_means
from nextlook.sensors.pyramid import PyramidSensor

SIDES = st.integers(1, 70)
LEVELS = st.sampled_from([(1, 0), (3, 0), (4, 2), (4, 2, 0), (3, 2, 1, 0)])


def noise(height, width, channels=2, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels)).astype(dtype)


def means(scene, level):
    side = 2**level
    rows, columns = (range(0, each, side) for each in scene.shape[:2])
    return np.array([[scene[y : y + side, x : x + side].mean(axis=(0, 1)) for x in columns] for y in rows])


@given(SIDES, SIDES, st.integers(0, 4))
def test_a_level_is_the_means_of_blocks(height, width, level):
    scene = noise(height, width)
    np.testing.assert_allclose(block_means(scene, level), means(scene, level), atol=1e-3)


@given(SIDES, SIDES, LEVELS, st.randoms())
def test_every_child_is_centred_in_its_parent_and_is_read_as_its_box_says(height, width, levels, random):
    pyramid, size, scene = Pyramid(levels=levels, patch=16), np.array([[height, width]]), noise(height, width)
    sensor = PyramidSensor(pyramid, Preprocessing(white=255, mean=(0, 0), deviation=(1, 1)))
    history = np.zeros((1, 0, 3), np.int64)
    for level in levels:
        candidates, is_open = pyramid.open_candidates(history, size)
        assert pyramid.map_shape(history, size) == (candidates.shape[1],)
        assert not (candidates[0, is_open[0], None] == history[0]).all(axis=-1).any()
        position = np.array(
            random.choice([each for each in candidates[is_open].tolist() if each[0] == level])
        )
        box, shape = Box(*pyramid.boxes(position, size[0])), pyramid.shapes(position, size[0])
        assert scene[box.slices].shape[:2] == box[2:]
        glimpse = sensor.read([scene], position[None], size)[0]
        inside = Box(*(-position[1:]).clip(min=0), *shape)
        np.testing.assert_allclose(glimpse[inside.slices], means(scene[box.slices], level), atol=1e-3)
        assert glimpse.sum() == pytest.approx(glimpse[inside.slices].sum())
        torch.testing.assert_close(sensor.sense([scene[box.slices]], position[None], size)[0], glimpse)
        history = np.concatenate([history, position[None, None]], axis=1)
    assert pyramid.parents(history[0]).tolist() == [-1, -1, *range(1, len(levels) - 1)]


@pytest.mark.parametrize("levels", [(0, 3), (5, 0), (6, 4, 3, 0)])
def test_levels_that_cannot_be_descended_are_refused(levels):
    with pytest.raises(UsageError, match="must fall"):
        Pyramid.parse({"levels": levels, "patch": 32})


@pytest.mark.parametrize("size", [(256, 384), (259, 391)])
def test_a_tiled_file_gives_its_levels_from_few_tiles_and_keeps_its_fingerprint(tmp_path, size):
    scene = noise(*size, channels=3)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(scene, tile=(32, 32), subifds=1)
        coarse = means(scene, 2)[: size[0] // 4, : size[1] // 4].round().astype(np.uint8)
        file.write(coarse, tile=(32, 32), subfiletype=1)
    tiled = open_scene(tmp_path / "a.tif")
    np.testing.assert_allclose(tiled.read(3, Box(1, 2, 8, 12)), means(scene, 3)[1:9, 2:14], atol=0.51)
    assert tiled.fetched == (1, 32 * 32 * 3)
    np.testing.assert_allclose(tiled.read(1, Box(9, 2, 8, 12)), means(scene, 1)[9:17, 2:14], atol=1e-3)
    assert tiled.fetched[0] == 3
    assert tiled.read(2, Box(0, 0, *means(scene, 2).shape[:2])).shape == means(scene, 2).shape
    assert fingerprint(tiled) == fingerprint(open_scene(scene))


def test_boxes_move_with_their_canvases():
    canvases, boxes = torch.zeros(50, 20, 30, 1), torch.tensor([[[5.0, 8, 3, 4]]]).repeat(50, 1, 1)
    canvases[:, 5:8, 8:12] = 1
    moved = augmented(canvases, 0.1, True, torch.Generator().manual_seed(0), boxes)
    assert len(boxes.unique(dim=0)) > 20
    assert all(
        canvas[Box(*box[0].long().tolist()).slices].all() for canvas, box in zip(moved, boxes, strict=True)
    )
