"""The scanners whose TIFF is not a plain pyramid, by the marks that OpenSlide knows them by."""

from typing import Any
from xml.etree.ElementTree import Element

from tifffile import TiffFile, TiffPageSeries

_ONE_SCAN = ("svs", "ndpi", "philips", "qpi")
_XMP, _ARGOS, _FOCAL_PLANE = 700, 65000, 65424  # TIFF tags


def needs_stitching(tiff: TiffFile, description: Element) -> bool:
    """Trestle's and Ventana's tiles overlap, and Leica and Argos lay their regions out on a slide."""
    first, regions = tiff.pages.first, leica_regions(description)
    settings = {
        (
            each.findtext(".//illuminationSource"),
            each.findtext(".//objective"),
            len(each.findall(".//dimension")),
        )
        for each in regions
    }
    return (
        (first.software.startswith("MedScan") and first.is_tiled)
        or (
            "<iScan" in str(first.tags.valueof(_XMP, ""))
            and any(each.aspage().is_tiled for each in tiff.pages)
        )
        or "<Argos.Scan.Metadata" in str(first.tags.valueof(_ARGOS, ""))
        or (len(regions) > 1 and len(settings) == 1 and settings.pop()[0] == "brightfield")
    )


def scans_among(pictures: list[TiffPageSeries], tiff: TiffFile, description: Element) -> list[TiffPageSeries]:
    """Less a slide's label, and the photographs of it."""
    first = tiff.pages.first
    maker = str(first.tags.valueof("Make", first.software))
    if pictures[0].kind in _ONE_SCAN or (first.is_tiled and maker.startswith(("Philips", "Huron"))):
        return [max(pictures, key=lambda each: each.keyframe.size * each.keyframe.is_tiled)]
    pages = {
        int(each.attrib["ifd"]) for region in leica_regions(description) for each in region.iter("dimension")
    }
    return [each for each in pictures if each.keyframe.index in pages] or pictures


def leica_regions(description: Element) -> list[Element]:
    """The photograph of the slide is the image whose view is all of it."""
    return [
        image
        for slide in description.findall("collection")
        for image in slide.findall("image")
        if (view := image.find("view")) is None
        or [view.get(name) for name in ("offsetX", "offsetY", "sizeX", "sizeY")]
        != ["0", "0", slide.get("sizeX"), slide.get("sizeY")]
    ]


def plane_in_focus(series: TiffPageSeries) -> Any:
    """Hamamatsu numbers a stack's planes from that one. Of any other stack, it is the first."""
    planes: Any = series if series.kind == "ndpi" else ()
    return next((page for page in planes if page.aspage().tags.valueof(_FOCAL_PLANE) == 0), series[0])


def is_padded(tiff: TiffFile, finest: tuple[int, int], size: tuple[int, int]) -> bool:
    """Philips fills its levels up to whole tiles or beyond, and tifffile cannot trim them all."""
    halves = {(finest[0] >> times, finest[1] >> times) for times in range(max(finest).bit_length())}
    return tiff.pages.first.software.startswith("Philips") and size not in halves
