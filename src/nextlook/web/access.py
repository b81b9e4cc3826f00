"""Where a server listens, and who may use it."""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from nextlook.errors import UsageError

LOOPBACK = "127.0.0.1"
_TOKEN_VARIABLE = "NEXTLOOK_TOKEN"


@dataclass(frozen=True)
class Access:
    """Make one with `Access.of`.

    Attributes:
        host: The address to listen on.
        token: What every request must show, if anything.
        names: The host names that requests may use, beside localhost.
        is_token_new: The token was drawn here, so the owner has yet to be told it.
    """

    host: str = LOOPBACK
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()
    is_token_new: bool = False

    @classmethod
    def of(cls, host: str = LOOPBACK, token: str | None = None, allow_hosts: Iterable[str] = ()) -> Self:
        """Whatever other machines can reach has a token: the given one, NEXTLOOK_TOKEN, or a new one."""
        token = os.environ.get(_TOKEN_VARIABLE) or None if token is None else token
        if token is not None and not re.fullmatch("[!-~]+", token):
            raise UsageError("'token' must be ASCII letters, digits or marks, with no spaces.")
        names = {name.lower() for name in ([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts)}
        if odd := sorted(name for name in names if not re.fullmatch(r"[\w.-]+", name)):
            raise UsageError(
                f"'{odd[0]}' is not a host's name. Give the name alone, such as lab.example.org."
            )
        if not _is_loopback(host):
            names |= {host.lower(), socket.gethostname().lower()}
        # A name beside loopback means that a proxy passes on the requests of other machines.
        is_new = token is None and bool(names)
        return cls(host, secrets.token_urlsafe(24) if is_new else token, frozenset(names), is_new)

    def answers_to(self, name: str) -> bool:
        """A stranger can point a name of theirs at this machine, but cannot do so with an address."""
        is_public = not _is_loopback(self.host)
        return _is_loopback(name) or name in self.names or (is_public and _address(name) is not None)

    def admits(self, token: str) -> bool:
        return self.token is None or secrets.compare_digest(token.encode(), self.token.encode())


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback
