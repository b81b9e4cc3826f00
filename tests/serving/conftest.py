import io
from contextlib import ExitStack

import httpx2
import pytest
from PIL import Image

import nextlook


@pytest.fixture
def serving(monkeypatch):
    """Starts a server on loopback, and gives its client."""
    monkeypatch.delenv("NEXTLOOK_TOKEN", raising=False)
    with ExitStack() as stack:

        def start(model, **options):
            server = stack.enter_context(nextlook.serve(model, port=0, wait=False, **options))
            return stack.enter_context(httpx2.Client(base_url=server.url, trust_env=False, timeout=60))

        yield start


@pytest.fixture(scope="session")
def png():
    """Makes the `files` of a request."""

    def files(pixels, name="a.png"):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return {"file": (name, file.getvalue())}

    return files
