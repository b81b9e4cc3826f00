"""How fast a folder is decoded, and how training's private memory grows with it. Linux only."""

import argparse
import os
import re
import tempfile
import threading
import time
from pathlib import Path

import torch
from harness import in_a_fresh_process, prepared_from

import nextlook
from nextlook.data.dataset import evenly_spaced
from nextlook.data.readers import read_data


def private_bytes() -> int:
    """Without mapped files, which the system takes back when it needs the room."""
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_of_training(root: Path) -> int:
    """In decoding and an epoch, with the model's size held the same."""
    samples, is_done = [], threading.Event()

    def sample() -> None:
        while not is_done.wait(0.02):
            samples.append(private_bytes())

    threading.Thread(target=sample, daemon=True).start()
    nextlook.train(root, method="gain", epochs=1, config={"batch_size": 64}, progress=False)
    is_done.set()
    return max(samples)


def seconds_to_prepare(root: Path, threads: int) -> float:
    torch.set_num_threads(threads)
    began = time.perf_counter()
    prepared_from(root, method="gain")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="class folders")
    examples = [each for split in read_data(parser.parse_args().data).values() for each in split]
    with tempfile.TemporaryDirectory() as scratch:

        def linked(count: int) -> Path:
            root = Path(scratch) / str(count)
            for place in evenly_spaced(len(examples), count):
                example = examples[place]
                (root / example.label).mkdir(parents=True, exist_ok=True)
                (root / example.label / f"{place}{example.source.suffix}").symlink_to(
                    example.source.resolve()
                )
            return root

        def in_cache(name: str, *job: object) -> float:
            os.environ["NEXTLOOK_CACHE"] = f"{scratch}/cache-{name}"
            return in_a_fresh_process(*job)[0]

        few, all_ = linked(len(examples) // 10), linked(len(examples))
        small, large = (in_cache("memory", peak_of_training, root) for root in (few, all_))
        print(f"Private memory: {small / 1e9:.3f} GB for {len(examples) // 10:,} images")
        print(f"  and {large / 1e9:.3f} GB for {len(examples):,}, which is {large / small:.2f}×")
        threads = torch.get_num_threads()
        one, several, again = (in_cache(str(n), seconds_to_prepare, all_, n) for n in (1, threads, threads))
        print(f"Preparing takes {one:.1f} s on one thread, and is {one / several:.2f}× as fast on {threads}")
        print(f"  and {several / again:.1f}× as fast again from the cache")


if __name__ == "__main__":
    main()
