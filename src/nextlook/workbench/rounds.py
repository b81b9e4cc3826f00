"""The record of each round: a training, and then a search of every scene."""

from typing import Any, Literal

from nextlook.core.schema import Schema
from nextlook.workbench.project import MissingError, Project

Goal = Literal["objects", "labels", "anomalies"]
State = Literal["training", "searching", "ready", "cancelled", "failed"]


class Round(Schema):
    """One that is "searching" or "ready" has a model, even if its search was stopped.

    Attributes:
        after: The round whose finds the person had in view.
        afresh: Whether it starts from the pretrained weights, and not from that round's.
        classes: The id of each class that its model names.
        findable: Those of which it finds objects.
        taught: How many marks of each kind it was given.
        doing, progress: A few words on its work, and the fraction of that which is done.
        notes: Its warnings, or why it failed.
    """

    id: int
    began: str
    goal: Goal
    minutes: float
    after: int | None = None
    afresh: bool = True
    state: State = "training"
    classes: dict[str, int] = {}  # noqa: RUF012
    findable: tuple[int, ...] = ()
    taught: dict[str, int] = {}  # noqa: RUF012
    doing: str = "Starting"
    progress: float = 0
    notes: tuple[str, ...] = ()

    @property
    def has_model(self) -> bool:
        return self.state in ("searching", "ready")

    @property
    def is_busy(self) -> bool:
        return self.state in ("training", "searching")


def rounds_of(project: Project) -> dict[int, Round]:
    rows = project.rows("SELECT * FROM rounds ORDER BY id")
    return {row["id"]: Round.model_validate_json(row["facts"]) for row in rows}


def trained_round(project: Project, number: int) -> Round:
    if (found := rounds_of(project).get(number)) is None or not found.has_model:
        raise MissingError(f"There is no model of round {number}.")
    return found


def record(project: Project, entry: Round) -> None:
    statement = "INSERT INTO rounds VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET facts = excluded.facts"
    project.rows(statement, entry.id, entry.model_dump_json())


def update(project: Project, number: int, **facts: Any) -> None:
    with project.transaction():
        record(project, rounds_of(project)[number].model_copy(update=facts))
