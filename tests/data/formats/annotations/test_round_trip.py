"""The same objects, written as each tool writes them, read back as the same boxes."""

import csv
import json
import math
import re
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from nextlook import Box
from nextlook.data.columns import Labelling
from nextlook.data.readers import read_data

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

H, W = 60, 100
STEMS = ["plain", "two words", "v1.2", "ünï", "a&b (1)", "007", "with_mask", "deadbeef-x", "empty"]
NAMES = ["crack", "no", "bird's nest", "sticker"]  # the last is no class


class Thing(NamedTuple):
    name: str
    x: float  # of its centre
    y: float
    width: float
    height: float
    degrees: float

    @property
    def points(self):
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        offsets = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (self.width / 2, self.height / 2)
        return (offsets @ [[cos, sin], [-sin, cos]] + (self.x, self.y)).round(9)

    @property
    def box(self):
        (left, top), (right, bottom) = np.floor(self.points.min(axis=0)), np.ceil(self.points.max(axis=0))
        return Box(*map(int, (top, left, bottom - top, right - left)))

    @property
    def unturned(self):
        return self.x - self.width / 2, self.y - self.height / 2, self.width, self.height

    @property
    def index(self):
        return NAMES.index(self.name)

    @property
    def fractions(self):
        top, left, height, width = self.box
        return [(left + width / 2) / W, (top + height / 2) / H, width / W, height / H]


def things(draw, name):
    """In separate cells, and none so near a pixel's edge that two decimals would move it."""
    found = []
    for cell, own in enumerate([name, name, "sticker"]):
        while True:
            x, y = 16 + 33 * cell + int(draw.integers(-2, 3)), int(draw.integers(15, H - 15))
            degrees = draw.choice([0, 90, round(draw.uniform(0, 360), 1)]).item()
            thing = Thing(own, x, y, *(2 * draw.integers(2, 9, 2)).tolist(), degrees)
            if degrees in (0, 90) or abs(thing.points - thing.points.round()).min() > 0.03:
                break
        found.append(thing)
    return found


@pytest.fixture(scope="module", params=range(3))
def world(request, tmp_path_factory):
    root, draw, scenes = tmp_path_factory.mktemp("data"), np.random.default_rng(request.param), {}
    for number, stem in enumerate(STEMS):
        name = "ok" if stem == "empty" else NAMES[number % 3]
        (exif := Image.Exif())[0x0112] = turn = int(draw.integers(1, 9))
        (root / name).mkdir(exist_ok=True)
        Image.new("L", (H, W) if turn > 4 else (W, H), number).save(root / name / f"{stem}.jpg", exif=exif)
        scenes[stem] = [] if stem == "empty" else things(draw, name)
    return root, scenes


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def painted(some, colour, dtype=np.uint8, channels=()):
    pixels = np.zeros((H, W, *channels), dtype)
    for each in some:
        pixels[each.box.slices] = colour(each)
    return pixels


def coco(shape):
    def write(root, scenes):
        for part, stems in (("train", STEMS[:5]), ("valid", STEMS[5:])):
            content = {
                "images": [
                    {"id": at, "file_name": f"{s}.jpg", "height": H, "width": W} for at, s in enumerate(stems)
                ],
                "categories": [{"id": at + 1, "name": name} for at, name in enumerate(NAMES)],
                "annotations": [
                    {"image_id": at, "category_id": each.index + 1, **shape(each)}
                    for at, stem in enumerate(stems)
                    for each in scenes[stem]
                ],
            }
            put(root / part / "_annotations.coco.json", content)

    return write


def run_lengths(thing):
    packed = coco_masks.encode(np.asfortranarray(painted([thing], lambda _: 1)))
    return {"size": packed["size"], "counts": packed["counts"].decode()}


def yolo(row, legend, renamed=lambda stem: stem):
    def write(root, scenes):
        for stem, some in scenes.items():
            lines = (" ".join(f"{value:g}" for value in (each.index, *row(each))) for each in some)
            put(root / "labels" / "train" / f"{renamed(stem)}.txt", "\r\n".join(lines))
        put(root / "train.txt", "\n".join(f"data/images/train/{stem}.jpg" for stem in scenes))
        put(root / "README.roboflow.txt", "9 images\n")
        put(root / legend[0], legend[1])

    return write


