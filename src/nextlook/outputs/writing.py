"""`nextlook.write_finds`."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nextlook.errors import UnreadableImageError, UsageError
from nextlook.files import save
from nextlook.geojson import FINDS_MARK, classes_in, geojson_of_finds
from nextlook.model.finds import Finds
from nextlook.model.model import Model, classifier_of
from nextlook.outputs.tables import CocoResults, CsvTable
from nextlook.remote.urls import is_url
from nextlook.scenes.conversions import USUAL
from nextlook.scenes.images import open_scene

# Patterns in the start of an earlier output. Any other file is a user's own, and is never replaced.
_MARKS = {
    **dict.fromkeys((".geojson", ".tif", ".tiff"), FINDS_MARK.encode()),
    ".csv": b"^" + re.escape(CsvTable.start),
    ".json": rb'^\[(\]|\{"image_id": .*"category_name": )',
    **dict.fromkeys((".png", ".svg"), b"Matplotlib"),
}
_MARKED_BYTES = 2_048


def write_finds(
    finds: Finds | Iterable[Finds],
    out: str | os.PathLike[str],
    *,
    coco_ids: str | os.PathLike[str] | None = None,
    scene: Any = None,
    model: Model | None = None,
) -> None:
    """Write what `Model.find` gave. An earlier output is replaced, and any other file is refused.

    The table has a row for each object: `path`, `label`, `probability`, and `xmin`, `ymin`, `xmax` and `ymax`
    in pixels. On a map, `map_x` and `map_y` are its centre in the CRS `epsg`, or its longitude and latitude
    if the scene's CRS has no EPSG code. COCO results include the finds that are too doubtful to count, and
    each also has its `file_name` and `category_name`.

    The map has at most 2,048 cells a side, and four bands. `search` says how finely the search read a cell: 1
    at full resolution, 0.5 at half, and 0 if only the overview saw it. `random` says the same of the random
    reads. `expected` has the objects still expected in the cell. `unread` is 1 where the scene is damaged or
    forbidden.

    Args:
        finds: Of one scene or, for a `.csv` or `.json` file, of several.
        out: Its ending picks the format: `.geojson`, a `.csv` table, `.json` for COCO results, a `.tif` map
            of where the search looked and what it expects elsewhere, or a `.png` or `.svg` picture.
        coco_ids: A COCO file, whose ids of images and categories the results take. Without it, both count
            from 1.
        scene: For a picture, the image that was searched. By default it is the file at `finds.path`.
        model: For a picture, if the model decodes files in its own way, as after `--series` or `--nodata`.

    >>> ship = nextlook.Found(label="ship", probability=0.9, top=4, left=6, height=10, width=30)
    >>> nextlook.write_finds(nextlook.Finds(path="port.png", size=(60, 80), objects=[ship]), "ships.csv")
    >>> Path("ships.csv").read_text().splitlines()[1]
    'port.png,ship,0.9,6,4,36,14,,,'
    """
    every, out = [finds] if isinstance(finds, Finds) else list(finds), Path(out)
    check_output(out, tuple(_MARKS))
    if (suffix := out.suffix.lower()) in (".csv", ".json"):
        classes = [*dict.fromkeys(name for each in every for name in classes_in(each))]
        paths, ids = [each.path for each in every], None if coco_ids is None else Path(coco_ids)
        table = CsvTable() if suffix == ".csv" else CocoResults.of(paths, classes, ids)
        save(out, b"".join([table.start, *map(table.rows, every), table.end]))
        return
    if len(every) != 1:
        raise UsageError(f"A {suffix} file holds one scene, not {len(every):,}. Write one for each.")
    if cause := (one := every[0]).error or one.held:
        raise UsageError(f"{one.path or 'The scene'} was not searched, so {out} would mislead: {cause}")
    if suffix == ".geojson":
        save(out, json.dumps(geojson_of_finds(one)).encode())
    elif suffix in (".tif", ".tiff"):
        from nextlook.outputs.raster import geotiff_of  # rasterio and matplotlib are slow to import

        save(out, geotiff_of(one))
    else:
        save(out, _picture(one, one.path if scene is None else scene, model, out))


def check_output(out: Path, suffixes: tuple[str, ...]) -> None:
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UsageError(f"Cannot write {out}. Give a file name that ends in {' or '.join(suffixes)}.")
    if out.exists():
        with out.open("rb") as file:
            start = file.read(_MARKED_BYTES)
        if start and not re.search(_MARKS[out.suffix.lower()], start):
            raise UsageError(f"{out} exists, and is not an earlier output of `find`. Choose another name.")


def _picture(finds: Finds, source: Any, model: Model | None, out: Path) -> bytes:
    from nextlook.outputs.picture import picture_of_finds

    if source is None:
        raise UsageError("These finds name no file. Pass the image that was searched as `scene`.")
    try:
        scene = open_scene(source, USUAL if model is None else classifier_of(model).config.decoding)
    except UnreadableImageError as error:
        raise UnreadableImageError(f"Cannot draw {finds.path or 'the scene'}: {error}") from None
    if isinstance(source, str | os.PathLike) and not is_url(source) and out.exists() and out.samefile(source):
        raise UsageError(f"{out} is the scene itself. Choose another name.")
    if scene.size != finds.size:
        raise UsageError(
            f"The scene's size is {scene.size}, and the finds are of one of {finds.size}. "
            "Pass the image that was searched as `scene`, and the `model`."
        )
    return picture_of_finds(finds, scene, out.suffix)
