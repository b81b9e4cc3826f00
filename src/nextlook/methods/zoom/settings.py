"""The settings of `zoom`, and its pyramid and budget from the data. docs/zoom.md describes them."""

import math
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from nextlook.core.pyramid import Pyramid
from nextlook.errors import UsageError
from nextlook.methods.base import Settings, Workload
from nextlook.methods.layout import LayoutOptions, Survey

_OVERVIEW_SIDE = 288  # at most, for the median scene
_LARGEST_OVERVIEW = 1_024
_PATCH, _PATCH_FOR_BACKBONE = 32, 48  # a pretrained network knows whole things, not their parts
_LARGEST_EVIDENCE = 64  # pixels across, at the finest level
_PATCHES, _PATCHES_TO_SEARCH, _PATCHES_FOR_BACKBONE = 22, 32, 30
_PATCHES_A_LEVEL = 16
_ENOUGH_BOXES = 10  # a class, to start without novelty


class ZoomSettings(Settings):
    levels: tuple[NonNegativeInt, ...] = ()  # from the overview's; by default from the data
    empty_class: int = Field(default=-1, ge=-1)  # −1 for none
    width: PositiveInt = 32
    novel_places: PositiveInt = 20
    places: PositiveInt = 12
    novelty_share: float = Field(default=0.4, ge=0, le=1)
    distortion: float = Field(default=1.0, ge=0, le=2)
    pasting: float = Field(default=0.5, ge=0, le=1)
    nats_share: float = Field(default=0.1, gt=0, lt=1)
    sure: float = Field(default=0.95, gt=0, le=1)
    spare_gain: NonNegativeFloat = 0.02


def preset(workload: Workload) -> dict[str, Any]:
    is_deep = isinstance(workload.space, Pyramid) and len(workload.space.levels) > 2
    return {
        "batch_size": 8 if is_deep else 16,  # each level's map adds to the time that a scene takes
        "learning_rate": 4e-3,
        "gradient_norm": 1.0,
        "shift": 0,
        "validate_every": 5,
        "empty_class": -1 if workload.empty_class is None else workload.empty_class,
        **({"places": 8} if is_deep else {}),
        # A backbone learns from few steps, and so can afford to look harder in each.
        **({"novel_places": 32} if workload.has_backbone else {}),
        **({"novelty_share": 0} if len(workload.survey.boxes) >= _ENOUGH_BOXES * workload.classes else {}),
    }


def pyramid_for(options: LayoutOptions, survey: Survey) -> tuple[Pyramid, int]:
    """With the steps of an episode, of which the overview is the first."""
    if given := [name for name in ("size", "stride") if getattr(options, name)] + ["sensor"] * (
        options.sensor != "patch"
    ):
        raise UsageError(f"A pyramid has no --{given[0]}. Set --glimpse, --steps, or 'levels' in --config.")
    if options.steps == 1:
        raise UsageError("The first step of `zoom` is its overview, so it needs --steps 2 or more.")
    levels = options.settings.get("levels") or _levels(survey)
    patch = options.glimpse or (_PATCH_FOR_BACKBONE if options.backbone else _PATCH)
    pyramid = Pyramid.parse({"levels": levels, "patch": patch})
    if len(pyramid.levels) < 2:
        raise UsageError("'levels' needs the overview's and at least one more, such as [3, 0].")
    # To rule a thing out, or to descend far, takes more reads. A small scene is never read twice over.
    patches = _PATCHES_TO_SEARCH if survey.empty_class else _PATCHES
    patches = _PATCHES_FOR_BACKBONE if options.backbone else patches
    patches = max(patches, _PATCHES_A_LEVEL * (len(pyramid.levels) - 1))
    tiles = np.median(survey.sizes, axis=0).prod() / (pyramid.patch << pyramid.levels[-1]) ** 2
    return pyramid, options.steps or 1 + max(2, min(patches, int(tiles / 2)))


def _levels(survey: Survey) -> list[int]:
    longest = np.max(survey.sizes, axis=1)
    shrinking = max(np.median(longest) / _OVERVIEW_SIDE, longest.max() / _LARGEST_OVERVIEW)
    top = max(1, math.ceil(math.log2(shrinking)))
    evidence = np.median([min(box.height, box.width) for box in survey.boxes] or [1])
    finest = min(top - 1, max(0, math.ceil(math.log2(evidence / _LARGEST_EVIDENCE))))
    return [top, *reversed(range(finest, max(finest + 1, top - 1), 2))]
