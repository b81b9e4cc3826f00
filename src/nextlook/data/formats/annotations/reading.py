"""What the readers of one export share, and the account of what they leave out."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from nextlook.addresses import without_secrets
from nextlook.data.formats.annotations.matching import Matcher
from nextlook.data.problems import LeftOut
from nextlook.errors import listed, warn

_EXAMPLES = 3

EMPTY = "shape(s) without any extent"
NO_OBJECTS = "shape(s) that mark no object of their own"
OTHER_FILES = "file(s) that hold no annotations"


@dataclass
class Reading:
    path: Path  # as it was given
    matcher: Matcher
    classes: Collection[str]  # the data's
    asked: dict[str, str]  # by --box-classes
    declared: set[str] = field(default_factory=set)  # the export's classes, even if nothing shows them
    lists: dict[str, list[str]] = field(default_factory=dict)  # the images that it lists for each split
    left_out: dict[str, LeftOut] = field(default_factory=dict)

    def leave_out(self, reason: str, example: object, count: int = 1) -> None:
        """The reason says what they are, in the plural."""
        entry = self.left_out.setdefault(reason, LeftOut(reason))
        entry.count += count
        if len(entry.examples) < _EXAMPLES and (name := without_secrets(str(example))) not in entry.examples:
            entry.examples.append(name)

    def warn_of_losses(self) -> None:
        for each in self.left_out.values():
            if each.reason not in (EMPTY, OTHER_FILES):
                warn(f"Passed over {each.count:,} {each.reason}: {listed(each.examples)}.")

    def folders_above(self, file: Path) -> list[Path]:
        """Where its class names may lie, from the nearest. People often give just labels/train."""
        parents, root = file.absolute().parents, self.path.absolute()
        return [each for at, each in enumerate(parents) if at < 3 or each.is_relative_to(root)]
