"""`zoom` beside `scan` and `downscale` on real large scenes, with one set of defaults.

docs/results.md says how to lay the data out. Each finished training stays in --out, so the command can be
stopped and run again, and two of it can share the rows. It scores every test scene after the whole budget of
reads, as `nextlook eval` does. Folds are scored together.
"""

import argparse
import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import nextlook
from nextlook.data.catalog import Catalog
from nextlook.data.dataset import Example
from nextlook.data.splitting import folds_of

METHODS = "zoom", "scan", "downscale"
BINS = 10
MOST_VALIDATED = 300  # scenes

Scene = dict[str, str]  # its file, label and split


@dataclass(frozen=True)
class Row:
    table: str
    boxes: str | None = None
    folds: int = 0  # or else the table's own splits
    each: int | None = None  # training scenes of each class, if not all


ROWS = {
    "nwpu-boxes": Row("nwpu/labels.csv", "nwpu-boxes.csv"),
    "nwpu-labels": Row("nwpu/labels.csv"),
    "nwpu-ten": Row("nwpu/labels.csv", "nwpu-boxes.csv", each=10),
    "pcb-boxes": Row("pcb/labels.csv", "pcb-boxes.csv"),
    "pcb-labels": Row("pcb/labels.csv"),
    "idrid-labels": Row("idrid/labels.csv"),
    "idrid-grades": Row("idrid-grades.csv"),
    "colon-labels": Row("colon/labels.csv", folds=5),
    "kolektor-boxes": Row("kolektor/labels.csv", "kolektor-boxes.csv", folds=5),
    "gtsdb-boxes": Row("gtsdb/labels.csv", "gtsdb-boxes.csv"),
    "gtsdb-labels": Row("gtsdb/labels.csv"),
    "mnist-labels": Row("megapixel-mnist/labels.csv"),
}


def read_rows(path: Path, folder: Path) -> list[Scene]:
    with path.open(newline="") as file:
        return [row | {"file": str((folder / row["file"]).resolve())} for row in csv.DictReader(file)]


def write_rows(path: Path, rows: list[Scene]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


def partitions(row: Row, scenes: list[Scene], validates: bool) -> list[tuple[list[Scene], list[Scene]]]:
    """For each training, its scenes and those that test it. Copies of a scene stay in one fold."""
    if row.folds:
        fingerprints = Catalog([Example(each["file"], each["label"]) for each in scenes]).fingerprints()
        labels = [each["label"] for each in scenes]
        folds = folds_of(fingerprints, labels, [None] * len(scenes), row.folds, 0)
        tests = [folds == fold for fold in range(row.folds)]
    else:
        tests = [np.array([each["split"] == "test" for each in scenes])]
    found = []
    for is_test in tests:
        train, test = ([scenes[at] for at in np.flatnonzero(side)] for side in (~is_test, is_test))
        if validates:
            train, test = [each for at, each in enumerate(train) if at % 4], train[::4][:MOST_VALIDATED]
        if row.each:
            order = [train[at] for at in np.random.default_rng(0).permutation(len(train))]
            classes = sorted({each["label"] for each in train})
            train = [one for name in classes for one in [s for s in order if s["label"] == name][: row.each]]
        found.append((train, test))
    return found


def trained(
    row: Row, data: Path, run: Path, train: list[Scene], test: list[Scene], **options: Any
) -> nextlook.Model:
    """A few test scenes are listed, so that training sets no others aside. A finished run is just opened."""
    files, boxes = {each["file"] for each in train}, None
    given = [{"file": each["file"], "label": each["label"], "split": "train"} for each in train]
    given += [
        {"file": each["file"], "label": each["label"], "split": "test"} for each in test[:: len(test) // 4]
    ]
    if row.boxes:
        rows = [
            each for each in read_rows(data / row.boxes, (data / row.table).parent) if each["file"] in files
        ]
        boxes = write_rows(run / "boxes.csv", rows)
    table = write_rows(run / "labels.csv", given)
    return nextlook.train(table, out=run / "model", boxes=boxes, resume=True, **options)


def measure(name: str, method: str, data: Path, out: Path, minutes: float, validates: bool) -> None:
    row, answers = ROWS[name], []
    scenes = read_rows(data / row.table, (data / row.table).parent)
    for number, (train, test) in enumerate(partitions(row, scenes, validates)):
        run = out / name / f"{method}-{number}"
        model = trained(row, data, run, train, test, method=method, minutes=minutes)
        for scene in test:
            trace = model.look(scene["file"], seed=0, stop_early=False)
            answers.append(
                {
                    "truth": model.classes.index(scene["label"]),
                    "probabilities": trace.probabilities[-1].tolist(),
                    "held": trace.held,
                    "pixels_read": float(trace.pixels_read[-1]),
                }
            )
    (out / name / f"{method}.json").write_text(json.dumps({"minutes": minutes, "answers": answers}))


def outcomes(answers: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray]:
    """Whether each answer is right, and its probability."""
    probabilities = np.array([each["probabilities"] for each in answers])
    is_right = probabilities.argmax(axis=1) == [-1 if each["held"] else each["truth"] for each in answers]
    return is_right, probabilities.max(axis=1)


def calibration_error(is_right: np.ndarray, sureness: np.ndarray) -> float:
    bins = np.minimum(sureness * BINS, BINS - 1).astype(int)
    return abs(np.bincount(bins, is_right - sureness)).sum() / len(bins)


def cell(answers: list[dict[str, Any]]) -> str:
    truth, probabilities = (np.array([each[key] for each in answers]) for key in ("truth", "probabilities"))
    auc = np.mean([roc_auc_score(truth == at, probabilities[:, at]) for at in np.unique(truth)])
    read = np.mean([each["pixels_read"] for each in answers])
    return f"{auc:.3f}; {outcomes(answers)[0].mean():.1%}; {read:.1%}"


def report(out: Path) -> None:
    print(
        "AUC; accuracy; pixels read\n\n| Row | Minutes | " + " | ".join(METHODS) + " |\n" + "|---" * 5 + "|"
    )
    pooled = []
    for name in ROWS:
        runs = {each.stem: json.loads(each.read_text()) for each in (out / name).glob("*.json")}
        cells = [cell(runs[method]["answers"]) if method in runs else "" for method in METHODS]
        minutes = ", ".join(f"{each:g}" for each in {run["minutes"] for run in runs.values()})
        print(f"| {name} | {minutes} | {' | '.join(cells)} |")
        pooled += [runs["zoom"]["answers"]] if "zoom" in runs else []
    if pooled:
        is_right, sureness = map(np.concatenate, zip(*map(outcomes, pooled), strict=True))
        held = sum(bool(each["held"]) for answers in pooled for each in answers)
        print(f"\nOf zoom's {len(is_right):,} answers, {held} were held.", end=" ")
        print(f"Their expected calibration error is {calibration_error(is_right, sureness):.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5, help="take 10 on a CPU without bfloat16")
    parser.add_argument("--validation", action="store_true", help="score every fourth training scene instead")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    given = parser.parse_args()
    for method in given.methods:
        for name in given.rows:
            if not (given.out / name / f"{method}.json").exists():
                measure(name, method, given.data, given.out, given.minutes, given.validation)
    report(given.out)


if __name__ == "__main__":
    main()
