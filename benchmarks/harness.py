"""What the benchmarks share."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch

from nextlook.data.readers import read_data
from nextlook.methods.base import Method
from nextlook.model.classifier import Case, Classifier
from nextlook.recipe import read_config
from nextlook.training.prepare import Prepared, prepare
from nextlook.training.request import resolve
from nextlook.training.trainer import Trainer

MATRIX_SIDE = 1024

Result = TypeVar("Result")
Work = Callable[[], int]  # does one batch of work, and returns how much that was


def in_a_fresh_process(job: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """The job's result, and its process's peak resident bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result(), pool.submit(peak_bytes).result()


def peak_bytes() -> float:
    # Unlike `ru_maxrss`, this does not start from the parent's peak.
    return 1024.0 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def multiply() -> int:
    """A large product of float32 matrices, and its number of operations."""
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE)
    matrix @ matrix
    return 2 * MATRIX_SIDE**3


def prepared_from(data: Any, **config: Any) -> Prepared:
    return prepare(read_data(data), resolve(read_config(config)))


def training(prepared: Prepared) -> tuple[Work, Method]:
    """A batch of the method's last stage, and the agent that it trains."""
    trainer = Trainer(prepared, torch.device("cpu"))

    def train() -> int:
        trainer._train_batch(trainer._stages[-1])
        return round(len(prepared.train) / trainer._batches.per_epoch)

    return train, trainer._agent


def inference(agent: Method, prepared: Prepared, batch_size: int) -> Work:
    """A batch of whole episodes, from pixels to traces."""
    images = prepared.train.canvases
    cases = [Case(images[index % len(images)], 0, seed=index) for index in range(batch_size)]
    classifier = Classifier(prepared.config, agent, prepared.splits)

    def classify() -> int:
        agent.eval()
        return len(classifier.play(cases))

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
