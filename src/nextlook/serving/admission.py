"""The bound on the queue."""

import asyncio
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextlook.web.problems import problem

STALL_SECONDS = 30.0


@dataclass
class Seats:
    most: int
    taken: int = 0


class Admission:
    """ASGI middleware. A request takes its seat before it uploads, so this bounds memory and disk too."""

    def __init__(self, app: ASGIApp, seats: Seats) -> None:
        self._app, self._seats = app, seats

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        seats = self._seats
        if scope.get("method") not in ("POST", "PUT"):
            return await self._app(scope, receive, send)
        if seats.taken >= seats.most:
            cause = f"The server is busy, with {seats.most:,} requests in hand. Try again shortly."
            return await problem(503, cause, {"retry-after": "1"})(scope, receive, send)
        seats.taken += 1
        try:
            await self._app(scope, _impatient(receive), send)
        finally:
            seats.taken -= 1


def _impatient(receive: Receive) -> Receive:
    """A client that died in the middle of its upload would otherwise keep its seat for ever."""
    is_uploading = True

    async def receive_in_time() -> Message:
        nonlocal is_uploading
        try:
            async with asyncio.timeout(STALL_SECONDS if is_uploading else None):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"The upload stalled for {STALL_SECONDS:g} seconds.") from None
        is_uploading = message.get("more_body", False)
        return message

    return receive_in_time
