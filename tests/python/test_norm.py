"""Against PyTorch's norms."""

import pytest
import torch
from support import assert_compiles, assert_matches, assert_near, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("norm")


def norm(x, weight, bias, rms, eps=1e-6):
    if not rms:
        return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)
    return functional.rms_norm(x, x.shape[-1:], weight, eps) + (0 if bias is None else bias)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("leading", "sizes"), [((), (40,)), ((2, 3), (33,)), ((5,), (4, 8)), ((0,), (8,))])
def test_pytorch_signatures(device, dtype, leading, sizes):
    weight, bias = (leaf(*sizes, device=device, dtype=dtype) for _ in range(2))
    common = {"input": leaf(*leading, *sizes, device=device, dtype=dtype), "normalized_shape": sizes, "weight": weight}
    assert_matches(cw.layer_norm, functional.layer_norm, **common, bias=bias)
    assert_matches(cw.rms_norm, functional.rms_norm, **common, eps=0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_default_epsilon_is_that_of_pytorch(device, dtype):
    x = 1e-4 * torch.randn(3, 16, device=device, dtype=dtype)
    assert_near(cw.rms_norm(x, [16]), functional.rms_norm(x, [16]))


def test_strided_input_and_gradient(device):
    def permuted(function):
        return lambda x: function(x.permute(2, 0, 1), [6]).sum(0).cos()

    assert_matches(permuted(cw.layer_norm), permuted(functional.layer_norm), x=leaf(4, 6, 5, device=device))


@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize("prenorm", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_residual_and_row_scale(device, rms, prenorm, scaled, dtype):
    def reference(x, weight, bias, residual, rowscale, prenorm):
        total = (x if rowscale is None else x * rowscale[..., None]) + residual
        return norm(total, weight, bias, rms), total if prenorm else None

    assert_matches(
        cw.rms_norm_fn if rms else cw.layer_norm_fn,
        reference,
        dtype,
        x=leaf(2, 3, 24, device=device, dtype=dtype),
        weight=leaf(24, device=device),
        bias=leaf(24, device=device),
        residual=leaf(2, 3, 24, device=device),
        rowscale=torch.rand(2, 3, device=device) if scaled else None,
        prenorm=prenorm,
    )


@pytest.mark.parametrize(("width", "value", "eps"), [(1000, 255.0, 1e-12), (768, 1234.567, 1e-5)])
def test_a_constant_row_gives_zero(device, width, value, eps):
    assert not cw.layer_norm(torch.full((3, width), value, device=device), [width], eps=eps).any()


@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize("scale", [2.0**100, 2.0**125, 2.0**-100])
def test_the_scale_of_a_row_changes_nothing(device, rms, scale):
    def ours(x, weight):
        return cw.layer_norm_fn(x * scale, weight, None, eps=0, is_rms_norm=rms)

    operands = {"x": leaf(3, 40, device=device), "weight": leaf(40, device=device)}
    assert_matches(ours, lambda x, weight: norm(x, weight, None, rms, 0), **operands)


def test_a_constant_sum_that_is_rounded_moves_no_weight(device):
    x, weight = torch.ones(2, 16, device=device, dtype=torch.bfloat16), leaf(16, device=device)
    cw.layer_norm_fn(x, weight, None, x * 0.003).sum().backward()
    assert not weight.grad.any()


def test_a_narrow_residual_does_not_narrow_the_gradients(device):
    residual = torch.randn(3, 24, device=device, dtype=torch.bfloat16)
    assert_matches(
        lambda x, weight: cw.rms_norm_fn(x, weight, None, residual),
        lambda x, weight: norm(x + residual, weight, None, True),
        x=leaf(3, 24, device=device),
        weight=leaf(24, device=device),
    )


def test_the_type_of_the_sum(device):
    x, module = leaf(3, 8, device=device, dtype=torch.bfloat16), cw.RMSNorm(8, device=device)
    assert module(x, prenorm=True)[1] is x
    assert module(x, x.half(), prenorm=True, residual_in_fp32=True)[1].dtype == torch.float16
    y, total = module(x, prenorm=True, residual_in_fp32=True)
    assert (y.dtype, total.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(torch.autograd.grad(total.sum(), x)[0], torch.ones_like(x))


@pytest.mark.parametrize("norm_before_gate", [False, True])
@pytest.mark.parametrize("is_rms_norm", [False, True])
def test_gate_and_groups(device, norm_before_gate, is_rms_norm):
    def reference(x, weight, bias, z, group_size, norm_before_gate, is_rms_norm):
        before, after = (1, functional.silu(z)) if norm_before_gate else (functional.silu(z), 1)
        grouped = (x * before).unflatten(-1, (-1, group_size))
        return (norm(grouped, None, None, is_rms_norm).flatten(-2) * weight + bias) * after

    sizes = {"x": (2, 3, 32), "z": (2, 3, 32), "weight": (32,), "bias": (32,)}
    operands = {name: leaf(*size, device=device) for name, size in sizes.items()}
    assert_matches(
        cw.gated_norm, reference, **operands, group_size=8, norm_before_gate=norm_before_gate, is_rms_norm=is_rms_norm
    )


def test_layer_norm_fwd_returns_in_the_order_of_mamba_ssm(device):
    x, residual, weight = (torch.randn(sizes, device=device) for sizes in [(5, 16), (5, 16), (16,)])
    y, y1, mean, rstd, total, *dropout = cw._layer_norm_fwd(x, weight, None, 1e-5, residual, out_dtype=torch.float16)
    assert (y.dtype, y1, dropout) == (torch.float16, None, [None] * 3)
    expected = torch.native_layer_norm(x + residual, [16], weight, None, 1e-5)
    for ours, theirs in zip((y, mean, rstd, total), (*expected, x + residual), strict=True):
        assert_near(ours, theirs.squeeze(1))
    _, _, mean, _, total, *_ = cw._layer_norm_fwd(x, weight, None, 1e-6, None, residual_dtype=None, is_rms_norm=True)
    assert mean is None
    assert total is x


@pytest.mark.parametrize("option", ["x1", "weight1", "bias1", "dropout_p", "return_dropout_mask", "rowscale"])
def test_a_missing_option_raises(device, option):
    value = {"dropout_p": 0.1, "return_dropout_mask": True}.get(option, leaf(8, device=device))
    with pytest.raises(crosswave.UnsupportedError, match=option):
        cw.rms_norm_fn(torch.ones(8, 8, device=device), None, None, **{option: value})


def test_sizes_that_agree_only_as_rows_are_refused(device):
    x = torch.ones(2, 3, 8, device=device)
    with pytest.raises(ValueError, match=r"residual has sizes \[3, 2, 8\]"):
        cw.layer_norm_fn(x, None, None, x.view(3, 2, 8))
    with pytest.raises(ValueError, match=r"rowscale has sizes \[3, 2\]"):
        cw.layer_norm_fn(x, None, None, rowscale=torch.ones(3, 2, device=device))
    with pytest.raises(ValueError, match="normalized_shape"):
        cw.layer_norm(x, [4])


@pytest.mark.parametrize("for_backward", [False, True])
def test_opcheck(device, for_backward):
    operands = [leaf(*sizes, device=device) for sizes in [(2, 3, 16), (16,), (16,), (2, 3, 16)]]
    settings = (1e-5, "layer", "after_norm", 0, torch.float32, torch.float32, for_backward)
    torch.library.opcheck(torch.ops.crosswave.norm, (*operands, None, None, *settings))


def test_compiles(device):
    def block(x, residual, weight):
        y, total = cw.rms_norm_fn(x, weight, None, residual, prenorm=True)
        return cw.layer_norm(y, [16]), total

    operands = [leaf(*sizes, device=device) for sizes in [(2, 3, 16), (2, 3, 16), (16,)]]
    assert_compiles(block, *operands, dynamic=True)


def test_the_short_cut_past_the_dispatcher_is_invisible(device):
    x = torch.randn(4, 16, device=device)
    expected = functional.rms_norm(x, [16])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        cw.rms_norm(x, [16])
    assert "crosswave::norm" in [event.name for event in profile.events()]
    assert cw.rms_norm(x.to("meta"), [16]).is_meta
    assert_near(cw.rms_norm(torch.complex(x, x).conj().imag, [16]), -expected)
    assert_near(torch.vmap(lambda row: cw.rms_norm(row, [16]))(x), expected)
    with torch.inference_mode():
        assert_near(cw.rms_norm(x.clone(), [16]), expected)
