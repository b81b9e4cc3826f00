"""The studio's server: its page and its API."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from nextlook.plots.tiles import VIEWER, leaflet_folder
from nextlook.web.access import Access
from nextlook.web.problems import problem
from nextlook.web.server import guarded_app
from nextlook.workbench import round_routes, scene_routes
from nextlook.workbench.desk import Desk
from nextlook.workbench.project import ConflictError, MissingError

MAX_UPLOAD = 500_000_000  # bytes

_PAGE = Path(__file__).with_name("page")
_TYPES = {".js": "text/javascript", ".css": "text/css"}  # which Windows' registry may have otherwise


class _Assets(StaticFiles):
    def file_response(self, full_path: Any, *others: Any, **more: Any) -> Response:
        response = super().file_response(full_path, *others, **more)
        response.headers["cache-control"] = "no-cache"  # so that an upgrade shows at once
        if kind := _TYPES.get(Path(full_path).suffix):
            response.headers["content-type"] = f"{kind}; charset=utf-8"
        return response


def app_for(desk: Desk, access: Access) -> FastAPI:
    app = guarded_app("nextlook studio", access, MAX_UPLOAD, private=[desk.folder, desk.project.folder])
    app.state.desk = desk
    app.include_router(scene_routes.router)
    app.include_router(round_routes.router)

    @app.exception_handler(ConflictError)
    @app.exception_handler(MissingError)
    async def refused(_: Request, error: Exception) -> Response:
        return problem(409 if isinstance(error, ConflictError) else 404, str(error))

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return Response((_PAGE / "index.html").read_bytes(), 200, {"cache-control": "no-cache"}, "text/html")

    for name, folder in (("page", _PAGE), ("viewer", VIEWER), ("leaflet", leaflet_folder())):
        app.mount(f"/{name}", _Assets(directory=folder))
    return app
