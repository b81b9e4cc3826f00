"""Data sets, and the commands, on a web server and in buckets."""

import json
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook.cache import cache_folder
from nextlook.data.catalog import Catalog
from nextlook.data.listing import image_files
from nextlook.data.readers import read_data
from nextlook.errors import FetchError
from nextlook.remote.urls import located
from nextlook.scenes.images import open_scene

from toys import corner_images, run, same_weights, train_tiny, write_folders

IMAGES, LABELS = corner_images(12)
BOXES = "file,label,xmin,ymin,xmax,ymax\n"

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


@pytest.fixture
def names(tmp_path):
    write_folders(tmp_path / "photos", IMAGES, LABELS)
    return [each.relative_to(tmp_path).as_posix() for each in image_files(tmp_path / "photos")]


def table(path, cells):
    path.write_text("image,label\n" + "".join(f"{each},{each.split('/')[-2]}\n" for each in cells))
    return path


def contents(data, **options):
    (examples,) = read_data(data, **options).values()
    return sorted(
        zip(Catalog(examples).fingerprints().tolist(), (each.label for each in examples), strict=True)
    )


@pytest.fixture(scope="module")
def moto():
    from moto.server import ThreadedMotoServer

    (running := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield f"http://127.0.0.1:{running.get_host_and_port()[1]}"
    running.stop()


@pytest.fixture
def upload(moto, monkeypatch, tmp_path):
    """Puts all of `tmp_path` in a new bucket. Google's XML interface is S3's, so moto serves for both."""
    bucket = f"b{abs(hash(tmp_path))}"

    def put(key="", content=b""):
        headers = {"Content-Type": "application/octet-stream", "x-amz-acl": "public-read"}
        urlopen(Request(f"{moto}/{bucket}/{key}", content, headers, method="PUT")).close()

    def everything():
        put()
        for file in filter(Path.is_file, tmp_path.rglob("*")):
            put(file.relative_to(tmp_path).as_posix(), file.read_bytes())
        return bucket

    for name in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL"):
        monkeypatch.setenv(name, moto)
    return everything


def test_tables_of_urls_and_at_urls_give_what_the_folder_does(server, names, tmp_path_factory):
    table(server.root / "relative.csv", names)
    table(server.root / "links.csv", links := [f"{server.url}/{each}?token=hush" for each in names])
    here = table(tmp_path_factory.mktemp("tables") / "links.csv", links)
    for data in (here, here.parent, f"{server.url}/relative.csv", f"{server.url}/links.csv"):
        assert contents(data) == contents(server.root / "photos")


def test_a_table_beside_its_images_fetches_nothing(server, names):
    links = table(server.root / "links.csv", [f"{server.url}/{each}" for each in names])
    assert (contents(links), server.sent) == (contents(server.root / "photos"), [])


def test_the_catalog_notices_a_changed_image(server, names):
    before = contents(url := f"{server.url}/{table(server.root / 'a.csv', names).name}")
    Image.fromarray(255 - IMAGES[0]).save(server.root / names[0])
    assert before != contents(url) == contents(server.root / "photos")


def test_check_takes_boxes_at_a_url_and_names_what_is_missing(server, names):
    links = [f"{server.url}/{each}?sig=hush" for each in [*names, names[0].replace(".png", "0000.png")]]
    table(server.root / "a.csv", links)
    (server.root / "boxes.csv").write_text(f"{BOXES}{links[0]}2,{names[0].split('/')[1]},1,2,5,7\n")
    flags = "--boxes", f"{server.url}/boxes.csv?sig=hush", "--plot", server.root / "boxes.png", "--json"
    result = run("check", f"{server.url}/a.csv?sig=hush", *flags)
    (box,) = json.loads(result.stdout)["boxes"]
    assert (box["path"], box["top"], box["width"]) == (f"{server.url}/{names[0]}", 2, 4)
    assert "0000.png" in result.stdout
    assert "no such file" in result.stdout
    assert "hush" not in result.output


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("a.csv?sig=hush", 404, "There is no data at"),
        ("a.csv?sig=hush", 403, "expired"),
        ("a/", 404, "cannot list"),
    ],
)
def test_a_data_set_that_cannot_be_had_gets_one_error(server, name, status, words):
    server.fault = lambda request: status
    result = run("check", f"{server.url}/{name}")
    (line,) = result.output.splitlines()
    assert result.exit_code == 2
    assert words in line
    assert f"{server.url}/a" in line
    assert "hush" not in line


