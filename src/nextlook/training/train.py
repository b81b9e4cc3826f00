"""`nextlook.train`."""

import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from nextlook.data.problems import refuse, warn_of
from nextlook.data.readers import read_data, refuse_inside_data
from nextlook.data.tables import origin_of
from nextlook.devices import find_device
from nextlook.errors import UsageError, warn
from nextlook.files import claimed
from nextlook.model import Model
from nextlook.nn.backbone import Source, needed_backbone, open_backbone
from nextlook.progress import progress_bar
from nextlook.training import folder
from nextlook.training.checkpoint import Checkpoint
from nextlook.training.interrupts import deferred_interrupt
from nextlook.training.options import Options, merged, read_config
from nextlook.training.prepare import Prepared, prepare
from nextlook.training.trainer import Trainer


def train(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    method: str | None = None,
    preset: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    size: tuple[int, int] | None = None,
    glimpse: int | None = None,
    stride: int | None = None,
    scales: int | None = None,
    sensor: str | None = None,
    steps: int | None = None,
    backbone: Source | None = None,
    first: str | None = None,
    flip: bool | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    strict: bool = False,
    progress: bool = True,
) -> Model:
    """Train a model, and return it with its best weights on validation data.

    An option left out comes from `config`, then from the run being resumed, then from its default.
    Ctrl-C saves to `out` and then interrupts; without `out`, it returns the model as it stands.

    Args:
        data: A path, a pair (images, labels), a torch data set, or a dict from split names to those.
        out: A folder for the model, its checkpoint and its metrics. Without it only the cache is written.
        method: "gain" (the default), "expac", "expac-pixels", "rbm", or one of the baselines "ram", "gram",
            "random", "cnn" and "soft-attention".
        preset: "cpu" (the default), sized for two cores, or "paper".
        minutes: The budget in time, which covers everything after decoding.
        epochs: The budget in passes over the data. Unlike `minutes`, it is repeatable.
        size: The canvas's height and width. By default the images' median size, up to 128² pixels, or
            224² with a backbone.
        glimpse: A glimpse's side in canvas pixels. By default 8, or a quarter of the shorter side if more.
        stride: The spacing of positions. By default half a glimpse.
        scales: Patches in a glimpse, each of twice the side at half the resolution. By default 1.
        sensor: "patch" (the default), "retina" for a round fovea among growing hexagons, or "fovea" alone.
        steps: Glimpses an episode. By default 7.
        backbone: A pretrained network to encode each glimpse: a hub name such as "facebook/dinov2-small", a
            folder, or a torch module from pictures (n, channels, height, width) to features.
        first: "random", or "learned" to have the model choose its first glimpse too ("rbm" and "gram" do).
        flip: Mirror half of the training images. It helps with photographs, and harms digits and text.
        seed: Decides the split, the first weights and the batches. By default 0.
        config: A TOML or JSON file, or a dict, of these options and of the method's settings.
        device: A torch device.
        resume: Go on from the checkpoint in `out`, if there is one.
        overwrite: Replace the run in `out`.
        strict: Stop at an unreadable image or an unmatched row of labels, which is otherwise skipped.
        progress: Show progress on standard error.
    """
    arguments = {
        "method": method,
        "preset": preset,
        "minutes": minutes,
        "epochs": epochs,
        "size": size,
        "glimpse": glimpse,
        "stride": stride,
        "scales": scales,
        "sensor": sensor,
        "steps": steps,
        "backbone": _name_of(backbone),
        "seed": seed,
        "settings": {name: value for name, value in (("first", first), ("flip", flip)) if value is not None},
    }
    given = merged(read_config(config), arguments)
    torch_device = find_device(device)
    out = None if out is None else Path(out)
    if resume and (overwrite or out is None):
        raise UsageError("To resume, give the run's folder as --out, and leave out --overwrite.")
    # Refuse a bad option before any data is read. Those of a run that goes on are judged beside its own.
    if out is None or not (resume and (out / folder.CHECKPOINT).exists()):
        Options.parse(given)
    if out is not None:
        refuse_inside_data(out, data)
    report = refuse if strict else warn_of
    splits = read_data(data, report)

    with nullcontext() if out is None else claimed(out):
        earlier = None if out is None else folder.earlier_run(out, resume=resume, overwrite=overwrite)
        if earlier is not None:
            _refuse_changed_options(given, earlier)
        options = Options.parse(given) if earlier is None else earlier.options
        source = given.get("backbone") if backbone is None else backbone
        if earlier is not None:
            network = needed_backbone(earlier.config.backbone, source)
        else:
            network = None if source is None else open_backbone(source)
        with progress_bar(progress) as show:
            prepared = prepare(splits, _on_earlier_canvas(options, earlier), show, report, network)
        if earlier is not None and earlier.data_digest != prepared.digest:
            raise UsageError(
                f"The data has changed since the run in {out} began. Restore it, or start a new run."
            )
        if progress and (origin := origin_of(splits)):
            print(f"Labels: {origin}.", file=sys.stderr)
        if progress:
            print(_summary(prepared), file=sys.stderr)

        def save(checkpoint: Checkpoint) -> None:
            if out is not None:
                folder.write_run(out, checkpoint, prepared.parts)

        with deferred_interrupt() as interrupted, progress_bar(progress) as show:
            trainer = Trainer(prepared, options, torch_device, earlier, save)
            model = trainer.run(show, interrupted)
    if not trainer.finished:
        if network is not None and not trainer.has_trained:
            raise KeyboardInterrupt(f"Nothing is trained yet.{' Add --resume to go on.' * (out is not None)}")
        if out is not None:
            raise KeyboardInterrupt(f"The model so far is in {out}. Add --resume to go on.")
        warn("Training was interrupted, so the model is only partly trained.")
    elif trainer.collapse:
        warn(trainer.collapse)
    return model


