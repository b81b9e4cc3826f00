"""Thin commands over the Python API. They import late, so that `--help` does not wait for torch."""

import json
import secrets
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import nextlook
from nextlook.cli import groups, output, scores
from nextlook.cli.boxes import boxed
from nextlook.cli.deploying import calibrate, export
from nextlook.cli.finding import find
from nextlook.cli.flags import (
    AsJson,
    BackbonePrecision,
    Config,
    DataSeed,
    Device,
    Limit,
    ModelFolder,
    MovedBackbone,
    Overwrite,
    OwnMethod,
    PixelSize,
    Split,
)
from nextlook.cli.predicting import explain, predict
from nextlook.cli.serving import serve
from nextlook.cli.studies import compare, reproduce
from nextlook.cli.studio import studio
from nextlook.data.columns import Annotations, Table
from nextlook.recipe import FLAGS, in_metres


def demo(
    out: Annotated[
        Path | None, Option(help="A folder for the results. [default: a new one in runs/]")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The training budget. [default: 1, or 1.5 with --find]")
    ] = None,
    overwrite: Overwrite = False,
    zoom: Annotated[
        bool, Option("--zoom", help="Find digits in scenes of a million pixels, with zoom.")
    ] = False,
    finds: Annotated[bool, Option("--find", help="Find and count drawn objects in a large mosaic.")] = False,
) -> None:
    """Try nextlook, with no data and no download.

    It trains on a sample of MNIST or on drawn scenes, and draws a few answers.
    """
    from nextlook.cli.demo import run_demo, run_find_demo, run_zoom_demo

    if zoom and finds:
        raise nextlook.UsageError("--zoom and --find are two demos. Ask for just one.")
    run, usual = (run_find_demo, 1.5) if finds else (run_zoom_demo if zoom else run_demo, 1.0)
    run(out, usual if minutes is None else minutes, overwrite)


