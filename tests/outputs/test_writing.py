"""The files of `write_finds`, as GDAL and pycocotools read them."""

import csv
import json

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from rasterio.transform import Affine

import nextlook
from nextlook import Box, Count, Finds, Found, UsageError, write_finds
from nextlook.core.scene import Georeference, Scene
from nextlook.errors import UnreadableImageError
from nextlook.model.finds import Look
from nextlook.outputs.raster import MOST_CELLS, bands_of
from nextlook.scenes.images import open_scene

from toys import HOSTILE_CLASSES

SHIP = Found(label="ship", probability=0.9, top=8, left=40, height=10, width=30)
FORMULA = Found(label=HOSTILE_CLASSES[0], probability=0.6, top=40, left=4, height=6, width=8)
FINDS = Finds(
    path="port/a.tif",
    size=(64, 96),
    objects=[SHIP, FORMULA],
    doubtful=[SHIP.model_copy(update={"probability": 0.2, "top": 30})],
    counts={each.label: Count(found=1, estimate=1.2, low=1, high=3) for each in (FORMULA, SHIP)},
    reads=[
        Look("overview", 2, Box(0, 0, 64, 96)),
        Look("search", 0, Box(-8, 40, 32, 32)),
        Look("search", 1, Box(0, 32, 64, 64)),
        Look("random", 0, Box(32, 0, 16, 16)),
    ],
    expected=[[0, 0, 0], [0.4, 0, 0]],
    expected_cell=32,
    unread=[(Box(48, 16, 16, 16), "damaged")],
)
TURNED = Affine.translation(400_000, 5_500_000) @ Affine.rotation(30) @ Affine.scale(0.5, -0.5)
MAPS = {
    "turned": ("EPSG:32633", TURNED, "Area"),
    "degrees": ("EPSG:4326", Affine(1e-5, 0, 11, 0, -1e-5, 48), "Area"),
    "centres": ("EPSG:7844", Affine(1e-5, 0, 150, 0, -2e-5, -33), "Point"),
    "no code": ("+proj=laea +lat_0=41 +lon_0=7 +ellps=GRS80", Affine(2, 0, 100, 0, -2, 900), "Area"),
    "modis": ("+proj=sinu +R=6371007.181", Affine(463.3, 0, 1_111_950, 0, -463.3, 5_559_752), "Area"),
}


def on_map(tmp_path, name):
    crs, transform, anchor = MAPS[name]
    path = tmp_path / "a.tif"
    with rasterio.open(path, "w", "GTiff", 96, 64, 1, crs, transform, "uint8") as file:
        file.update_tags(AREA_OR_POINT=anchor)
        file.write(np.ones((1, 64, 96), np.uint8))
    finds = FINDS.model_copy(update={"path": str(path), "georeference": open_scene(path).georeference})
    return Finds.model_validate_json(finds.model_dump_json()), transform


@pytest.mark.parametrize("name", MAPS)
def test_gdal_puts_each_object_in_its_place(tmp_path, name):
    finds, transform = on_map(tmp_path, name)
    write_finds(finds, out := tmp_path / "finds.geojson")
    layer, _, shapes, columns = pyogrio.raw.read(out, columns=["label", "probability"])
    assert pyproj.CRS(layer["crs"]).equals(MAPS[name][0])
    assert [each.tolist() for each in columns] == [["ship", FORMULA.label], [0.9, 0.6]]
    ring = np.frombuffer(shapes[0], offset=13).reshape(5, 2)  # after the header of a polygon in WKB
    corners = [(40, 8), (40, 18), (70, 18), (70, 8), (40, 8)]
    np.testing.assert_allclose([~transform @ tuple(point) for point in ring], corners, atol=1e-5)


