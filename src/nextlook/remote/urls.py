"""A URL that serves as a read-only `Path`, so that what reads folders and tables needs no second form."""

import io
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import total_ordering
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from nextlook.addresses import Address
from nextlook.errors import FetchError
from nextlook.remote import requests
from nextlook.remote.pieces import log_of, version_of
from nextlook.remote.ranges import RangeFile, Traffic
from nextlook.remote.requests import Meta, MissingError, RefusedError

NO_LISTING = "A web server cannot list a folder. Give its images, or a table that names them."
# These can only be decoded whole, so one request fetches them.
_WHOLE = re.compile(
    r"\.(jpe?g|jpe|jfif|jp2|j2k|png|gif|bmp|webp|avif|hei[cf]|p[bgpn]m|[ct]sv|txt|\w*json|xml)"
)
_TILED = re.compile(r"\.(tiff?|btf|svs|ndpi|scn|qptiff)")


@dataclass
class _Seen:
    """What the server said, by address. A URL shares it with those made from it, so they see one state."""

    files: dict[str, Meta | None] = field(default_factory=dict)  # `None` if there is none
    folders: dict[str, dict[str, Meta | None]] = field(default_factory=dict)
    nonce: int = field(default_factory=lambda: secrets.randbits(62))


@total_ordering
class Url:
    """It holds its password and its query, and no way of printing it shows them."""

    def __init__(self, address: Address, seen: _Seen | None = None, traffic: Traffic | None = None) -> None:
        self.address, self._seen, self.traffic = address, seen or _Seen(), traffic or Traffic()
        self.parts = address.origin, *address.names
        self.name = self.parts[-1] if address.names else ""
        self.suffix = PurePosixPath(self.name).suffix
        self.stem = self.name.removesuffix(self.suffix)

    def __str__(self) -> str:
        return str(self.address)

    __repr__ = __fspath__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and (self.parts, self.address.tag) == (other.parts, other.address.tag)

    def __hash__(self) -> int:
        return hash((self.parts, self.address.tag))

    def __lt__(self, other: "Url | Path") -> bool:
        return (self.parts, str(self)) < (other.parts, str(other))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is held to the version that this one saw."""
        meta = self._seen.files.get(str(self))
        return Url, (self.address, _Seen({str(self): meta} if meta else {}))

    def __truediv__(self, path: str | os.PathLike[str]) -> "Url":
        return self._at(self.address.joined(os.fspath(path)))

    joinpath = __truediv__

    @property
    def parent(self) -> "Url":
        return self._at(self.address.cut(len(self.parts) - 2))

    @property
    def parents(self) -> list["Url"]:
        return [self._at(self.address.cut(count)) for count in reversed(range(len(self.parts) - 1))]

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "Url":
        return self.with_name(self.stem + suffix)

    def absolute(self) -> "Url":
        return self

    resolve = absolute

    def is_relative_to(self, other: "Url | Path") -> bool:
        return self.parts[: len(other.parts)] == other.parts

    def relative_to(self, other: "Url | Path") -> Path:
        if not self.is_relative_to(other):
            raise ValueError(f"{self} is not in {other}.")
        return Path(*self.parts[len(other.parts) :])

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def is_file(self) -> bool:
        with self._named():
            return self._meta() is not None

    @property
    def is_known_to_lack(self) -> bool:
        return self._is_settled() and self._seen.files[str(self)] is None

    def is_offered(self) -> bool:
        """For a file that may lie beside another. Many servers refuse a name that they do not have."""
        if not self._is_settled():
            try:
                self._seen.files[str(self)] = requests.head(self.address)
            except (MissingError, RefusedError):
                self._seen.files[str(self)] = None
        return self._seen.files[str(self)] is not None

    def is_dir(self) -> bool:
        """A web server cannot list, so there only OME-Zarr counts as a folder."""
        suffix = self.suffix.lower()
        if (above := self._seen.folders.get(str(self.parent))) is not None and self.name:
            return above.get(self.name, False) is None
        if suffix == ".zarr" or _WHOLE.fullmatch(suffix) or _TILED.fullmatch(suffix):
            return suffix == ".zarr"
        if self.address.is_bucket:
            with self._named(), suppress(*[RefusedError] * bool(suffix)):  # one may read, and not list
                return bool(self._entries())
            return False
        if any(each.lower().endswith(".zarr") for each in self.parts) and not suffix:
            return not self.name.startswith(".")
        may_be = self.name and not (self.address.query or (suffix and self.address.segments[-1]))
        with suppress(FetchError):  # which opening it will explain
            return bool(may_be) and any((self / each).is_offered() for each in ("zarr.json", ".zgroup"))
        return False

    @property
    def is_web_folder(self) -> bool:
        """Whether it looks like one, and is no OME-Zarr."""
        address = self.address
        return address.segments[-1:] in ((), ("",)) and not (
            address.is_bucket or address.query or self.is_dir()
        )

    def iterdir(self) -> Iterator["Url"]:
        with self._named():
            return map(self.joinpath, self._entries() if self.address.is_bucket else ())

    def glob(self, pattern: str) -> Iterator["Url"]:
        first, _, rest = pattern.partition("/")
        for entry in (each for each in self.iterdir() if fnmatchcase(each.name, first)):
            yield from (entry.glob(rest) if entry.is_dir() else ()) if rest else [entry]

    def stat(self) -> os.stat_result:
        with self._named():
            size = self.ranges().meta.size
        return os.stat_result((stat.S_IFREG, 0, 0, 0, 0, 0, size, 0, 0, 0))

    @property
    def stamp(self) -> tuple[int, int]:
        """A number that changes with its content, and its bytes. Nothing vouches for a folder's files."""
        meta = Meta(0, "", self._seen.nonce) if self.is_dir() else self.ranges().meta
        return version_of(log_of(self.address), meta), meta.size

    def read_bytes(self) -> bytes:
        with self._named():
            return self.ranges().whole()

    def open(self, mode: str = "rb") -> IO[bytes]:
        assert mode == "rb"
        if self.is_web_folder:
            raise FetchError(NO_LISTING)
        file = self.ranges()
        with self.traffic.watching():
            if _WHOLE.fullmatch(self.suffix.lower()):
                return io.BufferedReader(io.BytesIO(file.whole()))
            file.begin()
        return io.BufferedReader(file, 1 << 12)

    def ranges(self) -> RangeFile:
        self._is_settled()
        return RangeFile(self.address, self._seen.files, self.traffic)

    def as_scene(self) -> "Url":
        """The same, with a count of its own."""
        return Url(self.address, self._seen, self.traffic.of_scene(self.address))

    def _at(self, address: Address) -> "Url":
        return Url(address, self._seen, self.traffic)

    def _is_settled(self) -> bool:
        """Whether an earlier answer, or a listing, says if there is such a file."""
        files, folders = self._seen.files, self._seen.folders
        if str(self) not in files and folders and (above := folders.get(str(self.parent))) is not None:
            files[str(self)] = above.get(self.name)
        return str(self) in files

    def _meta(self) -> Meta | None:
        if self.name and not self.is_known_to_lack:
            with suppress(MissingError):
                return self.ranges().meta
        return None

    def _entries(self) -> dict[str, Meta | None]:
        if (name := str(self.address.cut(len(self.parts)))) not in self._seen.folders:
            self._seen.folders[name] = requests.entries(self.address)
        return self._seen.folders[name]

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except FetchError as error:
            raise type(error)(f"{self}: {error}") from None


