"""What a user may set for one episode."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args

import numpy as np

from nextlook.core.boxes import Box, as_box
from nextlook.errors import UsageError

MAX_FORBIDDEN = 10_000

First = Literal["random", "learned"]  # who chooses the first glimpse
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions:
    """How an episode may read, and when it stops. `Model.look` and every verb take it as `options`.

    Attributes:
        first: "random" or "learned": who chooses the first glimpse. By default as in training.
        interpolate: Interpolate the gain map, and choose among all positions, as iEXPAC does.
        steps: A smaller budget of glimpses than the model's.
        stop_at: Stop once a class is this probable, in place of a calibrated rule. It promises nothing.
        min_gain: Stop once no glimpse promises this many nats per cost, in place of a calibrated rule.
        stop_early: If false, take every glimpse, whatever a calibrated rule says.
        read_cost: What one read costs. By default 1, or as in calibration.
        travel_cost: What one pixel between two boxes' centres costs. By default 0, or as in calibration.
            A policy with a score map then chooses by score per cost. The first read has no travel, and a
            scene of another pixel size is priced in the model's pixels.
        forbidden: Boxes that no read may touch.
        pixel_size: The metres across one of the scene's pixels, where its file does not say. A scene with
            another pixel size than the training scenes' is read at theirs.

    >>> options = EpisodeOptions(steps=2, forbidden=[Box(0, 0, 12, 8)])
    >>> [box.left >= 8 for box in model.look(images[0], options=options).boxes]
    [True, True]
    >>> len(nextlook.evaluate(model, (images, labels), options=options).accuracy)
    2
    """

    first: First | None = None
    interpolate: bool = False
    steps: int | None = None
    stop_at: float | None = None
    min_gain: float | None = None
    stop_early: bool = True
    read_cost: float | None = None
    travel_cost: float | None = None
    forbidden: Sequence[Box] = ()
    pixel_size: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "forbidden", _as_regions(self.forbidden))
        _check_amount("'read_cost'", self.read_cost, may_be_zero=False)
        _check_amount("'travel_cost'", self.travel_cost)
        _check_amount("'pixel_size'", self.pixel_size, may_be_zero=False)
        _check_amount("'min_gain'", self.min_gain)
        if self.first not in (None, *get_args(First)):
            raise UsageError(f"The first glimpse is 'random' or 'learned', not {self.first!r}.")
        if not isinstance(self.stop_at, Real | None):
            raise UsageError(f"'stop_at' must be a number, not {self.stop_at!r}.")
        if self.stop_at is not None and not 0 < self.stop_at <= 1:
            raise UsageError(
                f"'stop_at' is a probability, so it must be above 0 and at most 1, not {self.stop_at}."
            )
        if not self.stop_early and has_stop_rule(self):
            raise UsageError("An episode that takes every glimpse cannot also stop early. Ask for just one.")
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # so that the options can be saved
                object.__setattr__(self, name, value.item())


class Costs(NamedTuple):
    read: float = 1.0
    travel: float = 0.0  # of a pixel


def costs_of(options: EpisodeOptions, usual: Costs | None = None) -> Costs:
    """Those that are left out are the `usual` ones."""
    pairs = zip((options.read_cost, options.travel_cost), usual or Costs(), strict=True)
    return Costs(*(default if given is None else given for given, default in pairs))


def has_stop_rule(options: EpisodeOptions) -> bool:
    return (options.stop_at, options.min_gain) != (None, None)


def without_stopping(options: EpisodeOptions) -> EpisodeOptions:
    return replace(options, stop_at=None, min_gain=None, stop_early=False)


def takes_options(verb: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The verb gets just `options`, overridden by each keyword that was given and names one of its fields."""
    names = inspect.signature(verb).parameters.keys() & vars(USUAL_OPTIONS).keys()

    @functools.wraps(verb)
    def call(*arguments: Any, **keywords: Any) -> Result:
        if not isinstance(options := keywords.get("options"), EpisodeOptions | None):
            raise UsageError(f"`options` must be a `nextlook.EpisodeOptions`, not {type(options).__name__}.")
        if given := {
            name: value for name in names & keywords.keys() if (value := keywords.pop(name)) is not None
        }:
            keywords["options"] = replace(options or USUAL_OPTIONS, **given)
        return verb(*arguments, **keywords)

    return call


def _as_regions(regions: Any) -> tuple[Box, ...]:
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
    if value is None:
        return
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or not (value or may_be_zero):
        raise UsageError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}, not {value!r}.")


USUAL_OPTIONS = EpisodeOptions()
