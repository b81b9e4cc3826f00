"""The mistakes in a command that can be told at once, before the seconds that loading torch takes."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from nextlook.errors import UsageError
from nextlook.recipe import FLAGS, METHOD_NAMES, Recipe, Variation, read_config
from nextlook.remote.urls import is_url

_PLACES = {
    "data": "There is no data at {}. Check the path.",
    "boxes": "There are no boxes at {}. Check the path.",
}


def check_usage(command: str, given: dict[str, Any]) -> None:
    """The library checks them all again, so this is only to save time.

    Under `torchrun` it is left to the library, which stops all the ranks together.
    """
    for value in given.values():
        if isinstance(value, Path) and re.match(r"(https?|s3|gs):/", value.as_posix(), re.IGNORECASE):
            raise UsageError(
                f"Only scenes, data sets and boxes may be URLs. Give a path in place of {value}."
            )
    if sys.modules.get("torch") or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        return
    given = {name: value for name, value in given.items() if value is not None}
    if command in ("train", "compare"):
        _check_recipe({name: value for name, value in given.items() if name in FLAGS})
        read_config(given.get("config"))
    for name in given.keys() & {"limit", "batch_size"}:
        if given[name] < 1:
            raise UsageError(f"'{name}' must be at least 1, not {given[name]}.")
    if not 0 <= given.get("seed", 0) < 2**64:
        raise UsageError(f"'seed' must be a whole number from 0 to 2**64 − 1, not {given['seed']}.")
    if isinstance(model := given.get("model"), Path) and not any(model.glob("*.safetensors")):
        lack = "it has no model.safetensors" if model.is_dir() else "there is no such folder"
        raise UsageError(f"{model} is not a model: {lack}. Give the folder that `train` wrote.")
    for name, message in _PLACES.items():
        if name in given and not is_url(given[name]) and not Path(given[name]).exists():
            raise UsageError(message.format(given[name]))


def _check_recipe(flags: dict[str, Any]) -> None:
    method = flags.pop("method", None)
    if isinstance(method, str) and ":" not in method and method not in re.split(", | and ", METHOD_NAMES):
        raise UsageError(
            f"There is no method '{method}'. Choose from: {METHOD_NAMES}. "
            "Give one of your own as --method FILE.py:NAME."
        )
    for group in (Recipe, Variation):
        group.parse({name: flags[name] for name in flags.keys() & group.model_fields.keys()})
