"""What a comparison trains and scores."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from nextlook.analysis.cases import check_limit
from nextlook.errors import UsageError, listed
from nextlook.methods.base import Method
from nextlook.methods.registry import METHODS, MethodSource, find_method, method_name
from nextlook.model.storage import read_model
from nextlook.recipe import NO_BACKBONE, Budget, Config, Reading, Sampling, Variation, merged, read_config
from nextlook.training.request import resolve

MOST_SEEDS = MOST_FOLDS = 100

# Presets would differ in these, so a comparison gives every method the same.
_PINNED = Variation().model_dump(exclude={"partial", "point_size"})  # which the data settles
_NEVER_PER_METHOD = [name for group in (Budget, Sampling, Reading) for name in group.model_fields]


@dataclass(frozen=True)
class Entrant:
    """A method to train with `options`, or else the `folders` of models already trained, one a seed."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    folders: Sequence[Path] = ()
    method: type[Method] | None = None  # a user's own, that those were trained with
    is_analysed: bool = True  # or only its accuracy is measured


@dataclass(frozen=True)
class Plan:
    name: str  # "compare", or an experiment's
    title: str
    entrants: Sequence[Entrant]
    shared: Mapping[str, Any]  # the options that every trained entrant starts from
    seeds: int = 1
    limit: int | None = None  # on the test images
    skips_known_images: bool = False  # those in any split of the first model's data
    boxes: str | os.PathLike[str] | None = None
    folds: int | None = None

    def __post_init__(self) -> None:
        check_limit(self.limit)
        if not 1 <= self.seeds <= MOST_SEEDS:
            raise UsageError(f"'seeds' must be from 1 to {MOST_SEEDS}, not {self.seeds}.")
        if self.folds is not None and not (isinstance(self.folds, int) and 2 <= self.folds <= MOST_FOLDS):
            raise UsageError(f"'folds' must be from 2 to {MOST_FOLDS}, not {self.folds}.")
        if self.folds and any(entrant.folders for entrant in self.entrants):
            raise UsageError(
                "Each fold trains its own models, so a trained one cannot take part. Leave out --model."
            )
        if not self.entrants:
            raise UsageError("There is nothing to compare. Give --methods, such as gain,ram, or --model.")
        for entrant in self.entrants:  # so that no mistake waits behind hours of training
            for folder in entrant.folders:
                read_model(folder)[0].method_class(entrant.method)
            if not entrant.folders:
                self._check(entrant)

    @property
    def seed(self) -> int:
        """That of the split, of the test episodes, and of the first run of each method."""
        return Sampling.parse({"seed": self.shared.get("seed", 0)}).seed

    def options_of(self, entrant: Entrant, seed: int) -> dict[str, Any]:
        has_backbone = {**self.shared, **entrant.options}.get("backbone", NO_BACKBONE) != NO_BACKBONE
        method = find_method(entrant.options["method"])
        variation = {} if method.varies_itself else _PINNED | ({"shift": 0} if has_backbone else {})
        pinned = {"split_seed": self.seed, "settings": variation}
        pinned |= {"calibration": False} if self.folds else {}
        shared = dict(self.shared)
        if "empty_class" not in method.settings_class.model_fields:
            shared["empty"] = None
        return {**merged(merged(pinned, shared), entrant.options), "seed": seed}

    def _check(self, entrant: Entrant) -> None:
        try:
            resolve(self.options_of(entrant, self.seed))
        except UsageError as error:
            raise UsageError(f"For '{entrant.name}': {error}") from None


def shared_and_tables(config: Config, flags: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for all, and the config's tables. Each of those holds the options of one name."""
    given = read_config(config)
    tables = {name: value for name, value in given["settings"].items() if isinstance(value, Mapping)}
    given["settings"] = {name: value for name, value in given["settings"].items() if name not in tables}
    for name, table in tables.items():
        if unfair := [key for key in _NEVER_PER_METHOD if key in table]:
            raise UsageError(f"All methods share {listed(unfair)}. Move that out of the config's [{name}].")
    return merged(given, read_config(None, **flags)), tables


def name_of_path(path: Path) -> str:
    """Its last part, as text that any file can hold."""
    return path.resolve().name.encode(errors="replace").decode()


def entrants_of(
    methods: Sequence[MethodSource],
    lent: Sequence[MethodSource],
    tables: Mapping[str, Any],
    folders: Sequence[Path],
) -> list[Entrant]:
    """`methods` may name tables. A `lent` one opens those of `folders` that need it, or else is trained."""
    configs = {folder: read_model(folder)[0] for folder in folders}
    opened = {config.method for config in configs.values() if config.own_method}
    own: dict[str, type[Method]] = {}

    def named(source: MethodSource) -> str:
        if isinstance(source, str) and ":" not in source:
            return source
        name = method_name(method := find_method(source))
        if own.setdefault(name, method) is not method:
            raise UsageError(f"Two methods are called {name}. Rename one.")
        return name

    names = list(
        dict.fromkeys([*map(named, methods), *(name for name in map(named, lent) if name not in opened)])
    )
    if unfit := [name for name in names if not re.fullmatch(r"\w[\w.+-]*", name)]:
        raise UsageError(
            f"'{unfit[0]}' is not a method's name. Give a trained model as --model, or code as FILE.py:NAME."
        )
    for name, table in tables.items():
        if name not in (*METHODS, *own) and "method" not in table:
            raise UsageError(f"The config's [{name}] is not a method. Mend its name, or give it a 'method'.")
    entrants = []
    for name in names:
        options = read_config({"method": name, **tables.get(name, {})})
        entrants.append(Entrant(name, options | {"method": own.get(options["method"], options["method"])}))
    for folder in folders:
        stem, config = name_of_path(folder), configs[folder]
        candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        names.append(next(name for name in candidates if name not in names))
        entrants.append(
            Entrant(names[-1], folders=[folder], method=own.get(config.method) if config.own_method else None)
        )
    return entrants
