"""Resampling beside Pillow's, and how filling the cache gains from a second thread beside bare decoding."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import torch
from harness import median_rates
from PIL import Image

from nextlook.data.catalog import Catalog
from nextlook.data.dataset import Example
from nextlook.data.stored import Form
from nextlook.scenes.resample import resize


def report_resampling(path: Path) -> None:
    image = Image.open(path).convert("RGB")
    pixels, (width, height) = np.asarray(image), (side // 2 for side in image.size)

    def own() -> int:
        resize(pixels, height, width)
        return 1

    def pillow() -> int:
        image.resize((width, height), Image.Resampling.BOX)
        return 1

    ours, theirs = median_rates([own, pillow], 5)
    print(f"Halving {image.height}×{image.width}: {1e3 / ours:.1f} ms, {theirs / ours:.1f}× Pillow's time")


def seconds_to_fill(paths: list[Path], canvas: tuple[int, int] | None, threads: int) -> float:
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as os.environ["NEXTLOOK_CACHE"]:
        began = time.perf_counter()
        Catalog([Example(path, "any") for path in paths]).keep(Form(canvas, (0,) if canvas else (3, 0)))
        return time.perf_counter() - began


def seconds_to_decode(paths: list[Path], threads: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda path: Image.open(path).load() and None, paths))
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of large JPEGs")
    parser.add_argument("--images", type=int, default=150)
    given = parser.parse_args()
    paths = sorted(given.folder.glob("*.jpg"))[: given.images]
    report_resampling(paths[0])
    jobs = {
        "Into the cache at 64×108": lambda threads: seconds_to_fill(paths, (64, 108), threads),
        "Into the cache with levels, for zoom": lambda threads: seconds_to_fill(paths, None, threads),
        "Pillow's decoding alone": lambda threads: seconds_to_decode(paths, threads),
    }
    for name, job in jobs.items():
        one, two = map(median, zip(*[(job(1), job(2)) for _ in range(3)], strict=True))
        print(f"{name}: {len(paths) / one:.0f} images a second, and {one / two:.2f}× that on two threads")


if __name__ == "__main__":
    main()
