"""A sheet of boxed crops, on which a wrong reading of the boxes shows at a glance."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nextlook.core.boxes import Box
from nextlook.core.scene import Scene
from nextlook.core.task import sorted_classes
from nextlook.data.dataset import Example, evenly_spaced
from nextlook.errors import UnreadableImageError, printable
from nextlook.portable.units import white_of

_COLUMNS, _MOST_ROWS = 8, 24
_SIDE, _GAP, _LINE = 144, 8, 18  # pixels of a crop, between two, and of a line of text
_NARROWEST = 48  # pixels of the scene in a crop
_BOXED, _NEIGHBOUR, _IGNORED = "#00e0ff", "#ffffff", "#ff7f0e"

Boxed = tuple[Example, Box]


def sheet_of(examples: Sequence[Example]) -> bytes:
    """A PNG with a row for each class, from its smallest box to its largest."""
    from matplotlib import get_data_path

    by_class: dict[str, list[Boxed]] = {}
    for example in examples:
        for box, name in example.boxes:
            by_class.setdefault(name, []).append((example, box))
    names = sorted_classes(by_class)
    rows = [(name, by_class[name], _BOXED) for name in names[:_MOST_ROWS]]
    if ignored := [(example, box) for example in examples for box, _ in example.ignored]:
        rows.append(("Regions to ignore", ignored, _IGNORED))
    step, tall = _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    sheet = Image.new("RGB", (_COLUMNS * step + _GAP, len(rows) * tall + _GAP + _LINE), "white")
    draw, font = (
        ImageDraw.Draw(sheet),
        ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12),
    )
    for row, (name, boxes, colour) in enumerate(rows):
        top, boxes = _GAP + row * tall, sorted(boxes, key=lambda each: each[1].height * each[1].width)
        draw.text((_GAP, top), f"{printable(name)[:80]}: {len(boxes):,}", "black", font)
        picks = [*evenly_spaced(len(boxes) - 1, _COLUMNS - 1), len(boxes) - 1]
        for column, (example, box) in enumerate(map(boxes.__getitem__, picks)):
            with suppress(UnreadableImageError):  # which is among the problems
                sheet.paste(_crop(example, box, colour), (_GAP + column * step, top + _LINE))
            caption = f"{box.height}×{box.width} {printable(Path(example.source).name)}"
            caption = caption if len(caption) <= 21 else caption[:20] + "…"
            draw.text((_GAP + column * step, top + _LINE + _SIDE + 1), caption, "#555555", font)
    note = "From each class's smallest box to its largest, as height×width. Other boxes nearby are white."
    note += f" {len(names) - _MOST_ROWS:,} more classes are not shown." * (len(names) > _MOST_ROWS)
    draw.text((_GAP, sheet.height - _LINE), note, "#555555", font)
    sheet.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def _crop(example: Example, box: Box, colour: str) -> Image.Image:
    scene, side = example.open(), max(_NARROWEST, 2 * max(box[2:]))
    level = (side // (2 * _SIDE)).bit_length()
    size = np.array(scene.size_at(level))
    sides = size.clip(max=side >> level)
    corner = ((np.add(box[:2], np.floor_divide(box[2:], 2)) >> level) - sides // 2).clip(0, size - sides)
    scale = _SIDE / sides.max()
    height, width = (sides * scale).round().clip(min=1).astype(int).tolist()
    picture = _picture(scene, level, Box(*corner.tolist(), *sides.tolist())).resize((width, height))
    others = np.array([each for each, _ in example.boxes]).reshape(-1, 4)
    others = others[(abs(others[:, :2] - box[:2]) < side).all(axis=1)]
    draw = ImageDraw.Draw(picture)
    for each, ink, thickness in (*((each, _NEIGHBOUR, 1) for each in others), (np.array(box), colour, 2)):
        top, left, bottom, right = (
            (np.stack([each[:2], each[:2] + each[2:]]) / 2**level - corner) * scale
        ).flat
        draw.rectangle(
            (left - thickness, top - thickness, right + thickness - 1, bottom + thickness - 1),
            None,
            ink,
            thickness,
        )
    return picture


def _picture(scene: Scene, level: int, box: Box) -> Image.Image:
    """Anything but 8 bits is stretched to show."""
    pixels = np.nan_to_num(scene.read(level, box).astype(np.float32))
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=-1)
    if white_of(scene.dtype) != 255:
        pixels = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    return Image.fromarray(pixels.astype(np.uint8))
