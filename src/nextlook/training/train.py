"""`nextlook.train`."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nextlook.data.columns import columns_of
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.problems import refuse, warn_of
from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.distributed import Ranks, joined
from nextlook.errors import Terminated, UsageError, listed, warn
from nextlook.files import claimed
from nextlook.model.model import Model
from nextlook.progress import progress_bar, quietly, tell
from nextlook.recipe import Config, read_config, takes_recipe
from nextlook.training import folder
from nextlook.training.callbacks import Callback, tensorboard_log
from nextlook.training.checkpoint import Checkpoint
from nextlook.training.interrupts import Interrupt, deferred_interrupt
from nextlook.training.origin import Origin
from nextlook.training.precision import check_precision
from nextlook.training.prepare import Prepared, prepare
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
    progress: bool = True,
    **options: Any,
) -> Model:
    """Train a model, and return it with its best weights on validation data.

    An option left out comes from `config`, then from the run being resumed, then from its default.
    Ctrl-C and SIGTERM save to `out`, and then interrupt. Without `out`, Ctrl-C returns the model so far.
    Under `torchrun`, the processes share one run. Each must make the same call, and gets the same model.

    Args:
        data: A path or a `Table`, a pair (images, labels), a torch data set, or a dict of those by split.
        out: A folder for the model, its checkpoint and its metrics. Without it only the cache is written.
        **options: `method`, `minutes`, `epochs` and the other flags of `nextlook train`, by the same names.
        boxes: Where the evidence is, in any share of the images, for "zoom" and its baselines: a CSV or COCO
            file, or a folder of YOLO, Pascal VOC or GeoJSON files, or of masks.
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
        progress: Show progress on standard error.

    >>> nextlook.train((images, labels), method="ram", glimpse=4, steps=3, epochs=1, progress=False)
    Model(method='ram', classes=2, steps=3)
    """
    out, report = None if out is None else Path(out), refuse if strict else warn_of
    _check_arguments(data, out, start_from, callbacks, tensorboard, resume, overwrite)
    with joined(device) as (ranks, torch_device), ExitStack() as held:
        # Only rank 0 touches the folders, which the others' machines need not have.
        own_folder, progress = out if ranks.leads else None, progress and ranks.leads
        origin, is_claimed = Origin(), own_folder is not None and own_folder.is_dir()
        with ranks.together(patient=True):
            if earlier := _claim(own_folder if is_claimed else None, held, resume, overwrite):
                origin = Origin.of(earlier)
            elif start_from is not None and ranks.leads:
                origin = Origin.read(start_from)
        origin = ranks.from_leader(origin)
        with ranks.together(patient=True):
            request = resolve(read_config(config, **options), origin)
            check_precision(request.recipe.precision, torch_device)
            if tensorboard is not None and ranks.leads:
                callbacks = [*callbacks, held.enter_context(tensorboard_log(tensorboard))]
            splits = with_boxes(read_data(data, report, request.decoding), boxes)
            _claim(None if is_claimed else own_folder, held, False, overwrite)  # no mistake leaves a folder
        with progress_bar(progress) as show:
            prepared = prepare(splits, request, show, report, ranks, columns_of(data))
        _refuse_another_run(prepared, ranks, out)
        say: Callable[..., None] = tell if progress else quietly
        say(*prepared.summary)

        def save(checkpoint: Checkpoint) -> None:
            if out is not None:
                folder.write_run(out, checkpoint, prepared.splits)

        with deferred_interrupt() as interrupted, progress_bar(progress) as show:
            trainer = Trainer(prepared, torch_device, save, ranks, callbacks if ranks.leads else (), say)
            model = trainer.run(show, interrupted)
    _end(trainer, interrupted, out, ranks)
    return model


def _check_arguments(
    data: Any,
    out: Path | None,
    start_from: Place,
    callbacks: object,
    tensorboard: Place,
    resume: bool,
    overwrite: bool,
) -> None:
    if out is not None and start_from is not None and Path(start_from).resolve() == out.resolve():
        raise UsageError("The new run would replace the model in --from as it begins. Choose another --out.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("`callbacks` is a list of functions, each of which takes a row of the metrics.")
    if resume and (overwrite or out is None):
        raise UsageError("To resume, give the run's folder as --out, and leave out --overwrite.")
    for flag, place in (("--out", out), ("--tensorboard", tensorboard)):
        if place is not None:
            refuse_inside_data(Path(place), data, flag)


def _claim(out: Path | None, held: ExitStack, resume: bool, overwrite: bool) -> Checkpoint | None:
    """Become the folder's only writer, and give the checkpoint to go on from."""
    if out is None:
        return None
    held.enter_context(claimed(out))
    return folder.earlier_run(out, resume=resume, overwrite=overwrite)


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


def _end(trainer: Trainer, interrupted: Interrupt, out: Path | None, ranks: Ranks) -> None:
    """Pass on any signal now that all is saved, and say what the model is worth."""
    interrupted.pass_on()
    stop = Terminated if interrupted.terminates else KeyboardInterrupt
    if not trainer.finished:
        if not trainer.has_trained:
            raise stop(f"Nothing is trained yet.{' Add --resume to go on.' * (out is not None)}")
        if out is not None:
            raise stop(f"The model so far is in {out}. Add --resume to go on.")
        if ranks.leads:
            warn("Training was interrupted, so the model is only partly trained.")
    for warning in trainer.warnings:
        warn(warning)
    if interrupted.terminates:
        raise Terminated("" if out is None else f"The finished model is in {out}.")