def is_url(place: object) -> bool:
    return isinstance(place, Url) or (isinstance(place, str) and Address.of(place) is not None)


def located(place: str | os.PathLike[str]) -> Path:
    """`Path(place)`, or a `Url`, which does what readers ask of a path."""
    if isinstance(held := getattr(place, "path", None), Url):  # by a `Table`, which may outlive a change
        place = Url(held.address)
    if isinstance(place, str) and (address := Address.of(place)):
        place = Url(address)
    return cast(Path, place) if isinstance(place, Url | Path) else Path(place)


def name_of_place(place: str | os.PathLike[str]) -> str:
    """A path as it was given, or a URL without its secrets."""
    return str(Address.of(place) or place) if isinstance(place, str) else os.fspath(place)


def as_relative(place: Path) -> Path:
    """A URL's host, folders and name, as a path that stays inside the folder that it is joined to."""
    if not isinstance(place, Url):
        return place
    names = [place.address.host, *place.address.names]
    names[-1] += f"-{place.address.tag}" * bool(place.address.tag)
    return Path(*(re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.(?=\.?$)', "_", name) for name in names))


def common_folder(files: Iterable[Path]) -> Path:
    """It has no parts if they lie on several servers, or on a disk too."""
    folders = [*dict.fromkeys(file.parent for file in files)]
    above = folders[0], *folders[0].parents
    return next(
        (top for top in above if all(each.parts[: len(top.parts)] == top.parts for each in folders)), Path()
    )
