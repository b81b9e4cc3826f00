"""What test_distributed.py has torchrun start. Each rank plays every scene, and records what it saw."""

import hashlib
import json
import math
import os
import signal
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn

import nextlook
from nextlook.analysis.scoring import Scorer
from nextlook.data.dataset import Example
from nextlook.distributed import joined
from nextlook.methods.base import Loss, Stage
from nextlook.methods.expac.losses import ExpacLosses
from nextlook.training import folder, trainer
from nextlook.training.gradients import Gradients
from nextlook.training.images import Images

from toys import TINY, corner_images, train_tiny
from toys import run as command

DATA = corner_images(200)
SPLIT = {"train": DATA, "validation": corner_images(301, seed=1)}  # its last batch is uneven
KINDS = {method: (method, {}) for method in TINY} | {
    "gain-with-unused-weights": ("gain", {"thumbnail_weight": 0}),
    "expac-with-convolutions": ("expac", {"encoder": "conv", "decoder": "conv", "objective": "both"}),
    "rbm-with-two-stages": ("rbm", {"preprocessing": 6, "pretraining_share": 0.3, "averaging": 0.9}),
    "with-study-and-conclusion": ("scholar:Scholar", {"steps": 3, "batch_size": 32}),
    "gain-in-bfloat16": ("gain", {"precision": "bfloat16"}),
}
KILLED_AT = 13  # the batch, of 20, in EXPAC's joint stage


def digest(tensors):
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in tensors)).hexdigest()


def watch(patch, owner, name, action):
    """Call `action` with the same arguments after each call of a method."""
    method = getattr(owner, name)

    def watched(*arguments):
        result = method(*arguments)
        action(*arguments)
        return result

    patch.setattr(owner, name, watched)


def run(patch, data=DATA, config=None, method="expac", **options):
    """The stage and the parameters after each batch, and then the model's weights or the error."""
    batches = []

    def record(self, stage):
        batches.append([stage.name, digest(self._agent.parameters())])

    watch(patch, trainer.Trainer, "_train_batch", record)
    try:
        model = train_tiny(data, config, method, **options)
    except (nextlook.NextlookError, KeyboardInterrupt) as error:
        return {"batches": batches, "error": f"{type(error).__name__}: {error}"}
    return {"batches": batches, "weights": digest(model._classifier.agent.state_dict().values())}


def on_rank_one(patch, batches, action):
    """Act once so many batches are done."""
    if RANK == 1:
        watch(
            patch,
            trainer.Trainer,
            "_train_batch",
            lambda self, _: self._state.batches == batches and action(),
        )


def gradient(ranks):
    """Of a line's squared error on five points."""
    line = nn.Linear(1, 1)
    nn.init.ones_(line.weight), nn.init.zeros_(line.bias)
    stage = Stage("line", lambda points: Loss(line(points).square().mean()), line)
    own = torch.arange(5.0)[ranks.rank :: ranks.size, None]
    terms = Gradients(stage, ranks).compute(own, len(own) / 5)
    return [terms["loss"], line.weight.grad.item(), line.bias.grad.item()]


def uneven_parts(patch, out):
    with joined("cpu") as (ranks, _):
        return {"gradient": gradient(ranks), "world_size": dist.get_world_size()}


def images(patch, out):
    trained, scored = [], []
    watch(patch, Images, "stacked", lambda _, places, *__: trained.extend(places.tolist()))
    patch.setattr("nextlook.training.validation.Validation._against_random_places", lambda *_: None)
    watch(patch, Scorer, "add", lambda _, batch: scored.extend(case.seed for case in batch))
    # Only rank 0's folder is used, as when the machines share no disk.
    run(patch, SPLIT, method="gain", epochs=1, out=out / "unused" if RANK else out)
    return {"trained": trained, "scored": scored}


def minutes(patch, out):
    """A batch takes a second by rank 0's clock, and two by rank 1's."""
    clock = SimpleNamespace(seconds=0)
    patch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    watch(
        patch, trainer.Trainer, "_train_batch", lambda *_: setattr(clock, "seconds", clock.seconds + 1 + RANK)
    )
    return run(patch, config={"classifier_share": 0.5, "vae_share": 0.25}, minutes=1, out=out)


