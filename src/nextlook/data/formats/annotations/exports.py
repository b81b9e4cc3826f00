"""Recognise an export by its own marks, and read all of it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nextlook.data.dataset import split_name
from nextlook.data.formats import tables
from nextlook.data.formats.annotations import coco, geojson, label_studio, labelme, xml_formats, yolo
from nextlook.data.formats.annotations.documents import faults_named, json_of, text_of, xml_of
from nextlook.data.formats.annotations.drawings import Drawing
from nextlook.data.formats.annotations.masks import LABEL_MAPS, read_masks
from nextlook.data.formats.annotations.matching import without_ending
from nextlook.data.formats.annotations.reading import OTHER_FILES, Reading
from nextlook.data.formats.annotations.table import FORM, is_table_of_boxes, read_table
from nextlook.data.formats.folders import is_mask_folder, is_no_class
from nextlook.data.listing import is_image_file, visible_entries
from nextlook.errors import UsageError, listed

FORMS = (
    "an export in the format of COCO, YOLO, Pascal VOC, CVAT, Label Studio, labelme, QuPath, ASAP or "
    f"GeoJSON, a folder of masks, or a CSV file of {FORM}"
)

Format = tuple[str, Callable[[Any], bool], Callable[[Any, Path, Reading], Iterator[Drawing]]]

_IN_JSON: tuple[Format, ...] = (
    (coco.COCO, coco.is_coco, coco.read_coco),
    (coco.DATUMARO, coco.is_datumaro, coco.read_datumaro),
    (labelme.LABELME, labelme.is_labelme, labelme.read_labelme),
    (label_studio.LABEL_STUDIO, label_studio.is_label_studio, label_studio.read_label_studio),
    (geojson.GEOJSON, geojson.is_geojson, geojson.read_geojson),
)
_IN_XML: tuple[Format, ...] = (
    (xml_formats.VOC, xml_formats.is_voc, xml_formats.read_voc),
    (xml_formats.CVAT, xml_formats.is_cvat, xml_formats.read_cvat),
    (xml_formats.ASAP, xml_formats.is_asap, xml_formats.read_asap),
)
_DOCUMENTS = {".json": (json_of, _IN_JSON), ".geojson": (json_of, _IN_JSON), ".xml": (xml_of, _IN_XML)}
_LEGENDS = (*yolo.CLASS_LISTS, "notes.json", *LABEL_MAPS)
_CLASS_MASKS = re.compile(r"SegmentationClass(PNG)?|.{3,}annot")


def drawings_in(reading: Reading) -> list[Drawing]:
    """Pictures count as masks only where nothing else has shapes, since exports hold their images too."""
    path, suffix = reading.path, reading.path.suffix.lower()
    if suffix in (".zip", ".gz", ".tar", ".tgz") and path.is_file():
        raise UsageError(f"{path} is an archive. Unpack it, and give its folder as --boxes.")
    if is_image_file(path):
        return read_masks([path], reading)
    is_folder = path.is_dir() or suffix in (*yolo.YAML, ".data") or path.name in _LEGENDS
    if not (is_folder or suffix in _DOCUMENTS or (suffix == ".txt" and yolo.is_yolo(text_of(path)))):
        return [*read_table(path, reading)]
    root = path if path.is_dir() else path.parent
    if root.name == "SegmentationObject" and root.with_name("SegmentationClass").is_dir():
        root = root.with_name("SegmentationClass")  # whose colours are the label map's
    drawings, pictures, texts, unknown = list[Drawing](), list[Path](), dict[Path, str](), list[Path]()
    for file in _files_below(root) if is_folder else [path]:
        if is_image_file(file):
            pictures += [] if file.absolute() in reading.matcher.files else [file]
        elif file.suffix.lower() == ".txt":
            texts |= _if_yolo(file, reading)
        elif (found := _recognised(file, reading)) is not None:
            drawings += found
        elif file.suffix.lower() in (*_DOCUMENTS, *tables.SUFFIXES) and file.name not in _LEGENDS:
            unknown.append(file)
            reading.leave_out(OTHER_FILES, file)
    drawings += yolo.read_yolo(texts, reading) if texts else []
    geojson.leave_out_containers(drawings, reading)
    if any(each.outlines for each in drawings):  # CVAT's VOC has boxes in its XML, and brushes in its masks
        boxless = {
            each.source.stem for each in drawings if each.format == xml_formats.VOC and not each.outlines
        }
        drawings += read_masks([each for each in _by_class(pictures, root) if each.stem in boxless], reading)
    elif masks := _by_class(pictures, root) or _masks_among(pictures, root, bool(drawings)):
        drawings = read_masks(masks, reading)
    if unknown and not drawings:
        raise UsageError(f"{listed(unknown, 2)}: that is no known format of boxes. Give {FORMS}.")
    return drawings


def _files_below(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) not in ancestors:
        for entry in visible_entries(folder):
            if entry.is_dir() and not is_image_file(entry):
                yield from _files_below(entry, ancestors | {real})
            elif entry.is_file() and not entry.name.lower().endswith(".aux.xml"):  # which is GDAL's
                yield entry


def _recognised(file: Path, reading: Reading) -> list[Drawing] | None:
    if file.suffix.lower() in tables.SUFFIXES:
        return [*read_table(file, reading)] if is_table_of_boxes(file) else None
    if file.suffix.lower() in _DOCUMENTS:
        parse, formats = _DOCUMENTS[file.suffix.lower()]
        content = parse(file)
        for name, fits, read in formats:
            with faults_named(file, name):
                if fits(content):
                    return [*read(content, file, reading)]
    return None


def _if_yolo(file: Path, reading: Reading) -> dict[Path, str]:
    """Any other text is a list of classes or of a split's images, or a note."""
    if "ImageSets" not in file.parts[-3:]:
        text = text_of(file)
        is_list = file.name.lower() in _LEGENDS or split_name(file.stem)
        if yolo.is_yolo(text) or (not is_list and reading.matcher.names_an_image(file)):
            return {file: text}
    if (split := split_name(file.stem)) and file.parent.name not in ("Action", "Layout"):
        reading.lists.setdefault(split, []).extend(filter(None, map(str.strip, text_of(file).splitlines())))
    elif file.name.lower() not in _LEGENDS:
        reading.leave_out(OTHER_FILES, file)
    return {}


def _by_class(pictures: list[Path], root: Path) -> list[Path]:
    """The masks of VOC's layout, or of CamVid's."""
    return [each for each in pictures if any(map(_CLASS_MASKS.fullmatch, (root.name, *_folders(each, root))))]


def _folders(file: Path, root: Path) -> tuple[str, ...]:
    return file.relative_to(root).parts[:-1]


def _masks_among(pictures: list[Path], root: Path, must_say_so: bool) -> list[Path]:
    """If some are named as masks are, the rest are copies of the images."""
    marked = [
        each
        for each in pictures
        if without_ending(each.stem) != each.stem or any(map(is_mask_folder, _folders(each, root)))
    ]
    if must_say_so:
        return marked
    stems = {without_ending(each.stem) for each in marked}
    others = [
        each
        for each in pictures
        if each.stem not in stems and not any(map(is_no_class, _folders(each, root)))
    ]
    return sorted({*marked, *others}) or pictures
