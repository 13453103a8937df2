import pytest
import torch
from support import activated, assert_compiles, assert_matches, assert_near, leaf
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("gemm")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu", "gelu_tanh", "squared_relu"])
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


def test_jacobians_in_forward_mode(device):
    weight = torch.tensor([[3.0, 4.0]], device=device)
    assert torch.func.jacfwd(cw.linear)(torch.ones(2, device=device), weight).tolist() == [[3, 4]]


@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
def test_hessians(device, outer, inner):
    x = torch.tensor([[1.0, 2.0], [3.0, -4.0]], device=device)
    ours, theirs = (outer(inner(lambda x, f=f: f(f(x, x), x).sum()))(x) for f in (cw.linear, functional.linear))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("shared", ["a", "b"])
def test_the_gradient_of_a_shared_factor_is_not_held_for_each_batch(shared):
    sizes = {"a": [(4096, 4096), (512, 4096, 64)], "b": [(512, 64, 4096), (4096, 4096)]}[shared]
    a, b = (leaf(*size, device="meta", dtype=torch.bfloat16) for size in sizes)
    product, made = cw.gemm(a, b), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            made.append(result.untyped_storage().nbytes() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        torch.autograd.grad(product, (a, b), torch.empty_like(product))
    assert max(made) == product.nbytes == 2**28


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_wide_gradient_is_not_narrowed(device, dtype):
    a = torch.ones(1, 1, device=device, dtype=dtype, requires_grad=True)
    b = torch.tensor([[2.0**15, -(2.0**15)]], device=device, dtype=dtype)
    gradient = 2.0**-26 * torch.tensor([[1 + 2.0**-12, 1]], device=device)  # 0 in f16, and equal in bf16
    assert torch.autograd.grad(cw.gemm(a, b, out_dtype=torch.float32), a, gradient)[0].item() == 2.0**-23


def test_a_wide_bias_gets_a_wide_sum(device):
    x, bias = torch.ones(4, 1, device=device, dtype=torch.float16), leaf(1, device=device)
    y = cw.linear(x, x[:1], bias)
    assert torch.autograd.grad(y, bias, torch.full_like(y, 2.0**15))[0].item() == 2.0**17