@groups.made_by(
    data=groups.labelled, boxes=boxed, reading=groups.options("point_size", "keep", "series", "nodata")
)
def check(
    data: Table,
    boxes: "nextlook.Annotations | None",
    reading: dict[str, Any],
    plot: Annotated[
        Path | None, Option(help="A PNG file for the sheet of boxed crops. [default: a temporary file]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report what a data set holds, and every problem in it.

    It decodes every image, and exits with 0 even if it finds problems. It writes nothing but the sheet of
    boxed crops. The keys of --json are the fields of nextlook.Check.
    """
    reading["keep"] = reading["keep"] or ()
    if boxes is not None and plot is None:  # the working folder may be the data's
        plot = Path(tempfile.gettempdir(), f"nextlook-boxes-{secrets.token_hex(4)}.png")
    result = nextlook.check(data, boxes=boxes, **reading, plot=plot, progress=True)
    print(json.dumps(vars(result), default=vars) if as_json else output.check(result))


@groups.made_by(data=groups.labelled, options=groups.options(*FLAGS), boxes=boxed)
def train(
    data: Table,
    out: Annotated[Path, Option(help="A folder for the model, its checkpoint and its metrics.")],
    options: dict[str, Any],
    boxes: Annotations | None,
    start_from: Annotated[
        Path | None,
        Option("--from", metavar="MODEL", help="Go on from a trained model, with new images or classes."),
    ] = None,
    config: Config = None,
    device: Device = "cpu",
    tensorboard: Annotated[Path | None, Option(metavar="FOLDER", help="Log the metrics there too.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint in --out.")] = False,
    overwrite: Overwrite = False,
    strict: Annotated[
        bool, Option("--strict", help="Stop at an unreadable image, an unmatched row or a doubtful label.")
    ] = False,
) -> None:
    """Train a model from labels, from boxes, or from good scenes alone.

    Ctrl-C or SIGTERM keeps the work so far. Under torchrun, the processes share one run.
    """
    from nextlook.distributed import is_leader

    options |= {"boxes": boxes, "start_from": start_from, "config": config, "tensorboard": tensorboard}
    nextlook.train(data, out=out, device=device, resume=resume, overwrite=overwrite, strict=strict, **options)
    if is_leader():
        output.say(f"The model is in {out}.")


@groups.made_by(data=groups.labelled, episodes=groups.episodes, boxes=boxed)
def evaluate(
    model: ModelFolder,
    data: Table,
    episodes: groups.Episodes,
    boxes: Annotations | None,
    split: Split = None,
    policy: Annotated[
        Literal["own", "random", "fixed"],
        Option(help="Who chooses the glimpses: the model, chance, or one best order."),
    ] = "own",
    samples: Annotated[int | None, Option(help="EXPAC's completions a step. [default: the model's]")] = None,
    scan: Annotated[bool, Option("--scan", help="Measure the finds of a scan of every pixel.")] = False,
    max_reads: Annotated[int | None, Option(help="Measure the finds of at most this many reads.")] = None,
    plot: Annotated[
        Path | None,
        Option(help="A .png, .svg or .pdf file for the curves, and the worst misses of a finder."),
    ] = None,
    mistakes: Annotated[Path | None, Option(help="A .csv file for the mistakes, by image.")] = None,
    limit: Limit = None,
    batch_size: Annotated[int, Option(help="Changes only speed.")] = 256,
    seed: DataSeed = 0,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    precision: BackbonePrecision = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on test images, and list its mistakes.

    With --boxes, it also scores what `find` finds. The keys of --json are the fields of nextlook.Evaluation.
    """
    from nextlook.distributed import is_leader, own_device
    from nextlook.model.model import classifier_of

    loaded = nextlook.load(
        model, device=own_device(device), backbone=backbone, method=method, precision=precision
    )
    result = nextlook.evaluate(
        loaded,
        data,
        split=split,
        policy=policy,
        samples=samples,
        boxes=boxes,
        scan=scan,
        max_reads=max_reads,
        plot=plot,
        mistakes=mistakes,
        limit=limit,
        batch_size=batch_size,
        seed=seed,
        progress=True,
        options=episodes.options,
        forbid=episodes.files,
        distributed=True,
    )
    if not is_leader():
        return
    if as_json:
        absent = ["stopped"] * (not result.stopped) + ["ap50", "centre_ap", "detection"] * (
            not result.detection
        )
        print(json.dumps({name: value for name, value in asdict(result).items() if name not in absent}))
        return
    print(scores.evaluation(result, classifier_of(loaded).calibration))
    for what, path in (
        ("curves and close-ups" if result.detection else "curves", plot),
        ("mistakes", mistakes),
    ):
        if path is not None:
            output.say(f"The {what} are in {path}.")


@groups.made_by(data=groups.labelled)
def audit(
    model: ModelFolder,
    data: Table,
    out: Annotated[Path | None, Option(help="A .png, .svg or .pdf file for the plot.")] = None,
    split: Split = None,
    limit: Limit = None,
    pixel_size: PixelSize = None,
    seed: DataSeed = 0,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Check that a model's reasons for its glimpses are true.

    It compares the gain that each map predicted with what the glimpse really gained. Then it hides the chosen
    places, to see whether the answer rests on them. The keys of --json are the fields of nextlook.Audit.
    """
    loaded = nextlook.load(model, device=device, backbone=backbone, method=method)
    options = nextlook.EpisodeOptions(pixel_size=in_metres(pixel_size))
    result = nextlook.audit(
        loaded, data, out=out, split=split, limit=limit, seed=seed, progress=True, options=options
    )
    if as_json:
        print(json.dumps(asdict(result)))
        return
    print(f"{result.images:,} images ({result.split}). Means over glimpses, in nats:")
    print(output.mean_gains({"Chosen": result.chosen.overall, "Random": result.random.overall}))
    print("\nThe chosen ones by rising prediction, in bins that each hold a fifth of it:")
    print(output.mean_gains({f"{each.glimpses:,}": each for each in result.chosen.fifths}, "Glimpses"))
    if hidden := result.faithfulness:
        ends = " to ".join(f"{100 * end:+.1f}" for end in hidden.interval or ())
        print(
            f"\nOn {hidden.images:,} images, hiding the chosen regions lowers the answer's probability by "
            f"{100 * hidden.chosen:.1f} points, and hiding random ones by {100 * hidden.random:.1f}."
            + f" The difference's 95% interval is {ends}."
            * bool(ends)
        )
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
    copies: Annotated[int, Option(help="Small scenes made from each training image, up to 16.")] = 1,
    scenes: Annotated[int | None, Option(help="Large scenes to train on. [default: 5,000]")] = None,
    seed: Annotated[int, Option(help="Decides the split and the scenes.")] = 0,
) -> None:
    """Make a synthetic data set.

    translated-mnist has a digit anywhere in 60×60 pixels, and cluttered-mnist adds four 8×8 pieces of other
    digits (Mnih et al. 2014). A digit and its pieces stay within the training, validation or test split. The
    calibration part, which `train` takes from the training split, can share digits with it.

    bars has 48 images of 15×15: a horizontal or vertical bar in one of eight outer regions, and a symbol in
    the centre that tells which region (Larochelle and Hinton 2010, with nextlook's own symbols). Every split
    has the same images, so `eval` warns of the overlap.

    megapixel-mnist has scenes of 1500×1500, with three digits of the scene's class, two others, and 50
    scribbles (Katharopoulos and Fleuret 2019).

    nested-mnist has tiled pyramids of 17,408² pixels. One of four grey squares holds four chequers, one of
    those holds four digits, and the sharp digit decides. Each cue vanishes two levels up.

    Those last two are folders with labels.csv and boxes.csv. Their test scenes hold only test digits.
    """
    from nextlook.data import generators
    from nextlook.progress import progress_bar

    with progress_bar(True) as show:
        counts = generators.generate(task, out, source, copies, seed, scenes, show)
    output.say(
        f"{out} holds these images: {', '.join(f'{count:,} {name}' for name, count in counts.items())}."
    )


def cache(clear: Annotated[bool, Option("--clear", help="Delete all that no run is using.")] = False) -> None:
    """Show the size of the cache of decoded images, or empty it."""
    from nextlook.cache import cache_folder, cache_size, clear_cache, limit_for

    stores, size = cache_size()
    if clear:
        clear_cache()
        before, (stores, size) = size, cache_size()
        output.say(f"Freed {(before - size) / 1e6:,.1f} MB.")
    output.say(f"{cache_folder()} holds {size / 1e6:,.1f} MB in {stores:,} store(s).")
    output.say(f"Its limit is {limit_for() / 1e9:,.1f} GB. NEXTLOOK_CACHE_GB sets another.")


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "studio": studio,
    "check": check,
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "find": find,
    "explain": explain,
    "audit": audit,
    "calibrate": calibrate,
    "export": export,
    "serve": serve,
    "generate": generate,
    "compare": compare,
    "reproduce": reproduce,
    "cache": cache,
}
