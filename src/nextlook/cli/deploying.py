"""The commands that ready a trained model for use."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

import nextlook
from nextlook.analysis.promises import Promises
from nextlook.cli import groups, output, scores
from nextlook.cli.boxes import boxed
from nextlook.cli.flags import (
    BackbonePrecision,
    DataSeed,
    Device,
    ModelFolder,
    MovedBackbone,
    OwnMethod,
    PixelSize,
)
from nextlook.data.columns import Annotations, Table
from nextlook.recipe import in_metres


@groups.made_by(data=groups.labelled, boxes=boxed)
def calibrate(
    model: ModelFolder,
    data: Table,
    boxes: Annotations | None,
    max_loss: Annotated[
        float | None, Option(help="Stop early, but lose at most this much accuracy: 0.01 is one point.")
    ] = None,
    confidence: Annotated[float, Option(help="How surely the loss and the recall hold.")] = 0.95,
    coverage: Annotated[
        float | None, Option(help="Give sets of labels that hold the true one this often, such as 0.95.")
    ] = None,
    recall: Annotated[
        list[str] | None,
        Option(metavar="CLASS=FRACTION", help="Name that class in at least this share of its scenes."),
    ] = None,
    per_group: Annotated[
        bool, Option("--per-group", help="Let each group count once in the promises, whatever its size.")
    ] = False,
    split: Annotated[
        str | None, Option(help="The split to use. [default: what was not for training, validation or test]")
    ] = None,
    read_cost: Annotated[float, Option(help="What one read costs.")] = 1.0,
    travel_cost: Annotated[float, Option(help="What one pixel of travel costs.")] = 0.0,
    pixel_size: PixelSize = None,
    seed: DataSeed = 0,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    precision: BackbonePrecision = None,
) -> None:
    """Give a model guarantees, or an interval for the true count.

    It fits the probabilities and any promise that you ask for, on images that training never saw. With
    --boxes, it measures the misses and false finds of `find`. The result is saved in MODEL.
    """
    shares = dict(map(_class_and_share, recall)) if recall else None
    Promises.of(max_loss, confidence, coverage, shares)  # which refuses a slip before torch is loaded
    options = nextlook.EpisodeOptions(
        read_cost=read_cost, travel_cost=travel_cost, pixel_size=in_metres(pixel_size)
    )
    from nextlook.distributed import is_leader, own_device
    from nextlook.files import claimed
    from nextlook.model import storage
    from nextlook.model.model import classifier_of

    plot = model / storage.RELIABILITY_PLOT
    fits_labels = boxes is None or (max_loss, coverage, shares) != (None, None, None)
    if not storage.holds_model(model):
        storage.read_model(model)  # which says what is missing, before a wrong path makes a folder
    # From loading to saving, or a run could write newer weights in between.
    with claimed(model) if int(os.environ.get("RANK", 0)) == 0 else nullcontext():
        calibrated = nextlook.calibrate(
            nextlook.load(
                model, device=own_device(device), backbone=backbone, method=method, precision=precision
            ),
            data,
            max_loss=max_loss,
            confidence=confidence,
            coverage=coverage,
            recall=shares,
            split=split,
            per_group=per_group,
            boxes=boxes,
            plot=plot if fits_labels else None,
            options=options,
            seed=seed,
            progress=True,
            distributed=True,
        )
        if not is_leader():
            return
        fitted = classifier_of(calibrated)
        storage.write_model(model, fitted.config, fitted.method.state_dict(), fitted.splits)
    if fits_labels and fitted.calibration:
        print(output.calibration(fitted.calibration, fitted.task))
    if boxes and fitted.config.miscounts:
        print(scores.miscounts(fitted.config.miscounts))
    drawn = f", and the plot is {plot}" * fits_labels
    output.say(f"The model in {model} is calibrated{drawn}. `nextlook eval` tests it.")


def _class_and_share(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(share)
    raise nextlook.UsageError(f"--recall takes a class and a fraction, such as defect=0.99, not '{text}'.")


def export(
    model: ModelFolder,
    out: Annotated[Path, Option(help="A folder for the graphs, their description and the runner.")],
    backbone: MovedBackbone = None,
) -> None:
    """Write a model as ONNX, to run it without PyTorch.

    It takes a gain or zoom model. The runner that it writes needs only numpy and onnxruntime.
    """
    nextlook.export(nextlook.load(model, backbone=backbone), out)
    output.say(f"The export is in {out}. Try: python {out / 'runner.py'} IMAGE.npy")
