"""Short texts that tell one model, or one user's policy, from another."""

import hashlib
from collections.abc import Iterable

from torch import Tensor, nn

from nextlook.core.interfaces import Policy


def digest_of(description: object, tensors: Iterable[tuple[str, Tensor]]) -> str:
    digest = hashlib.sha256(repr(description).encode())
    for _, tensor in sorted(tensors, key=lambda named: named[0]):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def identity_of(policy: Policy) -> str:
    """Its class's name, and a digest of its tensors and plain attributes. Its code is beyond reach."""
    torchs = vars(nn.Module())  # which vary with its version
    own = {name: value for name, value in sorted(vars(policy).items()) if name not in torchs}
    plain = {name: value for name, value in own.items() if _is_plain(value)}
    loose = [(name, value) for name, value in own.items() if isinstance(value, Tensor)]
    tensors = [*policy.named_parameters(), *policy.named_buffers(), *loose]
    return f"{type(policy).__qualname__} {digest_of(plain, tensors)[:16]}"


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
