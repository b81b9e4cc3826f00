"""The rules for changing marks and classes."""

from collections.abc import Callable, Sequence

from nextlook.core.boxes import Box, overlap
from nextlook.data.dataset import class_name
from nextlook.errors import UsageError
from nextlook.workbench.marks import Change, Mark, centred_in, of_kind, regions_of
from nextlook.workbench.project import ConflictError, MissingError, Project
from nextlook.workbench.rounds import rounds_of

_LONGEST_NAME, _MOST_CLASSES = 80, 200
_ELSEWHERE = "It was changed in another tab, so your edit was not saved. You now see that tab's version."


def apply(project: Project, changes: Sequence[Change], size_of: Callable[[int], tuple[int, int]]) -> None:
    """All of them, or none."""
    for mark in (each.after for each in changes if each.after and each.after.box):
        (top, left, tall, wide), (height, width) = mark.region, size_of(mark.scene)
        if top + tall > height or left + wide > width:
            raise UsageError(f"The box reaches beyond the scene, which is {width:,} × {height:,} pixels.")
    with project.transaction():
        for change in changes:
            if change.before:
                if project.mark(change.before.id) != change.before:
                    raise ConflictError(_ELSEWHERE)
                project.remove(change.before)
            if change.after:
                add(project, change.after)


def add(project: Project, mark: Mark) -> None:
    """In a transaction."""
    for table, key in (("scenes", mark.scene), ("classes", mark.label), ("rounds", mark.round)):
        if key and not project.rows(f"SELECT 1 FROM {table} WHERE id = ?", key):
            raise MissingError(f"The project's {table} have no number {key}. Reload the page.")
    if project.mark(mark.id) or _has_rival(project, mark):
        raise ConflictError(_ELSEWHERE)
    if mark.kind == "empty":
        objects = regions_of(of_kind(project.marks(mark.scene), "object"))
        if centred_in(objects, regions_of([mark])).any():
            raise ConflictError("There are boxes here, so it is not empty. Mark it as done instead.")
    if mark.kind == "held" and _is_learned(project, mark):
        raise ConflictError(
            "A model has learned from the labels here, so they cannot test it. Hold out another place."
        )
    project.put(mark)


def _has_rival(project: Project, mark: Mark) -> bool:
    """A scene has one label, and a square one count of each class."""
    if mark.box and mark.kind != "counted":
        return False
    kinds = ("label", "empty") if mark.kind in ("label", "empty") else (mark.kind,)
    return any(
        other.kind in kinds
        and other.box == mark.box
        and (mark.box is None or (other.label, other.round) == (mark.label, mark.round))
        for other in project.marks(mark.scene)
    )


def _is_learned(project: Project, mark: Mark) -> bool:
    """In that scene, or in a copy of it."""
    rows = project.rows(
        "SELECT top, left, height, width FROM learned WHERE scene IN "
        "(SELECT id FROM scenes WHERE content = (SELECT content FROM scenes WHERE id = ?))",
        mark.scene,
    )
    return any(overlap(Box(*row), mark.region) for row in rows)


def class_for(project: Project, name: str) -> int:
    """The class of that name, which is made if there is none."""
    with project.transaction():
        if known := _named(project, name := _plain(name)):
            return known
        if len(project.classes()) >= _MOST_CLASSES:
            raise UsageError(f"A project has at most {_MOST_CLASSES} classes.")
        return project.value("INSERT INTO classes (name) VALUES (?) RETURNING id", name)


def rename_class(project: Project, label: int, before: str, name: str) -> None:
    with project.transaction():
        if project.classes().get(label) != before:
            raise ConflictError(_ELSEWHERE)
        if _named(project, name := _plain(name)) not in (None, label):
            raise ConflictError(f"There is already a class '{name}'.")
        project.rows("UPDATE classes SET name = ? WHERE id = ?", name, label)


def remove_class(project: Project, label: int) -> None:
    with project.transaction():
        if (name := project.classes().get(label)) is None:
            raise MissingError("There is no such class. Reload the page.")
        if count := project.value("SELECT count(*) FROM marks WHERE label = ?", label):
            raise ConflictError(f"'{name}' has {count:,} label(s). Delete those first, or rename the class.")
        if any(label in each.classes.values() for each in rounds_of(project).values()):
            raise ConflictError(f"A model has learned '{name}', so the class stays. You can rename it.")
        project.rows("DELETE FROM classes WHERE id = ?", label)


def _named(project: Project, name: str) -> int | None:
    return next((at for at, each in project.classes().items() if each.casefold() == name.casefold()), None)


def _plain(name: str) -> str:
    name = " ".join(class_name(name).split())
    if not 0 < len(name) <= _LONGEST_NAME or ";" in name or not name.replace("\u200c", "").isprintable():
        raise UsageError(f"A class's name has 1 to {_LONGEST_NAME} printable characters, and no ';'.")
    return name
