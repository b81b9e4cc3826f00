"""The labels, the finds and the model as files. A person's labels and a model's finds never share one."""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nextlook.data.spreadsheets import as_csv
from nextlook.errors import UsageError
from nextlook.geojson import geojson_of_finds, geojson_of_labels
from nextlook.model.finds import Finds
from nextlook.outputs.tables import CsvTable
from nextlook.workbench.library import Library
from nextlook.workbench.marks import DONE, Mark, of_kind, whole
from nextlook.workbench.project import Project
from nextlook.workbench.proposals import answer_of
from nextlook.workbench.rounds import Round


def _labelled(project: Project, library: Library) -> dict[int, list[Mark]]:
    """The scenes that have boxes, or are known to have none."""
    marks = project.marks_by_scene()
    return {
        at: marks[at] for at in library.entries if of_kind(marks[at], "object") or whole(marks[at], *DONE)
    }


def coco_of(project: Project, library: Library) -> bytes:
    """A region to ignore is a crowd of every class."""
    classes, images, annotations = project.classes(), [], list[dict[str, Any]]()
    for scene, marks in _labelled(project, library).items():
        (height, width), name = library.size_of(scene), library.entries[scene].name
        known = {"done": bool(whole(marks, *DONE)), "held_out": bool(whole(marks, "held"))}
        images.append({"id": scene, "file_name": name, "height": height, "width": width, **known})
        for mark in of_kind(marks, "object", "ignore"):
            top, left, tall, wide = mark.box or (0, 0, height, width)
            shape = {"bbox": [left, top, wide, tall], "area": tall * wide, "iscrowd": int(mark.label is None)}
            for label in [mark.label] if mark.label else classes:
                ids = {"id": len(annotations) + 1, "image_id": scene, "category_id": label}
                annotations.append(ids | shape | {"attributes": {"origin": mark.origin}})
    categories = [{"id": label, "name": name} for label, name in classes.items()]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return json.dumps(content).encode()


def geojson_of(project: Project, library: Library) -> bytes:
    classes, files = project.classes(), {}
    for scene, marks in _labelled(project, library).items():
        objects = [(mark.region, classes[mark.label or 0], mark.origin) for mark in of_kind(marks, "object")]
        place = library.opened(scene)[0].georeference
        files[f"{library.entries[scene].name}.geojson"] = geojson_of_labels(
            objects, [*classes.values()], place
        )
    return _archive((name, json.dumps(content).encode()) for name, content in files.items())


def table_of(project: Project, library: Library) -> bytes:
    """Of the scenes' own labels, as `train` reads them."""
    classes, marks, rows = project.classes(), project.marks_by_scene(), [["file", "label", "split"]]
    for scene, entry in library.entries.items():
        if mark := whole(marks[scene], "label", "empty"):
            split = "test" if whole(marks[scene], "held") else "train"
            rows.append([entry.name, classes[mark.label] if mark.label else "nothing", split])
    return as_csv(rows)


LABELS: dict[str, Callable[[Project, Library], bytes]] = {
    ".json": coco_of,
    ".zip": geojson_of,
    ".csv": table_of,
}


def _finds(project: Project, library: Library, trained: Round) -> Iterator[tuple[str, Finds]]:
    for scene, entry in library.entries.items():
        if not isinstance(answer := answer_of(project, trained, scene), Finds):
            cause = "gives labels, and no finds" if answer else "has not searched every scene yet"
            raise UsageError(f"The model of round {trained.id} {cause}.")
        if not (answer.error or answer.held):
            yield entry.name, answer.model_copy(update={"path": str(entry.source)})


def finds_as_table(project: Project, library: Library, trained: Round) -> bytes:
    table = CsvTable()
    return b"".join([table.start, *(table.rows(finds) for _, finds in _finds(project, library, trained))])


def finds_as_geojson(project: Project, library: Library, trained: Round) -> bytes:
    return _archive(
        (f"{name}.finds.geojson", json.dumps(geojson_of_finds(finds)).encode())
        for name, finds in _finds(project, library, trained)
    )


def model_as_archive(project: Project, _: Library, trained: Round) -> bytes:
    folder = project.model_folder(trained.id)
    return _archive((f"model/{file.name}", file.read_bytes()) for file in sorted(folder.glob("[!.]*")))


OF_ROUNDS = {"finds.csv": finds_as_table, "finds.zip": finds_as_geojson, "model.zip": model_as_archive}


def _archive(files: Iterable[tuple[str, bytes]]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, each in files:
            archive.writestr(name.encode(errors="replace").decode(), each)
    return content.getvalue()
