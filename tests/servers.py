"""A web server on loopback, with ranges, a record of what it sent, and scripted faults."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Sent(NamedTuple):
    method: str
    path: str
    status: int
    start: int
    length: int
    began: float


class Server(ThreadingHTTPServer):
    """`fault` gets each request, and may give a status, or "drop", "cut", "stall" or "move"."""

    request_queue_size = 256
    has_ranges = has_etags = True

    def __init__(self, root, delay):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.delay, self.sent, self.fault = root, delay, [], lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    @property
    def bytes_sent(self):
        return sum(each.length for each in self.sent)

    @property
    def round_trips(self):
        """The longest chain of requests, each of which began after the one before was answered."""
        count, free = 0, 0
        for began in sorted(each.began for each in self.sent):
            if began >= free:
                count, free = count + 1, began + self.delay
        return count

    def sent_twice(self):
        spans = sorted((each.path, each.start, each.start + each.length) for each in self.sent if each.length)
        return [other for one, other in pairwise(spans) if one[0] == other[0] and other[1] < one[2]]

    def handle_error(self, *_):
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        server, self.began = self.server, time.monotonic()
        self.name = unquote(urlsplit(self.path).path)[1:]
        time.sleep(server.delay)
        self.fault, file = server.fault(self), server.root / self.name
        if self.fault in ("drop", "stall"):
            time.sleep(0.5 * (self.fault == "stall"))
            self.close_connection = True
        elif self.fault == "move":
            self.answer(302, {"Location": self.path})
        elif isinstance(self.fault, int) or not file.is_file():
            self.answer(self.fault if isinstance(self.fault, int) else 404)
        else:
            self.send_file(file, file.stat())

    do_HEAD = do_GET

    def send_file(self, file, found):
        server, size, tag = self.server, found.st_size, f'"{found.st_mtime_ns:x}-{found.st_size:x}"'
        headers = {"Last-Modified": formatdate(found.st_mtime, usegmt=True)}
        headers |= {"ETag": tag} if server.has_etags else {}
        asked = server.has_ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        start, end = 0, size
        if asked:
            start = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
            end = min(size, int(asked[2]) + 1) if asked[1] and asked[2] else size
            if start >= size:
                return self.answer(416)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        with file.open("rb") as content:
            content.seek(start)
            return self.answer(206 if asked else 200, headers, content.read(end - start), start)

    def answer(self, status, headers=(), body=b"", start=0):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.close_connection = self.fault == "cut"
        body = b"" if self.command == "HEAD" else body[: len(body) // 2] if self.fault == "cut" else body
        self.server.sent.append(Sent(self.command, self.name, status, start, len(body), self.began))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(root, delay=0.0):
    """Each request waits `delay` seconds."""
    with Server(root, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
