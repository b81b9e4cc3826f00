"""Fuzz nextlook's own parsers: each input must be read, or get a clear error, in bounded time and memory.

python tools/fuzz.py --seconds 60   # Linux. A finding is saved, and belongs in tests/test_fuzz.py.
"""

import argparse
import gzip
import io
import json
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyproj
import safetensors
import safetensors.torch
import tifffile
import zarr
from PIL import Image

import nextlook
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.listing import image_files
from nextlook.data.readers import read_data
from nextlook.model.tensors import serialised
from nextlook.recipe import read_config
from nextlook.scenes.images import open_scene
from nextlook.training.request import resolve

SECONDS, SPARE_BYTES = 5, 2 << 30
TOKENS = [
    *(
        b"",
        b"0",
        b"-1",
        b"1e999",
        b"1e300",
        b"NaN",
        b"null",
        b"true",
        b"[]",
        b"{}",
        b'""',
        b'"',
        b"9" * 30,
        b"9" * 5000,
    ),
    *(
        b"0.5",
        b",",
        b";",
        b"\n",
        b"\r",
        b"\0",
        b"\xff\xff\xff\xff",
        b"[" * 3000,
        b"../",
        b"/",
        b"x" * 300,
        b'"\\ud800"',
    ),
    *("²".encode(), b"[[]]", b"[[[]]]", b"65537"),
]

Target = tuple[Path, bytes, Callable[[Path], object]]  # where the input goes, a sound one, and its reader


VOC = """<annotation><filename>0.png</filename><size><height>12</height><width>16</width></size>
<object><name>a</name><difficult>0</difficult><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax>
</bndbox><attributes><attribute><name>rotation</name><value>30</value></attribute></attributes></object>
<object><name>a</name><polygon><pt><x>1</x><y>2</y></pt><pt><x>5</x><y>7</y></pt></polygon></object>
</annotation>"""
CVAT = """<annotations><image name="0.png" width="16" height="12" subset="train">
<box label="a" xtl="1" ytl="2" xbr="5" ybr="6" rotation="30"><attribute name="difficult">0</attribute></box>
<ellipse label="a" cx="5" cy="5" rx="2" ry="3"/><points label="a" points="1,2;3,4"/>
<polygon label="a" points="1,2;3,4;5,1"/><mask label="a" rle="1, 4, 1" left="2" top="3" width="3" height="2"/>
</image></annotations>"""
ASAP = """<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="a"><Coordinates>
<Coordinate X="1" Y="2"/><Coordinate X="5,5" Y="7"/></Coordinates></Annotation></Annotations>
</ASAP_Annotations>"""

PIXELS = np.random.default_rng(0).integers(1, 256, (32, 64, 3), dtype=np.uint8)
OME = """<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:1"><Image ID="Image:0">
<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="64" SizeY="32" SizeZ="1" SizeC="3" SizeT="1"
PhysicalSizeX="2" PhysicalSizeXUnit="nm"><Channel SamplesPerPixel="3"/><TiffData IFD="0" PlaneCount="1"/>
</Pixels></Image></OME>"""
LEICA = """<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="90000" sizeY="50000"><image><pixels><dimension sizeX="64" sizeY="32" r="0" ifd="0"/>
<dimension sizeX="32" sizeY="16" r="1" ifd="1"/></pixels>
<view sizeX="32000" sizeY="16000" offsetX="500" offsetY="500"/></image></collection></scn>"""
PHILIPS = """<DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject>
<Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute><Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE">
<Array><DataObject><Attribute Name="DICOM_PIXEL_SPACING">"0.001" "0.001"</Attribute></DataObject>
<DataObject><Attribute Name="DICOM_PIXEL_SPACING">"0.002" "0.002"</Attribute></DataObject></Array>
</Attribute></DataObject></Array></Attribute></DataObject>"""
APERIO = "Aperio Image Library\n64x32|AppMag = 20|MPP = 0.499"
VMS = """[Virtual Microscope Specimen]\nNoLayers=1\nNoJpegColumns=1\nNoJpegRows=1\nImageFile=part.jpg
MapFile=map.jpg\nPhysicalWidth=32000\nPhysicalHeight=16000\n"""
DICOM = b"DICM1.2.840.10008.5.1.4.1.1.77.1.6 \0\x0d\0UI\4\0" + b"1.2\0 \0\x0e\0UI\4\0" + b"1.3\0"
WORLD = "1\n0\n0\n-1\n500000\n12\n"
AUX = """<PAMDataset><SRS>EPSG:32631</SRS><GeoTransform>500000, 2, 0, 12, 0, -2</GeoTransform>
<PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand></PAMDataset>"""


