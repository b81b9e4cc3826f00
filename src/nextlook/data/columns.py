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

    A column that you do not name is known by its heading, in any case and punctuation. Of two headings that
    could serve, the earlier below wins, with a warning. If nothing tells two columns apart, the table is
    refused.

    - The image: `path`, `file`, `file name`, `image`, `image id`, `name` or `id`. Otherwise, the column that
      names the most images.
    - Its label: `label`, `class`, `category`, `target`, `class id`, `diagnosis` or `species`. Otherwise
      one-hot columns, or the only other column whose values repeat.
    - Its split: `split`, `set`, `subset` or `partition`. Otherwise a column of splits' names, a mark such as
      `is_valid`, or folders such as `train/`. A row without a split joins its group's, or else training.
    - Its group: `group`, `patient`, `subject`, `case`, `slide` or `lesion`, alone or with `id`, `number` or
      `name`.
    - Its site: `site`, `centre`, `center` or `hospital`.

    Commas, semicolons, tabs and bars all work, as do title rows, empty rows and a missing header. The text is
    UTF-8 or UTF-16, or else Windows-1252, with a warning.

    An image's name is a path from the table's folder, an absolute path, or the end of a path below that
    folder. Its case, its extension, backslashes and the leading zeros of a number do not matter. Label
    Studio's paths and URLs are read by their end, if at least half of those images are there. If a name fits
    several files, the one in the folder of its split or label is taken.

    In a folder, `labels.csv` wins over other tables, and tables such as `train.csv`, `val_labels.csv` or
    `test/labels.csv` give the splits. If `train/` and `test/` use the same names for their images,
    `train.csv` is about `train/`. Beside class folders, any other table needs a label heading and rows for
    most of the images, or a split that has no class folders.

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

    An annotation finds its image by name: Label Studio's `3fa94c10-a.txt` and Roboflow's
    `a_jpg.rf.5c1e09aa.txt` both belong to `a.jpg`. If the data is one scene, its file of boxes may have any
    name. Two files with different boxes for one image are refused, but several masks or GeoJSON files add up.

    - COCO: a JSON file with `images` and `annotations`, or one for each split. It gives `bbox`, with CVAT's
      rotation, or without one the segmentation or the keypoints.
    - YOLO: boxes, polygons, rotated boxes and poses, with or without confidences and tracks. The nearest
      `data.yaml`, `notes.json`, `obj.names` or `classes.txt`, in or above the labels' folder, names the
      classes.
    - Pascal VOC: `bndbox`, with CVAT's rotation.
    - CVAT for images: boxes, polygons, lines, points, ellipses, masks, cuboids and skeletons.
    - Datumaro: a JSON file with `items`. Boxes, polygons, lines, points, masks and skeletons.
    - Label Studio: rectangles, polygons, ellipses, points and brushes. Of a task's several annotations, the
      ground truth counts, or else the latest. Predictions and cancelled annotations never count.
    - labelme: every kind of shape. Polygons of one label and group are one object.
    - QuPath: annotations and detections, in pixels. Of a stack, only those on the first plane.
    - ASAP: its annotations, whose groups are the classes. CAMELYON's exclusions are left out.
    - GeoJSON: polygons, lines and points. The class is a property such as `class` or `label`.
    - Masks: a `labelmap.txt`, `label_colors.txt`, `class_dict.csv`, `_classes.csv` or `class_names.txt`, in
      or above their folder, names the classes.

    Data without labels or splits of its own takes the export's splits, such as VOC's `ImageSets`. Tasks that
    nobody has annotated are then left out, and so is a split without any annotations.

    Boxes belong to the upright picture. If the export states the width and height from before EXIF's turn,
    its boxes are turned too. Boxes that were drawn on a smaller copy of the image are scaled up.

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
