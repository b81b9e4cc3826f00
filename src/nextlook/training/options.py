"""What a user can ask of a run, from flags, arguments or a config file."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from nextlook.core.files import read_text
from nextlook.core.geometry import MAX_HEXAGONS, MAX_SCALES, Geometry
from nextlook.core.schema import Schema
from nextlook.errors import UsageError
from nextlook.methods.base import Preset, Settings, Workload
from nextlook.methods.registry import DEFAULT_METHOD, METHODS, find_method
from nextlook.model.config import check_steps
from nextlook.sensors.retina import disc_pixels
from nextlook.training.precision import Precision

_STANDARD_GLIMPSE = 8
_DEFAULT_SIDE = 128  # what two cores can train on
_DEFAULT_SIDE_WITH_BACKBONE = 224
_MAX_BACKBONE_SIDE = 1_024
_MAX_CANVAS_PIXELS = 1 << 24
_HEXAGONS = 60  # as in Larochelle and Hinton 2010
_DEFAULT_BUDGETS = {"cpu": (5.0, 300), "paper": (24 * 60.0, 300)}  # minutes and epochs, whichever ends first
_BUDGET_KEYS = ("minutes", "epochs")
_ANY_GEOMETRY = Geometry(height=32, width=32, glimpse=8, stride=4)


class Options(Schema):
    """A run's options as they were given: `None` is left to the data or the preset."""

    method: str = DEFAULT_METHOD
    preset: Preset = "cpu"
    minutes: PositiveFloat | None = None
    epochs: PositiveInt | None = None
    size: tuple[PositiveInt, PositiveInt] | None = None
    glimpse: PositiveInt | None = None
    stride: PositiveInt | None = None
    scales: int = Field(1, ge=1, le=MAX_SCALES)
    sensor: Literal["patch", "retina", "fovea"] = "patch"
    fovea: PositiveInt | None = None
    hexagons: int | None = Field(None, ge=1, le=MAX_HEXAGONS)
    periphery: PositiveInt | None = None
    steps: PositiveInt = 7
    backbone: str | None = Field(None, min_length=1)  # a hub name, a folder, or the name of a module's class
    backbone_side: int | None = Field(None, ge=1, le=_MAX_BACKBONE_SIDE)
    cached_positions: PositiveInt | None = None
    calibration: bool = True  # whether to set that part aside
    precision: Precision = "float32"
    seed: int = Field(0, ge=0, lt=2**64)
    split_seed: int | None = Field(None, ge=0, lt=2**64)  # in place of `seed`, for the split alone
    settings: dict[str, Any] = Field(default_factory=dict)  # the method's, where they depart from the preset

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.minutes is not None and self.epochs is not None:
            raise ValueError("Give a budget in --minutes or in --epochs, not both.")
        if self.size and self.size[0] * self.size[1] > _MAX_CANVAS_PIXELS:
            raise ValueError(f"A canvas has at most {_MAX_CANVAS_PIXELS:,} pixels. Lower --size.")
        method = find_method(self.method)
        if self.scales > 1 and not (method.takes_scales or method.reads_whole):
            raise ValueError(
                f"'{self.method}' reads a single scale. Leave out --scales, or change the method."
            )
        if self.backbone and not method.takes_backbone:
            able = " or ".join(name for name, each in METHODS.items() if each.takes_backbone)
            raise ValueError(f"'{self.method}' takes no backbone. Leave out --backbone, or use {able}.")
        if (self.backbone_side or self.cached_positions) and not self.backbone:
            raise ValueError("'backbone_side' and 'cached_positions' describe a backbone. Add --backbone.")
        if (self.cached_positions or self.steps) < self.steps:
            raise ValueError(
                f"An episode of {self.steps} steps needs as many 'cached_positions'. Raise them."
            )
        if self.scales > 1 and self.sensor != "patch":
            raise ValueError("A retina has no scales. Leave out --scales or --sensor.")
        if (self.hexagons or self.periphery) and self.sensor != "retina":
            raise ValueError("'hexagons' and 'periphery' describe a retina. Add --sensor retina.")
        if self.fovea and self.sensor == "patch":
            raise ValueError("A square patch has no 'fovea'. Add --sensor retina or --sensor fovea.")
        # So that a bad setting is refused before any data is read.
        self.settings_for(_ANY_GEOMETRY, channels=1, classes=2, images=2)
        return self

    @property
    def budget(self) -> tuple[float | None, int | None]:
        """Minutes and epochs. The run ends when either is spent."""
        if self.minutes is None and self.epochs is None:
            return _DEFAULT_BUDGETS[self.preset]
        return self.minutes, self.epochs

    @property
    def episode_steps(self) -> int:
        return 1 if find_method(self.method).reads_whole else self.steps

    @property
    def default_side(self) -> int:
        """That of the largest square canvas that is chosen unasked."""
        return _DEFAULT_SIDE_WITH_BACKBONE if self.backbone else _DEFAULT_SIDE

    @property
    def seed_of_split(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    def settings_for(self, geometry: Geometry, channels: int, classes: int, images: int) -> Settings:
        method = find_method(self.method)
        workload = Workload(
            geometry, self.episode_steps, channels, classes, images, *self.budget, bool(self.backbone)
        )
        return method.settings.parse({**method.preset(self.preset, workload), **self.settings})

    def geometry_for(self, default_size: tuple[int, int]) -> Geometry:
        height, width = self.size or default_size
        if find_method(self.method).reads_whole:
            return Geometry.of_whole(height, width)
        shorter = min(height, width)
        glimpse = self.glimpse or min(shorter, max(_STANDARD_GLIMPSE, shorter // 4))
        stride = self.stride or find_method(self.method).strides.get(self.preset, max(1, glimpse // 2))
        sizes = {"height": height, "width": width, "glimpse": glimpse, "stride": stride}
        geometry = Geometry.parse({**sizes, "scales": self.scales, "retina": self._retina(glimpse)})
        check_steps(self.steps, geometry)
        return geometry

    def _retina(self, glimpse: int) -> dict[str, int] | None:
        if self.sensor == "patch":
            return None
        has_hexagons = self.sensor == "retina"
        return {
            "fovea": self.fovea or disc_pixels(glimpse),
            "hexagons": self.hexagons or has_hexagons * _HEXAGONS,
            "periphery": self.periphery or has_hexagons * (3 * glimpse // 2),
        }


def merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """`later`'s options over `earlier`'s. A later budget replaces the earlier, whatever its unit."""
    later = {name: value for name, value in later.items() if value is not None}
    replaced = _BUDGET_KEYS if any(name in later for name in _BUDGET_KEYS) else ()
    settings = {**earlier.get("settings", {}), **later.get("settings", {})}
    return {
        **{name: value for name, value in earlier.items() if name not in replaced},
        **later,
        "settings": settings,
    }


def read_config(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Options from a mapping or a file. A method's settings stand beside them, or under `settings`."""
    values = (
        {} if config is None else dict(config) if isinstance(config, Mapping) else _read_file(Path(config))
    )
    nested = values.pop("settings", {})
    if not isinstance(nested, Mapping):
        raise UsageError("In the config, 'settings' must be a table of names and values.")
    options = {name: values.pop(name) for name in Options.model_fields if name in values}
    return {**options, "settings": {**values, **nested}}


def _read_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"There is no config file at {path}. Check the path.")
    text = "\n".join(read_text(path).splitlines())
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    try:
        values = json.loads(text) if is_json else tomllib.loads(text)
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. Mend it there."
        ) from None
    if not isinstance(values, dict):
        raise UsageError(f'{path} must hold names and values, such as {{"minutes": 10}}.')
    return values
