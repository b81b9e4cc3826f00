"""What a release's manual shows of the public surface, as plain data.

To pin a release: python tests/surface.py > tests/saved/surface-COMMIT.json
"""

import dataclasses
import inspect
import json
import re
import tempfile
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import typer

from nextlook.cli.commands import COMMANDS
from nextlook.cli.main import app

from toys import ROOT, TINY, corner_images, run, tiny_tables, write_folders

MODULES = ("nextlook", "nextlook.gymnasium", "nextlook.microscope", "nextlook.parts", "nextlook.sklearn")


def public_names():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(import_module, MODULES)
        for name in module.__all__
    }


def members(kind):
    """The public names that nextlook's own classes give it. A field has no value."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("nextlook")]
    names = {name for base in own for name in (*vars(base), *vars(base).get("__annotations__", ()))}
    return {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith(("_", "model_"))}


def python_names():
    names = public_names()
    classes = {path: value for path, value in names.items() if inspect.isclass(value)}
    return names | {
        f"{path}.{name}": each for path, kind in classes.items() for name, each in members(kind).items()
    }


def arguments_of(value):
    """Their names, in order."""
    is_own = callable(value) and getattr(value, "__module__", "").startswith("nextlook")
    if not is_own or (inspect.isclass(value) and issubclass(value, BaseException)):
        return []
    names = getattr(value, "model_fields", None) or inspect.signature(value).parameters
    return [name for name in names if name != "self"]


def shown_words():
    """Those of the manual's code, and of the code and the argument lists in the public docstrings."""
    pages = [page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    rendered = map(resolve_name, re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.M))
    docstrings = [docstring_of(value) for value in (*python_names().values(), *rendered)]
    code = re.findall(
        r"(?s:```.*?```)|`[^`\n]+`|(?:>>>|\.\.\.) .*|^ +[\w, ]+:", "\n".join(pages + docstrings), re.M
    )
    return set(re.findall(r"\w+", " ".join(code)))


def docstring_of(value):
    has_one = inspect.isroutine(value) or inspect.isclass(value) or isinstance(value, property)
    return (value.__doc__ or "") if has_one else ""


def shown_names(words):
    """Each with those of its arguments that are shown."""
    return {
        path: [name for name in arguments_of(value) if name in words]
        for path, value in python_names().items()
        if path in public_names() or path.rpartition(".")[2] in words or docstring_of(value)
    }


def abstract_methods():
    """What a subclass must write. One more would break every subclass there is."""
    parts = import_module("nextlook.parts")
    kinds = {name: getattr(parts, name) for name in parts.__all__}
    return {
        name: sorted(getattr(kind, "__abstractmethods__", ()))
        for name, kind in kinds.items()
        if inspect.isclass(kind) and not dataclasses.is_dataclass(kind)
    }


def commands():
    def described(flag, hint):
        choices = [each for each in (hint, *get_args(hint)) if get_origin(each) is Literal]
        return {"required": flag.required, "choices": [value for each in choices for value in get_args(each)]}

    return {
        name: {
            max(flag.opts, key=len): described(flag, get_type_hints(COMMANDS[name])[flag.name])
            for flag in command.params
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def keys(value, path=""):
    """The path to every key of a JSON value."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {key for name, each in value.items() for key in (f"{path}.{name}", *keys(each, f"{path}.{name}"))}


def json_keys(root):
    """Of what each command prints or writes."""

    def printed(*arguments):
        return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]

    photos, model = write_folders(root / "photos", *corner_images(120)), root / "model"
    (broken := photos / "dark" / "broken.png").write_bytes(b"no image")
    (root / "gain.json").write_text(json.dumps(TINY["gain"]))
    images, labels = corner_images(60, seed=1)
    np.savez(root / "fresh.npz", images=images, labels=labels)
    run("train", photos, "--out", model, "--epochs", 1, "--config", root / "gain.json")
    found = {"check": printed("check", photos), "audit": printed("audit", model, photos)}
    for state in ("plain", "calibrated"):
        if state == "calibrated":
            run("calibrate", model, root / "fresh.npz", "--coverage", 0.9)
        found[f"eval, {state}"] = printed("eval", model, photos)
        found[f"predict, {state}"] = printed("predict", model, photos / "dark" / "000.png", broken)
    flags = "--methods", "gain,cnn", "--epochs", 1, "--config", tiny_tables(root / "tables.json")
    run("compare", photos, "--out", root / "comparison", *flags)
    found["compare"] = json.loads((root / "comparison" / "results.json").read_text())
    found["metrics.jsonl"] = json.loads((model / "metrics.jsonl").read_text())
    found["config.json"] = json.loads((model / "config.json").read_text())
    return {name: sorted(keys(value)) for name, value in found.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        words, printed = shown_words(), json_keys(Path(folder))
        parts = {
            "python": shown_names(words),
            "abstract": abstract_methods(),
            "commands": commands(),
            "json": {
                name: [key for key in keys if {*re.findall(r"\w+", key)} <= words]
                for name, keys in printed.items()
            },
        }
    lines = (
        f'"{part}": {{\n' + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in each.items()) + "\n}"
        for part, each in parts.items()
    )
    print("{\n" + ",\n".join(lines) + "\n}")
