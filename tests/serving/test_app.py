import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import schemathesis
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import nextlook
from nextlook.model.model import Model
from nextlook.scenes import descriptions
from nextlook.serving import admission
from nextlook.serving.app import Limits, app_of
from nextlook.web.access import Access

from toys import SAVED, corner_images, run

CALIBRATED, FINDER = SAVED / "deployed-v2", SAVED / "finder-v2"
IMAGE = corner_images(1)[0][0]
GROUND = np.zeros((192, 256, 3), np.uint8) + np.uint8(90 + np.arange(192) // 10)[:, None, None]
GROUND[20:60, 70:110], GROUND[140:170, 200:230] = (230, 60, 60), (60, 60, 230)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def upload(path):
    return {"file": (path.name, path.read_bytes())}


def printed(command, model, path, **form):
    flags = [
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in form.items()
    ]
    return json.loads(run(command, model, path.name, "--json", *flags).stdout)


@pytest.mark.slow
def test_predict_answers_as_the_command_does(serving, tmp_path):
    client, answers = serving(CALIBRATED), []
    for name, pixels, form in [
        ("a.png", IMAGE, {}),
        ("<b>é.tif", IMAGE, {"steps": 2, "seed": 5, "forbid": "0,0,4,4", "travel_cost": 0.1}),
        ("black.png", 0 * IMAGE, {}),
        ("misnamed.jpg", IMAGE, {"stop_at": 0.6}),
    ]:
        Image.fromarray(pixels).save(path := tmp_path / name, "TIFF" if "tif" in name else "PNG")
        answers.append(client.post("/predict", files=upload(path), data=form).json())
        assert answers[-1] == printed("predict", CALIBRATED, path, **form)
    assert [each["guaranteed"] for each in answers] == [True, False, False, False]
    assert answers[2]["held"]
    assert answers[3]["remarks"]


@pytest.mark.parametrize(("name", "form"), [("a.png", {"seed": 3}), ("tiled.tif", {"scan": True})])
def test_find_answers_as_the_command_does(serving, tmp_path, name, form):
    Image.fromarray(GROUND).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "tiled.tif", GROUND, tile=(64, 64))
    client, expected = serving(FINDER, scenes=tmp_path), printed("find", FINDER, tmp_path / name, **form)
    assert expected["objects"]
    assert client.post("/find", files=upload(tmp_path / name), data=form).json() == expected
    assert client.post("/find", data={"path": name, **form}).json() == expected


def test_a_bad_request_is_told_its_cause(serving, png):
    client, good = serving(CALIBRATED, max_upload=0.01), png(IMAGE)
    for route, request, status, cause in [
        ("/predict", {"files": {"file": ("a.png", b"")}}, 422, "empty"),
        ("/predict", {"files": {"file": ("a.png", good["file"][1][:200])}}, 422, "truncated"),
        ("/predict", {"files": {"file": ("a.png", bytes(10_001))}}, 413, "0.01 MB"),
        ("/predict", {"data": {"file": "a.png"}}, 422, "file=@image.png"),
        ("/predict", {"content": good["file"][1]}, 422, "as `file`"),
        ("/predict", {"files": good, "data": {"steps": 9}}, 422, "from 1 to 3"),
        ("/predict", {"files": good, "data": {"step": 2}}, 422, "step: "),
        ("/predict", {"files": good, "data": {"forbid": "mask.png"}}, 422, "forbid"),
        ("/predict", {"files": good, "data": {"read_cost": 1e308}}, 422, "read_cost"),
        ("/predict", {"files": [*good.items()] * 2}, 422, "one file"),
        ("/episodes", {"json": {"height": 12, "width": 16}}, 422, "not JSON"),
        ("/predict?steps=2", {"files": good}, 422, "steps in the form"),
        ("/predict", {"data": {"path": "a.png"}}, 403, "--scenes"),
        ("/find", {"files": good}, 422, "cannot find objects"),
    ]:
        reply = client.post(route, **request)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text
    assert client.get("/health").json()["requests"] == 0


def test_a_path_cannot_leave_the_folder(serving, tmp_path):
    (folder := tmp_path / "scenes").mkdir()
    (tmp_path / "scenes-private").mkdir()
    for path in (folder / "a.png", secret := tmp_path / "scenes-private/a.png"):
        Image.fromarray(IMAGE).save(path)
    (folder / "link.png").symlink_to(secret)
    client = serving(CALIBRATED, scenes=folder)
    assert client.post("/predict", data={"path": "a.png"}).json()["label"]
    for path in (
        "../scenes-private/a.png",
        str(secret),
        "link.png",
        "../none.png",
        "a\0",
        f"{client.base_url}/",
    ):
        assert client.post("/predict", data={"path": path}).status_code == 403, path
    too_long = client.post("/predict", data={"path": "a" * 300})
    assert too_long.is_client_error
    assert str(tmp_path) not in too_long.text


