"""The `nextlook` command, and how faults reach its user."""

import atexit
import functools
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from nextlook.addresses import without_secrets
from nextlook.cli import commands
from nextlook.cli.help import CommandsByJob, CommonFlagsFirst
from nextlook.cli.usage import check_usage
from nextlook.errors import NextlookError, Terminated, UsageError
from nextlook.progress import tell

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Commands(CommandsByJob):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if message := vars(error).get("message"):  # the parser quotes an argument that is out of place
                vars(error)["message"] = without_secrets(str(message))
            raise


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no reason to fail
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    # Importing torch makes a million objects that are never garbage. Searching them again and again, and
    # once more on exit, would take a fifth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    app(prog_name="nextlook")


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"nextlook {version('nextlook')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Find, count and label what is in a large scene, without reading all of it.

    `nextlook COMMAND --help` explains a command and its flags.
    """


def _stop(message: str, status: int) -> NoReturn:
    tell(message)
    raise typer.Exit(status)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")


def _in_flags(message: str, arguments: dict[str, Any]) -> str:
    """A message about an option begins with its name in Python, as in 'min_gain'."""
    name, rest = message.partition(" ")[::2]
    is_flag = name.startswith("'") and arguments.get(name.strip("'")) is not None
    return f"--{name[1:-1].replace('_', '-')} {rest}" if is_flag else message


def _without_tracebacks(name: str, command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                check_usage(name, arguments)
                command(**arguments)
        except NextlookError as error:
            _stop(f"Error: {_in_flags(str(error), arguments)}", 2 if isinstance(error, UsageError) else 1)
        except BrokenPipeError:
            # A reader such as `head` has had enough. Without this, Python complains again on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(1) from None
        except OSError as error:
            _stop(f"Error: {error}. Check the path and its permissions.", 2 if error.filename else 1)
        except KeyboardInterrupt as interrupt:
            _stop(f"Interrupted. {interrupt}".strip(), 143 if isinstance(interrupt, Terminated) else 130)

    return run


for _name, _command in commands.COMMANDS.items():
    app.command(_name, cls=CommonFlagsFirst)(_without_tracebacks(_name, _command))
