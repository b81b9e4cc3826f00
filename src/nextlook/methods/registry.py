"""Every method, by name."""

from typing import Any

from nextlook.errors import UsageError
from nextlook.methods.base import Method
from nextlook.methods.expac.method import EXPAC, EXPAC_PIXELS
from nextlook.methods.gain.method import GAIN
from nextlook.methods.rbm.method import RBM

METHODS: dict[str, Method[Any]] = {
    "gain": GAIN,
    "expac": EXPAC,
    "expac-pixels": EXPAC_PIXELS,
    "rbm": RBM,
}
DEFAULT_METHOD = "gain"


def find_method(name: str) -> Method[Any]:
    if name not in METHODS:
        raise UsageError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
