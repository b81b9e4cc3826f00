"""What a user may set for one episode."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from nextlook.core.geometry import Box
from nextlook.core.interfaces import First
from nextlook.errors import UsageError

MAX_FORBIDDEN = 10_000


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions:
    """`Model.look` describes each."""

    first: First | None = None
    interpolate: bool = False
    steps: int | None = None
    stop_at: float | None = None
    min_gain: float | None = None
    stop_early: bool = True
    read_cost: float = 1.0
    travel_cost: float = 0.0
    forbidden: tuple[Box, ...] = ()

    def __post_init__(self) -> None:
        _check_amount("The cost of a read", self.read_cost, may_be_zero=False)
        _check_amount("The cost of travel", self.travel_cost)
        if not isinstance(self.stop_at, Real | None):
            raise UsageError(f"The probability to stop at must be a number, not {self.stop_at!r}.")
        if self.min_gain is not None:
            _check_amount("The least gain", self.min_gain)
        if not self.stop_early and (self.stop_at, self.min_gain) != (None, None):
            raise UsageError("An episode that takes every glimpse cannot also stop early. Ask for just one.")
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # so that the terms can be saved
                object.__setattr__(self, name, value.item())


def as_box(values: Any) -> Box:
    try:
        sides = tuple(values)
    except TypeError:
        sides = ()
    if len(sides) != 4 or not all(isinstance(side, Integral) and abs(int(side)) < 2**31 for side in sides):
        raise UsageError(f"A box is four whole numbers (top, left, height, width), not {values!r}.")
    box = Box(*map(int, sides))
    if min(box.height, box.width) < 1:
        raise UsageError(f"{box} is empty. Its height and width must be at least 1.")
    return box


def as_regions(regions: Any) -> tuple[Box, ...]:
    try:
        regions = list(regions)
    except TypeError:
        raise UsageError(f"The forbidden regions must be a list of boxes, not {regions!r}.") from None
    if len(regions) > MAX_FORBIDDEN:
        raise UsageError(f"There are {len(regions):,} forbidden regions, and the limit is {MAX_FORBIDDEN:,}.")
    if regions and isinstance(regions[0], Integral):
        raise UsageError(f"The forbidden regions must be a list of boxes, such as [{tuple(regions)}].")
    return tuple(map(as_box, regions))


def _check_amount(name: str, value: Any, may_be_zero: bool = True) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or not (value or may_be_zero):
        raise UsageError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}, not {value!r}.")
