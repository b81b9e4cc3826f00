import json
from functools import partial

import numpy as np
import pytest
from cachetools import TTLCache

import nextlook
from nextlook import Box
from nextlook.serving import live

from toys import SAVED, corner_images

CALIBRATED, IMAGE, SIZE = SAVED / "deployed-v2", corner_images(1)[0][0], {"height": 12, "width": 16}


def send(client, state, files, **form):
    return client.put(f"/episodes/{state['id']}/reads/{state['read']}", files=files, data=form)


def played(client, state, image, png):
    while not state["done"]:
        files = png(image[Box(**state["box"]).slices])
        state, again = (send(client, state, files).json() for _ in range(2))  # as if a reply had been lost
        assert state == again
    return state["answer"]


@pytest.mark.parametrize("name", ["deployed-v2", "v2/zoom"])
def test_an_episode_answers_as_predict_does(serving, png, name):
    client = serving(SAVED / name, max_episodes=1)
    for image in (IMAGE, 0 * IMAGE):
        state = client.post("/episodes", data=SIZE | {"seed": 2}).json()
        expected = nextlook.load(SAVED / name).predict(image, seed=2).as_printed()
        rounded = {"probability": pytest.approx(expected["probability"], abs=1e-5)}
        assert played(client, state, image, png) == expected | rounded
    assert expected["held"]


def test_a_search_finds_what_find_does(serving, png):
    ground = np.zeros((128, 160, 3), np.uint8) + np.uint8(90 + np.arange(128) // 7)[:, None, None]
    ground[20:60, 70:110] = 230, 60, 60
    client = serving(SAVED / "finder-v2")
    answer = played(
        client, client.post("/episodes/find", data={"height": 128, "width": 160}).json(), ground, png
    )
    expected = json.loads(json.dumps(nextlook.load(SAVED / "finder-v2").find(ground).as_printed()))
    assert answer["counts"] == expected["counts"]
    assert answer["objects"] == [pytest.approx(each, abs=1e-4) for each in expected["objects"]] != []


def test_a_refused_read_changes_nothing_and_a_failed_one_ends_the_guarantee(serving, png):
    client = serving(CALIBRATED)
    state = client.post("/episodes", data=SIZE).json()
    assert "The box is 4×4" in send(client, state, png(IMAGE)).json()["error"]
    assert "known format" in send(client, state, {"file": b"nothing"}).json()["error"]
    assert send(client, state | {"read": 1}, png(IMAGE[:4, :4])).status_code == 409
    assert client.get(f"/episodes/{state['id']}").json() == state
    state = client.put(f"/episodes/{state['id']}/failures/0").json()
    state = send(client, state, png(IMAGE), box="0,0,12,16").json()
    answer = played(client, state, IMAGE, png)
    assert (answer["guaranteed"], answer["lapsed"]) == (False, ["failed read"])


def test_a_dead_camera_ends_without_an_answer(serving):
    client = serving(CALIBRATED)
    state = client.post("/episodes", data=SIZE).json()
    while not state["done"]:
        state = client.put(f"/episodes/{state['id']}/failures/{state['read']}").json()
    assert "the reads failed" in state["error"]
    assert "answer" not in state


def test_episodes_are_bounded_in_number_and_in_idle_time(serving, monkeypatch):
    now = [0]
    monkeypatch.setattr(live, "TTLCache", partial(TTLCache, timer=lambda: now[0]))
    client = serving(CALIBRATED, max_episodes=2, idle=10)
    start = partial(client.post, "/episodes", data=SIZE)
    busy, idle = (f"/episodes/{start().json()['id']}" for _ in range(2))
    for _ in range(2):
        assert start().status_code == 429
        now[0] += 6
        assert client.get(busy).is_success
    assert "idle for 10 seconds" in client.get(idle).json()["error"]
    assert [start().status_code for _ in range(2)] == [200, 429]
    assert client.delete(busy).status_code == 204
    assert start().is_success
