"""A figure as a file, or as pixels."""

import io

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray


def file_of(figure: Figure, suffix: str = ".png") -> bytes:
    """PNG, SVG or PDF. The same figure gives the same bytes, and a PDF has TrueType fonts."""
    file, kind = io.BytesIO(), suffix.lower().removeprefix(".")
    with matplotlib.rc_context({"svg.hashsalt": "nextlook", "pdf.fonttype": 42}):
        figure.savefig(
            file, format=kind, metadata={"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
        )
    return file.getvalue()


def pixels_of(figure: Figure) -> NDArray[np.uint8]:
    """(height, width, 3)"""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