def annotations(root: Path) -> dict[str, str]:
    """A sound file for each reader of boxes, by its path. Whatever else its folder needs is written."""
    for folder in ("yaml", "notes", "names", "labelmap", "colours", "indices"):
        (root / folder).mkdir()
    for folder in ("yaml", "notes", "names"):
        (root / folder / "0.txt").write_text("0 0.5 0.5 0.2 0.2" + " 0.5 0.5" * (folder == "yaml"))
    for folder in ("labelmap", "colours", "indices"):
        Image.fromarray(np.eye(12, 16, dtype=np.uint8)).save(root / folder / "0.png")
    (root / "data/b/1.pgw").write_text(WORLD)
    (root / "data/b/1.prj").write_text(pyproj.CRS("EPSG:32631").to_wkt("WKT1_GDAL"))
    return {
        **{name: json.dumps(content) for name, content in in_json().items()},
        "boxes.csv": "file,label,xmin,ymin,xmax,ymax,difficult\n0.png,a,1,2,5.5,6,0\n1.png,,,,,,\n",
        "points.csv": "file,x,y\n0.png,1,2\n0.png,5.5,6\n",
        "tasks.csv": 'image,id,label,annotator,annotation_id\n0.png,1,"[{""x"": 10, ""y"": 20}]",1,1\n',
        "yolo/0.txt": "0 0.5 0.5 0.2 0.2\n0 0.1 0.1 0.2 0.1 0.2 0.3\n0 0.5 0.5 0.2 0.2 0.9 7\n",
        "pose/0.txt": "0 0.5 0.5 0.2 0.2 0.5 0.5 2 0 0 0\n",
        "yaml/data.yaml": "kpt_shape: &shape [1, 2]\nagain: *shape\nnames:\n  0: a\n  1: 'b'\n",
        "names/obj.names": "a\nb\n",
        "labelmap/labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\na:1,1,1::\n",
        "colours/label_colors.txt": "0 0 0 background\n1 1 1 a\n",
        "indices/_classes.csv": "Pixel Value, Class\n0, background\n1, a\n",
        "0.xml": VOC,
        "cvat.xml": CVAT,
        "2.xml": ASAP,
    }


def in_json() -> dict[str, object]:
    runs = [{"size": [12, 16], "counts": counts} for counts in ([14, 3, 175], ">3_5")]
    shapes = [{"bbox": [1, 2, 3, 4], "attributes": {"rotation": 30}}, {"keypoints": [1, 2, 2], "iscrowd": 1}]
    shapes += [{"segmentation": each} for each in (*runs, [[1, 1, 9, 1, 9, 9]])]
    rings = [[[1, 1], [9, 1], [9, 9]], [[6, 3], [7, 3], [7, 4]]]
    polygon = {"type": "Polygon", "coordinates": rings}
    point = {"type": "MultiPoint", "coordinates": [[3.00005, 0.00005]]}
    values = [
        {"x": 10, "y": 20, "width": 30, "height": 40, "rotation": 30, "rectanglelabels": ["a"]},
        {"x": 50, "y": 50, "radiusX": 9, "radiusY": 9, "ellipselabels": ["a"]},
        {"points": rings[0], "polygonlabels": ["a"]},
        {"rle": [0, 0, 3, 0, 57, 27, 255, 2, 255, 255], "brushlabels": ["a"]},
    ]
    size = {"original_height": 12, "original_width": 16}
    result = [{**size, "value": each} for each in values]
    drawn = [
        {"label": "a", "points": rings[0][:2], "shape_type": kind} for kind in ("circle", "line", "mask")
    ]
    return {
        "coco.json": {
            "images": [{"id": 1, "file_name": "0.png", "height": 12, "width": 16}],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [{"image_id": 1, "category_id": 1, **each} for each in shapes],
        },
        "datumaro.json": {
            "categories": {"label": {"labels": [{"name": "a"}]}},
            "items": [{"id": "0", "annotations": [{"type": "bbox", "label_id": 0, "bbox": [1, 2, 3, 4]}]}],
        },
        "0.geojson": [
            {"type": "Feature", "geometry": polygon, "properties": {"classification": {"name": "a"}}}
        ],
        "1.geojson": {**point, "crs": {"type": "name", "properties": {"name": "OGC:CRS84"}}},
        "0.json": {"imagePath": "0.png", "imageHeight": 12, "imageWidth": 16, "shapes": drawn},
        "tasks.json": [{"id": 1, "data": {"image": "0.png"}, "annotations": [{"result": result}]}],
        "short.json": [{"id": 1, "image": "0.png", "annotation_id": 1, "label": [size | values[0]]}],
        "notes/notes.json": {"categories": [{"id": 0, "name": "a"}]},
    }


