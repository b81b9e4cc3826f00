"""How well a model finds objects: its curves, and close-ups of its worst misses and false finds."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.scene import Scene
from nextlook.core.space import Ints
from nextlook.plots.panels import add_legend, chance, picture_of, shortened
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.resample import in_type

_TRUE, _FOUND = "#00e0ff", "#ff7f0e"
_COLUMNS = 8
_NARROWEST, _SHARPEST = 64, 256  # a close-up's side, in the scene's pixels and in its own


class Shown(NamedTuple):
    """A miss or a false find, with its scene's true boxes and counted finds (boxes, 4)."""

    image: str
    label: str
    probability: float
    box: Box
    picture: NDArray[np.float32]
    window: Box  # that the picture shows
    truths: Ints
    finds: Ints


class Findings(NamedTuple):
    curves: Mapping[str, tuple[Any, Any, float]]  # each class's recalls, precisions and AP
    recall_by_pixels: Sequence[Sequence[float]]
    misses: Sequence[Shown]
    false_finds: Sequence[Shown]


def close_up(scene: Scene, box: Box) -> tuple[NDArray[np.float32], Box]:
    """A small picture of a box and its surroundings, and where that lies."""
    side = max(_NARROWEST, 5 * max(box[2:]) // 2)
    level = (side // (2 * _SHARPEST)).bit_length()
    size = np.array(scene.size_at(level))
    sides = size.clip(max=side >> level)
    corner = ((np.add(box[:2], np.floor_divide(box[2:], 2)) >> level) - sides // 2).clip(0, size - sides)
    pixels = in_type(scene.read(level, Box(*corner.tolist(), *sides.tolist())), scene.dtype)
    return picture_of(ArrayScene(pixels), _SHARPEST), Box(*(np.append(corner, sides) << level).tolist())


def draw_findings(figure: SubFigure, findings: Findings) -> None:
    curves, *rows = figure.subfigures(3, height_ratios=(2.4, 1, 1), squeeze=False)[:, 0]
    precise, spent = curves.subplots(1, 2, subplot_kw={"ylim": (-0.02, 1.02)})
    lines, names = [], []
    for name, (recall, precision, area) in findings.curves.items():
        lines += precise.step(np.append(0, recall), np.append(precision[:1].sum(), precision), linewidth=1.3)
        names.append(f"{shortened(name, 20)}: AP {area:.3f}")
    precise.set(
        xlim=(-0.02, 1.02), xlabel="Recall", ylabel="Precision", title="Finds, at an overlap of a half"
    )
    add_legend(precise, lines, names, loc="lower left", fontsize=8)
    spent.plot(*np.reshape(findings.recall_by_pixels, (-1, 2)).T, "o-", markersize=3, linewidth=1.3)
    spent.set(xlim=(0, None), xlabel="Pixels read", ylabel="Recall", title="Recall as the search goes on")
    spent.xaxis.set_major_formatter(PercentFormatter(1))
    kinds = {"misses": findings.misses, "false finds": findings.false_finds}
    for row, (kind, slips) in zip(rows, kinds.items(), strict=True):
        title = f"The worst {kind}. True boxes are blue, and finds orange." if slips else f"No {kind}."
        row.suptitle(title, fontsize=10)
        for column, axes in enumerate(row.subplots(1, _COLUMNS)):
            axes.set_axis_off()
            if column < len(slips):
                _draw_slip(axes, slips[column])


def _draw_slip(axes: Axes, shown: Shown) -> None:
    start, end = np.array(shown.window[:2]), np.add(shown.window[:2], shown.window[2:])
    axes.imshow(shown.picture, extent=(start[1], end[1], end[0], start[0]))
    for boxes, colour in ((shown.truths, _TRUE), (shown.finds, _FOUND)):
        for box in boxes[((boxes[:, :2] < end) & (boxes[:, :2] + boxes[:, 2:] > start)).all(axis=1)]:
            width = 1.8 if tuple(box) == shown.box else 0.6
            axes.add_patch(Rectangle((box[1], box[0]), box[3], box[2], fill=False, ec=colour, lw=width))
    axes.set(xlim=(start[1], end[1]), ylim=(end[0], start[0]))
    name = shortened(PurePath(shown.image).name, 18)
    title = f"{shortened(shown.label, 12)} {chance(shown.probability)}\n{name}"
    axes.set_title(title, fontsize=7, parse_math=False)
