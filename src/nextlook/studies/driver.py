"""The one driver of studies. It keeps each finished run in a folder, so a study that is stopped can go on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from nextlook.errors import UsageError, listed
from nextlook.files import atomic_write, claimed
from nextlook.model import storage
from nextlook.progress import tell

RESULTS = "results.json"

_LEVEL = 0.01

Difference = tuple[float, float, float]  # with the ends of its 95% interval


class Claim(BaseModel):
    text: str
    holds: bool
    measured: str = ""
    undecided: bool = False  # whether one that does not hold is not refuted either

    @classmethod
    def of(
        cls, text: str, differences: Mapping[str, Difference], *, or_level: bool = False, unit: str = "points"
    ) -> "Claim":
        """That every difference is above zero or, with `or_level`, at most a point below it."""
        scale, each = 1 if unit == "nats" else 100, differences.values()
        figures = "; ".join(
            "{} {:+.2f} ({:+.2f} to {:+.2f})".format(name, *(scale * value for value in values))
            for name, values in differences.items()
        )
        fails = any(high < 0 for _, _, high in each)
        holds = not fails and all(low > -_LEVEL * or_level for _, low, _ in each)
        return cls(text=text, holds=holds, undecided=not (holds or fails), measured=f"In {unit}: {figures}.")

    @property
    def verdict(self) -> str:
        return "Holds" if self.holds else "Undecided" if self.undecided else "Fails"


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


@dataclass(frozen=True)
class Study:
    """Writes the results after each run."""

    out: Path
    results: Record  # so far
    recorded: set[tuple[str, int]]  # the names and seeds of the runs that an earlier start finished
    progress: bool

    @contextmanager
    def run(self, name: str, seed: int) -> Iterator[bool]:
        """Around what adds a run to the results. It gives whether that run is still to do."""
        is_new = (name, seed) not in self.recorded
        if is_new and self.progress:
            tell(f"Run '{name}', seed {seed}")
        yield is_new
        if is_new:
            self.write()

    def write(self) -> None:
        atomic_write(self.out / RESULTS, f"{self.results.model_dump_json(indent=2)}\n".encode())


@contextmanager
def studying(
    out: Path,
    results: RecordT,
    files: Sequence[str],
    resume: Callable[[RecordT], list[str]],
    progress: bool = True,
) -> Iterator[Study]:
    """`resume` takes in what an earlier start recorded, and names whatever has changed that must not."""
    with claimed(out):
        earlier = read_results(out, type(results), results.experiment, files)
        if earlier is not None and (changed := resume(earlier)):
            raise UsageError(f"The runs in {out} differ in: {listed(changed)}. Undo that, or change --out.")
        study = Study(out, results, {(run.name, run.seed) for run in (earlier or results).runs}, progress)
        if not study.recorded:
            study.write()
        yield study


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
