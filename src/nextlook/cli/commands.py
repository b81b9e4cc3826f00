"""Thin commands over the Python API. They import late, so that `--help` does not wait for torch."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import nextlook
from nextlook.cli import output

METHOD_NAMES = "gain, expac, expac-pixels, rbm, ram, gram, random, cnn and soft-attention"

Data = Annotated[
    Path, Argument(metavar="DATA", help="Class folders, or IDX, Parquet, CIFAR, SVHN or .npz files.")
]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="The folder that `train` wrote.")]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON to standard output.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run in --out.")]
EpisodeSeed = Annotated[int | None, Option(help="Fixes the first glimpse and the samples. [default: drawn]")]
StopAt = Annotated[float | None, Option(help="Stop once a class is this probable. It is not calibrated.")]
Interpolate = Annotated[
    bool, Option("--interpolate", help="Interpolate the gain map, and choose among all positions.")
]
First = Annotated[
    Literal["random", "learned"] | None,
    Option(help="Who chooses the first glimpse. [default: as in training]"),
]
Split = Annotated[
    str | None, Option(help="train, validation, calibration, test or all. [default: the test images]")
]
Limit = Annotated[int | None, Option(help="Score only this many images, evenly spaced.")]
DataSeed = Annotated[int, Option(help="Each image's seed derives from it.")]


def demo(
    out: Annotated[
        Path | None, Option(help="A folder for the results. [default: a new one in runs/]")
    ] = None,
    minutes: Annotated[float, Option(help="The training budget.")] = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Train on a sample of MNIST, and explain a few predictions."""
    from nextlook.cli.demo import run_demo

    run_demo(out, minutes, overwrite)


