"""The `device` option."""

import torch

from nextlook.errors import UsageError


def find_device(name: str) -> torch.device:
    try:
        torch.ones(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError, NotImplementedError):
        raise UsageError(
            f"PyTorch cannot use the device '{name}' here. Use 'cpu'. A GPU is 'cuda' or, on a Mac, 'mps', "
            "and needs a build of PyTorch for it."
        ) from None
    return torch.device(name)
