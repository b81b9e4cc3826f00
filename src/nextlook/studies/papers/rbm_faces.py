"""Larochelle and Hinton's third experiment, on FER2013: their own faces are not public."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool2d

from nextlook.core.geometry import Grid
from nextlook.data.dataset import Splits
from nextlook.errors import UsageError, listed
from nextlook.model.model import classifier_of
from nextlook.studies.driver import Claim
from nextlook.studies.papers.base import (
    Bench,
    Data,
    Experiment,
    Job,
    Labelled,
    Outcome,
    grey_squares,
    pixel_vectors,
)
from nextlook.studies.papers.results import Run, lead
from nextlook.studies.papers.svm import linear_svm, rbf_svm

CONFIG = {
    "method": "rbm",
    "preset": "paper",
    "epochs": 90,
    "validate_every": 6,
    "sensor": "fovea",
    "glimpse": 24,  # a disc of 448 pixels, which is 19% of the image
    "stride": 4,  # 7×7 positions
    "steps": 6,
    "preprocessing": 400,
    "hidden": 400,
    "factors": 400,
    "pooling": False,
    "gates": "topographic",
    "cost": "hybrid",
    "generative_weight": 0.001,
    "optimiser": "muon",  # neighbouring pixels are much alike, which slows SGD and Adam to a crawl
    "learning_rate": 0.005,
    "schedule": "linear",
    "hold": 0.2,
    "batch_size": 256,
    "flip": True,  # as the SVMs do
    "shift": 0,  # which they could not afford
    "gate_multiple": 10,
    "pretraining_share": 0.01,
    "averaging": 0.99,
}

_SPLITS = ("train", "validation", "test")


def read(splits: Splits) -> Data:
    if missing := [name for name in _SPLITS if name not in splits]:
        raise UsageError(f"FER2013 has three splits, and this lacks: {listed(missing)}. Check --data.")
    data = {name: grey_squares(splits[name], 48, "FER2013") for name in _SPLITS}
    # FER2013 repeats some training images in its test split, and a kernel machine remembers them.
    known, (images, labels) = {image.tobytes() for image in data["train"].images}, data["test"]
    is_new = [image.tobytes() not in known for image in images]
    return data | {"test": Labelled(images[is_new], labels[is_new])}


def jobs(bench: Bench) -> list[Job]:
    seed = bench.seed

    images, labels = bench.data["train"]
    mirrored = Labelled(images[..., ::-1].copy(), labels)
    both_ways = replace(bench, data={**bench.data, "mirrored": mirrored})

    def halved(images: Tensor) -> Tensor:
        return pixel_vectors(avg_pool2d(images.movedim(-1, 1), 2))

    def on_every_position() -> Outcome:
        agent = classifier_of(bench.trained("controller", CONFIG, seed)).method.cpu()
        sensor, layer = agent.sensor, agent.get_submodule("observer.front.pretrained")
        positions = Grid(sensor.geometry).positions[None]

        def hidden_units(images: Tensor) -> Tensor:
            glimpses = sensor.cut(sensor.normalise(images), positions)
            return layer(glimpses.flatten(2)).sigmoid().flatten(1)

        doubled = Labelled(np.concatenate([images, mirrored.images]), np.tile(labels, 2))
        return linear_svm(replace(bench, data={**bench.data, "train": doubled}).features(hidden_units))

    # The paper's figures are for other faces, so none stands beside these.
    return [
        Job("controller", seed, lambda: bench.tested("controller", CONFIG, seed)),
        Job("random", seed, lambda: bench.tested("controller", CONFIG, seed, policy="random")),
        Job("rbf-svm", seed, lambda: rbf_svm(both_ways.features(pixel_vectors))),
        Job("rbf-svm-half", seed, lambda: rbf_svm(both_ways.features(halved))),
        Job("linear-svm-49", seed, on_every_position),
    ]


def claims(runs: list[Run]) -> list[Claim]:
    accuracy = {run.name: run.accuracy for run in runs}
    own = accuracy["controller"]

    def claim(text: str, fixations: int, rival: str, or_level: bool) -> Claim:
        ahead = lead(own[fixations - 1], accuracy[rival][-1], runs[0].images)
        return Claim.of(text, {f"controller − {rival}": ahead}, or_level=or_level)

    svms = {"rbf-svm": "the SVM on whole images", "rbf-svm-half": "the SVM at half resolution"}
    rises = all(before < after for before, after in pairwise(own))
    return [
        Claim(text="Accuracy rises with every fixation.", holds=rises),
        *(claim(f"Three fixations match {svm}.", 3, name, True) for name, svm in svms.items()),
        *(claim(f"Five fixations beat {svm}.", 5, name, False) for name, svm in svms.items()),
        claim("Six fixations match the linear SVM on all 49 positions.", 6, "linear-svm-49", True),
        claim("Six fixations by the controller beat six at random (not in the paper).", 6, "random", False),
    ]


RBM_FACES = Experiment("Facial expressions in FER2013", "FER2013", read, jobs, claims)
