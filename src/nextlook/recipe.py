"""The options of a training, each declared once.

A field is a key of `--config`. With a `Flag`, it is also a flag of `train` and `compare`, and an argument of
those functions and of the scikit-learn classifier. The command line is built from this, so it needs no torch.
"""

import functools
import inspect
import json
import os
import re
import textwrap
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_type_hints

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from nextlook.core.schema import Schema
from nextlook.errors import UsageError
from nextlook.files import read_text

Config = str | os.PathLike[str] | Mapping[str, Any] | None
Preset = Literal["cpu", "paper"]
Precision = Literal["float32", "bfloat16"]
Function = TypeVar("Function", bound=Callable[..., Any])

NO_BACKBONE = "none"
USUAL_FALSE_ALARMS = 0.05
METHOD_NAMES = (
    "gain, zoom, expac, expac-pixels, rbm, ram, gram, random, cnn, soft-attention, downscale and scan"
)

_METRES = {"": 1, "m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "nm": 1e-9}
_MAX_CANVAS_PIXELS = 1 << 24
_DEFAULT_BUDGETS = {"cpu": (5.0, 300), "paper": (24 * 60.0, 300)}  # minutes and epochs, whichever ends first


@dataclass(frozen=True)
class Flag:
    """Marks a field as a flag and an argument."""

    help: str
    default: str | None = None  # in words
    metavar: str | None = None
    typed_as: Any = None  # on the command line, if not as the field
    in_python: str = ""  # what the argument takes besides
    has_opposite: bool = False  # so that there is a --no-NAME


def in_metres(length: Any) -> Any:
    """A length such as "0.25um", as a number. Anything but text is left as it is."""
    if not isinstance(length, str):
        return length
    found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *(\w*)", length.strip().lower())
    if not found or found[2] not in _METRES:
        raise UsageError(f"'{length}' is not a length. Give it in metres, or as in 30cm, 0.1mm or 0.25um.")
    return float(found[1]) * _METRES[found[2]]


class Budget(Schema):
    minutes: Annotated[
        PositiveFloat | None, Flag("The budget in time, for all that follows decoding.", "5, or 300 epochs")
    ] = None
    epochs: Annotated[PositiveInt | None, Flag("The budget in passes over the data. It is repeatable.")] = (
        None
    )

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        if self.minutes is not None and self.epochs is not None:
            raise ValueError("Give a budget in --minutes or in --epochs, not both.")
        return self


class GridOptions(Schema):
    """What only a grid has."""

    size: Annotated[
        tuple[PositiveInt, PositiveInt] | None,
        Flag(
            "The size to which each image is stretched, for all methods but zoom and scan.",
            "the images' median, up to 128² pixels, or 224² with a backbone",
            "H W",
        ),
    ] = None
    stride: Annotated[
        PositiveInt | None,
        Flag("The spacing of positions.", "half a glimpse; 1 for the paper's expac-pixels"),
    ] = None
    scales: Annotated[
        int, Field(ge=1, le=6), Flag("Patches in a glimpse, each twice as wide and half as sharp.", "1")
    ] = 1
    sensor: Annotated[
        Literal["patch", "retina", "fovea"],
        Flag(
            "A square, a round fovea among growing hexagons, or the fovea alone.",
            "patch",
            in_python="Or your own subclass of `nextlook.parts.PatchSensor`.",
        ),
    ] = "patch"
    fovea: PositiveInt | None = None
    hexagons: int | None = Field(default=None, ge=1, le=256)
    periphery: PositiveInt | None = None

    @model_validator(mode="after")
    def _describes_one_sensor(self) -> Self:
        if self.size and self.size[0] * self.size[1] > _MAX_CANVAS_PIXELS:
            raise ValueError(f"A canvas has at most {_MAX_CANVAS_PIXELS:,} pixels. Lower --size.")
        if self.scales > 1 and self.sensor != "patch":
            raise ValueError("A retina has no scales. Leave out --scales or --sensor.")
        if (self.hexagons or self.periphery) and self.sensor != "retina":
            raise ValueError("'hexagons' and 'periphery' describe a retina. Add --sensor retina.")
        if self.fovea and self.sensor == "patch":
            raise ValueError("A square patch has no 'fovea'. Add --sensor retina or --sensor fovea.")
        return self


class Layout(GridOptions):
    """What a method's space goes by."""

    glimpse: Annotated[
        PositiveInt | None,
        Flag(
            "A glimpse's side, in pixels.",
            "a quarter of the shorter side, and at least 8; zoom: from the data",
        ),
    ] = None
    steps: Annotated[
        PositiveInt | None, Flag("The most glimpses at one image.", "7; zoom: from the data")
    ] = None
    preset: Annotated[
        Preset, Flag("cpu is sized for two cores, and paper has the published sizes.", "cpu", typed_as=str)
    ] = "cpu"
    backbone: Annotated[
        str | None,
        Field(min_length=1),
        Flag(
            "A pretrained network: a hub name such as facebook/dinov2-small, a folder, or none.",
            "none; zoom and its baselines have their own",
            in_python="Or a torch module from pictures (n, channels, height, width) to features.",
        ),
    ] = None
    settings: dict[str, Any] = Field(default_factory=dict)  # the method's, where they depart from the preset

    @property
    def has_backbone(self) -> bool:
        """Whether the user named one. `backbone` is "none" if they asked for none, and else `None`."""
        return self.backbone not in (None, NO_BACKBONE)


class Encoding(Schema):
    """How a frozen backbone is fed.

    A map of features is averaged. Of tokens, the first and the mean are kept, without any registers.

    Attributes:
        backbone_side: Each crop is resized to it. By default it is the glimpse's side, and at least 98 for a
            Hugging Face model. It is rounded up to whole patches, since DINOv2 silently drops what is left
            over a multiple of 14. Enlarging adds no pixels, but DINOv2 was trained on crops of side 98: on
            Imagenette's training images, a cross-validated linear probe names 73% of 56×56 crops at that
            side, and 68% at both 84 and 112. The time grows with the square of the side.
        cached_positions: Encode exactly this many random positions of each training image. By default it is
            12, and up to 60 if a budget in minutes has time to spare.
    """

    backbone_side: int | None = Field(default=None, ge=1, le=1_024)
    cached_positions: PositiveInt | None = None


class Reading(Schema):
    """How files become scenes."""

    keep: Annotated[
        str | tuple[str, ...],
        Flag("What decoding would drop: alpha, pages, a palette's indices, or lut.", None, "A,B", str),
    ] = ()
    series: Annotated[int | None, Flag("Which picture of a file that holds several, from 0.")] = None
    nodata: Annotated[float | None, Flag("The value of a pixel without data.", "the file's own")] = None
    pixel_size: Annotated[
        PositiveFloat | None,
        BeforeValidator(in_metres),
        Flag(
            "The size of a pixel, for files that state none: in metres, or as in 30cm or 0.25um.",
            None,
            "LENGTH",
            str,
        ),
    ] = None


class Sampling(Schema):
    """What is left to chance."""

    seed: Annotated[
        int, Field(ge=0, lt=2**64), Flag("Decides the split, the first weights and the batches.", "0")
    ] = 0
    split_seed: int | None = Field(default=None, ge=0, lt=2**64)  # in place of `seed`, for the split alone
    calibration: bool = True  # whether to set that split aside

    @property
    def seed_of_split(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed


class Learner(Schema):
    method: Annotated[
        str | None,  # a name, and never code
        Flag(
            f"One of {METHOD_NAMES}, or FILE.py:NAME for your own.",
            "zoom for large scenes, and gain for small images",
            in_python='Or "module:NAME", or a subclass of `nextlook.parts.Method`.',
        ),
    ] = None
    empty: Annotated[
        str | None, Flag("For zoom: the class whose scenes hold nothing to find.", "from the data", "CLASS")
    ] = None
    precision: Annotated[Precision, Flag("bfloat16 trains in mixed precision.", "float32")] = "float32"


class Recipe(Sampling, Reading, Encoding, Layout, Budget, Learner):
    """A run's options as they were given: `None` is left to the data or the preset."""

    @property
    def budget(self) -> tuple[float | None, int | None]:
        """Minutes and epochs. The run ends when either is spent."""
        if self.minutes is None and self.epochs is None:
            return _DEFAULT_BUDGETS[self.preset]
        return self.minutes, self.epochs


class Variation(Schema):
    """How training episodes vary, and what their boxes mean. These are among every method's settings."""

    first: Annotated[
        Literal["random", "learned"], Flag("Who chooses the first glimpse.", "random; rbm and gram: learned")
    ] = "random"
    flip: Annotated[bool, Flag("Mirror half of the training images: good for photographs, bad for text.")] = (
        False
    )
    turn: Annotated[
        bool,
        Flag("Turn training images by quarters, if they have no upright. An oblong canvas takes half turns."),
    ] = False
    jitter: Annotated[
        float,
        Field(ge=0, lt=1),
        Flag("Vary their brightness, contrast and colour by this much, such as 0.3.", "the preset's"),
    ] = 0.0
    shift: float = Field(default=1 / 32, ge=0, le=0.5)  # of each side
    partial: Annotated[
        bool,
        Flag("What is not boxed is unknown, not empty.", "only for a single scene", has_opposite=True),
    ] = False
    point_size: Annotated[
        PositiveInt | None,
        Flag("The side of the square that a point in --boxes stands for.", "from their spacing", "PIXELS"),
    ] = None
    false_alarms: Annotated[
        float | None,
        Field(gt=0, lt=1),
        Flag(
            "With good scenes alone: the share of them that may be taken for anomalies.",
            str(USUAL_FALSE_ALARMS),
            "RATE",
        ),
    ] = None


def _flags_of(group: type[Schema]) -> dict[str, tuple[Any, Flag]]:
    plain = get_type_hints(group)  # without their constraints
    return {
        name: (plain[name], mark)
        for name, field in group.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Flag)
    }


FLAGS = _flags_of(Recipe) | _flags_of(Variation)  # each one's type, and its mark


def takes_recipe(*, but: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Spell out a function's `**options` as the flags, in its signature and under its docstring's `Args`.

    It gets every one of them, as `None` where the caller left it out.
    """

    def decorate(function: Function) -> Function:
        *own, rest = inspect.signature(function).parameters.values()
        added, lines = [], []
        for name, (kind, flag) in FLAGS.items():
            if name not in but:
                kind = Any if flag.in_python else kind | None
                added.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=kind))
                words = [f"{name}: {flag.help}", flag.in_python, flag.default and f"Default: {flag.default}."]
                text = " ".join(filter(None, words))
                lines.append(textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8))
        signature = inspect.signature(function).replace(parameters=[*own, *added])

        @functools.wraps(function)
        def spelled_out(*arguments: Any, **given: Any) -> Any:
            signature.bind(*arguments, **given)
            return function(*arguments, **{each.name: None for each in added} | given)

        vars(spelled_out)["__signature__"] = signature
        before, _, after = inspect.cleandoc(function.__doc__ or "").partition("    **options:")
        spelled_out.__doc__ = before + "\n".join(lines) + after[after.find("\n") :] if after else before
        return cast(Function, spelled_out)

    return decorate


def merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """`later`'s options over `earlier`'s. A later budget replaces the earlier, whatever its unit."""
    later = {name: value for name, value in later.items() if value is not None}
    replaced = Budget.model_fields if later.keys() & Budget.model_fields.keys() else ()
    return {
        **{name: value for name, value in earlier.items() if name not in replaced},
        **later,
        "settings": {**earlier.get("settings", {}), **later.get("settings", {})},
    }


def read_config(config: Config, **flags: Any) -> dict[str, Any]:
    """Options from a mapping or a file, under any `flags`. The method's settings go under `settings`."""
    values = (
        {} if config is None else dict(config) if isinstance(config, Mapping) else _read_file(Path(config))
    )
    nested = values.pop("settings", {})
    if not isinstance(nested, Mapping):
        raise UsageError("In the config, 'settings' must be a table of names and values.")
    options = {name: values.pop(name) for name in Recipe.model_fields if name in values}
    options["settings"] = {**values, **nested}
    given = {name: value for name, value in flags.items() if value is not None}
    return merged(options, read_config(given)) if given else options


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
