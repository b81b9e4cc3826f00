"""What a user asked for, checked and resolved before any data is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from nextlook.core.space import Space
from nextlook.core.task import Task
from nextlook.data.columns import Labelling
from nextlook.data.dataset import Example, class_name
from nextlook.data.formats.good_parts import check_good_class
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Settings, Workload
from nextlook.methods.layout import GRID_STEPS, LayoutOptions, Survey
from nextlook.methods.registry import METHODS, built_in, find_method, is_own, method_name
from nextlook.model.backbone import needed_backbone
from nextlook.model.config import OwnCode
from nextlook.nn.backbone import Backbone, Source, open_backbone
from nextlook.recipe import USUAL_FALSE_ALARMS, Encoding, GridOptions, Reading, Recipe
from nextlook.scenes.conversions import USUAL, Decoding
from nextlook.tasks import task_for
from nextlook.tasks.normality import Normality
from nextlook.tasks.several_labels import SeveralLabels
from nextlook.training.origin import Origin

_FOR_SMALL, _FOR_LARGE = "gain", "zoom"
_MOST_SHRINKING = 2  # of a side, beyond which a canvas loses real detail
_BALANCE = 0.5


@dataclass(frozen=True)
class Request:
    """A recipe, with the code and the earlier model that it names."""

    recipe: Recipe
    method: type[Method]
    own: OwnCode
    backbone: Source | None  # as it was given
    origin: Origin
    for_large: "Request | None" = None  # in place of this one, if the scenes turn out to be large
    reason: str = ""  # for the method, if the user named none
    good: str | None = None  # the class whose scenes it learns to know, if that is its task

    @property
    def method_name(self) -> str:
        return method_name(self.method)

    @property
    def layout(self) -> LayoutOptions:
        return LayoutOptions.model_construct(**self.recipe.model_dump(include={*LayoutOptions.model_fields}))

    @property
    def decoding(self) -> Decoding:
        return decoding_of(dict(self.recipe), self.origin.config.decoding if self.origin.config else USUAL)

    @property
    def partial(self) -> bool:
        return bool(self.recipe.settings.get("partial"))

    @property
    def false_alarms(self) -> float:
        return self.recipe.settings.get("false_alarms") or USUAL_FALSE_ALARMS

    def assuming(self, **settings: Any) -> "Request":
        """With those settings, where the user gave none. A run that goes on has its own."""
        if self.origin.checkpoint:
            return self
        recipe = self.recipe.model_copy(update={"settings": settings | self.recipe.settings})
        return replace(self, recipe=recipe, for_large=self.for_large and self.for_large.assuming(**settings))

    def for_scenes(self, sizes: Sequence[tuple[int, int]], finds: bool = False) -> "Request":
        """With the method for those heights and widths, or one that `finds`, if the choice was open."""
        if self.for_large is None:
            return self
        if finds:
            return replace(self.for_large, reason="it learns to find what is boxed")
        height, width = np.median(sizes, axis=0)
        is_large = height * width > _MOST_SHRINKING**2 * np.prod(self.layout.canvas(Survey(sizes)))
        reason = f"the images are {'large' if is_large else 'small'}, at about {height:.0f}×{width:.0f}"
        return replace(self.for_large if is_large else self, for_large=None, reason=reason)

    def for_labels(self, only: str | None) -> "Request":
        """For training scenes that have `only` that class, or else several."""
        earlier, request = self.origin.config, self.for_large or self
        if earlier and earlier.good_class:
            return replace(self, good=earlier.good_class)
        if only is None or earlier or is_own(request.method):
            if self.recipe.settings.get("false_alarms"):
                raise UsageError(
                    "--false-alarms is for a model that learns from good scenes alone, and this data has "
                    "other classes, or boxes. Leave it out, and bound the errors with `calibrate --recall`."
                )
            return self
        check_good_class(only)
        method = built_in(request.method_name, learns_normality=True)
        reason = "the training scenes have one class" if self.for_large else self.reason
        return replace(request, method=method, own=replace(self.own, method=method), good=only, reason=reason)

    def labelling(self, boxes: str | os.PathLike[str] | None) -> Labelling:
        """A run that goes on keeps its task, and so does one from a model of several labels."""
        config, settings = self.origin.config, self.recipe.settings
        if config and (self.origin.checkpoint or isinstance(config.task_of, SeveralLabels)):
            return Labelling.of(config.task_of.name, config.classes, settings, boxes)
        return Labelling(boxes, point_size=settings.get("point_size"))

    def task(self, examples: Sequence[Example]) -> Task:
        """That of the data, unless the earlier model's must hold."""
        earlier, known = self.origin.config, self.origin.trained.classes if self.origin.trained else ()
        if self.good is not None:
            (task := Normality.of(examples, [self.good])).check_labels(examples)
            return task
        if earlier is None:
            return task_for(examples)
        kind = type(earlier.task_of)
        had_mixes = any(";" in name for name in earlier.classes)  # as classes of their own
        if kind is not SeveralLabels and SeveralLabels.suits(examples) and not had_mixes:
            raise UsageError(
                "The earlier model gives a scene one label, and this data gives it any number. "
                "Train a new one, without --from or --resume."
            )
        return kind.of(examples, known)

    def frozen_backbone(self) -> Backbone | None:
        """The network behind the sensor. A method that owns its backbone has none there."""
        if self.method.owns_backbone:
            return None
        source = self.backbone if self.recipe.has_backbone else None
        if self.origin.config is not None:
            return needed_backbone(self.origin.config.backbone, source)
        return None if source is None else open_backbone(source)

    def workload(
        self,
        space: Space,
        steps: int,
        channels: int,
        classes: Sequence[str],
        images: int,
        survey: Survey | None = None,
    ) -> Workload:
        recipe, survey, given = self.recipe, survey or Survey([]), self.recipe.settings
        empty = classes.index(survey.empty_class) if survey.empty_class in classes else None
        return Workload(
            space,
            steps,
            channels,
            len(classes),
            images,
            *recipe.budget,
            recipe.has_backbone,
            survey,
            empty,
            given if recipe.empty is None or empty is None else {**given, "empty_class": empty},
            recipe.backbone,
        )

    def settings(self, workload: Workload) -> Settings:
        preset = self.method.preset(self.recipe.preset, workload)
        return self.method.settings_class.parse({"balance": _BALANCE, **preset, **workload.given})


