"""Everything that one running studio holds."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi import Path as InPath

from nextlook.errors import UsageError
from nextlook.training.request import decoding_of
from nextlook.web.problems import without_folders
from nextlook.workbench.census import Census
from nextlook.workbench.jobs import Jobs
from nextlook.workbench.library import Library
from nextlook.workbench.project import Project
from nextlook.workbench.proposals import Shelf
from nextlook.workbench.review import Queue
from nextlook.workbench.rounds import Round, trained_round


class Desk:
    def __init__(
        self, folder: Path, files: dict[str, Path], project: Project, options: dict[str, Any]
    ) -> None:
        self.folder, self.project = folder, project
        self.library, self.jobs = Library(project, files, decoding_of(options)), Jobs(project, files, options)
        self.shelf, self.queue = Shelf(project, {*self.library.entries}), Queue(project)
        self._census: tuple[int, Census] | None = None

    def told(self, message: str) -> str:
        return without_folders(message, [self.folder, self.project.folder])

    def tally(self, *columns: str) -> Counter[tuple[Any, ...]]:
        """The marks of the scenes that are there, counted by those columns."""
        names, counts = ", ".join(columns), Counter[tuple[Any, ...]]()
        for scene, count, *key in self.project.rows(
            f"SELECT scene, count(*), {names} FROM marks GROUP BY scene, {names}"
        ):
            counts[*key] += count * (scene in self.library.entries)
        return counts

    def census(self, trained: Round) -> Census:
        if not trained.findable:
            raise UsageError("This model labels whole scenes, so it has no objects to count.")
        if len(proposed := self.shelf.of(trained)) < len(self.library.entries):
            raise UsageError("The counts come once the model has searched every scene.")
        if not (kept := self._census) or kept[0] != trained.id:
            self._census = kept = trained.id, Census(proposed, sorted(trained.findable), trained.id)
        return kept[1]

    def commands(self, trained: Round | None) -> dict[str, str]:
        """For each export, the command that gives the same."""
        folder, studio = str(self.folder), ["studio", str(self.folder), "--project", str(self.project.folder)]
        words = {
            name: ["nextlook", *studio, "--export", name]
            for name in ("labels.json", "labels.zip", "labels.csv")
        }
        if trained:
            model = str(self.project.model_folder(trained.id))
            size = self.library.decoding.pixel_size
            given = [model, folder, *(["--pixel-size", str(size)] if size else [])]
            words["model.zip"] = ["cp", "-r", model, "model"]
            if trained.goal == "labels":
                words["answers.csv"] = ["nextlook", "predict", *given, "--csv", "answers.csv"]
            else:
                words["finds.csv"] = ["nextlook", "find", *given, "--csv", "finds.csv"]
                words["finds.zip"] = ["nextlook", "find", *given, "--geojson", "finds"]
        return {name: shlex.join(each) for name, each in words.items()}


async def _desk(request: Request) -> Desk:
    return request.app.state.desk


Number = Annotated[int, InPath(ge=1, lt=2**31)]
TheDesk = Annotated[Desk, Depends(_desk)]


def _trained(desk: TheDesk, number: Number) -> Round:
    return trained_round(desk.project, number)


Trained = Annotated[Round, Depends(_trained)]
