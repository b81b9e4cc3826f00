"""What real exports hold beside plain boxes, and where their meaning is open."""

import io
import json

import numpy as np
import pyproj
import pytest
from PIL import Image, ImageOps

import nextlook
from nextlook import Annotations, Box, NextlookWarning, UsageError
from nextlook.data.areas import in_areas
from nextlook.data.columns import Labelling
from nextlook.data.readers import read_data

from toys import run

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

BOX, ROW = Box(10, 20, 20, 40), "0.5 0.5 0.5 0.5"  # the same, in an image of 40×80
BLANK = np.zeros((40, 80), np.uint8)


def lay(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


@pytest.fixture
def read(tmp_path):
    """The boxes of a crack, a dent and a good part, from an export of those files."""
    lay(tmp_path, {f"data/{name}.png": BLANK for name in ("crack/a", "dent/b", "ok/c")})

    def read(files, classes=None, field="boxes"):
        boxes = Annotations(lay(tmp_path / "export", files), classes=classes)
        examples = read_data(tmp_path / "data", labelling=Labelling(boxes))["all"]
        return {each.source.stem: [*getattr(each, field)] for each in examples if getattr(each, field)}

    return read


def coco(*shapes, file="a.png", size=(40, 80)):
    return {
        "images": [{"id": 1, "file_name": file, "height": size[0], "width": size[1]}],
        "categories": [{"id": 1, "name": "crack"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 20]} | each for each in shapes
        ],
    }


def voc(*more, head="", corners=(21, 11, 60, 30)):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)
    return "<annotation>{}</annotation>".format(
        head + "".join(f"<object><name>crack</name>{box}{each}</object>" for each in more)
    )


def layer(*properties, ring=((20, 10), (60, 10), (60, 30), (20, 30), (20, 10)), crs=None, **more):
    shape = {"type": "Polygon", "coordinates": [np.array(ring).tolist()], **more}
    features = [{"type": "Feature", "geometry": shape, "properties": each} for each in properties]
    return {"type": "FeatureCollection", "features": features, "crs": crs and {"properties": {"name": crs}}}


def cvat(shapes):
    return f'<annotations><image name="a.png" width="80" height="40">{shapes}</image></annotations>'


def task(*annotations, image="a.png"):
    def annotation(each):
        size = {"original_width": 80, "original_height": 40}
        return each | {"result": [{"id": "r", **size, "value": value} for value in each["result"]]}

    return {"id": 1, "data": {"image": image}, "annotations": [*map(annotation, annotations)]}


def mask(value=255, ground=0):
    pixels = BLANK + np.uint8(ground)
    pixels[BOX.slices] = value
    return pixels


