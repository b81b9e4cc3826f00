"""The EXPAC paper's comparisons, one for each data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from nextlook.data.readers import read_data
from nextlook.errors import UsageError, listed
from nextlook.recipe import merged, read_config
from nextlook.studies.comparison.compare import model_folder, run_comparison
from nextlook.studies.comparison.plan import Entrant, Plan
from nextlook.studies.comparison.results import Comparison
from nextlook.studies.driver import read_results
from nextlook.studies.papers.expac_claims import claims

_ALL = ("gain", "expac", "ram", "gram", "random", "cnn", "soft-attention")
_ABLATIONS: dict[str, dict[str, Any]] = {
    "expac-gaussian": {"flow_layers": 0},
    "expac-np": {"objective": "neural-process"},
    "expac-np-pvae": {"objective": "both"},
}
_GAUSSIAN = ("expac-gaussian",)
_WHOLE_IMAGE_COST = 8  # about as many epochs of glimpses take as long as one of whole images


@dataclass(frozen=True)
class _Study:
    data_set: str
    classes: int
    shows_digits: bool
    minutes: float  # a method, at the `cpu` preset
    methods: tuple[str, ...] = _ALL
    ablations: tuple[str, ...] = (*_ABLATIONS,)


STUDIES = {
    "expac-mnist": _Study("MNIST", 10, True, 5, (*_ALL[:2], "expac-pixels", *_ALL[2:])),
    "expac-svhn": _Study("SVHN", 10, True, 10),
    "expac-cifar10": _Study("CIFAR-10", 10, False, 10),
    "expac-cifar100": _Study("CIFAR-100", 100, False, 10, ablations=_GAUSSIAN),
    "expac-cinic10": _Study("CINIC-10", 10, False, 10, ablations=_GAUSSIAN),
}


def reproduce_expac(
    name: str,
    out: Path,
    data: Path | None,
    flags: Mapping[str, Any],
    *,
    seeds: int = 1,
    limit: int | None = None,
    models: Path | None = None,
    methods: Sequence[str] = (),
    device: str = "cpu",
) -> Comparison:
    """`flags` are training options. `models`, the folder of an `expac-cifar10`, stands in for training."""
    study = STUDIES[name]
    if data is None:
        raise UsageError(f"'{name}' needs {study.data_set}. Give it as --data.")
    is_paper = flags.get("preset") == "paper"
    defaults = {} if is_paper else {"minutes": study.minutes}
    shared = merged(read_config({**defaults, "flip": not study.shows_digits}), flags)
    if models is None:
        entrants = _chosen(_entrants(study, is_paper, flags.get("epochs")), methods, name)
        plan = Plan(name, study.data_set, entrants, shared, seeds, limit)
    elif seeds != 1:
        raise UsageError("With --models nothing is trained, and all their seeds count. Leave out --seeds.")
    elif name == "expac-cinic10":
        title = "CIFAR-10's models on the other images of CINIC-10"
        plan = Plan(
            name,
            title,
            _chosen(_trained(models), methods, name),
            shared,
            limit=limit,
            skips_known_images=True,
        )
    else:
        raise UsageError("Only 'expac-cinic10' scores another experiment's models. Leave out --models.")
    found = len({example.label for examples in read_data(data).values() for example in examples})
    if found != study.classes:
        raise UsageError(f"{study.data_set} has {study.classes} classes, and this has {found}. Check --data.")
    return run_comparison(plan, data, out, device, partial(claims, study.data_set, study.shows_digits))


def _entrants(study: _Study, is_paper: bool, epochs: int | None = None) -> list[Entrant]:
    # As in the paper, GRAM chooses its first glimpse from its gist.
    own: dict[str, dict[str, Any]] = {"gram": {"first": "learned"}}
    if epochs and not is_paper:
        own |= {name: {"epochs": -(-epochs // _WHOLE_IMAGE_COST)} for name in ("cnn", "soft-attention")}
    ablated = "expac-pixels" if is_paper and "expac-pixels" in study.methods else "expac"
    return [
        *(Entrant(name, read_config({"method": name, **own.get(name, {})})) for name in study.methods),
        *(
            Entrant(name, read_config({"method": ablated, **_ABLATIONS[name]}), is_analysed=False)
            for name in study.ablations
        ),
    ]


def _chosen(entrants: list[Entrant], names: Sequence[str], experiment: str) -> list[Entrant]:
    known = [each.name for each in entrants]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"'{experiment}' has no run '{unknown[0]}'. Choose --methods from: {listed(known, 12)}."
        )
    return [each for each in entrants if each.name in names or not names]


def _trained(folder: Path) -> list[Entrant]:
    results = read_results(folder, Comparison, "expac-cifar10")
    if results is None or not results.claims:
        raise UsageError(f"{folder} holds no finished 'expac-cifar10'. Run that first, with it as --out.")
    return [
        Entrant(
            each.name,
            folders=[model_folder(folder, each.name, seed) for seed in each.seeds],
            is_analysed=each.name not in _ABLATIONS,
        )
        for each in results.methods
        if each.name not in _ABLATIONS or each.name in _GAUSSIAN
    ]
