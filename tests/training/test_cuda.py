"""The CUDA path. It is skipped without a GPU."""

import numpy as np
import pytest
import torch

import nextlook
from nextlook.methods.registry import METHODS

from toys import PYRAMIDAL, train_tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

KINDS = {method: (method, {}) for method in METHODS} | {
    "gain-with-everything": ("gain", {"scales": 2, "planning": 0.5, "first": "learned"}),
    "expac-with-both-objectives": ("expac", {"objective": "both"}),
    "rbm-with-everything": ("rbm", {"sensor": "retina", "preprocessing": 8, "averaging": 0.8}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_learns_on_the_gpu_and_agrees_with_itself_on_the_cpu(data, tmp_path, kind):
    method, config = KINDS[kind]
    model = train_tiny(data, config, method=method, epochs=25, device="cuda", out=tmp_path)
    assert nextlook.evaluate(model, data).accuracy[-1] > 0.9 or method in PYRAMIDAL  # not their kind of task
    has_gains = model._classifier.agent.policy.unit == "nats"
    assert not has_gains or nextlook.audit(model, data).chosen.overall.glimpses > 0
    on_gpu, on_cpu = (
        nextlook.load(tmp_path, device=device).look(
            data[0][0], seed=0, interpolate=has_gains and method != "zoom"
        )
        for device in ("cuda", "cpu")
    )
    assert on_gpu.boxes[0] == on_cpu.boxes[0]
    np.testing.assert_allclose(on_gpu.probabilities[0], on_cpu.probabilities[0], atol=1e-2)
    if on_cpu.score_unit:
        np.testing.assert_allclose(on_gpu.scores[1], on_cpu.scores[1], atol=1e-2)
