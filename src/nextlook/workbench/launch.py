"""`nextlook.studio`."""

import os
import webbrowser
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from nextlook.cache import key_of
from nextlook.data.readers import refuse_inside_data
from nextlook.errors import UsageError
from nextlook.files import claimed, save
from nextlook.progress import tell
from nextlook.recipe import Config, read_config
from nextlook.remote.urls import located
from nextlook.training.request import decoding_of, resolve
from nextlook.web.access import LOOPBACK, Access
from nextlook.web.server import Server
from nextlook.workbench import demo as drawn
from nextlook.workbench.app import app_for
from nextlook.workbench.desk import Desk
from nextlook.workbench.exporting import LABELS
from nextlook.workbench.library import Library, enrol, files_in
from nextlook.workbench.project import FILE, Project

Place = str | os.PathLike[str] | None


def studio(
    folder: Place = None,
    *,
    project: Place = None,
    demo: bool = False,
    port: int = 8765,
    host: str = LOOPBACK,
    token: str | None = None,
    allow_hosts: Iterable[str] = (),
    config: Config = None,
    backbone: str | None = None,
    browser: bool = True,
    export: Place = None,
) -> None:
    """Serve the page on which to label scenes, train and review, until Ctrl-C.

    Args:
        folder: The scenes, or one scene, by path or URL. Nothing is written there.
        project: The folder for the labels and the models. By default, each `folder` has its own among your
            application data.
        demo: In place of a folder, draw some scenes into runs/studio-demo.
        port: Or 0 for any free one.
        host, token, allow_hosts: To listen beyond this machine, which takes a token.
        config, backbone: As for `train`, in every round.
        browser: Open the page in the default browser.
        export: Serve nothing, but write the labels to this new file: `.json` for COCO, `.zip` for a GeoJSON
            file for each scene, or `.csv` for the scenes' own labels.

    >>> nextlook.studio("survey/", port=8000)  # doctest: +SKIP
    """
    if (folder is None) != demo:
        raise UsageError("Give a folder of scenes, or --demo, but not both.")
    scenes = (drawn.FOLDER / "scenes" if folder is None else located(folder)).absolute()
    home = Path(project) if project else drawn.FOLDER / "project" if demo else _usual_project(scenes)
    refuse_inside_data(home, scenes, "--project")
    options = (drawn.OPTIONS if demo else {}) | read_config(config, backbone=backbone)
    resolve({"method": "zoom"} | options)  # so that a mistake does not wait for the first round
    if export is not None:
        return _export(scenes, home, options, Path(export))
    server = Server(access := Access.of(host, token, allow_hosts), port)
    with opened(scenes, home, options, demo) as desk:
        tell(f"Labels and models are kept in {desk.project.folder}")
        tell(f"The studio is at {server.link}", "Ctrl-C closes it. Every edit is already saved.")
        if browser:
            webbrowser.open(server.link)
        with suppress(KeyboardInterrupt):  # which is the way to close it
            server.run(app_for(desk, access))


@contextmanager
def opened(scenes: Path, home: Path, options: dict[str, Any], demo: bool = False) -> Iterator[Desk]:
    """One studio at a time has a project, and its background process ends with it."""
    boxes = drawn.draw_scenes(scenes) if demo and not (scenes.exists() and (home / FILE).exists()) else {}
    files, is_new = files_in(scenes), not (home / FILE).exists()
    with ExitStack() as stack:
        stack.enter_context(claimed(home))
        enrol(project := stack.enter_context(closing(Project(home))), files)
        desk = Desk(scenes, files, project, options)
        stack.callback(desk.jobs.stop, note="The studio was closed before this round had finished.")
        if demo and is_new:
            drawn.label_some(project, desk.library, boxes)
        yield desk


def _usual_project(scenes: Path) -> Path:
    name = f"{scenes.resolve().name[:60]}-{key_of(str(scenes.resolve())) % 16**8:08x}"
    return platformdirs.user_data_path("nextlook") / "projects" / name


def _export(scenes: Path, home: Path, options: dict[str, Any], out: Path) -> None:
    """It only reads the project, so the studio may be running."""
    if out.suffix.lower() not in LABELS or out.exists():
        raise UsageError(f"Cannot write {out}. Give --export a new name that ends in {', '.join(LABELS)}.")
    refuse_inside_data(out, scenes, "--export")
    if not (home / FILE).exists():
        raise UsageError(f"There are no labels in {home}. Open the studio first, or give its --project.")
    with closing(Project(home)) as project:
        library = Library(project, files_in(scenes), decoding_of(options))
        save(out, LABELS[out.suffix.lower()](project, library))
