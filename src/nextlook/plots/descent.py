"""An episode in a pyramid: the scene, the gain at each level, each patch as it was read, and the evidence."""

import math
from typing import cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from nextlook.core.boxes import box_centres
from nextlook.core.pyramid import Pyramid
from nextlook.core.trace import Trace
from nextlook.plots.notebook import draw_beliefs
from nextlook.plots.panels import (
    CHOSEN,
    UNSEEN_COLOUR,
    Explained,
    draw_patch,
    shortened,
    show_picture,
    verdict_of,
)

_EVIDENCE = "#e8177d"
_WIDTH, _TOP, _ROW = 12.0, 4.3, 1.45  # inches
_COLUMNS = 11
_LEAST_MARK = 0.02  # of the scene's longer side, so that a tiny box can be seen


def descent_size(explained: Explained) -> tuple[float, float]:
    """The width and height, in inches."""
    top, rows = _extent(explained)
    return _WIDTH, top + rows * _ROW


def _extent(explained: Explained) -> tuple[float, int]:
    """The height of the upper panels, and the rows of patches."""
    panels = len(cast(Pyramid, explained.space).levels) + 1
    return _TOP * min(1, 4 / panels + 0.1), math.ceil((explained.trace.steps - 1) / _COLUMNS)


def draw_descent(figure: SubFigure, explained: Explained) -> None:
    trace, pyramid, (top, rows) = explained.trace, cast(Pyramid, explained.space), _extent(explained)
    share = f"{100 * trace.pixels_read[-1]:.2g}% of the pixels"
    verdict = verdict_of(trace) + f" from {share}" * (not trace.held)
    figure.suptitle(
        f"{shortened(explained.name, 50)}: {verdict}",
        weight="bold",
        fontsize=11,
        x=0.005,
        ha="left",
        parse_math=False,
    )
    above, below = figure.subfigures(2, 1, height_ratios=(top - 0.3, rows * _ROW), squeeze=False)[:, 0]
    scene, *maps, belief = above.subplots(1, len(pyramid.levels) + 1, squeeze=False)[0]
    _draw_scene(scene, explained)
    for depth, axes in enumerate(maps):
        _draw_gain(axes, explained, pyramid, depth)
    draw_beliefs(belief, trace, inside=True)
    belief.set_box_aspect(1)
    _draw_patches(below, explained, pyramid, rows)


def _scale(level: int) -> str:
    return f"1/{2**level}" if level else "full resolution"


def _draw_scene(axes: Axes, explained: Explained) -> None:
    trace, least = explained.trace, _LEAST_MARK * max(explained.trace.size)
    show_picture(axes, explained.picture, trace)
    axes.set_title(f"The scene, {trace.size[0]:,}×{trace.size[1]:,}", fontsize=9)
    axes.set_xlabel("Reads in orange, evidence in pink", fontsize=8)
    evidence = trace.evidence
    for number, box in sorted(enumerate(trace.boxes[1:], start=2), key=lambda each: each[1] in evidence):
        (y, x), height, width = box_centres(box), max(box.height, least), max(box.width, least)
        colour, weight = (_EVIDENCE, 2) if box in evidence else (CHOSEN, 0.8)
        axes.add_patch(
            Rectangle((x - width / 2, y - height / 2), width, height, fill=False, ec=colour, lw=weight)
        )
        if box in evidence:
            label = {"fc": colour, "lw": 0, "pad": 1}
            axes.annotate(
                str(number),
                (x + width / 2, y),
                (3, 0),
                textcoords="offset points",
                va="center",
                fontsize=7,
                color="white",
                bbox=label,
            )


def _draw_gain(axes: Axes, explained: Explained, pyramid: Pyramid, depth: int) -> None:
    """The map that one read at this depth offered: the overview, or the patch that led to the most gain."""
    trace, level = explained.trace, pyramid.levels[depth]
    axes.set(xticks=[], yticks=[])
    # The map of a read is part of the next step's scores.
    offers = {
        step: _offer(trace, pyramid, depth, step)
        for step in range(trace.steps - 1)
        if trace.positions[step, 0] == level
    }
    if not (
        maps := {step: each for step, each in offers.items() if each is not None and np.isfinite(each).any()}
    ):
        axes.set_title(f"No map at {_scale(level)}", fontsize=9)
        return
    step = max(maps, key=lambda each: maps[each].max())
    # Widened, since a peak may be a single cell of many.
    gains = np.ma.masked_invalid(maximum_filter(maps[step], 1 + max(maps[step].shape) // 80))
    colours = matplotlib.colormaps["viridis"].with_extremes(bad=UNSEEN_COLOUR)
    image = axes.imshow(gains, colours, PowerNorm(0.5, 0, max(1e-9, gains.max())), interpolation="nearest")
    axes.set_title(
        f"Gain in {f'read {step + 1}' if depth else 'the overview'}, at {_scale(level)}", fontsize=9
    )
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((0, -0.06, 1, 0.03)), orientation="horizontal")
    bar.set_ticks(
        [0, max(1e-9, gains.max())], labels=["0", f"{gains.max():.2g} {trace.score_unit}"], fontsize=8
    )
    bar.ax.get_xticklabels()[-1].set(horizontalalignment="right")


def _offer(trace: Trace, pyramid: Pyramid, depth: int, step: int) -> NDArray[np.float32] | None:
    """The scores (rows, columns) of a read's children, when they were first on offer."""
    if (scores := trace.scores[step + 1]) is None or (step > 0) != (depth > 0):
        return None
    sides = (pyramid.patch,) * 2 if depth else pyramid.overview_shape(np.array(trace.size))
    rows, columns = (-(-side // pyramid.cell(depth)) for side in sides)
    return scores[-rows * columns :].reshape(rows, columns)


def _draw_patches(figure: SubFigure, explained: Explained, pyramid: Pyramid, rows: int) -> None:
    trace, evidence = explained.trace, explained.trace.evidence
    for step, axes in enumerate(figure.subplots(rows, _COLUMNS, squeeze=False).ravel(), start=1):
        if step >= trace.steps:
            axes.set_axis_off()
            continue
        draw_patch(axes, explained, step)
        level, scores = trace.positions[step, 0], trace.scores[step]
        axes.set_title(
            f"{step + 1}" + f": {_scale(level) if level else '1/1'}" * (len(pyramid.levels) > 2),
            fontsize=8,
            pad=3,
        )
        if scores is not None:
            axes.set_xlabel(
                f"{scores.max():.2g}" + " nats" * (trace.score_unit == "nats"),
                fontsize=8,
                labelpad=2,
            )
        for spine in axes.spines.values() if trace.boxes[step] in evidence else ():
            spine.set(color=_EVIDENCE, linewidth=3)
