"""Class folders: `root/class/image`, or `root/split/class/image`."""

from pathlib import Path

from nextlook.data.dataset import UNSPLIT, Example, Splits, class_name, split_name
from nextlook.data.images import SUFFIXES, image_files, visible_entries
from nextlook.errors import UsageError, listed, warn


def read_folders(root: Path) -> Splits:
    folders = _subfolders(root)
    # A class may be called "train" too, but a split holds folders.
    named = [(name, folder) for folder in folders if (name := split_name(folder.name))]
    if not any(_subfolders(folder) for _, folder in named):
        return {UNSPLIT: _read_classes(root)}
    splits: Splits = {}
    for name, folder in named:
        splits.setdefault(name, []).extend(_read_classes(folder))
    if others := [folder.name for folder in folders if not split_name(folder.name)]:
        warn(f"Passed over folders of {root} that are not train, validation or test: {listed(others)}.")
    return splits


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _read_classes(root: Path) -> list[Example]:
    files = {folder.name: list(image_files(folder)) for folder in _subfolders(root)}
    loose = [entry for entry in visible_entries(root) if entry.is_file() and entry.suffix.lower() in SUFFIXES]
    if not any(files.values()):
        if not loose:
            return []
        if not split_name(root.name):
            raise UsageError(f"The images in {root} have no labels. Put them in one folder for each class.")
    elif empty := [name for name, found in files.items() if not found]:
        warn(f"Passed over folders of {root} that hold no images: {listed(empty)}.")
    if loose:
        warn(f"Passed over {len(loose)} image(s) in {root} that are in no class folder.")
    return [Example(file, class_name(name)) for name, found in files.items() for file in found]
