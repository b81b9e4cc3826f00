import codecs
import inspect

import pytest
import typer

import nextlook
from nextlook import UsageError
from nextlook.cli.main import app
from nextlook.recipe import FLAGS, Recipe, read_config
from nextlook.sklearn import GlimpseClassifier

from toys import ROOT


@pytest.mark.parametrize(
    "content",
    [
        b"steps = 3\nhidden = 8\n",
        b"steps = 3\r\n[settings]\r\nhidden = 8",
        codecs.BOM_UTF8 + b'{"steps": 3, "hidden": 8}',
        "# taille cachée\nsteps = 3\nhidden = 8\n".encode("cp1252"),
        "steps = 3\nhidden = 8\n".encode("utf-16"),
    ],
)
def test_a_config_reads_however_it_was_saved(tmp_path, content):
    (tmp_path / "config").write_bytes(content)
    assert read_config(tmp_path / "config") == {"steps": 3, "settings": {"hidden": 8}}


@pytest.mark.parametrize(
    ("text", "message"), [("// mine\n{}", "not valid JSON"), ("[3]", "names and values")]
)
def test_a_bad_json_config_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "a.json")


def test_every_flag_is_a_documented_argument_and_a_flag_of_the_commands():
    commands = typer.main.get_command(app).commands
    for name, function in (("train", nextlook.train), ("compare", nextlook.compare)):
        assert FLAGS.keys() <= inspect.signature(function).parameters.keys()
        assert FLAGS.keys() <= {flag.name for flag in commands[name].params}
        assert all(f"\n    {flag}: " in function.__doc__ for flag in FLAGS)
    assert FLAGS.keys() - {"seed"} <= GlimpseClassifier().get_params().keys()
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert not [name for name in FLAGS if f"`--{name.replace('_', '-')}" not in manual]


def test_an_unknown_argument_is_a_type_error(data):
    with pytest.raises(TypeError, match="minuets"):
        nextlook.train(data, minuets=1)


def test_flags_win_over_the_config_and_a_budget_replaces_one_in_another_unit():
    given = read_config(
        {"minutes": 3, "flip": True, "jitter": 0.1, "seed": 4}, epochs=2, jitter=0.0, seed=None
    )
    assert given == {"epochs": 2, "seed": 4, "settings": {"flip": True, "jitter": 0.0}}


def test_a_pixel_size_is_in_metres_or_names_its_unit():
    given = [0.3, "0.3", "30cm", "300 mm", "3e5um", "300000µm", "3E8nm", ".3m"]
    assert [Recipe.parse({"pixel_size": each}).pixel_size for each in given] == pytest.approx([0.3] * 8)
    for bad in ("3ft", "cm", "-1", "0", "nan", 0):
        with pytest.raises(UsageError, match=r"not a length|cannot be"):
            Recipe.parse({"pixel_size": bad})
