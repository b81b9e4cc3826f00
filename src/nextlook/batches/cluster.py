"""A Dask cluster for one batch, whose workers all hold the model."""

import logging
import os
import pickle
import secrets
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

from nextlook.errors import NextlookError, UsageError, first_line

try:
    import dask
    from distributed import Client, LocalCluster, WorkerPlugin
except ImportError:
    raise UsageError(
        "Workers need the 'cluster' extra. Run: pip install 'dask[distributed]' cryptography"
    ) from None

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
_LOCAL = {
    "distributed.scheduler.allowed-failures": 1,  # `Pool` then tries the scene alone
    # Dask always opens a port for its pages. With these, it serves none.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # or each layer's pages fault anew
}


class Parcel(WorkerPlugin):
    """The scheduler gives it to each worker, whenever that joins. So none needs the model's folder."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled, self._version = pickled, version("nextlook")

    def setup(self, worker: Any) -> None:
        if (own := version("nextlook")) != self._version:
            raise UsageError(
                f"A worker has nextlook {own}, and not {self._version}. Install the same on all."
            )
        self.model, self._pickled = pickle.loads(self._pickled), b""
        self.opened: tuple[str, Any] = "", None  # the scene that it last helped with


@contextmanager
def connected(pickled: bytes, workers: int | None, scheduler: str | None) -> Iterator[tuple[Client, str]]:
    """A client, and the name under which the workers hold the model."""
    name = f"nextlook-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        try:
            address = stack.enter_context(_local(workers)) if workers else scheduler
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            if workers:
                raise NextlookError(
                    f"The workers did not start: {first_line(error)}. "
                    'A script that starts them must do so under `if __name__ == "__main__":`.'
                ) from error
            raise UsageError(f"No Dask scheduler answers at {scheduler}: {first_line(error)}") from None
        try:
            if not workers:
                stack.callback(_take_back, client, name)
            client.register_plugin(Parcel(pickled), name)
        except (ImportError, AttributeError, RuntimeError) as error:
            raise UsageError(
                f"The cluster cannot load the model: {first_line(error)}. "
                "Install the same packages on the scheduler and on every worker."
            ) from error
        yield client, name


@contextmanager
def contact() -> Iterator[None]:
    try:
        yield
    except (CancelledError, OSError) as error:
        raise NextlookError(f"Lost contact with the scheduler: {first_line(error)}") from error


@contextmanager
def _local(workers: int) -> Iterator[LocalCluster]:
    """A scheduler runs whatever it is sent, so only this process gets the keys to it."""
    before = set(os.environ)
    with (
        dask.config.set(_LOCAL),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,  # or a large scene would fail with many workers, and not with few
            host=_LOOPBACK,
            security=True,
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        added = set(os.environ) - before  # by Dask, for its workers
        try:
            yield cluster
        finally:
            for name in added:
                os.environ.pop(name, None)


def _take_back(client: Client, name: str) -> None:
    with suppress(Exception):  # whatever ended the batch says more
        client.unregister_worker_plugin(name)
