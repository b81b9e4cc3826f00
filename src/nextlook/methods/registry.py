"""The built-in methods by name, and a user's own by the code that they name."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from nextlook.errors import UsageError, first_line, listed
from nextlook.methods.base import Method

MethodSource = str | type[Method]  # a built-in name, "FILE.py:NAME", "module:NAME", or a class

_HOMES = {
    "gain": "gain.method:Gain",
    "zoom": "zoom.method:Zoom",
    "expac": "expac.method:Expac",
    "expac-pixels": "expac.method:ExpacPixels",
    "rbm": "rbm.method:Rbm",
    "ram": "ram.method:Ram",
    "gram": "ram.method:Gram",
    "random": "ram.method:RandomGlimpses",
    "cnn": "whole_image.method:WholeCnn",
    "soft-attention": "whole_image.method:WholeSoftAttention",
    "downscale": "zoom.baselines:Downscale",
    "scan": "zoom.baselines:Scan",
}
# What those that can learn from good scenes alone are then.
_NORMAL_HOMES = {
    "zoom": "zoom.normal.method:NormalZoom",
    "downscale": "zoom.normal.method:NormalDownscale",
    "scan": "zoom.normal.method:NormalScan",
}


class _BuiltIn(Mapping[str, type[Method]]):
    """Each is imported on first use, so that a prediction waits for just one."""

    def __getitem__(self, name: str) -> type[Method]:
        return resolve_name(f"nextlook.methods.{_HOMES[name]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_HOMES)

    def __len__(self) -> int:
        return len(_HOMES)


METHODS = _BuiltIn()


def built_in(name: str, learns_normality: bool = False) -> type[Method]:
    """It runs no code that `name` points to, so the name may come from a file."""
    if name not in METHODS:
        raise UsageError(
            f"There is no method '{name}'. Choose from: {', '.join(METHODS)}. "
            "Give one of your own as --method FILE.py:NAME."
        )
    if not learns_normality:
        return METHODS[name]
    if name not in _NORMAL_HOMES:
        raise UsageError(f"'{name}' needs at least two classes. Only zoom learns from good scenes alone.")
    return resolve_name(f"nextlook.methods.{_NORMAL_HOMES[name]}")


def find_method(source: MethodSource) -> type[Method]:
    """For what the user typed or passed, and never for what a file holds."""
    if isinstance(source, str) and ":" not in source:
        return built_in(source)
    found = _imported(source) if isinstance(source, str) else source
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UsageError(
            f"A method is a name, or a subclass of `nextlook.parts.Method`, and {source!r} is not."
        )
    if inspect.isabstract(found):
        raise UsageError(f"{found.__name__} must also define: {listed(sorted(found.__abstractmethods__))}.")
    if is_own(found) and found.__name__ in METHODS:
        raise UsageError(f"'{found.__name__}' is a built-in method. Rename your class.")
    return found


def is_own(method: type[Method]) -> bool:
    return _built_in_name(method) is None


def method_name(method: type[Method]) -> str:
    return _built_in_name(method) or method.__name__


def _built_in_name(method: type[Method]) -> str | None:
    place = f"{method.__module__}:{method.__qualname__}"
    homes = *_HOMES.items(), *_NORMAL_HOMES.items()
    return next((name for name, home in homes if f"nextlook.methods.{home}" == place), None)


def _imported(source: str) -> object:
    place, _, name = source.rpartition(":")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise UsageError(f"There is no file {place}. Give the method as FILE.py:NAME.")
    try:
        with _importing_from(Path(place).resolve().parent if is_file else Path.cwd()):
            module = (
                _module_at(Path(place).resolve(), Path(place).read_bytes())
                if is_file
                else import_module(place)
            )
    except Exception as error:  # whatever the user's code raises
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        where = f" at line {lines[0]}" if lines else ""
        raise UsageError(
            f"Importing {place} failed{where}. {type(error).__name__}: {first_line(error)}"
        ) from error
    if not hasattr(module, name):
        kinds = [
            each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Method)
        ]
        methods = listed(each.__name__ for each in kinds if not inspect.isabstract(each))
        raise UsageError(f"{place} has no '{name}'. Its methods: {methods or 'none'}.")
    return getattr(module, name)


@cache
def _module_at(path: Path, content: bytes) -> ModuleType:
    """A file runs once, until its content changes."""
    spec = spec_from_file_location(f"{path.stem}_{abs(hash((path, content))):x}", path)
    assert spec is not None
    module = sys.modules[spec.name] = module_from_spec(spec)  # dataclasses and pydantic look it up there
    exec(compile(content, path, "exec"), vars(module))
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """So that a file can import its neighbours, as it could if it were run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
