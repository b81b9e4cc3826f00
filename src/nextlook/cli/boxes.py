"""The flags that give a command its boxes."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import nextlook
from nextlook.errors import UsageError
from nextlook.remote.urls import located

if TYPE_CHECKING:
    from nextlook import Annotations


def boxed(
    boxes: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Where the things are: a labelling tool's export, as its folder or its file, a folder of "
            "masks, or a CSV of file,label,xmin,ymin,xmax,ymax or of points.",
        ),
    ] = None,
    box_classes: Annotated[
        str | None,
        Option(
            metavar="NAME=CLASS,...",
            help="Which of the names or mask values in --boxes count, and as what: 2=lesion,scratch=crack.",
        ),
    ] = None,
) -> "Annotations | None":
    if boxes is None and box_classes is not None:
        raise UsageError("--box-classes is about the names in --boxes. Add --boxes PATH.")
    return None if boxes is None else nextlook.Annotations(located(boxes), classes=box_classes)
