"""`find` as whole commands: two workers against one, and ten times the scenes or the area. Linux only."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import tifffile
from mosaics import write_mosaic
from PIL import Image


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes
    peak: float  # bytes, of the largest
    answers: list[dict[str, Any]]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.peak / 1e9:.2f} GB"


def found(model: str, scenes: Path, workers: int | None = None, core: int = 0) -> Run:
    """On a core for each worker, which the command and its scheduler share with them."""
    cores = sorted(os.sched_getaffinity(0))[core : core + (workers or 1)]
    flags = [
        "--json",
        "--csv",
        scenes.with_suffix(f".{core}.csv"),
        *["--workers", str(workers)] * bool(workers),
    ]
    began = time.perf_counter()
    process = subprocess.Popen(
        [
            "taskset",
            "-c",
            ",".join(map(str, cores)),
            sys.executable,
            "-m",
            "nextlook",
            "find",
            model,
            scenes,
            *flags,
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    answers, (_, status, usage) = [*map(json.loads, process.stdout)], os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`nextlook find {model} {scenes}` failed.")
    return Run(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, answers)


def linked(folder: Path, files: list[Path], count: int) -> Path:
    folder.mkdir()
    for number, file in zip(range(count), cycle(files)):
        (folder / f"{number:06}{file.suffix}").symlink_to(file.resolve())
    return folder


def two_against_one(name: str, model: str, scenes: Path, starts: list[Run], alone: Run) -> None:
    one, two = (found(model, scenes, workers) for workers in (1, 2))
    answers = [[each | {"bytes_fetched": 0} for each in run.answers] for run in (alone, one, two)]
    later = (one.seconds - starts[1].seconds) / (two.seconds - starts[2].seconds)
    with ThreadPoolExecutor() as pool:  # virtual cores may share a real one
        apart = mean(run.seconds for run in pool.map(partial(found, model, scenes, None), (0, 1)))
    print(f"{name}\n  one worker: {one}\n  two: {two}")
    print(f"  {one.seconds / two.seconds:.2f}× as fast, and {later:.2f}× less the start. The target is 1.8×.")
    print(
        f"  Two separate commands, which share nothing, do {2 * alone.seconds / apart:.2f}× the work of one."
    )
    print(
        f"  The answers {'are the same' if answers[0] == answers[1] == answers[2] else 'DIFFER'}.", flush=True
    )


def tenfold(name: str, small: Run, large: Run, start: Run, times: float) -> None:
    later = (large.seconds - start.seconds) / (small.seconds - start.seconds)
    print(f"{times:.1f} times the {name}\n  from {small}\n  to {large}")
    print(
        f"  {large.seconds / small.seconds:.1f}× the time, and {later:.1f}× less the start. The limit is 11×."
    )
    print(f"  {large.peak / small.peak:.2f}× the memory. The limit is 1.2×.", flush=True)


def mosaic(path: Path, files: list[Path], side: int) -> tuple[Path, int]:
    """And its pixels. Another process draws it, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_mosaic, path, [(file, []) for file in files], side).result()
    with tifffile.TiffFile(path) as tiff:
        return path, tiff.pages[0].imagelength * tiff.pages[0].imagewidth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one that can find")
    parser.add_argument("data", type=Path, help="a folder of JPEG scenes")
    parser.add_argument("--scenes", type=int, default=1_500, help="in the larger batch")
    parser.add_argument("--side", type=int, default=32_000, help="of the larger mosaic")
    given = parser.parse_args()
    model, files, few = given.model, sorted(given.data.rglob("*.jpg")), given.scenes // 10
    chosen = files[:: max(1, len(files) // few)][:few]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Image.open(files[0]).crop((0, 0, 64, 64)).save(speck := folder / "speck.png")
        starts = [found(model, speck, workers) for workers in (None, 1, 2)]
        print("The start, with no workers, one and two", *starts, sep="\n  ")

        batches = [linked(folder / str(count), chosen, count) for count in (few, 10 * few)]
        small, large = (found(model, each) for each in batches)
        tenfold("scenes", small, large, starts[0], 10)
        print(f"  {(large.cpu_seconds - starts[0].cpu_seconds) / (10 * few):.3f} s of CPU a scene")
        two_against_one(f"{10 * few:,} scenes", model, batches[1], starts, large)

        sides = round(given.side / 10**0.5), given.side
        paths, areas = zip(*(mosaic(folder / f"{side}.tif", files, side) for side in sides), strict=True)
        small, large = (found(model, each) for each in paths)
        tenfold("area", small, large, starts[0], areas[1] / areas[0])
        seconds, size = large.cpu_seconds - starts[0].cpu_seconds, paths[1].stat().st_size
        print(
            f"  A gigapixel takes {seconds / areas[1] * 1e9:.0f} s of CPU, and "
            f"{large.answers[0]['bytes_fetched'] / areas[1]:.2f} GB of a file of {size / areas[1]:.2f} GB."
        )
        two_against_one(f"One scene of {areas[1] / 1e6:,.0f} megapixels", model, paths[1], starts, large)


if __name__ == "__main__":
    main()
