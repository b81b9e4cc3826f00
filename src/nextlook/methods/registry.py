"""Every method, by name."""

from typing import Any

from nextlook.errors import UsageError
from nextlook.methods.base import Method
from nextlook.methods.expac.method import EXPAC, EXPAC_PIXELS
from nextlook.methods.gain.method import GAIN
from nextlook.methods.ram.method import GRAM, RAM, RANDOM
from nextlook.methods.rbm.method import RBM
from nextlook.methods.whole_image.method import CNN, SOFT_ATTENTION

METHODS: dict[str, Method[Any]] = {
    "gain": GAIN,
    "expac": EXPAC,
    "expac-pixels": EXPAC_PIXELS,
    "rbm": RBM,
    "ram": RAM,
    "gram": GRAM,
    "random": RANDOM,
    "cnn": CNN,
    "soft-attention": SOFT_ATTENTION,
}
DEFAULT_METHOD = "gain"


def find_method(name: str) -> Method[Any]:
    if name not in METHODS:
        raise UsageError(f"There is no method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]
