"""`nextlook.serve`."""

import os
from collections.abc import Iterable
from pathlib import Path

from nextlook.errors import UsageError
from nextlook.model.model import Model, load
from nextlook.progress import tell
from nextlook.serving.app import Limits, app_of
from nextlook.web.access import LOOPBACK, Access
from nextlook.web.server import Server


def serve(
    model: Model | str | os.PathLike[str],
    *,
    port: int = 8000,
    host: str = LOOPBACK,
    token: str | None = None,
    allow_hosts: Iterable[str] = (),
    scenes: str | os.PathLike[str] | None = None,
    max_upload: float = 256,
    queue: int = 64,
    batch_size: int = 32,
    max_episodes: int = 64,
    idle: float = 300,
    wait: bool = True,
) -> Server:
    """Answer `/predict`, `/find` and live episodes over HTTP, until Ctrl-C.

    Args:
        model: A model, or its folder.
        port: 0 takes any free one.
        host: The address to listen on. Any but loopback needs a token.
        token: What requests must show. By default NEXTLOOK_TOKEN or, where one is needed, a new one.
        allow_hosts: Other names that requests may use for this machine.
        scenes: A folder whose scenes a request may name by `path`.
        max_upload: The largest request, in MB.
        queue: The most requests in hand. One more gets status 503.
        batch_size: The most predictions that are computed together.
        max_episodes: The most live episodes that are open. One more gets status 429.
        idle: The seconds after which a silent episode is dropped.
        wait: If false, serve from another thread, and return the server, which has `url`, `token` and `stop`.

    >>> import json, urllib.request
    >>> with nextlook.serve(model, port=0, wait=False) as server:
    ...     json.load(urllib.request.urlopen(f"{server.url}/health"))["classes"]
    ['dark', 'light']
    """
    bounds = {"max_upload": max_upload, "queue": queue, "batch_size": batch_size}
    limits = Limits.parse(bounds | {"max_episodes": max_episodes, "idle": idle})
    access, folder = Access.of(host, token, allow_hosts), None if scenes is None else Path(scenes).resolve()
    if folder and not folder.is_dir():
        raise UsageError(f"There is no folder of scenes at {scenes}. Check the path.")
    app = app_of(load(model) if isinstance(model, str | os.PathLike) else model, access, limits, folder)
    server = Server(access, port)
    if not wait:
        return server.start(app)
    tell(f"Serving at {server.url} until Ctrl-C. Try:")
    shown = access.token if access.is_token_new else "TOKEN"
    header = f" -H 'Authorization: Bearer {shown}'" if access.token else ""
    tell(f"  curl{header} -F file=@image.png {server.url}/predict")
    server.run(app)
    return server
