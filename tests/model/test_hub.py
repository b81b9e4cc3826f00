from pathlib import Path

import huggingface_hub
import pytest

import nextlook
from nextlook import UsageError

from toys import same_weights


def test_a_hub_name_is_fetched_unless_it_could_be_a_folder(model, model_folder, tmp_path, monkeypatch):
    asked = []

    def download(name, allow_patterns):
        asked.append((name, allow_patterns))
        if name != "someone/digits":
            raise OSError("404 Not Found\nand more")
        return str(model_folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for local in ("runs/typo", "./someone/digits", Path("someone/digits"), "digits"):
        with pytest.raises(UsageError, match="is not a model"):
            nextlook.load(local)
    assert same_weights(nextlook.load("someone/digits"), model)
    assert asked == [("someone/digits", ["config.json", "model.safetensors"])]
    with pytest.raises(UsageError, match=r"no folder someone/else.*404 Not Found$"):
        nextlook.load("someone/else")
