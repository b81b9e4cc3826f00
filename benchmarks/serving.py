"""`nextlook serve`: a request against the same call in Python, and many clients for a long time.

python benchmarks/serving.py MODEL IMAGES [--find] [--clients 32] [--minutes 10]
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

import nextlook
from nextlook.data.listing import image_files

ROUNDING = 1e-5  # of a probability that was computed in a batch
DAMAGED_EVERY = 50
SAMPLES = 10  # of the server's memory


class Client:
    """On one connection, as a service's client would be."""

    def __init__(self, port: int, route: str) -> None:
        self._connection, self._route = HTTPConnection("127.0.0.1", port, timeout=600), route

    def ask(self, path: Path, is_damaged: bool = False) -> tuple[int, dict[str, Any]]:
        head = f'--edge-of-form\r\nContent-Disposition: form-data; name="file"; filename="{path}"\r\n\r\n'
        body = head.encode() + path.read_bytes()[8 * is_damaged :] + b"\r\n--edge-of-form--\r\n"
        headers = {"Content-Type": "multipart/form-data; boundary=edge-of-form"}
        try:
            self._connection.request("POST", self._route, body, headers)
            reply = self._connection.getresponse()
            return reply.status, json.loads(reply.read())
        except (OSError, HTTPException):
            self._connection.close()
            return 0, {}


def is_same(answer: dict[str, Any], expected: dict[str, Any]) -> bool:
    gap = abs((answer.get("probability") or 0) - (expected.get("probability") or 0))
    return gap < ROUNDING and answer | {"probability": 0} == expected | {"probability": 0}


def timed(call: Callable[[Path], Any], path: Path) -> tuple[float, Any]:
    began = time.perf_counter()
    answer = call(path)
    return time.perf_counter() - began, answer


def latency(call: Callable[[Path], Any], client: Client, paths: list[Path]) -> dict[Path, dict[str, Any]]:
    """The two take turns, so that a busy machine slows both. It gives the right answers."""
    expected, pairs = {}, []
    for path in (paths[0], *paths):
        (direct, answer), (served, (_, reply)) = timed(call, path), timed(client.ask, path)
        expected[path] = json.loads(json.dumps(answer.as_printed()))
        assert reply == expected[path], path
        pairs.append((direct, served))
    direct, served = (1000 * median(each) for each in zip(*pairs[1:], strict=True))
    ratio = median(served / direct for direct, served in pairs[1:])
    print(f"Python {direct:.1f} ms, a request {served:.1f} ms: {ratio:.2f}× (medians; the target is 1.3×)")
    return expected


def soak(clients: list[Client], expected: dict[Path, dict[str, Any]], seconds: float, pid: int) -> bool:
    paths, began = list(expected), time.monotonic()

    def work(number: int) -> Counter[str]:
        outcomes = Counter[str]()
        for turn in count(number):
            if time.monotonic() > began + seconds:
                break
            path, is_damaged = paths[turn % len(paths)], turn % DAMAGED_EVERY == 0
            status, answer = clients[number].ask(path, is_damaged)
            is_right = status == 422 if is_damaged else is_same(answer, expected[path])
            outcomes["right" if is_right else "wrong" if status in (200, 422) else "lost"] += 1
        return outcomes

    with ThreadPoolExecutor(len(clients)) as pool:
        results, memory = pool.map(work, range(len(clients))), []
        for _ in range(SAMPLES):
            time.sleep(seconds / SAMPLES)
            memory.append(int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]))
    total = sum(results, Counter[str]())
    counts = ", ".join(f"{total[name]:,} {name}" for name in ("right", "wrong", "lost"))
    print(f"{len(clients)} clients: {counts}; {total.total() / (time.monotonic() - began):.1f} a second")
    print("The server's memory at each tenth of the time (MB):", *(each >> 10 for each in memory))
    return total["right"] == total.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--find", action="store_true")
    parser.add_argument("--limit", type=int, default=100, help="of the images")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    verb, paths = "find" if given.find else "predict", [*islice(image_files(given.images), given.limit)]
    command = [sys.executable, "-m", "nextlook", "serve", given.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            model, line = nextlook.load(given.model), server.stderr.readline()
            port = int((re.findall(r"http://127.0.0.1:(\d+)", line) or sys.exit(line))[0])
            expected = latency(getattr(model, verb), Client(port, f"/{verb}"), paths)
            clients = [Client(port, f"/{verb}") for _ in range(given.clients)]
            is_sound = soak(clients, expected, 60 * given.minutes, server.pid)
        finally:
            server.terminate()
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
