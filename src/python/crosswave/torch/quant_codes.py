"""Matrices that are held as 4- or 8-bit codes with scales, read in place: the quantiser and the product."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import gradient_of, require_axes
from ._operator import autocast, autocast_type, call, counter_for, operator
from .gemm import Activation, activation_backward
from .gemm import _product as mixed_product
from .quant import Norm, _norm_name, as_rows

Packing = Literal["e2m1", "u4"]
CodeFormat = Literal["int8", "fp8", "block_fp8", "block_fp8_ue8m0", "mxfp8", "mxfp4", "nvfp4"]

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


class ScaledCodes(NamedTuple):
    """Rows [..., rows, k], whose element is (code - its block's zero) * its block's scale * its row's scale."""

    codes: Tensor  # int8 or fp8; with a packing u8 [..., rows, k / 2], the even one in the low nibble
    scale: Tensor | None = None  # f32; broadcasts to [..., rows]
    block_scales: Tensor | None = None  # [..., rows / block_rows, k / block_size], rounded up; u8 is e8m0
    block_size: int = 0  # a multiple of 16
    block_rows: int = 1
    block_zeros: Tensor | None = None  # the sizes of block_scales and the type of codes; for "u4" the default is 8
    packing: Packing | None = None

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """The values, spelt out. No product needs this."""
        if self.packing is None:
            values = self.codes.float()
        else:
            nibbles = torch.stack([self.codes & 15, self.codes >> 4], -1).flatten(-2)
            table = nibbles.new_tensor([*_E2M1, *(-x for x in _E2M1)], dtype=torch.float32)
            values = table[nibbles.int()] if self.packing == "e2m1" else nibbles.float()
        rows, k = values.shape[-2:]

        def spread(blocks: Tensor) -> Tensor:
            by_row = blocks.float().repeat_interleave(self.block_rows, -2)[..., :rows, :]
            return by_row.repeat_interleave(self.block_size, -1)[..., :k]

        if self.block_zeros is not None:
            values = values - spread(self.block_zeros)
        elif self.packing == "u4":
            values = values - 8
        if (scales := self.block_scales) is not None:
            scales = scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales
            values = values * spread(scales.float().abs() if scales.element_size() == 1 else scales)
        return (values if self.scale is None else values * self.scale[..., None]).to(dtype)


torch.serialization.add_safe_globals([ScaledCodes])


def as_stored(tensor: Tensor | None) -> Tensor | None:
    """The C API takes e8m0 as u8."""
    return tensor.view(torch.uint8) if tensor is not None and tensor.dtype == torch.float8_e8m0fnu else tensor


class _Rule(NamedTuple):
    dtype: torch.dtype | None  # None for the caller's fp8 type
    block_size: int = 0
    scale_dtype: torch.dtype = torch.float32
    power_of_two: bool = False
    packing: Packing | None = None


_RULES = {
    "int8": _Rule(torch.int8),
    "fp8": _Rule(None),
    "block_fp8": _Rule(None, 128),
    "block_fp8_ue8m0": _Rule(None, 128, power_of_two=True),
    "mxfp8": _Rule(None, 32, torch.uint8, power_of_two=True),  # rounded up, so that no element saturates
    "mxfp4": _Rule(torch.uint8, 32, torch.uint8, packing="e2m1"),
    "nvfp4": _Rule(torch.uint8, 16, torch.float8_e4m3fn, packing="e2m1"),
}


def rule_of(format: str) -> _Rule:
    if format not in _RULES:
        raise InvalidArgumentError(f"the format is '{format}': it must be one of {', '.join(_RULES)}")
    return _RULES[format]


@operator("quantize")
def _quantize(
    x: Tensor,
    gate: Tensor | None,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    smooth: Tensor | None,
    smooth_ids: Tensor | None,
    global_scale: Tensor | None,
    format: str,
    fp8_dtype: torch.dtype,
    activation: str | None,
    norm: str,
    epsilon: float,
    bad_index: str,
) -> tuple[Tensor, Tensor, Tensor | None]:
    rule, n = rule_of(format), x.shape[1]
    rows = x.shape[0] * (1 if smooth_ids is None else smooth_ids.shape[1])
    q = x.new_empty((rows, n // 2 if rule.packing else n), dtype=rule.dtype or fp8_dtype)
    scale = x.new_empty((rows, -(-n // rule.block_size)) if rule.block_size else (rows,), dtype=rule.scale_dtype)
    total = None if residual is None else residual.new_empty(x.shape)
    call(
        "quantize_rows",
        x=x,
        gate=gate,
        activation=activation,
        residual=residual,
        norm=norm,
        epsilon=epsilon,
        weight=weight,
        bias=bias,
        smooth=smooth,
        smooth_ids=smooth_ids,
        global_scale=global_scale,
        block_size=rule.block_size,
        power_of_two=rule.power_of_two,
        packing=rule.packing,
        q=q,
        scale=scale,
        residual_out=total,
        bad_count=False if smooth_ids is None else counter_for(bad_index),
    )
    return q, scale, total


def _rows_beside(name: str, tensor: Tensor | None, x: Tensor) -> Tensor | None:
    if tensor is not None and tensor.shape != x.shape:
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: they must be x's, {list(x.shape)}")
    return None if tensor is None else as_rows(tensor)


def add_quantize(
    x: Tensor,
    residual: Tensor | None,
    format: CodeFormat,
    *,
    gate: Tensor | None = None,
    activation: Activation | None = None,
    norm: Norm | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    smooth: Tensor | None = None,
    smooth_ids: Tensor | None = None,
    global_scale: Tensor | None = None,
    fp8_dtype: torch.dtype = torch.float8_e4m3fn,
    bad_index: str = "error",
) -> tuple[ScaledCodes, Tensor | None]:
    """The codes of (norm(s) weight + bias) smooth, and s = x activation(gate) + residual, in one launch.

    With `smooth_ids` [..., top_k], `smooth` is [experts, n], and each row gives top_k rows. "nvfp4" takes one f32
    `global_scale`, by which its e4m3 scales are multiplied.
    """
    require_axes("x", x, 1)
    rows = x.shape[:-1] if smooth_ids is None else (*x.shape[:-1], smooth_ids.shape[-1])
    global_scale = None if global_scale is None else global_scale.reshape(())
    inputs = as_rows(x), _rows_beside("gate", gate, x), _rows_beside("residual", residual, x), weight, bias, smooth
    options = format, fp8_dtype, activation, _norm_name(norm), eps, bad_index
    q, scale, total = _quantize(*inputs, None if smooth_ids is None else as_rows(smooth_ids), global_scale, *options)
    rule, q, scale = rule_of(format), q.view(*rows, q.shape[1]), scale.view((*rows, *scale.shape[1:]))
    codes = ScaledCodes(q, scale)
    if rule.block_size:
        codes = ScaledCodes(q, global_scale, scale, rule.block_size, packing=rule.packing)
    return codes, None if total is None else total.view(x.shape)


def quantize(x: Tensor, format: CodeFormat, **options: Any) -> ScaledCodes:
    """`add_quantize` with no residual, and with its options."""
    return add_quantize(x, None, format, **options)[0]


def quantize_for(weight: ScaledCodes, x: Tensor, format: CodeFormat, **options: Any) -> ScaledCodes:
    """In the weight's own fp8 type, if it has one: the matrix units take no other pair."""
    dtype = weight.codes.dtype
    return quantize(x, format, fp8_dtype=dtype if dtype.is_floating_point else torch.float8_e4m3fn, **options)


@operator("scaled_linear")
def _product(
    a: Tensor,
    bias: Tensor | None,
    a_scale: Tensor | None,
    a_block_scales: Tensor | None,
    a_block_k: int,
    a_packing: str | None,
    codes: Tensor,
    scale: Tensor | None,
    block_scales: Tensor | None,
    block_size: int,
    block_rows: int,
    block_zeros: Tensor | None,
    packing: str | None,
    activation: str | None,
    dtype: torch.dtype,
) -> Tensor:
    d = a.new_empty((a.shape[0], codes.shape[0]), dtype=dtype)
    call(
        "scaled_gemm",
        a=a,
        a_scale=a_scale,
        a_block_scales=as_stored(a_block_scales),
        a_block_k=a_block_k,
        a_packing=a_packing,
        b=codes.t(),
        b_scale=scale,
        b_block_scales=None if block_scales is None else as_stored(block_scales.t()),
        b_block_zeros=None if block_zeros is None else block_zeros.t(),
        b_block_k=block_size,
        b_block_n=0 if block_scales is None else block_rows,
        b_packing=packing,
        bias=bias,
        d=d,
        activation=activation,
        bad_count=False,
    )
    return d


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.others = [None if isinstance(x, Tensor) else x for x in inputs]
    ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in inputs))


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    inputs = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
    a, bias, *_, activation, _ = inputs
    if any(ctx.needs_input_grad[2:]) or (ctx.needs_input_grad[0] and a.element_size() == 1):
        raise UnsupportedError("scaled_linear has no gradient for codes and their scales, nor through a quantiser")
    if activation not in (None, "none"):
        linear: list[Any] = [*inputs[:-2], None, gradient.dtype]
        gradient = activation_backward(activation, gradient, _product(*linear))
    da = None
    if ctx.needs_input_grad[0]:
        da = mixed_product(gradient, ScaledCodes(*inputs[6:13]).dequantize(a.dtype), 1.0, a.dtype)
    return da, gradient_of(bias, gradient) if ctx.needs_input_grad[1] else None, *[None] * 13


_product.register_autograd(_backward, setup_context=_save)


def as_activations(x: Tensor | ScaledCodes) -> ScaledCodes:
    """Floating values are their own codes."""
    if isinstance(x, Tensor):
        return ScaledCodes(x if x.element_size() == 1 else autocast(x))
    if x.block_zeros is not None or x.block_rows != 1:
        raise UnsupportedError("the activations have block_zeros or blocks of several rows, which only weights may")
    return x


def result_type(a: ScaledCodes) -> torch.dtype:
    return a.codes.dtype if a.codes.element_size() > 1 else autocast_type(a.codes) or torch.float32


def scaled_linear(
    x: Tensor | ScaledCodes,
    weight: ScaledCodes,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias), for x [..., k] and weight [n, k]. Floating x and the bias have gradients."""
    a = as_activations(x)
    require_axes("x", a.codes, 1)
    if weight.codes.dim() != 2:
        raise InvalidArgumentError(f"weight has sizes {list(weight.codes.shape)}: its rank must be 2")
    if bias is not None and bias.dim() > 1:
        raise InvalidArgumentError(f"bias has sizes {list(bias.shape)}: its rank must be at most 1")
    rows = a.codes.shape[:-1]
    scale = a.scale if a.scale is None or a.scale.dim() == 0 else a.scale.expand(rows).flatten()
    blocks = None if a.block_scales is None else as_rows(a.block_scales), a.block_size, a.packing
    operands: tuple[Any, ...] = (
        as_rows(a.codes),
        bias,
        scale,
        *blocks,
        *weight,
        activation,
        out_dtype or result_type(a),
    )
    d = _product(*operands)
    return d if len(rows) == 1 else d.view(*rows, d.shape[1])
