"""A model's description, which is what `config.json` holds."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from nextlook.core.calibration import Calibration, Miscounts
from nextlook.core.interfaces import Sensor
from nextlook.core.ordinary import Ordinary
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.schema import Schema
from nextlook.core.space import Space
from nextlook.core.task import Task
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Settings
from nextlook.methods.registry import built_in, is_own, method_name
from nextlook.migrations.models import RETIRED, upgraded
from nextlook.nn.backbone import Backbone, BackboneConfig
from nextlook.scenes.conversions import Decoding
from nextlook.sensors.patch import PatchSensor
from nextlook.tasks import saved_task
from nextlook.tasks.normality import Normality

FORMAT_VERSION = 2

PixelType = Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]

_GLOBAL_GENERATOR = threading.Lock()


class StopConfig(Schema):
    steps: PositiveInt
    calibration: Calibration | None = None

    @model_validator(mode="after")
    def _has_values_for_each_step(self) -> Self:
        fitted = self.calibration
        by_step = () if fitted is None else (fitted.temperatures, fitted.thresholds or fitted.temperatures)
        floors = [fitted.recall.floors] if fitted and fitted.recall else []
        if any(len(values) != self.steps for values in (*by_step, *floors)):
            raise ValueError(f"The calibration does not have values for {self.steps} steps.")
        return self


@dataclass(frozen=True)
class OwnCode:
    """A user's own classes. A saved model holds just their names, so the user passes them again."""

    method: type[Method] | None = None
    sensor: type[PatchSensor] | None = None

    def __post_init__(self) -> None:
        kind = self.sensor
        if kind is not None and not (isinstance(kind, type) and issubclass(kind, PatchSensor)):
            raise UsageError(f"A sensor is a subclass of `nextlook.parts.PatchSensor`, not {kind!r}.")

    @property
    def sensor_name(self) -> str | None:
        return None if self.sensor is None else self.sensor.__name__


class ModelConfig(Schema):
    format_version: int = FORMAT_VERSION
    method: str
    own_method: bool = False  # so `method` is the name of a user's class
    retired: bool = False  # so `method` is an earlier design of that name, which `migrations` keeps
    classes: tuple[str, ...]
    task: dict[str, Any] = Field(default={"name": "label"})  # its name, and any fields of its own
    geometry: dict[str, Any]  # the fields of the method's space
    preprocessing: Preprocessing
    backbone: BackboneConfig | None = None
    sensor: str | None = None  # the name of a user's own class
    stop: StopConfig
    settings: dict[str, Any]  # all of the method's, so that a later change of a default changes no model
    known_by_index: bool = False  # some of its images, whose pixels changed from one read to the next
    types: tuple[PixelType, ...] = ()  # that its images may have had, to know a converted copy by
    repeats: tuple[PositiveInt, ...] = ()  # for each class, how often an epoch held its images, if not once
    decoding: Decoding = Decoding()
    columns: dict[Annotated[str, Field(pattern="^(file|label|split|group)$")], str] = Field(
        default_factory=dict
    )  # that were named
    pixel_range: tuple[PositiveFloat, PositiveFloat] | None = None  # on a grid, around `pixel_size`
    pixel_size: PositiveFloat | None = None  # in metres, as the model saw its images, if their files state it
    ordinary: Ordinary | None = None  # without it, no scene is held
    miscounts: dict[str, Miscounts] = Field(default_factory=dict)  # by class, if its count is calibrated

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Of any format version so far."""
        try:
            values = upgraded(values)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"A part of the config is missing or malformed: {error}.") from None
        return super().parse(values)

    @property
    def task_of(self) -> Task:
        return saved_task(self.classes, self.task)

    @property
    def good_class(self) -> str | None:
        """If it learned what is normal."""
        return self.classes[0] if self.task.get("name") == Normality.name else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        recall = self.stop.calibration and self.stop.calibration.recall
        if len(self.repeats) not in (0, len(self.classes)) or (recall and recall.label >= len(self.classes)):
            raise ValueError(f"The 'repeats' or the 'recall' are not of {len(self.classes)} classes.")
        saved_task(self.classes, self.task)
        if not self.own_method:
            self.parsed_for(self.method_class(None))
        return self

    def parsed_for(self, method: type[Method]) -> tuple[Space, Settings]:
        space = method.space_class.parse(self.geometry)
        space.check_steps(self.stop.steps)
        return space, method.settings_class.parse(self.settings)

    def method_class(self, given: type[Method] | None) -> type[Method]:
        """The built-in one, or else the one that the user gave, which must have the right name."""
        if given is not None and (method_name(given), is_own(given)) != (self.method, self.own_method):
            raise UsageError(
                f"The model's method was {self.method}, not {method_name(given)}. Change --method."
            )
        if given is None and self.own_method:
            raise UsageError(
                f"This model was trained with a method of your own, and a model never names code to run. "
                f"Add --method FILE.py:{self.method}, or in Python, method={self.method}."
            )
        if self.retired and self.method not in RETIRED:
            raise UsageError(f"There is no earlier design of '{self.method}'.")
        if self.retired:
            return resolve_name(RETIRED[self.method])
        return given if given and self.own_method else built_in(self.method, self.good_class is not None)

    def plain_sensor(self, own: OwnCode) -> Sensor:
        """Without any backbone."""
        method = self.method_class(own.method)
        space = self.parsed_for(method)[0]
        sensor = method.sensor_for(space, self.preprocessing)
        if own.sensor is None:
            return sensor
        space.check_own_sensor()
        return own.sensor(sensor.geometry, self.preprocessing)

    def build(self, own: OwnCode | None = None, seed: int = 0, backbone: Backbone | None = None) -> Method:
        """The untrained method. If it needs a backbone, it cannot sense without it."""
        own = own or OwnCode()
        method, task, sensor = self.method_class(own.method), self.task_of, self.plain_sensor(own)
        if not method.takes_any_task:
            task.check_one_label(f"The method '{self.method}'")
        if self.backbone is not None:
            sensor = method.with_backbone(sensor, self.backbone, backbone)
        # Layers draw their first weights from torch's global generator, which the caller gets back as it was.
        with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            built = method(self.parsed_for(method)[1], sensor, task.outputs, self.stop.steps)
        built.task = task
        built.take_task()
        return built.eval()

    def describe(self, space: Space) -> str:
        """What an episode reads, in words."""
        through = "" if self.backbone is None else f", through {Path(self.backbone.name).name}"
        return space.describe(self.stop.steps) + through
