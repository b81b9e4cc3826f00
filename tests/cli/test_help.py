import re

import pytest
import typer

from nextlook.cli.help import COMMON_FLAGS, JOBS, TOPICS
from nextlook.cli.main import app

from toys import run

COMMANDS = typer.main.get_command(app).commands
FLAGS = {
    name: [flag.opts[0] for flag in command.params if flag.opts[0].startswith("-")]
    for name, command in COMMANDS.items()
}


def test_each_command_stands_under_one_job_with_a_whole_sentence():
    listed = run("--help").stdout.partition(f"{next(iter(JOBS))}:")[2]
    assert sorted(re.findall(r"^  (\w+)  .*\w\.$", listed, re.MULTILINE)) == sorted(COMMANDS)
    assert re.search(r"Use a model:\n  find ", listed)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_shown_once_and_the_common_ones_first(name):
    shown = re.findall(r"^  (--[\w-]+)(?: [^a-z]|$)", run(name, "--help").stdout, re.MULTILINE)
    common = COMMON_FLAGS.get(name, "").split()
    assert sorted(shown) == sorted([*FLAGS[name], "--help"])
    assert shown[: len(common)] == common


def test_the_topics_name_only_flags_that_exist():
    assert {*" ".join(TOPICS.values()).split()} <= {flag for flags in FLAGS.values() for flag in flags}
