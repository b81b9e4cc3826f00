"""`find` on real scenes and mosaics, beside `--scan`, with one set of defaults.

docs/results.md says how to lay the data out. Finished trainings and rows stay in --out, so the command can
be stopped and run again. Precision and recall are matched by centre.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mosaics import Boxed, Scene, write_mosaic, write_sparse
from real_data import Row, partitions, read_rows, trained, write_rows
from sklearn.metrics import roc_auc_score

import nextlook
from nextlook import Box, Finds, Model
from nextlook.analysis.detection import Matched, detection_of
from nextlook.core.calibration import Miscounts
from nextlook.methods.zoom.networks import Detector
from nextlook.portable.true_counts import fit_miscounts, true_count
from nextlook.scenes.images import open_scene

DRAWS = 200
MOSAIC_SIDE, SPARSE_SIDE, SPARSE_SCENES, BOXED = 12_032, 100_000, 40, 15
TABLES = {
    "aircraft": Row("aircraft/labels.csv", "aircraft-boxes.csv"),
    "nwpu-all": Row("nwpu-all.csv", "nwpu-all-boxes.csv"),
    "nwpu-boxes": Row("nwpu/labels.csv", "nwpu-boxes.csv"),
}

Figures = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    data: Path
    out: Path
    minutes: float
    validates: bool

    def split(self, name: str) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
        table = self.data / TABLES[name].table
        rows = [{"label": each.get("labels", "")} | each for each in read_rows(table, table.parent)]
        return partitions(TABLES[name], rows, self.validates)[0]

    def model(self, name: str) -> Model:
        run = self.out / name / "zoom-0"
        return trained(TABLES[name], self.data, run, *self.split(name), method="zoom", minutes=self.minutes)

    def scenes(self, name: str, is_test: bool = True) -> list[Scene]:
        row, boxes = TABLES[name], defaultdict[str, Boxed](list)
        for each in read_rows(self.data / str(row.boxes), (self.data / row.table).parent):
            top, left, bottom, right = (round(float(each[key])) for key in ("ymin", "xmin", "ymax", "xmax"))
            boxes[each["file"]].append((Box(top, left, bottom - top, right - left), each["label"]))
        return [(Path(each["file"]), boxes[each["file"]]) for each in self.split(name)[is_test]]

    def mosaic(
        self, name: str, scenes: Sequence[Scene], write: Any = write_mosaic, side: int = MOSAIC_SIDE
    ) -> Scene:
        path, record = self.out / f"{name}.tif", self.out / f"{name}.boxes"
        if not record.exists():
            record.write_text(json.dumps(write(path, scenes, side)))
        return path, [(Box(*box), label) for box, label in json.loads(record.read_text())]


@contextmanager
def remembering() -> Iterator[None]:
    """Inside, a network is run once on the same pixels, which makes further draws cheap."""
    known, objects = dict[int, torch.Tensor](), Detector.objects

    def remembered(network: Detector, pixels: torch.Tensor) -> torch.Tensor:
        keys = [hash(each.numpy().tobytes()) for each in pixels]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[at] for at in new), objects(network, pixels[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    with patch.object(Detector, "objects", remembered):
        yield


def scored(finds: Sequence[Finds], truths: Sequence[Boxed]) -> Figures:
    found = detection_of(list(map(Matched.of, finds, truths)))
    names = "ap50", "centre_ap", "precision", "recall", "objects", "found", "pixels_read", "calibration_error"
    return {name: getattr(found, name) for name in names}


def beside_scan(model: Model, scenes: Sequence[Scene], draws: int = DRAWS) -> Figures:
    """The intervals are drawn for each class that a scene or a scan of it has, over scenes and seeds."""
    finds, scans, bounds, seconds = [], [], defaultdict(list), np.zeros(2)
    seeds = list(islice(product(range(1, draws + 1), range(len(scenes))), draws))
    for number, (path, truths) in enumerate(scenes):
        image = path if path.suffix == ".tif" else open_scene(path).read()
        for results, scan in ((finds, False), (scans, True)):
            began = time.process_time()
            results.append(model.find(image, scan=scan))
            seconds[int(scan)] += time.process_time() - began
        names = {name for _, name in truths} | {each.label for each in scans[-1].objects} or {*model.findable}
        caps = {"free": None, "halved": max(8, len(finds[-1].reads) // 2)}
        with remembering():
            for (kind, cap), seed in product(caps.items(), [seed for seed, at in seeds if at == number]):
                counts = model.find(image, seed=seed, max_reads=cap).counts
                bounds[kind] += [(counts[n].low, scans[-1].counts[n].found, counts[n].high) for n in names]
    truths, by_scan = (
        [boxes for _, boxes in scenes],
        [[(o.box, o.label) for o in each.objects] for each in scans],
    )
    return {
        "find": scored(finds, truths),
        "scan": scored(scans, truths),
        "share_of_scans_objects": scored(finds, by_scan)["recall"],
        "times_as_fast_as_scan": seconds[1] / seconds[0],
        **{f"scan_interval_{kind}": coverage(each) for kind, each in bounds.items()},
        **(true_intervals(finds, scans, truths) if len(scenes) > 1 else {}),
    }


def true_intervals(finds: list[Finds], scans: list[Finds], truths: list[Boxed]) -> Figures:
    """Each draw calibrates one class on half the scenes, and counts in one other scene and in all."""
    matched, areas = list(map(Matched.of, scans, truths)), np.array([each.megapixels for each in scans])
    random, names, bounds = np.random.default_rng(0), list(scans[0].counts), defaultdict(list)
    for draw in count():
        name, (fitting, others) = names[draw % len(names)], np.array_split(random.permutation(len(scans)), 2)
        tallies = np.array([each.tally(name) for each in matched])  # hits, false finds and misses
        if tallies[fitting, 0].sum() >= 5 and tallies[others, ::2].any():
            fitted, true = (
                Miscounts.parse(fit_miscounts(tallies[fitting], areas[fitting])),
                tallies[:, ::2].sum(axis=1),
            )
            one, total = random.choice(others[true[others] > 0]), int(tallies[others, :2].sum())
            own = finds[one].counts[name]
            _, low, high = true_count(fitted, own.estimate, own.low, own.high, areas[one])
            bounds["true_interval_one_scene"].append((low, true[one], high))
            _, low, high = true_count(fitted, total, total, total, areas[others].sum())
            bounds["true_interval_half_the_scenes"].append((low, true[others].sum(), high))
        if len(bounds["true_interval_one_scene"]) == DRAWS or draw > 10 * DRAWS:
            break
    return {kind: coverage(each) for kind, each in bounds.items() if each}


def coverage(bounds: list[tuple[int, int, int]]) -> Figures:
    low, true, high = np.transpose(bounds)
    held = ((low <= true) & (true <= high)).mean()
    return {
        "intervals": len(low),
        "coverage": held,
        "mean_width": (high - low).mean(),
        "mean_count": true.mean(),
    }


def aircraft(bench: Bench) -> Figures:
    return beside_scan(bench.model("aircraft"), bench.scenes("aircraft"))


def nwpu_all(bench: Bench) -> Figures:
    model, scenes = bench.model("nwpu-all"), bench.scenes("nwpu-all")
    traces = [model.look(path, seed=0, stop_early=False) for path, _ in scenes]
    flags = [[any(label == name for _, label in boxes) for name in model.classes] for _, boxes in scenes]
    auc = roc_auc_score(flags, [each.probabilities[-1] for each in traces])
    labels = {"auc": auc, "pixels_read": np.mean([each.pixels_read[-1] for each in traces])}
    return {"labels": labels} | beside_scan(model, scenes)


def mosaic(bench: Bench) -> Figures:
    model, scenes = bench.model("nwpu-boxes"), bench.scenes("nwpu-boxes")
    empty = model.find(bench.mosaic("empty", [scene for scene in scenes if not scene[1]])[0])
    figures = beside_scan(model, [bench.mosaic("courts", scenes)], DRAWS // 20)
    return figures | {"empty": {"found": len(empty.objects), "pixels_read": empty.pixels_read}}


def one_mosaic(bench: Bench) -> Figures:
    path, boxes = bench.mosaic("training", bench.scenes("nwpu-boxes", is_test=False))
    chosen = [boxes[at] for at in np.random.default_rng(0).choice(len(boxes), BOXED, replace=False)]
    rows = [
        {"file": path.name, "label": label, "xmin": x, "ymin": y, "xmax": x + width, "ymax": y + height}
        for (y, x, height, width), label in chosen
    ]
    table = write_rows(bench.out / "one-mosaic" / "boxes.csv", rows)
    model = nextlook.train(path, out=table.parent / "model", boxes=table, minutes=bench.minutes, resume=True)
    return {"unboxed": len(boxes) - BOXED} | beside_scan(
        model, [bench.mosaic("courts", bench.scenes("nwpu-boxes"))], 0
    )


def sparse(bench: Bench) -> Figures:
    """The whole command, in a process of its own."""
    bench.model("nwpu-boxes")
    path, boxes = bench.mosaic(
        "sparse", bench.scenes("nwpu-boxes")[-SPARSE_SCENES:], write_sparse, SPARSE_SIDE
    )
    began, folder = time.monotonic(), bench.out / "nwpu-boxes" / "zoom-0" / "model"
    # Its own high-water mark, since `getrusage` would count this process's too.
    program = "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read())); "
    program += "runpy.run_module('nextlook', run_name='__main__')"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "find", folder, path, "--json"], text=True
    )
    answer, peak = json.loads(printed.splitlines()[0]), int(printed.split("VmHWM:")[1].split()[0])
    figures = {key: answer[key] for key in ("counts", "pixels_read", "bytes_fetched")}
    return figures | {"objects": len(boxes), "seconds": time.monotonic() - began, "megabytes": peak / 1e3}


ROWS: dict[str, Callable[[Bench], Figures]] = {
    each.__name__.replace("_", "-"): each for each in (aircraft, nwpu_all, mosaic, one_mosaic, sparse)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--validation", action="store_true", help="score every fourth training scene instead")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.rows:
        if not (record := given.out / f"{name}.json").exists():
            figures = ROWS[name](Bench(given.data, given.out, given.minutes, given.validation))
            record.write_text(json.dumps(figures, default=float))
        print(name, *(f"  {key}: {value}" for key, value in json.loads(record.read_text()).items()), sep="\n")


if __name__ == "__main__":
    main()