def train(
    data: Data,
    out: Annotated[Path, Option(help="A folder for the model, its checkpoint and its metrics.")],
    method: Annotated[str | None, Option(help=f"One of {METHOD_NAMES}. [default: gain]")] = None,
    preset: Annotated[str | None, Option(help="cpu or paper. [default: cpu]")] = None,
    minutes: Annotated[float | None, Option(help="The budget in time. [default: 5, or 300 epochs]")] = None,
    epochs: Annotated[
        int | None, Option(help="The budget in passes over the data. It is repeatable.")
    ] = None,
    size: Annotated[
        tuple[int, int] | None, Option(metavar="H W", help="The canvas. [default: the median image size]")
    ] = None,
    glimpse: Annotated[int | None, Option(help="A glimpse's side, in canvas pixels.")] = None,
    stride: Annotated[int | None, Option(help="The spacing of positions. [default: half a glimpse]")] = None,
    scales: Annotated[
        int | None, Option(help="Patches in a glimpse, each twice as wide and half as sharp. [default: 1]")
    ] = None,
    sensor: Annotated[
        Literal["patch", "retina", "fovea"] | None,
        Option(help="A square, a round fovea among growing hexagons, or the fovea alone. [default: patch]"),
    ] = None,
    steps: Annotated[int | None, Option(help="Glimpses an image. [default: 7]")] = None,
    first: Annotated[
        Literal["random", "learned"] | None,
        Option(help="Who chooses the first glimpse. [default: random; rbm and gram: learned]"),
    ] = None,
    flip: Annotated[
        bool | None, Option("--flip", help="Mirror training images: good for photographs, bad for text.")
    ] = None,
    seed: Annotated[int | None, Option(help="Decides the split and the training. [default: 0]")] = None,
    config: Annotated[Path | None, Option(help="A TOML or JSON file of options and settings.")] = None,
    device: Device = "cpu",
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a model. Ctrl-C leaves a usable one."""
    nextlook.train(
        data,
        out=out,
        method=method,
        preset=preset,
        minutes=minutes,
        epochs=epochs,
        size=size,
        glimpse=glimpse,
        stride=stride,
        scales=scales,
        sensor=sensor,
        steps=steps,
        first=first,
        flip=flip,
        seed=seed,
        config=config,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    print(f"The model is in {out}.")


def evaluate(
    model: ModelFolder,
    data: Data,
    split: Split = None,
    policy: Annotated[
        Literal["own", "random", "fixed"],
        Option(help="Who chooses the glimpses: the model, chance, or one best order."),
    ] = "own",
    first: First = None,
    samples: Annotated[int | None, Option(help="EXPAC's P. [default: the model's]")] = None,
    interpolate: Interpolate = False,
    limit: Limit = None,
    batch_size: Annotated[int, Option(help="Changes only speed.")] = 256,
    seed: DataSeed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure accuracy and the area seen after each glimpse."""
    result = nextlook.evaluate(
        nextlook.load(model, device=device),
        data,
        split=split,
        policy=policy,
        first=first,
        samples=samples,
        interpolate=interpolate,
        limit=limit,
        batch_size=batch_size,
        seed=seed,
        progress=True,
    )
    if as_json:
        print(json.dumps(asdict(result)))
        return
    print(f"{result.images:,} images ({result.split}), {result.images_per_second:,.0f} a second.")
    if result.first == "learned":
        print("The first glimpse is learned, which departs from the standard protocol.")
    print(output.per_glimpse({"Accuracy": result.accuracy, "Area seen": result.area}))


def predict(
    model: ModelFolder,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are read to any depth.")
    ],
    seed: EpisodeSeed = None,
    stop_at: StopAt = None,
    first: First = None,
    interpolate: Interpolate = False,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Classify images. An unreadable one is reported, and gives exit status 1 at the end."""
    from nextlook.data.images import read_image
    from nextlook.errors import UnreadableImageError

    loaded, files = nextlook.load(model, device=device), _image_paths(images)
    has_failed = False
    for path in files:
        try:
            trace = loaded.look(
                read_image(path), seed=seed, stop_at=stop_at, first=first, interpolate=interpolate
            )
        except UnreadableImageError as error:
            has_failed = True
            if as_json:
                print(json.dumps({"path": str(path), "error": str(error)}), flush=True)
            else:
                print(f"Error: {path}: {error}", file=sys.stderr)
        else:
            print(output.prediction(path, trace, as_json), flush=True)
    if has_failed:
        raise typer.Exit(1)


def explain(
    model: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files, or folders of a few.")],
    out: Annotated[Path, Option(help="A .png file for a sheet, or a .gif file for an animation.")],
    seed: EpisodeSeed = None,
    stop_at: StopAt = None,
    first: First = None,
    interpolate: Interpolate = False,
    device: Device = "cpu",
) -> None:
    """Draw, for each step, the gain map, the chosen box, the glimpses so far and the belief."""
    loaded, files = nextlook.load(model, device=device), _image_paths(images)
    traces = nextlook.explain(
        loaded, *files, out=out, seed=seed, stop_at=stop_at, first=first, interpolate=interpolate
    )
    for path, trace in zip(files, traces, strict=True):
        print(output.prediction(path, trace, as_json=False))
    print(f"The explanation is in {out}.")


def audit(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path | None, Option(help="A .png file for the plot.")] = None,
    split: Split = None,
    limit: Limit = None,
    seed: DataSeed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Check the gain maps against what the glimpses really gained."""
    loaded = nextlook.load(model, device=device)
    result = nextlook.audit(loaded, data, out=out, split=split, limit=limit, seed=seed, progress=True)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    print(f"{result.images:,} images ({result.split}). Means over glimpses, in nats:")
    print(output.mean_gains({"Chosen": result.chosen.overall, "Random": result.random.overall}))
    if out is not None:
        print(f"The plot is in {out}.")


def generate(
    task: Annotated[Literal["translated-mnist", "cluttered-mnist", "bars"], Argument(metavar="TASK")],
    out: Annotated[Path, Option(help="A new .npz file, which the other commands take as DATA.")],
    source: Annotated[Path | None, Option(help="MNIST, or other small images, to make scenes from.")] = None,
    copies: Annotated[int, Option(help="Scenes made from each training image.")] = 1,
    seed: Annotated[int, Option(help="Decides the split and the scenes.")] = 0,
) -> None:
    """Make a data set for one of the tasks translated-mnist, cluttered-mnist and bars."""
    from nextlook.data import generators

    counts = generators.generate(task, out, source, copies, seed)
    print(f"{out} holds these images: {', '.join(f'{count:,} {name}' for name, count in counts.items())}.")


def reproduce(
    name: Annotated[Literal["rbm-mnist", "rbm-bars", "rbm-faces"], Argument(metavar="NAME")],
    out: Annotated[Path, Option(help="A folder for the models, results.json and the figure.")],
    data: Annotated[Path | None, Option(help="MNIST for rbm-mnist, and FER2013 for rbm-faces.")] = None,
    epochs: Annotated[int | None, Option(help="In place of each network's own budget, for a trial.")] = None,
    seed: Annotated[int, Option(help="That of the first run of each kind.")] = 0,
    device: Device = "cpu",
) -> None:
    """Run a paper's experiment: rbm-mnist, rbm-bars or rbm-faces. If stopped, it goes on from there."""
    from nextlook.experiments.reproduce import reproduce

    print(output.results(reproduce(name, out, data, epochs, seed, device)))
    print(f"The results and their figure are in {out}.")


def _image_paths(paths: list[Path]) -> list[Path]:
    from nextlook.data.images import image_files

    files = []
    for path in paths:
        found = list(image_files(path)) if path.is_dir() else [path]
        if not found:
            raise nextlook.UsageError(f"There are no image files in {path}. Check the path.")
        files += found
    return files


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "explain": explain,
    "audit": audit,
    "generate": generate,
    "reproduce": reproduce,
}
