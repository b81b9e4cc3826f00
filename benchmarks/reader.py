"""The reader of `find` in each precision, beside this CPU's rate for large matrix products."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import conv2d
from torch.utils.flop_counter import FlopCounterMode

import nextlook
from nextlook.model.model import classifier_of
from nextlook.portable.scouting import BATCH

SIDE = 1024
TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "int8": torch.int8}


def seconds_of(work: Callable[[], object]) -> float:
    times = []
    for _ in range(12):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def matrix_rate(dtype: torch.dtype) -> float:
    """Operations a second. On some CPUs torch's convolution is twice as fast as its product."""
    matrix = torch.ones(SIDE, SIDE, dtype=dtype)
    if dtype == torch.int8:
        return 2 * SIDE**3 / seconds_of(partial(torch._int_mm, matrix, matrix))
    pictures, kernels = (
        torch.ones(shape, dtype=dtype).to(memory_format=torch.channels_last)
        for shape in ((16, SIDE // 4, 33, 33), (SIDE // 4, SIDE // 4, 2, 2))
    )
    by_convolution = seconds_of(partial(conv2d, pictures, kernels)) / 4  # as large as four products
    return 2 * SIDE**3 / min(by_convolution, seconds_of(partial(torch.mm, matrix, matrix)))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--precisions", nargs="+", choices=TYPES, default=list(TYPES))
    given = parser.parse_args()
    method = classifier_of(nextlook.load(given.model)).method
    reader, side = method.levels[-1].network, method.sensor.space.window
    windows = torch.randn(BATCH, side, side, method.sensor.channels)
    with FlopCounterMode(display=False) as counter:
        reader.objects(windows)
    print("Precision  Windows a second  GOP/s  Matrix GOP/s  Share")
    for name in given.precisions:
        seconds, peak = (
            seconds_of(partial(reader.in_precision(name).objects, windows)),
            matrix_rate(TYPES[name]),
        )
        rate = counter.get_total_flops() / seconds
        print(f"{name:9} {BATCH / seconds:17,.0f} {rate / 1e9:6.0f} {peak / 1e9:13.0f} {rate / peak:6.0%}")


if __name__ == "__main__":
    main()
