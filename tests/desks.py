"""A tiny studio: scenes of coloured squares, and a saved model in place of a first round."""

import shutil
from contextlib import contextmanager

from fastapi.testclient import TestClient
from PIL import Image

from nextlook.web.access import Access
from nextlook.workbench.app import app_for
from nextlook.workbench.editing import class_for
from nextlook.workbench.launch import opened
from nextlook.workbench.rounds import Round, record, rounds_of
from nextlook.workbench.worker import Order, Work

from toys import SAVED, ground

HOSTILE = "<img src=x onerror=alert(1)>"
NAMES = [*(f"{number}.png" for number in range(7)), f"{HOSTILE}.png"]
TRUTH = {name: ground(256, 4, number)[1] for number, name in enumerate(NAMES)}
OPTIONS = {"backbone": "none", "width": 4, "places": 2, "batch_size": 4, "glimpse": 32, "epochs": 1}


def write_squares(folder):
    folder.mkdir()
    for number, name in enumerate(NAMES):
        Image.fromarray(ground(256, 4, number)[0]).save(folder / name)
    return folder


def work(desk, **facts):
    """A round, in this process."""
    number = len(rounds_of(desk.project)) + 1
    plain = {"id": number, "began": "2026-01-01T00:00:00+00:00", "goal": "objects", "minutes": 1}
    record(desk.project, Round(**plain | facts))
    files = {each.name: each.source for each in desk.library.entries.values()}
    Work(Order(desk.project.folder, files, OPTIONS, number)).run()
    return rounds_of(desk.project)[number]


def add_saved_model(desk):
    shutil.copytree(SAVED / "finder-v2", desk.project.model_folder(len(rounds_of(desk.project)) + 1))
    return work(
        desk, state="searching", classes={name: class_for(desk.project, name) for name in ("blue", "red")}
    )


class Api:
    """Scenes go by their names."""

    def __init__(self, desk):
        self.desk, self.app = desk, app_for(desk, Access())
        self.client = TestClient(self.app, "http://127.0.0.1")
        self.ids = {each.name: number for number, each in desk.library.entries.items()}
        held = [name for name in self.ids if any(mark["kind"] == "held" for mark in self.marks(name))]
        self.held, self.free = held, [name for name in self.ids if name not in held]

    def get(self, path, status=200):
        answer = self.client.get(f"/api/{path}")
        assert answer.status_code == status, answer.text
        return answer.json() if "json" in answer.headers["content-type"] else answer.content

    def post(self, path, content=None, status=200, **more):
        answer = self.client.post(f"/api/{path}", json=content, **more)
        assert answer.status_code == status, answer.text
        return answer.json()

    def marks(self, name, kind=None):
        found = (mark.model_dump(mode="json") for mark in self.desk.project.marks(self.ids[name]))
        return [mark for mark in found if kind in (None, mark["kind"])]

    def add(self, name, kind, box=None, label=None, status=200):
        mark = {"scene": self.ids[name], "kind": kind, "box": box}
        mark["label"] = label and class_for(self.desk.project, label)
        answer = self.post("edits", {"changes": [{"after": mark}]}, status)
        return self.marks(name)[-1] if status == 200 else answer["error"]

    def box_all(self, name):
        for box, label in TRUTH[name]:
            self.add(name, "object", box, label)
        self.add(name, "done")


@contextmanager
def studio_on(scenes, project):
    with opened(scenes, project, OPTIONS) as desk:
        yield Api(desk)
