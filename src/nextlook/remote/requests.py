"""Single requests. obstore signs them and retries them, and its errors, which quote links, stop here."""

import os
import re
import secrets
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from threading import Lock
from typing import Any, TypeVar
from urllib.parse import unquote

from cachetools import LRUCache, cached

from nextlook.addresses import Address
from nextlook.errors import FetchError

AT_ONCE = 32  # requests
MAX_WHOLE = 1 << 30  # bytes of a file that is fetched whole
RETRIES: Any = {
    "max_retries": 8,
    "retry_timeout": timedelta(seconds=60),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=8), "base": 2},
}
SILENCE = timedelta(seconds=20)  # after which a request is tried again

CHANGED = "The file changed on the server while it was being read. Try again once it is complete."
_PLAIN = re.compile(r"(?!\.\.?$)(?:[\w.~-]|%20)+", re.ASCII)  # a segment that obstore sends as it is
_KEYS = {
    "s3": "Check AWS_ACCESS_KEY_ID and AWS_REGION. For a public bucket, set AWS_SKIP_SIGNATURE=true.",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS. For a public bucket, set GOOGLE_SKIP_SIGNATURE=true.",
}

Span = tuple[int, int]  # the first byte, and the one after the last
Outcome = TypeVar("Outcome")


class MissingError(FetchError):
    """The server has no such file."""


class RefusedError(FetchError):
    """The server will not answer this request, but perhaps another."""


@dataclass(frozen=True, slots=True)
class Meta:
    size: int
    mark: str  # its ETag, or else its date
    # Without a strong ETag, nothing shows that the file is still the same in a later run.
    nonce: int = field(default=0, compare=False)
    modified: float = field(default=0, compare=False)

    @classmethod
    def of(cls, stated: Any) -> "Meta":
        tag = stated["e_tag"] or "W/"
        mark = tag.removeprefix("W/").strip('"') or str(stated["last_modified"])
        nonce = secrets.randbits(62) + 1 if tag.startswith("W/") else 0
        return cls(stated["size"], mark, nonce, stated["last_modified"].timestamp())


@cache
def pool(_job: str) -> ThreadPoolExecutor:
    """Each job has threads of its own, so that one may wait for another."""
    return ThreadPoolExecutor(AT_ONCE)


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=pool.cache_clear)


def head(address: Address) -> Meta:
    return _asked(address, lambda store, path: Meta.of(store.head(path)))


def get(address: Address, span: Span | None, known: Meta | None = None) -> tuple[Meta, bytes]:
    """Without a span it is the whole file, for which a server needs no ranges."""

    def ask(store: Any, path: str) -> tuple[Meta, bytes]:
        answer = store.get(path, options={"range": span} if span else {})
        meta = Meta.of(answer.meta)
        if known and known != meta:
            raise FetchError(CHANGED)
        if not span and meta.size > MAX_WHOLE:
            raise FetchError(f"The file is over the limit of {MAX_WHOLE >> 30} GB for one that has no tiles.")
        return known or meta, bytes(answer.bytes())

    return _asked(address, ask, is_known=known is not None)


def entries(address: Address) -> dict[str, Meta | None]:
    """Of a bucket's folder, by name. A folder has `None`."""

    def ask(store: Any, path: str) -> dict[str, Meta | None]:
        found = store.list_with_delimiter(path or None)
        paths = {each["path"]: Meta.of(each) for each in found["objects"] if each["path"] != path}
        both = paths | dict.fromkeys(found["common_prefixes"])
        return {each.rpartition("/")[2]: meta for each, meta in both.items()}

    return _asked(address, ask)


def settings_of(address: Address) -> tuple[tuple[str, str], ...]:
    """The variables that obstore reads."""
    start = {"s3": "AWS_", "gs": "GOOGLE_"}.get(address.scheme)
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith(start)) if start else ()


def _asked(address: Address, ask: Callable[[Any, str], Outcome], is_known: bool = False) -> Outcome:
    if address.is_bucket and (address.login or address.query):
        raise FetchError(f"A bucket's address takes no password or query. {_KEYS[address.scheme]}")
    base, path = _split(address)
    try:
        return ask(_store(base, address.login, settings_of(address)), path)
    except FetchError:
        raise
    except Exception as error:
        fault = _explained(error, address, is_known)
    raise fault  # out here, it has no context for a traceback or a logger to show


def _split(address: Address) -> tuple[str, str]:
    """A store and a path in it. Files share a store's connections, unless a link must stay as it is."""
    if address.is_bucket:
        return address.origin, "/".join(address.names)
    segments = address.segments
    count = max((at + 1 for at, each in enumerate(segments) if not _PLAIN.fullmatch(each)), default=0)
    base = "/".join([address.origin, *segments[:count]]) + f"?{address.query}" * bool(address.query)
    return base, unquote("/".join(segments[count:]))


@cached(LRUCache(2 * AT_ONCE), lock=Lock())
def _store(base: str, login: str, settings: tuple[tuple[str, str], ...]) -> Any:
    from obstore.store import GCSStore, HTTPStore, S3Store

    scheme, _, bucket = base.partition("://")
    client: Any = {"allow_http": scheme != "https", "read_timeout": SILENCE, "timeout": timedelta(hours=1)}
    if login:
        pair = unquote(login if ":" in login else f"{login}:").encode()
        client["default_headers"] = {"Authorization": f"Basic {b64encode(pair).decode()}"}
    kind: Any = {"s3": S3Store, "gs": GCSStore}.get(scheme, HTTPStore)
    return kind(base if kind is HTTPStore else bucket, client_options=client, retry_config=RETRIES)


def _explained(error: Exception, address: Address, is_known: bool) -> FetchError:
    from obstore.exceptions import NotSupportedError

    text, keys = str(error), _KEYS.get(address.scheme)
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
    if isinstance(error, NotSupportedError):
        return RefusedError("The server does not send ranges of a file. Download it, or use another server.")
    if isinstance(error, FileNotFoundError) or status in (404, 416):
        if is_known:
            return FetchError(CHANGED)
        if status == 416:
            return RefusedError("The file is empty.")
        return MissingError("The server has no such file (HTTP 404). Check the address.")
    if status in (400, 401, 403, 405, 410):
        mend = keys or "The link may have expired, or may need a password. Get a new one."
        return RefusedError(f"The server refused access (HTTP {status}). {mend}")
    if status:
        return FetchError(f"The server keeps answering HTTP {status}. Try again later.")
    causes = {
        "Invalid(Uri|Port|Path|Ipv)|(?i:parse (path|url)|empty host)": "This is no valid address. Check it.",
        "(?i:certificate)": "The server's certificate is not trusted. SSL_CERT_FILE names those to trust.",
        "Content-Length": "The server does not state the file's length. Download it, or use another server.",
        "TimedOut": "The server keeps timing out. Try again later.",
    }
    usual = f"The server cannot be reached, or keeps breaking off. {keys or 'Check the address.'}"
    return FetchError(next((cause for mark, cause in causes.items() if re.search(mark, text)), usual))
