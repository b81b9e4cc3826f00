"""The reliability plot: how often the model is right, against how sure it is."""

from collections.abc import Sequence

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nextlook.plots.files import file_of

_MOST_PANELS, _COLUMNS = 8, 4
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 30


def reliability(sureness: NDArray[np.float32], is_right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The mean top probability and the accuracy (2, bins), in bins with equally many images."""
    bins = np.array_split(sureness.argsort(), np.clip(len(is_right) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
    return np.array([(sureness[rows].mean(), is_right[rows].mean()) for rows in bins]).T


def reliability_plot(
    before: NDArray[np.float32],
    after: NDArray[np.float32],
    is_right: NDArray[np.bool_],
    temperatures: Sequence[float],
    suffix: str,
) -> bytes:
    """From the top probabilities (images, steps), before and after a temperature for each step."""
    steps = np.unique(np.linspace(0, len(temperatures) - 1, _MOST_PANELS).round().astype(int)).tolist()
    rows, columns = -(-len(steps) // _COLUMNS), min(len(steps), _COLUMNS)
    with matplotlib.style.context("default"):
        figure = Figure((max(5.5, 2.7 * columns), 2.8 * rows + 0.7), dpi=110, layout="constrained")
        figure.suptitle(f"Reliability on {len(is_right):,} images, with the mean gap in points", fontsize=10)
        figure.supxlabel("Probability of the answer", fontsize=10)
        figure.supylabel("Share of images that are right", fontsize=10)
        for place, step in enumerate(steps, start=1):
            axes = figure.add_subplot(rows, columns, place, xlim=(0, 1.03), ylim=(0, 1.03), aspect="equal")
            axes.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
            for name, tops, marker in (("Before", before, "s-"), ("After", after, "o-")):
                sureness, accuracy = reliability(tops[:, step], is_right[:, step])
                label = f"{name}: {100 * np.abs(sureness - accuracy).mean():.1f}"
                axes.plot(sureness, accuracy, marker, markersize=3, linewidth=1.1, label=label)
            axes.set_title(f"Glimpse {step + 1}, temperature {temperatures[step]:.2f}", fontsize=9)
            axes.legend(loc="upper left", frameon=False, fontsize=8)
            axes.tick_params(labelsize=8)
        return file_of(figure, suffix)
