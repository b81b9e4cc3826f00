"""Does an export agree with PyTorch, and how fast is it on one image at a time?"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path

import nextlook
from nextlook.analysis.cases import select
from nextlook.data.readers import read_data
from nextlook.model.model import classifier_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=1000)
    given = parser.parse_args()
    model = nextlook.load(given.model)
    cases = list(
        select(classifier_of(model), read_data(given.data), None, given.images, 0).cases(classifier_of(model))
    )
    with tempfile.TemporaryDirectory() as folder:
        nextlook.export(model, folder)
        runner = runpy.run_path(str(Path(folder, "runner.py")))["Runner"](folder)
    began = time.perf_counter()
    results = [runner.look(case.scene, case.seed) for case in cases]
    between = time.perf_counter()
    traces = [model.look(case.scene, seed=case.seed) for case in cases]
    exported, own = len(cases) / (between - began), len(cases) / (time.perf_counter() - between)
    same = sum(
        (result["boxes"], result["label"]) == (trace.boxes, trace.label)
        for result, trace in zip(results, traces, strict=True)
    )
    print(f"The same boxes and label on {same:,} of {len(cases):,} images")
    print(f"Glimpses an image: {sum(trace.steps for trace in traces) / len(cases):.2f}")
    print(f"Images a second: {exported:,.0f} exported, {own:,.0f} by `look`, which is {exported / own:.1f}×")


if __name__ == "__main__":
    main()
