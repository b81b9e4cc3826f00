"""Cross-validates `zoom` on a small set with one rare class. DATA holds labels.csv and boxes.csv."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import nextlook


def write_fold(path: Path, files: list[Path], labels: list[str], is_test: np.ndarray) -> None:
    rows = zip(files, labels, np.where(is_test, "test", "train"), strict=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "label", "split"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="for each fold")
    parser.add_argument("--folds", type=int, default=5)
    given = parser.parse_args()
    with (given.data / "labels.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["label"], row["file"]))
    files, labels = [(given.data / row["file"]).resolve() for row in rows], [row["label"] for row in rows]
    rare, boxes = min(set(labels), key=labels.count), given.data / "boxes.csv"
    is_rare, areas = np.array(labels) == rare, []
    results: dict[str, list[nextlook.Evaluation]] = {"own": [], "random": [], "fixed": []}
    for fold in range(given.folds):
        is_test = np.arange(len(rows)) % given.folds == fold  # sorted by label, so each fold has its share
        with tempfile.TemporaryDirectory() as folder:
            write_fold(table := Path(folder, "labels.csv"), files, labels, is_test)
            model = nextlook.train(table, method="zoom", boxes=boxes, minutes=given.minutes, progress=False)
            for policy, found in results.items():
                found.append(nextlook.evaluate(model, table, boxes=boxes, policy=policy))
        traces = [model.look(files[index], seed=0, stop_early=False) for index in np.flatnonzero(is_test)]
        beliefs = [trace.probabilities[-1, model.classes.index(rare)] for trace in traces]
        areas.append(roc_auc_score(is_rare[is_test], beliefs))
        print(f"Fold {fold}: AUC {areas[-1]:.3f}", flush=True)
    print(f"Mean AUC {np.mean(areas):.3f}")
    index = model.classes.index(rare)
    for policy, found in results.items():
        counts = np.sum([each.confusion for each in found], axis=0)
        hits, alarms = counts[index, index], counts[:, index].sum()
        met, read = np.mean([(each.found, each.pixels_read[-1]) for each in found], axis=0)
        print(
            f"{policy}: {hits} of {counts[index].sum()} '{rare}' with {alarms - hits} false alarms, "
            f"accuracy {counts.trace() / counts.sum():.1%}, found {met:.1%}, pixels read {read:.1%}"
        )


if __name__ == "__main__":
    main()
