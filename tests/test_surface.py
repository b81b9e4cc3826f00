"""A program written from a release's manual keeps working."""

import json

import pytest

import surface
from toys import ROOT, SAVED

RELEASES = sorted(SAVED.glob("surface-*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def test_every_name_that_was_shown_is_there_and_takes_its_arguments(released):
    now = surface.python_names()
    changelog = (ROOT / "CHANGELOG.md").read_text()  # a name may go only with an upgrade step
    assert not [name for name in released["python"].keys() - now.keys() if f"`{name}`" not in changelog]
    kept = {name: then for name, then in released["python"].items() if name in now}
    lost = {name: {*then} - {*surface.arguments_of(now[name])} for name, then in kept.items()}
    assert not {name: arguments for name, arguments in lost.items() if arguments}


def test_every_name_that_was_shown_can_still_be_looked_up(released):
    """In the manual, or in the API reference, which lists each public name and each documented member."""
    changelog, shown = (ROOT / "CHANGELOG.md").read_text(), surface.shown_names(surface.shown_words())
    assert not [name for name in released["python"].keys() - shown.keys() if f"`{name}`" not in changelog]


def test_a_subclass_has_no_more_to_write(released):
    now = surface.abstract_methods()
    for name, then in released["abstract"].items():
        assert set(now[name]) <= set(then), name


def test_every_command_takes_the_same_flags(released):
    now = surface.commands()
    for command, flags in released["commands"].items():
        arguments = [[name for name in each if not name.startswith("-")] for each in (flags, now[command])]
        assert arguments[0] == arguments[1]
        assert not [name for name, flag in now[command].items() if flag["required"] and name not in flags]
        for name, then in flags.items():
            flag = now[command][name]
            assert set(then["choices"]) <= set(flag["choices"]), (command, name)
            assert then["required"] or not flag["required"], (command, name)


@pytest.mark.slow
def test_every_json_key_that_was_shown_is_there(released, tmp_path):
    now = surface.json_keys(tmp_path)
    for output, then in released["json"].items():
        assert then
        assert not set(then) - set(now[output]), output
