"""When `predict` gives its first answer, and its peak memory, for ten times the files. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image", type=Path, help="every file is a link to it")
    parser.add_argument("--files", type=int, default=10_000)
    given = parser.parse_args()
    peaks = []
    for count in (given.files, 10 * given.files):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                Path(folder, f"{number}{given.image.suffix}").symlink_to(given.image.resolve())
            began, command = time.perf_counter(), [sys.executable, "-m", "nextlook", "predict", given.model]
            process = subprocess.Popen([*command, folder], stdout=subprocess.PIPE)
            process.stdout.readline()
            first, rows = time.perf_counter() - began, 1 + sum(1 for _ in process.stdout)
            peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss * 1024)
            print(
                f"{count:,} files, {rows:,} rows: the first after {first:.1f} s of "
                f"{time.perf_counter() - began:.0f}, with a peak of {peaks[-1] / 1e9:.3f} GB, "
                f"{peaks[-1] / peaks[0]:.2f}×"
            )


if __name__ == "__main__":
    main()
