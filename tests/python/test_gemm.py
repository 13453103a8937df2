import pytest
import torch
from support import activated, assert_compiles, assert_matches, assert_near, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("gemm")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_linear(device, dtype, activation):
    assert_matches(
        lambda **operands: cw.linear(**operands, activation=activation),
        lambda **operands: activated(functional.linear(**operands), activation),
        input=leaf(2, 5, 24, device=device, dtype=dtype),
        weight=leaf(17, 24, device=device, dtype=dtype),
        bias=leaf(17, device=device, dtype=dtype),
    )


@pytest.mark.parametrize("sizes", [(8,), (0, 8), (2, 0, 8), (1, 2, 3, 8)])
def test_linear_takes_any_leading_axes(device, sizes):
    assert_matches(cw.linear, functional.linear, input=leaf(*sizes, device=device), weight=leaf(3, 8, device=device))


@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((3,), ()), ((), (3,)), ((1,), (3,)), ((3,), (1,)), ((3,), (3,))]
)
def test_batches_and_addends_broadcast(device, left, right):
    assert_matches(
        lambda a, b, c, bias: cw.gemm(a, b, c, bias=bias, alpha=0.5, beta=-2.0),
        lambda a, b, c, bias: 0.5 * a @ b - 2 * c + bias,
        a=leaf(*left, 6, 9, device=device),
        b=leaf(*right, 9, 7, device=device),
        c=leaf(6, 7, device=device),
        bias=leaf(6, 1, device=device),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_picks_the_type(device, dtype):
    x, weight = leaf(4, 16, device=device), leaf(8, 16, device=device)
    with torch.autocast(device, dtype):
        ours = cw.linear(x, weight)
    assert ours.dtype == dtype
    assert_near(ours, lambda: functional.linear(x, weight))
    ours.sum().backward()
    assert_near(weight.grad, lambda: x.sum(0).expand(8, 16), dtype)


def test_opcheck(device):
    operands = [leaf(*sizes, device=device) for sizes in [(2, 4, 8), (8, 5), (4, 5), (5,)]]
    torch.library.opcheck(torch.ops.crosswave.gemm, (*operands, 0.5, 2.0, "gelu", torch.float32))


def test_compiles_under_autocast(device):
    def layer(x, weight, bias):
        with torch.autocast(device, torch.bfloat16):
            return cw.linear(x, weight, bias, activation="silu")

    assert_compiles(layer, leaf(2, 3, 8, device=device), leaf(5, 8, device=device), leaf(5, device=device))


def test_errors_carry_the_message_of_the_library(device):
    with pytest.raises(crosswave.InvalidArgumentError, match=r"b\.sizes\[0\] is 4: it must be 3"):
        cw.gemm(torch.ones(2, 3, device=device), torch.ones(4, 5, device=device))
