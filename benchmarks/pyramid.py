"""What classifying a huge tiled TIFF reads and holds. It needs 7 GB of temporary disk. Linux only."""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from harness import in_a_fresh_process

import nextlook

TILE = 256
CEILING_BYTES = 1e9


def tiles(side: int) -> Iterator[np.ndarray]:
    noise = np.random.default_rng(0).integers(0, 256, (TILE, TILE, 3), dtype=np.uint8)
    return (noise for _ in range((-(-side // TILE)) ** 2))


def write(path: Path, side: int, levels: int) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(levels):
            shrunk = side >> level
            options = {"subfiletype": 1} if level else {"subifds": levels - 1}
            file.write(tiles(shrunk), shape=(shrunk, shrunk, 3), dtype=np.uint8, tile=(TILE, TILE), **options)


def bytes_read() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


def look(folder: str, path: Path) -> tuple[int, float, float]:
    """The bytes read, the seconds, and the share of the scene in the boxes."""
    model = nextlook.load(folder)
    before, began = bytes_read(), time.perf_counter()
    trace = model.look(path, seed=0)
    return bytes_read() - before, time.perf_counter() - began, trace.area[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--side", type=int, default=40_000)
    arguments = parser.parse_args()
    peaks = []
    for name, levels in (("pyramid", max(1, (arguments.side // TILE).bit_length())), ("one level", 1)):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "scene.tif", arguments.side, levels)
            (read, seconds, area), peak = in_a_fresh_process(look, arguments.model, path)
            size = path.stat().st_size
        peaks.append(peak)
        print(
            f"{name}: read {read / 1e6:,.0f} MB of {size / 1e6:,.0f} ({read / size:.2%}) for {area:.0%} of "
            f"the scene, in {seconds:.1f} s, with a peak of {peak / 1e9:.2f} GB"
        )
    sys.exit(max(peaks) > CEILING_BYTES and "That is over 1 GB.")


if __name__ == "__main__":
    main()
