"""Errors as answers, which name the cause and none of the server's folders."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from nextlook.errors import NextlookError, UsageError, listed

_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:)?(?:[/\\][^/\\\s'"]+)+[/\\]""")


class Problem(BaseModel):
    """Why a request was refused."""

    error: str


def as_json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, as the commands print it, so that a name which is not valid Unicode is no obstacle."""
    return Response(json.dumps(content), status, headers, "application/json")


def problem(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return as_json({"error": cause}, status, headers)


def without_folders(message: str, private: Iterable[Path] = ()) -> str:
    """A path below a private folder becomes relative to it, and any other absolute one becomes its last name.

    >>> without_folders("/my data/a/1.tif is not /tmp/x/2.tif", [Path("/my data")])
    'a/1.tif is not 2.tif'
    """
    folders = {each for folder in private for each in (folder.absolute(), folder.resolve()) if each.name}
    for folder in sorted(folders, key=lambda each: -len(each.parts)):
        message = re.sub(rf"{re.escape(str(folder))}[/\\]", "", message).replace(str(folder), folder.name)
    return _FOLDERS.sub("", message)


def answer_errors(app: FastAPI, private: Iterable[Path]) -> None:
    folders = [*private, Path.home()]

    @app.exception_handler(NextlookError)
    async def ours(_: Request, error: NextlookError) -> Response:
        return problem(422 if isinstance(error, UsageError) else 500, without_folders(str(error), folders))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults = [
            f"{'.'.join(map(str, each['loc'][1:] or each['loc']))}: {each['msg']}" for each in error.errors()
        ]
        return problem(422, f"{listed(faults)}.")

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def unforeseen(*_: object) -> Response:  # Starlette then raises it again, and uvicorn logs it
        return problem(500, "The server failed. Its terminal has the details.")