def compressed(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.array(Image.open(file))


RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50}
NOISE = np.random.default_rng(0).integers(0, 4, BLANK.shape, np.uint8)
ELLIPSE = {"x": 50, "y": 50, "radiusX": 12.5, "radiusY": 50, "rotation": 90, "ellipselabels": ["crack"]}
BONES = [20, 10, 2, 0, 0, 0, 60, 30, 1]
PARTS = [
    {"label": "crack", "group_id": 1, "points": points, "shape_type": "polygon" if points[1:] else "point"}
    for points in ([[20, 10], [30, 10], [30, 20]], [[50, 20], [60, 30], [50, 30]], [[25, 15]])
]
HOLED = "".join(
    f'<Annotation PartOfGroup="{group}"><Coordinates><Coordinate X="{20 + inset}" Y="{10 + inset}"/>'
    f'<Coordinate X="{60 + inset}" Y="30"/></Coordinates></Annotation>'
    for group, inset in (("_0", 0), ("_2", 5))
)
ONE_CRACK = {
    "images beside YOLO": {"a.txt": f"0 {ROW}", "a.jpg": NOISE * 60, "c.jpg": NOISE * 60, "c.txt": ""},
    "images beside COCO": {"all.json": coco({}), "a.jpg": NOISE * 60},
    "images beside masks": {"images/a.png": NOISE * 60, "masks/a.png": mask()},
    "the same in two formats": {"a.txt": f"0 {ROW}", "a.xml": voc("")},
    "an empty object": {"all.json": coco({}, {"bbox": [0, 0, 0, 0]}, {"bbox": [5, 5, 0, 0]}, {"bbox": None})},
    "COCO's other files": {"instances_val.json": coco({}), "person_keypoints_val.json": coco({}, {})},
    "COCO's list of images": {"instances_val.json": coco({}), "image_info_val.json": coco()},
    "a smaller copy": {"all.json": coco({"bbox": [10, 5, 20, 10]}, size=(20, 40))},
    "a cloud's prefix": {"3fa94c10__a.txt": f"0 {ROW}"},
    "a class that only the legend has": {"a.txt": f"0 {ROW}", "c.txt": f"1 {ROW}", "classes.txt": "Crack\nx"},
    "rows of nothing": {
        "b.csv": "file,x1,y1,x2,y2\na,20,10,60,30\nb,0,0,0,0\nc,,,,\nc,-1,-1,-1,-1\nc,nan,NA,,"
    },
    "a region of interest": {"a.geojson": layer({"objectType": "annotation"}, {"classification": "crack"})},
    "cells in a region of interest": {
        "a.geojson": layer({"objectType": "annotation"}, {"objectType": "cell"}),
        "c.geojson": layer({"objectType": "annotation"}),
    },
    "QuPath's hierarchy": {
        "a.json": layer({"objectType": "annotation", "childObjects": layer({"class": "crack"})["features"]})
    },
    "QuPath's derived class": {
        "a.json": layer({"objectType": "cell", "classification": {"names": ["Crack", "deep"]}}),
        "c.json": layer({"objectType": "cell", "classification": {"name": "sticker"}}),
    },
    "another plane of a stack": {
        "a.json": layer({"objectType": "annotation"}),
        "b.json": layer({"objectType": "annotation"}, plane={"c": -1, "z": 2, "t": 0}),
    },
    "Roboflow's VOC": {
        "a.xml": voc("", head="<source><database>roboflow.ai</database></source>", corners=(21, 11, 61, 31))
    },
    "labelme's VOC": {"a.xml": voc("", head="<database/>", corners=(20, 10, 60, 30))},
    "Roboflow's masks": {
        **{"a_png.rf.3fa9.jpg": NOISE * 60, "a_png.rf.3fa9_mask.png": mask(1)},
        "_classes.csv": "Pixel Value, Class\n0, background\n1, crack",
    },
    "Roboflow's dashes": {"a-_png.rf.3fa9.txt": f"0 {ROW}"},
    "Label Studio's first prefix": {f"{'3fa9' * 8}-a.txt": f"0 {ROW}"},
    "CamVid": {
        **{"default/c.png": mask(9), "defaultannot/a.png": mask(9)},
        "label_colors.txt": "0 0 0 Void\n9 9 9 crack",
    },
    "Datumaro's skeleton": {
        "default.json": {
            "categories": {"label": {"labels": [{"name": "crack"}]}},
            "items": [{"id": "a", "annotations": [{"type": "skeleton", "label_id": 0, "points": BONES}]}],
        }
    },
    "YOLO's row of zeros": {"a.txt": f"0 {ROW}", "b.txt": "1 0 0 0 0", "c.txt": "0 0 0 0 0"},
    "a corner and two sides": {
        "b.csv": "image_name,bbox_x,bbox_y,bbox_width,bbox_height\na,20,10,40,20\nc,#N/A,#N/A,#N/A,#N/A"
    },
    "specks of one value beside noisy masks": {"a.png": mask(250) + NOISE, "c.png": NOISE // 3},
    "QuPath's own classes": {
        "a.json": layer({"isLocked": True}),
        "b.json": layer({"isLocked": 0, "class": "Region*"}),
    },
    "CAMELYON's holes": {"a.xml": f"<ASAP_Annotations><Annotations>{HOLED}</Annotations></ASAP_Annotations>"},
    "CVAT's ellipse": {
        "all.xml": cvat('<ellipse label="crack" cx="40" cy="20" rx="10" ry="20" rotation="90"/>')
    },
    "CVAT's loose mask": {
        "all.xml": cvat('<mask rle="40, 800, 40" left="20" top="9" width="40" height="22"/>')
    },
    "Label Studio's ellipse": {"all.json": [task({"result": [ELLIPSE]})]},
    "a shape and its label apart": {
        "all.json": [task({"result": [RECTANGLE, RECTANGLE | {"labels": ["crack"]}]})]
    },
    "an empty label": {"all.json": [task({"result": [RECTANGLE | {"labels": [[]]}]})]},
    "two annotators": {
        "all.json": [task({"result": [RECTANGLE], "updated_at": "2"}, {"result": [], "updated_at": "1"})]
    },
    "labelme's groups": {"a.json": {"imagePath": "a.png", "shapes": PARTS}},
    "a renamed labelme file": {"x.json": {"imagePath": "a.png", "shapes": PARTS}},
    "VOC's parts": {"a.xml": voc(voc("").replace("annotation", "part"))},
    "masks once compressed": {"a.png": compressed(mask()), "c.png": NOISE},
    "another name for the background": {"a.png": mask(1), "class_names.txt": "ok\ncrack"},
    "a mask as a JPEG": {"a.jpg": mask()},
    "a nearly clean mask": {"a.png": mask() - (mask() > 0) * np.eye(40, 80, dtype=np.uint8)},
}


@pytest.mark.parametrize("kind", ONE_CRACK)
def test_only_the_object_becomes_a_box(read, kind):
    assert read(ONE_CRACK[kind]) == {"a": [(BOX, "crack")]}


def test_cvats_voc_has_its_brushes_only_in_its_masks(read):
    files = {"Annotations/a.xml": voc(""), "Annotations/b.xml": voc(), "SegmentationClass/b.png": mask(1)}
    found = read(files | {"labelmap.txt": "background:0,0,0::\ndent:128,0,0::"})
    assert found == {"a": [(BOX, "crack")], "b": [(BOX, "dent")]}


def test_a_circle_is_cut_at_the_edge_and_a_line_may_be_thin(read):
    shapes = [("circle", [[5, 20], [5, 30]]), ("line", [[30, 7], [50, 7]])]
    drawn = [{"label": "crack", "shape_type": kind, "points": points} for kind, points in shapes]
    found = read({"a.json": {"imagePath": "a.png", "shapes": drawn}})
    assert [box for box, _ in found["a"]] == [Box(10, 0, 20, 15), Box(7, 30, 1, 20)]


def test_a_triangle_on_the_edge_is_no_track(read):
    found = read({"a.txt": "0 0.25 0.25 0.75 0.25 0.5 1\n0 0.25 0.25 0.75 0.25 0.5 0.75"})
    assert [box for box, _ in found["a"]] == [Box(10, 20, 30, 40), BOX]


@pytest.mark.parametrize(
    "files",
    [
        {"all.json": coco({}, {"iscrowd": 1})},
        {"a.xml": voc("<difficult>0</difficult>", "<difficult>1</difficult>")},
        {"b.csv": "file,label,x1,y1,x2,y2,iscrowd\na,crack,20,10,60,30,0\na,crack,20,10,60,30,1"},
    ],
)
def test_a_crowd_or_a_difficult_object_is_a_region_to_ignore(read, files):
    assert read(files) == read(files, field="ignored") == {"a": [(BOX, "crack")]}


@pytest.mark.parametrize(
    ("files", "message", "classes"),
    [
        ({"a.png": mask(2, 1), "c.png": BLANK + 1}, "the values 1, 2,", "2"),
        ({"a.png": mask(255) + np.pad(BLANK[:5] + 254, [(0, 35), (0, 0)])}, "0, 254, 255,", "255"),
        ({"a.png": mask(2) + np.eye(40, 80, 70, np.uint8)}, "the values 0, 1, 2,", {2: "Crack"}),
        (
            {"a.png": mask(200) + NOISE + np.pad(BLANK[:5] + 100, [(0, 35), (0, 0)])},
            "the values 0, 1,",
            "128-255",
        ),
        (
            {"a.png": np.dstack([mask(), BLANK, 255 * np.eye(40, 80, 70, np.uint8)])},
            "#0000ff, #ff0000",
            "#FF0000",
        ),
        ({"a.txt": f"0 {ROW}\n1 {ROW}", "c.txt": f"1 {ROW}"}, "the names 0, 1,", "0=crack"),
        (
            {"a.txt": f"0 {ROW}\n1 {ROW}", "c.txt": f"1 {ROW}", "obj.names": "riss\nx"},
            "riss, x,",
            "riss=crack",
        ),
    ],
)
def test_an_open_meaning_is_refused_and_the_flag_settles_it(read, files, message, classes):
    with pytest.raises(UsageError, match=f"{message}.*--box-classes"):
        read(files)
    assert read(files, classes) == {"a": [(BOX, "crack")]}


def test_each_value_of_a_mask_may_be_an_object(read):
    halves = mask(1)
    halves[:, 40:] *= 2
    expected = {"a": [(Box(10, 20, 20, 20), "crack"), (Box(10, 40, 20, 20), "crack")]}
    assert read({"a.png": halves}, "all") == expected
    files = {"SegmentationClass/a.png": mask(1), "SegmentationObject/a.png": halves}
    assert read(files | {"labelmap.txt": "background:0,0,0::\ncrack:128,0,0::"}) == expected


LAUGHS = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'
HUGE_RUNS = {"bbox": None, "segmentation": {"size": [2**40, 2**40], "counts": [1, 2**79]}}
POSE = "0 0.5 0.5 0.2 0.2 0.45 0.5 0.55 0.5"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": LAUGHS}, "declares entities"),
        ({"a.xml": "\0".join(LAUGHS) + "\0"}, "NUL character|declares entities"),
        ({"a.xml": "<a>" * 10**5}, "limit of 64 levels"),
        ({"a.json": "[" * 10**5}, "limit of 64 levels"),
        ({"a.txt": f"0 {ROW}", "data.yaml": "names: " + "[" * 200}, "limit of 64 levels"),
        (
            {"a.txt": f"0 {ROW}", "data.yaml": "a: &a [x]\nnames: [" + "*a," * 200 + "]"},
            "limit of 100 aliases",
        ),
        ({"all.json": coco(HUGE_RUNS)}, "limit of 1,048,576 pixels"),
        ({"a.txt": f"2 {ROW}", "classes.txt": "crack"}, "class 2, which .*classes.txt does not name"),
        ({"a.png": mask(), "labelmap.txt": "x:0,0,0::\ncrack 9 9 9"}, "'crack 9 9 9' is not in its form"),
        ({"a.txt": "0 40 20 40 20"}, "fractions of the image's sides"),
        ({"a.txt": "Car 0.0 0 1.5 20 10 60 30"}, "Line 1 .* is not YOLO's"),
        ({"a.txt": POSE}, "polygons, or boxes with keypoints.*kpt_shape"),
        ({"all.json": coco({"bbox": [0.1, 0.1, 0.5, 0.5]})}, "look like fractions"),
        ({"a.txt": f"0 {ROW}", "classes.txt": "crack", "a.xml": voc("", "")}, "give different boxes"),
        ({"00000001-a.txt": f"0 {ROW}", "00000002-a.txt": "0 0.1 0.1 0.1 0.1"}, "give different boxes"),
        (
            {"a.txt": f"1 {ROW}", "classes.txt": "crack\nsticker"},
            r"only 1 shape.* not among the classes \(sticker",
        ),
        ({"all.json": coco({"iscrowd": 1})}, r"only 1 region\(s\) to ignore"),
        ({"all.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
        ({"a.json": {"objects": []}}, "no known format"),
        ({"a.geojson": layer({}, crs="OGC:CRS84")}, "longitude and latitude.* no place on a map"),
        ({"a.geojson": layer({}, ring=[(11.2, 30.5), (11.3, 30.5), (11.3, 30.6)])}, "no place on a map"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(read, files, message):
    with pytest.raises(UsageError, match=message):
        read(files)


@pytest.mark.parametrize("crs", [None, "OGC:CRS84", "EPSG:4326", "EPSG:25832", "EPSG:3857"])
@pytest.mark.parametrize("named", ["crack", {"name": "crack"}])
def test_a_layer_lands_by_a_world_file_whatever_its_properties(read, tmp_path, crs, named):
    system = pyproj.CRS("EPSG:32632")
    files = {"a.pgw": "2\n0\n0\n-2\n666201\n5374299\n", "a.prj": system.to_wkt("WKT1_GDAL")}
    lay(tmp_path / "data" / "crack", files)
    xs, ys = 666_200 + 2 * np.array([20, 60, 60, 20]), 5_374_300 - 2 * np.array([10, 10, 30, 30])
    ring = np.stack(pyproj.Transformer.from_crs(system, crs or 4326, always_xy=True).transform(xs, ys), -1)
    assert read({"a.geojson": layer({"classification": named}, ring=ring, crs=crs)}) == {
        "a": [(BOX, "crack")]
    }
    regions = np.array(nextlook.read_regions(tmp_path / "export/a.geojson", tmp_path / "data/crack/a.png"))
    assert abs(regions[:, :2].min(axis=0) - BOX[:2]).max() <= 2
    with pytest.raises(UsageError, match=r"outside its scene.* UTM zone 32N, EPSG:32632"):
        read({"a.geojson": layer({}, ring=ring * 1.001, crs=crs)})


@pytest.mark.parametrize("turn", range(5, 9))
def test_boxes_that_state_the_stored_size_turn_with_their_image(tmp_path, turn):
    pixels = BLANK.copy()
    pixels[2:9, 5:30] = 255
    (exif := Image.Exif())[0x0112] = turn
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    left, top, right, bottom = ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).getbbox()
    boxes = lay(tmp_path, {"all.json": coco({"bbox": [5, 2, 25, 7]})}) / "all.json"
    with pytest.warns(NextlookWarning, match="as stored"):
        (example,) = read_data(tmp_path / "a.png", labelling=Labelling(boxes))["all"]
    assert example.boxes == ((Box(top, left, bottom - top, right - left), "crack"),)


WHOLE_EXPORTS = {
    "Ultralytics": {
        **{"images/train/1.png": BLANK, "images/val/1.png": BLANK, "data.yaml": "names: [crack]"},
        **{"labels/train/1.txt": f"0 {ROW}", "labels/val/1.txt": "", "train.txt": "images/train/1.png"},
    },
    "Darknet": {
        **{
            "obj_train_data/1.png": BLANK,
            "obj_valid_data/1.png": BLANK,
            "obj.names": "crack",
            "obj.data": "",
        },
        **{
            "obj_train_data/1.txt": f"0 {ROW}",
            "obj_valid_data/1.txt": "",
            "train.txt": "data/obj_train_data/1.png",
        },
    },
    "Roboflow's COCO": {
        **{"train/a.png": BLANK, "train/_annotations.coco.json": coco({})},
        **{"valid/a.png": BLANK, "valid/_annotations.coco.json": coco(), "test/b.png": BLANK},
    },
    "Roboflow's table": {
        **{
            "train/a.png": BLANK,
            "train/_annotations.csv": "filename,class,x1,y1,x2,y2\na.png,crack,20,10,60,30",
        },
        **{"valid/b.png": BLANK, "valid/_annotations.csv": "filename,class,x1,y1,x2,y2\nb.png,,,,,"},
    },
    "labelme's previews": {
        **{"JPEGImages/a.png": BLANK, "JPEGImages/b.png": BLANK, "AnnotationsVisualization/a.png": BLANK},
        **{"Annotations/a.xml": voc(""), "ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"},
    },
    "CamVid": {
        **{"train/a.png": BLANK, "trainannot/a.png": mask(9), "val/b.png": BLANK, "valannot/b.png": BLANK},
        **{"label_colors.txt": "0 0 0 Void\n9 9 9 crack", "train.txt": "train/a.png trainannot/a.png"},
    },
    "VOC": {
        **{"JPEGImages/a.png": BLANK, "JPEGImages/b.png": BLANK, "SegmentationClass/a.png": mask()},
        **{"Annotations/a.xml": voc(""), "ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"},
    },
}


@pytest.mark.parametrize("tool", WHOLE_EXPORTS)
def test_an_unzipped_export_is_both_the_data_and_its_boxes(tmp_path, tool):
    splits = read_data(lay(tmp_path, WHOLE_EXPORTS[tool]), labelling=Labelling(tmp_path))
    found = {name: [each.boxes for each in some] for name, some in splits.items()}
    assert found == {"train": [((BOX, "crack"),)], "validation": [()]}


def test_without_labels_numbers_stay_apart_and_unknown_scenes_are_not_empty(tmp_path):
    def labels(boxes):
        splits = in_areas(read_data(data, labelling=Labelling(tmp_path / boxes)), Labelling())
        return {each.source.stem: each.names for each in splits["all"]}

    data = lay(tmp_path / "images", {f"{name}.png": BLANK for name in "abc"})
    tasks = [task({"result": [RECTANGLE]}), task({"result": [], "was_cancelled": True}, image="b.png")]
    crowd = {"coco/a.json": coco({}), "coco/b.json": coco({"iscrowd": 1}, file="b.png")}
    lay(tmp_path, {"yolo/a.txt": f"0 {ROW}", "yolo/b.txt": f"3 {ROW}", "tasks.json": tasks, **crowd})
    assert labels("yolo") == {"a": ["0"], "b": ["3"], "c": []}
    assert labels("tasks.json") == {"a": ["object"], "c": []}
    assert labels("coco") == {"a": ["crack"], "c": []}


def test_check_tells_how_it_read_the_boxes_and_draws_them(read, tmp_path):
    read({"a.txt": f"0 {ROW}\n1 {ROW}", "classes.txt": "crack\nsticker"})
    lay(tmp_path, {"data/crack/a.png": mask()})
    command = "check", tmp_path / "data", "--boxes", tmp_path / "export", "--plot"
    text = run(*command, tmp_path / "sheet.png").stdout
    assert "read as YOLO" in text
    assert "1 shape(s) whose names are not among the classes: sticker" in text
    sheet = np.array(Image.open(tmp_path / "sheet.png"))
    rows, columns = np.nonzero((sheet == (0, 224, 255)).all(axis=-1))
    assert sheet[rows.min() + 4 : rows.max() - 3, columns.min() + 4 : columns.max() - 3].min() > 200
    found = json.loads(
        run(*command, tmp_path / "sheet.png", "--json", "--box-classes", "sticker=dent").stdout
    )
    assert found["box_sizes"] == {
        name: {"count": 1, "height": [20] * 3, "width": [40] * 3} for name in ("crack", "dent")
    }
    with pytest.raises(UsageError, match="is inside the data"):
        nextlook.check(tmp_path / "data", boxes=tmp_path / "export", plot=tmp_path / "export" / "sheet.png")
