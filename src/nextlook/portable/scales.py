"""A scene of another pixel size than a model's, and how it is read at the model's."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nextlook.errors import UnreadableImageError
from nextlook.portable.units import Array

ALIKE_SCALES = 1.25  # the greatest ratio of two pixel sizes that passes for one magnification

_MOST_RESCALED = 64  # times; beyond that, the stated size is more likely to be wrong
_RESAMPLED_SIDE = 256  # pixels that are resampled at a time, which keeps the weights small


class Magnification(NamedTuple):
    factor: float = 1.0  # that brings the scene to the model's pixel size
    departs: bool = False  # no factor would
    held: str | None = None  # why the model must not judge it
    remark: str | None = None  # in place of that, if the model has no record of its training's range


def magnification_of(own: float | None, model: Any, is_stretched: bool) -> Magnification:
    """`own` is the metres across a pixel as the model would see it. `model` is its `ModelConfig`.

    A canvas that `is_stretched` over a scene of any size undoes any rescaling.
    """
    if not own or (factor := factor_between(own, model.pixel_size)) == 1:
        return Magnification()
    both = f"at {length_in_words(own)} a pixel, and learned at {length_in_words(model.pixel_size)}"
    if is_stretched:
        words = f"the model sees it {both}. Give a scene that covers as much as the training images did"
        if not (span := model.pixel_range):
            return Magnification(departs=True, remark=words)
        is_known = span[0] / ALIKE_SCALES <= own <= span[1] * ALIKE_SCALES
        return Magnification(departs=True, held=None if is_known else words)
    if not 1 / _MOST_RESCALED <= factor <= _MOST_RESCALED:
        raise UnreadableImageError(
            f"The model would see it {both}. Check its pixel size, which is in metres."
        )
    return Magnification(factor)


def length_in_words(metres: float) -> str:
    return f"{metres * 1e6:.3g} µm" if metres < 1e-3 else f"{metres:.3g} m"


def factor_between(own: float | None, wanted: float | None) -> float:
    """That which brings one pixel size to another. It is 1 if either is unknown, or they are alike."""
    factor = own / wanted if own and wanted else 1.0
    return 1.0 if 1 / ALIKE_SCALES <= factor <= ALIKE_SCALES else factor


def scaled_size(size: Sequence[int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def reach_of(factor: float, level: int) -> int:
    """The pixels of a rescaled scene beyond its box that a read at that level, or a finer, may depend on."""
    return 2**level // 2 + math.ceil(factor)


def source_level(own: Sequence[int], size: Sequence[int], level: int) -> int:
    """That of the scene itself which has two to four pixels for each one here, or as many as there are."""
    return max(0, math.floor(math.log2(min(own[0] / size[0], own[1] / size[1]))) + level - 1)


def rescaled_read(
    resampled: Callable[[int, tuple[int, int, int, int], Array, Array], Array],
    own: Sequence[int],
    size: Sequence[int],
    level: int,
    box: Sequence[int],
) -> Array:
    """A box of one level of a scene whose `own` height and width are brought to `size`.

    `resampled` reads a box of a level of the scene itself, and applies weights to its rows and its columns.
    """
    steps, source = (own[0] / size[0], own[1] / size[1]), source_level(own, size, level)

    def along(axis: int) -> list[tuple[int, Array]]:
        side, step, end = (
            own[axis] / 2**source,
            steps[axis] * 2 ** (level - source),
            box[axis] + box[axis + 2],
        )
        starts = range(box[axis], end, _RESAMPLED_SIDE)
        return [_scale_weights(side, step, start, min(_RESAMPLED_SIDE, end - start)) for start in starts]

    across = along(1)
    blocks = [
        resampled(source, (top, left, rows.shape[1], columns.shape[1]), rows, columns)
        for (top, rows), (left, columns) in product(along(0), across)
    ]
    return np.vstack([np.hstack(blocks[at : at + len(across)]) for at in range(0, len(blocks), len(across))])


def _scale_weights(side: float, step: float, start: int, count: int) -> tuple[int, Array]:
    """The first source pixel that `count` pixels from `start` need, and their weights (count, needed)."""
    edges = (np.arange(start, start + count + 1) * step).clip(max=side)
    lows, highs = edges[:-1], edges[1:]
    if step < 1:  # the mean over one source pixel's width is linear interpolation
        lows, highs = (lows + highs - 1) / 2, (lows + highs + 1) / 2
    first, stop = max(0, math.floor(lows[0])), math.ceil(min(highs[-1], side))
    cells = np.arange(first, stop)
    weights = (np.minimum(highs[:, None], cells + 1) - np.maximum(lows[:, None], cells)).clip(min=0)
    return first, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
