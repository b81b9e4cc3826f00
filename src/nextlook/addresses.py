"""The parts of a URL, and its name without the secrets that it may hold."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self
from urllib.parse import quote, unquote

# A password may hold a slash, which a port cannot.
_LOGIN = r"(?:(?P<login>[^/?#]*|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*(?:@[^/?#]*)?)@)?"
_URL = re.compile(
    rf"(?P<scheme>https?|s3|gs)://{_LOGIN}(?P<host>[^/?#]*)(?P<path>[^?]*)(?:\?(?P<query>[^#]*).*)?",
    re.IGNORECASE | re.DOTALL,
)
# `Path` leaves one slash of the two.
_IN_TEXT = re.compile(r"\b(https?|s3|gs)://?([^\s'\"]*[^\s'\".,:;)])", re.IGNORECASE)
# The keys of a query that change when a link is signed again: AWS's, Google's, CloudFront's and Azure's.
_SIGNING = re.compile(
    r"x-(amz|goog)-.*|.*(sig|token|secret|passw|credential|expires|auth|accesskey|accessid).*"
    r"|policy|key-pair-id|s[eprstv]|spr|srt|sk[a-z]{1,3}",
    re.IGNORECASE,
)


@dataclass(frozen=True, repr=False)
class Address:
    """
    >>> str(Address.of("https://ann:secret@example.org/a.tif?X-Amz-Signature=abc"))
    'https://example.org/a.tif'
    """

    scheme: str
    host: str
    segments: tuple[str, ...]  # as they are sent. The last is empty after a closing slash.
    query: str = ""
    login: str = ""

    @classmethod
    def of(cls, text: str) -> Self | None:
        if not (found := _URL.fullmatch(text)):
            return None
        scheme, path = found["scheme"].lower(), found["path"]
        path = path.partition("#")[0] if scheme.startswith("http") else path
        return cls(scheme, found["host"], (), found["query"] or "", found["login"] or "")._with(path[1:])

    def __str__(self) -> str:
        return "/".join([self.origin, *self.segments]) + f"#{self.tag}" * bool(self.tag)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"

    @property
    def is_bucket(self) -> bool:
        return self.scheme in ("s3", "gs")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of its folders and its file."""
        return tuple(each if self.is_bucket else unquote(each) for each in self.segments if each)

    @cached_property
    def tag(self) -> str:
        """Tells apart files whose queries differ in more than a signature, and shows nothing of them."""
        kept = [each for each in self.query.split("&") if not _SIGNING.fullmatch(each.partition("=")[0])]
        return blake2b(ascii(kept).encode(), digest_size=4).hexdigest() if any(kept) else ""

    def joined(self, path: str) -> Self:
        start = replace(self, segments=()) if path.startswith("/") else self
        names = "/".join(filter(None, path.split("/")))
        return start._with(names if self.is_bucket else quote(names, errors="replace"))

    def cut(self, count: int) -> Self:
        """To its first few names."""
        return replace(self, segments=tuple(filter(None, self.segments))[:count])

    def _with(self, path: str) -> Self:
        segments = list(self.segments[:-1] if self.segments[-1:] == ("",) else self.segments)
        for each in path.split("/") if path else ():
            segments = segments[:-1] if each == ".." else segments + [each] * (each != ".")
        return replace(self, segments=tuple(segments))


def without_secrets(text: str) -> str:
    """With any URL in it cut down to its name."""

    def name(found: re.Match[str]) -> str:
        return str(Address.of(f"{found[1]}://{found[2]}")) if {"?", "@"} & {*found[2]} else found[0]

    return _IN_TEXT.sub(name, text)
