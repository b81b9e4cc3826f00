"""What a TIFF file states of its pixels' size."""

import re
from contextlib import suppress

from tifffile import TiffFile, TiffPage

from nextlook.scenes.conversions import METRES

_RESOLUTION_UNITS = {2: 0.0254, 3: 0.01}
_COARSEST_MEASURED = 1e-5  # a coarser resolution tag is a printer's setting, such as 300 dpi


def pixel_size_of(tiff: TiffFile, page: TiffPage) -> float | None:
    """In metres."""
    with suppress(Exception):
        text = tiff.pages.first.description
        if found := re.search(r"\|MPP = ([\d.]+)", text):
            return 1e-6 * float(found[1]) or None
        if found := re.search(r'PhysicalSizeX="([^"]+)"', text):
            unit = re.search(r'PhysicalSizeXUnit="([^"]+)"', text)
            return METRES[unit[1] if unit else "um"] * float(found[1]) or None
        if tiff.is_imagej:
            return METRES[(tiff.imagej_metadata or {})["unit"].lower()] / page.resolution[0]
        size = _RESOLUTION_UNITS[page.resolutionunit] / page.resolution[0]
        return size if size < _COARSEST_MEASURED else None
    return None
