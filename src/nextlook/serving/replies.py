"""What the server answers, for OpenAPI. The answers themselves are those of `--json`, passed on whole."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from nextlook.model.finds import Count, Found


class Box(BaseModel):
    """In the scene's own pixels."""

    top: int
    left: int
    height: int
    width: int


class _Answer(BaseModel):
    model_config = ConfigDict(extra="allow")

    path: str | None
    held: str | None = Field(description="Why the model would not judge the scene, if so.")
    stop_reason: str | None
    remarks: list[str]


class Prediction(_Answer):
    """A line of `nextlook predict --json`."""

    label: str | None
    probability: float | None
    boxes: list[Box]
    evidence: list[Box]
    guaranteed: bool = Field(False, description="Whether a calibrated model's promises hold for this answer.")
    lapsed: list[str] = Field([], description="How the episode differed from those of calibration.")


class Finds(_Answer):
    """A line of `nextlook find --json`."""

    objects: list[Found]
    counts: dict[str, Count]
    pixels_read: float
    partial: bool


class Progress(BaseModel):
    """A live episode: the read that it wants or, once it is done, its answer."""

    id: str
    done: bool
    read: int = Field(description="The number of the read that is wanted, from 0.")
    box: Box | None = None
    shape: tuple[int, int] | None = Field(None, description="The least height and width to send the box at.")
    answer: Prediction | Finds | None = None
    error: str | None = Field(None, description="Why it ended without an answer.")


class Health(BaseModel):
    status: Literal["ok"]
    method: str
    classes: list[str]
    findable: list[str]
    calibrated: bool
    requests: int = Field(description="Those in hand, which the queue's limit counts.")
