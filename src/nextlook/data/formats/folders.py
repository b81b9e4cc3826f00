"""Class folders: `root/class/image`, or `root/split/class/image`."""

from pathlib import Path

from nextlook.data.dataset import UNSPLIT, Example, Splits, class_name, split_name
from nextlook.data.listing import image_files, is_image_file, visible_entries
from nextlook.data.problems import Problem, Report
from nextlook.errors import UsageError, listed, warn


def read_folders(root: Path, report: Report) -> Splits:
    folders = _subfolders(root)
    # A class may be called "train" too, but a split holds folders.
    named = [(name, folder) for folder in folders if (name := split_name(folder.name))]
    if not any(_subfolders(folder) for _, folder in named):
        if len(named) == len(folders) > 1:
            raise UsageError(
                f"The splits in {root} have no labels. "
                "Give each a folder for each class, or list the images in a labels.csv."
            )
        return {UNSPLIT: _read_classes(root, report)}
    splits: Splits = {}
    for name, folder in named:
        splits.setdefault(name, []).extend(_read_classes(folder, report))
    if others := [folder.name for folder in folders if not split_name(folder.name)]:
        warn(f"Passed over folders of {root} that are not train, validation or test: {listed(others)}.")
    return splits


def has_class_folders(root: Path) -> bool:
    """Whether `root`, or one of its splits, has two folders of images."""
    splits = [folder for folder in _subfolders(root) if split_name(folder.name)]
    return any(
        sum(any(image_files(folder)) for folder in _subfolders(parent) if folder not in splits) > 1
        for parent in (root, *splits)
    )


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _read_classes(root: Path, report: Report) -> list[Example]:
    files: dict[str, list[Path]] = {}
    for folder in _subfolders(root):
        files.setdefault(class_name(folder.name), []).extend(image_files(folder))
    loose = list(filter(is_image_file, visible_entries(root)))
    if not any(files.values()):
        if not loose:
            return []
        if not split_name(root.name):
            raise UsageError(
                f"The images in {root} have no labels. "
                "Put them in one folder for each class, or list them in a labels.csv."
            )
    elif empty := [name for name, found in files.items() if not found]:
        warn(f"Passed over folders of {root} that hold no images: {listed(empty)}.")
    report("unlabelled image(s)", [Problem(str(file), "It is in no class folder.") for file in loose])
    return [Example(file, name) for name, found in files.items() for file in found]
