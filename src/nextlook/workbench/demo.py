"""The scenes of `studio --demo`, which are drawn here, and a few labels to start from."""

import io
from pathlib import Path

import numpy as np

from nextlook.data.drawn_ground import Boxed, as_mosaic, drawn_ground
from nextlook.files import save
from nextlook.workbench.editing import add, class_for
from nextlook.workbench.library import Library
from nextlook.workbench.marks import Mark, whole
from nextlook.workbench.project import Project

FOLDER = Path("runs", "studio-demo")
OPTIONS = {"backbone": "none"}  # so that it needs no download

_SCENES, _SIDE, _SHARE, _LABELLED = 35, 768, 0.3, 10
_MOSAIC_SIDE, _MOSAIC_SHARE = 4_224, 0.08


def draw_scenes(folder: Path) -> dict[str, Boxed]:
    """The objects in each, by its name. They are the same every time."""
    random, drawn = np.random.default_rng(0), {}
    for number in range(1, _SCENES + 1):
        image, drawn[name := f"field-{number:02}.png"] = drawn_ground(_SIDE, _SHARE, random)
        image.save(file := io.BytesIO(), "png", compress_level=1)
        save(folder / name, file.getvalue())
    save(folder / "mosaic.tif", as_mosaic(drawn_ground(_MOSAIC_SIDE, _MOSAIC_SHARE, random)[0]))
    return drawn


def label_some(project: Project, library: Library, drawn: dict[str, Boxed]) -> None:
    """The first few and the held-out ones, so that the first round already has figures."""
    with project.transaction():
        for place, (scene, entry) in enumerate(library.entries.items()):
            if entry.name in drawn and (place < _LABELLED or whole(project.marks(scene), "held")):
                for box, name in drawn[entry.name]:
                    label = class_for(project, name)
                    add(project, Mark(scene=scene, kind="object", box=box, label=label, origin="imported"))
                add(project, Mark(scene=scene, kind="done", origin="imported"))
