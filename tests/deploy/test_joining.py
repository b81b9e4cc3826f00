import ast
import sys

import pytest

from nextlook.deploy.joining import joined


@pytest.mark.parametrize("runner", ["grid_runner", "zoom_runner"])
def test_a_joined_runner_imports_only_numpy_onnxruntime_and_the_standard_library(runner):
    tree = ast.parse(joined(f"nextlook.portable.{runner}"))
    names = [each.module for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)]
    names += [name.name for each in ast.walk(tree) if isinstance(each, ast.Import) for name in each.names]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"numpy", "onnxruntime"}
    assert "python runner.py" in ast.get_docstring(tree)