def slow_validation(patch, out):
    """Only rank 1 finds that validation takes too long."""
    scored = []
    patch.setattr("nextlook.training.validation.Validation._against_random_places", lambda *_: None)
    watch(patch, Scorer, "add", lambda _, batch: scored.extend(case.seed for case in batch))
    watch(patch, Scorer, "add", lambda self, _: setattr(self, "seconds", 1e6 * RANK))
    return run(patch, SPLIT, {"enough_epochs": 1}, "gain", minutes=60, out=out) | {"scored": scored}


def backbone(patch, out):
    """Rank 0's clock ends the encoding early, and rank 1's would not."""
    ticks = count()
    patch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: 0 if RANK else next(ticks)))
    torch.manual_seed(0)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 8))
    return run(patch, method="gain", backbone=network, minutes=1, out=out)


def many_scenes(patch, out):
    """Of the files and the model that the test has left."""
    files, decoded, read = out.with_name("files"), [], Example.open
    patch.setattr(Example, "open", lambda *given, **how: decoded.append(1) or read(*given, **how))
    run(patch, files, method="gain", epochs=1)
    return {"decoded": len(decoded)} | scored(out.with_name("model"), files, distributed=True)


def scored(folder, files, **how):
    model = nextlook.calibrate(nextlook.load(folder), corner_images(301, seed=2), max_loss=0.1, **how)
    result = nextlook.evaluate(model, files, split="all", batch_size=16, **how)
    figures = result.accuracy, result.confusion, result.stopped.mean_glimpses, result.intervals["auc"]
    return json.loads(json.dumps({"figures": figures, "rule": model._classifier.calibration.thresholds}))


def predict(patch, out):
    arguments = out.with_name("model"), out.with_name("broken.png"), out.with_name("files") / "dark"
    result = command("predict", *arguments, "--csv", out.with_suffix(".csv"))
    return {"printed": result.stdout, "status": result.exit_code}


def interrupt(patch, out):
    on_rank_one(patch, 7, lambda: signal.raise_signal(signal.SIGINT))
    return run(patch, epochs=4, out=out)


def nan(patch, out):
    joint = ExpacLosses.joint
    if RANK == 1:
        patch.setattr(
            ExpacLosses, "joint", lambda *each: Loss((loss := joint(*each)).total * math.nan, loss.terms)
        )
    return run(patch, out=out)


def full_disk(patch, out):
    def fail(*_):
        raise nextlook.NextlookError("No space left")

    patch.setattr(folder, "write_run", fail)
    return run(patch, out=out)


def kill(patch, out):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun's, which would hide what the survivor does
    on_rank_one(patch, KILLED_AT, lambda: os.kill(os.getpid(), signal.SIGKILL))
    return run(patch, epochs=4, out=out)


SCENES = {
    kind: lambda patch, out, kind=kind: run(patch, DATA, KINDS[kind][1], KINDS[kind][0], out=out)
    for kind in KINDS
} | {
    "unbroken": lambda patch, out: run(patch, epochs=4, out=out),
    "taken_folder": lambda patch, out: run(patch, out=out.with_name("unbroken")),
    "other_data": lambda patch, out: run(patch, corner_images(200, seed=RANK)),
    "other_seed": lambda patch, out: run(patch, seed=RANK),
    "small_batch": lambda patch, out: run(patch, config={"batch_size": 3}),
    "shared_device": lambda patch, out: run(patch, device="mps"),
}
_LONGER = (
    uneven_parts,
    images,
    minutes,
    slow_validation,
    backbone,
    many_scenes,
    predict,
    interrupt,
    nan,
    full_disk,
    kill,
)
SCENES |= {scene.__name__: scene for scene in _LONGER}

if __name__ == "__main__":
    RANK, root = int(os.environ["RANK"]), Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, scene in SCENES.items():
        with pytest.MonkeyPatch.context() as patch:
            (root / f"{name}.{RANK}.json").write_text(json.dumps(scene(patch, root / name)))
