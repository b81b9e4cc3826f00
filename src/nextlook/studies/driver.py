"""The one driver of studies. It keeps each finished run in a folder, so a study that is stopped can go on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field, ValidationError

from nextlook.errors import UsageError, listed
from nextlook.files import atomic_write, claimed
from nextlook.model import storage
from nextlook.progress import tell

RESULTS = "results.json"


class Claim(BaseModel):
    text: str
    holds: bool
    measured: str = ""


class RunKey(BaseModel):
    name: str
    seed: int


class Record(BaseModel):
    """What every `results.json` holds."""

    format_version: int = 1
    experiment: str
    recipe: dict[str, Any]  # whatever must stay the same for finished runs to be kept
    runs: Sequence[RunKey] = ()
    claims: list[Claim] = Field(default_factory=list)  # empty until every run has finished


RecordT = TypeVar("RecordT", bound=Record)


class Study(ABC, Generic[RecordT]):
    results: RecordT  # so far
    files: Sequence[str]  # that `report` writes

    @abstractmethod
    def resume(self, earlier: RecordT) -> list[str]:
        """Take in what an earlier start recorded, and name whatever has changed that must not."""

    @abstractmethod
    def runs(self) -> Iterable[tuple[str, int, Callable[[bool], None]]]:
        """Each one's name, its seed, and what adds it to the results, given whether it is on record."""

    @abstractmethod
    def conclude(self) -> None:
        """Add what needs every run."""

    @abstractmethod
    def report(self) -> None: ...


def run_study(study: Study[RecordT], out: Path, progress: bool = True) -> RecordT:
    """Do what `out` does not hold yet. The results are written after each run, and the report at the end."""

    def write() -> None:
        atomic_write(out / RESULTS, f"{study.results.model_dump_json(indent=2)}\n".encode())

    with claimed(out):
        earlier = read_results(out, type(study.results), study.results.experiment, study.files)
        if earlier is not None and (changed := study.resume(earlier)):
            raise UsageError(f"The runs in {out} differ in: {listed(changed)}. Undo that, or change --out.")
        if not (recorded := {(run.name, run.seed) for run in earlier.runs} if earlier else set()):
            write()
        for name, seed, run in study.runs():
            if (name, seed) in recorded:
                run(True)
                continue
            if progress:
                tell(f"Run '{name}', seed {seed}")
            run(False)
            write()
        study.conclude()
        write()
        study.report()
    return study.results


def read_results(
    out: Path, kind: type[RecordT], experiment: str, files: Sequence[str] = ()
) -> RecordT | None:
    """Those in `out`, if any. Refuses a folder in which a study would replace anything else."""
    if not (taken := [name for name in (RESULTS, *files) if (out / name).exists()]):
        return None
    try:
        found = Record.model_validate_json(content := (out / RESULTS).read_bytes())
        storage.check_version(
            found.format_version, kind.model_fields["format_version"].default, out / RESULTS
        )
        if found.experiment != experiment:
            raise UsageError(f"{out} holds '{found.experiment}', not '{experiment}'. Choose another folder.")
        return kind.model_validate_json(content)
    except (OSError, ValidationError):
        raise UsageError(f"{out} holds {listed(taken)} of another origin. Choose another folder.") from None


def differing(was: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in {**was, **now} if was.get(name) != now.get(name)]
