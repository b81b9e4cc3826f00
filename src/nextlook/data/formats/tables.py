"""Labels from tables, with optional splits and groups."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from nextlook.data.columns import Labelling, NoSuchColumnError
from nextlook.data.dataset import (
    UNSPLIT,
    Described,
    Example,
    Splits,
    class_name,
    split_among,
    split_name,
    splits_named,
    words_of,
)
from nextlook.data.formats.finder import Finder, LinkFinder
from nextlook.data.formats.folders import are_numbered_parts, has_class_folders, split_folders
from nextlook.data.formats.sheets import NoLabelsError, SeveralLabelsError, Sheet, read_sheet
from nextlook.data.listing import image_files
from nextlook.data.problems import DOUBTFUL, Problem, Report
from nextlook.errors import UsageError, listed, warn
from nextlook.remote.urls import is_url

SUFFIXES = (".csv", ".tsv")

_OUTPUT = re.compile("pred|submission", re.IGNORECASE)  # a model's answers, and no labels


def origin_of(splits: Splits) -> str | None:
    return splits.origin if isinstance(splits, Described) else None


def is_list_name(path: Path) -> bool:
    return bool(split_among(words_of(path.stem))) or path.stem.lower() == "labels"


def read_table(path: Path, report: Report, labelling: Labelling) -> Splits:
    finder = Finder(path.parent)
    if (sheet := read_sheet(path, finder, labelling)) is None:
        raise UsageError(f"No row of {path} names an image. {_where_to_put(finder)}")
    return _read({UNSPLIT: [sheet]}, finder, report, labelling, owns_root=False)


def read_tables_in(
    root: Path, paths: list[Path], report: Report, labelling: Labelling, apart: Sequence[Path] = ()
) -> Splits | None:
    """By the folder's one table of labels, or its one for each split. `None` if it has none.

    The images in the folders `apart` have labels from elsewhere.
    """
    columns = labelling.columns
    paths = [path for path in paths if path.stem.casefold() != "boxes"] or paths  # that one is for --boxes
    files = [file for file in image_files(root) if not any(map(file.is_relative_to, apart))]
    finder, sheets, faults = Finder(root, files), [], list[UsageError]()
    for path in paths:
        try:
            sheets.append(read_sheet(path, finder, labelling, follows_links=not files))
        except (NoLabelsError, NoSuchColumnError) as fault:
            faults.append(fault)
    has_classes = has_class_folders(root) and not are_numbered_parts(root)
    usable = [sheet for sheet in sheets if sheet is not None]
    are_lists = all(path.suffix.lower() == ".txt" for path in paths)  # which may be about anything
    if not usable and (not (has_classes or are_lists) or (columns and faults)):
        if faults:
            raise faults[0]
        names = listed(path.name for path in paths)
        raise UsageError(f"No row of {names} names an image in {root}. {_where_to_put(finder)}")
    if usable and not (columns or _outweigh_folders(usable, finder)) and has_classes:
        names = listed(sheet.path.name for sheet in usable)
        warn(
            f"The class folders give the labels, not {names}. To use a table, give it in place of the folder."
        )
        return None
    for error in faults:
        if isinstance(error, SeveralLabelsError) and not usable:
            report(DOUBTFUL, [Problem(str(root), f"Its folders are taken for the classes. {error}")])
        else:
            warn(f"Passed over a table. {error}")
    if not usable:
        return None
    chosen = _by_split(root, usable)
    if others := [each.path.name for each in usable if not any(each in some for some in chosen.values())]:
        warn(f"Passed over tables of {root}: {listed(others)}. To use one, give it in place of the folder.")
    return _read(chosen, finder, report, labelling, owns_root=True)


def _where_to_put(finder: Finder) -> str:
    if not finder.files and is_url(finder.root):
        return "A row needs an image's URL, or its path from the table's folder with its extension."
    if not finder.files:
        return "Put the table in the folder above its images."
    return f"A row needs a name such as {finder.files[0].relative_to(finder.root)}, and a label."


def _outweigh_folders(sheets: list[Sheet], finder: Finder) -> bool:
    """A table of credits, or of a few predictions, does not. That of a split without class folders does."""
    rows = sum(len(sheet.rows) for sheet in sheets if sheet.has_label_heading)
    flat = {name for folder, name in split_folders(finder.root).items() if not has_class_folders(folder)}
    if not split_folders(finder.root) and any(
        each.path.with_suffix("").is_dir() and len({each.cell(row, "label") for _, row in each.rows}) > 1
        for each in sheets
        if each.has_label_heading
    ):
        return True  # bees.csv has the classes inside bees/
    return 2 * rows > len(finder.files) or any(
        each.path.stem.lower() == "labels" or split_among(words_of(each.path.stem)) in flat for each in sheets
    )


def _by_split(root: Path, sheets: list[Sheet]) -> dict[str, list[Sheet]]:
    named: dict[str, list[Sheet]] = {}
    splits = splits_named(
        {each.path: each.path.stem for each in sheets if not _OUTPUT.search(each.path.stem)}
    )
    for sheet in sheets:
        if sheet.path.stem.lower() == "labels":
            return {UNSPLIT: [sheet]}
        if name := splits.get(sheet.path):
            named.setdefault(name, []).append(sheet)
    if len(sheets) == 1:
        return {UNSPLIT: sheets}
    if not named:
        names = listed(sheet.path.name for sheet in sheets)
        raise UsageError(f"{root} has several tables of labels: {names}. Give one in place of the folder.")
    return named


def _read(
    sheets: dict[str, list[Sheet]], finder: Finder, report: Report, labelling: Labelling, *, owns_root: bool
) -> Splits:
    rows: dict[Path, dict[tuple[str, Example], str]] = {}  # for each file, what is said of it, and where
    unmatched: list[Problem] = []
    cells = {sheet.cell(row, "label") for some in sheets.values() for sheet in some for _, row in sheet.rows}
    are_several = any(";" in cell for cell in cells) if labelling.several is None else labelling.several
    boxes_decide = labelling.boxes is not None and len(cells - {""}) <= (labelling.several is None)
    if not (any(cells) or labelling.boxes is not None or labelling.several):
        raise UsageError(
            f"In {next(iter(sheets.values()))[0]}, the label column is empty. Fill it in, or name another "
            "with --label-column."
        )
    spelling = _spellings(
        [sheet.cell(row, "label") for some in sheets.values() for sheet in some for _, row in sheet.rows],
        [*labelling.things, labelling.empty],
    )
    for name, some in sheets.items():
        for sheet in some:
            own = _finder_for(sheet, finder)
            for where, split, example in _rows(
                sheet, name, own, unmatched, spelling, are_several or boxes_decide
            ):
                rows.setdefault(example.source, {}).setdefault((split, example), where)
    splits = Described({}, "; ".join(str(sheet) for some in sheets.values() for sheet in some))
    for file, said in rows.items():
        if len(said) > 1:
            unmatched.append(Problem(str(file), f"Its rows disagree: {listed(said.values())}."))
        else:
            split, example = next(iter(said))
            splits.setdefault(split, []).append(example)
    if unmatched and not splits:
        raise UsageError(f"No row of {splits.origin} can be used: {listed(unmatched, 2)}. Mend those.")
    report("row(s) of labels", unmatched)
    mentioned, folders = {*map(str, rows), *(each.path for each in unmatched)}, {each.parent for each in rows}
    unlisted = [
        file for file in finder.files if (owns_root or file.parent in folders) and str(file) not in mentioned
    ]
    report("unlabelled image(s)", [Problem(str(file), "No row of the table names it.") for file in unlisted])
    _warn_of_misfiled(examples := [example for examples in splits.values() for example in examples])
    if not are_several and (several := _with_several_labels({example.label for example in examples})):
        reason = f"Cells such as '{several[0]}' seem to hold several labels. Each mix counts as a class, "
        reason += "unless its labels are joined by ';'."
        report(DOUBTFUL, [Problem(next(iter(sheets.values()))[0].path.name, reason)])
    return _with_groups_together(splits)


def _finder_for(sheet: Sheet, finder: Finder) -> Finder:
    """Where folders repeat each other's names, as numbered images do, train.csv is about train/."""
    if sheet.has_links:
        return LinkFinder(finder)
    split = split_among(words_of(sheet.path.stem))
    homes = {folder.name.casefold() for folder, name in split_folders(finder.root).items() if name == split}
    homes.add(sheet.path.stem.casefold())
    inside = [
        file
        for file in finder.files
        if any(each in homes or (split and split_name(each) == split) for each in finder.folders(file))
    ]
    if not inside or "split" in sheet.columns:
        return finder
    own, other = Finder(finder.root, inside), Finder(finder.root, sorted({*finder.files} - {*inside}))
    names = [name for _, cells in sheet.rows if not re.search(r"[/\\]", name := sheet.cell(cells, "file"))]
    return own if any(own.find(name) and other.find(name) for name in names) else finder


