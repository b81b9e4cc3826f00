"""`nextlook.train`."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nextlook.data.columns import columns_of
from nextlook.data.problems import refuse, warn_of
from nextlook.data.readers import refuse_inside_data
from nextlook.distributed import Ranks, joined
from nextlook.errors import Terminated, UsageError, listed, warn
from nextlook.model.model import Model, load
from nextlook.progress import Show, progress_bar, quietly, tell
from nextlook.recipe import Config, read_config, takes_recipe
from nextlook.training.callbacks import Callback, tensorboard_log
from nextlook.training.folder import RunFolder
from nextlook.training.interrupts import Interrupt, deferred_interrupt
from nextlook.training.origin import Origin
from nextlook.training.precision import check_precision
from nextlook.training.prepare import Prepared, prepare, read_for_training
from nextlook.training.request import resolve
from nextlook.training.trainer import Trainer

Place = str | os.PathLike[str] | None


@takes_recipe()
def train(
    data: Any,
    *,
    out: Place = None,
    boxes: Place = None,
    start_from: Place = None,
    config: Config = None,
    device: str = "cpu",
    callbacks: Sequence[Callback] = (),
    tensorboard: Place = None,
    resume: bool = False,
    overwrite: bool = False,
    strict: bool = False,
    progress: bool | Show = True,
    **options: Any,
) -> Model:
    """Train a model, and return it with its best weights on validation data.

    An option left out comes from `config`, then from the run being resumed, then from its default.
    Ctrl-C and SIGTERM save to `out`, and then interrupt. Without `out`, Ctrl-C returns the model so far.
    Under `torchrun`, the processes share one run. Each must make the same call, and gets the same model.

    Args:
        data: A path or a `Table`, a pair (images, labels), a torch data set, or a dict of those by split.
            With `boxes`, it may be a folder without labels, or one large scene.
        out: A folder for the model, its checkpoint and its metrics. Without it only the cache is written.
        **options: `method`, `minutes`, `epochs` and the other flags of `nextlook train`, by the same names.
        boxes: Where the things are, for "zoom" and its baselines: a CSV, COCO or GeoJSON file, or a folder of
            YOLO, Pascal VOC or GeoJSON files, or of masks. Points serve too.
        start_from: A trained model's folder. Its weights, method, layout and settings are taken over, and its
            classes are kept beside any new ones.
        config: A TOML or JSON file, or a dict, of the options and of the method's settings.
        device: A torch device. Under `torchrun`, "cuda" gives each process a GPU of its own.
        callbacks: Functions that get each row of the metrics, after each validation. One that returns True
            ends the stage, which for most methods is the run. Under `torchrun`, only rank 0 calls them.
        tensorboard: A folder in which to log those rows for TensorBoard.
        resume: Go on from the checkpoint in `out`, if there is one.
        overwrite: Replace the run in `out`.
        strict: Stop at an unreadable image, an unmatched row or a doubtful label, and not just warn.
        progress: Show progress on standard error. Or a function that gets a few words and the fraction done.

    >>> nextlook.train((images, labels), method="ram", glimpse=4, steps=3, epochs=1, progress=False)
    Model(method='ram', classes=2, steps=3)
    """
    folder = RunFolder(None if out is None else Path(out), resume, overwrite)
    report = refuse if strict else warn_of
    _check_arguments(data, out, tensorboard, callbacks)
    with joined(device) as (ranks, torch_device), folder.held:
        origin = _origin(start_from, folder, ranks)
        if origin.is_retired():
            return load(Path(out or ""), device=device, backbone=options["backbone"])
        with ranks.together(patient=True):
            request = resolve(read_config(config, **options), origin)
            check_precision(request.recipe.precision, torch_device)
            splits, request = read_for_training(data, boxes, request, report)
            if ranks.leads:  # the others' machines need not have the folders
                callbacks = [*callbacks, folder.held.enter_context(tensorboard_log(tensorboard))]
                folder.claim()
        with progress_bar(progress := ranks.leads and progress) as show:
            prepared = prepare(splits, request, show, report, ranks, columns_of(data))
        return _trained(prepared, torch_device, ranks, folder, callbacks if ranks.leads else (), progress)


def _check_arguments(data: Any, out: Place, tensorboard: Place, callbacks: object) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("`callbacks` is a list of functions, each of which takes a row of the metrics.")
    for flag, place in (("--out", out), ("--tensorboard", tensorboard)):
        if place is not None:
            refuse_inside_data(Path(place), data, flag)


def _origin(start_from: Place, folder: RunFolder, ranks: Ranks) -> Origin:
    with ranks.together(patient=True):
        origin = folder.origin(None if start_from is None else Path(start_from)) if ranks.leads else Origin()
    return ranks.from_leader(origin)


def _trained(
    prepared: Prepared,
    device: torch.device,
    ranks: Ranks,
    folder: RunFolder,
    callbacks: Sequence[Callback],
    progress: bool | Show,
) -> Model:
    _refuse_another_run(prepared, ranks, folder.out)
    say: Callable[..., None] = tell if progress else quietly
    say(*prepared.summary)
    with deferred_interrupt() as interrupted, progress_bar(progress) as show:
        trainer = Trainer(prepared, device, partial(folder.save, prepared.splits), ranks, callbacks, say)
        model = trainer.run(show, interrupted)
    _end(trainer, interrupted, folder.out)
    return model


def _refuse_another_run(prepared: Prepared, ranks: Ranks, out: Path | None) -> None:
    """The ranks, and a run that goes on, must have the same data. A backbone is judged by its digest."""
    config, recipe, earlier = prepared.config, prepared.request.recipe, prepared.request.origin.checkpoint
    own = recipe.model_dump() | {"data": prepared.digest, "canvas": config.geometry}
    first, *others = ranks.gathered(own | {"backbone": config.backbone and config.backbone.digest})
    for rank, other in enumerate(others, start=1):
        if names := [name for name in first if first[name] != other[name]]:
            raise UsageError(
                f"Ranks 0 and {rank} differ in their {listed(names)}. Give all the same data and options."
            )
    if earlier is not None and earlier.data_digest != prepared.digest:
        raise UsageError(
            f"The data has changed since the run in {out} began. Restore it, with any --boxes, "
            "or start a new run."
        )


def _end(trainer: Trainer, interrupted: Interrupt, out: Path | None) -> None:
    """Pass on any signal now that all is saved, and say what the model is worth."""
    interrupted.pass_on()
    stop = Terminated if interrupted.terminates else KeyboardInterrupt
    if not trainer.finished:
        if not trainer.has_trained:
            raise stop(f"Nothing is trained yet.{' Add --resume to go on.' * (out is not None)}")
        if out is not None:
            raise stop(f"The model so far is in {out}. Add --resume to go on.")
        warn("Training was interrupted, so the model is only partly trained.")
    for warning in trainer.warnings:
        warn(warning)
    if interrupted.terminates:
        raise Terminated("" if out is None else f"The finished model is in {out}.")