def polygon(thing):
    return [*(thing.points / (W, H)).flat]


def keypoints(thing, *visibility):
    return [*thing.fractions, *(value for x, y in thing.points / (W, H) for value in (x, y, *visibility))]


def uploaded(stem):
    return "3fa94c10-" + re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))


def voc(root, scenes, by_cvat=False):
    for stem, some in scenes.items():
        text = (
            f"<annotation><filename>stale.jpg</filename><size><width>{W}</width><height>{H}</height></size>"
        )
        for each in some:
            top, left, height, width = each.box
            ends, more = (left + 1, top + 1, left + width, top + height), ""
            if by_cvat:
                left, top, width, height = each.unturned
                ends = left, top, left + width, top + height
                more = f"<name>rotation</name><value>{each.degrees}</value>"
                more = f"<attributes><attribute>{more}</attribute></attributes>"
            box = "".join(
                f"<{tag}>{end}</{tag}>"
                for tag, end in zip(("xmin", "ymin", "xmax", "ymax"), ends, strict=True)
            )
            text += f"<object><name>{escape(each.name)}</name><bndbox>{box}</bndbox>{more}</object>"
        put(root / "Annotations" / f"{stem}.xml", text + "</annotation>")
    put(root / "ImageSets" / "Main" / "crack_train.txt", "plain 1\n")


def cvat(shape):
    def write(root, scenes):
        images = (
            f'<image name={quoteattr(stem + ".jpg")} width="{W}" height="{H}"><tag label="crack"/>'
            + "".join(f"<{shape(each)[0]} label={quoteattr(each.name)} {shape(each)[1]}/>" for each in some)
            + "</image>"
            for stem, some in scenes.items()
        )
        put(root / "annotations.xml", f"<annotations><version>1.1</version>{''.join(images)}</annotations>")

    return write


def cvat_box(thing):
    left, top, width, height = thing.unturned
    return (
        "box",
        f'xtl="{left}" ytl="{top}" xbr="{left + width}" ybr="{top + height}" rotation="{thing.degrees}"',
    )


def cvat_mask(thing):
    top, left, height, width = thing.box
    return "mask", f'rle="0, {height * width}" left="{left}" top="{top}" width="{width}" height="{height}"'


def datumaro(root, scenes):
    def shape(each):
        return {
            "type": "bbox",
            "label_id": each.index,
            "bbox": each.unturned,
            "attributes": {"rotation": each.degrees},
        }

    items = [{"id": stem, "annotations": [*map(shape, some)]} for stem, some in scenes.items()]
    labels = {"label": {"labels": [{"name": name} for name in NAMES]}}
    put(root / "annotations" / "default.json", {"categories": labels, "items": items})


def studio_rectangle(thing):
    (x, y), sides = (
        thing.points[0] / (W, H) * 100,
        {"width": thing.width / W * 100, "height": thing.height / H * 100},
    )
    return {"x": x, "y": y, **sides, "rotation": thing.degrees, "rectanglelabels": [thing.name]}


def studio_brush(thing):
    values, bits = (
        painted([thing], lambda _: 255, channels=[4]).ravel(),
        f"{4 * H * W:032b}00111" + "1111" * 4,
    )
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        bits += f"100{len(run) - 1:016b}{run[0]:08b}"
    return {"rle": np.packbits([*map(int, bits)]).tolist(), "brushlabels": [thing.name]}


