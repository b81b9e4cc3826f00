"""A folder of image files. Its labels come from tables or class folders, for the whole or for each split."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nextlook.data.columns import Labelling
from nextlook.data.dataset import UNSPLIT, Described, Example, Splits, split_among, split_name, words_of
from nextlook.data.formats import tables
from nextlook.data.formats.annotations.table import is_table_of_boxes
from nextlook.data.formats.folders import (
    has_class_folders,
    is_exported_folder,
    is_no_class,
    read_classes,
    split_folders,
    subfolders,
    without_derived,
)
from nextlook.data.formats.good_parts import masks_in, read_good_parts
from nextlook.data.formats.tables import origin_of
from nextlook.data.listing import image_files, visible_entries
from nextlook.data.problems import Report, UnlabelledError
from nextlook.errors import listed, warn
from nextlook.remote.urls import located


def read_directory(root: Path, report: Report, labelling: Labelling) -> Splits:
    """With boxes, the images need no labels."""
    is_own = labelling.boxes is None or labelling.boxes == masks_in(root)
    if is_own and not _tables_in(root, labelling) and (splits := read_good_parts(root, report)):
        return splits
    if labelling.boxes is None:
        return _labelled(root, report, labelling)
    names = [folder.name for folder in subfolders(root) if any(image_files(folder))]
    is_camvid = any(f"{name}annot" in names for name in names)
    names = [name for name in names if not is_exported_folder(name)]
    is_plain = len(names) == 1 and (is_no_class(names[0]) or split_name(names[0]))
    if not (is_plain or is_camvid or (root / "obj.data").is_file()) or _tables_in(root, labelling):
        with suppress(UnlabelledError):
            return _labelled(root, report, labelling)
    return _unlabelled(root, report, located(labelling.boxes))


def _unlabelled(root: Path, report: Report, boxes: Path) -> Splits:
    """Any folder on an image's way may name its split, as in images/val and val/images."""
    masks, files = boxes.resolve(), list(image_files(root))
    files = [file for file in files if not file.resolve().is_relative_to(masks)] or files
    named, splits = split_folders(root), Splits()
    for file in without_derived(files, root, report):
        folders = file.relative_to(root).parts
        name = named.get(root / folders[0]) or split_among(folders[:-1]) or UNSPLIT
        splits.setdefault(name, []).append(Example(file, ""))
    return splits


def _labelled(root: Path, report: Report, labelling: Labelling) -> Splits:
    named, paths = split_folders(root), _tables_in(root, labelling)
    # A table for a flat val/ leaves the class folders of train/ to speak for themselves.
    listed_splits = {split_among(words_of(path.stem)) for path in paths}
    aside = [path for path in paths if (folder := path.with_suffix("")).is_dir() and folder not in named]
    if any(listed_splits) and all(path in aside or split_among(words_of(path.stem)) for path in paths):
        listed_splits.discard(None)  # Meta.csv is about Meta/
    by_folders = {
        folder: name
        for folder, name in named.items()
        if None not in listed_splits and name not in listed_splits and has_class_folders(folder)
    }
    splits = tables.read_tables_in(root, paths, report, labelling, [*by_folders]) if paths else None
    if splits is not None:
        return _with_folders(splits, by_folders, report, replace(labelling, columns={}))
    # A class may be called "train" too, but a split holds folders or a table.
    if not any(subfolders(folder) or _tables_in(folder, labelling) for folder in named):
        if len(named) > 1 and not any(
            any(image_files(each)) for each in subfolders(root) if each not in named
        ):
            raise UnlabelledError(
                f"The splits in {root} have no labels. "
                "Give each a folder for each class, list the images in a labels.csv, or give --boxes."
            )
        return {UNSPLIT: read_classes(root, report)}
    known = *named, masks_in(root)
    if others := [folder.name for folder in subfolders(root) if folder not in known]:
        warn(f"Passed over folders of {root} that are not train, validation or test: {listed(others)}.")
    return _with_folders({}, named, report, labelling)


def _with_folders(splits: Splits, named: dict[Path, str], report: Report, labelling: Labelling) -> Splits:
    origins = [origin_of(splits)]
    for folder, name in named.items():
        paths = _tables_in(folder, labelling)
        found = tables.read_tables_in(folder, paths, report, labelling) if paths else None
        if found is None:
            splits.setdefault(name, []).extend(read_classes(folder, report))
        else:
            splits.setdefault(name, []).extend(each for some in found.values() for each in some)
            origins.append(f"{folder.name}/{origin_of(found)}")
    return Described(splits, "; ".join(filter(None, origins))) if any(origins) else splits


def _tables_in(folder: Path, labelling: Labelling) -> list[Path]:
    """A text file counts only if it is named for a split, as train.txt is, and nothing else gives labels."""
    files = [entry for entry in visible_entries(folder) if entry.suffix.lower() in (*tables.SUFFIXES, ".txt")]
    if labelling.boxes is not None:
        files = [file for file in files if not _is_of_boxes(file, located(labelling.boxes).resolve())]
    found = [file for file in files if file.suffix.lower() != ".txt" and file.is_file()]
    lists = [file for file in files if tables.is_list_name(file) and file.is_file()]
    return found or ([] if not lists or has_class_folders(folder) else lists)


def _is_of_boxes(file: Path, boxes: Path) -> bool:
    """An export has tables of its own, and lists of its splits' images."""
    if file.resolve() == boxes:
        return True
    if file.suffix.lower() == ".txt":
        return any(file.with_name(mark).is_file() for mark in ("obj.data", "data.yaml", "label_colors.txt"))
    return file.resolve().is_relative_to(boxes) and (file.name == "_classes.csv" or is_table_of_boxes(file))
