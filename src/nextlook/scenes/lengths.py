"""The units of length that OME-XML, OME-Zarr and ImageJ name."""

import unicodedata
from typing import Any

_NAMES = {
    1e-12: "pm picometer",
    1e-10: "å angstrom",
    1e-9: "nm nanometer",
    1e-6: "um μm micron micrometer",
    2.54e-5: "thou",
    1e-3: "mm millimeter",
    1e-2: "cm centimeter",
    0.0254: "in inch",
    0.1: "dm decimeter",
    0.3048: "ft foot",
    0.9144: "yd yard",
    1.0: "m meter",
    10.0: "dam decameter",
    100.0: "hm hectometer",
    1e3: "km kilometer",
    1609.344: "mi mile",
}
_METRES = {name: metres for metres, names in _NAMES.items() for name in names.split()}
_SMALLEST, _LARGEST = 1e-13, 1e7


def in_metres(amount: Any, unit: Any) -> float | None:
    """`None` for anything that no pixel measures, such as 0, or a unit that is no length."""
    # Unicode has two signs each for micro and for ångström.
    name = unicodedata.normalize("NFKC", str(unit)).strip().lower().replace("metre", "meter")
    try:
        length = float(amount) * _METRES[name.removesuffix("s") if len(name) > 3 else name]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    # Rounding keeps the ratio of two sizes whole, in whichever units they were stated.
    return float(f"{length:.12g}") if _SMALLEST < length < _LARGEST else None
