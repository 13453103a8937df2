import pytest
import torch
from support import activated, assert_compiles, assert_near, assert_replays
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("scaled_gemm")

FP8_TYPES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


def codes(*sizes, device, dtype=torch.int8):
    if dtype == torch.int8:
        return torch.randint(-128, 128, sizes, device=device, dtype=dtype)
    return torch.randint(-7, 8, sizes, device=device).to(dtype)  # sums that every fp8 instruction holds exactly


@pytest.mark.parametrize("dtype", [torch.int8, *FP8_TYPES])
@pytest.mark.parametrize(("rows", "a_sizes", "b_sizes"), [((5,), (5, 1), (1, 9)), ((2, 3), (2, 3), (9,)), ((), (), ())])
def test_scaled_gemm(device, dtype, rows, a_sizes, b_sizes):
    a, weight = codes(*rows, 32, device=device, dtype=dtype), codes(9, 32, device=device, dtype=dtype)
    a_scale, b_scale, bias = (torch.rand(sizes, device=device) for sizes in (a_sizes, b_sizes, (9,)))
    ours = cw.scaled_gemm(a, weight.t(), a_scale, b_scale, bias=bias, activation="relu")
    scaled = a.double() * a_scale.view(*rows, 1), weight.double() * b_scale.view(-1, 1)
    assert ours.dtype == torch.float32
    assert_near(ours, lambda: activated(functional.linear(*scaled, bias.double()), "relu"))


@pytest.mark.parametrize("has_sums", [False, True])
def test_integer_sums_are_exact(device, has_sums):
    a, b, zero = codes(5, 40, device=device), codes(40, 9, device=device), codes(5, 1, device=device).int()
    ours = cw.scaled_gemm(a, b, a_zero_point=zero, b_column_sums=b.sum(0).int() if has_sums else None)
    torch.testing.assert_close(ours, ((a.double() - zero) @ b.double()).int())


def test_sums_beyond_i32_are_right_or_raise(device):
    a, zero = torch.full((1, 16), 127, device=device).char(), torch.tensor(2**21, device=device).int()
    assert cw.scaled_gemm(a, a.t(), a_zero_point=zero, out_dtype=torch.float32) == 16.0 * 127 * (127 - 2**21)
    with pytest.raises(crosswave.BadIndexError, match="scaled_gemm"):
        cw.scaled_gemm(a, a.t(), a_zero_point=zero)
        crosswave.check_indices()


@pytest.mark.parametrize("dtype", FP8_TYPES)
def test_fp8_conversion_is_pytorchs_but_saturates(device, dtype):
    x, largest = torch.randn(6, 50, device=device).t() * 10.0 ** torch.arange(6, device=device), torch.finfo(dtype).max
    ours = cw.convert_fp8(x, dtype, 0.5)
    assert ours.dtype == dtype
    assert torch.equal(ours.float(), (x / 2).clamp(-largest, largest).to(dtype).float())
    assert torch.equal(cw.convert_fp8(ours, torch.bfloat16), ours.bfloat16())


def assert_quantises(q, scale, values):
    is_integer = q.dtype == torch.int8
    assert_near(scale, values.abs().amax(-1) / (127 if is_integer else torch.finfo(q.dtype).max))
    exact = values / scale[..., None]
    half_step = 0.5 if is_integer else exact.abs().clamp(min=torch.finfo(q.dtype).tiny) * torch.finfo(q.dtype).eps / 2
    assert ((q.double() - exact).abs() <= half_step * 1.001).all()


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("sizes", [(24,), (2, 3, 24)])
def test_row_quantisation(device, dtype, sizes):
    x, smooth = torch.randn(sizes, device=device, dtype=torch.bfloat16), torch.rand(24, device=device)
    q, scale = cw.quantize_rows(x, dtype, smooth=smooth)
    assert q.dtype == dtype
    assert_quantises(q, scale, x.double() * smooth)


@pytest.mark.parametrize("norm", ["layer", "rms"])
def test_add_norm_and_quantise(device, norm):
    x, residual = torch.randn(3, 2, 24, device=device).half().transpose(0, 1), torch.randn(2, 3, 24, device=device)
    weight, bias = torch.randn(2, 24, device=device)
    q, scale, total = cw.add_quantize_rows(x, residual, norm=norm, weight=weight, bias=bias, eps=0.1)
    torch.testing.assert_close(total, x + residual, rtol=0, atol=0)
    assert_quantises(q, scale, getattr(functional, f"{norm}_norm")(total.double(), (24,), eps=0.1) * weight + bias)


def test_constant_and_huge_rows_are_normalised(device):
    wave, bias = torch.randn(2, 1000, device=device)
    x = torch.stack([0 * wave + 255, 0 * wave + 1234.567, 1e30 * wave])
    q, scale = cw.quantize_rows(x, norm="layer", bias=bias, eps=1e-12)
    assert_quantises(q, scale, functional.layer_norm(x.double(), (1000,), eps=1e-12) + bias)


def layer(x, weight):
    with torch.autocast(x.device.type, torch.bfloat16):
        (a, a_scale), (b, b_scale) = (cw.quantize_rows(y, torch.float8_e4m3fn, norm="rms") for y in (x, weight))
        return cw.scaled_gemm(a, cw.convert_fp8(b, torch.float8_e4m3fnuz, 0.5).t(), a_scale, 2 * b_scale)


def test_compiles_under_autocast(device):
    x, weight = torch.randn(2, 3, 32, device=device), torch.randn(8, 32, device=device)
    assert layer(x, weight).dtype == torch.bfloat16
    assert_compiles(layer, x, weight, dynamic=True)


@pytest.mark.gpu
def test_a_graph_replays_on_new_rows(device):
    assert_replays(layer, torch.randn(4, 32, device=device), torch.randn(8, 32, device=device))


def test_opcheck(device):
    a, x, row = codes(4, 16, device=device), torch.randn(4, 16, device=device), torch.rand(16, device=device)
    operators = torch.ops.crosswave
    torch.library.opcheck(operators.scaled_gemm, (a, a.t(), row[:4], row[:1], None, None, None, "gelu", torch.float16))
    torch.library.opcheck(operators.convert_fp8, (x.t(), torch.float16, 2.0))
    for residual in None, x.clone():
        torch.library.opcheck(operators.quantize_rows, (x, residual, row, None, row, "rms_norm", 1e-5, torch.int8))


def test_there_are_no_gradients(device):
    x, a = torch.randn(4, 16, device=device, requires_grad=True), codes(4, 16, device=device)
    results = {
        "quantize_rows": cw.quantize_rows(x)[1],
        "convert_fp8": cw.convert_fp8(x, torch.float16),
        "scaled_gemm": cw.scaled_gemm(a, a.t(), x[:, 0]),
    }
    for name, result in results.items():
        with pytest.raises(crosswave.UnsupportedError, match=f"{name} is for inference"):
            result.sum().backward()


def test_errors(device):
    a, x = codes(4, 16, device=device), torch.ones(2, 2, device=device)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"a_scale has sizes \[2, 2\]"):
        cw.scaled_gemm(a, a.t(), x)
    with pytest.raises(crosswave.InvalidArgumentError, match="norm is 'batch'"):
        cw.quantize_rows(x, norm="batch")
    with pytest.raises(crosswave.InvalidArgumentError, match="weight"):
        cw.quantize_rows(x, weight=x[0])
    with pytest.raises(crosswave.InvalidArgumentError, match=r"residual has sizes \[1, 2, 2\]"):
        cw.add_quantize_rows(x, x[None])
