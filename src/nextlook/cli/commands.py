"""Thin commands over the Python API. They import late, so that `--help` does not wait for torch."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import nextlook
from nextlook.cli import output, scores
from nextlook.cli.deploying import calibrate, export
from nextlook.cli.flags import (
    METHOD_NAMES,
    AsJson,
    Backbone,
    Boxes,
    Config,
    Data,
    DataSeed,
    Device,
    EpisodeSeed,
    Epochs,
    First,
    Flip,
    Glimpse,
    Interpolate,
    Jitter,
    Limit,
    Minutes,
    ModelFolder,
    MovedBackbone,
    Overwrite,
    OwnMethod,
    Preset,
    Scales,
    Sensor,
    Size,
    Split,
    Steps,
    StopAt,
    Stride,
    TrainingSeed,
    Turn,
)
from nextlook.cli.studies import compare, reproduce
from nextlook.core.progress import tell


def demo(
    out: Annotated[
        Path | None, Option(help="A folder for the results. [default: a new one in runs/]")
    ] = None,
    minutes: Annotated[float, Option(help="The training budget.")] = 1.0,
    overwrite: Overwrite = False,
    zoom: Annotated[
        bool, Option("--zoom", help="Find digits in scenes of a million pixels, with zoom.")
    ] = False,
) -> None:
    """Train on a sample of MNIST, and explain a few predictions."""
    from nextlook.cli.demo import run_demo, run_zoom_demo

    (run_zoom_demo if zoom else run_demo)(out, minutes, overwrite)


def check(data: Data, as_json: AsJson = False) -> None:
    """Report what a data set holds, and every problem in it, before any training."""
    result = nextlook.check(data, progress=True)
    print(json.dumps(asdict(result)) if as_json else output.check(result))


def train(
    data: Data,
    out: Annotated[Path, Option(help="A folder for the model, its checkpoint and its metrics.")],
    method: Annotated[
        str | None, Option(help=f"One of {METHOD_NAMES}, or FILE.py:NAME for your own. [default: gain]")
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
    first: Annotated[
        Literal["random", "learned"] | None,
        Option(help="Who chooses the first glimpse. [default: random; rbm and gram: learned]"),
    ] = None,
    flip: Flip = None,
    turn: Turn = None,
    jitter: Jitter = None,
    start_from: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="Go on from a trained model, with new images or classes."),
    ] = None,
    seed: TrainingSeed = None,
    config: Config = None,
    device: Device = "cpu",
    precision: Annotated[
        Literal["float32", "bfloat16"] | None,
        Option(help="bfloat16 trains in mixed precision. [default: float32]"),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    overwrite: Overwrite = False,
    strict: Annotated[
        bool, Option("--strict", help="Stop at an unreadable image or an unmatched row, and skip none.")
    ] = False,
) -> None:
    """Train a model. Ctrl-C or SIGTERM keeps the work so far. Under torchrun, the processes share one run."""
    nextlook.train(**locals())  # each flag is the argument of the same name
    from nextlook.training.distributed import is_leader

    if is_leader():
        output.say(f"The model is in {out}.")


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
    boxes: Boxes = None,
    plot: Annotated[Path | None, Option(help="A .png file for the ROC and precision-recall curves.")] = None,
    mistakes: Annotated[Path | None, Option(help="A .csv file for the mistakes, by image.")] = None,
    limit: Limit = None,
    batch_size: Annotated[int, Option(help="Changes only speed.")] = 256,
    seed: DataSeed = 0,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure accuracy and the area seen after each glimpse, and list the mistakes."""
    loaded = nextlook.load(model, device=device, backbone=backbone, method=method)
    result = nextlook.evaluate(
        loaded,
        data,
        split=split,
        policy=policy,
        first=first,
        samples=samples,
        interpolate=interpolate,
        boxes=boxes,
        plot=plot,
        mistakes=mistakes,
        limit=limit,
        batch_size=batch_size,
        seed=seed,
        progress=True,
    )
    if as_json:
        figures = asdict(result)
        if result.stopped is None:
            del figures["stopped"]
        print(json.dumps(figures))
        return
    print(scores.evaluation(result, loaded.calibrated))
    for what, path in (("curves", plot), ("mistakes", mistakes)):
        if path is not None:
            output.say(f"The {what} are in {path}.")


