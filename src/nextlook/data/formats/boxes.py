"""Boxes: where the things are, in any share of a data set's images."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nextlook.data.columns import Labelling
from nextlook.data.dataset import UNSPLIT, Described, Example, Splits, changed, label_of_boxes, split_name
from nextlook.data.formats.annotations.drawings import Drawing
from nextlook.data.formats.annotations.exports import FORMS, drawings_in
from nextlook.data.formats.annotations.geojson import GEOJSON, QUPATH
from nextlook.data.formats.annotations.masks import MASKS
from nextlook.data.formats.annotations.matching import Fit, Matcher
from nextlook.data.formats.annotations.naming import name_as_classes, name_freely
from nextlook.data.formats.annotations.placing import Placed, leave_out_empty, placed
from nextlook.data.formats.annotations.reading import Reading
from nextlook.data.formats.finder import Finder
from nextlook.data.formats.folders import is_no_class
from nextlook.data.formats.tables import origin_of
from nextlook.errors import UsageError, listed
from nextlook.remote.urls import common_folder, located
from nextlook.tasks.several_labels import SeveralLabels

FEW_BOXES = 10  # of a class, below which it is hardly learned

_SAME = 2  # pixels, by which two formats may differ on one box


def check_boxes(boxes: object) -> None:
    if boxes is not None and not (isinstance(boxes, str | os.PathLike) and located(boxes).exists()):
        raise UsageError(f"There are no boxes at {boxes}. Give {FORMS}.")


def with_boxes(
    splits: Splits, boxes: str | os.PathLike[str] | None, labelling: Labelling | None = None
) -> Splits:
    """The same examples, each with its boxes. Any box that cannot be right is refused.

    If the examples all have one label, or none, each gets its labels from its boxes.
    """
    if boxes is None:
        return splits
    labelling = replace(labelling or Labelling(), boxes=boxes)
    examples = [example for some in splits.values() for example in some]
    files = {
        id(each): located(each.source).absolute()
        for each in examples
        if isinstance(each.source, str | os.PathLike)
    }
    if not files:
        raise UsageError("Boxes name image files, and this data has none. Save the images as files.")
    by_file = {files.get(id(each)): each for each in examples}
    several = SeveralLabels.suits(examples) if labelling.several is None else labelling.several
    own = {file: each.names if several else [each.label] for file, each in by_file.items()}
    classes = {name for names in own.values() for name in names if name}
    if len(classes) == 1:  # the images may just lie in a folder such as images/
        classes = {name for name in classes if not (is_no_class(name) or split_name(name))}
    gives_labels = len(classes) <= (labelling.several is not False)
    paths = [*dict.fromkeys(files.values())]
    finder = Finder(common_folder(paths), paths)
    reading = Reading(located(boxes), Matcher(finder), classes, labelling.box_classes)
    drawings = _with_their_images(drawings_in(reading), reading)
    if gives_labels:
        name_freely(drawings, reading, labelling.things)
    else:
        name_as_classes(drawings, reading, own)
    found, side = placed(drawings, by_file, reading, labelling.point_size)
    merged = _merged(drawings, found)
    if all(each.is_ignored for drawing in drawings for each in drawing.outlines):
        for drawing in drawings:
            for each in drawing.outlines:
                reading.leave_out("region(s) to ignore, such as crowds", drawing.where(each))
        raise _no_boxes(reading)

    def boxed(example: Example) -> Example:
        some = merged.get(files.get(id(example)), [])
        things, ignored = (
            tuple((box, str(each.name)) for box, each in some if each.is_ignored == flag)
            for flag in (False, True)
        )
        example = replace(example, boxes=things, ignored=ignored)
        return labelled_by_boxes(example, labelling) if gives_labels else example

    origin = f"the boxes in {reading.path.name}" if gives_labels else origin_of(splits)
    splits = _as_exported(splits, files, drawings, reading) if gives_labels else splits
    reading.warn_of_losses()
    formats = " and ".join(sorted({each.format for each in drawings if each.outlines}))
    return Described(
        changed(splits, boxed), origin, gives_labels, side, formats, [*reading.left_out.values()]
    )


def labelled_by_boxes(example: Example, labelling: Labelling) -> Example:
    """For a model of one label a scene, that is the commonest class."""
    if labelling.several is not False:
        return replace(example, label=label_of_boxes(example.boxes), is_one_name=False)
    counts = Counter(name for _, name in example.boxes)
    return replace(example, label=max(sorted(counts), key=counts.__getitem__, default=labelling.empty))


def empty_class(examples: Sequence[Example]) -> str | None:
    """The one class that has no box, like "ok" beside "defect", unless chance could have passed it over."""
    boxed = {label for example in examples for _, label in example.boxes}
    shares = Counter(example.label for example in examples)
    if len(without := shares.keys() - boxed) != 1:
        return None
    chance = (1 - shares[name := without.pop()] / len(examples)) ** sum(bool(each.boxes) for each in examples)
    return name if chance < 0.01 else None


def _with_their_images(drawings: list[Drawing], reading: Reading) -> list[Drawing]:
    """A labelling tool often has more images than the data, and some of the same name."""
    path, files = reading.path, reading.matcher.finder.files
    if len(files) == 1 == len(drawings) and path.is_file() and drawings[0].image is None:
        drawings[0].file = files[0]  # one scene's own file may have any name
    fits, best = dict[Drawing, Fit](), dict[Path | None, Fit]()
    for drawing in drawings:
        drawing.file, fits[drawing] = reading.matcher.best(drawing)
        best[drawing.file] = max(fits[drawing], best.get(drawing.file, fits[drawing]))
    kept = dict.fromkeys(each for each in drawings if each.file and fits[each] == best[each.file])
    others = [each for each in drawings if each not in kept]
    names = sorted(located(each.image).name if each.image else each.source.stem for each in others)
    if names and not kept:
        raise UsageError(f"{path} is of other images than the data's: {listed(names, 3)}. Check --boxes.")
    leave_out_empty([*kept], reading)
    if not any(each.outlines for each in kept):
        raise _no_boxes(reading)
    for each in others:
        if each.outlines or each.format == MASKS:
            reading.leave_out("annotated image(s) that are not in the data", each.image or each.source)
    return [*kept]


def _no_boxes(reading: Reading) -> UsageError:
    found = [f"{each.count:,} {each.reason} ({listed(each.examples)})" for each in reading.left_out.values()]
    mend = (
        f"It has only {', and '.join(found)}. Check --boxes and --box-classes" if found else f"Give {FORMS}"
    )
    return UsageError(f"{reading.path} holds no boxes for these images. {mend}.")


def _merged(drawings: list[Drawing], found: dict[Drawing, Placed]) -> dict[Path | None, Placed]:
    """An image may have several masks or layers. Any other files about one image must agree."""
    merged: dict[Path | None, Placed] = {}
    first: dict[Path | None, Drawing] = {}
    for drawing in (each for each in drawings if each.is_finished):
        own, earlier = found.get(drawing, []), first.setdefault(drawing.file, drawing)
        if earlier is drawing or (earlier.format != drawing.format and not (own and merged[drawing.file])):
            merged[drawing.file] = own or merged.get(drawing.file, [])
        elif all(each.format.startswith((MASKS, GEOJSON, QUPATH)) for each in (earlier, drawing)):
            known = {(box, each.name) for box, each in merged[drawing.file]}
            merged[drawing.file] += [(box, each) for box, each in own if (box, each.name) not in known]
        elif not _agree(own, merged[drawing.file]):
            both = " and ".join(
                f"{each.source}" + f" ({each.image})" * bool(each.image) for each in (earlier, drawing)
            )
            raise UsageError(
                f"{both} give different boxes for {drawing.file}. Give --boxes just one of them."
            )
    return merged


def _agree(first: Placed, second: Placed) -> bool:
    one, other = (sorted((str(each.name), box) for box, each in some) for some in (first, second))
    return len(one) == len(other) and all(
        name == twin and abs(np.subtract(box, its)).max() <= _SAME
        for (name, box), (twin, its) in zip(one, other, strict=True)
    )


def _as_exported(splits: Splits, files: dict[int, Path], drawings: list[Drawing], reading: Reading) -> Splits:
    """In the export's own splits if the data has none, and without the images that nobody has annotated."""
    done = {each.file for each in drawings if each.is_finished}
    waiting = {each.file for each in drawings} - done
    stated = {each.file: each.split for each in drawings if each.split}
    for split, names in reading.lists.items():
        stated |= {found[0]: split for name in names if len(found := reading.matcher.fits(name)[0]) == 1}
    is_split = [*splits] == [UNSPLIT] and {"train"} < {*stated.values()}
    result = Splits()
    for name, examples in splits.items():
        is_covered = any(files.get(id(each)) in done for each in examples)
        for example in examples:
            if (file := files.get(id(example))) in waiting or not is_covered:
                reason = "task is not annotated" if is_covered else "whole split has no annotations"
                reading.leave_out(f"image(s) whose {reason}", example.source)
            else:
                result.setdefault(stated.get(file, "train") if is_split else name, []).append(example)
    return result
