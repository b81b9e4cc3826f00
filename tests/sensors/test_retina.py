import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nextlook
from nextlook import UsageError
from nextlook.core.boxes import Box
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.retina import UNSEEN, Retina, cell_map, disc_pixels
from nextlook.scenes.resample import resize
from nextlook.sensors.retina import RetinaSensor

from toys import train_tiny

PAPERS = Retina(fovea=38, hexagons=60, periphery=10)


@st.composite
def geometries(draw):
    glimpse, hexagons = draw(st.integers(1, 6)), draw(st.sampled_from([0, 1, 7, 60]))
    height, width = (glimpse + draw(st.integers(0, 12)) for _ in range(2))
    periphery = draw(st.integers(1, 9)) if hexagons else 0
    retina = Retina(fovea=draw(st.integers(1, glimpse**2)), hexagons=hexagons, periphery=periphery)
    return Geometry(height=height, width=width, glimpse=glimpse, stride=3, retina=retina)


def sensor_for(geometry):
    return RetinaSensor(geometry, Preprocessing(white=1, mean=(0.4, 0.5), deviation=(0.5, 2)))


@given(geometries())
def test_each_cell_is_the_mean_of_its_pixels(geometry):
    canvas = np.random.default_rng(0).random((geometry.height, geometry.width, 2), dtype=np.float32)
    retina, positions = geometry.retina, Grid(geometry).positions[::3]
    cells = cell_map(retina, geometry.glimpse)
    padded = np.pad(canvas, [(retina.periphery,) * 2] * 2 + [(0, 0)])
    glimpses = sensor_for(geometry).cut(torch.from_numpy(canvas)[None], positions[None])[0]
    assert glimpses.shape[1:] == (retina.fovea + retina.hexagons, 2)
    assert (np.bincount(cells[cells != UNSEEN])[: retina.fovea] == 1).all()
    for (top, left), glimpse in zip(positions.tolist(), glimpses, strict=True):
        window = padded[Box(top, left, *cells.shape).slices]
        means = [window[cells == cell].sum(0) / max(1, (cells == cell).sum()) for cell in range(len(glimpse))]
        np.testing.assert_allclose(glimpse, means, atol=1e-5)


@given(geometries(), st.integers(1, 50), st.integers(1, 50))
def test_a_box_holds_all_that_the_retina_sees(geometry, height, width):
    sensor, positions = sensor_for(geometry), Grid(geometry).positions[::3]
    scene = np.random.default_rng(0).random((height, width, 2), dtype=np.float32)
    sizes = np.tile([height, width], (len(positions), 1))
    crops = [scene[Box(*box).slices] for box in sensor.boxes(positions.numpy(), sizes)]
    canvas = sensor.normalise(torch.from_numpy(resize(scene, geometry.height, geometry.width)))
    sensed = sensor.sense(crops, positions.numpy(), sizes)
    torch.testing.assert_close(sensed, sensor.cut(canvas[None], positions[None])[0], atol=1e-5, rtol=0)


def test_the_papers_retina_has_no_empty_cell_and_its_hexagons_grow():
    cells = cell_map(PAPERS, 7)
    areas = np.bincount(cells[cells != UNSEEN])
    assert (len(areas), areas.min(), cells[13, 13]) == (98, 1, 0)
    assert areas.sum() == disc_pixels(27)
    assert (np.diff(areas[38:].reshape(4, 15).sum(axis=1)) > 0).all()


def test_the_cells_form_one_spiral_of_hexagons():
    cells = cell_map(Retina(fovea=disc_pixels(70), hexagons=60, periphery=100), 70) - disc_pixels(70)
    pairs = [np.stack([each[1:].ravel(), each[:-1].ravel()]) for each in (cells, cells.T)]
    touching = {frozenset(pair) for pair in np.unique(np.hstack(pairs), axis=1).T.tolist()}
    for cell in range(16, 44):  # those between the first turn and the last
        steps = sorted(sum(pair) - 2 * cell for pair in touching if cell in pair and len(pair) == 2)
        assert steps == [-16, -15, -1, 1, 15, 16]


@given(st.integers(1, 40))
def test_the_default_fovea_is_the_disc_in_the_square(side):
    rows, columns = np.indices((side, side)) - (side - 1) / 2
    assert disc_pixels(side) == (np.hypot(rows, columns) <= side / 2).sum()


def test_an_explanation_shows_the_values_that_the_retina_gave():
    geometry = Geometry(height=31, width=33, glimpse=7, stride=1, retina=PAPERS)
    picture = np.random.default_rng(0).random((31, 33, 3), dtype=np.float32)
    sensor = RetinaSensor(geometry, Preprocessing(white=1, mean=(0,) * 3, deviation=(1,) * 3))
    glimpse = sensor.cut(torch.from_numpy(picture)[None], torch.tensor([[[12, 14]]]))[0, 0].numpy()

    def seen_at(*positions):
        geometry.paint(
            seen := np.full_like(picture, 9), picture, np.array(positions), picture.shape[:2], None
        )
        return seen

    expected, cells = np.full_like(picture, 9), cell_map(PAPERS, 7)
    expected[2:29, 4:31][cells != UNSEEN] = glimpse[cells[cells != UNSEEN]]
    np.testing.assert_allclose(
        seen_at([12, 14]),
        expected,
        atol=1e-5,
    )
    later = seen_at([12, 14], [5, 5])
    np.testing.assert_array_equal(later[14:17, 16:19], picture[14:17, 16:19])


def test_a_run_resumes_with_its_retina_repeated_but_not_changed(data, tmp_path):
    train_tiny(data, method="rbm", sensor="retina", out=tmp_path, epochs=1)
    nextlook.train(data, out=tmp_path, resume=True, config={"hexagons": 60}, progress=False)
    with pytest.raises(UsageError, match="hexagons was 60"):
        nextlook.train(data, out=tmp_path, resume=True, config={"hexagons": 9}, progress=False)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sensor": "retina", "scales": 2}, "no scales"),
        ({"sensor": "fovea", "hexagons": 3}, "--sensor retina"),
        ({"fovea": 3}, "no 'fovea'"),
        ({"sensor": "fovea", "fovea": 17}, "does not fit"),
        ({"sensor": "retina", "periphery": 10**9}, "the limit is"),
    ],
)
def test_an_impossible_retina_is_refused(data, config, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(data, config, "gain")
