"""The plot of `eval`: ROC and precision-recall curves of each class against the rest, and any finds."""

from collections.abc import Mapping

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from nextlook.plots.detection import Findings, draw_findings
from nextlook.plots.files import file_of
from nextlook.plots.panels import add_legend, shortened

Curves = Mapping[str, tuple[NDArray[np.float64], float]]  # each class's operating points and AUC


def operating_points(scores: NDArray[np.float32], is_own: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The recall, the false alarms and the precision (3, thresholds), from the highest threshold down."""
    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    hits, alarms = is_own[order].cumsum()[last_of_ties], (~is_own[order]).cumsum()[last_of_ties]
    return np.array([hits / hits[-1], alarms / alarms[-1], hits / (hits + alarms)])


def curves_plot(title: str, curves: Curves, suffix: str, findings: Findings | None = None) -> bytes:
    heights = [7.6] * bool(findings) + [4.3] * bool(curves)
    with matplotlib.style.context("default"):
        figure = Figure((11 if findings else 9, sum(heights) + 0.3), dpi=110, layout="constrained")
        figure.suptitle(title, fontsize=10)
        blocks = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        if findings:
            draw_findings(blocks[0], findings)
        if curves:
            _draw_curves(blocks[-1], curves)
        return file_of(figure, suffix)


def _draw_curves(figure: SubFigure, curves: Curves) -> None:
    roc, precise = figure.subplots(1, 2, subplot_kw={"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)})
    roc.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
    lines, names = [], []
    for name, ((recall, alarms, precision), area) in curves.items():
        lines += roc.plot(np.append(0, alarms), np.append(0, recall), linewidth=1.3)
        names.append(f"{shortened(name, 20)}: AUC {area:.3f}")
        precise.step(np.append(0, recall), np.append(precision[0], precision), linewidth=1.3)
    roc.set(xlabel="False alarms, among the other classes' images", ylabel="Recall", title="ROC")
    precise.set(xlabel="Recall", ylabel="Precision", title="Precision and recall of the labels")
    add_legend(roc, lines, names, loc="lower right", fontsize=8)
