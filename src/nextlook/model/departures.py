"""A scene's pixel size, beside that of a model's training images."""

import numpy as np

from nextlook.core.space import Space
from nextlook.errors import UnreadableImageError
from nextlook.scenes.views import factor_between

# The factor that brings a scene to the model's pixel size or, if none would, 1 and a remark on that.
Magnification = tuple[float, str | None]

_MOST_RESCALED = 64  # times; beyond that, the stated size is more likely to be wrong


def scale_of(pixel_size: float, width: int, space: Space) -> float:
    """The metres across one of the pixels that a model sees at its finest."""
    return pixel_size * width / int(space.framed(np.array([1, width]))[1])


def in_words(metres: float) -> str:
    return f"{metres * 1e6:.3g} µm" if metres < 1e-3 else f"{metres:.3g} m"


def magnified(
    size: tuple[int, int], pixel_size: float | None, trained: float | None, space: Space
) -> Magnification:
    if not (pixel_size and trained):
        return 1.0, None
    own = scale_of(pixel_size, size[1], space)
    if (factor := factor_between(own, trained)) == 1:
        return 1.0, None
    both = f"at {in_words(own)} a pixel, and learned at {in_words(trained)}"
    if scale_of(pixel_size, 2 * size[1], space) != own:  # a canvas is stretched over a scene of any size
        return 1.0, f"the model sees it {both}. Give a scene that covers as much as the training images did"
    if not 1 / _MOST_RESCALED <= factor <= _MOST_RESCALED:
        raise UnreadableImageError(
            f"The model would see it {both}. Check its pixel size, which is in metres."
        )
    return factor, None
