"""A scene as a sensor's reads show it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextlook.core.boxes import Box
from nextlook.core.geometry import Geometry, Retina
from nextlook.core.space import Ints, Space
from nextlook.scenes.resample import resize
from nextlook.sensors.retina import UNSEEN, cell_map

Picture = NDArray[np.float32]  # (height, width, 3), of any size


def seen_through(
    space: Space,
    positions: NDArray[np.int64],
    size: tuple[int, int],
    picture: Picture,
    unseen: tuple[float, ...],
    gist_size: tuple[int, int] | None = None,
) -> Picture:
    """The picture of a scene of this size where the reads (reads, axes) cover it, as sharp as they were."""
    seen = np.full_like(picture, unseen)
    if gist_size is not None:
        seen = resize(resize(picture, *gist_size), *picture.shape[:2])
    if not isinstance(space, Geometry):
        _paint_regions(
            seen,
            space.boxes(positions, np.array(size)),
            space.shapes(positions, np.array(size)),
            size,
            picture,
        )
    elif space.retina is None:
        _paint_patches(seen, space, positions, picture)
    else:
        _paint_retinas(seen, space, space.retina, positions, picture)
    return seen


def covered(box: ArrayLike, size: tuple[int, int], shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The pixels that a box in a scene of this size touches, in a picture of that shape."""
    corner, extent = np.reshape(box, (2, 2))
    start, end = corner * shape[:2] // size, -(-(corner + extent) * shape[:2] // size)
    return slice(start[0], end[0]), slice(start[1], end[1])


def _paint_regions(seen: Picture, boxes: Ints, shapes: Ints, size: tuple[int, int], picture: Picture) -> None:
    for row in np.argsort(shapes[:, 0] / boxes[:, 2], kind="stable"):  # the sharpest last
        part = picture[place := covered(boxes[row], size, picture.shape)]
        seen[place] = resize(resize(part, *np.minimum(shapes[row], part.shape[:2])), *part.shape[:2])


def _paint_patches(seen: Picture, geometry: Geometry, positions: NDArray[np.int64], picture: Picture) -> None:
    for scale in reversed(range(geometry.scales)):
        for position in positions:
            box = Box._make(geometry.boxes(position, np.array(picture.shape[:2]), scale).tolist())
            seen[box.slices] = picture[box.slices]
            if scale:
                pixels = -(-geometry.windows(position, scale)[2:] // 2**scale)
                seen[box.slices] = resize(resize(picture[box.slices], *pixels), box.height, box.width)


def _paint_retinas(
    seen: Picture, geometry: Geometry, retina: Retina, positions: NDArray[np.int64], picture: Picture
) -> None:
    cells = np.pad(cell_map(retina, geometry.glimpse), 1, constant_values=UNSEEN)
    areas = np.bincount(cells[cells != UNSEEN])
    canvas_rows, canvas_columns = (
        (2 * np.arange(shown) + 1) * side // (2 * shown)
        for shown, side in zip(picture.shape[:2], (geometry.height, geometry.width), strict=True)
    )
    smallest = np.full(picture.shape[:2], np.inf)  # the area of the cell that each pixel shows
    for top, left in positions - retina.periphery - 1:
        rows, columns = (
            lines.clip(0, len(cells) - 1) for lines in (canvas_rows - top, canvas_columns - left)
        )
        owners = cells[np.ix_(rows, columns)]
        for cell in np.unique(owners[owners >= retina.fovea]):
            members = owners == cell
            sharper = members & (areas[cell] < smallest)
            seen[sharper], smallest[sharper] = picture[members].mean(axis=0), areas[cell]
        in_fovea = (owners != UNSEEN) & (owners < retina.fovea)
        seen[in_fovea], smallest[in_fovea] = picture[in_fovea], 0
