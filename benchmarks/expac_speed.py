"""EXPAC's images a second at the paper's size: joint-stage training, and inference at P = 20.

With --peer, another implementation is timed in turns with this one, so that a busy machine slows both.
The peer is a Python file of your own. It defines `train()` and `classify(batch_size)`, each of which does
one batch of work and returns its number of images.
"""

import argparse
import runpy
from collections.abc import Callable
from functools import partial

import torch
from harness import Work, inference, median_rates, training

from nextlook.data.readers import read_data
from nextlook.training.prepare import prepare
from nextlook.training.request import resolve

BATCH_SIZES = (1, 4, 16, 64)
TRAINING_IMAGES = 2_000


def own_work(data: str) -> tuple[Work, Callable[[int], int]]:
    options = {"method": "expac", "preset": "paper", "epochs": 1000, "settings": {"classifier_share": 0}}
    prepared = prepare({"train": read_data(data)["train"][:TRAINING_IMAGES]}, resolve(options))
    train, agent = training(prepared)
    by_size = {size: inference(agent, prepared, size) for size in BATCH_SIZES}
    return train, lambda size: by_size[size]()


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
