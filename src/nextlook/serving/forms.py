"""What a request may say. The fields are named as the flags of `predict` and `find` are."""

from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, WithJsonSchema, field_validator

from nextlook.core.boxes import Box, as_box
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions
from nextlook.core.seeds import COMMAND_SEED
from nextlook.recipe import in_metres
from nextlook.scenes.limits import MAX_SIDE

_DEAREST = 1e12  # so that a sum of costs stays finite
_IMAGE = {"type": "string", "format": "binary", "description": "The image."}

BoxText = Annotated[str, StringConstraints(pattern=r"^-?[0-9]{1,9}(, ?-?[0-9]{1,9}){3}$")]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE, description="Of the whole scene, in its own pixels.")]


def box_of(text: str) -> Box:
    return as_box(map(int, text.split(",")))


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @field_validator("file", mode="before", check_fields=False)
    @classmethod
    def _is_no_text(cls, file: object) -> object:
        if isinstance(file, str):
            raise ValueError("this is text. Send the file itself, as in `curl -F file=@image.png`")
        return file


class _Options(_Form):
    seed: int = Field(COMMAND_SEED, ge=0, lt=2**64)
    min_gain: float | None = Field(None, description="Stop once no read promises this much per cost.")
    read_cost: float | None = Field(None, le=_DEAREST, description="What one read costs.")
    travel_cost: float | None = Field(None, le=_DEAREST, description="What one pixel of travel costs.")
    forbid: list[BoxText] = Field([], description="Never read here: TOP,LEFT,HEIGHT,WIDTH.")
    pixel_size: str | None = Field(
        None, max_length=40, description="Where the file states none: in metres, or as in 30cm or 0.25um."
    )

    @property
    def options(self) -> EpisodeOptions:
        given = {name: value for name, value in self if name in vars(USUAL_OPTIONS)}
        given["pixel_size"] = in_metres(self.pixel_size)
        return EpisodeOptions(**given, forbidden=[*map(box_of, self.forbid)])


class _Looking(_Options):
    steps: int | None = Field(None, description="At most this many glimpses.")
    stop_at: float | None = Field(None, description="Stop once a class is this probable.")
    first: Literal["random", "learned"] | None = Field(None, description="Who chooses the first glimpse.")
    interpolate: bool = Field(False, description="Choose among all positions.")


class _Finding(_Options):
    scan: bool = Field(False, description="Read everything, with the same reader.")
    max_reads: int | None = Field(None, lt=2**31, description="At most this many patches.")


class SceneForm(_Form):
    file: Annotated[UploadFile | None, WithJsonSchema(_IMAGE)] = None
    path: str | None = Field(None, description="In place of `file`, a scene in the server's --scenes folder.")


class PredictForm(_Looking, SceneForm):
    pass


class FindForm(_Finding, SceneForm):
    pass


class EpisodeForm(_Looking):
    height: Side
    width: Side


class SearchForm(_Finding):
    height: Side
    width: Side


class ReadForm(_Form):
    file: UploadFile = Field(description="The box's pixels, as an image file such as PNG, TIFF or PGM.")
    box: BoxText | None = Field(None, description="What was really read, if not the box that was asked for.")
    resample: bool = Field(False, description="Take an image of any shape as the box's pixels.")
