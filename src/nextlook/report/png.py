"""A plot that a user asked for, as a PNG file."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from nextlook.data.readers import refuse_inside_data
from nextlook.errors import UsageError


def plot_path(out: str | os.PathLike[str] | None, data: Any) -> Path | None:
    """Checked before the work begins."""
    if out is None:
        return None
    out = Path(out)
    if out.suffix.lower() != ".png" or out.is_dir():
        raise UsageError(f"Cannot write {out}. Give a file name that ends in .png.")
    refuse_inside_data(out, data)
    return out


def png_of(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
