"""The panels of an explanation. Each draws one step of a trace, in the scene's own coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Patch, Rectangle
from numpy.typing import ArrayLike, NDArray

from nextlook.core.boxes import Box, box_centres, covered
from nextlook.core.scene import Pixels, Scene
from nextlook.core.space import Space
from nextlook.core.trace import Trace, answer_of
from nextlook.portable.inspecting import Place
from nextlook.scenes.resample import resize
from nextlook.scenes.views import rescaled

COMPLETIONS = 4  # drawn two by two
_MAP_NAMES = {"nats": "Expected gain", "log-probability": "Expected log p(label)"}  # by unit

HEAT_RANGE = 0.8, 1.6  # times the usual surprise, from clear to the hottest colour
CHOSEN = "#ff7f0e"
_LEADING, _OTHER = "#9ecae1", "#d9d9d9"
UNSEEN_COLOUR = (0.78, 0.82, 0.88)  # bluish, so that no grey pixel passes for it
_LONGEST_SIDE = 512
_MAP_CELLS = 64  # along the longer side, where a space has no rows and columns of its own
_MOST_PAINTED = 256  # candidates; of more, each marks only the cell of its centre
_CLASSES_SHOWN = 5
_NAME_LENGTH = 16


class Likeness(NamedTuple):
    """A suspicious place's picture, and that of the most similar piece of a good scene."""

    place: Place
    own: NDArray[np.float32]
    good: NDArray[np.float32]


class Oddities(NamedTuple):
    """What a model of good scenes adds to an explanation."""

    surprise: NDArray[np.float32]  # (rows, columns) of the overview, as multiples of the usual
    cell: int  # the side of each, in the scene
    likenesses: list[Likeness]


