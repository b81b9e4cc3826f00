"""What the digests of models and of policies are made from."""

import hashlib
from collections.abc import Iterable

from torch import Tensor, nn

_MODULE_STATE = frozenset(vars(nn.Module()))  # torch's own attributes, which vary with its version


def digest_of(description: object, tensors: Iterable[tuple[str, Tensor]]) -> str:
    digest = hashlib.sha256(repr(description).encode())
    for _, tensor in sorted(tensors, key=lambda named: named[0]):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def attributes_of(module: nn.Module) -> dict[str, object]:
    return {name: value for name, value in sorted(vars(module).items()) if name not in _MODULE_STATE}
