"""Where the labels come from: which columns of a table, and which boxes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from nextlook.errors import UsageError
from nextlook.remote.urls import is_url, located

Columns = dict[str, str]  # from "file", "label", "split" or "group" to a heading

FLAGS = {
    "file": "--path-column",
    "label": "--label-column",
    "split": "--split-column",
    "group": "--group-column",
}


class NoSuchColumnError(UsageError):
    """A table lacks a column that was named."""


class _Place:
    path: str | os.PathLike[str]

    def __post_init__(self) -> None:
        if is_url(self.path):  # which then prints without its secrets
            object.__setattr__(self, "path", located(self.path))

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__


@dataclass(frozen=True)
class Table(_Place):
    """A table of labels, or a folder that holds one, with its columns named. It serves wherever a path does.

    A column is named by its heading or, in a table without a header, by its number from 1.

    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for number in range(4):
    ...     Image.fromarray(images[number]).save(f"{number}.png")
    >>> _ = Path("meta.csv").write_text("scan,grade,lamp\\n0.png,a,x\\n1.png,b,x\\n2.png,a,y\\n3.png,b,y")
    >>> nextlook.check(Table("meta.csv", label_column="grade")).classes
    ['a', 'b']
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None


@dataclass(frozen=True)
class Annotations(_Place):
    """A file or folder of boxes, with the names in it that count. It serves wherever `boxes` takes a path.

    Attributes:
        classes: As `--box-classes`, such as "2=lesion,scratch=crack", or the same as a dict.

    >>> from PIL import Image
    >>> mask = np.ones((12, 16), np.uint8)
    >>> mask[2:6, 8:] = 2
    >>> Image.fromarray(mask).save("tissue.png")
    >>> Image.fromarray(images[0]).save("slide.png")
    >>> nextlook.check("slide.png", boxes=Annotations("tissue.png", classes={2: "lesion"})).boxes
    [{'path': 'slide.png', 'label': 'lesion', 'top': 2, 'left': 8, 'height': 4, 'width': 8}]
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    classes: str | Mapping[Any, str | None] | None = None


@dataclass(frozen=True)
class Labelling:
    """What a reader is told beside the data."""

    boxes: str | os.PathLike[str] | None = None
    several: bool | None = None  # whether a scene has any number of labels; by default the data decides
    empty: str = ""  # the label of a scene that has neither a label nor a box
    point_size: int | None = None  # the side of the square around a point; by default from the data
    things: Sequence[str] = ()  # a model's classes, but for its empty one
    columns: Columns = field(default_factory=dict)

    @classmethod
    def of(cls, task: str, classes: Sequence[str], settings: Mapping[str, Any], boxes: Any = None) -> Self:
        """For a model with that task's name, those classes and those settings."""
        several, empty = task == "labels", settings.get("empty_class")
        name = "" if several or empty in (None, -1) else classes[empty]
        things = tuple(each for each in classes if each != name)
        return cls(boxes, several, name, settings.get("point_size"), things)

    @property
    def box_classes(self) -> dict[str, str]:
        """From each name that was asked for to its class, or to "" if none was given."""
        asked = (self.boxes.classes if isinstance(self.boxes, Annotations) else None) or {}
        if isinstance(asked, str):
            asked = dict(each.partition("=")[::2] for each in asked.split(",") if each.strip())
        return {str(name).strip(): str(given or "").strip() for name, given in asked.items()}


def columns_of(data: object) -> Columns:
    if not isinstance(data, Table):
        return {}
    named = data.path_column, data.label_column, data.split_column, data.group_column
    return {role: str(name) for role, name in zip(FLAGS, named, strict=True) if name is not None}
