"""`nextlook.audit`."""

import os
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextlook.analysis.cases import select
from nextlook.analysis.gains import Audit, Gains, measure_gains
from nextlook.data.readers import read_data
from nextlook.files import make_folder, write_whole
from nextlook.model import Model
from nextlook.progress import progress_bar
from nextlook.report.png import plot_path, png_of

_FEWEST_DRAWN = 30  # glimpses in a bin; with fewer, the error bar itself is unreliable


def audit(
    model: Model,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Audit:
    """Compare a model's predicted gains with the realised KL and the fall in true-label cross-entropy.

    Args:
        model: A trained model. If it plans, only the next glimpse's part of each score is checked.
        out: A `.png` file for the plot. Without it nothing is written.
        data, split, limit, seed, progress: As for `evaluate`.
    """
    out = plot_path(out, data)
    with progress_bar(progress) as show:
        result = measure_gains(model, select(model, read_data(data), split, limit, seed), show)
    if out is not None:
        with matplotlib.style.context("default"):
            content = _plot(result)
        make_folder(out.parent)
        write_whole(out, content)
    return result


def _plot(result: Audit) -> bytes:
    figure = Figure((9, 4.4), dpi=110, layout="constrained")
    figure.suptitle(
        f"{result.images:,} images ({result.split}): means by predicted gain, ± 2 standard errors",
        fontsize=10,
    )
    left, right = figure.subplots(1, 2)
    _draw(left, result.chosen, "At the chosen positions")
    _draw(right, result.random, "At random positions")
    left.legend(loc="upper left", frameon=False)
    return png_of(figure)


def _draw(axes: Axes, gains: Gains, title: str) -> None:
    bins = [mean for mean in gains.bins if mean.glimpses >= _FEWEST_DRAWN] or [gains.overall]
    predicted = [mean.predicted for mean in bins]
    axes.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1, label="As predicted")
    for label, marker, points in (
        ("Realised KL", "o-", [(mean.kl, 2 * mean.kl_error) for mean in bins]),
        ("Fall in true-label cross-entropy", "s-", [(mean.fall, 2 * mean.fall_error) for mean in bins]),
    ):
        values, errors = zip(*points, strict=True)
        axes.errorbar(predicted, values, errors, fmt=marker, markersize=4, linewidth=1.2, label=label)
    axes.set(title=title, xlabel="Predicted gain (nats)", ylabel="Measured (nats)")
    axes.grid(color="0.92")
