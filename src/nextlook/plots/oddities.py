"""An episode of a model of good scenes: its places and surprise, what it left unread, and likenesses."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle

from nextlook.plots.panels import HEAT_RANGE, UNSEEN_COLOUR, Explained, Oddities, shortened, show_picture

ODDITIES_SIZE = 12.0, 8.2  # inches

_ALARM, _CALM = "#e8177d", "#555555"
_COLUMNS = 6


def draw_oddities(figure: SubFigure, explained: Explained) -> None:
    trace, oddities = explained.trace, explained.oddities
    assert oddities is not None
    verdict = f"{shortened(trace.label or '', 30)}, from {100 * trace.pixels_read[-1]:.2g}% of the pixels"
    score = f"Its score is {trace.score:+.1f}, and above 0 is an anomaly."
    title = f"{shortened(explained.name, 40)}: {verdict}. {score}"
    figure.suptitle(title, weight="bold", fontsize=11, x=0.005, ha="left", parse_math=False)
    above, below = figure.subfigures(2, 1, height_ratios=(1, 0.95), squeeze=False)[:, 0]
    scene, heat, unread = above.subplots(1, 3)
    _draw_places(scene, explained, oddities)
    _draw_heat(heat, explained, oddities)
    _draw_unread(unread, explained)
    for column, pair in enumerate(below.subplots(2, _COLUMNS).T):
        if column >= len(oddities.likenesses):
            for axes in pair:
                axes.set_axis_off()
            continue
        place, *pictures = oddities.likenesses[column]
        for axes, picture, words in zip(
            pair, pictures, ("In this scene", "The most like it, of the good"), strict=True
        ):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[])
            axes.set_ylabel(words * (column == 0), fontsize=9)
        colour = _ALARM if place in trace.places else _CALM
        pair[0].set_title(f"Place {column + 1}: score {place.score:+.1f}", fontsize=9, color=colour)


def _draw_places(axes: Axes, explained: Explained, oddities: Oddities) -> None:
    show_picture(axes, explained.picture, explained.trace)
    axes.set_title("The oddest places. Pink ones raise the alarm", fontsize=9)
    shown = [each.place for each in oddities.likenesses]
    for number, place in enumerate(dict.fromkeys([*shown, *explained.trace.places]), start=1):
        colour, weight = (_ALARM, 2) if place in explained.trace.places else (_CALM, 0.8)
        corner = place.left, place.top
        axes.add_patch(Rectangle(corner, place.width, place.height, fill=False, ec=colour, lw=weight))
        tag = {"fontsize": 7, "color": "white", "bbox": {"fc": colour, "lw": 0, "pad": 1}}
        axes.annotate(str(number), corner, (1, 3), textcoords="offset points", **tag)  # type: ignore[arg-type]


def _draw_heat(axes: Axes, explained: Explained, oddities: Oddities) -> None:
    show_picture(axes, explained.picture.mean(axis=-1, keepdims=True).repeat(3, axis=-1), explained.trace)
    limits, (low, high) = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}, HEAT_RANGE
    height, width = np.array(oddities.surprise.shape) * oddities.cell
    image = axes.imshow(
        oddities.surprise,
        "inferno_r",
        vmin=low,
        vmax=high,
        alpha=((oddities.surprise - low) / (high - low) * 2.5).clip(0, 0.75),
        extent=(0, width, height, 0),
    )
    axes.set(**limits)
    axes.set_title("Surprise in the overview", fontsize=9)
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((0, -0.06, 1, 0.03)), orientation="horizontal")
    bar.set_ticks([1, 1.5], labels=["a good scene's worst", "1.5 times that"], fontsize=8)


def _draw_unread(axes: Axes, explained: Explained) -> None:
    trace, picture = explained.trace, explained.picture
    veiled, scale = 0.25 * picture + 0.75 * np.array(UNSEEN_COLOUR), len(picture) / trace.size[0]
    for top, left, height, width in np.rint(np.array(trace.boxes[1:]).reshape(-1, 4) * scale).astype(int):
        veiled[top : top + height, left : left + width] = picture[top : top + height, left : left + width]
    show_picture(axes, veiled.astype(np.float32), trace)
    axes.set_title(f"Pale ground was seen only at 1/{2 ** trace.positions[0, 0]}", fontsize=9)
