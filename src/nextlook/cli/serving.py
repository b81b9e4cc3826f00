"""`nextlook serve`."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option

import nextlook
from nextlook.cli.flags import (
    AllowHosts,
    BackbonePrecision,
    Device,
    Host,
    ModelFolder,
    MovedBackbone,
    OwnMethod,
    Port,
    Token,
)
from nextlook.web.access import LOOPBACK

_OBJECTS_BETWEEN_COLLECTIONS = 700


def serve(
    model: ModelFolder,
    port: Port = 8000,
    host: Host = LOOPBACK,
    token: Token = None,
    allow_hosts: AllowHosts = None,
    scenes: Annotated[
        Path | None, Option(metavar="FOLDER", help="Lets a request name a scene in this folder, by `path`.")
    ] = None,
    max_upload: Annotated[float, Option(metavar="MB", help="The largest request.")] = 256,
    queue: Annotated[int, Option(help="The most requests in hand.")] = 64,
    batch_size: Annotated[int, Option(help="The most predictions that are computed together.")] = 32,
    max_episodes: Annotated[int, Option(help="The most live episodes that are open.")] = 64,
    idle: Annotated[float, Option(metavar="SECONDS", help="A silent episode is dropped after this.")] = 300,
    backbone: MovedBackbone = None,
    method: OwnMethod = None,
    device: Device = "cpu",
    precision: BackbonePrecision = None,
) -> None:
    """Answer /predict, /find and live episodes over HTTP."""
    loaded = nextlook.load(model, device=device, backbone=backbone, method=method, precision=precision)
    # `main` makes collections rare, which suits a short command. Here, garbage may hold whole scenes.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    nextlook.serve(
        loaded,
        port=port,
        host=host,
        token=token,
        allow_hosts=allow_hosts or (),
        scenes=scenes,
        max_upload=max_upload,
        queue=queue,
        batch_size=batch_size,
        max_episodes=max_episodes,
        idle=idle,
    )
