"""int8 and fp8 products, and the conversions that feed them."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._batches import require_axes
from ._operator import autocast_type, call, operator
from .gemm import Activation

Norm = Literal["layer", "rms"]

_NORMS = {None: "no_norm", "layer": "layer_norm", "rms": "rms_norm"}


def as_rows(tensor: Tensor) -> Tensor:
    """All the axes but the last as one."""
    return tensor if tensor.dim() == 2 else tensor.unsqueeze(0).flatten(0, -2)


def integer_or_scaled_type(operand: Tensor, is_plain_sum: bool) -> torch.dtype:
    """The type of a product of 8-bit operands, if the caller names none."""
    return torch.int32 if is_plain_sum and operand.dtype == torch.int8 else autocast_type(operand) or torch.float32


@operator("scaled_gemm")
def _scaled_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    a_zero_point: Tensor | None,
    b_column_sums: Tensor | None,
    bias: Tensor | None,
    activation: str | None,
    dtype: torch.dtype,
) -> Tensor:
    d = a.new_empty((a.shape[0], b.shape[1]), dtype=dtype)
    call(
        "scaled_gemm",
        a=a,
        b=b,
        a_scale=a_scale,
        b_scale=b_scale,
        a_zero_point=a_zero_point,
        b_column_sums=b_column_sums,
        bias=bias,
        d=d,
        activation=activation,
        bad_count=None if a_zero_point is not None and dtype == torch.int32 else False,  # nothing else can overflow
    )
    return d


def _vector(name: str, tensor: Tensor | None, sizes: Sequence[int], kept_axis: Sequence[int]) -> Tensor | None:
    """One value, or one for each row or column, with or without the axis that was reduced."""
    if tensor is None:
        return None
    if tensor.numel() != 1 and list(tensor.shape) != list(sizes) and list(tensor.shape) != list(kept_axis):
        raise InvalidArgumentError(
            f"{name} has sizes {list(tensor.shape)}: it must be one value, {list(sizes)} or {list(kept_axis)}"
        )
    return tensor.flatten()


def scaled_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    a_zero_point: Tensor | None = None,
    b_column_sums: Tensor | None = None,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(a_scale b_scale ((a - a_zero_point) @ b) + bias), for int8 or fp8 a [..., k] and b [k, n].

    Scales are f32 and the zero point i32: one value, or one for each row of a or column of b. A zero point needs b
    summed over k, which costs a second product unless `b_column_sums` holds it.
    """
    require_axes("a", a, 1)
    if b.dim() != 2:
        raise InvalidArgumentError(f"b has sizes {list(b.shape)}: its rank must be 2")
    if a_zero_point is not None and b_column_sums is None and b.dtype == torch.int8:
        b_column_sums = _scaled_gemm(b.new_ones(1, b.shape[0]), b, None, None, None, None, None, None, torch.int32)
    rows, n = a.shape[:-1], b.shape[1]
    is_plain_sum = a_scale is None and b_scale is None and bias is None and not activation
    d = _scaled_gemm(
        as_rows(a),
        b,
        _vector("a_scale", a_scale, rows, (*rows, 1)),
        _vector("b_scale", b_scale, (n,), (1, n)),
        _vector("a_zero_point", a_zero_point, rows, (*rows, 1)),
        _vector("b_column_sums", b_column_sums, (n,), (1, n)),
        bias if bias is None or bias.dim() < 2 or a.dim() == 2 else as_rows(bias.expand(*rows, n)),
        activation,
        out_dtype or integer_or_scaled_type(a, is_plain_sum),
    )
    return d if a.dim() == 2 else d.view(*rows, n)


@operator("convert_fp8")
def _convert_fp8(x: Tensor, dtype: torch.dtype, factor: float) -> Tensor:
    y = torch.empty_like(x, dtype=dtype)
    call("convert_fp8", x=x, y=y, factor=factor)
    return y


def convert_fp8(x: Tensor, dtype: torch.dtype, factor: float = 1.0) -> Tensor:
    """factor x as `dtype`, between the fp8 types, f16, bf16 and f32. Unlike `Tensor.to`, it saturates in fp8."""
    return _convert_fp8(x, dtype, factor)


@operator("quantize_rows")
def _quantize_rows(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    smooth: Tensor | None,
    norm: str,
    eps: float,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor | None]:
    q, scale = x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape[:-1], dtype=torch.float32)
    total = None if residual is None else residual.new_empty(x.shape)
    call(
        "quantize_rows",
        x=as_rows(x),
        residual=None if residual is None else as_rows(residual),
        weight=weight,
        bias=bias,
        smooth=smooth,
        q=as_rows(q),
        scale=scale.view(-1),
        residual_out=None if total is None else as_rows(total),
        norm=norm,
        epsilon=eps,
    )
    return q, scale, total


def _norm_name(norm: Norm | None) -> str:
    if norm not in _NORMS:
        raise InvalidArgumentError(f"norm is '{norm}': it must be 'layer', 'rms' or None")
    return _NORMS[norm]


def quantize_rows(
    x: Tensor,
    dtype: torch.dtype = torch.int8,
    *,
    norm: Norm | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    smooth: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """(norm(x) weight + bias) smooth as int8 or fp8 codes, and an f32 scale for each row: `scaled_gemm`'s operands."""
    require_axes("x", x, 1)
    q, scale, _ = _quantize_rows(x, None, weight, bias, smooth, _norm_name(norm), eps, dtype)
    return q, scale


def add_quantize_rows(
    x: Tensor,
    residual: Tensor,
    dtype: torch.dtype = torch.int8,
    *,
    norm: Norm | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    smooth: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`quantize_rows` of x + residual, and that sum in the type of `residual`."""
    require_axes("x", x, 1)
    if residual.shape != x.shape:
        raise InvalidArgumentError(f"residual has sizes {list(residual.shape)}: they must be x's, {list(x.shape)}")
    q, scale, total = _quantize_rows(x, residual, weight, bias, smooth, _norm_name(norm), eps, dtype)
    assert total is not None
    return q, scale, total
