"""The settings of `zoom`, and its pyramid and budget from the data. docs/zoom.md describes them."""

import math
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from nextlook.core.pyramid import Pyramid
from nextlook.errors import UsageError
from nextlook.methods.base import Settings, Workload
from nextlook.methods.layout import LayoutOptions, Survey
from nextlook.nn.resnet import WIDTH
from nextlook.portable.detections import octaves

_OVERVIEW_SIDE, _LARGEST_OVERVIEW = 288, 1_024  # at most: of the median scene, and of any
_LONGEST_WITHOUT_BOXES = 2_048  # the median scene's side at the finest level, if only labels teach
_PATCHES = 32, 48, 64  # their sides
# The pixels of an episode's patches: to name a thing, to rule one out, and as a share of the median scene.
_TO_NAME, _TO_RULE_OUT, _SHARE = 23_040, 32_768, 0.01
_SPECK = 6  # pixels of the overview, under which the median box is easily missed
_TINY = 18  # pixels: objects with a median side under this are enlarged twice
_ENOUGH_SCENES = 250  # to fine-tune at the full rate
_READS = 8, 48  # the fewest patches for each level under the overview, and the most in all


class ZoomSettings(Settings):
    levels: tuple[NonNegativeInt, ...] = ()  # from the overview's; by default from the data
    empty_class: int | None = Field(default=None, ge=-1)  # −1 for none; by default from the data
    flip: bool | None = None  # type: ignore[assignment]
    turn: bool | None = None  # type: ignore[assignment]
    width: PositiveInt = WIDTH
    places: PositiveInt = 6
    distortion: float = Field(default=1.0, ge=0, le=2)
    head_rate: float = Field(default=1.0, gt=0)  # a multiple of the learning rate, for the new layers
    mixed: bool = False  # whether to train in bfloat16, where the hardware has it
    sure: float = Field(default=0.95, gt=0, le=1)
    spare_gain: NonNegativeFloat = 0.02


def is_pretrained(backbone: object, width: int) -> bool:
    """There are no published weights of another width, so to ask for one is to start from scratch."""
    return width == WIDTH if backbone is None else backbone != "none"


def preset(workload: Workload) -> dict[str, Any]:
    rates = {"learning_rate": 4e-3, "width": 24}
    if is_pretrained(workload.backbone, workload.given.get("width", WIDTH)):
        # A few scenes would be memorised, so with those the pretrained layers barely move.
        restraint = min(1, max(workload.images, len(workload.survey.boxes) / 4) / _ENOUGH_SCENES)
        rates = {"learning_rate": 6e-4 * restraint, "head_rate": 5 / restraint}
    return {
        # Boxes are surer than leads, so more and smaller updates pay.
        **({"batch_size": 4, "places": 4} if workload.survey.boxes else {"batch_size": 8}),
        "gradient_norm": 1.0,
        "shift": 0,
        "balance": 1.0,
        "empty_class": workload.empty_class,
        "mixed": workload.minutes is not None,  # a budget in epochs promises the same weights anywhere
        **rates,
    }


def check_options(options: LayoutOptions) -> None:
    if given := [name for name in ("size", "stride") if getattr(options, name)] + ["sensor"] * (
        options.sensor != "patch"
    ):
        raise UsageError(f"A pyramid has no --{given[0]}. Set --glimpse, --steps, or 'levels' in --config.")


