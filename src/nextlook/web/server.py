"""A guarded app, and the server that runs it."""

import errno
import os
import socket
import threading
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI

from nextlook.errors import UsageError
from nextlook.web.access import Access
from nextlook.web.guard import Guard
from nextlook.web.problems import Problem, answer_errors

_SECONDS_TO_FINISH = 30  # for the requests in hand, once it is told to stop


def guarded_app(
    title: str, access: Access, max_bytes: int, private: Iterable[Path] = (), **more: Any
) -> FastAPI:
    """An app without routes. Its errors never name the `private` folders, and `more` is for `FastAPI`."""
    app = FastAPI(
        title=title,
        version=version("nextlook"),
        docs_url=None,  # both pages load their scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": Problem, "description": "Refused"}},
        **more,
    )
    app.add_middleware(Guard, access=access, max_bytes=max_bytes)
    answer_errors(app, private)
    return app


class Server:
    """Holds its port from the start. `run` serves until Ctrl-C, and `start` serves from another thread.

    Attributes:
        url: Where it listens, such as http://127.0.0.1:8000. Port 0 becomes a free one.
        token: What requests must show, if anything.
    """

    def __init__(self, access: Access, port: int) -> None:
        self._socket = _listening(access.host, port)
        address, port = self._socket.getsockname()[:2]
        host = socket.gethostname() if address in ("0.0.0.0", "::") else access.host
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.token = access.token

    @property
    def link(self) -> str:
        """For a browser, which keeps the token as a cookie."""
        return f"{self.url}/?token={quote(self.token, safe='')}" if self.token else f"{self.url}/"

    def run(self, app: FastAPI) -> None:
        with self._socket:
            self._uvicorn_for(app).run([self._socket])

    def start(self, app: FastAPI) -> Self:
        """Serve from another thread, until `stop` or the end of a `with`."""
        self._uvicorn = self._uvicorn_for(app)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._socket],), daemon=True)
        self._thread.start()
        return self

    def stop(self) -> None:
        """Answer the requests in hand, and free the port."""
        self._uvicorn.should_exit = True
        self._thread.join()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @staticmethod
    def _uvicorn_for(app: FastAPI) -> uvicorn.Server:
        # Without a log of requests, which would hold the token of a link.
        quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "server_header": False}
        return uvicorn.Server(
            uvicorn.Config(app, ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH, **quiet)
        )


def _listening(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError(f"'port' must be from 0 to 65535, not {port}.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is in use. Stop what uses it, or give another --port.") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for its headers' receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
