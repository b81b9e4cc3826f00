"""A comparison's charts as data, which the page draws, and as figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from nextlook.plots.files import file_of
from nextlook.plots.panels import shortened
from nextlook.studies.comparison.measuring import SAMPLES
from nextlook.studies.comparison.results import Comparison, Curve, Interval, Summary

# Told apart under the common kinds of colour blindness, and on light and dark pages.
_COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
    "#7f7f7f", "#8c5fd3", "#a0522d", "#9aa800", "#e0457b", "#00a6a6",
)  # fmt: skip
_GLIMPSES, _ACCURACY, _POINTS = "Glimpses", "Accuracy (%)", "Difference in accuracy (points)"

# By the name of its file: each chart's title, its caption, and the labels of its axes.
_WORDS = {
    "accuracy": (
        "Accuracy by glimpse",
        "On test images. A dashed level is a model that sees everything.",
        _GLIMPSES,
        _ACCURACY,
    ),
    "area": (
        "Accuracy by area seen",
        "Every read counts, and overlaps count once.",
        "Area seen (%)",
        _ACCURACY,
    ),
    "against-fixed": (
        "Does adapting help?",
        "Each model's own policy, minus the same model on its best fixed order of positions.",
        _GLIMPSES,
        _POINTS,
    ),
    "against-random": (
        "Does choosing help?",
        "Each model's own policy, minus the same model on random glimpses.",
        _GLIMPSES,
        _POINTS,
    ),
    "training": (
        "Accuracy on training images",
        "A curve well above its test curve means overfitting.",
        _GLIMPSES,
        _ACCURACY,
    ),
    "occlusion": (
        "A CNN with the attended regions covered",
        "The faster its accuracy falls, the more the CNN needs the places that a policy chose.",
        "Area covered (%)",
        "The CNN's accuracy (%)",
    ),
    "samples": (
        "Accuracy by the number of samples",
        "The mean over glimpses, at each P of EXPAC.",
        "Samples (P)",
        _ACCURACY,
    ),
    "interpolation": (
        "EXPAC against iEXPAC",
        "Choosing on the grid, minus choosing on the interpolated map.",
        _GLIMPSES,
        _POINTS,
    ),
    "gain": (
        "The gain that was expected",
        "The greatest value of each gain map, averaged over images.",
        _GLIMPSES,
        "Nats",
    ),
}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    x: list[float]  # empty for a level line, which has a single y
    y: list[float]
    interval: list[Interval]  # may be empty
    is_dashed: bool = False


@dataclass(frozen=True)
class Chart:
    name: str  # of its file
    title: str
    caption: str
    x_label: str
    y_label: str
    lines: list[Line]
    ticks: list[float] | None = None  # along x


def colours_of(results: Comparison) -> dict[str, str]:
    return {each.name: _COLOURS[number % len(_COLOURS)] for number, each in enumerate(results.methods)}


def charts_of(results: Comparison) -> list[Chart]:
    """Those that the results have anything for."""
    lines, methods = _Lines(colours_of(results)), results.methods
    steps = [*map(float, range(1, 1 + max(len(each.accuracy) for each in methods)))]
    ticks = {_GLIMPSES: steps[:: 1 + len(steps) // 16], "Samples (P)": [*map(float, SAMPLES)]}
    drawn = {
        "accuracy": [lines.by_step(each, each) for each in methods],
        "area": lines.by_area(methods, "own", "interpolated"),
        "against-fixed": lines.advantages(methods, "fixed"),
        "against-random": lines.advantages(methods, "random"),
        "training": [lines.by_step(each, each.views["train"]) for each in methods if "train" in each.views],
        "occlusion": lines.by_area(methods, "occluded", "occluded-interpolated"),
        "samples": lines.by_samples(methods),
        "interpolation": lines.advantages(methods, "interpolated"),
        "gain": lines.gain_peaks(methods),
    }
    return [
        Chart(name, *words, drawn[name], ticks.get(words[2])) for name, words in _WORDS.items() if drawn[name]
    ]


def figures_of(chart: Chart, title: str) -> dict[str, bytes]:
    """By the kind of file."""
    with matplotlib.style.context("default"):
        figure = Figure((8, 4.6), dpi=110, layout="constrained")
        axes = figure.subplots()
        handles = []
        for line in chart.lines:
            style = "--" if line.is_dashed else "-"
            if not line.x:
                handles.append(axes.axhline(line.y[0], color=line.colour, linestyle=style, linewidth=1.2))
                continue
            handles += axes.plot(line.x, line.y, "o", color=line.colour, linestyle=style, markersize=3.5)
            if line.interval:
                axes.fill_between(
                    line.x, *np.array(line.interval).T, color=line.colour, alpha=0.15, linewidth=0
                )
        if chart.y_label == _POINTS:
            axes.axhline(0, color="0.4", linewidth=0.8)
        if chart.ticks:
            axes.set_xticks(chart.ticks)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_title(f"{shortened(title, 40)}: {chart.title}", fontsize=11, parse_math=False)
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
        # A leading space, because matplotlib would hide a name that starts with an underscore.
        names = [f" {shortened(line.name, 30)}" for line in chart.lines]
        for text in figure.legend(handles, names, loc="outside right center", frameon=False).get_texts():
            text.set_parse_math(False)
        files = {"png": file_of(figure)}
        figure.set_layout_engine("none")  # which has done its work, and is most of the time
        return files | {kind: file_of(figure, kind) for kind in ("svg", "pdf")}


@dataclass(frozen=True)
class _Lines:
    colours: dict[str, str]

    def by_step(self, method: Summary, curve: Curve) -> Line:
        steps = [] if method.reads_whole else range(1, 1 + len(curve.accuracy))
        return self._percentages(method, steps, curve.accuracy, curve.interval)

    def by_area(self, methods: list[Summary], view: str, interpolated: str) -> list[Line]:
        lines = []
        for method, (name, suffix) in product(methods, [(view, ""), (interpolated, ", interpolated")]):
            if curve := method if name == "own" else method.views.get(name):
                areas = [] if method.reads_whole else [100 * area for area in curve.area]
                lines.append(self._percentages(method, areas, curve.accuracy, curve.interval, suffix))
        return lines

    def advantages(self, methods: list[Summary], view: str) -> list[Line]:
        return [
            self._percentages(method, range(1, 1 + len(each.difference)), each.difference, each.interval)
            for method in methods
            for each in method.advantages
            if each.second == view
        ]

    def by_samples(self, methods: list[Summary]) -> list[Line]:
        return [
            self._percentages(
                method, SAMPLES, [each.accuracy for each in points], [each.interval for each in points]
            )
            for method in methods
            if (points := method.by_samples)
        ]

    def gain_peaks(self, methods: list[Summary]) -> list[Line]:
        lines = []
        for each in methods:
            if peaks := {step: peak for step, peak in enumerate(each.gain_peak, start=1) if peak is not None}:
                lines.append(Line(each.name, self.colours[each.name], [*peaks], [*peaks.values()], []))
        return lines

    def _percentages(
        self, method: Summary, x: Sequence[float], y: list[float], interval: list[Interval], suffix: str = ""
    ) -> Line:
        return Line(
            method.name + suffix,
            self.colours[method.name],
            [*x],
            [100 * value for value in y],
            [(100 * low, 100 * high) for low, high in interval],
            is_dashed=bool(suffix) or not x,
        )
