import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nextlook import Box, UsageError
from nextlook.core import seeds
from nextlook.core.boxes import union_areas
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.preprocessing import Preprocessing
from nextlook.portable.grid import splitmix
from nextlook.scenes.resample import resize
from nextlook.sensors.multiscale import MultiScaleSensor
from nextlook.sensors.patch import PatchSensor

sides = st.integers(1, 24)


@st.composite
def geometries(draw):
    height, width = draw(sides), draw(sides)
    glimpse = draw(st.integers(1, min(height, width)))
    return Geometry(height=height, width=width, glimpse=glimpse, stride=draw(st.integers(1, 9)))


@given(geometries())
def test_a_grid_reaches_both_edges_without_repeats(geometry):
    positions = Grid(geometry).positions.tolist()
    assert len({tuple(position) for position in positions}) == geometry.positions
    assert positions[0] == [0, 0]
    assert positions[-1] == [geometry.height - geometry.glimpse, geometry.width - geometry.glimpse]


@given(geometries())
def test_a_position_gives_back_its_row_and_column(geometry):
    grid = Grid(geometry)
    assert grid.indices(grid.positions).tolist() == [list(cell) for cell in np.ndindex(geometry.grid_shape)]


@given(geometries(), st.integers(1, 10**9), st.integers(1, 60))
def test_boxes_round_outwards(geometry, height, width):
    positions = Grid(geometry).positions.numpy()
    boxes = geometry.boxes(positions, np.array([height, width]))
    for axis, scale in enumerate([Fraction(height, geometry.height), Fraction(width, geometry.width)]):
        for start, box in zip(positions[:, axis].tolist(), boxes.tolist(), strict=True):
            assert box[axis] == math.floor(start * scale)
            assert box[axis] + box[axis + 2] == math.ceil((start + geometry.glimpse) * scale)


@given(st.lists(st.builds(Box, st.integers(0, 9), st.integers(0, 9), sides, sides), min_size=1, max_size=8))
def test_union_areas_equal_a_painted_mask(boxes):
    mask = np.zeros((40, 40), dtype=bool)
    for box, area in zip(boxes, union_areas(boxes), strict=True):
        mask[box.slices] = True
        assert area == mask.sum()


@given(sides, sides, sides, sides)
def test_resizing_takes_the_mean_of_what_each_pixel_covers(height, width, new_height, new_width):
    image = np.random.default_rng(0).random((height, width, 2))
    enlarged = image.repeat(new_height, axis=0).repeat(new_width, axis=1)
    expected = enlarged.reshape(new_height, height, new_width, width, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(resize(image, new_height, new_width), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "scales"), [(PatchSensor, 1), (MultiScaleSensor, 3)])
@given(geometries(), st.integers(1, 60), st.integers(1, 60))
def test_inference_sees_the_glimpses_that_training_does(kind, scales, geometry, height, width):
    geometry = geometry.model_copy(update={"scales": scales})
    sensor = kind(geometry, Preprocessing(white=1, mean=(0.4, 0.5), deviation=(0.5, 2)))
    scene = np.random.default_rng(0).random((height, width, 2), dtype=np.float32)
    positions = Grid(geometry).positions[::3]
    sizes = np.tile([height, width], (len(positions), 1))
    crops = [scene[Box(*box).slices] for box in sensor.boxes(positions.numpy(), sizes)]
    canvas = sensor.normalise(torch.from_numpy(resize(scene, geometry.height, geometry.width)))
    sensed = sensor.sense(crops, positions.numpy(), sizes)
    torch.testing.assert_close(sensed, sensor.cut(canvas[None], positions[None])[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"height": 6, "width": 30, "glimpse": 8, "stride": 4}, "does not fit"),
        ({"height": 5000, "width": 5000, "glimpse": 8, "stride": 1}, "the limit is"),
    ],
)
def test_an_impossible_geometry_is_refused(values, message):
    with pytest.raises(UsageError, match=message):
        Geometry.parse(values)


def test_the_first_position_comes_from_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # from seed 1234567
    assert splitmix(1234567, np.arange(3)).tolist() == published
    assert seeds.first_cells(np.array([1234567], dtype=np.uint64), 49).item() == published[0] % 49


def test_noise_is_standard_normal_and_independent_across_seeds():
    noise = seeds.seeded_normal(np.arange(4, dtype=np.uint64), 50_000)
    assert noise.mean(dim=1).abs().max() < 0.02
    torch.testing.assert_close(noise.cov(), torch.eye(4), atol=0.03, rtol=0)


@given(geometries(), st.integers(2, 4))
def test_each_scale_is_a_pooled_patch_of_the_padded_canvas(geometry, scales):
    geometry = geometry.model_copy(update={"scales": scales})
    sensor = MultiScaleSensor(geometry, Preprocessing(white=1, mean=(0, 0), deviation=(1, 1)))
    canvas = np.random.default_rng(0).random((geometry.height, geometry.width, 2), dtype=np.float32)
    positions, side, pad = Grid(geometry).positions[::5], geometry.glimpse, 200
    padded = np.pad(canvas, [(pad, pad), (pad, pad), (0, 0)])
    glimpses = sensor.cut(torch.from_numpy(canvas)[None], positions[None])[0]
    for position, glimpse in zip(positions.numpy(), glimpses, strict=True):
        read = np.zeros(padded.shape[:2], dtype=bool)
        for scale, patch in enumerate(glimpse):
            zoom = 2**scale
            centred = np.ceil(position + side / 2 - side * zoom / 2).astype(int) + pad
            window = Box(*centred, side * zoom, side * zoom).slices
            pooled = padded[window].reshape(side, zoom, side, zoom, 2).mean(axis=(1, 3))
            np.testing.assert_allclose(patch, pooled, atol=1e-5)
            read[window] = True
        reported = np.zeros(canvas.shape[:2], dtype=bool)
        reported[Box(*geometry.boxes(position, np.array(canvas.shape[:2]))).slices] = True
        assert np.array_equal(reported, read[pad:-pad, pad:-pad])


def test_a_canvas_too_large_to_interpolate_names_that_flag():
    assert Geometry(height=263, width=263, glimpse=8, stride=8).interpolated().positions == 256**2
    with pytest.raises(UsageError, match="Leave out --interpolate"):
        Geometry(height=264, width=263, glimpse=8, stride=8).interpolated()
