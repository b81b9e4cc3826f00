"""Larochelle and Hinton's first experiment: four fixed fixations on MNIST."""

from functools import partial

from nextlook.data.dataset import Splits
from nextlook.errors import UsageError
from nextlook.studies.driver import Claim
from nextlook.studies.papers.base import Bench, Data, Experiment, Job, grey_squares, pixel_vectors
from nextlook.studies.papers.pretrained_net import pretrained_net
from nextlook.studies.papers.results import Run, lead
from nextlook.studies.papers.svm import rbf_svm

# Of the images in official order. Which ones Larochelle et al. 2007 took is not on record.
IMAGES = 70_000
SPLITS = {"train": slice(10_000), "validation": slice(10_000, 12_000), "test": slice(-50_000, None)}

CONFIG = {
    "method": "rbm",
    "preset": "paper",
    "epochs": 2_000,
    "validate_every": 5,
    "patience": 80,
    # These three depart from the paper, and reach its error in far fewer passes.
    "learning_rate": 0.3,
    "reconstruction": "mean",
    "averaging": 0.998,
    "sensor": "retina",
    "glimpse": 7,
    "fovea": 38,
    "hexagons": 60,
    "stride": 2,
    "steps": 4,
    "fixations": [(6, 6), (6, 16), (16, 6), (16, 16)],  # so the centres are at 9 and 19
}


def read(splits: Splits) -> Data:
    examples = [*splits.get("train", []), *splits.get("test", [])]
    if len(examples) != IMAGES:
        raise UsageError(
            f"MNIST has {IMAGES:,} training and test images, and this has {len(examples):,}. Check --data."
        )
    return {name: grey_squares(examples[part], 28, "MNIST") for name, part in SPLITS.items()}


def jobs(bench: Bench) -> list[Job]:
    seed = bench.seed
    machines = [
        Job(cost, seed, partial(bench.tested, cost, {**CONFIG, "cost": cost}, seed), paper)
        for cost, paper in (("hybrid-sequential", 0.9724), ("hybrid", 0.9680))
    ]
    return [
        *machines,
        Job("rbf-svm", seed, lambda: rbf_svm(bench.features(pixel_vectors)), 0.9697),
        Job(
            "rbm-net", seed, lambda: pretrained_net(bench.features(pixel_vectors), bench.epochs, seed), 0.9683
        ),
    ]


def claims(runs: list[Run]) -> list[Claim]:
    last = {run.name: run.accuracy[-1] for run in runs}

    def claim(text: str, rival: str, or_level: bool) -> Claim:
        ahead = lead(last["hybrid-sequential"], last[rival], runs[0].images)
        return Claim.of(text, {f"hybrid-sequential − {rival}": ahead}, or_level=or_level)

    return [
        claim("The hybrid-sequential cost beats the hybrid cost.", "hybrid", False),
        claim("Four fixations do at least as well as the SVM.", "rbf-svm", True),
        claim("Four fixations do at least as well as the pretrained net.", "rbm-net", True),
    ]


RBM_MNIST = Experiment("MNIST from four fixed fixations", "MNIST", read, jobs, claims)
