"""The XML that describes a TIFF, checked before any reader expands it."""

import math
from contextlib import suppress
from io import TextIOWrapper
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from tifffile import TiffFile

from nextlook.errors import UnreadableImageError
from nextlook.scenes.limits import MAX_METADATA, MAX_PARTS
from nextlook.scenes.markup import parse_xml


def description_of(tiff: TiffFile, path: Path | None) -> Element:
    """That of OME, Leica or Philips, without namespaces. It is empty if there is none, or it is damaged."""
    first = tiff.pages.first
    if not (first.is_ome or first.is_scn or first.software.startswith("Philips")):
        return Element("")
    root = _parsed(first.description)
    if (pointer := root.find("BinaryOnly")) is not None and path:  # another file describes the whole set
        with suppress(OSError, ValueError, KeyError):
            whole = _parsed(_text_of(path.resolve().parent / Path(pointer.attrib["MetadataFile"]).name))
            whole.set("UUID", root.get("UUID", ""))
            return whole
    _check_planes(root)
    return root


def _text_of(path: Path) -> str:
    with path.open("rb") as file:
        if path.suffix.lower() == ".ome":
            return TextIOWrapper(file, encoding="utf-8-sig").read(MAX_METADATA + 1)
        return TiffFile(file).pages.first.description


def _parsed(text: str) -> Element:
    if len(text) > MAX_METADATA or text.count("<") > MAX_PARTS:
        raise _refusal(f"it is over the limit of {MAX_METADATA >> 20} MB or {MAX_PARTS:,} tags")
    try:
        return parse_xml(text)
    except ParseError:
        return Element("")
    except ValueError as error:
        raise _refusal(str(error)) from None


def _check_planes(root: Element) -> None:
    """tifffile makes a list as long as the count that is stated."""

    def counts(element: Element, *names: str) -> list[int]:
        return [abs(int(element.get(name, 0))) for name in names]

    planes = [math.prod(counts(each, "SizeZ", "SizeC", "SizeT")) for each in root.iter("Pixels")]
    planes += [max(counts(each, "NumPlanes", "PlaneCount")) for each in root.iter("TiffData")]
    for pixels in root.iter("pixels"):  # Leica's
        planes.append(
            len(pixels) * math.prod(1 + max([0, *(counts(at, n)[0] for at in pixels)]) for n in "cz")
        )
    if sum(planes) > MAX_PARTS:
        raise _refusal(f"it states more planes than the limit of {MAX_PARTS:,}")


def _refusal(fault: str) -> UnreadableImageError:
    return UnreadableImageError(
        f"Cannot read the file's description: {fault}. Save it again as a plain TIFF."
    )
