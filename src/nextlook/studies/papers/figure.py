"""The figure of an experiment's results."""

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextlook.plots.files import file_of
from nextlook.studies.papers.results import Results, Run


def results_figure(results: Results, title: str) -> bytes:
    """A PNG of each run's last accuracy beside the paper's and, with several steps, of their curves."""
    has_curves = any(len(run.accuracy) > 1 for run in results.runs)
    with matplotlib.style.context("default"):
        figure = Figure((11 if has_curves else 6.5, 4.4), dpi=110, layout="constrained")
        figure.suptitle(f"{title}, with 95% intervals", fontsize=11)
        panels = figure.subplots(1, 1 + has_curves, squeeze=False)[0]
        _draw_last(panels[0], results.runs)
        if has_curves:
            _draw_curves(panels[1], results.runs)
        return file_of(figure)


def _percentages(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Accuracy (steps,), and how far (2, steps) its interval reaches down and up."""
    accuracy = 100 * np.array(run.accuracy)
    return accuracy, abs(100 * np.array(run.interval).T - accuracy)


def _draw_last(axes: Axes, runs: list[Run]) -> None:
    has_seeds = len({run.seed for run in runs}) > 1
    accuracy, reach = zip(
        *((values[-1], errors[:, -1]) for values, errors in map(_percentages, runs)), strict=True
    )
    axes.errorbar(accuracy, range(len(runs)), xerr=np.array(reach).T, fmt="o", capsize=3, label="Measured")
    if published := [(100 * run.paper, row) for row, run in enumerate(runs) if run.paper is not None]:
        axes.plot(*zip(*published, strict=True), "kx", markersize=8, zorder=3, label="Paper")
        axes.legend()
    axes.set_yticks(range(len(runs)), [run.name + f", seed {run.seed}" * has_seeds for run in runs])
    axes.set(xlabel="Accuracy at the end (%)", ylim=(len(runs) - 0.5, -0.5))
    axes.grid(axis="x", color="0.92")


def _draw_curves(axes: Axes, runs: list[Run]) -> None:
    steps = range(1, 1 + max(len(run.accuracy) for run in runs))
    for run in runs:
        accuracy, reach = _percentages(run)
        if len(accuracy) > 1:
            axes.errorbar(steps[: len(accuracy)], accuracy, reach, fmt="o-", markersize=4, label=run.name)
        else:
            axes.plot(steps, accuracy.repeat(len(steps)), "--", linewidth=1, label=run.name)
    axes.set(xlabel="Fixations", ylabel="Accuracy (%)", xticks=steps)
    axes.grid(color="0.92")
    axes.legend(loc="lower right")
