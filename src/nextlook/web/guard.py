"""The checks that every request passes before any of its body is read."""

import hmac
import re
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextlook.web.access import Access
from nextlook.web.problems import problem

_HOST = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")
_COOKIE = "nextlook"
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data: blob:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    # Over plain HTTP to another machine, a browser does not say which site asks. It still obeys this.
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Guard:
    """ASGI middleware. It refuses a foreign Host, another site, a missing token and too large a body."""

    def __init__(self, app: ASGIApp, access: Access, max_bytes: int) -> None:
        self._app, self._access, self._max_bytes = app, access, max_bytes
        # A browser sends a host's cookies to all its ports. So ours is only for a path that none can guess.
        self._room = access.token and "/" + hmac.digest(access.token.encode(), b"path", "sha256")[:8].hex()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if self._room and scope["path"].startswith(f"{self._room}/"):
            scope["root_path"] = self._room
        request = HTTPConnection(scope)
        answer = self._foreign(request) or self._without_token(request) or self._too_large(request)
        await (answer or self._app)(scope, self._limited(receive), send_with_headers)

    def _foreign(self, request: HTTPConnection) -> Response | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        if not (parts := _HOST.fullmatch(host)) or not self._access.answers_to(parts[1] or parts[2]):
            return problem(
                400, f"This server does not answer to the Host '{host}'. --allow-host adds a name."
            )
        # Another port of this host is "same-site", and is as foreign as any other.
        is_ours = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        is_link = request.scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
        if (is_ours or is_link) and headers.get("origin") in (None, f"http://{host}", f"https://{host}"):
            return None
        return problem(403, "This request comes from another site's page, so it is refused.")

    def _without_token(self, request: HTTPConnection) -> Response | None:
        if self._access.token is None:
            return None
        scheme, _, shown = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            shown = unquote(request.cookies.get(_COOKIE, ""))
        if self._access.admits(shown):
            return None
        if request.scope["path"] == "/" and self._access.admits(request.query_params.get("token", "")):
            entrance = RedirectResponse(f"{self._room}/", 303)
            entrance.set_cookie(_COOKIE, quote(self._access.token), path=f"{self._room}/", httponly=True)
            return entrance
        return problem(
            401,
            "The token is missing or wrong. Send 'Authorization: Bearer TOKEN', or open /?token=TOKEN.",
            {"www-authenticate": "Bearer"},
        )

    def _too_large(self, request: HTTPConnection) -> Response | None:
        is_past = int(request.headers.get("content-length", 0)) > self._max_bytes
        return problem(413, self._limit_in_words) if is_past else None

    def _limited(self, receive: Receive) -> Receive:
        """A chunked body states no length, so it is cut off where it passes the limit."""
        left = self._max_bytes

        async def receive_within_limit() -> Message:
            nonlocal left
            message = await receive()
            left -= len(message.get("body", b""))
            if left < 0:
                raise HTTPException(413, self._limit_in_words)
            return message

        return receive_within_limit

    @property
    def _limit_in_words(self) -> str:
        return f"The request is larger than this server's limit of {self._max_bytes / 1e6:g} MB."
