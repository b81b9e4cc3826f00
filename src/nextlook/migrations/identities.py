"""What earlier releases knew a user's own policy by."""

from torch import Tensor

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Policy
from nextlook.digests import attributes_of, digest_of


def earlier_identities(policy: Policy) -> dict[str, bool]:
    """Each text, and whether it covers all the policy's data."""
    return {f"{type(policy).__qualname__} {_first_digest(policy)}": _suits_first_digest(policy)}


def _first_digest(policy: Policy) -> str:
    """Version 1 covers tensors, numbers, strings and lists of those, and silently passes over the rest."""
    own = attributes_of(policy)
    plain = {name: value for name, value in own.items() if _is_plain(value)}
    loose = [(name, value) for name, value in own.items() if isinstance(value, Tensor)]
    return digest_of(plain, [*policy.named_parameters(), *policy.named_buffers(), *loose])[:16]


def _suits_first_digest(policy: Policy) -> bool:
    _, *inner = policy.modules()
    return (
        all(
            _is_plain(value) or isinstance(value, Tensor | Geometry)
            for value in attributes_of(policy).values()
        )
        and all(isinstance(part, Grid) or type(part).__module__.startswith("torch.") for part in inner)
        and "<locals>" not in type(policy).__qualname__
    )


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