def predict(
    model: ModelFolder,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are read to any depth.")
    ],
    seed: EpisodeSeed = None,
    stop_at: StopAt = None,
    first: First = None,
    interpolate: Interpolate = False,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Classify images. An unreadable one is reported, and gives exit status 1 at the end."""
    from nextlook.errors import UnreadableImageError, warn
    from nextlook.model.model import classifier_of
    from nextlook.scenes.images import open_scene

    loaded, files = (
        nextlook.load(model, device=device, backbone=backbone, method=method),
        _image_paths(images),
    )
    has_failed, seed = False, _episode_seed(seed)
    if (fitted := classifier_of(loaded).calibration) and not fitted.familiarity:
        warn(
            "An earlier release calibrated this model, so it cannot tell an unfamiliar scene. Calibrate it "
            "again."
        )
    for path in files:
        try:
            trace = loaded.look(
                open_scene(path), seed=seed, stop_at=stop_at, first=first, interpolate=interpolate
            )
        except UnreadableImageError as error:
            has_failed = True
            if as_json:
                print(json.dumps({"path": str(path), "error": str(error)}), flush=True)
            else:
                tell(f"Error: {path}: {error}")
        else:
            print(output.prediction(path, trace, as_json), flush=True)
    if has_failed:
        raise typer.Exit(1)


def explain(
    model: ModelFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Image files, or folders of a few.")],
    out: Annotated[Path, Option(help="A .png sheet, a .gif animation, or an .html page to step through.")],
    seed: EpisodeSeed = None,
    stop_at: StopAt = None,
    first: First = None,
    interpolate: Interpolate = False,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
) -> None:
    """Draw, for each step, the gain map, the chosen box, the glimpses so far and the belief."""
    loaded, files = (
        nextlook.load(model, device=device, backbone=backbone, method=method),
        _image_paths(images),
    )
    traces = nextlook.explain(
        loaded,
        *files,
        out=out,
        seed=_episode_seed(seed),
        stop_at=stop_at,
        first=first,
        interpolate=interpolate,
    )
    for path, trace in zip(files, traces, strict=True):
        print(output.prediction(path, trace, as_json=False))
    output.say(f"The explanation is in {out}.")


def audit(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path | None, Option(help="A .png file for the plot.")] = None,
    split: Split = None,
    limit: Limit = None,
    seed: DataSeed = 0,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Check the gain maps against what the glimpses really gained."""
    loaded = nextlook.load(model, device=device, backbone=backbone, method=method)
    result = nextlook.audit(loaded, data, out=out, split=split, limit=limit, seed=seed, progress=True)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    print(f"{result.images:,} images ({result.split}). Means over glimpses, in nats:")
    print(output.mean_gains({"Chosen": result.chosen.overall, "Random": result.random.overall}))
    print("\nThe chosen ones by rising prediction, in bins that each hold a fifth of it:")
    print(output.mean_gains({f"{each.glimpses:,}": each for each in result.chosen.fifths}, "Glimpses"))
    if out is not None:
        output.say(f"The plot is in {out}.")


def generate(
    task: Annotated[
        Literal["translated-mnist", "cluttered-mnist", "bars", "megapixel-mnist", "nested-mnist"],
        Argument(metavar="TASK"),
    ],
    out: Annotated[
        Path, Option(help="A new .npz file or, for large scenes, folder. It is DATA for the other commands.")
    ],
    source: Annotated[Path | None, Option(help="MNIST, or other small images, to make scenes from.")] = None,
    copies: Annotated[int, Option(help="Small scenes made from each training image.")] = 1,
    scenes: Annotated[int | None, Option(help="Large scenes to train on. [default: 5,000]")] = None,
    seed: Annotated[int, Option(help="Decides the split and the scenes.")] = 0,
) -> None:
    """Make a data set: of thumbnails, or the large scenes of megapixel-mnist or nested-mnist."""
    from nextlook.core.progress import progress_bar
    from nextlook.data import generators

    with progress_bar(True) as show:
        counts = generators.generate(task, out, source, copies, seed, scenes, show)
    output.say(
        f"{out} holds these images: {', '.join(f'{count:,} {name}' for name, count in counts.items())}."
    )


def _episode_seed(seed: int | None) -> int:
    """A constant one by default, so that a file's answer depends on nothing else."""
    from nextlook.core.seeds import COMMAND_SEED

    return COMMAND_SEED if seed is None else seed


def _image_paths(paths: list[Path]) -> list[Path]:
    from nextlook.data.listing import image_files

    files = []
    for path in paths:
        found = list(image_files(path)) if path.is_dir() else [path]
        if not found:
            raise nextlook.UsageError(f"There are no image files in {path}. Check the path.")
        files += found
    return files


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "check": check,
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "explain": explain,
    "audit": audit,
    "calibrate": calibrate,
    "export": export,
    "generate": generate,
    "compare": compare,
    "reproduce": reproduce,
}
