"""Larochelle and Hinton's second experiment: a symbol that tells where the bar is."""

import warnings
from functools import partial

from nextlook.data.generators import bars
from nextlook.errors import NextlookWarning
from nextlook.studies.driver import Claim
from nextlook.studies.papers.base import Bench, Data, Experiment, Job, Labelled, Outcome
from nextlook.studies.papers.results import Run

SEEDS = 5
EPOCHS = 1_500  # with α = 1, and twice as many without

CONFIG = {
    "method": "rbm",
    "preset": "paper",
    "glimpse": 5,
    "stride": 5,
    "steps": 1,
    "cost": "hybrid",
    # All 48 images in one batch. The paper's 0.001 for each image would come to 0.048.
    "batch_size": 48,
    "learning_rate": 0.2,
    "controller_rate": 0.048,
    "validate_every": 50,
}


def read() -> Data:
    return dict.fromkeys(("train", "validation", "test"), Labelled(*bars()))


def jobs(bench: Bench) -> list[Job]:
    def run(alpha: int, seed: int) -> Outcome:
        config = {**CONFIG, "generative_weight": alpha, "epochs": EPOCHS if alpha else 2 * EPOCHS}
        with warnings.catch_warnings():  # of few images, and of testing on them: that is the task
            warnings.simplefilter("ignore", NextlookWarning)
            return bench.tested(f"alpha-{alpha}", config, seed)

    return [
        Job(f"alpha-{alpha}", seed, partial(run, alpha, seed), paper)
        for alpha, paper in ((1, 1.0), (0, 0.5))
        for seed in range(bench.seed, bench.seed + SEEDS)
    ]


def claims(runs: list[Run]) -> list[Claim]:
    with_it, without = (
        [run.accuracy[-1] for run in runs if run.name == f"alpha-{alpha}"] for alpha in (1, 0)
    )
    return [
        Claim(text="With the generative cost, every seed makes no error.", holds=min(with_it) == 1),
        Claim(text="Without it, no seed solves the task.", holds=max(without) < 1),
        Claim(text="Without it, no seed does better than chance.", holds=max(without) <= 0.5),
    ]


RBM_BARS = Experiment("The bar task from one fixation", None, read, jobs, claims, has_svms=False)
