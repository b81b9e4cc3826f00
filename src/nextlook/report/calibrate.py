"""`nextlook.calibrate`."""

import os
from typing import Any

from nextlook.analysis.calibration import Promises, fit_model
from nextlook.core.terms import Terms
from nextlook.data.readers import read_data
from nextlook.files import make_folder, write_whole
from nextlook.model import Model
from nextlook.progress import progress_bar
from nextlook.report.png import plot_path
from nextlook.report.reliability import reliability_plot


def calibrate(
    model: Model,
    data: Any,
    *,
    max_loss: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    split: str | None = None,
    read_cost: float = 1.0,
    travel_cost: float = 0.0,
    plot: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Model:
    """A copy of a model, with calibrated probabilities and any promises asked for. `save` keeps it.

    Args:
        model: A trained model. An earlier calibration is replaced.
        data: The data that it was trained on, for the part that was set aside, or new labelled images.
        max_loss: Stop as early as possible, but lose at most this much accuracy against the full budget.
        confidence: How surely the loss is that small, over the draw of the calibration images.
        coverage: Give each episode a set of labels that holds the true one at least this often.
        split: Use this split. By default, all images that were not for training, validation or test.
        read_cost, travel_cost: As for `Model.look`. They become the model's own.
        plot: A `.png` file for the reliability plot.
        seed: Shares out the images, and gives each its seed.
        progress: Show a progress bar on standard error.
    """
    promises = Promises(max_loss, confidence, coverage)
    terms = Terms(read_cost=read_cost, travel_cost=travel_cost)
    plot = plot_path(plot, data)
    with progress_bar(progress) as show:
        fit = fit_model(model, read_data(data), split, promises, terms, seed, show)
    if plot is not None:
        make_folder(plot.parent)
        write_whole(plot, reliability_plot(fit))
    return fit.model