def _on_earlier_canvas(options: Options, earlier: Checkpoint | None) -> Options:
    """The default comes from a sample of the files, which a new name or a removed stray would change."""
    if earlier is None:
        return options
    geometry = earlier.config.geometry
    return options.model_copy(update={"size": (geometry.height, geometry.width)})


def _name_of(backbone: Source | None) -> str | None:
    if isinstance(backbone, str | os.PathLike):
        return os.fspath(backbone)
    return None if backbone is None else type(backbone).__name__


def _refuse_changed_options(given: Mapping[str, Any], earlier: Checkpoint) -> None:
    """An option may be left out or repeated, also where the run had left it to its default."""
    geometry = earlier.config.geometry
    was = earlier.options.model_copy(
        update={
            "size": (geometry.height, geometry.width),
            "glimpse": earlier.options.glimpse or geometry.glimpse,
            "stride": earlier.options.stride or geometry.stride,
            **{name: value or None for name, value in geometry.retina or ()},
            # A backbone may have moved, so it is judged by its digest.
            "backbone": earlier.options.backbone and given.get("backbone", earlier.options.backbone),
            "settings": earlier.config.typed_settings().model_dump(mode="json"),
        }
    ).model_dump(mode="json")
    now = Options.parse(merged(was, given)).model_dump(mode="json")
    for values in (was, now):
        values.update(values.pop("settings"))
    if changes := [
        f"{name} was {was.get(name)}, not {value}" for name, value in now.items() if value != was.get(name)
    ]:
        raise UsageError(
            f"Cannot resume with changed settings: {'; '.join(changes)}. Undo that, or start a new run."
        )


def _summary(prepared: Prepared) -> str:
    config = prepared.config
    counts = ", ".join(f"{len(images):,} {name}" for name, images in prepared.parts.items() if len(images))
    return f"{len(config.classes)} classes; images: {counts}.\nTraining {config.method}: {config.reads}."
