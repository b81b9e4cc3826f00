"""The commands that train and score many models. Like the others, they import late."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import nextlook
from nextlook.cli import groups, output
from nextlook.cli.flags import (
    METHOD_NAMES,
    Backbone,
    Boxes,
    Config,
    Device,
    Epochs,
    Flip,
    Glimpse,
    Jitter,
    Keep,
    Limit,
    Minutes,
    Nodata,
    Preset,
    Scales,
    Seeds,
    Sensor,
    Series,
    Size,
    Steps,
    Stride,
    TrainingSeed,
    Turn,
)
from nextlook.data.columns import Table
from nextlook.errors import UsageError, listed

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


@groups.made_by(data=groups.labelled)
def compare(
    data: Table,
    out: Annotated[Path, Option(help="A folder for the models, the results and the report.")],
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
    preset: Preset = None,
    minutes: Minutes = None,
    epochs: Epochs = None,
    size: Size = None,
    glimpse: Glimpse = None,
    stride: Stride = None,
    scales: Scales = None,
    sensor: Sensor = None,
    steps: Steps = None,
    backbone: Backbone = None,
    boxes: Boxes = None,
    keep: Keep = None,
    series: Series = None,
    nodata: Nodata = None,
    flip: Flip = None,
    turn: Turn = None,
    jitter: Jitter = None,
    folds: Annotated[int | None, Option(help="Cross-validate on all the images, by class and group.")] = None,
    seed: TrainingSeed = None,
    seeds: Seeds = 1,
    limit: Limit = None,
    config: Config = None,
    device: Device = "cpu",
) -> None:
    """Train methods with the same split and budget, and write a report. If stopped, it goes on from there."""
    arguments = dict(locals())
    arguments.update(models=arguments.pop("model") or (), method=method or ())
    print(output.comparison(nextlook.compare(**arguments), out))


def reproduce(
    name: Annotated[Experiment, Argument(metavar="NAME")],
    out: Annotated[Path, Option(help="A folder for the models, results.json and the figures.")],
    data: Annotated[Path | None, Option(help="The data set in the name; FER2013 for rbm-faces.")] = None,
    epochs: Annotated[int | None, Option(help="In place of each network's own budget.")] = None,
    seed: Annotated[int, Option(help="That of the first run of each kind.")] = 0,
    preset: Preset = None,
    minutes: Annotated[float | None, Option(help="For expac-*: in place of each method's budget.")] = None,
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
    rbm-faces.
    """
    from nextlook.studies.papers.expac import STUDIES, reproduce_expac
    from nextlook.studies.papers.reproduce import reproduce

    if name in STUDIES:
        flags = {"preset": preset, "minutes": minutes, "epochs": epochs, "seed": seed}
        names = methods.replace(",", " ").split()
        results = reproduce_expac(
            name, out, data, flags, seeds=seeds, limit=limit, models=models, methods=names, device=device
        )
        print(output.comparison(results, out))
        return
    others = {
        "preset": preset,
        "minutes": minutes,
        "limit": limit,
        "models": models,
        "methods": methods or None,
    }
    if given := [f"--{flag}" for flag, value in others.items() if value is not None] + ["--seeds"] * (
        seeds != 1
    ):
        raise UsageError(f"'{name}' follows its paper's protocol. Leave out {listed(given)}.")
    print(output.results(reproduce(name, out, data, epochs, seed, device)))
    output.say(f"The results and their figure are in {out}.")
