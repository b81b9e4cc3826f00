"""`nextlook studio`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import nextlook
from nextlook.cli.flags import AllowHosts, Config, Host, Port, Token
from nextlook.web.access import LOOPBACK


def studio(
    folder: Annotated[str | None, Argument(metavar="FOLDER", help="The scenes, or one scene.")] = None,
    demo: Annotated[bool, Option("--demo", help="Try it on drawn scenes, with no download.")] = False,
    project: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="For the labels and the models. [default: among your application data]"
        ),
    ] = None,
    port: Port = 8765,
    host: Host = LOOPBACK,
    token: Token = None,
    allow_hosts: AllowHosts = None,
    config: Config = None,
    backbone: Annotated[str | None, Option(help="As for `train`: a folder with ResNet-18, or none.")] = None,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    export: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only write the labels: .json for COCO, .zip for GeoJSON, or .csv."),
    ] = None,
) -> None:
    """Label scenes, train and review, on a page in your browser."""
    nextlook.studio(
        folder,
        project=project,
        demo=demo,
        port=port,
        host=host,
        token=token,
        allow_hosts=allow_hosts or (),
        config=config,
        backbone=backbone,
        browser=browser,
        export=export,
    )
