"""What the commands that answer for many scenes share: their outputs' names, the journal, and the report."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Option

from nextlook.batches.batch import Where
from nextlook.batches.jobs import Question
from nextlook.errors import UsageError
from nextlook.progress import tell
from nextlook.remote.urls import as_relative, is_url

if TYPE_CHECKING:
    from nextlook import Model
    from nextlook.batches.journal import Journal

_FAILURES_NAMED = 5


class Running(NamedTuple):
    resumes: bool
    where: Where


def running(
    resume: Annotated[
        bool,
        Option("--resume", help="Keep the answers of an earlier run that was stopped, or met bad files."),
    ] = False,
    workers: Annotated[
        int | None, Option(metavar="N", help="Share the work among so many processes on this machine.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Share it on a Dask cluster, as in tcp://HOST:8786.")
    ] = None,
) -> Running:
    return Running(resume, Where(workers, scheduler))


class Report:
    """Prints each `Prediction` or `Finds` as it comes. An unreadable scene fails the command at its end."""

    def __init__(self, as_json: bool, in_words: Callable[[Any], str]) -> None:
        from nextlook.scenes.conversions import Tally

        self._as_json, self._in_words = as_json, in_words
        self._remarks, self._named = Tally(), list[str]()
        self.scenes = self.failures = 0

    def add(self, answer: Any) -> None:
        self.scenes += 1
        if answer.error is not None:
            self.failures += 1
            self._named = [*self._named, str(answer.path)][:_FAILURES_NAMED]
        self._remarks.note(str(answer.path), answer.remarks, at_once=True)
        if self._as_json or answer.error is None:
            print(json.dumps(answer.as_printed()) if self._as_json else self._in_words(answer), flush=True)
        else:
            tell(f"Error: {answer.path}: {answer.error}")

    def end(self) -> None:
        self._remarks.warn_of_losses(more_than=1)
        if self.failures and self.scenes > 1:  # their errors may have scrolled away hours ago
            names = ", ".join(self._named) + ", and others" * (self.failures > _FAILURES_NAMED)
            tell(f"{self.failures:,} of {self.scenes:,} scenes got no answer: {names}.")
        if self.failures:
            raise typer.Exit(1)


def journal_beside(out: Path | None, given: Sequence[Path], resumes: bool) -> Path | None:
    """Batches of different scenes may write to one folder at once, so each has a journal of its own there."""
    if out is None:
        if resumes:
            raise UsageError(
                "--resume goes on from a journal beside the outputs. Give --csv or --geojson too."
            )
        return None
    folder, name = (out, given[0].absolute()) if out.is_dir() else (out.parent, out.name)
    return folder / f".nextlook-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}.journal"


@contextmanager
def journal_at(
    path: Path | None, model: "Model", question: Question, resumes: bool, report: Report
) -> Iterator["Journal | None"]:
    """It is removed once every scene has its answer, and every output is in place."""
    if path is None:
        yield None
        return
    from nextlook.batches.journal import Journal

    journal, is_done = Journal(path, model, question, resumes=resumes), False
    try:
        if (earlier := len(journal)) and not resumes:
            tell(f"Starting anew. With --resume, it would keep {earlier:,} answer(s) of an earlier run.")
        elif resumes:
            tell(f"An earlier run left {earlier:,} answer(s)." if earlier else "There is nothing to resume.")
        yield journal
        is_done = not report.failures
    finally:
        if kept := not is_done and len(journal):
            tell(f"{kept:,} answer(s) are kept in {path}. To do only the rest, add --resume.")
        journal.close(remove=is_done or journal.is_empty)


def table_file(out: Path, journal: Path) -> AbstractContextManager[IO[bytes]]:
    """It appears only when it is whole. What a kill leaves of it, the next run takes over."""
    from nextlook.files import atomic_file

    return atomic_file(out, out.with_name(f"{journal.stem}{out.suffix}.partial"))


def episode_seed(seed: int | None) -> int:
    """A constant one by default, so that a file's answer depends on nothing else."""
    from nextlook.core.seeds import COMMAND_SEED, given_or_drawn

    return COMMAND_SEED if seed is None else given_or_drawn(seed)


def output_names(given: Sequence[Path]) -> Callable[[Path], Path]:
    """Gives each image a relative path of its own: as below the folder that was given, or that holds all."""
    names = {each: Path(as_relative(each.resolve()).name) for each in given}
    if len({str(name).casefold() for name in names.values()}) < len(names):
        names = {each: as_relative(each) for each in given if is_url(each)}
        if local := [each for each in given if each not in names]:
            above = os.path.commonpath([os.path.abspath(each / "..") for each in local])  # noqa: PTH100
            names |= {each: Path(os.path.relpath(each, above)) for each in local}

    def name_of(image: Path) -> Path:
        root = next(each for each in (image, *image.parents) if each in names)
        is_alone, below = len(given) == 1 and root != image, as_relative(image).relative_to(as_relative(root))
        return below if is_alone else names[root] / below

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
