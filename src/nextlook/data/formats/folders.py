"""Class folders, and what tells them from splits, masks and other folders that are no classes."""

import re
from collections import Counter
from pathlib import Path

from nextlook.data.dataset import Example, class_name, other_words, split_name, splits_named
from nextlook.data.listing import image_files, is_image_file, visible_entries
from nextlook.data.problems import DOUBTFUL, Problem, Report, UnlabelledError
from nextlook.errors import listed, warn

_MASKS = r"masks?|labels?|annotations?|gt|ground.?truths?|seg(mentations?)?"
_DERIVED = rf"{_MASKS}|thumb(nail)?s?|previews?"
_EXPORTED = r"Segmentation(Class|Object)\w*|\w*Visualization|.{3,}annot"  # VOC's, labelme's and CamVid's
_MASK_FOLDER = re.compile(rf"(.*[\W_])?({_MASKS})|Segmentation(Class|Object)(PNG)?", re.IGNORECASE)
_DERIVED_FOLDER = re.compile(rf"(.*[\W_])?({_DERIVED})|(?-i:{_EXPORTED})", re.IGNORECASE)
_DERIVED_ENDING = re.compile(rf"[\W_]({_DERIVED})([\W_]\d+)?$", re.IGNORECASE)
_PLAIN_FOLDER = re.compile(r"(.*[\W_])?(images?|imgs?|photos?|pictures?|frames|jpegimages)", re.IGNORECASE)


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir() and not is_image_file(entry)]


def split_folders(root: Path) -> dict[Path, str]:
    """Those that are named for splits: seg_train and seg_test, but not train_station and test_tube."""
    folders = [folder for folder in subfolders(root) if not _DERIVED_FOLDER.fullmatch(folder.name)]
    found = {
        folder: name for folder, name in splits_named({each: each.name for each in folders}).items() if name
    }
    rests = {(name, *other_words(folder.name)) for folder, name in found.items()}
    are_alike = len({rest[1:] for rest in rests}) < len(rests)
    return found if are_alike or any(split_name(folder.name) for folder in found) else {}


def has_class_folders(root: Path) -> bool:
    """Whether `root`, or one of its splits, has two folders of images."""
    splits = split_folders(root)
    return any(
        sum(any(image_files(folder)) for folder in subfolders(_unwrapped(parent)) if folder not in splits) > 1
        for parent in (root, *splits)
    )


def are_numbered_parts(root: Path) -> bool:
    """Whether the folders are named as the pieces of a download are: part_1, part_2."""
    stems = {re.sub(r"\d+$", "", folder.name.casefold()) for folder in subfolders(root)}
    return len(stems) == 1 and bool(re.search(r"part|image|batch|chunk|shard|fold|disk", stems.pop()))


def read_classes(root: Path, report: Report) -> list[Example]:
    root = _unwrapped(root)
    folders = subfolders(root)
    files: dict[str, list[Path]] = {}
    for folder in folders:
        files.setdefault(class_name(folder.name), []).extend(
            without_derived(list(image_files(folder)), folder, report)
        )
    loose = list(filter(is_image_file, visible_entries(root)))
    is_unlabelled = (
        len(files) > 1 and all(map(is_no_class, files)) and any(map(_PLAIN_FOLDER.fullmatch, files))
    )
    if is_unlabelled and not any(name.endswith("s") for name in files):  # "photo" and "mask" may be classes
        stems = [_DERIVED_ENDING.sub("", file.stem) for found in files.values() for file in found]
        is_unlabelled = len(set(stems)) < len(stems)
    if not any(files.values()) and not loose:
        return []
    if (is_unlabelled and len(files) == len(set(map(_kind, files)))) or not (
        any(files.values()) or split_name(root.name)
    ):
        raise UnlabelledError(
            f"The images in {root} have no labels. "
            "Put them in one folder for each class, list them in a labels.csv, or give --boxes. "
            "If all are good parts, name the folder 'good'."
        )
    if any(files.values()) and (empty := [name for name, found in files.items() if not found]):
        warn(f"Passed over folders of {root} that hold no images: {listed(empty)}.")
    report("unlabelled image(s)", [Problem(str(file), "It is in no class folder.") for file in loose])
    report(DOUBTFUL, _doubts(root, folders))
    return [Example(file, name, is_one_name=True) for name, found in files.items() for file in found]


def without_derived(files: list[Path], root: Path, report: Report) -> list[Path]:
    """Less the masks and thumbnails, which are named as such, and after another of the files."""
    depth = len(root.parts)
    is_named = [
        any(map(_DERIVED_FOLDER.fullmatch, file.parts[depth:-1])) or bool(_DERIVED_ENDING.search(file.stem))
        for file in files
    ]
    stems = {file.stem for file, named in zip(files, is_named, strict=True) if not named}
    derived = {
        file
        for file, named in zip(files, is_named, strict=True)
        if named and _DERIVED_ENDING.sub("", file.stem) in stems
    }
    reason = "It looks like another image's mask or thumbnail. Masks can be given as --boxes."
    report("mask(s) or thumbnail(s)", [Problem(str(file), reason) for file in sorted(derived)])
    return [file for file in files if file not in derived]


def _unwrapped(folder: Path) -> Path:
    """Unpacking often gives seg_train/seg_train."""
    entries = visible_entries(folder)
    is_wrapper = len(entries) == 1 and entries[0].name == folder.name and entries[0].is_dir()
    return entries[0] if is_wrapper and subfolders(entries[0]) else folder


def is_no_class(name: str) -> bool:
    return bool(_PLAIN_FOLDER.fullmatch(name) or _DERIVED_FOLDER.fullmatch(name))


def is_mask_folder(name: str) -> bool:
    return bool(_MASK_FOLDER.fullmatch(name))


def is_exported_folder(name: str) -> bool:
    """Whether a labelling tool puts its masks or previews there."""
    return bool(re.fullmatch(_EXPORTED, name))


def _kind(name: str) -> str:
    """Its last word: "cat images" and "dog images" are classes."""
    return re.split(r"[\W_]", name.casefold())[-1]


def _doubts(root: Path, folders: list[Path]) -> list[Problem]:
    """Classes seldom hold folders of the same names, as splits and sites do."""
    inner = Counter(
        each.name for folder in folders for each in subfolders(folder) if not is_no_class(each.name)
    )
    shared = [name for name, count in inner.items() if count == len(folders) > 1]
    doubts = []
    if len(shared) > 1:
        doubts.append(
            f"Its folders {listed(each.name for each in folders)} are taken for the classes, but each holds "
            f"{listed(shared)}. If those are the classes or the splits, lay it out as train/CLASS and "
            "test/CLASS."
        )
    if odd := [
        each.name
        for each in folders
        if re.fullmatch(r"masks|thumb(nail)?s|annotations|ground.?truth", each.name.lower())
    ]:
        doubts.append(f"Its folder '{odd[0]}' is taken for a class. If it is none, move it away.")
    return [Problem(str(root), doubt) for doubt in doubts]
