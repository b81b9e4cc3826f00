"""A plot that a user asked for, as a PNG file."""

import io

from matplotlib.figure import Figure


def png_of(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
