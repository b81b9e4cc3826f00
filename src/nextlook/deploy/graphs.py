"""A torch module as the bytes of an ONNX file."""

import io
import logging
import warnings
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn


def graph_of(
    module: nn.Module, example: tuple[Tensor, ...], inputs: list[str], outputs: list[str], dynamic: Any = None
) -> bytes:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it reports each torchvision operator that it has no use for
    try:
        quiet = redirect_stdout(io.StringIO())  # an older onnxscript prints each rewrite
        with warnings.catch_warnings(action="ignore", category=FutureWarning), quiet, torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                example,
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=dynamic,
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto.SerializeToString()
