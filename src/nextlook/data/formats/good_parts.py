"""Data sets of good parts: the layouts of MVTec AD and anomalib, and which class is the good one."""

import re
from pathlib import Path

from nextlook.cache import key_of
from nextlook.data.dataset import UNSPLIT, Example, Splits, class_name
from nextlook.data.formats.folders import (
    is_mask_folder,
    is_no_class,
    split_folders,
    subfolders,
    without_derived,
)
from nextlook.data.listing import image_files
from nextlook.data.problems import Report
from nextlook.errors import UsageError
from nextlook.tasks.normality import GOOD_NAMES
from nextlook.tasks.several_labels import SeveralLabels

_TESTED = 5  # one good scene in so many, where the layout has none for testing
_NO_GOOD_NAME = re.compile(
    r"|n/?a|nan|null|unknown|unlabell?ed|todo|\W+|labels?|class|data(set)?|all|train(ing)?|test"
    r"|anomal(y|ies|ous)|abnormal|defect(s|ive)?|bad|ng|nok|fail(ed)?|reject(s|ed)?|faulty|broken",
    re.IGNORECASE,
)


def masks_in(root: Path) -> Path | None:
    """The folder of masks, if `root` is laid out as a category of MVTec AD, or as for anomalib's Folder."""
    if not root.is_dir():
        return None
    masks = [each for each in subfolders(root) if is_mask_folder(each.name) and any(image_files(each))]
    training = [folder for folder, name in split_folders(root).items() if name == "train"]
    classes = subfolders(training[0]) if training else subfolders(root)
    is_laid_out = len(_good(classes)) == 1 and (len(classes) == 1 if training else len(classes) > 2)
    return masks[0] if len(masks) == 1 and is_laid_out else None


def read_good_parts(root: Path, report: Report) -> Splits | None:
    """A lone folder of good scenes, or anomalib's folders, in which defects are only for testing."""
    folders = subfolders(root)
    if not folders and _good([root.absolute()]):
        return {UNSPLIT: _examples(root, root.absolute().name, report)}
    tests = [each for each in folders if _is_for_tests(each.name)]
    if split_folders(root) or len(good := _good(folders)) != 1 or not (tests or masks_in(root)):
        return None
    own = _examples(good[0], good[0].name, report)
    tested = [example for folder in tests for example in _examples(folder, good[0].name, report)]
    if not tested:  # by name, so that adding scenes moves no others
        tested = [each for each in own if key_of(each.source.name) % _TESTED == 0]
    defective = [each for each in folders if each not in (*good, *tests) and not is_mask_folder(each.name)]
    defects = [example for folder in defective for example in _examples(folder, folder.name, report)]
    sources = {each.source for each in tested}
    return {"train": [each for each in own if each.source not in sources], "test": tested + defects}


def good_class(splits: Splits) -> str | None:
    """The one class of the training scenes, if they have no other, and no boxes."""
    training = [*splits.get("train", ()), *splits.get(UNSPLIT, ())]
    labels = {each.label for each in training}
    if len(labels) != 1 or any(each.boxes for each in training) or SeveralLabels.suits(training):
        return None
    return labels.pop()


def check_good_class(name: str) -> None:
    if _NO_GOOD_NAME.fullmatch(name.strip()) or is_no_class(name):
        raise UsageError(
            f"Every training image has the label '{name}'. Are they all good parts? If so, label them "
            "'good', and nextlook learns what is normal. If not, give each its class."
        )


def _good(folders: list[Path]) -> list[Path]:
    return [each for each in folders if each.name.casefold() in GOOD_NAMES]


def _is_for_tests(name: str) -> bool:
    words = set(re.split(r"[\W_]+", name.casefold()))
    return "test" in words and len(words) == 2 and bool(words & GOOD_NAMES)


def _examples(folder: Path, label: str, report: Report) -> list[Example]:
    files = without_derived(list(image_files(folder)), folder, report)
    return [Example(file, class_name(label), is_one_name=True) for file in files]