def pyramid_for(options: LayoutOptions, survey: Survey) -> tuple[Pyramid, int]:
    """With the steps of an episode, of which the overview is the first."""
    check_options(options)
    evidence = float(np.median([min(box.height, box.width) for box in survey.boxes] or [0]))
    evidence *= 4 / 3 if survey.several_labels else 1  # classes of many sizes need more room, as in `find`
    rules_out = bool(survey.empty_class) or (survey.classes == 2 and not survey.several_labels)
    levels = options.settings.get("levels") or _levels(survey, evidence, rules_out)
    pyramid = Pyramid.parse({"levels": levels, "patch": options.glimpse or _PATCHES[1]})
    if len(pyramid.levels) < 2:
        raise UsageError("'levels' needs the overview's and at least one more, such as [3, 0].")
    if (options.steps or math.inf) < (fewest := len(pyramid.levels)):
        raise UsageError(f"`zoom` reads each of its levels in turn, so it needs --steps {fewest} or more.")
    if evidence and not options.glimpse:  # the smallest that holds the median box, with some surroundings
        window = _for_objects(survey)["window"] << pyramid.levels[-1]
        room = window if survey.several_labels else 1.1 * evidence
        fitting = (side for side in _PATCHES if side << pyramid.levels[-1] >= room)
        pyramid = Pyramid(levels=pyramid.levels, patch=next(fitting, _PATCHES[-1]))
    pyramid = with_objects(pyramid, survey)
    pixels = np.median(survey.sizes, axis=0).prod()
    least = _TO_RULE_OUT if rules_out or survey.several_labels else _TO_NAME
    patches = max(least, _SHARE * pixels) // pyramid.patch**2
    patches = min(max(patches, _READS[0] * (len(pyramid.levels) - 1)), _READS[1])
    tiles = pixels / (pyramid.patch << pyramid.levels[-1]) ** 2  # a small scene is never read twice over
    return pyramid, options.steps or 1 + max(len(pyramid.levels), int(min(patches, tiles / 2)))


def with_objects(pyramid: Pyramid, survey: Survey) -> Pyramid:
    """One that can find the survey's boxes, beside any objects that it already could."""
    return pyramid.model_copy(update=_for_objects(survey, pyramid))


def _for_objects(survey: Survey, earlier: Pyramid | None = None) -> dict[str, Any]:
    """The window, and the levels that suit the boxes. The very smallest and largest must make do."""
    if not survey.boxes:
        return {}
    sides = np.array(survey.boxes)[:, 2:]
    known = earlier.object_levels if earlier else ()
    window = earlier.window if earlier and known else 32 if np.median(sides) < _TINY else 64
    small, median, large = np.quantile(octaves(sides, window), (0.02, 0.5, 0.98))
    finest, coarsest = np.ceil([min(small + 0.75, median), max(large - 0.3, median)]).clip(min=0).astype(int)
    return {
        "window": window,
        "object_levels": tuple(range(min([finest, *known]), max([coarsest, *known]) + 1)),
    }


def _levels(survey: Survey, evidence: float, rules_out: bool) -> list[int]:
    """`evidence` is the median box's shorter side, or 0."""
    longest = np.max(survey.sizes, axis=1)
    coarse_enough = max(2, math.ceil(math.log2(longest.max() / _LARGEST_OVERVIEW)))
    top = max(coarse_enough, math.ceil(math.log2(np.median(longest) / _OVERVIEW_SIDE)))
    # Labels can only point to what shows in a scan that training has time for.
    excess = evidence / _PATCHES[-1] if evidence else np.median(longest) / _LONGEST_WITHOUT_BOXES
    finest = min(top - 1, max(0, math.ceil(math.log2(excess))))
    smallest = min(_for_objects(survey).get("object_levels", [finest]))
    if smallest < finest and top > smallest + 3:  # the smallest objects need a map in which they show
        finest = smallest + 1
        return [top, *reversed(range(finest, max(finest + 3, top - 1), 2))]
    size = np.median([math.sqrt(box.height * box.width) for box in survey.boxes] or [math.inf])
    if size < _SPECK << top and top - finest == 3:
        if top > max(3, coarse_enough):  # where a finer overview costs few pixels
            return [top - 1, finest]
        if rules_out:  # a patch between covers four times the ground, so a faint speck is still met
            return [top, finest + 1, finest]
    return [top, *reversed(range(finest, max(finest + 1, top - 1), 2))]
