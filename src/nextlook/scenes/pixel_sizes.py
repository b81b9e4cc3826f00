"""The width of a pixel in metres, as microscopes and scanners state it in a TIFF."""

import re
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import TiffFile

from nextlook.core.scene import Georeference
from nextlook.scenes.lengths import in_metres

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_MEASURED = 1e-5  # a coarser resolution is a printer's setting, such as 300 dpi


def pixel_size_of(tiff: TiffFile, page: Any, description: Element) -> float | None:
    """Of the picture that begins on that page."""
    for stated in (_ome, _aperio, _philips, _imagej, _microscope, _resolution, _leica):
        with suppress(Exception):  # the file is of another kind, or its metadata is damaged
            if size := stated(tiff, page, description):
                return size
    return None


def second_release_pixel_size(
    tiff: TiffFile, place: Georeference | None, description: Element
) -> float | None:
    """It took a map's units at face value, and the first series' size for all."""
    with suppress(Exception):
        if place is None or not (keys := tiff.geotiff_metadata):
            return _physical(description.findall("Image/Pixels[@PhysicalSizeX]")[0])
        unit = 0.3048 if keys.get("ProjLinearUnitsGeoKey") in (9002, 9003) else 1
        side = float(abs(np.linalg.det(np.array(place.matrix)[:, :2])) ** 0.5)
        return side * (111_320 if keys.get("GTModelTypeGeoKey") == 2 else unit)
    return None


def _ome(tiff: TiffFile, page: Any, description: Element) -> float | None:
    def is_on_page(data: Element) -> bool:
        file = data.find("UUID")
        is_here = (
            file is None or file.text == description.get("UUID") or file.get("FileName") == tiff.filename
        )
        return is_here and int(data.get("IFD", 0)) == page.index

    images = description.findall("Image/Pixels")
    own = [pixels for pixels in images if any(map(is_on_page, pixels.iter("TiffData")))]
    sizes = set(map(_physical, own[:1] or images))
    return sizes.pop() if len(sizes) == 1 else None


def _physical(pixels: Element) -> float | None:
    return in_metres(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm"))


def _aperio(tiff: TiffFile, page: Any, description: Element) -> float | None:
    stated = re.findall(r"\|\s*MPP\s*=([^|;]*)", tiff.pages.first.description)
    return in_metres(stated[-1].replace(",", "."), "um") if page.index == 0 else None


def _philips(tiff: TiffFile, page: Any, description: Element) -> float | None:
    """The spacing is of the rows, and then of the columns."""
    scan = description.findall("*/Array/DataObject[Attribute='WSI']")[0]
    spacing = "Attribute[@Name='DICOM_PIXEL_SPACING']"
    text = scan.findtext(spacing) or scan.findtext(f".//{spacing}", "")
    return in_metres(text.split()[1].strip('"'), "mm") if page.index == 0 else None


def _imagej(tiff: TiffFile, page: Any, description: Element) -> float | None:
    unit = re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), (tiff.imagej_metadata or {})["unit"])
    return None if unit == "inch" else in_metres(1 / page.keyframe.resolution[0], unit)


def _microscope(tiff: TiffFile, page: Any, description: Element) -> float | None:
    """Those that keep it in a tag of their own."""
    tags = page.keyframe.tags
    if tiff.is_lsm:
        return in_metres(tags["CZ_LSMINFO"].value["VoxelSizeX"], "m")
    if tiff.is_fei:
        return in_metres((tiff.fei_metadata or {})["Scan"]["PixelWidth"], "m")
    if tiff.is_sem:
        stated = tags["CZ_SEM"].value
        return in_metres(*(stated.get("ap_image_pixel_size") or stated["ap_pixel_size"])[1:])
    return in_metres(tags["MicroManagerMetadata"].value["PixelSizeUm"], "um")


def _resolution(tiff: TiffFile, page: Any, description: Element) -> float | None:
    pixels, length = page.keyframe.tags["XResolution"].value
    size = in_metres(length / pixels, _RESOLUTION_UNITS[page.keyframe.resolutionunit])
    return size if size and size < _COARSEST_MEASURED else None


def _leica(tiff: TiffFile, page: Any, description: Element) -> float | None:
    image = description.findall(f"collection/image/pixels/dimension[@ifd='{page.index}']/../..")[0]
    return in_metres(int(image.findall("view")[0].attrib["sizeX"]) / page.keyframe.imagewidth, "nm")
