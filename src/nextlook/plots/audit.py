"""The plot of an audit: realised against predicted gain."""

from collections.abc import Mapping

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nextlook.plots.files import file_of


def audit_plot(title: str, panels: Mapping[str, NDArray[np.float64]], suffix: str) -> bytes:
    """Each panel has bins (bins, 5): the prediction, the KL and its error, the fall and its error."""
    with matplotlib.style.context("default"):
        figure = Figure((9, 4.4), dpi=110, layout="constrained")
        figure.suptitle(f"{title}: means by predicted gain, ± 2 standard errors", fontsize=10)
        for axes, (name, bins) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            predicted, kl, kl_error, fall, fall_error = bins.T
            axes.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1, label="As predicted")
            for label, marker, values, errors in (
                ("Realised KL", "o-", kl, kl_error),
                ("Fall in true-label cross-entropy", "s-", fall, fall_error),
            ):
                axes.errorbar(predicted, values, 2 * errors, fmt=marker, markersize=4, lw=1.2, label=label)
            axes.set(title=name, xlabel="Predicted gain (nats)", ylabel="Measured (nats)")
            axes.locator_params(axis="x", nbins=5)  # small gains have long labels
            axes.grid(color="0.92")
        figure.axes[0].legend(loc="upper left", frameon=False)
        return file_of(figure, suffix)
