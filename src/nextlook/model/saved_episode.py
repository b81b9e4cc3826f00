"""An episode's file: its options and boxes as JSON, and its glimpses as tensors, in one safetensors file."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt
from safetensors import SafetensorError, safe_open

from nextlook.core.boxes import Box, as_box
from nextlook.core.episode import Read
from nextlook.core.options import EpisodeOptions
from nextlook.core.schema import Schema
from nextlook.errors import UsageError
from nextlook.files import save
from nextlook.model import storage
from nextlook.model.tensors import read_tensors, serialised

EPISODE_VERSION = 2
_KEY = "nextlook episode"

_Side = Annotated[PositiveInt, Field(lt=2**31)]


class Opening(Schema):
    """All that an episode begins from."""

    size: tuple[_Side, _Side]
    seed: int = Field(ge=0, lt=2**64)
    terms: EpisodeOptions


class _SavedRead(Schema):
    box: Annotated[Box, AfterValidator(as_box)]
    position: tuple[Annotated[int, Field(gt=-(2**31), lt=2**31)], ...]
    has_failed: bool
    departures: tuple[str, ...]
    lacks_data: bool = False
    form: tuple[str, PositiveInt] | None = None  # without it, the read has no say in `held`


class _SavedEpisode(Schema):
    format_version: int = EPISODE_VERSION
    model: str  # its digest
    opening: Opening
    reads: tuple[_SavedRead, ...]


def write_episode(path: Path, model: str, opening: Opening, reads: list[Read]) -> None:
    if path.exists() and _metadata(path) is None:
        raise UsageError(f"{path} exists, and is not a saved episode. Choose another path.")
    entries = tuple(
        _SavedRead(
            box=read.box,
            position=read.position,
            has_failed=read.glimpse is None,
            departures=read.departures,
            lacks_data=read.lacks_data,
            form=read.form,
        )
        for read in reads
    )
    glimpses = {str(number): read.glimpse for number, read in enumerate(reads) if read.glimpse is not None}
    glimpses |= {f"{at}.plain": read.plain for at, read in enumerate(reads) if read.plain is not None}
    text = _SavedEpisode(model=model, opening=opening, reads=entries).model_dump_json()
    save(path, serialised(glimpses, {_KEY: text}))


def read_episode(path: Path) -> tuple[str, Opening, list[Read]]:
    """The digest of the model that began it, and the episode."""
    if (text := _metadata(path)) is None:
        raise UsageError(f"{path} is missing, damaged or no episode. Give a file that `Episode.save` wrote.")
    try:
        values = json.loads(text)
        version = int(values["format_version"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise UsageError(f"The episode in {path} is damaged. Start a new one.") from None
    storage.check_version(version, EPISODE_VERSION, path)
    try:
        saved = _SavedEpisode.parse(values)
        tensors = read_tensors(path, version)[0]
        reads = [
            Read(
                **{name: value for name, value in read if name != "has_failed"},
                glimpse=None if read.has_failed else tensors[str(at)],
                plain=tensors.get(f"{at}.plain"),
            )
            for at, read in enumerate(saved.reads)
        ]
    except (UsageError, SafetensorError, KeyError) as error:
        raise UsageError(f"The episode in {path} is damaged. Start a new one. {error}") from None
    return saved.model, saved.opening, reads


def _metadata(path: Path) -> str | None:
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get(_KEY)
    except (OSError, SafetensorError):
        return None
