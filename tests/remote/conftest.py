import os
from datetime import timedelta

import pytest
from servers import serving

from nextlook.remote import pieces, requests

NOWHERE = "127.0.0.1:0"


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch, tmp_path_factory):
    """With dummy keys, no metadata service, short waits and an empty cache."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "hush-hush",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_SKIP_SIGNATURE": "true",
        "NEXTLOOK_CACHE": str(tmp_path_factory.mktemp("cache")),
    }
    settings |= dict.fromkeys(
        ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL"), f"http://{NOWHERE}"
    )
    for name, value in (settings | dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), NOWHERE)).items():
        monkeypatch.setenv(name, value)
    brief = {"init_backoff": timedelta(seconds=0.001), "max_backoff": timedelta(seconds=0.004), "base": 2}
    monkeypatch.setitem(requests.RETRIES, "backoff", brief)
    pieces._memory.clear()


@pytest.fixture
def server(tmp_path):
    """Of `tmp_path`."""
    with serving(tmp_path) as running:
        yield running
