"""The package as users install it. Its dependencies come from this environment."""

import os
import shutil
import subprocess
import sys

import pytest

from toys import ROOT

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]
EXTRAS = [
    "dask",
    "distributed",
    "gymnasium",
    "imagecodecs",
    "onnx",
    "onnxruntime",
    "openslide",
    "pillow_heif",
    "pyarrow",
    "pymmcore_plus",
    "sklearn",
    "tensorboard",
    "transformers",
    "zarr",
]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "src/nextlook", folder / "src/nextlook", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_the_demo_runs_from_a_wheel_without_any_extra(source, tmp_path):
    subprocess.check_call([*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, source])
    subprocess.check_call([*PIP, "install", *ALONE, "--target", tmp_path / "site", *tmp_path.glob("*.whl")])
    assert files_in(tmp_path / "site/nextlook") == files_in(ROOT / "src/nextlook")
    (tmp_path / "site/sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    )
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
    found = subprocess.check_output([sys.executable, "-c", "import nextlook; print(nextlook)"], **elsewhere)
    assert str(tmp_path) in found
    elsewhere["env"]["OMP_NUM_THREADS"] = "1"
    subprocess.check_call([tmp_path / "site/bin/nextlook", "demo", "--minutes", "0.02"], **elsewhere)
    assert (tmp_path / "runs/demo/explanation.png").stat().st_size > 10_000


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_every_file(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.check_call([*git, *command])
    subprocess.check_call([*PIP, "install", *ALONE, "--target", tmp_path, f"git+{source.as_uri()}"])
    assert files_in(tmp_path / "nextlook") == files_in(ROOT / "src/nextlook")