def as_tiff(*levels: np.ndarray, **options: object) -> bytes:
    with tifffile.TiffWriter(file := io.BytesIO()) as tiff:
        for number, pixels in enumerate(levels):
            tiff.write(pixels, tile=(16, 16), metadata=None, **({"subfiletype": 1} if number else options))
    return file.getvalue()


def look(path: Path) -> None:
    """At each scene in the file's folder."""
    for scene in map(open_scene, image_files(path.parent)):
        for level in range(2):
            scene.read(level, nextlook.Box(0, 0, 1, 1))
        assert scene.pixel_size is None or 0 < scene.pixel_size < np.inf


def look_as_described(path: Path, software: str) -> None:
    """In a sound TIFF, so that the damage reaches the description's parser."""
    text = path.read_bytes().replace(b"\0", b"")
    path.with_suffix(".tif").write_bytes(
        as_tiff(PIXELS, PIXELS[::2, ::2], description=text, software=software)
    )
    look(path)


def scenes(root: Path) -> dict[str, Target]:
    """What describes a scene, or lies beside it. Each has a folder of its own."""
    described = {"OME": OME, "Leica": LEICA, "Philips": PHILIPS, "Aperio": APERIO}
    beside = {
        "pgw/a.pgw": WORLD.encode(),
        "prj/a.prj": pyproj.CRS("EPSG:32631").to_wkt("WKT1_ESRI").encode(),
        "aux/a.tif.aux.xml": AUX.encode(),
        "msk/a.tif.msk": as_tiff(PIXELS[..., 0] // 128 * 255),
        "ovr/a.tif.ovr": as_tiff(PIXELS[::2, ::2]),
        "vms/a.vms": VMS.encode(),
    }
    for path in map(root.joinpath, beside):
        path.parent.mkdir()
        if ".tif." in path.name:
            path.with_name("a.tif").write_bytes(as_tiff(PIXELS))
        elif path.suffix != ".vms":
            Image.fromarray(PIXELS).save(path.with_suffix(".png"))
            path.with_suffix(".pgw").write_text(WORLD)
    for name, step in ("part", 1), ("map", 4):
        picture = Image.fromarray(PIXELS[::step, ::step])
        picture.save(root / f"vms/{name}.jpg", subsampling=0, restart_marker_blocks=1)
    axes = [{"name": name, "unit": "micrometer"} for name in "yxc"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 2, 1]}]}
    stated = {"multiscales": [{"axes": axes, "datasets": [level]}]}
    for name, version in ("zarr2/.zattrs", 2), ("zarr3/zarr.json", 3):
        attributes = stated if version == 2 else {"ome": stated}
        group = zarr.open_group((root / name).parent, mode="w", zarr_format=version, attributes=attributes)
        group.create_array("0", data=PIXELS)
        beside[name] = (root / name).read_bytes()
    return {
        **{name: (root / name, sound, look) for name, sound in beside.items()},
        **{
            name: (root / name / "a.txt", sound.encode(), partial(look_as_described, software=name))
            for name, sound in described.items()
        },
        "dicom": (root / "dicom/a.dcm", bytes(128) + DICOM, lambda path: [*image_files(path.parent)]),
    }


