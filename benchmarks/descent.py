"""What `zoom` takes for a huge tiled scene, beside its own tiles and networks, and a scan. Linux only."""

import argparse
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from harness import in_a_fresh_process

import nextlook
from nextlook.model.model import classifier_of
from nextlook.scenes.images import open_scene

CEILING_BYTES = 1e9
SCANNED_SIDE = 1024  # a scan's time is in proportion to the area, so only this much is scanned


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


@torch.no_grad()
def measure(folder: str, paths: list[str], rounds: int) -> np.ndarray:
    """Seconds (episodes, 3): for `look` from the file, for just its tiles, and for just its networks."""
    model, calls, rows = nextlook.load(folder), [], []
    method = classifier_of(model).method
    networks = method.observer.networks

    def look(path: str) -> nextlook.Trace:
        return model.look(path, seed=0, stop_early=False)

    def read(path: str, positions: np.ndarray) -> None:
        scene = open_scene(path)
        for level, window in zip(
            positions[:, 0], method.sensor.space.windows(positions, np.array(scene.shape[:2])), strict=True
        ):
            scene.read(int(level), nextlook.Box(*window.tolist()))

    def note(network: torch.nn.Module, arguments: Any, keywords: Any) -> None:
        calls.append((network, arguments, keywords))

    for path in paths:
        calls.clear()
        hooks = [network.register_forward_pre_hook(note, with_kwargs=True) for network in networks]
        positions = look(path).positions
        for hook in hooks:
            hook.remove()
        for _ in range(rounds):
            alone = sum(seconds_of(lambda call: call[0](*call[1], **call[2]), call) for call in calls)
            rows.append([seconds_of(look, path), seconds_of(read, path, positions), alone])
    return np.array(rows)


@torch.no_grad()
def seconds_to_scan(folder: str, path: str) -> float:
    """The same reader over the whole picture, as in `scan`, without reading the file."""
    method, size = classifier_of(nextlook.load(folder)).method, open_scene(path).shape
    picture = torch.randn(1, SCANNED_SIDE, SCANNED_SIDE, method.sensor.channels)
    seconds = median(seconds_of(method.observer.networks[-1], picture) for _ in range(3))
    return seconds * size[0] * size[1] / (SCANNED_SIDE << method.sensor.space.levels[-1]) ** 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--rounds", type=int, default=4)
    given = parser.parse_args()
    rows, peak = in_a_fresh_process(measure, given.model, given.scenes, given.rounds)
    whole, tiles, networks = np.median(rows, axis=0)
    print(
        f"{len(rows)} episodes: median {whole:.3f} s, 99th percentile {np.percentile(rows[:, 0], 99):.3f} s"
    )
    print(
        f"That is {whole / (tiles + networks):.2f}× its tiles ({tiles:.3f} s) and networks ({networks:.3f} s)"
    )
    print(f"A scan would take {seconds_to_scan(given.model, given.scenes[0]) / whole:,.0f}× as long")
    print(f"The peak is {peak / 1e9:.2f} GB")
    sys.exit(peak > CEILING_BYTES and "That is over 1 GB.")


if __name__ == "__main__":
    main()
