"""The routes. Predictions, searches and live episodes have a thread each, so none holds up the others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, File, Form, HTTPException, Request, Response
from fastapi.middleware import Middleware
from fastapi.security import HTTPBearer
from pydantic import Field, PositiveInt

from nextlook.core.schema import Schema
from nextlook.errors import UsageError, listed
from nextlook.model.finds import Finds
from nextlook.model.model import Model, classifier_of
from nextlook.model.prediction import Prediction
from nextlook.serving import replies
from nextlook.serving.admission import Admission, Seats
from nextlook.serving.batching import Batcher
from nextlook.serving.forms import EpisodeForm, FindForm, PredictForm, ReadForm, SceneForm, SearchForm
from nextlook.serving.live import LiveEpisodes
from nextlook.serving.sources import name_of, source_of
from nextlook.web.access import Access
from nextlook.web.problems import Problem, as_json, without_folders
from nextlook.web.server import guarded_app


class Limits(Schema):
    """`serve` describes them."""

    max_upload: Annotated[float, Field(gt=0, le=1e9)]
    queue: PositiveInt
    batch_size: PositiveInt
    max_episodes: PositiveInt
    idle: Annotated[float, Field(gt=0)]


def app_of(model: Model, access: Access, limits: Limits, folder: Path | None) -> FastAPI:
    """`folder` is the one, resolved, whose scenes a request may name."""
    app = guarded_app(
        "nextlook", access, round(limits.max_upload * 1e6), [folder] if folder else [], redirect_slashes=False
    )
    seats = Seats(limits.queue)
    app.user_middleware.append(Middleware(Admission, seats))  # inside the guard, so strangers take no seat
    shared: dict[str, Any] = {
        "dependencies": [
            Depends(_check_form),
            *[Depends(HTTPBearer(auto_error=False))] * bool(access.token),
        ],
        "responses": {503: {"model": Problem, "description": "The queue is full"}},
    }
    app.include_router(_scene_routes(model, limits, folder), **shared)
    app.include_router(_live_routes(LiveEpisodes(model, limits.max_episodes, limits.idle)), **shared)
    facts = {name: getattr(model, name) for name in ("method", "classes", "findable", "calibrated")}

    @app.get("/health", response_model=replies.Health)
    async def health() -> Response:
        return as_json({"status": "ok", **facts, "requests": seats.taken})

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return as_json({"usage": "POST a form with `file` to /predict or /find. /openapi.json has the rest."})

    return app


def _scene_routes(model: Model, limits: Limits, folder: Path | None) -> APIRouter:
    router, searcher = APIRouter(), ThreadPoolExecutor(1)
    batcher = Batcher(classifier_of(model), limits.batch_size, ThreadPoolExecutor(1))

    def reply(form: SceneForm, answer: Prediction | Finds) -> Response:
        printed = answer.as_printed() | {"path": name_of(form)}
        if answer.error is None:
            return as_json(printed)
        return as_json(printed | {"error": without_folders(answer.error, [folder] if folder else [])}, 422)

    @router.post("/predict", response_model=replies.Prediction)
    async def predict(form: Annotated[PredictForm, File()]) -> Response:
        """Classify one scene."""
        answer = batcher.submit(partial(source_of, form, folder), form.seed, form.options)
        return reply(form, await asyncio.wrap_future(answer))

    @router.post("/find", response_model=replies.Finds)
    async def find(form: Annotated[FindForm, File()], request: Request) -> Response:
        """Find and count the objects in one scene. The search stops if the client hangs up."""
        how: dict[str, Any] = {"scan": form.scan, "max_reads": form.max_reads, "options": form.options}
        hang_up = asyncio.ensure_future(request.receive())  # all that can come after the body

        def check_wanted(*_: object) -> None:
            if hang_up.done():
                raise HTTPException(408, "The client hung up.")

        def search() -> Response:
            check_wanted()
            finds = model.find(source_of(form, folder), seed=form.seed, progress=check_wanted, **how)
            if form.file and not finds.bytes_fetched:  # it has no tiles, so all of it was read
                finds = finds.model_copy(update={"bytes_fetched": form.file.size})
            return reply(form, finds)

        try:
            return await asyncio.wrap_future(searcher.submit(search))
        finally:
            hang_up.cancel()

    return router


def _live_routes(episodes: LiveEpisodes) -> APIRouter:
    router, stepper = APIRouter(prefix="/episodes"), ThreadPoolExecutor(1)

    async def reply(step: Callable[..., object], *arguments: Any) -> Response:
        return as_json(await asyncio.wrap_future(stepper.submit(step, *arguments)))

    @router.post("", response_model=replies.Progress)
    async def start(form: Annotated[EpisodeForm, Form()]) -> Response:
        """Begin to classify a scene that the client reads box by box."""
        return await reply(episodes.start, form)

    @router.post("/find", response_model=replies.Progress)
    async def start_finding(form: Annotated[SearchForm, Form()]) -> Response:
        """Begin to search a scene that the client reads box by box."""
        return await reply(episodes.start, form)

    @router.put("/{id}/reads/{read}", response_model=replies.Progress)
    async def observe(id: str, read: int, form: Annotated[ReadForm, File()]) -> Response:
        """Hand over a read. Sending the latest one again changes nothing."""
        return await reply(episodes.take, id, read, form)

    @router.put("/{id}/failures/{read}", response_model=replies.Progress)
    async def fail(id: str, read: int) -> Response:
        """Report that a read gave nothing."""
        return await reply(episodes.take, id, read, None)

    @router.get("/{id}", response_model=replies.Progress)
    async def progress(id: str) -> Response:
        """Ask again what it wants. This restarts its idle time."""
        return await reply(episodes.progress, id)

    @router.delete("/{id}", status_code=204)
    async def drop(id: str) -> None:
        """Give up an episode."""
        await reply(episodes.drop, id)

    return router


async def _check_form(request: Request) -> None:
    """FastAPI would pass over these in silence, and so answer another question than was asked."""
    if request.scope["route"].body_field:  # which it has parsed by now
        if "json" in request.headers.get("content-type", ""):
            raise UsageError("Send a form, as `curl -F` does, and not JSON.")
        if len((await request.form()).getlist("file")) > 1:
            raise UsageError("Send one file in each request.")
    if request.query_params:
        raise UsageError(f"Send {listed(request.query_params)} in the form, and not in the address.")