@dataclass(frozen=True)
class Explained:
    """A trace, with what is needed to draw it."""

    name: str
    trace: Trace
    picture: NDArray[np.float32]  # (height, width, 3) from 0 to 1, perhaps smaller than the scene
    space: Space
    white: float | None  # of the completions
    patches: Sequence[NDArray[np.float32]] = ()  # in a pyramid, a picture of each glimpse as it was read
    oddities: Oddities | None = None

    @property
    def has_completions(self) -> bool:
        return any(samples is not None for samples in self.trace.completions)

    def seen(self, step: int) -> NDArray[np.float32]:
        """The picture as the reads up to this step show it."""
        trace = self.trace
        positions = np.array([*trace.preliminary_positions, *trace.positions[: step + 1]])
        seen = np.full_like(self.picture, UNSEEN_COLOUR)
        if trace.gist_size is not None:
            seen = resize(resize(self.picture, *trace.gist_size), *seen.shape[:2])
        self.space.paint(seen, self.picture, positions, trace.size, resize)
        return seen

    def imagined(self, step: int) -> NDArray[np.float32] | None:
        """A picture of the scenes imagined from the glimpses before this step's, two by two."""
        if (samples := self.trace.completions[step]) is None:
            return None
        _, height, width, _ = samples.shape
        sheet = np.ones((2, height + 1, 2, width + 1, 3), dtype=np.float32)
        for index, sample in enumerate(pictures_of(samples, self.white)):
            sheet[index // 2, :height, index % 2, :width] = sample
        return sheet.reshape(2 * height + 2, 2 * width + 2, 3)[:-1, :-1]

    def box(self, position: ArrayLike, scale: int = 0) -> Box:
        """What one scale of a glimpse covers in the scene."""
        return Box._make(self.space.layers(np.array(position), self.trace.size)[0][scale].tolist())

    @property
    def map_edges(self) -> list[NDArray[np.float64]]:
        """The borders of the rows and of the columns of `score_map`, in the scene."""
        size, centres = self.trace.size, self.trace.score_centres
        if centres is not None:
            return list(map(_cell_edges, centres, size))
        return [
            np.linspace(0, side, 1 + math.ceil(min(side, _MAP_CELLS * side / max(size)))) for side in size
        ]

    def score_map(self, step: int) -> NDArray[np.float32] | None:
        """(rows, columns). Off a grid, a cell has the best score of the candidates that cover it."""
        trace, scores = self.trace, self.trace.scores[step]
        if scores is None or trace.score_centres is not None:
            return scores
        size, cells = (
            np.array([trace.size]),
            np.full([len(each) - 1 for each in self.map_edges], -np.inf, np.float32),
        )
        boxes = self.space.boxes(self.space.candidates(trace.positions[None, :step], size)[0], size)
        if len(boxes) > _MOST_PAINTED:
            is_open = np.isfinite(scores)
            places = (box_centres(boxes[is_open]) * cells.shape / trace.size).astype(np.int64)
            np.maximum.at(cells, tuple(places.T), scores[is_open])
            return cells
        for row in scores.argsort()[np.isneginf(scores).sum() :]:
            cells[covered(boxes[row], trace.size, cells.shape)] = scores[row]
        return cells


def picture_of(scene: Scene, longest_side: int = _LONGEST_SIDE) -> NDArray[np.float32]:
    """A scene as a small RGB picture. Anything but bytes is stretched over its own range."""
    scale = min(1.0, longest_side / max(scene.shape[:2]))
    height, width = (max(1, round(side * scale)) for side in scene.shape[:2])
    # Resampling would spread an infinity, which is allowed where no glimpse falls, over the whole picture.
    finite = scene if scene.is_lazy or scene.dtype.kind != "f" else np.where(np.isinf(scene), np.nan, scene)
    return _as_rgb(_darkest_in_gaps(resize(finite, height, width)), 255 if scene.dtype == np.uint8 else None)


def pictures_of(pixels: NDArray[np.float32], white: float | None) -> NDArray[np.float32]:
    """Some pieces (n, height, width, channels) in a model's units, as RGB pictures on one scale."""
    return _as_rgb(pixels, 255 if white == 255 else None)


def _darkest_in_gaps(pixels: Pixels) -> Pixels:
    is_known = np.isfinite(pixels)
    return np.where(is_known, pixels, pixels[is_known].min() if is_known.any() else 0)


def patches_of(scene: Scene, trace: Trace, space: Space) -> list[NDArray[np.float32]]:
    """In a pyramid, each read as an RGB picture at its own level."""
    if not (close_ups := space.close_ups(trace.positions, trace.size)):
        return []
    scene = rescaled(scene, max(trace.size) / max(scene.size))
    reads = list(map(_darkest_in_gaps, scene.read_many(close_ups)))
    low, high = (0, 255) if scene.dtype == np.uint8 else (min(map(np.min, reads)), max(map(np.max, reads)))
    return [
        _as_rgb(np.asarray((each - float(low)) / (float(high) - low or 1), np.float32), 1) for each in reads
    ]


def shortened(text: str, most: int) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def add_legend(axes: Axes, lines: Sequence[Any], names: Sequence[str], **place: Any) -> None:
    """Matplotlib's own would drop a name that begins with an underscore, and read dollars as maths."""
    legend = axes.legend(lines, ["x"] * len(lines), frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def chance(probability: float) -> str:
    """Rounding must not make a belief look certain.

    >>> chance(0.9953), chance(0.99999)
    ('99.5%', '>99.9%')
    """
    return ">99.9%" if probability >= 0.9995 else "<0.1%" if probability < 0.0005 else f"{probability:.1%}"


def verdict_of(trace: Trace) -> str:
    return (
        f"held, as {trace.held}"
        if trace.held
        else f"{shortened(trace.label or 'nothing', 30)} ({chance(trace.probability)})"
    )


def shown_classes(trace: Trace) -> NDArray[np.int64]:
    """The same classes at every step: the last step's leader, and its strongest rivals at any time."""
    strength, answer = trace.probabilities.max(axis=0), answer_of(trace)
    strength[trace.probabilities[-1].argmax()] = 2
    strength[[index for index in range(len(strength)) if trace._task.holds(answer, index)]] = 3
    return np.argsort(-strength, kind="stable")[:_CLASSES_SHOWN]


def map_name(unit: str) -> str:
    return "Score per cost" if unit.endswith(" per cost") else _MAP_NAMES.get(unit, "Score")


def key_of(unit: str | None) -> list[str]:
    """What the panels' grey and their unit mean."""
    grey = "Grey is not yet seen." + " In the map, a grey cell was already read, or is not allowed." * bool(
        unit
    )
    nats = "Nats measure what a glimpse should tell about the answer: 0.69 nats settle a coin toss."
    return [grey, *[nats] * (unit or "").startswith("nats")]


def score_range(scores: NDArray[np.float32], unit: str | None) -> tuple[float, float]:
    """The ends of a map's colour scale."""
    allowed = scores[np.isfinite(scores)]
    lowest = 0 if unit in ("nats", "nats per cost") or not allowed.size else float(allowed.min())
    return lowest, float(allowed.max(initial=lowest + 1e-6))


def draw_scene(axes: Axes, explained: Explained) -> None:
    """The whole scene, which the model never saw, with the glimpses numbered. A preliminary read is 0."""
    trace = explained.trace
    show_picture(axes, explained.picture, trace)
    numbered = [(0, position) for position in trace.preliminary_positions]
    for number, position in [*numbered, *enumerate(trace.positions, start=1)]:
        box = explained.box(position)
        _outline(axes, explained, position, width=1, is_dashed=not number)
        label = {"facecolor": CHOSEN, "linewidth": 0, "pad": 1}
        axes.text(box.left, box.top, str(number), fontsize=7, ha="left", va="top", bbox=label)


def draw_seen(axes: Axes, explained: Explained, step: int) -> None:
    """Each part of the scene, as sharp as the sharpest read that has covered it."""
    trace = explained.trace
    show_picture(axes, explained.seen(step), trace)
    for position in trace.preliminary_positions:
        _outline(axes, explained, position, width=1, is_dashed=True)
    for scale in range(len(explained.space.layers(trace.positions[step], trace.size)[0])):
        _outline(axes, explained, trace.positions[step], scale, width=0.7 if scale else 2)


def draw_scores(axes: Axes, explained: Explained, step: int) -> None:
    """The map that chose this step's glimpse, on a colour scale of its own."""
    trace = explained.trace
    scores = explained.score_map(step)
    show_picture(axes, np.full((1, 1, 3), 0.95, dtype=np.float32), trace)
    _outline(axes, explained, trace.positions[step])
    if scores is None:
        axes.set_xlabel("the overview" if explained.patches else "chosen at random", fontsize=8)
        return
    rows, columns = explained.map_edges
    allowed = np.ma.masked_invalid(scores)
    is_gain = trace.score_unit == "nats"
    lowest, highest = score_range(scores, trace.score_unit)
    colours = colormaps["viridis"].with_extremes(bad=UNSEEN_COLOUR)
    mesh = axes.pcolormesh(columns, rows, allowed, cmap=colours, vmin=lowest, vmax=highest)
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((0, -0.08, 1, 0.05)), orientation="horizontal")
    ends = ["0", f"{highest:.2g} nats"] if is_gain else [f"{lowest:.3g}", f"{highest:.3g}"]
    bar.set_ticks([lowest, highest], labels=ends, fontsize=8)
    bar.ax.tick_params(length=0)
    for label, side in zip(bar.ax.get_xticklabels(), ("left", "right"), strict=True):
        label.set(horizontalalignment=side)


def draw_belief(axes: Axes, explained: Explained, step: int) -> None:
    trace = explained.trace
    shown, belief = shown_classes(trace), trace.probabilities[step]
    answer = trace._task.decide(belief)
    colours = [_LEADING if trace._task.holds(answer, index) else _OTHER for index in shown]
    axes.barh(range(len(shown)), belief[shown], color=colours)
    for row, index in enumerate(shown):
        name = shortened(trace.classes[index], _NAME_LENGTH)
        axes.text(0.03, row, name, va="center", fontsize=8, parse_math=False)
        axes.text(0.98, row, chance(belief[index]), va="center", ha="right", fontsize=8)
    axes.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6), xticks=[], yticks=[])