def resolve(given: Mapping[str, Any], origin: Origin | None = None) -> Request:
    """From options as `read_config` gives them. Whatever their method would refuse is refused now."""
    origin, options = origin or Origin(), {name: each for name, each in given.items() if each is not None}
    sensor = None if isinstance(options.get("sensor", ""), str) else options.pop("sensor")
    own, backbone = OwnCode(sensor=sensor), options.get("backbone")
    if backbone is not None:
        options["backbone"] = _name_of(backbone)
    if "empty" in options:
        options["empty"] = class_name(options["empty"])
    options = origin.options(options, own)

    def under(method: type[Method]) -> Request:
        recipe = Recipe.parse({**options, "method": method_name(method)})
        return _checked(Request(recipe, method, replace(own, method=method), backbone, origin))

    if "method" in options:
        return under(find_method(options["method"]))
    needs_grid = sensor or options.keys() & GridOptions.model_fields.keys() or isinstance(backbone, nn.Module)
    able, faults = [], []
    for name in (_FOR_SMALL,) if needs_grid else (_FOR_SMALL, _FOR_LARGE):
        try:
            able.append(under(METHODS[name]))
        except UsageError as fault:
            faults.append(fault)
    if not able:
        raise faults["empty" in options and -1]
    return replace(able[0], for_large=able[1] if able[1:] else None, reason="the options are for it")


def decoding_of(given: Mapping[str, Any], trained: Decoding = USUAL) -> Decoding:
    """A trained model's, but for what is given."""
    reading = Reading.parse({name: given[name] for name in Reading.model_fields.keys() & given.keys()})
    return Decoding.parse(dict(trained) | reading.model_dump(exclude_defaults=True))


def _checked(request: Request) -> Request:
    recipe, method, name = request.recipe, request.method, request.recipe.method
    if recipe.scales > 1 and not method.takes_scales:
        raise UsageError(f"'{name}' reads a single scale. Leave out --scales, or change the method.")
    if recipe.has_backbone and not (method.takes_backbone or method.owns_backbone):
        able = " or ".join(
            name for name, each in METHODS.items() if each.takes_backbone or each.owns_backbone
        )
        raise UsageError(f"'{name}' takes no backbone. Leave out --backbone, or use {able}.")
    if any(getattr(recipe, each) for each in Encoding.model_fields):
        if method.owns_backbone or not recipe.has_backbone:
            mend = f"'{name}' has none." if method.owns_backbone else "Add --backbone."
            raise UsageError(f"'backbone_side' and 'cached_positions' describe a frozen backbone. {mend}")
        if (recipe.cached_positions or np.inf) < (steps := recipe.steps or GRID_STEPS):
            raise UsageError(f"An episode of {steps} steps needs as many 'cached_positions'. Raise them.")
    if recipe.empty is not None and "empty_class" not in method.settings_class.model_fields:
        raise UsageError(f"'{name}' treats all classes alike. Leave out --empty, or use --method zoom.")
    decoding_of(dict(recipe))
    space, steps = method.layout(LayoutOptions(), Survey([(1024, 1024)]))
    request.settings(request.workload(space, steps, channels=1, classes=["0", "1"], images=2))
    return request


def _name_of(backbone: Source) -> str:
    return os.fspath(backbone) if isinstance(backbone, str | os.PathLike) else type(backbone).__name__
