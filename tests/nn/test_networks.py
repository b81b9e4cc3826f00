import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from nextlook.nn.encoders import ENCODERS
from nextlook.nn.small_convolution import SmallConvolution
from nextlook.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (3, 3), (5, 5), (7, 7), (8, 8), (2, 5)])
def test_the_small_convolution_equals_the_ordinary_one(size, grows):
    torch.manual_seed(0)
    layer, maps = SmallConvolution(size, 6, 5, grows=grows), torch.randn(*size, 3, 6, requires_grad=True)
    layer.bias.data.normal_()
    kernel = layer.weight.permute(3, 2, 0, 1)
    expected = conv2d(maps.permute(2, 3, 0, 1), kernel, layer.bias, padding=1 + grows).permute(2, 3, 0, 1)
    results = [
        (y, torch.autograd.grad(y.square().mean(), [maps, layer.weight])) for y in (layer(maps), expected)
    ]
    torch.testing.assert_close(*results, atol=2e-4, rtol=0)


@given(st.sampled_from(list(ENCODERS)), st.integers(1, 40), st.integers(1, 5))
def test_an_encoder_reads_every_pixel_of_a_glimpse_of_any_size(name, side, channels):
    torch.manual_seed(0)
    patches = torch.randn(2, side, side, channels, requires_grad=True)
    features = ENCODERS[name](side, channels, (4, 6), 7).eval()(patches)
    features.sum().backward()
    assert features.shape == (2, 7)
    assert (patches.grad != 0).all()


@pytest.mark.parametrize("shape", [(8, 12), (8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        left.T @ orthogonalised(100 * matrix) @ right.T, torch.eye(8), atol=0.35, rtol=0
    )


def test_muon_fits_a_kernel():
    torch.manual_seed(0)
    target, kernel = torch.randn(6, 3, 2, 2), torch.zeros(6, 3, 2, 2).to(memory_format=torch.channels_last)
    optimiser = Muon([kernel], weight_decay=0)
    for rate in torch.linspace(0.2, 0, 100).tolist():
        optimiser.param_groups[0]["lr"], kernel.grad = rate, kernel - target
        optimiser.step()
    torch.testing.assert_close(kernel, target, atol=0.05, rtol=0)