def label_studio(value, form="full"):
    def write(root, scenes):
        size, tasks, records = {"original_width": W, "original_height": H}, [], []
        for number, (stem, some) in enumerate(scenes.items()):
            result = [{"id": f"r{at}", **size, "value": value(each)} for at, each in enumerate(some)]
            wrong = [{**size, "value": studio_rectangle(Thing("crack", 9, 9, 4, 4, 0))}]
            data = {"image": f"/data/upload/1/{quote(uploaded(stem))}.jpg"}
            given = [{"result": result}, {"result": wrong, "was_cancelled": True}]
            tasks.append(
                {"id": number, "data": data, "annotations": given, "predictions": [{"result": wrong}]}
            )
            regions = [size | value(each) for each in some]
            records.append({**data, "id": number, "label": regions, "annotator": 1, "annotation_id": number})
        if form != "csv":
            return put(root / "project-1.json", tasks if form == "full" else records)
        with (root / "project-1.csv").open("w", newline="") as file:
            (writer := csv.DictWriter(file, records[0])).writeheader()
            writer.writerows(each | {"label": json.dumps(each["label"])} for each in records)

    return write


def labelme(kind, points):
    def write(root, scenes):
        for stem, some in scenes.items():
            shapes = [{"label": each.name, "shape_type": kind, "points": points(each)} for each in some]
            put(
                root / f"{stem}.json",
                {"shapes": shapes, "imagePath": f"..\\{stem}.jpg", "imageHeight": H, "imageWidth": W},
            )

    return write


def backwards(thing, less=0):
    top, left, height, width = thing.box
    return [[left + width - less, top + height - less], [left, top]]


def geojson(properties):
    def write(root, scenes):
        for stem, some in scenes.items():
            features = [
                {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [each.points.tolist()]}}
                | {"properties": properties(each.name)}
                for each in some
            ]
            put(root / f"{stem}.geojson", {"type": "FeatureCollection", "features": features})

    return write


def asap(root, scenes):
    for stem, some in scenes.items():
        shapes = (
            f'<Annotation Type="Polygon" PartOfGroup={quoteattr(each.name)}><Coordinates>'
            + "".join(f'<Coordinate X="{x}" Y="{y}"/>'.replace(".", ",") for x, y in each.points)
            + "</Coordinates></Annotation>"
            for each in some
        )
        put(
            root / f"{stem}.xml",
            f"<ASAP_Annotations><Annotations>{''.join(shapes)}</Annotations></ASAP_Annotations>",
        )


def masks(mode, legend):
    def write(root, scenes):
        colours = [(0, 0, 0), (250, 50, 83), (128, 128, 128), (0, 0, 9), (61, 245, 61)]
        (root / "SegmentationClass").mkdir()
        for stem, some in scenes.items():
            mask = Image.fromarray(painted(some, lambda each: each.index + 1))
            if mode != "L":
                mask.putpalette(np.ravel(colours).tolist())
            mask.convert(mode).save(root / "SegmentationClass" / f"{stem}.png")
        rows = enumerate(zip(["background", *NAMES], colours, strict=True))
        put(root / legend[0], "\n".join(legend[1].format(*rgb, at=at, name=name) for at, (name, rgb) in rows))

    return write


def table(root, scenes):
    with (root / "_annotations.csv").open("w", newline="", encoding="utf-8") as file:
        (writer := csv.writer(file, delimiter=";")).writerow(
            ["Filename", "Class", "Top", "Left", "Height", "Width"]
        )
        for stem, some in scenes.items():
            writer.writerows(
                [[f"{stem}.jpg", each.name.upper(), *each.box] for each in some] or [[f"{stem}.jpg"]]
            )


