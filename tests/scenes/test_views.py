import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from nextlook.core.boxes import Box, overlap, rescaled_box, widened
from nextlook.core.scene import Georeference
from nextlook.portable.scales import reach_of
from nextlook.scenes.images import open_scene
from nextlook.scenes.views import at_pixel_size, hidden, rescaled

NOISE = np.random.default_rng(0).random((60, 90, 2), np.float32)


def area_means(pixels, height, width):
    """By brute force: each pixel is repeated until the result's divide it evenly."""
    rows = pixels.repeat(height, 0).reshape(height, len(pixels), *pixels.shape[1:]).mean(1)
    return rows.repeat(width, 1).reshape(height, width, pixels.shape[1], -1).mean(2)


@pytest.mark.parametrize("factor", [0.5, 0.3, 0.77])
def test_shrinking_takes_the_means_of_areas(factor):
    view = rescaled(open_scene(NOISE), factor)
    np.testing.assert_allclose(view.read(), area_means(NOISE, *view.size), atol=1e-5)


@pytest.mark.parametrize("factor", [2, 1.3, 5])
def test_enlarging_interpolates(factor):
    view = rescaled(open_scene(NOISE), factor)
    expected = interpolate(torch.from_numpy(NOISE).permute(2, 0, 1)[None], view.size, mode="bilinear")
    np.testing.assert_allclose(view.read(), expected[0].permute(1, 2, 0), atol=1e-4)


@pytest.mark.parametrize("factor", [0.2, 0.5, 0.7, 3])
@pytest.mark.parametrize("level", range(4))
def test_a_level_is_the_block_means_and_a_box_is_a_part_of_it(factor, level):
    view = rescaled(open_scene(np.dstack(np.mgrid[:301, :203]) / 300), factor)
    rise = 2**level / min(factor, 1) / 300  # of the ramp, across one pixel
    np.testing.assert_allclose(view.read(level), open_scene(view.read()).read(level), atol=0.15 * rise)
    box = Box(2, 1, *np.subtract(view.size_at(level), (3, 1)).tolist())
    np.testing.assert_allclose(view.read(level, box), view.read(level)[box.slices], atol=1e-5)


@pytest.mark.parametrize("factor", [0.24, 0.49, 0.77, 1.9, 7.3])
@pytest.mark.parametrize("level", [0, 2, 6])
def test_a_read_depends_on_nothing_beyond_its_reach(factor, level):
    size = (8, round(20 * 2**level / factor))
    for column in np.random.default_rng(0).integers(size[1], size=12).tolist():
        pixels, spot = np.zeros(size, np.float32), Box(0, column, 8, 1)
        pixels[spot.slices] = 1
        view = rescaled(open_scene(pixels), factor)
        region = widened(rescaled_box(spot, size, view.size), reach_of(factor, level))
        touched = np.flatnonzero(view.read(level)[0]).tolist()
        assert touched
        assert all(overlap(Box(0, at << level, 1 << level, 1 << level), region) for at in touched)


def test_a_view_keeps_its_type_and_its_place_in_the_world():
    scene = open_scene((NOISE * 255).astype(np.uint8))
    scene.pixel_size, scene.georeference = 0.5, Georeference(((0.5, 0, 100), (0, -0.5, 700)), 32633)
    view = at_pixel_size(scene, 1.5)
    assert (view.shape, view.read().dtype, view.pixel_size) == ((20, 30, 2), np.uint8, 1.5)
    np.testing.assert_allclose(view.georeference.to_map([30, 20]), scene.georeference.to_map([90, 60]))
    assert at_pixel_size(scene, 0.55) is at_pixel_size(scene, None) is scene


def test_hidden_boxes_have_no_data():
    expected = NOISE.copy()
    expected[:5, 8:20] = np.nan
    np.testing.assert_array_equal(hidden(open_scene(NOISE), [Box(-3, 8, 8, 12)], 1).read(), expected)
