"""What the commands that answer for many scenes share: the files, their outputs' names, and the report."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import typer

from nextlook.errors import UsageError
from nextlook.progress import tell


class Report:
    """Prints each `Prediction` or `Finds` as it comes. An unreadable scene fails the command at its end."""

    def __init__(self, as_json: bool, in_words: Callable[[Any], str]) -> None:
        from nextlook.scenes.conversions import Tally

        self._as_json, self._in_words = as_json, in_words
        self._remarks, self._has_failed = Tally(), False

    def add(self, answer: Any) -> None:
        self._has_failed |= answer.error is not None
        self._remarks.note(str(answer.path), answer.remarks, at_once=True)
        if self._as_json or answer.error is None:
            print(json.dumps(answer.as_printed()) if self._as_json else self._in_words(answer), flush=True)
        else:
            tell(f"Error: {answer.path}: {answer.error}")

    def end(self) -> None:
        self._remarks.warn_of_losses(more_than=1)
        if self._has_failed:
            raise typer.Exit(1)


def image_paths(paths: list[Path]) -> Iterator[Path]:
    """Found as they are needed."""
    from nextlook.data.listing import image_files

    def found(path: Path) -> Iterator[Path]:
        return image_files(path) if path.is_dir() else iter([path])

    for path in paths:
        if next(found(path), None) is None:
            raise UsageError(f"There are no image files in {path}. Check the path.")
    return chain.from_iterable(map(found, paths))


def episode_seed(seed: int | None) -> int:
    """A constant one by default, so that a file's answer depends on nothing else."""
    from nextlook.core.seeds import COMMAND_SEED, given_or_drawn

    return COMMAND_SEED if seed is None else given_or_drawn(seed)


def output_names(given: Sequence[Path]) -> Callable[[Path], Path]:
    """Gives each image a relative path of its own: as below the folder that was given, or that holds all."""
    names = {each: Path(each.resolve().name) for each in given}
    if len({str(name).casefold() for name in names.values()}) < len(names):
        above = os.path.commonpath([os.path.abspath(each / "..") for each in given])  # noqa: PTH100
        names = {each: Path(os.path.relpath(each, above)) for each in given}

    def name_of(image: Path) -> Path:
        root = next(each for each in (image, *image.parents) if each in names)
        is_alone = len(given) == 1 and root != image
        return image.relative_to(root) if is_alone else names[root] / image.relative_to(root)

    return name_of


def outside_of(given: Sequence[Path]) -> Callable[[str, Path], Path]:
    """Passes on a flag's output, unless it is one of these inputs or lies in one."""
    inputs = {each.resolve(): each for each in given}

    def checked(flag: str, out: Path) -> Path:
        if inside := [inputs[each] for each in (out.resolve(), *out.resolve().parents) if each in inputs]:
            where = "inside the images," if inside[0].is_dir() else "the input"
            raise UsageError(f"{out} is {where} {inside[0]}. Give {flag} another place.")
        return out

    return checked