LISTED = "data.yaml", "names: [crack, no, bird's nest, sticker]"
NUMBERED = "dataset.yml", "names:\n" + "".join(f"  {at}: {name}\n" for at, name in [*enumerate(NAMES)][::-1])
NOTES = "notes.json", {"categories": [{"id": at, "name": name} for at, name in enumerate(NAMES)]}
LABEL_MAP = "labelmap.txt", "{name}:{0},{1},{2}::"
WRITERS = {
    "COCO, turned": coco(lambda each: {"bbox": each.unturned, "attributes": {"rotation": each.degrees}}),
    "COCO, polygons": coco(lambda each: {"segmentation": [each.points.ravel().tolist()], "bbox": []}),
    "COCO, brushed in CVAT": coco(
        lambda each: {"segmentation": run_lengths(each), "iscrowd": 1, "attributes": {"occluded": False}}
    ),
    "Datumaro": datumaro,
    "YOLO": yolo(lambda each: each.fractions, LISTED),
    "YOLO, Darknet": yolo(lambda each: each.fractions, ("obj.names", "\n".join(NAMES))),
    "YOLO, Label Studio": yolo(lambda each: each.fractions, NOTES, uploaded),
    "YOLO, Roboflow": yolo(lambda each: each.fractions, LISTED, lambda stem: f"{stem}_jpg.rf.{'0a' * 16}"),
    "YOLO, confidences": yolo(lambda each: [*each.fractions, 0.87], NUMBERED),
    "YOLO, tracks": yolo(lambda each: [*each.fractions, each.index + 1], NUMBERED),
    "YOLO, confidences and tracks": yolo(lambda each: [*each.fractions, 0.87, 1], NUMBERED),
    "YOLO, turned": yolo(polygon, NUMBERED),
    "YOLO, triangles and more": yolo(lambda each: polygon(each) + polygon(each)[: 2 * each.index], LISTED),
    "YOLO, polygons with confidences": yolo(lambda each: [*polygon(each), 0.87], LISTED),
    "YOLO, polygons with tracks": yolo(lambda each: [*polygon(each), 0.87, each.index + 1], LISTED),
    "YOLO, poses": yolo(keypoints, ("data.yaml", LISTED[1] + "\nkpt_shape: [4, 2]")),
    "YOLO, unstated poses": yolo(keypoints, NOTES),
    "YOLO, unstated poses with visibility": yolo(lambda each: keypoints(each, 2), NOTES),
    "Pascal VOC": voc,
    "Pascal VOC, by CVAT": lambda root, scenes: voc(root, scenes, by_cvat=True),
    "CVAT for images": cvat(cvat_box),
    "CVAT for images, masks": cvat(cvat_mask),
    "CVAT for images, lines": cvat(
        lambda each: ("polyline", 'points="{}"'.format(";".join(f"{x:.2f},{y:.2f}" for x, y in each.points)))
    ),
    "Label Studio": label_studio(studio_rectangle),
    "Label Studio, short": label_studio(studio_rectangle, "short"),
    "Label Studio, table": label_studio(studio_rectangle, "csv"),
    "Label Studio, brushed": label_studio(studio_brush),
    "Label Studio, polygons": label_studio(
        lambda each: {"points": (each.points / (W, H) * 100).tolist(), "polygonlabels": [each.name]}
    ),
    "labelme": labelme("rectangle", backwards),
    "labelme, masks": labelme("mask", lambda each: backwards(each, 1)),
    "labelme, polygons": labelme("polygon", lambda each: each.points.tolist()),
    "QuPath": geojson(lambda name: {"objectType": "annotation", "classification": {"name": name}}),
    "GeoJSON": geojson(lambda name: {"id": 1, "Species": name}),
    "ASAP": asap,
    "masks with a label map, colours": masks("RGB", LABEL_MAP),
    "masks with a label map, palette": masks("P", ("label_colors.txt", "{0} {1} {2} {name}")),
    "masks with a label map, indices": masks("L", LABEL_MAP),
    "masks with a label map, Roboflow": masks("L", ("_classes.csv", "{at}, {name}")),
    "masks with a label map, labelme": masks("P", ("class_names.txt", "{name}")),
    "table": table,
}


@pytest.mark.parametrize("form", WRITERS)
def test_an_export_gives_the_objects_that_were_drawn(world, tmp_path, form):
    root, scenes = world
    WRITERS[form](tmp_path, scenes)
    splits = read_data(root, labelling=Labelling(tmp_path))
    assert {each.source.stem: sorted(each.boxes) for each in splits["all"]} == {
        stem: sorted((each.box, each.name) for each in some if each.name != "sticker")
        for stem, some in scenes.items()
    }
    assert splits.box_format == form.partition(",")[0]
    assert ["sticker"] in [[name.lower() for name in each.examples] for each in splits.left_out]