@pytest.mark.parametrize("name", MAPS)
def test_a_tables_row_names_the_crs_of_its_centre(tmp_path, name):
    finds, transform = on_map(tmp_path, name)
    write_finds(finds, out := tmp_path / "finds.csv")
    ship = next(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    back = pyproj.Transformer.from_crs(int(ship["epsg"]), MAPS[name][0], always_xy=True).transform
    assert ~transform @ back(float(ship["map_x"]), float(ship["map_y"])) == pytest.approx((55, 13), abs=1e-3)


def test_coordinates_of_an_unknown_crs_are_not_taken_for_degrees(tmp_path):
    finds = FINDS.model_copy(update={"georeference": Georeference(((2, 0, 10), (0, -2, 50)), None)})
    write_finds(finds, tmp_path / "finds.geojson")
    assert pyproj.CRS(pyogrio.read_info(tmp_path / "finds.geojson")["crs"]).is_engineering


def test_a_slides_objects_are_in_pixels_with_what_qupath_reads(tmp_path):
    write_finds(FINDS, out := tmp_path / "finds.geojson")
    ship, other = (content := json.loads(out.read_text()))["features"]
    assert ("crs" in content, content["partial"]) == (False, True)
    assert ship["geometry"]["coordinates"][0][2] == [70, 18]
    stated = ship["properties"]
    assert (stated["objectType"], stated["measurements"]) == ("detection", {"probability": 0.9})
    assert (stated["classification"]["name"], len(stated["classification"]["color"])) == ("ship", 3)
    assert stated["classification"]["color"] != other["properties"]["classification"]["color"]


@pytest.mark.parametrize("name", MAPS)
def test_gdal_lays_the_reads_and_what_is_expected_over_the_scene(tmp_path, name):
    finds, transform = on_map(tmp_path, name)
    write_finds(finds, tmp_path / "looked.tif")
    with rasterio.open(tmp_path / "looked.tif") as looked, rasterio.open(finds.path) as scene:
        assert looked.crs == scene.crs
        assert looked.descriptions == ("search", "random", "expected", "unread")
        np.testing.assert_allclose(looked.transform[:6], (transform @ Affine.scale(4))[:6], atol=1e-10)
        places = [transform @ at for at in ((50, 2), (90, 50), (6, 38), (22, 58), (10, 10))]
        values = [[1, 0, 0, 0], [0.5, 0, 0, 0], [0, 1, 0.4 / 64, 0], [0, 0, 0.4 / 64, 1], [0, 0, 0, 0]]
        np.testing.assert_allclose([*looked.sample(places)], values, atol=1e-7)


def test_the_map_of_a_huge_scene_is_small_and_loses_no_read(tmp_path):
    reads = [Look("search", 0, Box(99_990, 5, 10, 10))]
    write_finds(Finds(size=(100_000, 30_001), reads=reads), tmp_path / "looked.tif")
    with rasterio.open(tmp_path / "looked.tif") as looked:
        assert max(looked.shape) <= MOST_CELLS
        assert looked.transform @ looked.shape[::-1] == pytest.approx((30_001, 100_000))
        assert np.argwhere(looked.read(1)).tolist() == [[looked.height - 1, 0]]


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 12), st.integers(1, 12))
def test_what_is_expected_is_shared_out_by_area(height, width, cell, most):
    expected = np.random.default_rng(0).random((-(-height // cell), -(-width // cell)))
    band = bands_of(Finds(size=(height, width), expected=expected.tolist(), expected_cell=cell), most)
    shares = expected
    for side, count in zip((height, width), band["expected"].shape, strict=True):
        owners = np.arange(side * count) // (count * cell)  # of slivers that divide both grids
        slivers = shares[owners] / np.bincount(owners)[owners, None]
        shares = slivers.reshape(count, side, -1).sum(axis=1).T
    np.testing.assert_allclose(band["expected"], shares, rtol=1e-5)


def test_the_table_has_a_row_for_each_object_and_names_stay_text(tmp_path):
    finds, transform = on_map(tmp_path, "turned")
    plain = FINDS.model_copy(update={"path": "@b.png"})
    write_finds([finds, Finds(path="c.png", error="empty"), plain], out := tmp_path / "finds.csv")
    ship, other, last, _ = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [ship[name] for name in ("xmin", "ymin", "xmax", "ymax", "epsg")] == [
        "40",
        "8",
        "70",
        "18",
        "32633",
    ]
    assert (float(ship["map_x"]), float(ship["map_y"])) == pytest.approx(transform @ (55, 13), abs=1e-6)
    assert (other["label"], last["path"], last["map_x"]) == ("'=1+1", "'@b.png", "")


def coco_file(tmp_path, images, categories):
    content = {
        "annotations": [{"image_id": 1, "id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}],
        "images": [{"id": number, "file_name": name} for name, number in images.items()],
        "categories": [{"id": number, "name": name} for name, number in categories.items()],
    }
    (tmp_path / "truth.json").write_text(json.dumps(content))
    return tmp_path / "truth.json"


def test_coco_results_take_the_ids_of_the_users_file(tmp_path):
    images = {"bay\\a.tif": 7, "port/a.tif": 0, "B.jpg": 9}
    truth = coco_file(tmp_path, images, {"Ship": 0, "buoy": 1})
    every = [FINDS.model_copy(update={"path": path}) for path in ("x/port/a.tif", "c.png", "b.png")]
    with pytest.warns(nextlook.NextlookWarning) as caught:
        write_finds(every, out := tmp_path / "results.json", coco_ids=truth)
    assert [str(each.message).rpartition(": ")[2] for each in caught] == ["c.png.", "=1+1."]
    loaded = COCO(truth).loadRes(str(out)).dataset["annotations"]
    assert [(each["image_id"], each["category_id"], each["score"]) for each in loaded] == [
        (image, 0, score) for image in (0, 9) for score in (0.9, 0.2)
    ]
    assert loaded[0]["bbox"] == [40, 8, 30, 10]


def test_coco_results_count_from_one_without_it(tmp_path):
    write_finds([Finds(path="empty.png"), FINDS], out := tmp_path / "results.json")
    first = json.loads(out.read_text())[0]
    assert (first["image_id"], first["category_id"], first["file_name"]) == (2, 2, "port/a.tif")


@pytest.mark.parametrize(
    ("images", "paths", "cause"),
    [
        ({"z.tif": 1}, ["a.tif"], "none of these scenes"),
        ({"x/a.tif": 1, "y/a.tif": 2}, ["a.tif"], "fits 2 images"),
        ({"a.tif": 1}, ["x/a.tif", "y/a.tif"], "Several scenes fit one"),
    ],
)
def test_no_coco_id_is_guessed(tmp_path, images, paths, cause):
    every = [FINDS.model_copy(update={"path": path}) for path in paths]
    with pytest.raises(UsageError, match=cause):
        write_finds(every, tmp_path / "results.json", coco_ids=coco_file(tmp_path, images, {"ship": 1}))


@pytest.mark.parametrize("suffix", [".geojson", ".csv", ".json", ".tif"])
def test_an_earlier_output_is_replaced_and_no_other_file(tmp_path, suffix):
    for finds in (FINDS, Finds(size=(8, 8)), FINDS):
        write_finds(finds, tmp_path / f"earlier{suffix}")
    content = coco_file(tmp_path, {}, {}).read_bytes()
    (own := tmp_path / f"own{suffix}").write_bytes(content)
    with pytest.raises(UsageError, match="not an earlier output"):
        write_finds(FINDS, own)
    assert own.read_bytes() == content


@pytest.mark.parametrize(
    ("finds", "name", "cause"),
    [
        (FINDS, "a.shp", "ends in .geojson or"),
        ([FINDS] * 2, "a.geojson", "one scene, not 2"),
        (Finds(held="it is blank"), "a.geojson", "not searched"),
        (Finds(size=(8, 8)), "a.png", "Pass the image"),
        (FINDS, "a.png", "Cannot draw port/a.tif"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, finds, name, cause):
    with pytest.raises(UsageError, match=cause):
        write_finds(finds, tmp_path / name)
    assert not [*tmp_path.iterdir()]


class Huge(Scene):
    """Of 16 bits and five bands, with a damaged corner."""

    shape, dtype, resampled, pixels = (100_000, 100_000, 5), np.dtype(np.uint16), None, 0

    def _read(self, level, box):
        if max(box.top, box.left) << level < 256:
            raise UnreadableImageError("damaged")
        self.pixels += box.height * box.width
        return np.full((*box[2:], 5), box.top % 7, np.uint16)


@pytest.mark.slow
def test_a_huge_damaged_scene_with_thousands_of_finds_is_drawn_from_few_pixels(tmp_path):
    places = [(0, 0), *np.random.default_rng(0).integers(99_900, size=(3_000, 2)).tolist()]
    objects = [SHIP.model_copy(update={"top": top, "left": left, "label": "$^$"}) for top, left in places]
    counts = {"$^$": Count(found=3_001, estimate=3_100, low=3_001, high=3_300)}
    finds = Finds(size=(100_000, 100_000), objects=objects, counts=counts)
    write_finds(finds, tmp_path / "huge.png", scene=(scene := Huge()))
    assert scene.pixels < 5e6
    assert (np.array(Image.open(tmp_path / "huge.png"))[..., :3] == (255, 45, 149)).all(axis=-1).sum() > 3_000