def test_links_that_have_all_expired_get_one_error(server, names, tmp_path_factory):
    links = table(
        tmp_path_factory.mktemp("table") / "a.csv", [f"{server.url}/{each}?sig=1" for each in names]
    )
    server.fault = lambda request: 403
    with pytest.raises(FetchError, match=f"{names[0]}: .* may have expired"):
        nextlook.check(links)


@pytest.mark.parametrize(("flags", "words"), [(["--plot"], "Only scenes"), ([], "extra argument")])
def test_a_url_out_of_place_is_refused_without_its_secret(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    result = run("check", ".", *flags, "https://127.0.0.1:0/a.png?sig=hush")
    assert (result.exit_code, words in result.output, "hush" in result.output) == (2, True, False)


@pytest.mark.slow
def test_one_remote_scene_with_boxes_is_a_data_set(server, tmp_path_factory):
    pixels, rows = np.full((512, 512, 3), 90, np.uint8), BOXES
    pixels[::7] = 99
    for top, left in 128 * np.argwhere(np.ones((4, 4))) + 40:
        pixels[top : top + 20, left : left + 20] = 230, 60, 60
        rows += f"a.tif,red,{left},{top},{left + 20},{top + 20}\n"
    tifffile.imwrite(server.root / "a.tif", pixels, tile=(64, 64))
    (server.root / "boxes.csv").write_text(rows)
    scene, boxes = (f"{server.url}/{name}?sig=hush" for name in ("a.tif", "boxes.csv"))
    model = train_tiny(
        scene, method="zoom", boxes=boxes, epochs=1, out=(out := tmp_path_factory.mktemp("run"))
    )
    local = train_tiny(server.root / "a.tif", method="zoom", boxes=server.root / "boxes.csv", epochs=1)
    assert same_weights(model, local)
    assert not any(b"hush" in each.read_bytes() for each in out.iterdir())


@pytest.mark.slow
def test_training_on_links_gives_the_same_model_and_saves_no_secret(server, names, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    links = table(out / "a.csv", [f"{server.url}/{each}?sig=hush" for each in names])
    model = train_tiny(links, method="gain", epochs=1, out=out / "model")
    assert same_weights(model, train_tiny(table(server.root / "a.csv", names), method="gain", epochs=1))
    assert not [each for each in server.sent_twice() if each[2] > 1]  # a first byte confirms a signed link
    url = f"{server.url.replace('//', '//ann:hush@')}/{names[0]}?sig=hush"
    outputs = "--csv", out / "out/a.csv", "--geojson", out / "out"
    for arguments in (
        ("eval", links, "--split", "all", "--mistakes", out / "mistakes.csv"),
        ("predict", url, *outputs),
        ("explain", url, "--out", out / "why.html"),
    ):
        result = run(arguments[0], out / "model", *arguments[1:])
        assert result.exit_code == 0, result.output
        assert "hush" not in result.output
    assert model.predict(url) == model.predict(server.root / names[0]).model_copy(
        update={"path": f"{server.url}/{names[0]}"}
    )
    links.unlink()
    for file in filter(Path.is_file, [*out.rglob("*"), *cache_folder().iterdir()]):
        assert b"hush" not in bytes(file) + file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_serves_as_a_folder(upload, names, tmp_path, scheme):
    pixels = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(64, 64))
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=LABELS)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / f"{Path(names[0]).stem}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (tmp_path / "labels/classes.txt").write_text(names[0].split("/")[1])
    root = f"{scheme}://{upload()}"
    assert [*map(str, image_files(located(root)))] == [f"{root}/{each}" for each in ["a.tif", *names]]
    assert contents(f"{root}/photos/") == contents(f"{root}/a.npz") == contents(tmp_path / "photos")
    (box,) = nextlook.check(f"{root}/photos", boxes=f"{root}/labels").boxes
    assert (box["path"], box["width"]) == (f"{root}/{names[0]}", 8)
    scene = open_scene(f"{root}/a.tif")
    np.testing.assert_array_equal(scene[128:192, :64], pixels[128:192, :64])
    assert scene.traffic.bytes < pixels.nbytes / 4
    tifffile.imwrite(tmp_path / "a.tif", 255 - pixels, tile=(64, 64))
    upload()
    with pytest.raises(FetchError, match="changed on the server"):
        scene.read()
    with pytest.raises(FetchError, match="no such file"):
        open_scene(f"{root}/b.tif")
