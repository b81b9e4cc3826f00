import platform

import pytest
import torch

import nextlook
from nextlook import UsageError
from nextlook.nn import int8_resnet
from nextlook.nn.resnet import PRETRAINED, WIDTH, ResNet, published_weights

from toys import SAVED, spot_scenes


@pytest.fixture(scope="module")
def weights():
    return published_weights(PRETRAINED)


def pretrained(weights, channels):
    (network := ResNet(channels, WIDTH, 3)).take(weights)
    return network


@pytest.mark.slow
def test_it_computes_what_the_published_network_does(weights):
    from transformers import ResNetModel

    pictures = torch.randn(2, 3, 50, 64, generator=torch.Generator().manual_seed(0))
    theirs = ResNetModel.from_pretrained(PRETRAINED).eval()(pictures, output_hidden_states=True).hidden_states
    torch.testing.assert_close(pretrained(weights, 3)(pictures), list(theirs[1:4]), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("bands", [1, 2, 4, 13])
def test_equal_bands_look_like_a_grey_picture(weights, bands):
    grey = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    found, wanted = (pretrained(weights, count)(grey.repeat(1, count, 1, 1)) for count in (bands, 3))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


needs_kernels = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="they are for x86")


@needs_kernels
@pytest.mark.slow
@pytest.mark.parametrize("size", [(48, 48), (129, 21), (130, 17), (263, 40), (5, 3)])
@torch.no_grad()
def test_int8_is_near_float32_in_every_row_and_in_any_batch(weights, size):
    network = pretrained(weights, 3)
    pictures = torch.randn(3, 3, *size, generator=torch.Generator().manual_seed(0))
    fast = int8_resnet.in_int8(network, int8_resnet.ranges_of(network, pictures))
    for rough, exact, alone in [*zip(fast(pictures), network(pictures), fast(pictures[:1]), strict=True)][1:]:
        errors, sizes = (each.square().mean(dim=(0, 1, 3)).sqrt() for each in (rough - exact, exact))
        assert 0 < (errors / sizes).max() < 0.2
        torch.testing.assert_close(alone, rough[:1], atol=0.1, rtol=0)


@needs_kernels
def test_int8_follows_new_ranges_and_is_left_out_without_any():
    network, ranges = ResNet(1, 16, 2), torch.ones(13)
    assert int8_resnet.in_int8(network, 0 * ranges) is network
    first = int8_resnet.in_int8(network, ranges)
    assert int8_resnet.in_int8(network, ranges) is first is not network
    assert int8_resnet.in_int8(network, ranges.mul_(2)) is not first


def test_offline_it_says_how_to_supply_the_weights_and_leaves_no_model(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(UsageError, match=r"resnet-18/resolve/main/model.safetensors.*--backbone none"):
        nextlook.train(spot_scenes(8)[:2], method="zoom", epochs=1, out=tmp_path / "run", progress=False)
    assert not list(tmp_path.glob("run/[!.]*"))


def test_another_network_and_a_damaged_file_are_refused(tmp_path):
    with pytest.raises(UsageError, match="is another network"):
        published_weights(SAVED / "backbone-v1" / "dino")
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(UsageError, match="Cannot read the backbone's weights"):
        published_weights(tmp_path)
