"""What tells one model, or one user's policy, from another. Calibrations and episodes save these texts."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Policy
from nextlook.digests import attributes_of, digest_of
from nextlook.migrations.identities import earlier_identities

_CONTENT = ("_parameters", "_buffers", "_modules")
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, Enum, PurePath, torch.dtype)


@dataclass(frozen=True)
class Identity:
    """A policy's class name and a digest of its data, in each version. Its code is beyond reach."""

    versions: dict[str, bool]  # each text, the newest first, and whether it covers all the policy's data

    @classmethod
    def of(cls, policy: Policy) -> "Identity":
        name, facts = type(policy).__qualname__, list(_facts(policy, ()))
        newest = f"{name} v2:{digest_of(facts, [])[:16]}"
        return cls({newest: None not in facts, **earlier_identities(policy)})

    @property
    def text(self) -> str:
        return next(iter(self.versions))

    @property
    def is_sure(self) -> bool:
        return self.versions[self.text]


def _facts(value: object, ancestors: tuple[int, ...]) -> Iterator[str | None]:
    """All the data that a value holds, with `None` for each part that cannot be told, such as a lambda."""
    if id(value) in ancestors:
        yield f"ancestor {ancestors.index(id(value))}"
    elif isinstance(value, np.generic):
        yield repr(value.item())
    elif isinstance(value, _SCALARS):
        yield repr(value)
    elif isinstance(value, Tensor):
        content = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy()
        yield f"{value.dtype} {tuple(value.shape)} {hashlib.sha256(content.data).hexdigest()}"
    elif isinstance(value, torch.device):  # moving a policy changes none of its choices
        yield "device"
    elif inspect.isclass(value) or inspect.isroutine(value) or inspect.ismodule(value):
        name, owner = getattr(value, "__qualname__", value.__name__), getattr(value, "__self__", None)
        yield None if "<" in name else name
        yield from _facts(owner, ancestors)
    elif (members := _members(value)) is None:
        yield None
    else:
        yield f"{type(value).__name__} of {len(members)}"
        for member in members:
            yield from _facts(member, (*ancestors, id(value)))


def _members(value: object) -> list[object] | None:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Grid):
        return [value.geometry]
    if isinstance(value, BaseModel):
        return [value.model_dump(exclude_defaults=True)]
    if isinstance(value, nn.Module):
        content = [sorted(vars(value)[name].items()) for name in _CONTENT]
        return [*attributes_of(value).items(), *content, *_class_data(type(value))]
    if is_dataclass(value):
        return [(each.name, getattr(value, each.name)) for each in fields(value)]
    # Any other object may hold state that Python does not show, as a random generator does.
    return [*vars(value).items()] if isinstance(value, SimpleNamespace) else None


def _class_data(kind: type) -> list[object]:
    """The attributes of a user's own classes, and what their methods have closed over."""
    found: list[object] = []
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in ("torch", "nextlook", "builtins"):
            continue
        for name, value in sorted(vars(base).items()):
            if inspect.isfunction(value):
                closed = inspect.getclosurevars(inspect.unwrap(value)).nonlocals
                found += [each for each in sorted(closed.items()) if each[0] != "__class__"]
            elif not name.startswith(("__", "_abc_")) and not hasattr(value, "__get__"):
                found.append((name, value))
    return found
