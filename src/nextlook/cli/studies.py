"""The commands that train and score many models. Like the others, they import late."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import nextlook
from nextlook.cli import groups, output
from nextlook.cli.boxes import boxed
from nextlook.cli.flags import (
    Config,
    Device,
    Limit,
    Seeds,
)
from nextlook.data.columns import Annotations, Table
from nextlook.errors import UsageError, listed
from nextlook.recipe import FLAGS, METHOD_NAMES

Experiment = Literal[
    "expac-mnist",
    "expac-svhn",
    "expac-cifar10",
    "expac-cifar100",
    "expac-cinic10",
    "rbm-mnist",
    "rbm-bars",
    "rbm-faces",
]


@groups.made_by(
    data=groups.labelled, options=groups.options(*(name for name in FLAGS if name != "method")), boxes=boxed
)
def compare(
    data: Table,
    out: Annotated[Path, Option(help="A folder for the models, the results and the report.")],
    options: dict[str, Any],
    boxes: Annotations | None,
    methods: Annotated[
        str, Option(metavar="A,B", help=f"Any of {METHOD_NAMES}, or FILE.py:NAME for your own.")
    ] = "",
    model: Annotated[
        list[Path] | None, Option(help="A model that is already trained. Repeat it for more.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="FILE.py:NAME",
            help="One more method of your own. If a --model has it, it only opens that.",
        ),
    ] = None,
    folds: Annotated[int | None, Option(help="Cross-validate on all the images, by class and group.")] = None,
    seeds: Seeds = 1,
    limit: Limit = None,
    config: Config = None,
    device: Device = "cpu",
) -> None:
    """Train several methods alike, and write a report.

    All get the same split and budget. If it is stopped, the same command goes on from there.
    """
    options |= {"methods": methods, "models": model or (), "method": method or (), "boxes": boxes}
    options |= {"folds": folds, "seeds": seeds, "limit": limit, "config": config, "device": device}
    print(output.comparison(nextlook.compare(data, out=out, **options), out))


@groups.made_by(options=groups.options("preset", "minutes", "epochs", "seed"))
def reproduce(
    name: Annotated[Experiment, Argument(metavar="NAME")],
    out: Annotated[Path, Option(help="A folder for the models, results.json and the figures.")],
    options: dict[str, Any],
    data: Annotated[Path | None, Option(help="The data set in the name; FER2013 for rbm-faces.")] = None,
    seeds: Seeds = 1,
    limit: Limit = None,
    models: Annotated[
        Path | None, Option(help="For expac-cinic10: score the models in this folder of expac-cifar10.")
    ] = None,
    methods: Annotated[str, Option(metavar="A,B", help="For expac-*: only these of its runs.")] = "",
    device: Device = "cpu",
) -> None:
    """Run a paper's experiment. If stopped, it goes on from there.

    NAME is expac-mnist, expac-svhn, expac-cifar10, expac-cifar100, expac-cinic10, rbm-mnist, rbm-bars or
    rbm-faces. A budget replaces each network's own, and rbm-* takes one only in --epochs.

    An expac-* experiment is a `compare` whose report ends with the paper's claims. By default it trains gain,
    expac, the five baselines and the three ablations, for 10 minutes each. expac-mnist takes 5 minutes each,
    and adds expac-pixels. expac-cifar100 and expac-cinic10 have only the Gaussian ablation. Photographs are
    mirrored in training, and digits are not. As in the paper, gram chooses its own first glimpse.

    --preset paper has the published sizes, and up to a day for each run. MNIST's ablations are then of
    expac-pixels, as in the paper.
    """
    from nextlook.studies.papers.expac import STUDIES, reproduce_expac
    from nextlook.studies.papers.reproduce import reproduce

    options["seed"] = options["seed"] or 0
    if name in STUDIES:
        names = methods.replace(",", " ").split()
        results = reproduce_expac(
            name, out, data, options, seeds=seeds, limit=limit, models=models, methods=names, device=device
        )
        print(output.comparison(results, out))
        return
    epochs, seed = options.pop("epochs"), options.pop("seed")
    options |= {
        "limit": limit,
        "models": models,
        "methods": methods or None,
        "seeds": None if seeds == 1 else seeds,
    }
    if given := [f"--{flag}" for flag, value in options.items() if value is not None]:
        raise UsageError(f"'{name}' follows its paper's protocol. Leave out {listed(given)}.")
    print(output.results(reproduce(name, out, data, epochs, seed, device)))
    output.say(f"The results and their figure are in {out}.")
