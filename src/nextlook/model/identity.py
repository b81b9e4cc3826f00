"""What tells one model, or one user's policy, from another. Calibrations and episodes save these texts."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Policy

_MODULE_STATE = frozenset(vars(nn.Module()))  # torch's own attributes, which vary with its version
_CONTENT = ("_parameters", "_buffers", "_modules")
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, Enum, PurePath, torch.dtype)


def digest_of(description: object, tensors: Iterable[tuple[str, Tensor]]) -> str:
    digest = hashlib.sha256(repr(description).encode())
    for _, tensor in sorted(tensors, key=lambda named: named[0]):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Identity:
    """A policy's class name and a digest of its data, in each version. Its code is beyond reach."""

    versions: dict[str, bool]  # each text, the newest first, and whether it covers all the policy's data

    @classmethod
    def of(cls, policy: Policy) -> "Identity":
        name, facts = type(policy).__qualname__, list(_facts(policy, ()))
        newest = f"{name} v2:{digest_of(facts, [])[:16]}"
        return cls(
            {newest: None not in facts, f"{name} {_first_digest(policy)}": _suits_first_digest(policy)}
        )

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
        return [*_attributes(value).items(), *content, *_class_data(type(value))]
    if is_dataclass(value):
        return [(each.name, getattr(value, each.name)) for each in fields(value)]
    # Any other object may hold state that Python does not show, as a random generator does.
    return [*vars(value).items()] if isinstance(value, SimpleNamespace) else None


def _attributes(module: nn.Module) -> dict[str, object]:
    return {name: value for name, value in sorted(vars(module).items()) if name not in _MODULE_STATE}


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


def _first_digest(policy: Policy) -> str:
    """Version 1 covers tensors, numbers, strings and lists of those, and silently passes over the rest."""
    own = _attributes(policy)
    plain = {name: value for name, value in own.items() if _is_plain(value)}
    loose = [(name, value) for name, value in own.items() if isinstance(value, Tensor)]
    return digest_of(plain, [*policy.named_parameters(), *policy.named_buffers(), *loose])[:16]


def _suits_first_digest(policy: Policy) -> bool:
    _, *inner = policy.modules()
    return (
        all(
            _is_plain(value) or isinstance(value, Tensor | Geometry) for value in _attributes(policy).values()
        )
        and all(isinstance(part, Grid) or type(part).__module__.startswith("torch.") for part in inner)
        and "<locals>" not in type(policy).__qualname__
    )


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
