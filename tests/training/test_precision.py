import json

import pytest
import torch
from torch import nn

import nextlook
from nextlook import UsageError
from nextlook.nn.small_convolution import SmallConvolution
from nextlook.training.checkpoint import read_checkpoint
from nextlook.training.precision import check_precision, computing_in

from toys import PYRAMIDAL, TINY, batch, build, run, same_weights, train_tiny

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        *((method, {}) for method in TINY if method not in PYRAMIDAL),
        ("expac", {"encoder": "conv", "decoder": "conv"}),
    ],
)
def test_each_loss_in_bfloat16_is_near_that_in_float32(method, changes):
    agent, stages = build(method, **changes)
    for stage in stages.values():
        exact = stage.loss(batch()).total
        with computing_in("bfloat16", agent, CPU):
            mixed = stage.loss(batch()).total
        mixed.backward()
        assert mixed.dtype == torch.float32
        assert mixed != exact
        assert mixed.item() == pytest.approx(exact.item(), rel=0.05)
        assert stage.loss(batch()).total == exact


def test_only_torchs_own_layers_leave_float32():
    torch.manual_seed(0)
    small, maps, types = SmallConvolution((7, 7), 4, 4), torch.randn(7, 7, 2, 4), []
    network = nn.Sequential(small, nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    for part in (small, network[1][1], network):
        part.register_forward_hook(lambda _, __, result: types.append(result))
    with computing_in("bfloat16", network, CPU):
        network(maps)
    assert [each.dtype for each in types] == [torch.float32, torch.bfloat16, torch.float32]
    assert torch.equal(types[0], small(maps))


@pytest.mark.learns
def test_a_model_learns_in_bfloat16_and_is_saved_in_float32(data, photos, tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY["gain"]))
    flags = "--out", tmp_path / "run", "--config", tmp_path / "tiny.json", "--epochs", 12
    assert run("train", photos, *flags, "--precision", "bfloat16").exit_code == 0
    model = nextlook.load(tmp_path / "run")
    assert nextlook.evaluate(model, data).accuracy[-1] > 0.9
    assert not same_weights(model, train_tiny(data, method="gain", epochs=12))
    saved = read_checkpoint(tmp_path / "run" / "checkpoint.safetensors")
    assert {each.dtype for each in (saved.weights | saved.optimiser).values()} == {torch.float32}
    with pytest.raises(UsageError, match="precision was bfloat16, not float32"):
        nextlook.train(data, out=tmp_path / "run", resume=True, precision="float32")


def test_an_unsupported_precision_is_refused(data):
    with pytest.raises(UsageError, match="'precision' cannot be 'float16'"):
        train_tiny(data, precision="float16")
    with pytest.raises(UsageError, match="not supported on 'mps'"):
        check_precision("bfloat16", torch.device("mps"))
