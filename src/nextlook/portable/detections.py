"""Objects as the networks report them, and how several reports of one become one.

A *box* (..., 4) here is the row and column of a centre, a height and a width, in the scene's own pixels.
"""

import numpy as np

from nextlook.portable.units import Array

FILL = 0.75  # the most of a window's side that an object takes up at its own level

_SAME_OVERLAP = 0.5  # of the union, above which two boxes are one object
_PART = 0.7  # of the smaller box: with so much inside one of its class, it is a part of that object


def octaves(sides: Array, window: int) -> Array:
    """How often (...) objects of those heights and widths (..., 2) must be halved to suit a window."""
    size = np.maximum(np.sqrt(sides.prod(axis=-1)), 0.7 * sides.max(axis=-1))
    return np.log2(size.clip(min=1) / (FILL * window))


def level_for(octaves: Array, levels: tuple[int, ...]) -> Array:
    """Among `levels`, which rise by one."""
    return np.ceil(octaves).clip(levels[0], levels[-1]).astype(np.int64)


def decoded(outputs: Array, corner: Array, cell: int, level: int) -> tuple[Array, Array]:
    """Boxes (rows, columns, 4) and log-odds (rows, columns, classes), from a network's outputs for one read.

    `corner` is the read's, and `cell` the distance between its places, both in the level's pixels.
    """
    places = corner + cell * np.moveaxis(np.indices(outputs.shape[:2]), 0, -1)
    sides = 4 * cell * np.exp(outputs[..., -2:].clip(-4, 4))
    boxes = np.concatenate([places + 2 * cell * outputs[..., -4:-2], sides], axis=-1)
    return boxes * 2.0**level, outputs[..., :-4]


def corners(boxes: Array) -> tuple[Array, Array]:
    """The top left ones (..., 2), and the bottom right."""
    return boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2


def overlaps(box: Array, others: Array) -> tuple[Array, Array]:
    """A box's intersections (n,) with others (n, 4): over their unions, and over the smaller of each pair."""
    (start, end), (starts, ends) = corners(box), corners(others)
    shared = (np.minimum(end, ends) - np.maximum(start, starts)).clip(min=0).prod(axis=-1)
    area, areas = box[2:].prod(), others[:, 2:].prod(axis=-1)
    return shared / (area + areas - shared), shared / np.minimum(area, areas)


def merged(boxes: Array, scores: Array, classes: Array) -> tuple[Array, list[Array]]:
    """Each object's box (objects, 4) and its reports' indices, both from the best score.

    The best report takes those that are like it, and their boxes are averaged.
    """
    by_row, is_free = np.argsort(boxes[:, 0], kind="stable"), np.ones(len(boxes), bool)
    rows, means, groups = boxes[by_row, 0], [], []
    for best in np.argsort(-scores, kind="stable").tolist():
        if not is_free[best]:
            continue
        box = boxes[best]
        near = by_row[slice(*np.searchsorted(rows, [box[0] - 2 * box[2], box[0] + 2 * box[2]]))]
        near = near[is_free[near]]
        of_union, of_smaller = overlaps(box, boxes[near])
        is_same = (of_union > _SAME_OVERLAP) | ((of_smaller > _PART) & (classes[near] == classes[best]))
        group = np.append(best, near[is_same & (near != best)])
        is_free[group] = False
        weights = np.exp(scores[group] - scores[best])
        means.append(weights @ boxes[group] / weights.sum())
        groups.append(group)
    return np.array(means).reshape(-1, 4), groups
