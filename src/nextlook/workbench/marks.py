"""What a person says of a scene. Every label is a mark, and every edit is a change of one."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, model_validator

from nextlook.core.boxes import Box
from nextlook.core.schema import Schema
from nextlook.core.space import Ints
from nextlook.scenes.limits import MAX_SIDE

Id = Annotated[int, Field(ge=1, lt=2**31)]
Kind = Literal["object", "rejected", "label", "done", "empty", "ignore", "held", "counted"]

DONE: tuple[Kind, ...] = ("done", "empty")
TEACHING: tuple[Kind, ...] = ("object", "rejected", "label", *DONE)
EVERYWHERE = Box(0, 0, MAX_SIDE, MAX_SIDE)

_Start = Annotated[int, Field(ge=0, lt=MAX_SIDE)]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Sent(Schema):
    """What a request may carry."""

    model_config = ConfigDict(defer_build=False)  # which FastAPI would warn of


class Mark(Sent):
    """What a model proposed is never one, until a person has judged it.

    Attributes:
        kind: An "object" of a class; a find that was "rejected"; the scene's "label"; an area that is "done"
            or "empty", so that all in it is boxed; one to "ignore"; one that is "held" out of training; or a
            random square in which a class was "counted".
        box: The top, left, height and width. Without one, the mark is of the whole scene.
        label: The id of its class.
        origin: "reviewed" is a verdict on what the model of that `round` proposed.
    """

    id: str = Field(default_factory=lambda: uuid4().hex, pattern=r"^[0-9a-z]{1,32}$")
    scene: Id
    kind: Kind
    box: tuple[_Start, _Start, _Side, _Side] | None = None
    label: Id | None = None
    origin: Literal["drawn", "imported", "reviewed"] = "drawn"
    round: Id | None = None
    count: int | None = Field(default=None, ge=0, le=10_000)

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        needs = {
            "label": self.kind in ("object", "label", "counted"),
            "count": self.kind == "counted",
            "box": self.kind in ("object", "rejected", "counted")
            or (self.kind != "label" and bool(self.box)),
        }
        for name, is_needed in needs.items():
            if is_needed != (getattr(self, name) is not None):
                raise ValueError(f"a mark of the kind '{self.kind}' has {'a' if is_needed else 'no'} {name}")
        return self

    @property
    def region(self) -> Box:
        return Box(*self.box) if self.box else EVERYWHERE


class Change(Sent):
    """It applies only while the mark is still as `before`, so no tab overwrites another. A swap undoes it."""

    before: Mark | None = None
    after: Mark | None = None


def of_kind(marks: Iterable[Mark], *kinds: Kind) -> list[Mark]:
    return [mark for mark in marks if mark.kind in kinds]


def whole(marks: Iterable[Mark], *kinds: Kind) -> Mark | None:
    """The one of those kinds that is of the whole scene."""
    return next((mark for mark in marks if mark.kind in kinds and mark.box is None), None)


def regions_of(marks: Sequence[Mark]) -> Ints:
    return np.array([mark.region for mark in marks], np.int64).reshape(-1, 4)


def centred_in(boxes: Ints, regions: Ints) -> NDArray[np.bool_]:
    """(boxes, regions)"""
    offsets = (boxes[:, :2] + boxes[:, 2:] / 2)[:, None] - regions[:, :2]
    return np.asarray(((offsets >= 0) & (offsets < regions[:, 2:])).all(axis=-1))