def _rows(
    sheet: Sheet,
    default_split: str,
    finder: Finder,
    unmatched: list[Problem],
    spelling: dict[str, str],
    may_be_empty: bool,
) -> Iterator[tuple[str, str, Example]]:
    # pandas writes whole numbers as 1.0 once any is missing.
    are_floats = all(re.fullmatch(r"(-?\d+\.0)?", sheet.cell(cells, "label")) for _, cells in sheet.rows)
    by_folder = {folder.name.casefold(): name for folder, name in split_folders(finder.root).items()}
    for line, cells in sheet.rows:
        name, label, given, group = (sheet.cell(cells, role) for role in ("file", "label", "split", "group"))
        where = f"line {line} of {sheet.path.name}"
        if "\n" in label or "\r" in label:
            raise UsageError(
                f"A label in {sheet.path} runs over several lines, to line {line}. Close its quote."
            )
        label = label.removesuffix(".0") if are_floats else spelling[label]
        split = split_name(given) if given else default_split
        files = finder.find(name, split, label)
        if len(files) != 1:
            fault = f"may mean {listed(files, 3)}" if files else "matches no image file"
            unmatched.append(Problem(name or str(sheet.path), f"The name on {where} {fault}."))
        elif not (label or may_be_empty):
            unmatched.append(Problem(str(files[0]), f"The label on {where} is empty."))
        elif split is None:
            raise UsageError(
                f"Line {line} of {sheet.path} has the split '{given}'. Use train, validation or test, "
                "or leave it empty."
            )
        else:
            if split == UNSPLIT and "split" not in sheet.columns:
                above = [folder for folder in finder.folders(files[0]) if folder != label.casefold()]
                split = split_among(above) or next(filter(None, map(by_folder.get, above)), UNSPLIT)
            site = class_name(sheet.cell(cells, "site")) or None
            yield where, split, Example(files[0], class_name(label), class_name(group) or None, site=site)


