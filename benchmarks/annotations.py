"""Whether boxes load in time and memory that grow linearly. The figures are ratios within one run.

python benchmarks/annotations.py   # Linux
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from harness import in_a_fresh_process, peak_bytes
from PIL import Image

from nextlook.data.columns import Labelling
from nextlook.data.readers import read_data

SIDE, EACH = 64, 500  # of an image, and its boxes


def write(root: Path, count: int) -> dict[str, Path]:
    """That many boxes, in each format."""
    names = [f"{at:06}" for at in range(count // EACH)]
    corners = np.random.default_rng(0).integers(0, SIDE - 8, (len(names), EACH, 2)).tolist()
    rows = [(at, x, y) for at, some in enumerate(corners) for x, y in some]
    for folder in ("images", "yolo"):
        (root / folder).mkdir(parents=True)
    for name, some in zip(names, corners, strict=True):
        Image.new("L", (SIDE, SIDE)).save(root / "images" / f"{name}.png")
        lines = (f"0 {(x + 4) / SIDE} {(y + 4) / SIDE} {8 / SIDE} {8 / SIDE}\n" for x, y in some)
        (root / "yolo" / f"{name}.txt").write_text("".join(lines))
    lines = (f"{names[at]}.png,a,{x},{y},{x + 8},{y + 8}\n" for at, x, y in rows)
    (root / "boxes.csv").write_text("file,label,xmin,ymin,xmax,ymax\n" + "".join(lines))
    coco = {
        "images": [{"id": at, "file_name": f"{name}.png"} for at, name in enumerate(names)],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": at, "category_id": 1, "bbox": [x, y, 8, 8]} for at, x, y in rows],
    }
    (root / "coco.json").write_text(json.dumps(coco))
    return {"COCO": root / "coco.json", "YOLO": root / "yolo", "table": root / "boxes.csv"}


def load(boxes: Path, count: int) -> tuple[float, float]:
    """The processor's seconds, and the bytes by which the peak rose."""
    before, start = peak_bytes(), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        splits = read_data(boxes.parent / "images", labelling=Labelling(boxes))
    assert sum(len(each.boxes) for each in splits["all"]) == count
    return time.process_time() - start, peak_bytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", type=int, default=1_000_000)
    counts = (most := parser.parse_args().boxes) // 4, most
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEXTLOOK_CACHE"] = str(Path(folder, "cache"))
        exports = [write(Path(folder, str(count)), count) for count in counts]
        print(f"From {counts[0]:,} boxes to {counts[1]:,}, for which linear growth is 4.0×:")
        for name in exports[0]:
            few, many = (
                in_a_fresh_process(load, own[name], n)[0] for own, n in zip(exports, counts, strict=True)
            )
            print(
                f"{name}: {many[0] / few[0]:.1f}× the time, and {many[1] / few[1]:.1f}× the memory "
                f"({many[0]:.0f} s, {many[1] / 1e6:,.0f} MB)"
            )


if __name__ == "__main__":
    main()
