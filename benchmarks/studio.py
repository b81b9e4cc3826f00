"""The studio's targets, through its API: what a scripted labeller achieves, and how long the page waits.

    python benchmarks/studio.py nwpu --out DIR

DATA is laid out as docs/results.md says, with DATA-boxes.csv beside it. The studio sees only the training
scenes. The labeller draws one true box in each of ten scenes, trains, and then twice gives 75 verdicts from
the true boxes and trains again. It does so for the queue's own order and for a random one, from the same
first round.
"""

import argparse
import json
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import httpx2
import numpy as np
from mosaics import write_sparse
from playwright.sync_api import sync_playwright

import nextlook
from nextlook.analysis.estimates import auc
from nextlook.data.columns import Labelling
from nextlook.data.dataset import Example
from nextlook.data.readers import read_data
from nextlook.web.access import Access
from nextlook.web.server import Server
from nextlook.workbench.app import app_for
from nextlook.workbench.census import Census
from nextlook.workbench.launch import opened
from nextlook.workbench.marks import Mark, centred_in

BOXES, VERDICTS, ROUNDS = 10, 150, 2
SQUARES, DRAWS = (30, 120), 100
GIGAPIXEL_SIDE = 32_768

_SHOWN = ".viewer:has(.leaflet-tile):not(:has(.leaflet-tile:not(.leaflet-tile-loaded)))"


@contextmanager
def studio(scenes: Path, project: Path) -> Iterator[httpx2.Client]:
    with (
        opened(scenes.absolute(), project, {}) as desk,
        Server(access := Access(), 0).start(app_for(desk, access)) as server,
        httpx2.Client(base_url=server.url, timeout=120, trust_env=False) as client,
    ):
        yield client


def ask(client: httpx2.Client, path: str, content: Any = None) -> Any:
    answer = client.get(f"/api/{path}") if content is None else client.post(f"/api/{path}", json=content)
    assert answer.is_success, answer.text
    return answer.json()


def train(client: httpx2.Client, minutes: float, after: int | None, searches: bool = True) -> None:
    number = ask(client, "rounds", {"minutes": minutes, "after": after})["id"]
    while (last := ask(client, "state")["rounds"][-1])["state"] in ("training", "searching"):
        if last["state"] == "searching" and not searches:
            ask(client, f"rounds/{number}/cancel", {})
        time.sleep(2)
    assert last["state"] == "ready", last["notes"]


def draw_boxes(client: httpx2.Client, truth: dict[str, Example], seed: int) -> None:
    draws, changes = random.Random(seed), []
    scenes = [each for each in ask(client, "scenes") if truth[each["name"]].boxes and not each["whole"]]
    for scene in draws.sample(scenes, BOXES):
        box, name = draws.choice(truth[scene["name"]].boxes)
        label = ask(client, "classes", {"name": name})["id"]
        changes.append({"after": {"scene": scene["id"], "kind": "object", "box": box, "label": label}})
    ask(client, "edits", {"changes": changes})


def review(
    client: httpx2.Client, truth: dict[str, Example], number: int, order: str
) -> tuple[int, list[float]]:
    """The finds that it accepted, and the seconds from each verdict until the next crop had come."""
    names, accepted, waits = {each["id"]: each["name"] for each in ask(client, "scenes")}, 0, []
    items = ask(client, f"rounds/{number}/queue?order={order}")["items"]
    while items and len(waits) < VERDICTS // ROUNDS:
        (top, left, height, width), scene = items[0]["box"], items[0]["scene"]
        is_real = any(
            0 <= top + height / 2 - box.top <= box.height and 0 <= left + width / 2 - box.left <= box.width
            for box, _ in truth[names[scene]].boxes
        )
        verdict = {"scene": scene, "index": items[0]["index"], "verdict": "accept" if is_real else "reject"}
        began, accepted = time.perf_counter(), accepted + is_real
        if items := ask(client, f"rounds/{number}/verdicts?order={order}", verdict)["items"]:
            view = {"box": ",".join(map(str, items[0]["view"]))}
            client.get(f"/api/scenes/{items[0]['scene']}/crop", params=view).raise_for_status()
        waits.append(time.perf_counter() - began)
    return accepted, waits


