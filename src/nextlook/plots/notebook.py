"""How a trace draws itself in a notebook. It holds no pixels, so the scene stays blank."""

from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nextlook.core.boxes import box_centres
from nextlook.core.trace import Trace
from nextlook.plots.files import file_of
from nextlook.plots.panels import add_legend, shortened, shown_classes, verdict_of


def picture_of_trace(trace: Trace) -> bytes:
    with matplotlib.style.context("default"):
        figure = Figure((8, 3.4), dpi=100, layout="constrained")
        ending = "undecided" if trace.undecided else trace.stop_reason or "still running"
        title = f"{verdict_of(trace)} after {trace.steps} glimpse(s): {ending}"
        figure.suptitle(title, fontsize=11, parse_math=False)
        route, belief = figure.subplots(1, 2, width_ratios=(2, 3))
        _draw_route(route, trace)
        draw_beliefs(belief, trace)
        return file_of(figure)


def _draw_route(axes: Axes, trace: Trace) -> None:
    """Glimpses are numbered from 1, so a preliminary read is 0. A failed read is hatched."""
    axes.set(xlim=(0, trace.size[1]), ylim=(trace.size[0], 0), aspect="equal", facecolor="0.96")
    axes.set_title(f"{trace.area[-1]:.0%} of the scene, at a cost of {trace.cost:.3g}", fontsize=9)
    axes.plot(*box_centres(trace.route).T[::-1], color="0.5", linewidth=0.8)
    for top, left, height, width in trace.failed:
        axes.add_patch(Rectangle((left, top), width, height, fill=False, hatch="//", edgecolor="#c44"))
    for number, box in enumerate(trace.boxes, start=1 + trace.steps - len(trace.boxes)):
        axes.add_patch(Rectangle((box.left, box.top), box.width, box.height, fc="#ff7f0e30", ec="#ff7f0e"))
        y, x = box_centres(box)
        axes.text(x, y, str(number), ha="center", va="center", bbox={"fc": "white", "lw": 0, "pad": 1})


def draw_beliefs(axes: Axes, trace: Trace, inside: bool = False) -> None:
    """With the legend beside it, or `inside`."""
    shown = shown_classes(trace)
    lines = axes.plot(np.arange(1, trace.steps + 1), trace.probabilities[:, shown], "o-", markersize=4)
    names = [shortened(trace.classes[index], 18) for index in shown]
    place: dict[str, Any] = (
        {"loc": "best", "fontsize": 8} if inside else {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    )
    add_legend(axes, lines, names, **place)
    axes.set(xlabel="Glimpse", xlim=(0.5, trace.steps + 0.5), ylim=(-0.03, 1.03))
    axes.set_title("Belief", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
