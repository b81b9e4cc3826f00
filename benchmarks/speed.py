"""Images a second at the paper's size: joint-stage training, and inference at P = 20.

With --peer, another implementation is timed in turns with this one, so that a busy machine slows both.
The peer is a Python file of your own. It defines `train()` and `classify(batch_size)`, each of which does
one batch of work and returns its number of images.
"""

import argparse
import runpy
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from nextlook.analysis.scoring import Case, Scorer
from nextlook.data.readers import read_data
from nextlook.training.options import Options
from nextlook.training.prepare import prepare
from nextlook.training.trainer import Trainer

BATCH_SIZES = (1, 4, 16, 64)
TRAINING_IMAGES = 2_000

Work = Callable[[], int]


def own_work(data: str) -> tuple[Work, Callable[[int], int]]:
    options = Options(method="expac", preset="paper", epochs=1000, settings={"classifier_share": 0})
    prepared = prepare({"train": read_data(data)["train"][:TRAINING_IMAGES]}, options, lambda *_: None)
    trainer = Trainer(prepared, options, torch.device("cpu"), None, lambda _: None)
    cases = [Case(canvas, label, seed) for seed, (canvas, label) in enumerate(prepared.validation)]

    def train() -> int:
        images = len(trainer._next_batch().labels)
        trainer._train_batch(trainer._stages[-1])
        return images

    def classify(batch_size: int) -> int:
        scorer = Scorer(trainer._agent.eval(), list(prepared.config.classes), options.steps)
        scorer.add(cases[:batch_size])
        return scorer.images

    return train, classify


def median_rates(contenders: list[Work], rounds: int) -> list[float]:
    def rate(work: Work) -> float:
        began = time.perf_counter()
        return work() / (time.perf_counter() - began)

    _warm_up, *timed = [[rate(work) for work in contenders] for _ in range(rounds + 1)]
    return [median(rates) for rates in zip(*timed, strict=True)]


def report(task: str, rates: list[float]) -> None:
    beside = f"   peer {rates[1]:5.1f}   ratio {rates[0] / rates[1]:.2f}" if rates[1:] else ""
    print(f"{task:24} {rates[0]:6.1f}{beside}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-10")
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    implementations = [own_work(arguments.data)]
    if arguments.peer:
        peer = runpy.run_path(arguments.peer)
        implementations.append((peer["train"], peer["classify"]))

    print(f"Images a second: torch {torch.__version__}, {torch.get_num_threads()} threads")
    report("joint training", median_rates([train for train, _ in implementations], arguments.rounds))
    by_size = []
    for size in BATCH_SIZES:
        contenders = [partial(classify, size) for _, classify in implementations]
        by_size.append(median_rates(contenders, arguments.rounds))
        report(f"inference, batch {size}", by_size[-1])
    report("inference, each's best", [max(rates) for rates in zip(*by_size, strict=True)])


if __name__ == "__main__":
    main()
