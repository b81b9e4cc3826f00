"""What a user can ask of a run, from flags, arguments or a config file."""

import json
import math
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.files import read_text
from nextlook.methods.base import Method, Settings, Workload
from nextlook.methods.layout import GRID_STEPS, LayoutOptions, Survey
from nextlook.methods.registry import DEFAULT_METHOD, METHODS, find_method, method_name
from nextlook.scenes.conversions import USUAL, Decoding
from nextlook.training.precision import Precision

Config = str | os.PathLike[str] | Mapping[str, Any] | None

_MAX_BACKBONE_SIDE = 1_024
_DEFAULT_BUDGETS = {"cpu": (5.0, 300), "paper": (24 * 60.0, 300)}  # minutes and epochs, whichever ends first
_BALANCE = 0.5
_DECODING_KEYS = ("keep", "series", "nodata")
_BUDGET_KEYS = ("minutes", "epochs")


class Options(LayoutOptions):
    """A run's options as they were given: `None` is left to the data or the preset."""

    method: str = DEFAULT_METHOD  # a name, and never code
    minutes: PositiveFloat | None = None
    epochs: PositiveInt | None = None
    backbone_side: int | None = Field(default=None, ge=1, le=_MAX_BACKBONE_SIDE)
    cached_positions: PositiveInt | None = None
    calibration: bool = True  # whether to set that split aside
    precision: Precision = "float32"
    seed: int = Field(default=0, ge=0, lt=2**64)
    split_seed: int | None = Field(default=None, ge=0, lt=2**64)  # in place of `seed`, for the split alone
    keep: str | tuple[str, ...] = ()
    series: int | None = None
    nodata: float | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.minutes is not None and self.epochs is not None:
            raise ValueError("Give a budget in --minutes or in --epochs, not both.")
        if (self.backbone_side or self.cached_positions) and not self.backbone:
            raise ValueError("'backbone_side' and 'cached_positions' describe a backbone. Add --backbone.")
        if (self.cached_positions or math.inf) < (steps := self.steps or GRID_STEPS):
            raise ValueError(f"An episode of {steps} steps needs as many 'cached_positions'. Raise them.")
        decoding_of(dict(self))
        return self

    @property
    def budget(self) -> tuple[float | None, int | None]:
        """Minutes and epochs. The run ends when either is spent."""
        if self.minutes is None and self.epochs is None:
            return _DEFAULT_BUDGETS[self.preset]
        return self.minutes, self.epochs

    @property
    def seed_of_split(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    def settings_for(
        self,
        method: type[Method],
        space: Space,
        steps: int,
        channels: int,
        classes: int,
        images: int,
        **others: Any,
    ) -> Settings:
        workload = Workload(
            space,
            steps,
            channels,
            classes,
            images,
            *self.budget,
            bool(self.backbone),
            given=self.settings,
            **others,
        )
        return method.settings_class.parse(
            {"balance": _BALANCE, **method.preset(self.preset, workload), **self.settings}
        )


def decoding_of(given: Mapping[str, Any], trained: Decoding = USUAL) -> Decoding:
    """A trained model's, but for what is given."""
    return Decoding.parse(
        {
            **dict(trained),
            **{name: given[name] for name in _DECODING_KEYS if given.get(name) not in (None, ())},
        }
    )


def parse_options(given: Mapping[str, Any]) -> tuple[Options, type[Method]]:
    """With the method that they name. Whatever it would refuse is refused now, before any data is read."""
    method = find_method(given.get("method", DEFAULT_METHOD))
    options = Options.parse({**given, "method": method_name(method)})
    if options.scales > 1 and not method.takes_scales:
        raise UsageError(
            f"'{options.method}' reads a single scale. Leave out --scales, or change the method."
        )
    if options.backbone and not method.takes_backbone:
        able = " or ".join(name for name, each in METHODS.items() if each.takes_backbone)
        raise UsageError(f"'{options.method}' takes no backbone. Leave out --backbone, or use {able}.")
    options.settings_for(
        method, *method.layout(LayoutOptions(), Survey([(1024, 1024)])), channels=1, classes=2, images=2
    )
    return options, method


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


def read_config(config: Config) -> dict[str, Any]:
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
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}. Mend it there."
        ) from None
    if not isinstance(values, dict):
        raise UsageError(f'{path} must hold names and values, such as {{"minutes": 10}}.')
    for table in (values, *values.values()):  # a file may have come with a download, so it runs no code
        if isinstance(table, dict) and ":" in str(method := table.get("method", "")):
            raise UsageError(
                f"{path} names code to run. If you trust it, give it as --method {method} instead."
            )
    return values
