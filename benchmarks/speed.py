"""Each method's speed and memory, and how those of `gain` grow with the images and the positions.

Every method is at the size that it takes for ten minutes on the data. Linux only.
With --peer, a file as for expac_speed.py, the inference of `gain` is timed in turns with the peer's.
"""

import argparse
import runpy
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import Work, in_a_fresh_process, inference, median_rates, multiply, prepared_from, training
from release import GRID_METHODS
from torch.utils.flop_counter import FlopCounterMode

import nextlook
from nextlook.data.readers import read_data
from nextlook.methods.layout import Survey
from nextlook.training.prepare import Prepared
from nextlook.training.request import resolve

SAMPLE = 1_500  # images; the growth is measured up to ten times as many
INFERENCE_BATCH = 256
PEER_BATCH_SIZES = (1, 4, 16, 64)

Sample = tuple[np.ndarray, np.ndarray]  # images and labels
Options = dict[str, Any]


def prepared_for(sample: Sample, options: Options) -> Prepared:
    return prepared_from({"train": sample, "validation": (sample[0][:8], sample[1][:8])}, **options)


def operations_per_image(work: Work) -> float:
    """Those of matrix products and convolutions."""
    with FlopCounterMode(display=False) as counter:
        images = work()
    return counter.get_total_flops() / images


def measure_method(sample: Sample, options: Options, rounds: int) -> str:
    prepared = prepared_for(sample, options)
    train, agent = training(prepared)
    works = [train, inference(agent, prepared, INFERENCE_BATCH)]
    *rates, matrix_rate = median_rates([*works, multiply], rounds)
    cells = [
        f"{rate:10,.0f} {rate * operations_per_image(work) / matrix_rate:6.0%}"
        for work, rate in zip(works, rates, strict=True)
    ]
    return f"{prepared.config.method:13}{''.join(cells)} {matrix_rate / 1e9:9.0f}"


def train_and_evaluate(sample: Sample, options: Options) -> float:
    """The seconds that an epoch and an evaluation of the sample take."""
    data = {"train": sample, "validation": (sample[0][:8], sample[1][:8])}
    training(prepared_for((sample[0][:200], sample[1][:200]), options))[0]()  # loads what is lazy
    began = time.perf_counter()
    model = nextlook.train(data, epochs=1, config=options, progress=False)
    nextlook.evaluate(model, (255 - sample[0], sample[1]))
    return time.perf_counter() - began


def report_growth(sample: Sample, options: Options) -> bool:
    """Whether time and memory grow no faster than the images and the positions."""
    few = sample[0][:SAMPLE], sample[1][:SAMPLE]
    fine = options | {"stride": 1}
    positions = [resolve(each).layout.grid(Survey([few[0].shape[1:3]])).positions for each in (options, fine)]
    before = in_a_fresh_process(train_and_evaluate, few, options)
    is_linear = True
    for name, factor, job in (
        ("images", len(sample[0]) / len(few[0]), (sample, options)),
        ("positions", positions[1] / positions[0], (few, fine)),
    ):
        grown = in_a_fresh_process(train_and_evaluate, *job)
        after = in_a_fresh_process(train_and_evaluate, few, options)  # on both sides, since speed drifts
        seconds, memory = grown / np.mean([before, after], axis=0)
        before = after
        print(
            f"gain, {factor:.1f}× the {name}: {seconds:.1f}× the time, {memory:.2f}× the memory", flush=True
        )
        is_linear &= max(seconds, memory) <= factor
    return is_linear


def report_peer(sample: Sample, options: Options, peer: str, rounds: int) -> None:
    prepared = prepared_for(sample, options)
    own = inference(training(prepared)[1], prepared, INFERENCE_BATCH)
    classify = runpy.run_path(peer)["classify"]
    rate, *others = median_rates([own, *(partial(classify, size) for size in PEER_BATCH_SIZES)], rounds)
    best = max(others)
    print(
        f"Inference: gain {rate:,.0f}, the peer at its best batch size {best:.2f}, ratio {rate / best:,.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-10, or other 8-bit images of one size with a 'train' split")
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    examples = read_data(arguments.data)["train"]
    taken = examples[: 10 * SAMPLE]
    sample = np.stack([each.open().read() for each in taken]), np.array([each.label for each in taken])
    few = sample[0][:SAMPLE], sample[1][:SAMPLE]

    def sized(method: str) -> Options:
        request, classes = resolve({"method": method, "minutes": 10}), sorted(set(sample[1]))
        layout = request.method.layout(request.layout, Survey([few[0].shape[1:3]]))
        settings = request.settings(request.workload(*layout, few[0].shape[3], classes, len(examples)))
        return {"method": method, "epochs": 1000, "settings": settings.model_dump()}

    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print("Images a second, each with its share of the matrix-multiply rate measured beside it")
    print(f"{'':13}{'training':>17}{'inference':>17} {'GFLOP/s':>9} {'peak GB':>8}")
    for method in GRID_METHODS:
        row, peak = in_a_fresh_process(measure_method, few, sized(method), arguments.rounds)
        print(f"{row} {peak / 1e9:8.2f}", flush=True)
    if arguments.peer:
        report_peer(few, sized("gain"), arguments.peer, arguments.rounds)
    if not report_growth(sample, sized("gain")):
        sys.exit("That is faster growth than linear.")


if __name__ == "__main__":
    main()
