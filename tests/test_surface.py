"""A program written against a release keeps working: its surface may grow, and never shrinks or shifts."""

import json
from pathlib import Path

import pytest

import surface

RELEASES = sorted((Path(__file__).parent / "saved").glob("surface-*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def takes_the_same_calls(then, now):
    def positional(parameters):
        return [each for each in parameters if "POSITIONAL" in each[1]]

    added = [each for each in now if each not in then]
    return (
        all(each in now for each in then)
        and positional(now)[: len(positional(then))] == positional(then)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_a_changed_signature_is_noticed():
    def same(now):
        return takes_the_same_calls(surface.parameters(lambda a, b=1, *, c=2: 0), surface.parameters(now))

    assert same(lambda a, b=1, d=0, *, e=3, c=2: 0)
    assert not same(lambda a, d=0, b=1, *, c=2: 0)
    assert not same(lambda a, b=1, *, c=3: 0)
    assert not same(lambda a, b=1, *, c=2, e: 0)
    assert not same(lambda a, *, b=1, c=2: 0)


def test_every_name_is_there_and_takes_the_same_calls(released):
    now = surface.python_names()
    assert not released["python"].keys() - now.keys()
    for name, then in released["python"].items():
        assert then is None or takes_the_same_calls(then, now[name]), name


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
            assert flag | {"choices": then["choices"]} == then, (command, name)


def test_every_json_key_is_there(released, tmp_path):
    now = surface.json_keys(tmp_path)
    for output, then in released["json"].items():
        assert then
        assert not set(then) - set(now[output]), output
