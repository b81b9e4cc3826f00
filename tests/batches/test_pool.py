"""Batches on Dask. Most share a cluster whose workers are threads. Two start processes, which can die."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import cloudpickle
import distributed
import numpy as np
import psutil
import pytest
import tifffile

import nextlook
from nextlook.batches import cluster as clusters
from nextlook.batches import pool, working
from nextlook.batches.jobs import Job, Question
from nextlook.model import finder
from nextlook.portable import hunting

from toys import SAVED, run, spot_scenes, train_tiny, write_scenes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]

MODEL = SAVED / "model-v2-gain"


@pytest.fixture(scope="module", autouse=True)
def _no_probes():
    """Left to itself, Dask learns its own address from a socket that points elsewhere."""

    def own_address(host, *_, **__):
        assert host == "127.0.0.1"
        return host

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.utils._get_ip", own_address)
        yield


@pytest.fixture(scope="module")
def cluster():
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    quiet = {"scheduler_kwargs": {"dashboard": False}, "silence_logs": logging.CRITICAL, "memory_limit": 0}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, **where, **quiet
    ) as own:
        yield own


def scripted(act):
    """A model that needs no torch, and whose answer to a scene is `act(scene)`."""

    @dataclass
    class Answer:
        value: object
        error = None

        def model_copy(self, update):
            return self

    class Model:
        def predict(self, scene, options):
            return Answer(act(scene))

    return cloudpickle.dumps(Model())


def test_workers_print_and_write_what_one_process_does_and_keep_no_model(cluster, photos, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no image")
    alone, shared = (
        run("predict", MODEL, broken, photos / "dark", "--json", "--csv", tmp_path / f"{at}.csv", *flags)
        for at, flags in enumerate([(), ("--scheduler", cluster.scheduler_address)])
    )
    assert (shared.exit_code, shared.stdout, len(shared.stdout.splitlines())) == (1, alone.stdout, 101)
    assert (tmp_path / "0.csv").read_bytes() == (tmp_path / "1.csv").read_bytes()
    assert not [name for name in cluster.scheduler.worker_plugins if "nextlook" in name]
    result = run("predict", MODEL, photos, "--steps", 99, "--scheduler", cluster.scheduler_address)
    assert (result.exit_code, result.stderr.startswith("Error: --steps")) == (2, True)


def test_a_huge_scene_is_shared_and_its_answer_is_exactly_the_same(cluster, tmp_path, monkeypatch):
    scenes, labels, boxes = spot_scenes(64, classes=("none", "across"))
    folder, table = write_scenes(tmp_path, scenes[:16], labels[:16], boxes[:16])
    model = train_tiny(folder, method="zoom", boxes=table, epochs=1)
    model._classifier.method.objects.promise[1] = 20  # or so raw a model would propose nothing
    model._classifier.method.observer.levels[0].network.finder.centres.bias.data += 3
    tifffile.imwrite(path := tmp_path / "long.tif", np.hstack(scenes), tile=(96, 128), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[40])
        file.write(b"damaged")
    kinds, helped = set(), finder.Quest.adopted

    def adopted(self, share):
        kinds.update(request.kind for request in share.outcome[1])
        return helped(self, share)

    monkeypatch.setattr(finder.Quest, "adopted", adopted)
    monkeypatch.setattr(finder, "_LEAST_SHARED", 1)
    monkeypatch.setattr(hunting, "_SAMPLED", 8)
    (shared,) = nextlook.find(model, [path], scheduler=cluster.scheduler_address)
    alone = model.find(path)
    assert (kinds >= {"overview", "search", "random"}, alone.partial) == (True, True)
    assert shared.model_dump(exclude={"bytes_fetched"}) == alone.model_dump(exclude={"bytes_fetched"})
    assert shared.bytes_fetched >= path.stat().st_size / 2


def test_an_answer_is_kept_before_its_turn_and_few_scenes_are_taken_ahead(cluster, tmp_path, monkeypatch):
    def act(scene):
        while scene == 0 and not (tmp_path / "kept").exists():
            time.sleep(0.01)
        return scene

    def keep(job):
        kept.append(job.scene)
        (tmp_path / "kept").touch()

    monkeypatch.setattr(pool, "_MOST_IN_TASK", 4)
    monkeypatch.setattr(working, "TASK_SECONDS", 0)  # so that each task hands back all but one scene
    kept, taken = [], []
    jobs = (taken.append(number) or Job(number) for number in range(40))
    with clusters.connected(scripted(act), None, cluster.scheduler_address) as (client, parcel):
        for number, job in enumerate(pool.Pool(client, parcel, Question("predict"), keep).mapped(jobs)):
            assert (job.answer.value, len(taken) - number <= 32) == (number, True)
    assert (kept[0] != 0, sorted(kept)) == (True, [*range(40)])


def test_a_death_is_survived_and_only_the_scene_that_always_kills_is_bad(tmp_path):
    def act(scene):
        if scene == "always" or (scene == "once" and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os._exit(1)
        return scene

    before = dict(os.environ)
    with clusters.connected(scripted(act), 1, None) as (client, parcel):
        jobs = map(Job, ["once", "always", "beside"])
        once, always, beside = pool.Pool(client, parcel, Question("predict"), id).mapped(jobs)
    assert (once.answer.value, beside.answer.value, "died" in always.answer.error) == ("once", "beside", True)
    assert dict(os.environ) == before


def test_a_local_cluster_is_private_and_a_kill_ends_it_and_loses_no_answer(photos, tmp_path):
    os.mkfifo(endless := tmp_path / "endless.png")  # which the worker waits on
    command = [
        "predict",
        MODEL,
        photos / "dark" / "000.png",
        endless,
        "--json",
        "--csv",
        tmp_path / "out.csv",
    ]
    process = psutil.Popen(
        [sys.executable, "-m", "nextlook", *command, "--workers", "1"], stdout=subprocess.PIPE
    )
    try:
        first, family = json.loads(process.stdout.readline()), process.children(recursive=True)
        ports = [each.laddr for one in (process, *family) for each in one.net_connections() if not each.raddr]
        assert {host for host, _ in ports} == {"127.0.0.1"}
        for host, port in ports:
            with suppress(OSError), socket.create_connection((host, port), timeout=1) as link:
                link.sendall(b"GET /status HTTP/1.0\r\n\r\n")
                assert b"200 OK" not in link.recv(100)
    finally:
        process.kill()
        process.wait()
    deadline = time.monotonic() + 20
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not (tmp_path / "out.csv").exists()
    endless.unlink()
    endless.symlink_to(photos / "light" / "001.png")
    result = run(*command, "--resume")
    assert ("left 1 answer" in result.stderr, json.loads(result.stdout.splitlines()[0])) == (True, first)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["endless.png", "out.csv"]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_scheduler_that_does_not_answer_is_named(photos, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run(
            "predict", MODEL, photos, "--scheduler", address := f"127.0.0.1:{unused.getsockname()[1]}"
        )
    assert (result.exit_code, f"No Dask scheduler answers at {address}" in result.stderr) == (2, True)
