"""The API for seeing and labelling scenes."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Path, Query, Response, UploadFile
from pydantic import Field

from nextlook.core.boxes import Box
from nextlook.core.scene import Scene
from nextlook.errors import UsageError
from nextlook.plots.tiles import Display, Picture, crop_of, tile_box
from nextlook.scenes.limits import MAX_SIDE
from nextlook.web.problems import as_json
from nextlook.workbench import editing, exporting, importing
from nextlook.workbench.desk import Number, TheDesk
from nextlook.workbench.marks import Change, Sent

router = APIRouter(prefix="/api")

PICTURE: dict[int | str, Any] = {200: {"content": {"image/png": {}, "image/jpeg": {}}}}
DOWNLOAD: dict[int | str, Any] = {200: {"content": {"application/octet-stream": {}}}}

_Place = Annotated[int, Path(ge=0, lt=MAX_SIDE)]
_Share = Annotated[float, Query(ge=-1, le=4, description="A share of each band's range.")]


class Edit(Sent):
    changes: list[Change]


class Named(Sent):
    name: str = Field(max_length=1_000)


class Renamed(Named):
    before: str


def _shown(
    desk: TheDesk,
    scene: Number,
    bands: Annotated[str, Query(pattern=r"^([0-9]{1,4}(,[0-9]{1,4},[0-9]{1,4})?)?$")] = "",
    black: _Share = 0,
    white: _Share = 1,
) -> tuple[Scene, Display]:
    pixels, display = desk.library.opened(scene)
    return pixels, display.changed(tuple(int(each) for each in bands.split(",") if each), black, white)


Shown = Annotated[tuple[Scene, Display], Depends(_shown)]


def _answer(picture: Picture) -> Response:
    """The page adds the file's key to the address, so a kept picture is never another file's."""
    return Response(picture.content, 200, {"cache-control": "private, max-age=3600"}, picture.media_type)


def download(name: str, content: bytes) -> Response:
    headers = {"content-disposition": f'attachment; filename="{name}"', "cache-control": "no-store"}
    return Response(content, 200, headers, "application/octet-stream")


@router.get("/scenes")
def scenes(desk: TheDesk) -> Response:
    """Each with its number of marks of each kind, and what is said of the whole of it."""
    rows: dict[int, dict[str, Any]] = {
        scene: {"id": scene, "name": entry.name, "key": f"{entry.content:x}", "marks": {}, "whole": {}}
        for scene, entry in desk.library.entries.items()
    }
    for (scene, kind, label, is_whole), count in desk.tally("scene", "kind", "label", "top IS NULL").items():
        if count and is_whole:
            rows[scene]["whole"][kind] = label or True
        elif count:
            rows[scene]["marks"][kind] = rows[scene]["marks"].get(kind, 0) + count
    return as_json([*rows.values()])


@router.get("/scenes/{scene}")
def scene_facts(desk: TheDesk, scene: Number) -> Response:
    pixels, display = desk.library.opened(scene)
    facts = {"size": pixels.size, "bands": pixels.shape[2], "type": pixels.dtype.name, "shown": display.bands}
    return as_json(facts | {"pixel_size": pixels.pixel_size})


@router.get("/scenes/{scene}/marks")
def marks(desk: TheDesk, scene: Number) -> Response:
    desk.library.entry(scene)
    return as_json([mark.model_dump() for mark in desk.project.marks(scene)])


@router.get("/scenes/{scene}/tiles/{level}/{row}/{column}", responses=PICTURE)
def tile(shown: Shown, level: Annotated[int, Path(ge=0, le=20)], row: _Place, column: _Place) -> Response:
    scene, display = shown
    return _answer(
        display.picture(scene.read(level, tile_box(scene, level, row, column)), is_exact=not level)
    )


@router.get("/scenes/{scene}/crop", responses=PICTURE)
def crop(
    shown: Shown,
    box: Annotated[str, Query(pattern=r"^([0-9]{1,7}(,[0-9]{1,7}){3})?$")] = "",
    side: Annotated[int, Query(ge=32, le=2_048)] = 1_024,
) -> Response:
    """A box's top, left, height and width, or else the whole scene, at most `side` pixels long."""
    scene, display = shown
    top, left, height, width = wanted = Box(*map(int, box.split(","))) if box else Box(0, 0, *scene.size)
    if not (top < top + height <= scene.size[0] and left < left + width <= scene.size[1]):
        raise UsageError("The box does not lie in the scene.")
    return _answer(crop_of(scene, wanted, side, display))


@router.post("/edits")
def edit(desk: TheDesk, given: Edit) -> Response:
    """All of the changes, or none. The answer is 409 if a mark is no longer as `before` says."""
    editing.apply(desk.project, given.changes, desk.library.size_of)
    return as_json({})


@router.post("/classes")
def add_class(desk: TheDesk, given: Named) -> Response:
    return as_json({"id": editing.class_for(desk.project, given.name)})


@router.put("/classes/{label}")
def rename_class(desk: TheDesk, label: Number, given: Renamed) -> Response:
    editing.rename_class(desk.project, label, given.before, given.name)
    return as_json({})


@router.delete("/classes/{label}")
def remove_class(desk: TheDesk, label: Number) -> Response:
    editing.remove_class(desk.project, label)
    return as_json({})


@router.post("/imports/boxes")
def import_boxes(desk: TheDesk, files: list[UploadFile], done: Annotated[bool, Form()] = False) -> Response:
    uploads = [(each.filename or "", each.file) for each in files]
    return as_json(importing.import_upload(desk.project, desk.library, uploads, done))


@router.post("/imports/labels")
def import_labels(desk: TheDesk) -> Response:
    return as_json(importing.import_labels(desk.project, desk.library, desk.folder))


@router.get("/exports/{name}", responses=DOWNLOAD)
def export_labels(desk: TheDesk, name: Literal["labels.json", "labels.zip", "labels.csv"]) -> Response:
    return download(name, exporting.LABELS[name.removeprefix("labels")](desk.project, desk.library))
