"""`gain` from the file to the answer, beside a release. Linux only.

git worktree add ../release abd092c && python benchmarks/overheads.py ../release/src MODEL DATA

MODEL is a `gain` model that both can load, and DATA is its data. The two take turns.
"""

import argparse
import compileall
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

SOURCE = str(Path(__file__).parents[1] / "src")
IMAGES = 10_240


def use(source: str) -> None:
    sys.path.insert(0, source)
    warnings.simplefilter("ignore")


def save_sample(data: str, folder: Path) -> None:
    from nextlook.data.readers import read_data

    examples = read_data(data)["train"][:IMAGES]
    images = np.stack([each.open().read() for each in examples])
    np.savez(folder / "sample.npz", images=images, labels=[each.label for each in examples])
    Image.fromarray(images[0].squeeze()).save(folder / "one.png")


@cache
def loaded(model: str, folder: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    import nextlook

    sample = np.load(folder / "sample.npz")
    return nextlook.load(model), sample["images"], sample["labels"]


@cache
def runner_of(model: str, folder: Path) -> Any:
    import nextlook

    nextlook.export(loaded(model, folder)[0], out := tempfile.mkdtemp(dir=folder))
    return runpy.run_path(f"{out}/runner.py")["Runner"](out)


def rate(work: Callable[[], object], images: int) -> float:
    began = time.perf_counter()
    work()
    return images / (time.perf_counter() - began)


def look(model: str, folder: Path) -> float:
    own, images, _ = loaded(model, folder)
    return rate(lambda: [own.look(image, seed=0) for image in images[:50]], 50)


def runner(model: str, folder: Path) -> float:
    exported, images = runner_of(model, folder), loaded(model, folder)[1]
    return rate(lambda: [exported.look(image, 0) for image in images[:50]], 50)


def batches(model: str, folder: Path) -> float:
    import nextlook

    own, images, labels = loaded(model, folder)
    # Enough that every turn has its share of the garbage collector's pauses.
    return nextlook.evaluate(own, (255 - images[:8192], labels[:8192])).images_per_second


def training(model: str, folder: Path, minutes: float) -> float:
    import nextlook

    _, images, labels = loaded(model, folder)
    settings = json.loads(Path(model, "config.json").read_text())["settings"] | {"validate_every": 1000}
    data = {"train": (images, labels), "validation": (255 - images[:64], labels[:64])}
    out = tempfile.mkdtemp(dir=folder)
    nextlook.train(data, config=settings | {"calibration": False}, minutes=minutes, out=out, progress=False)
    last = json.loads(Path(out, "metrics.jsonl").read_text().splitlines()[-1])
    return last["epoch"] * len(images) / last["seconds"]


@contextmanager
def one_core_taken() -> Any:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def seconds_to_run(source: str, *arguments: object) -> float:
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": source}, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("release", "model", "data"):
        parser.add_argument(name)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--minutes", type=float, default=0.2, help="of each training")
    given = parser.parse_args()
    for source in (given.release, SOURCE):
        compileall.compile_dir(source, quiet=1)  # as installing does
    pools = [ProcessPoolExecutor(1, get_context("spawn"), use, (each,)) for each in (given.release, SOURCE)]

    def in_turns(*jobs: Callable[..., float], rounds: int = given.rounds) -> np.ndarray:
        """Median rates (jobs, 2), then and now."""
        rates = [
            [[pool.submit(job, given.model, folder).result() for pool in pools] for job in jobs]
            for _ in range(rounds)
        ]
        return np.median(rates, axis=0)

    def report(name: str, then: float, now: float) -> None:
        print(f"{name}: {then:,.0f} images a second then, {now:,.0f} now, {now / then:.2f}×", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        pools[1].submit(save_sample, given.data, folder := Path(scratch)).result()
        # Many short turns, since a shared host's speed drifts within seconds.
        rates = np.concatenate([in_turns(look, runner, rounds=12 * given.rounds), in_turns(batches)])
        for name, pair in zip(("look", "The runner", "Batches"), rates, strict=True):
            report(name, *pair)
        print("`look` takes {:.2f}× the runner's time then, and {:.2f}× now".format(*rates[1] / rates[0]))

        train = partial(training, minutes=given.minutes)
        report("Training", *(alone := in_turns(train)[0]))
        with one_core_taken():
            beside = in_turns(train, rounds=1)[0]
        print("Beside a busy program it is {:.1f}× slower then, and {:.1f}× now".format(*alone / beside))

        predict = "-m", "nextlook", "predict", given.model, folder / "one.png"
        commands = (SOURCE, "-c", "import torch"), (given.release, *predict), (SOURCE, *predict)
        seconds = [[seconds_to_run(*command) for command in commands] for _ in range(given.rounds)]
        bare, then, now = map(median, zip(*seconds, strict=True))
        print(
            f"`import torch` takes {bare:.2f} s, and `predict` {then - bare:+.2f} then, {now - bare:+.2f} now"
        )


if __name__ == "__main__":
    main()
