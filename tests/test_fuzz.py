"""What tools/fuzz.py has found, and a few seeded inputs for each of its targets."""

import random
import runpy
from pathlib import Path

import pytest

from nextlook import UsageError

FUZZ = runpy.run_path(Path(__file__).parents[1] / "tools" / "fuzz.py")

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    return FUZZ["targets"](tmp_path_factory.mktemp("fuzz"))


@pytest.mark.parametrize(
    ("name", "sound", "damaged", "message"),
    [
        ("text.episode", b'],"has_failed":true', b',1],"has_failed":true', "is damaged"),
        ("0.xml", b"<width>16", b"<width>NaN", "size is not a positive number"),
        ("coco.json", b'"height": 12', b'"height": NaN', "size is not a positive number"),
        ("data/onehot.csv", b"1.png;0", b"1.png;n/a", "line 3 has 'n/a'"),
    ],
)
def test_a_finding_gets_a_clear_error(targets, name, sound, damaged, message):
    path, content, read = targets[name]
    path.write_bytes(content.replace(sound, damaged))
    with pytest.raises(UsageError, match=message):
        read(path)


@pytest.mark.slow
def test_every_sound_input_reads_and_no_damaged_one_crashes(targets):
    draw = random.Random(0)
    for path, content, read in targets.values():
        for _ in range(20):
            FUZZ["attempt"]((path, content, read), FUZZ["mutated"](content, draw))
        path.write_bytes(content)
        read(path)
