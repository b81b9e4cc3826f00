"""A scene's pixel size, beside that of a model's training images."""

import numpy as np

from nextlook.core.space import Space
from nextlook.scenes.views import factor_between, scaled_size


def scale_of(pixel_size: float, width: int, space: Space) -> float:
    """The metres across one of the pixels that a model sees at its finest."""
    return pixel_size * width / int(space.framed(np.array([1, width]))[1])


def in_words(metres: float) -> str:
    return f"{metres * 1e6:.3g} µm" if metres < 1e-3 else f"{metres:.3g} m"


def magnified(
    size: tuple[int, int], pixel_size: float | None, trained: float | None, space: Space
) -> tuple[float, str | None]:
    """The factor that brings a scene to the `trained` pixel size or, if none would, a remark on that."""
    if not (pixel_size and trained):
        return 1.0, None
    own = scale_of(pixel_size, size[1], space)
    if (factor := factor_between(own, trained)) == 1:
        return 1.0, None
    if len(space.alike([size, scaled_size(size, factor)])) > 1:
        return factor, None
    return 1.0, (
        f"the model sees it at {in_words(own)} a pixel, and learned at {in_words(trained)}. "
        "Give a scene that covers as much as the training images did"
    )
