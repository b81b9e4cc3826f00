"""ROC and precision-recall curves, of each class against the rest."""

from collections.abc import Mapping

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from nextlook.plots.files import file_of
from nextlook.plots.panels import add_legend, shortened


def operating_points(scores: NDArray[np.float32], is_own: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The recall, the false alarms and the precision (3, thresholds), from the highest threshold down."""
    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    hits, alarms = is_own[order].cumsum()[last_of_ties], (~is_own[order]).cumsum()[last_of_ties]
    return np.array([hits / hits[-1], alarms / alarms[-1], hits / (hits + alarms)])


def curves_plot(title: str, curves: Mapping[str, tuple[NDArray[np.float64], float]], suffix: str) -> bytes:
    """From each class's operating points and AUC."""
    with matplotlib.style.context("default"):
        figure = Figure((9, 4.6), dpi=110, layout="constrained")
        figure.suptitle(title, fontsize=10)
        roc, precise = figure.subplots(1, 2, subplot_kw={"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)})
        roc.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
        lines, names = [], []
        for name, ((recall, alarms, precision), area) in curves.items():
            lines += roc.plot(np.append(0, alarms), np.append(0, recall), linewidth=1.3)
            names.append(f"{shortened(name, 20)}: AUC {area:.3f}")
            precise.step(np.append(0, recall), np.append(precision[0], precision), linewidth=1.3)
        roc.set(xlabel="False alarms, among the other classes' images", ylabel="Recall", title="ROC")
        precise.set(xlabel="Recall", ylabel="Precision", title="Precision and recall")
        add_legend(roc, lines, names, loc="lower right", fontsize=8)
        return file_of(figure, suffix)
