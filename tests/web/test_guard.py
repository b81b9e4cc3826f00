import asyncio
import socket
from pathlib import Path

import httpx2
import pytest
from fastapi import Request, UploadFile
from fastapi.testclient import TestClient

from nextlook import NextlookError, UsageError
from nextlook.web.access import Access
from nextlook.web.server import Server, guarded_app

HERE = "http://127.0.0.1:8000"


@pytest.fixture(autouse=True)
def no_token_of_the_developer(monkeypatch):
    monkeypatch.delenv("NEXTLOOK_TOKEN", raising=False)


def app_for(access):
    app = guarded_app("test", access, 1000, [Path("/srv/my scenes")])
    app.get("/")(lambda: "home")

    @app.post("/echo")
    async def echo(request: Request):
        return len(await request.body())

    @app.post("/form")
    def form(file: UploadFile):
        return file.size

    @app.get("/fail/{kind}")
    def fail(kind: int):
        raise (UsageError, NextlookError, KeyError)[kind](
            "/srv/my scenes/a/1.tif differs from '/opt/x/2.tif'."
        )

    return app


def client(**access):
    return TestClient(app_for(Access.of(**access)), HERE, raise_server_exceptions=False)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:8000", "LOCALHOST", "127.0.0.1:1234", "[::1]:8000")),
        *((host, 400) for host in ("other.test:8000", "localhost.other.test", "127.0.0.1.other.test", "")),
        *((host, 400) for host in ("localhost@other.test", "0.0.0.0:8000", "192.0.2.1")),
    ],
)
def test_a_foreign_host_is_refused(host, status):
    assert client().get("/", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1:8001"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "image"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"},
    ],
)
def test_another_site_neither_reads_nor_posts(headers):
    assert client().get("/", headers=headers).status_code == 403
    assert client().post("/echo", data={"a": "b"}, headers=headers).status_code == 403


def test_our_own_page_and_a_link_to_it_pass():
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert (
        client().post("/echo", headers={"origin": HERE, "sec-fetch-site": "same-origin"}).status_code == 200
    )
    assert client().post("/echo", headers=link).status_code == 403
    page = client().get("/", headers=link)
    assert page.json() == "home"
    assert page.headers["cross-origin-resource-policy"] == "same-origin"
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(
    "reach", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"allow_hosts": ["a.test"]}]
)
def test_what_others_can_reach_has_a_token(reach):
    access = Access.of(**reach)
    asker = TestClient(app_for(access), HERE)
    assert asker.get("/").status_code == asker.get("/openapi.json").status_code == 401
    assert asker.get("/", headers={"authorization": "Bearer é".encode()}).status_code == 401
    assert asker.get("/?token=wrong").status_code == 401
    shown = {"authorization": f"Bearer {access.token}"}
    assert asker.get("/", headers=shown).status_code == 200
    assert asker.get("/", headers=shown | {"host": "other.test"}).status_code == 400
    assert asker.get("/", headers=shown | {"host": reach.get("allow_hosts", ["192.0.2.1"])[0]}).is_success


def test_a_link_leaves_a_cookie_that_no_other_path_gets():
    asker = client(token='s;e"cret')
    page = asker.get("/", params={"token": 's;e"cret'})
    assert page.json() == "home"
    assert "cret" not in str(page.url)
    assert asker.post(page.url.join("echo"), content=b"abc").json() == 3
    assert asker.post("/echo").status_code == 401
    assert client(token='s;e"cret').get(page.url).status_code == 401


def test_the_token_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("NEXTLOOK_TOKEN", "abc")
    assert (Access.of().token, Access.of(token="def").token) == ("abc", "def")
    with pytest.raises(UsageError, match="'token' must be"):
        Access.of("0.0.0.0", "")


@pytest.mark.parametrize("path", ["/echo", "/form"])
@pytest.mark.parametrize(("length", "chunks_read"), [([(b"content-length", b"1001")], 0), ([], 3)])
def test_a_body_past_the_limit_is_not_read(path, length, chunks_read):
    read, sent = [], []

    async def receive():
        start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        read.append(start.ljust(400))
        return {"type": "http.request", "body": read[-1] if len(read) == 1 else bytes(400), "more_body": True}

    async def send(message):
        sent.append(message)

    headers = [(b"host", b"localhost"), (b"content-type", b"multipart/form-data; boundary=x"), *length]
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}
    asyncio.run(app_for(Access.of())(scope, receive, send))
    assert (sent[0]["status"], len(read)) == (413, chunks_read)
    assert b"limit of 0.001 MB" in sent[1]["body"]


def test_errors_name_the_cause_and_no_folder():
    usage, ours, unforeseen = (client().get(f"/fail/{kind}") for kind in range(3))
    assert (usage.status_code, ours.status_code, unforeseen.status_code) == (422, 500, 500)
    assert usage.json() == ours.json() == {"error": "a/1.tif differs from '2.tif'."}
    assert "tif" not in unforeseen.json()["error"]
    assert client().post("/form").json() == {"error": "file: Field required."}


def test_a_server_answers_holds_its_port_and_frees_it():
    with Server(Access.of(), 0).start(app_for(Access.of())) as server:
        assert httpx2.post(f"{server.url}/echo", content=bytes(1000), trust_env=False).json() == 1000
        port = int(server.url.rpartition(":")[2])
        with pytest.raises(UsageError, match=f"Port {port} is in use"):
            Server(Access.of(), port)
    socket.create_server(("127.0.0.1", port)).close()
