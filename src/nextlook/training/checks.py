"""What `train` refuses or warns of in a data set, each as early as it can be known."""

import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nextlook.core.geometry import Geometry, as_grid
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.data.canvases import Stored, dim_type, odd_channels
from nextlook.data.dataset import Example
from nextlook.errors import UnreadableImageError, UsageError, listed, warn
from nextlook.methods.base import Method
from nextlook.methods.layout import Survey
from nextlook.model.config import ModelConfig, OwnCode, StopConfig
from nextlook.model.departures import in_words, scale_of
from nextlook.nn.backbone import Backbone
from nextlook.scenes.images import name_of, stored_size
from nextlook.scenes.views import ALIKE_SCALES
from nextlook.training.options import Options

_TINY = 100
_MOST_SHRINKING = 4
_MAX_BATCH_VALUES = 1 << 30


def check_sizes(
    method: type[Method],
    options: Options,
    earlier: ModelConfig | None,
    examples: list[Example],
    survey: Survey,
) -> None:
    """By the files' headers, since large scenes take long to decode."""
    sizes: dict[tuple[int, int], object] = {}
    every = []
    for example in examples:
        if isinstance(example.source, str | os.PathLike):
            with suppress(UnreadableImageError):  # which is reported when it is read in earnest
                every.append(stored_size(example.source, example.decoding))
                sizes[every[-1]] = example.source
    if every:
        space = (
            earlier.parsed_for(method) if earlier else method.layout(options, replace(survey, sizes=every))
        )[0]
        for size, source in sizes.items():
            try:
                space.check_size(size)
            except UnreadableImageError as error:
                raise UsageError(f"{source}: {error}") from error


def check_limits(
    method: type[Method], options: Options, space: Space, steps: int, channels: int, examples: list[Example]
) -> None:
    """Build the method once, so that what it refuses does not wait for the images."""
    settings = options.settings_for(method, space, steps, channels, 2, len(examples))
    check_batch(min(len(examples), settings.batch_size), space.canvas or (1, 1), channels)
    ModelConfig(
        method=options.method,
        classes=("", "1"),
        geometry=space.model_dump(mode="json"),
        preprocessing=Preprocessing(white=1, mean=(0,) * channels, deviation=(1,) * channels),
        stop=StopConfig(steps=steps),
        settings=settings.model_dump(mode="json"),
    ).build()


def common_pixel_size(images: Stored, space: Space) -> float | None:
    stated = images.rows[images.rows["pixel_size"] > 0]
    if not len(stated):
        return None
    scales = [scale_of(size, width, space) for size, width in stated[["pixel_size", "width"]].tolist()]
    if max(scales) > ALIKE_SCALES**2 * min(scales):
        warn(
            f"The images differ in magnification: the model sees from {in_words(min(scales))} to "
            f"{in_words(max(scales))} a pixel. None is resampled, so check that this does not give the class "
            "away."
        )
    return float(np.median(scales))


def check_layout(
    method: type[Method], space: Space, steps: int, own: OwnCode, backbone: Backbone | None
) -> None:
    if type(space) is not method.space_class:
        raise UsageError(
            f"{method.__name__}.layout gives a {type(space).__name__}. Set `space_class` to that."
        )
    if isinstance(space, Geometry):
        space.check_steps(steps)
        if own.sensor and (space.scales > 1 or space.retina or space.whole):
            raise UsageError("A sensor of your own reads one square: not scales, a retina or whole images.")
    elif own.sensor or (backbone and not isinstance(space, Pyramid)):
        as_grid(space, "A backbone" if backbone else "A sensor of your own")


def warn_of_shrinking(options: Options, space: Space, survey: Survey) -> None:
    height, width = np.median(survey.sizes, axis=0)
    factor = math.sqrt(height * width / math.prod(space.canvas)) if space.canvas else 1
    if factor > _MOST_SHRINKING and options.method != "downscale":
        warn(
            f"'{options.method}' shrinks these scenes {factor:.1f} times, so small details are lost. "
            "If they decide the class, use --method zoom."
        )


def common_channels(canvases: Stored, examples: list[Example]) -> int:
    channels, odd = odd_channels(canvases.rows["channels"])
    if len(odd):
        others = (f"{name_of(examples[at].source, at)} has {canvases.rows['channels'][at]}" for at in odd)
        raise UsageError(
            f"The images differ in their number of channels: most have {channels}, but {listed(others, 3)}. "
            "Only grey and RGB mix."
        )
    return channels


def warn_of_mixed_units(canvases: Stored, examples: list[Example], white: float | None) -> None:
    rows = canvases.rows
    if white is not None and (dim := dim_type(rows["type"].astype(str), rows["peak"] / rows["white"])):
        warn(f"{name_of(examples[dim[1]].source, dim[1])}: {dim[0]}")
    if white is None and len(set(rows["type"].tolist())) > 1:
        odd = (
            name_of(examples[at].source, int(at)) for at in np.flatnonzero(np.isnan(canvases.rows["white"]))
        )
        warn(
            "The images are of several types, but none is rescaled, since these have values outside the "
            f"usual range: {listed(odd, 3)}. Unless all are in the same units, convert them."
        )


def check_batch(images: int, canvas: tuple[int, int], channels: int) -> None:
    if images * math.prod(canvas) * channels > _MAX_BATCH_VALUES:
        raise UsageError(
            f"A batch of {images} images of {canvas[0]}×{canvas[1]}×{channels} is over the limit "
            f"of {_MAX_BATCH_VALUES:,} values. Lower --size, or 'batch_size' in --config."
        )


def check_amounts(labels: dict[str, list[str]], classes: list[str], *, wants_test: bool) -> None:
    counts = Counter(labels["train"])
    if len(counts) < 2:
        raise UsageError(
            f"Training needs at least two classes, and found only: {listed(counts)}. Add another."
        )
    if counts.total() < _TINY:
        warn(f"There are only {counts.total()} training images, so expect the model to be unreliable.")
    if single := [name for name in classes if counts[name] == 1]:
        warn(f"These classes have only one training image: {listed(single)}.")
    if absent := [name for name in classes if counts[name] == 0]:
        warn(f"These classes have no training image, and will not be recognised: {listed(absent)}.")
    if not labels["test"] and wants_test:
        warn("There are too few images or groups to spare any for a test, so `eval` needs other data.")
    if not labels["validation"]:
        warn("There are too few images or groups to spare any for validation, so the last weights are kept.")
