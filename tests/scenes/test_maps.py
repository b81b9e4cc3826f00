"""A scene's place, its pixels' size on the ground, and its masks, with GDAL as the judge."""

import json
import os

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from nextlook import UsageError
from nextlook.migrations.models import upgraded
from nextlook.scenes import conversions, maps
from nextlook.scenes.conversions import USUAL, Decoding
from nextlook.scenes.images import Encoded, header_of, open_scene

from toys import ROOT

PIXELS = np.random.default_rng(0).integers(1, 256, (64, 96, 3), dtype=np.uint8)
SHOWS = np.add.outer(np.arange(64) // 8, np.arange(96) // 8) % 3 > 0
TURNED = Affine.translation(400_000, 5_500_000) @ Affine.rotation(30) @ Affine.scale(0.5, -0.5)
WORLD = "2\r\n0.25\r\n\r\n0,5\r\n-2\r\n500001\r\n3999999\r\n"
MODIS = "+proj=sinu +R=6371007.181"
EARLIER = Decoding(as_second_release=True)


def written(path, crs="EPSG:32633", transform=TURNED, driver="GTiff", **options):
    with rasterio.open(path, "w", driver, 96, 64, 3, crs, transform, "uint8", **options) as file:
        file.write(np.moveaxis(PIXELS, -1, 0))
    return path


def assert_placed_as_by_gdal(path):
    place = open_scene(path).georeference
    with rasterio.open(path) as file:
        np.testing.assert_allclose(np.ravel(place.matrix), file.transform[:6])
        assert rasterio.CRS.from_user_input(place.crs) == file.crs if file.crs else place.crs is None


@pytest.mark.parametrize(
    "names",
    [
        "a.png a.pgw",
        "a.png a.pngw",
        "A.PNG A.PGW",
        "a.jpg a.jgw",
        "a.jpeg a.jpw",
        "a.b.bmp a.b.wld",
        "a.tif a.tfw",
    ],
)
def test_a_world_file_places_the_corner_half_a_pixel_from_its_numbers(tmp_path, names):
    image, world = map(tmp_path.joinpath, names.split())
    Image.fromarray(PIXELS).save(image)
    world.write_text(WORLD)
    assert_placed_as_by_gdal(image)
    assert (scene := open_scene(image)).georeference.to_map([0.5, 0.5]).tolist() == [500_001, 3_999_999]
    assert scene.pixel_size is None  # its unit is unknown
    image.with_suffix(".prj").write_text(pyproj.CRS(32633).to_wkt("WKT1_ESRI") + "\r\n", "utf-8-sig")
    assert open_scene(image).georeference.epsg == 32633
    assert header_of(image, USUAL)[1] == open_scene(image).pixel_size == pytest.approx(4.125**0.5)


@pytest.mark.parametrize("crs", ["EPSG:32633", MODIS])
@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.png", "PNG"), ("a.jp2", "JP2OpenJPEG")])
def test_what_gdal_wrote_lies_where_gdal_says(tmp_path, name, driver, crs):
    assert_placed_as_by_gdal(written(tmp_path / name, crs, driver=driver))


def test_an_aux_xml_overrides_a_geotiffs_keys_and_gives_its_nodata(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.uint8([[7, 255]]), metadata=None)
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand></PAMDataset>'
    )
    np.testing.assert_array_equal((scene := open_scene(path)).read()[..., 0], [[np.nan, 1]])
    assert (scene.georeference, scene.notes) == (None, {conversions.NODATA})
    written(path)
    (tmp_path / "a.tif.aux.xml").write_text(
        "<PAMDataset><SRS>EPSG:25832</SRS><GeoTransform>10, 2, 0, 900, 0, -2</GeoTransform></PAMDataset>"
    )
    assert_placed_as_by_gdal(path)
    assert open_scene(path).georeference.epsg == 25832


def test_a_geotiff_is_placed_from_memory_and_under_any_name(tmp_path):
    place = open_scene(path := written(tmp_path / "a.tif")).georeference
    assert open_scene(Encoded(path.read_bytes(), "a", path)).georeference == place
    for name in ("zip:a?b#c!d.tif", os.fsdecode(b"caf\xe9.tif")):
        assert open_scene(path := path.rename(tmp_path / name)).georeference == place


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_pixel_keeps_its_place_when_it_is_turned_upright(tmp_path, name, orientation):
    (stored := np.zeros((6, 9), np.uint8))[1, 2], (exif := Image.Exif())[274] = 255, orientation
    Image.fromarray(stored).save(tmp_path / name, exif=exif)
    (tmp_path / "a.wld").write_text("2\n0\n0\n-2\n100\n900\n")
    row, column, _ = np.argwhere((scene := open_scene(tmp_path / name)).read())[0]
    assert scene.georeference.to_map([column + 0.5, row + 0.5]).tolist() == [104, 898]


