"""How a scene differs from a model's training images, in ways that would spoil its answer in silence."""

import numpy as np

from nextlook.core.preprocessing import to_training_units
from nextlook.core.scene import Crop, Scene
from nextlook.core.space import Space
from nextlook.model.config import ModelConfig
from nextlook.scenes.resample import resize
from nextlook.scenes.views import ALIKE_SCALES


def scale_of(pixel_size: float, width: int, space: Space) -> float:
    """The metres across one of the pixels that a model sees at its finest."""
    return pixel_size * (width / space.canvas[1] if space.canvas else 1)


def in_words(metres: float) -> str:
    return f"{metres * 1e6:.3g} µm" if metres < 1e-3 else f"{metres:.3g} m"


def other_magnification(scene: Scene, config: ModelConfig, space: Space) -> str | None:
    if scene.pixel_size is None or config.pixel_size is None:
        return None
    own = scale_of(scene.pixel_size, scene.shape[1], space)
    if 1 / ALIKE_SCALES <= own / config.pixel_size <= ALIKE_SCALES:
        return None
    return (
        f"the model sees it at {in_words(own)} a pixel, and learned at {in_words(config.pixel_size)}. "
        "Give a scene of that magnification"
    )


def other_range(scene: Scene, config: ModelConfig) -> str | None:
    """Such as 12 bits in a 16-bit file, for a model of 8-bit images."""
    units = config.preprocessing
    if scene.dtype == np.uint8 and units.white == 255:
        return None
    if (sample := scene.sample()) is None:
        return None
    values = to_training_units(sample.astype(np.float32), scene.dtype, units.white)
    if not len(values := values[np.isfinite(values)]):
        return None
    mean, deviation, spread = np.mean(units.mean), max(units.deviation), np.ptp(values)
    is_faint = 0 < spread < deviation / (64 if scene.dtype.name in config.types else 1)
    is_far = abs(values.mean() - mean) > 8 * deviation + np.ptp(units.mean) or values.max() > 2 * (
        units.white or np.inf
    )
    if not (is_faint or is_far):
        return None
    trained = f"{' or '.join(config.types)} images" if config.types else "images"
    return (
        f"its {scene.dtype.name} values are far from those of the model's {trained}, which had a mean of "
        f"{mean:.4g} and a deviation of {deviation:.4g}. Save it with their depth and range"
    )


def lacks_data(crop: Crop) -> bool:
    """In most of it."""
    return crop.dtype.kind == "f" and bool(np.isnan(resize(crop, 8, 8)).mean() > 0.5)
