"""What a TIFF file states of its pixels' size and of its place on a map."""

import re
from contextlib import suppress

import numpy as np
from tifffile import TiffFile, TiffPage

from nextlook.core.scene import Georeference
from nextlook.scenes.conversions import METRES

_RESOLUTION_UNITS = {2: 0.0254, 3: 0.01}
_COARSEST_MEASURED = 1e-5  # a coarser resolution tag is a printer's setting, such as 300 dpi
_DEGREE = 111_320.0
_GEOGRAPHIC, _PIXEL_IS_POINT, _USER_DEFINED = 2, 2, 32_767


def georeference_of(tiff: TiffFile) -> Georeference | None:
    with suppress(Exception):  # damaged metadata does not spoil a picture
        keys = tiff.geotiff_metadata or {}
        if "ModelTransformation" in keys:
            matrix = np.reshape(keys["ModelTransformation"], (4, 4))[:2, [0, 1, 3]]
        else:
            (column, row, _, x, y, _), (across, down, _) = keys["ModelTiepoint"], keys["ModelPixelScale"]
            matrix = np.array([[across, 0, x - column * across], [0, -down, y + row * down]])
        if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:  # the numbers are then of a pixel's centre
            matrix[:, 2] -= matrix[:, :2].sum(axis=1) / 2
        is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
        code = int(keys.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", 0))
        epsg, stated = code if 0 < code < _USER_DEFINED else None, tiff.pages.first.tags.valueof
        numbers = tuple(np.ravel(stated("GeoDoubleParamsTag", ())).tolist())
        geokeys = tuple(map(int, stated("GeoKeyDirectoryTag"))), numbers, str(stated("GeoAsciiParamsTag", ""))
        return Georeference(tuple(map(tuple, matrix.tolist())), epsg, geokeys)
    return None


def pixel_size_of(tiff: TiffFile, page: TiffPage, place: Georeference | None) -> float | None:
    """In metres."""
    with suppress(Exception):
        if place is not None:
            keys, side = tiff.geotiff_metadata or {}, abs(np.linalg.det(np.array(place.matrix)[:, :2])) ** 0.5
            feet = keys.get("ProjLinearUnitsGeoKey") in (9002, 9003)
            return float(side * (_DEGREE if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC else 0.3048**feet))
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
