"""Slides, OME-Zarr and GeoTIFF, by region and level, beside the libraries of those formats."""

import json

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
import zarr
from PIL import Image

import nextlook
from nextlook import Box, UsageError
from nextlook.scenes import conversions
from nextlook.scenes.conversions import USUAL, Notes
from nextlook.scenes.images import open_scene
from nextlook.scenes.slides import open_slide

from toys import assert_same_trace, read_image, run, spot_scenes, train_tiny

NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
# Pixels of 10 m, from (500,000, 4,000,000) in UTM zone 33N.
GEO = [
    (33550, "d", 3, (10, 10, 0), True),
    (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0), True),
    (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32633), True),
]


def write_levels(path, pixels, **options):
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(32, 32), metadata=None, **options)
        file.write(pixels[::2, ::2], tile=(32, 32), metadata=None, subfiletype=1)
    return path


def write_zarr(path, pixels, version):
    group, planes = (
        zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3),
        np.moveaxis(pixels, -1, 0),
    )
    datasets = []
    for level in range(2):
        group.create_array(
            str(level), data=planes[None, :, :: 2**level, :: 2**level].copy(), chunks=(1, 1, 32, 48)
        )
        scale = [1, 1, 0.5 * 2**level, 0.5 * 2**level]
        datasets.append(
            {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        )
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    stated = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    group.attrs.update(stated if version == "0.4" else {"ome": {"version": version, **stated}})
    return path


@pytest.fixture(params=["0.4", "0.5", "slide", "cog"])
def scene(request, tmp_path):
    if request.param.startswith("0"):
        return open_scene(write_zarr(tmp_path / "a.zarr", NOISE, request.param))
    path = write_levels(tmp_path / "a.tif", NOISE, extratags=GEO * (request.param == "cog"))
    return open_scene(path) if request.param == "cog" else open_slide(path, Notes(), USUAL)


def test_a_region_comes_from_its_own_level_and_tile(scene):
    np.testing.assert_array_equal(scene.read(1, Box(3, 5, 9, 7)), NOISE[::2, ::2][3:12, 5:12])
    assert scene.fetched[0] == 1
    np.testing.assert_array_equal(scene[Box(20, 40, 50, 70).slices], NOISE[20:70, 40:110])


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
def test_zoom_trains_on_ome_zarr_and_keeps_its_pixel_size(tmp_path):
    scenes, labels, _ = spot_scenes(6)
    for number, (pixels, label) in enumerate(zip(scenes, labels, strict=True)):
        path = write_zarr(tmp_path / "data" / label / f"{number}.ome.zarr", pixels, "0.5")
    model = train_tiny(tmp_path / "data", method="zoom", epochs=1, out=tmp_path / "model")
    assert model._classifier.config.pixel_size == pytest.approx(0.5e-6)
    assert (
        json.loads(run("predict", tmp_path / "model", path, "--json").stdout)["label"]
        == model.look(path).label
    )


def test_aperios_ycbcr_tiles_read_as_openslide_reads_them(tmp_path):
    ycbcr = np.asarray(Image.fromarray(NOISE).convert("YCbCr"))
    tiles = (
        imagecodecs.jpeg2k_encode(
            ycbcr[top : top + 32, left : left + 32], codecformat="j2k", reversible=True, mct=False
        )
        for top in range(0, 96, 32)
        for left in range(0, 128, 32)
    )
    described = {
        "description": "Aperio Image Library v1\n128x96|MPP = 0.25",
        "metadata": None,
        "photometric": "rgb",
    }
    tifffile.imwrite(
        path := tmp_path / "a.svs",
        tiles,
        shape=NOISE.shape,
        dtype=np.uint8,
        tile=(32, 32),
        compression=33003,
        **described,
    )
    ours = (scene := open_scene(path)).read()
    with openslide.OpenSlide(path) as slide:
        np.testing.assert_allclose(ours, np.asarray(slide.read_region((0, 0), 0, (128, 96)))[..., :3], atol=1)
    np.testing.assert_allclose(ours, NOISE, atol=4)
    assert scene.pixel_size == pytest.approx(0.25e-6)


def test_absent_tiles_of_a_slide_are_white_and_announced(tmp_path):
    tiles = iter([NOISE[:32, :32], None])
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(32, 64, 3), dtype=np.uint8, tile=(32, 32), compression="zlib"
    )
    assert (scene := open_scene(tmp_path / "a.tif")).read()[-1, -1].tolist() == [255] * 3
    assert scene.notes == {conversions.ABSENT_TILES}


def test_a_geotiffs_mask_marks_what_has_no_data(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(NOISE, tile=(32, 32), metadata=None, extratags=GEO)
        file.write(NOISE[..., 0] > 99, tile=(32, 32), metadata=None, subfiletype=4, photometric="mask")
    np.testing.assert_allclose(
        read_image(tmp_path / "a.tif"), np.where(NOISE[..., :1] > 99, NOISE / 255, np.nan), atol=1e-6
    )


@pytest.mark.parametrize("is_map", [False, True])
def test_reads_and_evidence_come_out_as_geojson_and_go_back_in(model, model_folder, data, tmp_path, is_map):
    tifffile.imwrite(path := tmp_path / "a.tif", data[0][0], extratags=GEO * is_map)
    assert run("predict", model_folder, path, "--geojson", tmp_path / "out").exit_code == 0
    found, trace = (
        json.loads((tmp_path / "out" / "a.tif.reads.geojson").read_text()),
        model.look(path, seed=0),
    )
    assert_same_trace(trace, model.look(data[0][0], seed=0))
    kinds = [each["properties"]["classification"]["name"] for each in found["features"]]
    assert kinds == ["read"] * 3 + ["evidence"] * len(trace.evidence)
    top, left, *_ = trace.boxes[0]
    corner = [500_000 + 10 * left, 4_000_000 - 10 * top] if is_map else [left, top]
    assert found["features"][0]["geometry"]["coordinates"][0][0] == corner
    assert ("32633" in str(found.get("crs"))) == is_map
    (again := tmp_path / "first.geojson").write_text(json.dumps(found | {"features": found["features"][:1]}))
    covered = np.zeros((12, 16), bool)
    for box in nextlook.read_regions(again, path):
        covered[box.slices] = True
    assert covered[trace.boxes[0].slices].all()
    assert covered.sum() <= 49


def test_polygons_in_another_projection_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE, extratags=GEO)
    (tmp_path / "a.geojson").write_text(
        '{"type": "Polygon", "coordinates": [[[15, 36], [16, 36], [16, 37]]]}'
    )
    with pytest.raises(UsageError, match=r"all lie outside the scene.*EPSG:32633"):
        nextlook.read_regions(tmp_path / "a.geojson", tmp_path / "a.tif")
