import pickle
from pathlib import Path

import pytest

import nextlook
from nextlook.addresses import without_secrets
from nextlook.remote.urls import as_relative, common_folder, located


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("https://h/a.tif?X-Amz-Credential=hush&X-Amz-Date=1&X-Amz-Signature=hush", "https://h/a.tif"),
        ("https://h/a.tif?sv=1&se=2&sp=r&sig=hush", "https://h/a.tif"),
        ("HTTP://ann:hush@h:80/a%20b.tif#hush", "http://h:80/a%20b.tif"),
        ("https://ann:hush/hu@sh@h/a.tif?token=hush", "https://h/a.tif"),
        ("https://h:8/a@2x.png", "https://h:8/a@2x.png"),
        ("s3://key:hush/hush@bucket/a#1.tif", "s3://bucket/a#1.tif"),
    ],
)
def test_no_way_of_printing_a_url_shows_a_secret(given, name):
    url = located(given)
    assert {str(url), repr(url), f"{url}", str(nextlook.Table(given))} == {name}
    assert pickle.loads(pickle.dumps(url)).address == url.address
    assert without_secrets(f"See '{given}'.") == f"See '{name}'."
    error = nextlook.UsageError(f"{Path(given)} is no model.")
    assert "hush" not in f"{nextlook.Table(given)!r} {nextlook.Annotations(given)!r} {error} {error!r}"


def test_a_query_that_is_no_signature_tells_files_apart_and_stays_hidden():
    first, again, second = (located(f"http://h/get?id={each}") for each in ("hush&sig=1", "hush&sig=2", "b"))
    assert (first, str(first)) == (again, str(again))
    assert len({first, second}) == len({as_relative(first), as_relative(second)}) == 2
    assert "hush" not in f"{first} {as_relative(first)}"


@pytest.mark.parametrize("path", ["../../x", "%2e%2e/%2e%2e/x", "%2Fetc%2Fx", "a\\..\\x"])
def test_an_outputs_name_stays_in_its_folder(path, tmp_path):
    assert (tmp_path / as_relative(located(f"http://h:1/{path}"))).resolve().is_relative_to(tmp_path / "h_1")


def test_it_joins_and_splits_as_a_path_does():
    url = located("http://h/a/b/?sig=1") / "../c d/e#.ome.tif"
    assert (str(url), url.address.query) == ("http://h/a/c%20d/e%23.ome.tif", "sig=1")
    assert (url.name, url.stem, url.suffix, url.parent.name) == ("e#.ome.tif", "e#.ome", ".tif", "c d")
    assert url.relative_to(located("http://h/a/")) == Path("c d/e#.ome.tif")
    assert common_folder([url, url.parent]) == located("http://h/a")
    assert common_folder([url, Path("/a/b")]).parts == ()
