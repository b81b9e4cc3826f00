"""A model's description, which is what `config.json` holds."""

import threading
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import Field, PositiveInt, model_validator

from nextlook.core.calibration import Calibration
from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Agent
from nextlook.core.schema import Schema
from nextlook.errors import UsageError
from nextlook.methods.base import Settings
from nextlook.methods.registry import find_method
from nextlook.nn.backbone import Backbone, BackboneConfig
from nextlook.sensors.backbone import BackboneSensor
from nextlook.sensors.multiscale import MultiScaleSensor
from nextlook.sensors.patch import PatchSensor, WholeSensor
from nextlook.sensors.preprocessing import Preprocessing
from nextlook.sensors.retina import RetinaSensor

FORMAT_VERSION = 1

_GLOBAL_GENERATOR = threading.Lock()


class StopConfig(Schema):
    steps: PositiveInt
    calibration: Calibration | None = None

    @model_validator(mode="after")
    def _has_values_for_each_step(self) -> Self:
        fitted = self.calibration
        by_step = () if fitted is None else (fitted.temperatures, fitted.thresholds or fitted.temperatures)
        if any(len(values) != self.steps for values in by_step):
            raise ValueError(f"The calibration does not have values for {self.steps} steps.")
        return self


class ModelConfig(Schema):
    format_version: int = FORMAT_VERSION
    method: str
    classes: tuple[str, ...] = Field(min_length=2)
    geometry: Geometry
    preprocessing: Preprocessing
    backbone: BackboneConfig | None = None
    sensor: str | None = None  # the name of a user's own class, which they pass again to `load`
    stop: StopConfig
    settings: dict[str, Any]  # all of the method's, so that a later change of a default changes no model

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        check_steps(self.stop.steps, self.geometry)
        self.typed_settings()
        return self

    @property
    def reads(self) -> str:
        """What an episode reads, in words."""
        geometry = self.geometry
        canvas = f"on a {geometry.height}×{geometry.width} canvas"
        if geometry.whole:
            return f"whole images {canvas}"
        glimpse = f"{geometry.glimpse}×{geometry.glimpse}"
        if geometry.scales > 1:
            glimpse += f"×{geometry.scales} scales"
        if retina := geometry.retina:
            glimpse = f"{retina.fovea} pixels" + (
                f" and {retina.hexagons} hexagons" if retina.hexagons else ""
            )
        through = "" if self.backbone is None else f", through {Path(self.backbone.name).name}"
        return f"{self.stop.steps} glimpses of {glimpse} at stride {geometry.stride} {canvas}{through}"

    def typed_settings(self) -> Settings:
        return find_method(self.method).settings.parse(self.settings)

    def check_sensor(self, kind: type[PatchSensor] | None) -> None:
        if (given := sensor_name(kind)) == self.sensor:
            return
        if self.sensor is None:
            raise UsageError(f"This model was not trained with {given}. Leave out `sensor`.")
        raise UsageError(
            f"This model was trained with a sensor of your own. Open it in Python, with "
            f"`nextlook.load(folder, sensor={self.sensor})`."
        )

    def build(
        self, seed: int = 0, backbone: Backbone | None = None, sensor_kind: type[PatchSensor] | None = None
    ) -> Agent:
        """The untrained parts. If they need a backbone, they cannot sense without it."""
        inner = (sensor_kind or _sensor_kind(self.geometry))(self.geometry, self.preprocessing)
        sensor = inner if self.backbone is None else BackboneSensor(inner, self.backbone, backbone)
        # Layers draw their first weights from torch's global generator, which the caller gets back as it was.
        with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return find_method(self.method).build(self.typed_settings(), sensor, len(self.classes)).eval()


def sensor_name(kind: type[PatchSensor] | None) -> str | None:
    if kind is not None and not (isinstance(kind, type) and issubclass(kind, PatchSensor)):
        raise UsageError(f"A sensor is a subclass of `nextlook.parts.PatchSensor`, not {kind!r}.")
    return None if kind is None else kind.__name__


def _sensor_kind(geometry: Geometry) -> type[PatchSensor]:
    if geometry.whole:
        return WholeSensor
    return RetinaSensor if geometry.retina else MultiScaleSensor if geometry.scales > 1 else PatchSensor


def check_steps(steps: int, geometry: Geometry) -> None:
    if steps > geometry.positions:
        raise UsageError(
            f"{steps} steps are more than the {geometry.positions} position(s) that a glimpse of "
            f"{geometry.glimpse} pixels has at stride {geometry.stride} on the "
            f"{geometry.height}×{geometry.width} canvas. Lower --steps, --stride or --glimpse."
        )
