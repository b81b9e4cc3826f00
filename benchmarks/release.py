"""Today's code beside a release's: every method's accuracy after a short seeded run, and the speed of `gain`.

git worktree add ../release abd092c && python benchmarks/release.py ../release/src DATA
"""

import argparse
import json
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

GRID_METHODS = ("gain", "expac", "expac-pixels", "rbm", "ram", "gram", "random", "cnn", "soft-attention")


def use(source: str) -> None:
    sys.path.insert(0, source)
    warnings.simplefilter("ignore")


def run(data: str, method: str, epochs: int, seed: int) -> tuple[float, float, float]:
    """The last accuracy, the epochs a second, and inference's images a second."""
    import nextlook

    with tempfile.TemporaryDirectory() as out:
        model = nextlook.train(data, method=method, epochs=epochs, seed=seed, out=out, progress=False)
        last = json.loads(Path(out, "metrics.jsonl").read_text().splitlines()[-1])
    result = nextlook.evaluate(model, data)
    return result.accuracy[-1], epochs / last["seconds"], result.images_per_second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="its src folder")
    parser.add_argument("data")
    parser.add_argument("--methods", default=",".join(GRID_METHODS))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    sources = given.release, str(Path(__file__).parents[1] / "src")
    pools = [ProcessPoolExecutor(1, get_context("spawn"), use, (source,)) for source in sources]
    print("Method | accuracy then | now | training speed, now over then | inference speed, now over then")
    for method in given.methods.split(","):
        # They take turns, so that a busy machine slows both.
        pairs = [
            [pool.submit(run, given.data, method, given.epochs, seed).result() for pool in pools]
            for seed in range(given.seeds)
        ]
        accuracy = [" ".join(f"{pair[side][0]:.1%}" for pair in pairs) for side in (0, 1)]
        ratios = [f"{median(now[figure] / then[figure] for then, now in pairs):.2f}" for figure in (1, 2)]
        print(" | ".join([method, *accuracy, *ratios]), flush=True)


if __name__ == "__main__":
    main()
