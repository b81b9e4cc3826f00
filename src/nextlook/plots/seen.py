"""A scene as a sensor's reads show it."""

import numpy as np
from numpy.typing import NDArray

from nextlook.core.geometry import Box, Geometry, Retina
from nextlook.scenes.resample import resize
from nextlook.sensors.retina import UNSEEN, cell_map

Picture = NDArray[np.float32]  # (height, width, 3), of any size


def seen_through(
    geometry: Geometry,
    positions: NDArray[np.int64],
    picture: Picture,
    unseen: tuple[float, ...],
    gist_size: tuple[int, int] | None = None,
) -> Picture:
    """The picture where the reads at positions (reads, 2) cover it, each part as sharp as it was read."""
    seen = np.full_like(picture, unseen)
    if gist_size is not None:
        seen = resize(resize(picture, *gist_size), *picture.shape[:2])
    if geometry.retina is None:
        _paint_patches(seen, geometry, positions, picture)
    else:
        _paint_retinas(seen, geometry, geometry.retina, positions, picture)
    return seen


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
