"""The class that each of an export's names stands for."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from nextlook.data.dataset import class_name
from nextlook.data.formats.annotations.drawings import Drawing, Name
from nextlook.data.formats.annotations.reading import Reading
from nextlook.data.formats.annotations.table import TABLE
from nextlook.errors import UsageError, listed, warn

_UNNAMED = "object"  # the class of boxes that nothing names
_VALUE = re.compile(r"[\d.]+(-[\d.]+)?|#[0-9a-f]{6}", re.IGNORECASE)  # of a mask

Meanings = dict[Name, str | None]  # to a class, to "" for no class of its own, or to None to leave it out


def name_freely(drawings: list[Drawing], reading: Reading, known: Sequence[str]) -> None:
    """The export's own names are the classes, spelled as a model or the data has them."""
    names = _names_in(drawings)
    meanings: Meanings = {name: name if isinstance(name, str) else "" for name in names}
    numbers = {str(name) for name in names if isinstance(name, int)}
    if reading.asked:
        for name, asked in _asked(names, reading).items():
            meanings[name] = asked if asked != "" or _VALUE.fullmatch(str(name)) else meanings[name]
    elif numbers & {*known} if known else len(numbers) > 1:
        meanings |= {name: str(name) for name in names if isinstance(name, int)}
    if joined := [each for each in meanings.values() if ";" in (each or "")]:
        raise UsageError(f"In {reading.path}, a box has one class, not '{joined[0]}'. Leave out the ';'.")
    plain = {name: " ".join(class_name(each).split()) for name, each in meanings.items() if each}
    spelled = {each.casefold(): each for each in [*sorted(plain.values()), *reading.classes, *known]}
    meanings |= {name: spelled[each.casefold()] for name, each in plain.items()}
    named = {each for each in meanings.values() if each}
    if named and None in meanings and not reading.asked and not _is_a_table(drawings):
        meanings[None] = None
    sole = named or ({*known} if len(known) == 1 else {*reading.classes})
    # A table's box without a class, among several classes, is known only to be no background.
    otherwise = [min(sole) if len(sole) == 1 else "" if named else _UNNAMED]
    for drawing in drawings:
        _rename(drawing, meanings, otherwise, reading)


def name_as_classes(drawings: list[Drawing], reading: Reading, own: Mapping[Path | None, list[str]]) -> None:
    """Each image has its `own` classes already."""
    names = _names_in(drawings)
    # To QuPath, "Tumor: Positive" is a kind of "Tumor".
    meanings: Meanings = {
        name: _class_of(name, reading.classes) or _class_of(_base(name), reading.classes) for name in names
    }
    others = sorted((name for name in names if name is not None and not meanings[name]), key=str)
    if reading.asked:
        for name, asked in _asked(names, reading).items():
            if asked and not _class_of(asked, reading.classes):
                raise _no_class("--box-classes", asked, reading)
            if asked is not None:
                meanings[name] = _class_of(asked, reading.classes) or meanings[name] or ""
    elif _is_a_table(drawings) and reading.path.is_file():
        if others:
            where = next(
                each.where(one) for each in drawings for one in each.outlines if one.name == others[0]
            )
            raise _no_class(where, others[0], reading)
        meanings[None] = ""
    elif not any([*meanings.values(), *(_class_of(name, reading.classes) for name in reading.declared)]):
        _check_stand_ins(drawings, others, own, reading)
        meanings = dict.fromkeys(names, "") | ({None: None} if others else {})
    for drawing in drawings:
        _rename(drawing, meanings, own[drawing.file], reading)
    shown = [(each, [one for one in each.outlines if not one.is_ignored]) for each in drawings]
    agreeing = {each.file for each, some in shown if any(one.name in own[each.file] for one in some)}
    if odd := [each.where(some[0]) for each, some in shown if some and each.file not in agreeing]:
        warn(
            f"{odd[0]}: this image has boxes, but none of its own class. {len(odd):,} image(s) are like that."
        )


def _check_stand_ins(
    drawings: list[Drawing], names: list[str | int], own: Mapping[Path | None, list[str]], reading: Reading
) -> None:
    """No name is a class. Several can still stand for their images' classes, if each keeps to one."""
    seen: dict[Name, set[str]] = {}
    for drawing in drawings:
        for name in {each.name for each in drawing.outlines} - {None}:
            seen.setdefault(name, set()).update(own[drawing.file])
    example = f"--box-classes '{names[0]}={min(seen[names[0]], default='CLASS')}'" if names else ""
    if len(names) > 1 and any(len(each) > 1 for each in seen.values()):
        raise UsageError(
            f"{reading.path} has the names {listed(names, 12)}, and the data has the classes "
            f"{listed(sorted(reading.classes), 12)}. Say which is which, as in {example}. With "
            "--box-classes all, each box shows its image's class."
        )
    is_one_to_one = len({frozenset(each) for each in seen.values()}) == len(names)
    if not is_one_to_one or any(isinstance(name, str) for name in names):
        warn(
            f"{reading.path} has names that are not among the classes: {listed(names)}. Each box is taken to "
            f"show its image's class. If wrong, name those that count, as in {example}."
        )


def _rename(drawing: Drawing, meanings: Meanings, own: list[str], reading: Reading) -> None:
    """A region to ignore that has no name is for every class, and is named ""."""
    kept = []
    for outline in drawing.outlines:
        if outline.is_ignored and outline.name is None:
            kept.append(outline._replace(name=""))
        elif (meaning := meanings[outline.name]) is None:
            if outline.name is None:
                reading.leave_out("shape(s) without a class, beside others with one", drawing.where(outline))
            else:
                reading.leave_out("shape(s) whose names are not among the classes", outline.name)
        elif meaning or len(own) == 1:
            name = meaning or own[0]
            is_same = name == outline.name
            kept.append(
                outline if is_same else outline._replace(name=name, is_ignored=outline.is_ignored or not name)
            )
        else:
            raise UsageError(
                f"{drawing.where(outline)} needs a class, since its image has {len(own)} labels. "
                "Give it one there, or with --box-classes."
            )
    drawing.outlines = kept


def _names_in(drawings: list[Drawing]) -> set[Name]:
    return {each.name for drawing in drawings for each in drawing.outlines}


def _asked(names: set[Name], reading: Reading) -> Meanings:
    asked = {_folded(name): given for name, given in reading.asked.items()}
    rest = None if "all" in {_folded(str(name)) for name in names} else reading.asked.get("all")
    return {name: rest if name is None else asked.get(_folded(str(name)), rest) for name in names}


def _class_of(name: Name, classes: Collection[str]) -> str | None:
    """A bare number is none, even among classes that are digits."""
    if not isinstance(name, str):
        return None
    if (name := class_name(name)) in classes:
        return name
    alike = [each for each in classes if _folded(each) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def _base(name: Name) -> Name:
    return name.partition(": ")[0] if isinstance(name, str) else name


def _folded(name: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", class_name(name).strip().casefold())


def _is_a_table(drawings: list[Drawing]) -> bool:
    return all(each.format == TABLE for each in drawings)


def _no_class(where: str, name: object, reading: Reading) -> UsageError:
    return UsageError(
        f"{where}: there is no class '{name}'. The classes are {listed(sorted(reading.classes), 12)}. "
        "Mend the name, or list those that count with --box-classes."
    )
