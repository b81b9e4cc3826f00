import json
import subprocess
import sys

import pytest

MISTAKES = {
    "train nope --out run": "no data at",
    "train . --out run --minutes 1 --epochs 1": "not both",
    "train . --out run --method zom": "no method 'zom'",
    "train . --out run --jitter 7": "--jitter cannot be",
    "train . --out run --config nope.toml": "no config file",
    "train . --out run --boxes nope.csv": "nope.csv",
    "compare . --out run --preset huge": "--preset cannot be",
    "eval nope .": "not a model",
    "eval model . --limit 0": "--limit must be",
    "predict . a.png": "not a model",
    "predict model a.png --stop-at 95": "--stop-at is a probability",
    "predict model a.png --seed -1": "--seed",
    "find model a.png --forbid 1,2,3": "--forbid takes",
    "calibrate model . --max-loss 1": "fraction between 0 and 1",
    "calibrate model . --recall light": "such as defect=0.99",
    "export nope --out out": "not a model",
}
SCRIPT = """
import json, sys
from typer.testing import CliRunner
from nextlook.cli.main import app
sys.modules["torch"] = None
results = [CliRunner().invoke(app, command.split()) for command in sys.argv[1:]]
print(json.dumps([(each.exit_code, each.stderr) for each in results]))
"""


@pytest.mark.slow
def test_a_usage_error_does_not_wait_for_torch(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").touch()
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *MISTAKES], cwd=tmp_path)
    for (command, message), (status, said) in zip(MISTAKES.items(), json.loads(printed), strict=True):
        assert (status, message in said) == (2, True), (command, said)
