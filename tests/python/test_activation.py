"""The gated activation against PyTorch's two steps."""

import pytest
import torch
from support import assert_compiles, assert_matches, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("gated_activation")

ACTIVATIONS = {
    None: lambda x: x,
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "squared_relu": lambda x: x.relu().square(),
}


def reference(gate, up=None, activation="silu", interleaved=False):
    if up is None:
        gate, up = (gate[..., ::2], gate[..., 1::2]) if interleaved else gate.chunk(2, -1)
    return ACTIVATIONS[activation](gate) * up


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(device, activation):
    gate, up = (leaf(2, 3, 24, device=device) for _ in range(2))
    assert_matches(cw.gated_activation, reference, gate=gate, up=up, activation=activation)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("sizes", [(14,), (2, 3, 32), (0, 8)])
def test_both_halves_in_one_tensor(device, dtype, interleaved, sizes):
    assert_matches(
        cw.gated_activation, reference, gate=leaf(*sizes, device=device, dtype=dtype), interleaved=interleaved
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_second_derivatives(device, interleaved):
    def second(function):
        (first,) = torch.autograd.grad(function(x, interleaved=interleaved).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.sin().sum(), x)[0]

    x = leaf(3, 8, device=device)
    torch.testing.assert_close(second(cw.gated_activation), second(reference), rtol=1e-4, atol=1e-4)


def test_it_compiles(device):
    assert_compiles(cw.gated_activation, leaf(2, 3, 16, device=device))


def test_halves_that_do_not_pair_are_refused(device):
    x = torch.ones(2, 5, device=device)
    with pytest.raises(crosswave.InvalidArgumentError, match="5 columns"):
        cw.gated_activation(x)
    with pytest.raises(crosswave.InvalidArgumentError, match="they must be gate's"):
        cw.gated_activation(x, x[:1])
    with pytest.raises(crosswave.InvalidArgumentError, match="interleaved"):
        cw.gated_activation(x, x, interleaved=True)