def test_an_upload_leads_to_no_other_file(serving, png, tmp_path, monkeypatch):
    client, secret = serving(CALIBRATED), tmp_path / "secret.png"
    Image.fromarray(IMAGE).save(secret)
    vrt = f"<VRTDataset><SourceFilename>{secret}</SourceFilename></VRTDataset>"
    assert "known format" in client.post("/predict", files={"file": ("a.tif", vrt)}).json()["error"]
    for name in ("a.mrxs", "a.vms", "a.vsi"):  # alone, they hold a preview at most
        assert "slide" in client.post("/predict", files=png(IMAGE, name)).json()["error"]

    (tmp_path / "secret.png.msk").write_text("damaged")
    assert "error" in printed("predict", CALIBRATED, secret)
    assert client.post("/predict", files={"file": (str(secret), secret.read_bytes())}).json()["label"]

    (tmp_path / "set.ome").write_text("<OME>secret</OME>")
    pointer = '<OME UUID="urn:uuid:3"><BinaryOnly MetadataFile="set.ome"/></OME>'
    tifffile.imwrite(part := tmp_path / "part.tif", IMAGE, description=pointer, metadata=None)
    read, parse = [], descriptions.parse_xml
    monkeypatch.setattr(descriptions, "parse_xml", lambda text: read.append(text) or parse(text))
    assert client.post("/predict", files=upload(part)).json()["label"]
    assert read == [pointer]
    printed("predict", CALIBRATED, part)
    assert "secret" in read[-1]


def half_sent(client, route, files):
    """A connection, and the rest of its request."""
    request = client.build_request("POST", route, files=files)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection = socket.create_connection((request.url.host, request.url.port), timeout=60)
    connection.sendall(f"POST {route} HTTP/1.1\r\n{head}expect: 100-continue\r\n\r\n".encode())
    assert b" 100 " in connection.recv(1000)
    return connection, request.read()


def test_a_full_queue_refuses_and_a_stalled_upload_loses_its_seat(serving, png, monkeypatch):
    client = serving(CALIBRATED, queue=1)
    connection, body = half_sent(client, "/predict", png(IMAGE))
    with connection:
        refused = client.post("/predict", files=png(IMAGE))
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert client.get("/health").json()["requests"] == 1
        monkeypatch.setattr(admission, "STALL_SECONDS", 0.01)
        connection.sendall(body[:10])
        assert b" 408 " in connection.recv(1000)
    monkeypatch.setattr(admission, "STALL_SECONDS", 30)
    assert client.post("/predict", files=png(IMAGE)).is_success


def test_a_search_holds_up_no_prediction_and_ends_when_its_client_hangs_up(serving, png, monkeypatch):
    began, ended, never = (threading.Event() for _ in range(3))

    def endless(*_, progress, **__):
        began.set()
        try:
            while not never.wait(0.005):
                progress("Reading", 0)
        finally:
            ended.set()

    monkeypatch.setattr(Model, "find", endless)
    client = serving(FINDER)
    connection, body = half_sent(client, "/find", png(GROUND))
    with connection:
        connection.sendall(body)
        assert began.wait(30)
        assert client.post("/predict", files=png(GROUND)).is_success
        assert not ended.is_set()
    has_ended = ended.wait(30)
    never.set()
    assert has_ended


@pytest.mark.slow
def test_many_clients_each_get_their_own_answer(serving, png):
    client, model, images = serving(CALIBRATED), nextlook.load(CALIBRATED), corner_images(32)[0]
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(
            lambda at: client.post("/predict", files=png(images[at]), data={"seed": at}), range(32)
        )
    for at, reply in enumerate(replies):
        expected = model.predict(images[at], seed=at).as_printed() | {"path": "a.png"}
        assert reply.json() == expected | {"probability": pytest.approx(expected["probability"], abs=1e-5)}


def test_the_command_says_what_is_wrong_with_its_flags(serving):
    port = serving(CALIBRATED).base_url.port
    for flags, cause in [
        (("--port", port), f"Port {port} is in use"),
        (("--queue", 0), "--queue cannot be 0"),
        (("--scenes", "none"), "no folder of scenes"),
    ]:
        result = run("serve", CALIBRATED, *flags)
        assert (result.exit_code, cause in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_api_keeps_to_its_schema(png):
    limits = Limits(max_upload=1, queue=4, batch_size=4, max_episodes=100, idle=60)
    app = app_of(nextlook.load(FINDER), Access(), limits, None)
    schema = schemathesis.openapi.from_dict(app.openapi())
    schema.app = app
    schema.config.update(base_url="http://127.0.0.1")
    kept = [not_a_server_error, checks.status_code_conformance, checks.response_schema_conformance]
    modes, statuses = st.sampled_from(schemathesis.GenerationMode), set()

    @settings(max_examples=5, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def holds(operation, data):
        case = data.draw(modes.flatmap(lambda mode: operation.as_strategy(generation_mode=mode)))
        statuses.add(case.call_and_validate(checks=kept).status_code)

    for operation in schema.get_all_operations():
        holds(operation.ok())
    for route in ("/predict", "/find"):  # chance makes no image
        case = schema[route]["POST"].Case(
            body={"file": png(GROUND)["file"][1]}, media_type="multipart/form-data"
        )
        assert case.call_and_validate(checks=kept).status_code == 200
    assert statuses >= {200, 404, 422}
