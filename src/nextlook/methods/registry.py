"""Every method, by name."""

from typing import Any

from nextlook.errors import UsageError
from nextlook.methods.base import Method
from nextlook.methods.expac.method import EXPAC, EXPAC_PIXELS

METHODS: dict[str, Method[Any]] = {
    "expac": EXPAC,
    "expac-pixels": EXPAC_PIXELS,
}
DEFAULT_METHOD = "expac"


def find_method(name: str) -> Method[Any]:
    if name not in METHODS:
        raise UsageError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
