import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

from nextlook.methods.registry import METHODS

from toys import spot_scenes, train_tiny


class _Doubles(TorchFunctionMode):
    """Notes where a float64 tensor is made, unless it was first asked onto the CPU."""

    def __init__(self):
        super().__init__()
        self.found, self.on_cpu = set(), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_double = isinstance(result, torch.Tensor) and result.dtype == torch.float64
        if function is torch.Tensor.cpu:
            self.on_cpu = [result]
        elif is_double and not any(
            each is some or getattr(each, "dtype", 0) == torch.float64
            for each in args
            for some in [*self.on_cpu, None]
        ):
            self.found.add(Path(sys._getframe(1).f_code.co_filename).name)
        return result


@pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")
@pytest.mark.parametrize("method", METHODS)
def test_no_method_needs_float64_which_mps_lacks(data, method):
    images, labels = (
        spot_scenes(8)[:2] if method in ("zoom", "scan", "downscale") else (data[0][:40], data[1][:40])
    )
    with _Doubles() as doubles:
        model = train_tiny((images, labels), method=method, epochs=3)
        model.look(images[0], interpolate=method == "expac")
    # The training images' statistics and zuko's masks, both made on the CPU.
    assert doubles.found <= {"units.py", "nn.py"}
    assert torch.float64 not in {each.dtype for each in model._classifier.method.buffers()}
