"""The tutorial's commands, with a shorter budget and a stand-in for the download."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from toys import corner_images, run, save_dino

pytestmark = pytest.mark.slow

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(corner_images(25)[0]):
        path = Path("photos", ["cat", "dog"][number % 2], f"IMG_{number}.{['JPG', 'png'][number % 3 > 0]}")
        path = path if number else Path("new/a.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((40 + number, 30)).save(path)
    save_dino(Path("facebook/dinov2-small"))
    commands = re.findall(r"^nextlook (.*)", TUTORIAL.read_text(), re.MULTILINE)
    printed = {}
    for command in commands:
        result = run(*shlex.split(re.sub(r"--minutes \d+", "--epochs 1", command)))
        assert result.exit_code == 0, result.output
        printed[command.split()[0]] = result.stdout
    assert "24 readable images of 2 classes" in printed["check"]
    assert re.match(r"new/a\.jpg: (cat|dog) .* after 7 glimpse", printed["predict"])
    assert "a.jpg" in Path("why.html").read_text()