def later_rounds(
    out: Path, truth: dict[str, Example], order: str, minutes: float
) -> tuple[Path, dict[str, Any]]:
    """In a copy of the project after its first round."""
    accepted, waits = 0, []
    with studio(out / "scenes", project := shutil.copytree(out / "first", out / order)) as client:
        for number in range(1, 1 + ROUNDS):
            own, seconds = review(client, truth, number, order)
            accepted, waits = accepted + own, waits + seconds
            train(client, minutes, number, searches=number < ROUNDS)
    row = {"order": order, "verdicts": len(waits), "accepted": accepted}
    return project, row | {"next_crop_seconds": median(waits), "slowest_tenth": quantiles(waits, n=10)[-1]}


def scored(folder: Path, scenes: list[Example]) -> dict[str, Any]:
    """The AUC of `predict`, for whether a scene holds any object. A scene that is held ranks last."""
    model, labels = nextlook.load(folder), np.array([int(bool(each.boxes)) for each in scenes])
    chances = np.array([max(model.predict(each.source).probabilities, default=0) for each in scenes])
    figure = auc(np.c_[1 - chances, chances], labels, np.arange(len(scenes)), only=1)
    return {"auc": figure.value, "interval": figure.interval}


def count_intervals(out: Path, truth: dict[str, Example]) -> dict[str, Any]:
    """For the first round: after so many random squares, the median interval, and how often it is right."""
    with opened((out / "scenes").absolute(), out / "first", {}) as desk:
        proposed, entries = desk.shelf.of(desk.jobs.rounds()[1]), desk.library.entries
    boxes = {
        at: np.reshape([box for box, _ in truth[each.name].boxes], (-1, 4)) for at, each in entries.items()
    }
    total, ends = sum(map(len, boxes.values())), {squares: [] for squares in SQUARES}
    for seed in range(DRAWS):
        census, marks = Census(proposed, [1], seed), []
        for scene, box in census.in_order(max(SQUARES)):
            count = int(centred_in(boxes[scene], np.array([box])).sum())
            marks.append(Mark(scene=scene, kind="counted", box=box, label=1, count=count))
        for squares, rows in ends.items():
            true = census.summary(marks[:squares])["classes"][0]["true"]
            rows.append((true["low"], true["high"], true["low"] <= total <= true["high"]))
    shown = {key: [*np.median(rows, axis=0)[:2], np.mean(rows, axis=0)[2]] for key, rows in ends.items()}
    return {"true_count": total, "low_high_coverage": shown}


def first_view(examples: list[Example], out: Path) -> float:
    """The seconds from opening the page until a new server's tiles of a gigapixel scene are all shown."""
    write_sparse(
        mosaic := out / "gigapixel.tif", [(each.source, []) for each in examples[:64]], GIGAPIXEL_SIDE
    )
    with studio(mosaic, out / "gigapixel") as client, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
        page.set_viewport_size({"width": 1440, "height": 900})
        page.wait_for_timeout(3_000)  # for the browser's own start
        page.goto(str(client.base_url))
        shown = f"() => document.querySelector('{_SHOWN}') && performance.now()"
        return page.wait_for_function(shown, polling=20).json_value() / 1_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument(
        "--minutes",
        type=float,
        default=2,
        help="of each round, but half for the first; 0 measures only the first view",
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the ten boxes")
    parser.add_argument("--validation", action="store_true", help="score every fourth training scene")
    given = parser.parse_args()
    splits = read_data(given.data, labelling=Labelling(f"{given.data}-boxes.csv"))
    pool, unseen = splits["train"], splits["test"]
    if given.validation:
        pool, unseen = [each for at, each in enumerate(pool) if at % 4], pool[::4]
    (scenes := given.out / "scenes").mkdir(parents=True)
    if not given.minutes:
        return print(json.dumps({"first_view_seconds": first_view(pool, given.out)}))
    truth = {each.source.name: each for each in pool}
    for name, each in truth.items():
        (scenes / name).symlink_to(each.source.absolute())
    with studio(scenes, given.out / "first") as client:
        draw_boxes(client, truth, given.seed)
        train(client, given.minutes / 2, None)
    print(json.dumps({"verdicts": 0, **scored(given.out / "first/models/round-1", unseen)}), flush=True)
    print(json.dumps(count_intervals(given.out, truth)), flush=True)
    for order in ("useful", "random"):
        project, row = later_rounds(given.out, truth, order, given.minutes)
        print(json.dumps(row | scored(project / f"models/round-{1 + ROUNDS}", unseen)), flush=True)
    print(json.dumps({"first_view_seconds": first_view(pool, given.out)}))


if __name__ == "__main__":
    main()
