"""Groups of flags that together make one argument of a command."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import nextlook
from nextlook.cli.flags import Data, PixelSize
from nextlook.errors import UsageError
from nextlook.recipe import FLAGS, in_metres
from nextlook.remote.urls import located

if TYPE_CHECKING:
    from nextlook import Box, EpisodeOptions, Table
    from nextlook.model.forbidding import Forbidding

Command = Callable[..., None]


def made_by(**makers: Callable[..., Any]) -> Callable[[Command], Command]:
    """Each of those arguments gives way to the flags of the function that makes it."""

    def decorate(command: Command) -> Command:
        flags = {name: inspect.signature(maker).parameters for name, maker in makers.items()}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            made = {
                name: maker(**{flag: given.pop(flag) for flag in flags[name]})
                for name, maker in makers.items()
            }
            command(**given, **made)

        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in (flags[name].values() if name in flags else [own])
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def options(*names: str) -> Callable[..., dict[str, Any]]:
    """Makes a dict of those flags of the recipe, in which any that is left out is `None`."""

    def parameter(name: str) -> inspect.Parameter:
        kind, flag = FLAGS[name]
        text = flag.help + f" [default: {flag.default}]" * bool(flag.default)
        word = name.replace("_", "-")
        option = Option(f"--{word}" + f"/--no-{word}" * flag.has_opposite, help=text, metavar=flag.metavar)
        hint = Annotated[(flag.typed_as or kind) | None, option]  # type: ignore[valid-type]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)

    make = functools.partial(dict[str, Any])
    vars(make)["__signature__"] = inspect.Signature([*map(parameter, names)])
    return make


def only(maker: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """With just those of its flags."""
    make, flags = functools.partial(maker), inspect.signature(maker).parameters
    vars(make)["__signature__"] = inspect.Signature([flags[name] for name in names])
    return make


def _column(what: str) -> Any:
    return Option(metavar="HEADING", help=f"In a table of labels, the column of {what}.")


def labelled(
    data: Data,
    path_column: Annotated[str | None, _column("the images")] = None,
    label_column: Annotated[str | None, _column("the classes")] = None,
    split_column: Annotated[str | None, _column("the splits")] = None,
    group_column: Annotated[str | None, _column("patients, parts or other groups")] = None,
) -> "Table":
    return nextlook.Table(
        located(data),
        path_column=path_column,
        label_column=label_column,
        split_column=split_column,
        group_column=group_column,
    )


@dataclass(frozen=True)
class Episodes:
    """Options whose forbidden regions may depend on the image."""

    options: "EpisodeOptions"
    files: list[Path]  # masks, maps and folders of them

    def on(self, image: Path) -> "EpisodeOptions":
        if not self.files:
            return self.options
        return replace(self.options, forbidden=[*self.options.forbidden, *self._forbidding.regions_of(image)])

    @functools.cached_property
    def _forbidding(self) -> "Forbidding":
        from nextlook.model.forbidding import Forbidding

        return Forbidding(self.files)


def episodes(
    steps: Annotated[int | None, Option(help="At most this many glimpses. [default: the model's]")] = None,
    stop_at: Annotated[
        float | None, Option(help="Stop once a class is this probable. It promises nothing.")
    ] = None,
    min_gain: Annotated[
        float | None, Option(help="Stop once no glimpse promises this many nats per cost.")
    ] = None,
    read_cost: Annotated[
        float | None, Option(help="What one read costs. [default: 1, or as calibrated]")
    ] = None,
    travel_cost: Annotated[
        float | None, Option(help="What one pixel of travel costs. [default: 0, or as calibrated]")
    ] = None,
    forbid: Annotated[
        list[str] | None,
        Option(
            metavar="REGION",
            help="Never read here: TOP,LEFT,HEIGHT,WIDTH, a mask, a GeoJSON file, or a folder of those "
            "named as the images are. Repeat it for more.",
        ),
    ] = None,
    first: Annotated[
        Literal["random", "learned"] | None,
        Option(help="Who chooses the first glimpse. [default: as in training]"),
    ] = None,
    interpolate: Annotated[
        bool, Option("--interpolate", help="Interpolate the gain map, and choose among all positions.")
    ] = False,
    pixel_size: PixelSize = None,
) -> Episodes:
    files = [Path(each) for each in forbid or () if Path(each).exists()]
    usual = nextlook.EpisodeOptions(
        steps=steps,
        stop_at=stop_at,
        min_gain=min_gain,
        read_cost=read_cost,
        travel_cost=travel_cost,
        first=first,
        interpolate=interpolate,
        pixel_size=in_metres(pixel_size),
        forbidden=[_box(each) for each in forbid or () if Path(each) not in files],
    )
    return Episodes(usual, files)


def _box(text: str) -> "Box":
    try:
        return nextlook.Box(*map(int, text.split(",")))
    except (TypeError, ValueError):
        raise UsageError(
            f"--forbid takes TOP,LEFT,HEIGHT,WIDTH in pixels, or a file, and '{text}' is neither."
        ) from None
