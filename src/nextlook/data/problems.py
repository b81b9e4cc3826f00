"""Files and rows that cannot be used, and what to do about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nextlook.addresses import without_secrets
from nextlook.errors import UsageError, listed, warn

UNREADABLE = "unreadable image(s)"
DOUBTFUL = "doubt(s) about the labels"  # nothing is skipped for these


class UnlabelledError(UsageError):
    """Nothing gives the images of a folder their labels."""


@dataclass(frozen=True)
class Problem:
    path: str
    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", without_secrets(self.path))  # which may be a table's cell

    def __str__(self) -> str:
        return f"{self.path} ({self.reason})"


@dataclass
class LeftOut:
    """Some of an export that gives no boxes."""

    reason: str  # what they are, in the plural
    count: int = 0
    examples: list[str] = field(default_factory=list)  # the first few


Report = Callable[[str, Sequence[Problem]], None]  # what they are, in the plural, and perhaps none


def warn_of(kind: str, problems: Sequence[Problem]) -> None:
    if kind == DOUBTFUL:
        for problem in problems:
            warn(f"{problem.path}: {problem.reason}")
    elif problems:
        warn(f"Skipped {len(problems):,} {kind}: {listed(problems)}")


def refuse(kind: str, problems: Sequence[Problem]) -> None:
    if problems:
        raise UsageError(
            f"Found {len(problems):,} {kind}: {listed(problems)}. Mend those, or leave out --strict."
        )
