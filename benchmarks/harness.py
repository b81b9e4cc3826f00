"""What the speed benchmarks share."""

import time
from collections.abc import Callable
from statistics import median

import torch

from nextlook.analysis.scoring import Case, Scorer
from nextlook.core.interfaces import Agent
from nextlook.progress import quietly
from nextlook.training.options import Options
from nextlook.training.prepare import Prepared
from nextlook.training.trainer import Trainer

MATRIX_SIDE = 1024

Work = Callable[[], int]  # does one batch of work, and returns how much that was


def multiply() -> int:
    """A large product of float32 matrices, and its number of operations."""
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE)
    matrix @ matrix
    return 2 * MATRIX_SIDE**3


def training(prepared: Prepared, options: Options) -> tuple[Work, Agent]:
    """A batch of the method's last stage, and the agent that it trains."""
    trainer = Trainer(prepared, options, torch.device("cpu"), None, quietly)

    def train() -> int:
        trainer._train_batch(trainer._stages[-1])
        return round(len(prepared.train) / trainer._epoch_batches)

    return train, trainer._agent


def inference(agent: Agent, prepared: Prepared, batch_size: int) -> Work:
    """A batch of whole episodes, from pixels to traces."""
    images = prepared.train.canvases
    cases = [Case(images[index % len(images)], 0, seed=index) for index in range(batch_size)]
    scorer = Scorer(agent, list(prepared.config.classes), prepared.config.stop.steps)

    def classify() -> int:
        agent.eval()
        return len(scorer.play(cases))

    return classify


def median_rates(contenders: list[Work], rounds: int) -> list[float]:
    """Work a second. The contenders take turns, so that a busy machine slows them all."""

    def rate(work: Work) -> float:
        began, done = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < 0.3:
            done += work()
        return done / seconds

    _warm_up, *timed = [[rate(work) for work in contenders] for _ in range(rounds + 1)]
    return [median(rates) for rates in zip(*timed, strict=True)]
