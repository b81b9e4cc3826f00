"""A scene as a sensor's reads show it."""

import numpy as np

from nextlook.core.space import Ints, Picture, Space
from nextlook.scenes.resample import resize


def seen_through(
    space: Space,
    positions: Ints,
    size: tuple[int, int],
    picture: Picture,
    unseen: tuple[float, ...],
    gist_size: tuple[int, int] | None = None,
) -> Picture:
    """The picture of a scene of this size where the reads (reads, axes) cover it, as sharp as they were."""
    seen = np.full_like(picture, unseen)
    if gist_size is not None:
        seen = resize(resize(picture, *gist_size), *picture.shape[:2])
    space.paint(seen, picture, positions, size, resize)
    return seen
