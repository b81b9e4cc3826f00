"""Explanations as a sheet, and as an animation."""

import io
from collections.abc import Callable, Sequence
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from nextlook.plots import panels
from nextlook.plots.descent import descent_size, draw_descent
from nextlook.plots.files import file_of, pixels_of
from nextlook.plots.oddities import ODDITIES_SIZE, draw_oddities
from nextlook.plots.panels import Explained

Panel = Callable[[Axes, Explained, int], None]

_DOTS_PER_INCH = 110
_PANEL, _GAP, _HEADING = 1.6, 0.32, 0.62  # inches
_KEY_LETTERS = 28  # in a line
_STEP_MILLISECONDS, _LAST_MILLISECONDS = 1100, 2800


def sheet(explanations: Sequence[Explained], suffix: str = ".png") -> bytes:
    """A block for each of one model's episodes and, in each block, a column for each step or a descent."""
    columns, descends = (
        1 + max(each.trace.steps for each in explanations),
        all(each.patches for each in explanations),
    )

    def size_of(each: Explained) -> tuple[float, float]:
        if each.oddities:
            return ODDITIES_SIZE
        return descent_size(each) if descends else _size(len(_panels(each)), columns)

    widths, heights = zip(*map(size_of, explanations), strict=True)
    figure = Figure((widths[0], sum(heights)), dpi=_DOTS_PER_INCH, layout="constrained" if descends else None)
    blocks = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False, hspace=0)[:, 0]
    for block, explained in zip(blocks, explanations, strict=True):
        if explained.oddities:
            draw_oddities(block, explained)
        elif descends:
            draw_descent(block, explained)
        else:
            _draw_block(block, explained, columns)
    return file_of(figure, suffix)


def animation(explanations: Sequence[Explained]) -> bytes:
    """A GIF with a frame for each step of each image."""
    columns = max(len(_panels(explained)) for explained in explanations)
    frames, durations = [], []
    for explained in explanations:
        steps = explained.trace.steps
        frames += [_frame(explained, step, columns) for step in range(steps)]
        durations += [_STEP_MILLISECONDS] * (steps - 1) + [_LAST_MILLISECONDS]
    file = io.BytesIO()
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def _panels(explained: Explained) -> dict[str, Panel]:
    """In the order of events within a step."""
    imagined: dict[str, Panel] = {"Imagined": panels.draw_completions} if explained.has_completions else {}
    unit = explained.trace.score_unit
    scores: dict[str, Panel] = {} if unit is None else {panels.map_name(unit): panels.draw_scores}
    read: dict[str, Panel] = {"As read": panels.draw_patch} if explained.patches else {}
    return imagined | scores | read | {"Seen so far": panels.draw_seen, "Belief": panels.draw_belief}


def _draw_block(block: SubFigure, explained: Explained, columns: int) -> None:
    trace, rows = explained.trace, _panels(explained)
    verdict = panels.verdict_of(trace) + f" from {trace.area[-1]:.0%} of the scene" * (not trace.held)
    page = _Page(
        block, len(rows), columns, f"{panels.shortened(explained.name, 50)}: {verdict}, seed {trace.seed}"
    )
    reference = page.axes(0, 0)
    reference.set_title("For reference", fontsize=9)
    panels.draw_scene(reference, explained)
    key = "\n\n".join(fill(each, _KEY_LETTERS) for each in panels.key_of(trace.score_unit))
    (beside := page.axes(len(rows) - 1, 0)).set_axis_off()
    beside.text(0, 1, key, fontsize=7, va="top")
    for step in range(trace.steps):
        for row, (name, draw) in enumerate(rows.items()):
            axes = page.axes(row, step + 1)
            draw(axes, explained, step)
            if row == 0:
                axes.set_title(f"Glimpse {step + 1}" + ", a near-tie" * trace.near_ties[step], fontsize=9)
            if step == 0:
                axes.set_ylabel(name, fontsize=9)


def _frame(explained: Explained, step: int, columns: int) -> Image.Image:
    heading = f"{panels.shortened(explained.name, 40)}: glimpse {step + 1} of {explained.trace.steps}"
    heading += ", held" * bool(explained.trace.held)
    page = _Page(figure := Figure(_size(1, columns), dpi=_DOTS_PER_INCH), 1, columns, heading)
    for column, (name, draw) in enumerate(_panels(explained).items()):
        axes = page.axes(0, column)
        draw(axes, explained, step)
        axes.set_title(name, fontsize=9)
    # Each frame has its own palette, and this method keeps thin outlines and text in their colours.
    return Image.fromarray(pixels_of(figure)).quantize(method=Image.Quantize.MAXCOVERAGE)


def _size(rows: int, columns: int) -> tuple[float, float]:
    return _GAP + columns * (_PANEL + _GAP), _HEADING + rows * (_PANEL + _GAP)


class _Page:
    """A grid of square panels under a heading. It needs neither pyplot nor a display."""

    def __init__(self, figure: Figure | SubFigure, rows: int, columns: int, heading: str) -> None:
        self._figure, (self._width, self._height) = figure, _size(rows, columns)
        corner = _GAP / self._width, 1 - 0.12 / self._height
        self._figure.text(*corner, heading, fontsize=10, weight="bold", va="top", parse_math=False)

    def axes(self, row: int, column: int) -> Axes:
        left = _GAP + column * (_PANEL + _GAP)
        bottom = self._height - _HEADING - row * (_PANEL + _GAP) - _PANEL
        width, height = self._width, self._height
        return self._figure.add_axes((left / width, bottom / height, _PANEL / width, _PANEL / height))