def _spellings(cells: list[str], known: Sequence[str]) -> dict[str, str]:
    """Labels that differ only in their case, their spaces or characters that do not show are one.

    A model's spelling wins, and then the commonest. Case does tell short labels apart, such as A and a.
    """

    def plain(name: str) -> str:
        return " ".join(re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", name).split())

    def key(name: str) -> str:
        return class_name(plain(name).casefold() if len(plain(name)) > 2 else plain(name))

    counts, forms = (
        Counter(name.strip() for cell in cells for name in cell.split(";")),
        dict[str, list[str]](),
    )
    for name in (*known, *sorted(counts, key=lambda each: (-counts[each], each))):
        forms.setdefault(key(name), []).append(name)

    def spelled(name: str) -> str:
        first, *others = forms[key(name)]
        return name if name in known else first if first in known or not others else plain(first)

    return {cell: ";".join(spelled(name.strip()) for name in cell.split(";")) for cell in set(cells)}


def _with_several_labels(labels: set[str]) -> list[str]:
    """Those that join two others, or of which two are the same parts in another order."""
    parts = {
        label: {part.strip(" '\"") for part in re.split(r"[|;,]", label.strip("[]{}"))} for label in labels
    }
    parts = {label: each if len(each) > 1 else {*each.pop().split()} for label, each in parts.items()}
    singles = {min(each) for each in parts.values() if len(each) == 1}
    mixtures = Counter(map(frozenset, parts.values()))
    return sorted(
        label
        for label, each in parts.items()
        if len(each) > 1
        and ("|" in label or len(each & (singles | labels)) > 1 or mixtures[frozenset(each)] > 1)
    )


def _warn_of_misfiled(examples: list[Example]) -> None:
    classes = {name.casefold() for example in examples for name in example.names}
    folders = {each.source: each.source.parent.name.casefold() for each in examples}
    if misfiled := [
        each.source
        for each in examples
        if folders[each.source] in classes and folders[each.source] not in map(str.casefold, each.names)
    ]:
        warn(
            f"The table's labels count, but {len(misfiled):,} image(s) lie in another class's folder: "
            f"{listed(misfiled, 3)}."
        )


def _with_groups_together(splits: Splits) -> Splits:
    """A row without a split joins its group's, or else the training images."""
    if set(splits) <= {UNSPLIT}:
        return splits
    unsplit = splits.pop(UNSPLIT, [])
    split_of = {example.group: name for name in splits for example in splits[name] if example.group}
    for example in unsplit:
        splits.setdefault(split_of.get(example.group or "", "train"), []).append(example)
    return splits
