"""The time and memory that `zoom` takes for a huge tiled scene, beside decoding its tiles. Linux only."""

import argparse
import sys
import time
from statistics import median

import tifffile
from harness import in_a_fresh_process

import nextlook

CEILING_BYTES = 1e9


def look(folder: str, paths: list[str]) -> list[float]:
    """The seconds for each file, from opening it to the last read of the budget."""
    model, seconds = nextlook.load(folder), []
    for path in paths:
        began = time.perf_counter()
        model.look(path, seed=0, stop_early=False)
        seconds.append(time.perf_counter() - began)
    return seconds


def decode(paths: list[str]) -> float:
    """The seconds that it takes merely to decode one whole."""
    began = time.perf_counter()
    tifffile.imread(paths[0])
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenes", nargs="+")
    given = parser.parse_args()
    seconds, peak = in_a_fresh_process(look, given.model, given.scenes)
    whole, _ = in_a_fresh_process(decode, given.scenes)
    print(
        f"{len(seconds)} scenes: median {median(seconds):.2f} s, slowest {max(seconds):.2f} s, with a peak "
        f"of {peak / 1e9:.2f} GB. That is {median(seconds) / whole:.2f} of the time to decode one whole."
    )
    sys.exit(peak > CEILING_BYTES and "That is over 1 GB.")


if __name__ == "__main__":
    main()