def draw_patch(axes: Axes, explained: Explained, step: int) -> None:
    axes.imshow(explained.patches[step], interpolation="nearest" if step else None)
    axes.set(xticks=[], yticks=[])


def draw_completions(axes: Axes, explained: Explained, step: int) -> None:
    if (sheet := explained.imagined(step)) is None:
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.text(0.5, 0.5, "nothing seen yet", ha="center", va="center", fontsize=8)
    else:
        show_picture(axes, sheet, explained.trace)


def _as_rgb(values: NDArray[np.float32], white: float | None) -> NDArray[np.float32]:
    """Values (..., channels) as colours (..., 3). Other than three channels are averaged to grey."""
    if values.shape[-1] != 3:
        values = values.mean(axis=-1, keepdims=True).repeat(3, axis=-1)
    low, high = (0, white) if white else (values.min(), values.max())
    return ((values - low) / (high - low or 1)).clip(0, 1)


def show_picture(axes: Axes, picture: NDArray[np.float32], trace: Trace) -> None:
    height, width = trace.size
    axes.imshow(picture, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])


def _outline(
    axes: Axes,
    explained: Explained,
    position: ArrayLike,
    scale: int = 0,
    width: float = 2,
    is_dashed: bool = False,
) -> None:
    box = explained.box(position, scale)
    centre = box.left + box.width / 2, box.top + box.height / 2
    sides = box.width, box.height
    shape: Patch = (
        Ellipse(centre, *sides) if explained.space.is_round else Rectangle((box.left, box.top), *sides)
    )
    shape.set(fill=False, color=CHOSEN, lw=width, ls="--" if is_dashed else "-", zorder=3, clip_on=False)
    axes.add_patch(shape)


def _cell_edges(centres: NDArray[np.float64], side: int) -> NDArray[np.float64]:
    """The borders of cells around `centres`, along a side of the scene."""
    if len(centres) == 1:
        return np.array([0.0, side])
    between = (centres[:-1] + centres[1:]) / 2
    return np.array([2 * centres[0] - between[0], *between, 2 * centres[-1] - between[-1]])