def targets(root: Path) -> dict[str, Target]:
    images = np.random.default_rng(0).integers(0, 256, (12, 12, 16), dtype=np.uint8)
    for number, image in enumerate(images[:4]):
        (folder := root / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    splits = read_data(root / "data")
    model = nextlook.train((images, [0, 1] * 6), epochs=1, steps=3, progress=False)
    episode = model.start(12, 16, seed=0, forbidden=[nextlook.Box(0, 0, 1, 1)])
    episode.observe(box := episode.next(), images[0][box.slices])
    episode.fail(episode.next())
    episode.save(saved := root / "sound.episode")
    glimpses = safetensors.torch.load_file(saved)
    with safetensors.safe_open(saved, "pt") as file:
        text = file.metadata()["nextlook episode"]
    (root / "idx").mkdir()
    (root / "idx" / "labels-idx1-ubyte").write_bytes(struct.pack(">2I2B", 0x801, 2, 0, 1))
    idx = struct.pack(">4I", 0x803, 2, 2, 3) + bytes(12)

    def boxes(path: Path) -> object:
        return with_boxes(splits, path if path.parent == root else path.parent)

    def resume(path: Path) -> None:
        episode = model.resume(path)
        while not episode.done:
            episode.observe(episode.next(), np.zeros(episode.shape, np.uint8), resample=True)

    def resume_from_text(path: Path) -> None:
        """With a right checksum, so that the damage reaches the parser."""
        path.write_bytes(serialised(glimpses, {"nextlook episode": path.read_text(errors="replace")}))
        resume(path)

    exports = annotations(root)
    texts: dict[str, tuple[str, Callable[[Path], object]]] = {
        "data/labels.csv": ("file,label,is_valid,patient\n0.png,a,0,p\n1,b,1,q\na/2.png,a,0,p\n", read_data),
        "data/onehot.csv": ("file;a;b\n0.png;1;0\n1.png;0;1\n2.png;1;0\n", read_data),
        "data/list.txt": ("a/0.png 0\nb/1.png 1\n", read_data),
        **{name: (sound, boxes) for name, sound in exports.items()},
        "forbid.geojson": (exports["0.geojson"], nextlook.read_regions),
        "map.geojson": (
            exports["1.geojson"],
            lambda path: nextlook.read_regions(path, root / "data/b/1.png"),
        ),
        "config.toml": (
            'method = "rbm"\nminutes = 2\nsize = [8, 9]\nkeep = ["alpha"]\n[settings]\nhidden = 4\n',
            configure,
        ),
        "config.json": (
            '{"method": "expac", "epochs": 2, "features": 4, "settings": {"flip": true}}',
            configure,
        ),
        "text.episode": (text, resume_from_text),
    }
    return {
        **{name: (root / name, sound.encode(), read) for name, (sound, read) in texts.items()},
        **scenes(root),
        "idx": (root / "idx" / "images-idx3-ubyte", idx, read_data),
        "idx.gz": (root / "idx" / "images-idx3-ubyte", gzip.compress(idx, mtime=0), read_data),
        "episode": (root / "bytes.episode", saved.read_bytes(), resume),
    }


def configure(path: Path) -> object:
    return resolve(read_config(path))


def mutated(content: bytes, draw: random.Random) -> bytes:
    for _ in range(draw.choice([1, 1, 2, 4])):
        values = list(re.finditer(rb'[\w.]+|"[^"]*"|\[[^][]*\]', content))
        start = draw.randrange(len(content) + 1)
        start, end = (
            draw.choice(values).span()
            if values and draw.random() < 0.7
            else (start, start + draw.choice([0, 1, 4, 999]))
        )
        content = (
            content[:start]
            + draw.choice([*TOKENS, draw.randbytes(1), content[start:end] * 2])
            + content[end:]
        )
    return content


def attempt(target: Target, content: bytes) -> None:
    """Raises only for a finding."""
    path, _, read = target
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    try:
        with warnings.catch_warnings(action="ignore", category=nextlook.NextlookWarning):
            read(path)
    except nextlook.UsageError:
        pass


class TooSlow(BaseException):
    """No reader may catch it."""


def interrupt(*_: object) -> None:
    raise TooSlow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"))
    given = parser.parse_args()
    root = Path(tempfile.mkdtemp())
    os.environ["NEXTLOOK_CACHE"] = str(root / "cache")
    found, draw, findings, count = targets(root), random.Random(given.seed), set(), 0
    most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (most, most))
    signal.signal(signal.SIGALRM, interrupt)
    deadline = time.monotonic() + given.seconds
    while time.monotonic() < deadline:
        name, count = draw.choice(list(found)), count + 1
        content = mutated(found[name][1], draw)
        signal.alarm(SECONDS)
        try:
            attempt(found[name], content)
        except (Exception, TooSlow) as error:
            frame = [
                each for each in traceback.extract_tb(error.__traceback__) if "nextlook" in each.filename
            ][-1:]
            if (key := (type(error), *(each.lineno for each in frame))) not in findings:
                findings.add(key)
                given.out.mkdir(parents=True, exist_ok=True)
                (path := given.out / f"{len(findings)}-{name.replace('/', '-')}").write_bytes(content)
                print(path, *frame, ascii(error)[:200])
        signal.alarm(0)
    shutil.rmtree(root)
    print(f"{count:,} inputs, {len(findings)} finding(s)")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