@pytest.mark.parametrize("bend", [0, 9])
def test_control_points_place_a_scene_unless_it_needs_warping(tmp_path, bend):
    corners = [(0, 0, 0), (96, 0, 0), (0, 64, 0), (96, 64, bend)]
    points = [GroundControlPoint(y, x, *(TURNED @ (x + off, y))) for x, y, off in corners]
    scene = open_scene(written(tmp_path / "a.tif", transform=None, gcps=points))
    if bend:
        assert (scene.georeference, scene.notes) == (None, {conversions.UNPLACED})
    else:
        np.testing.assert_allclose(np.ravel(scene.georeference.matrix), TURNED[:6], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pgw", "2\n0\n0\n"),
        ("a.pgw", "nan\n0\n0\n-2\n1\n1\n"),
        ("a.pgw", "1\n1\n1\n1\n1\n1\n"),
        ("a.pgw", "1e300\n0\n0\n-1e300\n1\n1\n"),
        ("a.prj", "PROJCS[" * 9_999),
    ],
    ids=["short", "nan", "flat", "huge", "deep"],
)
def test_a_damaged_place_is_announced_and_spoils_no_pixel(tmp_path, name, text):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text(WORLD)
    (tmp_path / name).write_text(text)
    np.testing.assert_array_equal((scene := open_scene(tmp_path / "a.png")).read(), PIXELS)
    assert scene.notes == {conversions.UNPLACED}


def test_a_huge_file_beside_an_image_is_refused(tmp_path):
    path = written(tmp_path / "a.png", driver="PNG")
    os.truncate(tmp_path / "a.png.aux.xml", maps.MAX_METADATA + 1)
    with pytest.raises(UsageError, match=r"a\.png\.aux\.xml is no file of up to 64 MB"):
        open_scene(path)


@pytest.mark.parametrize(
    ("crs", "centre", "side", "metres", "earlier"),
    [
        ("EPSG:32633", (15, 60), 10, 10, 10),
        ("EPSG:32633+5773", (15, 60), 10, 10, 10),
        ("EPSG:2263", (-74, 40.7), 10, 3.048, None),
        ("+proj=utm +zone=33 +datum=WGS84 +units=km", (15, 60), 0.01, 10, 0.01),
        ("EPSG:3857", (15, 60), 10, 5.008, 10),
        ("EPSG:4326", (15, 60), 1e-4, 7.885, 11.132),
        ("EPSG:4807", (2.3, 54), 1e-4, 7.683, 11.132),  # in grads
        ("EPSG:3031", (0, -90), 10, 10.28, 10),
        (MODIS, (100, 60), 463, 463, 463),
    ],
)
def test_a_pixels_size_is_that_on_the_ground(tmp_path, crs, centre, side, metres, earlier):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*centre)
    path = written(tmp_path / "a.tif", crs, Affine(side, 0, x - 48 * side, 0, -side, y + 32 * side))
    assert open_scene(path).pixel_size == header_of(path, USUAL)[1] == pytest.approx(metres, rel=1e-3)
    assert not earlier or open_scene(path, EARLIER).pixel_size == pytest.approx(earlier)


def test_only_an_earlier_releases_model_measures_as_that_did():
    for folder, is_earlier in (("zoom-v1/deep", True), ("v2/zoom", False)):
        config = upgraded(json.loads((ROOT / "tests/saved" / folder / "config.json").read_text()))
        assert Decoding.parse(config["decoding"]) == Decoding(as_second_release=is_earlier)


@pytest.mark.parametrize("crs", ["EPSG:32633", None])
@pytest.mark.parametrize("steps", ["mask", "mask overviews", "overviews mask"])
@pytest.mark.parametrize(("inner_mask", "inner_overviews"), [(True, True), (False, True), (False, False)])
def test_a_mask_holds_at_every_level_wherever_gdal_keeps_it(
    tmp_path, crs, steps, inner_mask, inner_overviews
):
    path = written(tmp_path / "a.tif", crs, tiled=True, blockxsize=16, blockysize=16)
    for step in steps.split():
        settings = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=inner_mask, TIFF_USE_OVR=not inner_overviews)
        with settings, rasterio.open(path, "r+") as file:
            file.write_mask(SHOWS) if step == "mask" else file.build_overviews([2, 8])
    scene = open_scene(path)
    assert len(scene.levels) == (3 if "overviews" in steps else 1)
    with rasterio.open(path) as file:
        for level in (0, 1, 3) if "overviews" in steps else (0,):
            wanted = np.moveaxis(file.read(out_shape=(3, 64 >> level, 96 >> level)), 0, -1) / 255
            wanted[~SHOWS[:: 1 << level, :: 1 << level]] = np.nan
            np.testing.assert_allclose(scene.read(level), wanted, atol=1e-6)
    assert inner_mask or open_scene(path, EARLIER).dtype == np.uint8


def test_overviews_whose_tiles_have_no_size_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((64, 96), np.float32), tile=(16, 16))
    tifffile.imwrite(tmp_path / "a.tif.ovr", np.zeros((32, 48), np.float32), tile=(16, 16))
    with tifffile.TiffFile(tmp_path / "a.tif.ovr", mode="r+b") as file:
        file.pages.first.tags["TileLength"].overwrite(0)
    with pytest.raises(UsageError, match="has no pixels"):
        open_scene(tmp_path / "a.tif")


def test_a_png_has_a_mask_beside_it_too_and_one_of_another_size_is_refused(tmp_path):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(written(tmp_path / "a.tif"), "r+") as file,
    ):
        file.write_mask(SHOWS)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "b.png", driver="PNG")
    np.testing.assert_array_equal(np.isfinite(open_scene(tmp_path / "b.png").read()[..., 0]), SHOWS)
    Image.fromarray(PIXELS[:9]).save(tmp_path / "b.png")
    with pytest.raises(UsageError, match=r"b\.png\.msk is of another size"):
        open_scene(tmp_path / "b.png")
