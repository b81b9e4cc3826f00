"""Boxes and forbidden regions, from labelling tools' files."""

import json

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio import warp

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.core.boxes import overlap
from nextlook.core.constraints import _Regions
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.readers import read_data

from toys import write_folders

pytestmark = pytest.mark.filterwarnings("error")

HEIGHT, WIDTH = 40, 60


@st.composite
def boxes(draw, height=HEIGHT, width=WIDTH):
    top, left = draw(st.integers(0, height - 2)), draw(st.integers(0, width - 1))
    return Box(top, left, draw(st.integers(1, height - top - 1)), draw(st.integers(1, width - left)))


def ring(box):
    top, left, bottom, right = box.top, box.left, box.top + box.height, box.left + box.width
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def coco(folder, box, name="crack", size=(HEIGHT, WIDTH)):
    content = {
        "images": [{"id": 7, "file_name": "C:\\pics\\001.png", "height": size[0], "width": size[1]}],
        "categories": [{"id": 3, "name": name}],
        "annotations": [
            {"image_id": 7, "category_id": 3, "bbox": [box.left, box.top, box.width, box.height]}
        ],
    }
    (folder / "all.json").write_text(json.dumps(content))
    return folder / "all.json"


def yolo(folder, box):
    centre = (box.left + box.width / 2) / WIDTH, (box.top + box.height / 2) / HEIGHT
    (folder / "001.txt").write_text(
        "1 {:.6f} {:.6f} {:.6f} {:.6f}\r\n".format(*centre, box.width / WIDTH, box.height / HEIGHT)
    )
    (folder / "000.txt").touch()
    (folder / "classes.txt").write_text("ok\ncrack\n")
    return folder


def yolo_polygon(folder, box):
    (folder / "001.txt").write_text("0 " + " ".join(f"{x / WIDTH} {y / HEIGHT}" for x, y in ring(box)))
    return folder


def voc(folder, box):
    ends = {
        "xmin": box.left + 1,
        "ymin": box.top + 1,
        "xmax": box.left + box.width,
        "ymax": box.top + box.height,
    }
    corners = "".join(f"<{name}>{value}</{name}>" for name, value in ends.items())
    (folder / "001.xml").write_text(
        f"<annotation><object><name>Crack</name><bndbox>{corners}</bndbox></object></annotation>"
    )
    return folder


def qupath(folder, box):
    properties = {"objectType": "annotation", "classification": {"name": "crack"}}
    shape = {"type": "MultiPolygon", "coordinates": [[ring(box)]]}
    (folder / "001.geojson").write_text(
        json.dumps([{"type": "Feature", "geometry": shape, "properties": properties}])
    )
    return folder


def mask(folder, box):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[box.slices] = 1
    Image.fromarray(pixels.repeat(2, 0).repeat(2, 1)).save(folder / "001_mask.png")
    return folder


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    images = np.random.default_rng(0).integers(0, 256, (2, HEIGHT, WIDTH), np.uint8)
    return read_data(write_folders(tmp_path_factory.mktemp("data"), images, ["ok", "crack"]))


@settings(max_examples=15)
@given(boxes())
@pytest.mark.parametrize("write", [coco, yolo, yolo_polygon, voc, qupath, mask])
def test_every_format_gives_the_box_that_was_drawn(splits, tmp_path_factory, write, box):
    found = with_boxes(splits, write(tmp_path_factory.mktemp("boxes"), box))["all"]
    assert [example.boxes for example in found] == [((box, "crack"),), ()]


def test_a_tools_own_names_and_another_picture_are_named(splits, tmp_path):
    with pytest.warns(NextlookWarning, match="not among the classes: scratch. Each box is taken"):
        assert with_boxes(splits, coco(tmp_path, Box(1, 2, 3, 4), "scratch"))["all"][0].boxes[0][1] == "crack"
    with pytest.raises(UsageError, match="drawn on a picture 40 wide and 60 high"):
        with_boxes(splits, coco(tmp_path, Box(1, 2, 3, 4), size=(WIDTH, HEIGHT)))


@given(st.lists(boxes(), min_size=1, max_size=6), st.lists(boxes(), min_size=1, max_size=9))
def test_a_box_touches_the_regions_just_if_it_shares_a_pixel_with_one(regions, reads):
    expected = [any(overlap(read, region) for region in regions) for read in reads]
    assert _Regions(np.array(regions)).touch(np.array(reads)).tolist() == expected


def painted(regions, shape):
    covered = np.zeros(shape, bool)
    for box in regions:
        covered[box.slices] = True
    return covered


@settings(max_examples=10)
@given(st.integers(0, 99), st.floats(0, 1))
def test_a_masks_regions_are_its_pixels(tmp_path_factory, seed, share):
    cloud = np.random.default_rng(seed).random((HEIGHT, WIDTH)) < share
    Image.fromarray(cloud).save(path := tmp_path_factory.mktemp("mask") / "cloud.png")
    np.testing.assert_array_equal(painted(nextlook.read_regions(path), cloud.shape), cloud)


def test_a_large_mask_is_covered_and_a_polygons_hole_stays_open(tmp_path):
    cloud = np.random.default_rng(0).random((1500, 2100)) < 0.01
    Image.fromarray(cloud).save(tmp_path / "cloud.png")
    assert painted(nextlook.read_regions(tmp_path / "cloud.png"), cloud.shape)[cloud].all()
    glass = {"type": "Polygon", "coordinates": [ring(Box(0, 0, HEIGHT, WIDTH)), ring(Box(10, 20, 20, 20))]}
    (tmp_path / "glass.geojson").write_text(json.dumps(glass))
    covered = painted(nextlook.read_regions(tmp_path / "glass.geojson"), (HEIGHT, WIDTH))
    assert not covered[12:28, 22:38].any()
    assert covered[~painted([Box(10, 20, 20, 20)], covered.shape)].all()


@pytest.mark.parametrize(
    "crs", [None, "urn:ogc:def:crs:OGC:1.3:CRS84", "EPSG:3857", "EPSG:32633", "unstated"]
)
def test_a_layer_lands_on_its_geotiff_from_any_projection(tmp_path, crs):
    """GDAL, through rasterio, places the scene and the shapes."""
    placed = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, 400_000, 0, -2, 5_000_000)}
    with rasterio.open(
        scene := tmp_path / "map.tif", "w", "GTiff", WIDTH, HEIGHT, 1, dtype="uint8", **placed
    ) as file:
        file.write(np.ones((1, HEIGHT, WIDTH), np.uint8))
    drawn, shapes = [Box(5, 10, 8, 12), Box(30, 50, 30, 30), Box(100, 0, 9, 9)], []
    for box in drawn:
        corners = [(400_000 + 2 * x, 5_000_000 - 2 * y) for x, y in ring(box)]
        target = {None: "EPSG:4326", "unstated": "EPSG:32633"}.get(crs, crs)
        shapes.append(
            warp.transform_geom("EPSG:32633", target, {"type": "Polygon", "coordinates": [corners]})
        )
    layer = {
        "type": "FeatureCollection",
        "features": [{"type": "Feature", "geometry": each} for each in shapes],
    }
    layer |= {} if crs in (None, "unstated") else {"crs": {"type": "name", "properties": {"name": crs}}}
    (tmp_path / "courts.geojson").write_text(json.dumps(layer))
    with pytest.warns(NextlookWarning, match="Passed over 1 shape.* outside their scene: Shape 3"):
        found = nextlook.check(scene, boxes=tmp_path / "courts.geojson").boxes
    assert [Box(*map(each.get, Box._fields)) for each in found] == [drawn[0], Box(30, 50, 10, 10)]
