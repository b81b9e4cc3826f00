"""The peak resident memory of a whole `nextlook eval` process, at several batch sizes. Linux only."""

import argparse
import os
import subprocess
import sys

BATCH_SIZES = (1, 256, 1_000_000)
CEILING_BYTES = 2e9


def peak_bytes(arguments: list[str]) -> int:
    process = subprocess.Popen([sys.executable, "-m", "nextlook", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The evaluation failed.")
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=1100, help="the most to score; a batch holds 1,024")
    arguments, eval_flags = parser.parse_known_args()
    peaks = []
    for size in BATCH_SIZES:
        limit = min(arguments.images, size + 8)
        flags = ["--batch-size", str(size), "--limit", str(limit), *eval_flags]
        peaks.append(peak_bytes(["eval", arguments.model, arguments.data, *flags]))
        print(f"batch size {size:>9,}: {peaks[-1] / 1e9:.2f} GB, {peaks[-1] / peaks[0]:.2f}× batch size 1")
    sys.exit(max(peaks) > CEILING_BYTES and "That is over 2 GB.")


if __name__ == "__main__":
    main()
