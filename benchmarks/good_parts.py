"""Models of good parts on real data, beside one shrunken view of as many pixels.

docs/results.md says how to lay the data out. Each finished training stays in --out, with a table of its
scenes that benchmarks/patchcore.py takes.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from real_data import Scene, read_rows, write_rows
from sklearn.metrics import roc_auc_score

import nextlook
from nextlook.methods.zoom.normal.threshold import threshold_of

ROWS = "bottle", "bottle-four", "screw", "kolektor"
SHOWN, SPLITS, RATE = 5, 200, 0.05


def scenes_of(row: str, data: Path) -> list[Scene]:
    """No defect is for training, so all are for testing."""
    if row.startswith("bottle"):
        files = sorted((data / "bottle").resolve().glob("t*/*/*.png"))
        scenes = [{"file": str(each), "label": each.parts[-2], "split": each.parts[-3]} for each in files]
    else:
        scenes = read_rows(data / row / "labels.csv", data / row)
    scenes = [each | {"split": each["split"] if is_good(each) else "test"} for each in scenes]
    train, test = ([each for each in scenes if each["split"] == name] for name in ("train", "test"))
    return (drawn(train, 4) if row == "bottle-four" else train) + test


def is_good(scene: Scene) -> bool:
    return scene["label"] in ("good", "ok")


def drawn(scenes: list[Scene], count: int) -> list[Scene]:
    return [scenes[at] for at in np.random.default_rng(0).choice(len(scenes), count, replace=False)]


def measured(run: Path, scenes: list[Scene], **options: Any) -> dict[str, Any]:
    """Each test scene's answer, as `nextlook eval` gets it, and the seconds from a file to an answer."""
    if not (kept := run / "answers.json").exists():
        model = nextlook.train(
            write_rows(run / "labels.csv", scenes), out=run / "model", resume=True, **options
        )
        test, began = [each for each in scenes if each["split"] == "test"], time.process_time()
        traces = [model.look(each["file"], seed=0) for each in test]
        answers = {
            each["file"]: {"good": is_good(each), "score": trace.score, "read": float(trace.pixels_read[-1])}
            for each, trace in zip(test, traces, strict=True)
        }
        kept.write_text(
            json.dumps({"answers": answers, "seconds": (time.process_time() - began) / len(test)})
        )
    return json.loads(kept.read_text())


def columns(result: dict[str, Any], without: list[Scene]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each scene is good, its score and the share read. A held scene counts as an alarm."""
    left_out = {each["file"] for each in without}
    answers = [each for file, each in result["answers"].items() if file not in left_out]
    good, scores, read = (np.array([each[key] for each in answers]) for key in ("good", "score", "read"))
    return good, np.nan_to_num(scores.astype(float), nan=1e3), read


def report(name: str, result: dict[str, Any], without: list[Scene]) -> None:
    good, scores, read = columns(result, without)
    figures = (scores[good] > 0).mean(), (scores[~good] > 0).mean(), read.mean()
    shares = " | ".join(f"{each:.1%}" for each in figures)
    print(f"| {name} | {roc_auc_score(~good, scores):.3f} | {shares} | {result['seconds']:.2f} |", flush=True)


def false_alarms(scores: np.ndarray) -> float:
    """The mean rate over random splits of unseen good scenes into those that set a threshold and new ones."""
    random, count = np.random.default_rng(0), 3 * len(scores) // 5
    orders = (random.permutation(scores) for _ in range(SPLITS))
    return np.mean(
        [(each[count:] > threshold_of(each[:count], np.arange(count), RATE)).mean() for each in orders]
    )


def with_defects(out: Path, scenes: list[Scene], result: dict[str, Any], minutes: float) -> None:
    """A few defects, shown as such or hidden among the good scenes. The others test."""
    chosen = drawn([each for each in scenes if not is_good(each)], SHOWN)
    rest, good = [each for each in scenes if each not in chosen], scenes[0]["label"]
    report(f"{out.name}, on all but {SHOWN} defects", result, chosen)
    shown = rest + [each | {"split": "train"} for each in chosen]
    better = measured(out / "shown", shown, minutes=minutes, start_from=out / "zoom/model")
    report(f"{out.name}, shown those", better, [])
    hidden = rest + [each | {"split": "train", "label": good} for each in chosen]
    report(f"{out.name}, with those among the good", measured(out / "hidden", hidden, minutes=minutes), [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--methods", nargs="+", choices=("zoom", "downscale", "scan"), default=("zoom", "downscale")
    )
    parser.add_argument("--defects", action="store_true", help="also show and hide five of screw's")
    given = parser.parse_args()
    print("| Row | AUC | False alarms | Recall | Pixels read | CPU seconds a scene |\n" + "|---" * 6 + "|")
    notes = []
    for row in given.rows:
        scenes = scenes_of(row, given.data)
        for method in given.methods:
            result = measured(given.out / row / method, scenes, method=method, minutes=given.minutes)
            report(f"{row}, {method}", result, [])
            good, scores, _ = columns(result, [])
            if method == "zoom" and good.sum() >= 40:
                notes.append(f"{row}: {false_alarms(scores[good]):.1%} false alarms over {SPLITS} splits.")
            if (row, method) == ("screw", "zoom") and given.defects:
                with_defects(given.out / row, scenes, result, given.minutes)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
