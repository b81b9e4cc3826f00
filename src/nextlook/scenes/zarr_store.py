"""What zarr reads a URL through. Its own stores would neither count the bytes nor use the cache."""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any, NoReturn

from cachetools import LRUCache, cached
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from nextlook.errors import FetchError
from nextlook.remote.ranges import RangeFile
from nextlook.remote.requests import AT_ONCE, CHANGED, MissingError, pool
from nextlook.remote.urls import Url

_SKEW = 2  # seconds, between the server's clock and ours


class UrlStore(Store):
    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, root: Url, group: str) -> None:
        """`group` is the root's own file."""
        super().__init__(read_only=True)
        self._root = root
        # A chunk that is written after now is a change, unless the server dates all that it sends as new.
        is_old = _file(root, group).meta.modified < time.time() - _SKEW
        self._since = time.time() if is_old else math.inf
        # The chunks of a shard share a file, and so one fetch of its index.
        self._shard = cached(LRUCache(2 * AT_ONCE), lock=Lock())(partial(_file, root))

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        file = _file(self._root, key) if byte_range is None else self._shard(key)
        content = await asyncio.wrap_future(pool("zarr").submit(self._read, key, file, byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: BufferPrototype, key_ranges: Any) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._root / key).is_file)

    def _read(self, key: str, file: RangeFile, span: ByteRequest | None) -> bytes | None:
        """A chunk that was never written has the fill value."""
        if (url := self._root / key).is_known_to_lack:
            return None
        with url.traffic.watching(), suppress(MissingError):
            content = _part(file, span)
            if self._since < file.meta.modified <= time.time() + _SKEW:
                raise FetchError(CHANGED)
            return content
        return None

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError("A scene's store is only read, and only by name.")

    set = delete = list = list_prefix = list_dir = _refuse  # type: ignore[assignment]


def _file(root: Url, key: str) -> RangeFile:
    return (root / key).ranges()


def _part(file: RangeFile, span: ByteRequest | None) -> bytes:
    if span is None:
        return file.whole()
    if isinstance(span, RangeByteRequest):
        return file.fetch(span.start, span.end)
    size = file.meta.size
    return file.fetch(
        span.offset if isinstance(span, OffsetByteRequest) else max(0, size - span.suffix), size
    )
