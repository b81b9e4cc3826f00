"""Masks: pictures whose connected regions are the objects, with or without a map from values to classes."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.data.formats.annotations.documents import faults_named, lines_of
from nextlook.data.formats.annotations.drawings import Corners, Drawing, Name, Outline
from nextlook.data.formats.annotations.reading import Reading
from nextlook.errors import UsageError, listed
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene

MASKS = "masks"
MOST_REGIONS = 10_000  # of one mask
NO_CLASS = "mask value(s) that nothing names"

# CVAT's and Datumaro's, CamVid's two, Roboflow's, and labelme's two.
LABEL_MAPS = {
    "labelmap.txt": r"(?P<name>[^:]+):(?P<colour>[\d, ]*)(:.*)?",
    "label_colors.txt": r"(?P<colour>\d+\s+\d+\s+\d+)\s+(?P<name>.+)",
    "class_dict.csv": r"(?P<name>[^,]+),(?P<colour>\s*\d+,\s*\d+,\s*\d+)",
    "_classes.csv": r"(?P<index>\d+),\s*(?P<name>.+)",
    "class_names.txt": r"(?P<name>.+)",
    "label_names.txt": r"(?P<name>.+)",
}
_BACKGROUNDS = ("background", "_background_", "__background__", "void", "unlabeled", "unlabelled")
_COLOUR = 1 << 24  # is added to a colour's code, which tells it from an index
_FEWEST_SOFT, _MOST_COLOURS = 5, 32
_NOISE = 32  # of 255

Codes = NDArray[Any]  # (height, width): each pixel's value, or the code of its colour. Black is 0.
LabelMap = dict[int, str]  # by code


def mask_of(path: Path) -> NDArray[np.bool_]:
    """Where it is drawn on a transparent ground, or else not zero. The noise of a JPEG does not count."""
    codes = _codes(path)
    return _brightness(codes) > _brightness(codes).max() / 2 if _is_lossy(path) else codes != 0


def regions_in(mask: NDArray[np.bool_], top: int = 0, left: int = 0) -> list[Corners]:
    from scipy import ndimage

    regions, count = ndimage.label(mask, np.ones((3, 3)))
    if count > MOST_REGIONS:
        raise ValueError(f"it has over {MOST_REGIONS:,} regions")
    return [
        (top + rows.start, left + columns.start, top + rows.stop, left + columns.stop)
        for rows, columns in ndimage.find_objects(regions)
    ]


def read_masks(paths: list[Path], reading: Reading) -> list[Drawing]:
    map_in, drawings, faint, has_soft = cache(_label_map_in), list[Drawing](), dict[Drawing, Codes](), False
    for path in paths:
        drawings.append(drawing := Drawing(MASKS, path, item="Region"))
        if path != reading.path and not reading.matcher.names_an_image(path):
            continue
        names = next(filter(None, map(map_in, reading.folders_above(path))), None)
        codes = _codes(path, as_colours=max(names or [0]) >= _COLOUR)
        drawing.size, values = codes.shape, _values(codes)
        if not (names or reading.asked) and _is_faint(codes, values):
            faint[drawing] = values
        with faults_named(path, "a mask"):
            if names or reading.asked:
                reading.declared.update((names or {}).values())
                drawing.format = "masks with a label map" if names else MASKS
                regions = _named_regions(codes, values, names, path, reading)
            elif len(values) == 1 + bool(values[-1]) and not values[0]:
                regions = [(None, each) for each in regions_in(codes != 0)]
            elif (mask := _softly_drawn(codes, values, path)) is not None:
                regions, has_soft = [(None, each) for each in regions_in(mask)], True
            elif drawing in faint:
                regions = []
            else:
                raise _ambiguous(path, values)
        drawing.outlines = [Outline(number, *each) for number, each in enumerate(regions, start=1)]
    for drawing, values in faint.items():
        if has_soft:  # beside noisy masks, those are blank ones
            drawing.outlines = []
        elif not drawing.outlines:
            raise _ambiguous(drawing.source, values)
    return drawings


def _ambiguous(path: Path, values: Codes) -> UsageError:
    last = _text(values[-1])
    if len(values) == 1:
        return UsageError(
            f"{path} has no pixel that is 0, only {last}. If that is an object, give --box-classes {last}. "
            "Or else name the value that is."
        )
    return UsageError(
        f"{path} has the values {listed(map(_text, values[:1000]), 12)}, and nothing says which are objects. "
        f"Name those, as in --box-classes '{last}' or '{last}=CLASS'. A range such as 128-255 counts as one "
        "value, and 'all' takes each but 0."
    )


def _codes(path: Path, as_colours: bool = False) -> Codes:
    """A palette gives its indices, unless its colours are wanted."""
    decoding = Decoding(keep=("alpha",) if as_colours else ("alpha", "indices"))
    try:
        if (values := open_scene(path, decoding).read()).dtype.kind == "f":  # as a file with nodata is
            stored = decoding.model_copy(update={"as_first_release": True, "as_second_release": True})
            values = np.where(np.isnan(values[..., :1]), 0, np.nan_to_num(open_scene(path, stored).read()))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    alpha = None
    if values.shape[2] in (2, 4):
        values, alpha = values[..., :-1], None if values[..., -1].all() else values[..., -1]
    if values.shape[2] == 3 and values.dtype == np.uint8 and (values != values[..., :1]).any():
        codes = values.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
        codes[codes > 0] += _COLOUR
    else:
        codes = values.max(axis=-1)
    if alpha is None:
        return codes
    solid = _values(codes[alpha == alpha.max()])
    if not (as_colours or 1 < len(solid) <= _MOST_COLOURS):  # one colour, or a piece cut from a photograph
        return np.where(alpha > 0, np.uint8(255), np.uint8(0))
    return np.where(alpha > 0, np.where(codes == 0, np.int32(_COLOUR), codes), 0)


def _values(codes: Codes) -> Codes:
    """In order. Only the start of each run needs sorting."""
    row = codes.ravel()
    return np.unique(np.append(row[1:][row[1:] != row[:-1]], row[:1]))


def _brightness(codes: Codes) -> Codes:
    if codes.dtype.kind == "f" or codes.max() < _COLOUR:
        return codes
    return np.maximum.reduce([codes >> shift & 255 for shift in (16, 8, 0)])


def _flat(codes: Codes) -> NDArray[np.bool_]:
    """Where a pixel has the value of its four neighbours."""
    wide = np.pad(codes, 1, "edge")
    neighbours = wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]
    return np.logical_and.reduce([codes == each for each in neighbours])


def _is_faint(codes: Codes, values: Codes) -> bool:
    """Whether it holds only dark specks."""
    return len(values) > 1 and _brightness(values).max() < _NOISE and _flat(codes)[codes != 0].mean() < 0.25


def _softly_drawn(codes: Codes, values: Codes, path: Path) -> NDArray[np.bool_] | None:
    """A mask of two levels, if compression or resizing explains the rest: no other value fills an area."""
    from scipy import ndimage

    levels, is_lossy = _brightness(codes).astype(np.float32), _is_lossy(path)
    top, few = levels.max(), not is_lossy and len(values) < _FEWEST_SOFT
    is_bright = top >= 2 * _NOISE or (codes.dtype.kind == "f" and 0.5 <= top <= 1)
    if not is_bright or levels.min() > top / 4 or (few and levels[levels > 0].min() < 0.97 * top):
        return None
    is_flat, is_top, is_above = _flat(codes), levels >= 0.75 * top, levels > top / 4
    if few and len(_values(codes[is_flat & is_top])) > 1:
        return None
    is_between = (is_above if is_lossy else levels > 0) & ~is_top
    solid = _values(codes[is_top & (is_flat | few)])
    channels = [solid >> shift & 255 for shift in (16, 8, 0)] if values[-1] >= _COLOUR else [solid]
    is_one_colour = not len(solid) or max(map(np.ptp, channels)) <= (0.25 if is_lossy else 0.05) * top
    is_two_level = is_one_colour and is_top.sum() >= (0.25 if is_lossy else 0.5) * is_above.sum()
    is_filled = is_flat & is_between
    has_areas = is_filled.sum() > 0.25 * is_between.sum() or (is_filled & is_above).sum() > 8
    has_areas |= ndimage.binary_erosion(is_above & ~is_top, iterations=2).sum() > 8
    return levels > top / 2 if is_two_level and not has_areas else None


def _named_regions(
    codes: Codes, values: Codes, names: LabelMap | None, path: Path, reading: Reading
) -> list[tuple[Name, Corners]]:
    from scipy import ndimage

    if len(values) > MOST_REGIONS:
        raise ValueError(f"it has over {MOST_REGIONS:,} values")
    meant = [
        (_named(value, names) if names else None) or _asked_for(value, reading.asked) for value in values
    ]
    if not values[0] and meant[0] not in reading.asked:  # the background, whatever it is called
        meant[0] = None
    for value, name in zip(values, meant, strict=True):
        if name is None and value:
            reading.leave_out(NO_CLASS, _text(value))
    kept = [name for name in dict.fromkeys(meant) if name and name.casefold() not in _BACKGROUNDS]
    numbers = {name: number for number, name in enumerate(kept, start=1)}
    classes = np.array([numbers.get(name or "", 0) for name in meant], np.int32)[values.searchsorted(codes)]
    # VOC's second mask tells objects apart that touch, and joins the pieces of one.
    above = next((each for each in path.parents if each.name == "SegmentationClass"), None)
    twin = above.with_name("SegmentationObject") / path.relative_to(above) if above else path
    objects = _codes(twin) if twin != path and twin.is_file() else None
    found: list[tuple[Name, Corners]] = []
    for name, (rows, columns) in zip(kept, ndimage.find_objects(classes), strict=True):
        own = classes[rows, columns] == numbers[name]
        if objects is not None and objects.shape == codes.shape and objects[rows, columns][own].all():
            ranks = (_values(objects).searchsorted(objects[rows, columns]) + 1) * own
            for ys, xs in filter(None, ndimage.find_objects(ranks)):
                top, left = rows.start, columns.start
                found.append((name, (top + ys.start, left + xs.start, top + ys.stop, left + xs.stop)))
        else:
            found += [(name, each) for each in regions_in(own, rows.start, columns.start)]
        if len(found) > MOST_REGIONS:
            raise ValueError(f"it has over {MOST_REGIONS:,} regions")
    return found


def _named(value: Any, names: LabelMap) -> str | None:
    """A grey pixel is a colour if the map has that one, or else an index."""
    grey = _COLOUR + 0x010101 * int(value) if value < 256 else None
    if grey == _COLOUR and max(names) >= _COLOUR:  # black, which need not be listed
        return names.get(_COLOUR)
    return names.get(grey or value) or names.get(value)


def _asked_for(value: Any, asked: dict[str, str]) -> str | None:
    for name in asked:
        if name.lower() == _text(value):
            return name
        if (ends := re.fullmatch(r"([\d.]+)-([\d.]+)", name)) and (
            float(ends[1]) <= _brightness(np.array(value)) <= float(ends[2])
        ):
            return name
    return _text(value) if value and "all" in asked else None


def _text(value: Any) -> str:
    is_colour = np.issubdtype(type(value), np.integer) and _COLOUR <= value < 2 * _COLOUR
    return f"#{value - _COLOUR:06x}" if is_colour else f"{float(value):.10g}"


def _is_lossy(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _label_map_in(folder: Path) -> LabelMap | None:
    for file, form in LABEL_MAPS.items():
        if not (path := folder / file).is_file():
            continue
        names: LabelMap = {}
        with faults_named(path, "a label map"):
            lines = [line for line in lines_of(path) if not line.startswith("#")]
            lines = lines[1:] if path.suffix == ".csv" and not re.search(r"\d", "".join(lines[:1])) else lines
            for index, line in enumerate(lines):
                if not (found := re.fullmatch(form, line)):
                    raise ValueError(f"'{line}' is not in its form")
                facts = found.groupdict()
                names[int(facts.get("index", index))] = name = facts["name"].strip()
                if colour := re.findall(r"\d+", facts.get("colour", "")):
                    red, green, blue = bytes(map(int, colour))
                    names[_COLOUR + (red << 16 | green << 8 | blue)] = name
        if not names:
            raise UsageError(f"{path} names no class. Export it again, or move it away.")
        return names
    return None
