"""Products of f16 or bf16 activations and packed 4- or 8-bit weights."""

from collections.abc import Sequence
from operator import index
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._errors import BadIndexError, InvalidArgumentError
from ._batches import gradient_of, require_axes
from ._derivatives import no_gradient_error, requires_gradient
from ._operator import autocast, autocast_type, call, counter_for, operator
from .gemm import Activation, activation_backward
from .gemm import _product as mixed_product
from .quant import as_rows

WeightFormat = Literal["plain", "gptq", "gptq_v2", "gptq_per_field", "awq", "pk_i4"]

ACTIVATION_TYPES = (torch.float16, torch.bfloat16)
_DESCRIPTOR = ("version", "layout", "bits", "dtype", "group_size", "reordered", "k", "n", "groups", "bytes")
_F16 = _core.constant("CW_F16")


class PackedWeights(NamedTuple):
    """A weight matrix [k, n] as one kind of chip and one release read it. It is a cache: do not store it."""

    data: Tensor
    descriptor: tuple[int, ...]  # the fields of cw_packed_weights


class PlainWeights(NamedTuple):
    """W[i, j] = scales[g, j] (qweight[i, j] - zeros[g, j]) with g = g_idx[i]. qweight and zeros are u8."""

    qweight: Tensor
    scales: Tensor
    zeros: Tensor
    g_idx: Tensor


torch.serialization.add_safe_globals([PlainWeights])


def _named(descriptor: Sequence[int]) -> dict[str, int]:
    return {name: descriptor[place] for place, name in enumerate(_DESCRIPTOR)}


def _activation_type(descriptor: Sequence[int]) -> torch.dtype:
    return torch.float16 if descriptor[_DESCRIPTOR.index("dtype")] == _F16 else torch.bfloat16


def _describe(
    device: int | None, k: int, n: int, groups: int, bits: int, group_size: int, reordered: bool, dtype: torch.dtype
) -> tuple[int, ...]:
    descriptor = _core.call(
        "pack_weights_describe",
        qweight=torch.empty(max(k, 0), n, dtype=torch.uint8, device="meta"),
        scales=torch.empty(groups, n, device="meta"),
        g_idx=torch.empty(max(k, 0), dtype=torch.int32, device="meta") if reordered else None,
        k=k,
        bits=bits,
        group_size=group_size,
        dtype=dtype,
        device=device,
    )
    return tuple(descriptor[name] for name in _DESCRIPTOR)


# What torch.compiler.assume_constant_result does, without the seconds that it takes to import the compiler.
_describe._dynamo_marked_constant = True  # type: ignore[attr-defined]


def without_order(weights: PackedWeights) -> PackedWeights:
    """The same memory, less the order of the rows at its end. It serves while g_idx is in order, and is faster."""
    k, n, groups, bits, size = (_named(weights.descriptor)[name] for name in ("k", "n", "groups", "bits", "group_size"))
    if size == 0 or groups != -(-k // size):
        return weights
    dtype = _activation_type(weights.descriptor)
    descriptor = _describe(weights.data.device.index, k, n, groups, bits, size, False, dtype)
    return PackedWeights(weights.data[: _named(descriptor)["bytes"]], descriptor)


def _is_capturing(packed: Tensor) -> bool:
    return packed.is_cuda and torch.cuda.is_current_stream_capturing()


def is_captured_in_order(weights: PackedWeights) -> bool:
    """Whether a graph has captured a product with this memory that does not reorder the rows."""
    return hasattr(weights.data.untyped_storage(), "is_captured_in_order")


def _room_to_pack(
    qweight: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    g_idx: Tensor | None,
    format: str,
    descriptor: Sequence[int],
    bad_index: str = "error",
) -> Tensor:
    return qweight.new_empty(_named(descriptor)["bytes"], dtype=torch.uint8)


@operator("pack_weights")
def _pack(
    qweight: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    g_idx: Tensor | None,
    format: str,
    descriptor: Sequence[int],
    bad_index: str = "error",
) -> Tensor:
    packed = _room_to_pack(qweight, scales, zeros, g_idx, format, descriptor)
    is_checked = counter_for(bad_index) is None and g_idx is not None  # at once, before the sources are dropped
    skipped = qweight.new_zeros(1, dtype=torch.int32) if is_checked else None
    named = _named(descriptor)
    options = {name: named[name] for name in ("k", "bits", "group_size", "dtype")}
    sources = {"qweight": qweight, "scales": scales, "zeros": zeros, "g_idx": g_idx}
    call("pack_weights", **sources, **options, format=format, packed=packed, skipped=skipped, bad_count=False)
    if skipped is not None and skipped.item():
        raise BadIndexError(
            f"pack_weights: g_idx has {skipped.item()} bad entries: each must name one of the "
            f"{named['groups']} groups, and no group more than {named['group_size']} times"
        )
    return packed


_pack.register_fake(_room_to_pack)


def pack_weights(
    qweight: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    *,
    format: WeightFormat = "plain",
    bits: int = 4,
    group_size: int = 128,
    k: int | None = None,
    dtype: torch.dtype | None = None,
    bad_index: Literal["error", "skip"] = "error",
) -> PackedWeights:
    """Packs weights on their device, for activations of `dtype`, by default that of the scales.

    A `group_size` of 0 or -1 is one group for each column. `k` is needed if it does not fill qweight's last words.
    With `g_idx`, the call waits for the device to check it; "skip" leaves out the rows whose entries are bad.
    """
    if qweight.dim() != 2 or scales.dim() != 2:
        raise InvalidArgumentError(f"qweight and scales have {qweight.dim()} and {scales.dim()} axes: each must have 2")
    if bits not in (4, 8):
        raise InvalidArgumentError(f"bits is {bits}: it must be 4 or 8")
    if requires_gradient([scales]):
        raise no_gradient_error("pack_weights")
    if k is None:
        fields = 32 // bits if format.startswith("gptq") else 2 if format == "pk_i4" else 1
        k = qweight.shape[0] * fields if g_idx is None else g_idx.numel()
    descriptor = _describe(
        qweight.device.index,
        index(k),  # a compiler must know these
        index(scales.shape[1]),
        index(scales.shape[0]),
        index(bits),
        0 if group_size == -1 else index(group_size),
        g_idx is not None,
        dtype or scales.dtype,
    )
    return PackedWeights(_pack(qweight, scales, zeros, g_idx, format, descriptor, bad_index), descriptor)


@operator("unpack_weights")
def _unpack(packed: Tensor, descriptor: Sequence[int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    named = _named(descriptor)
    k, n, groups = named["k"], named["n"], named["groups"]
    # A row that packing left out is not written.
    qweight, g_idx = packed.new_zeros(k, n), packed.new_full((k,), -1, dtype=torch.int32)
    zeros = packed.new_empty(groups, n)
    scales = packed.new_empty(groups, n, dtype=_activation_type(descriptor))
    call("unpack_weights", descriptor=named, packed=packed, qweight=qweight, scales=scales, zeros=zeros, g_idx=g_idx)
    return qweight, scales, zeros, g_idx


def unpack_weights(weights: PackedWeights) -> PlainWeights:
    """The tensors of the plain format, from which `pack_weights` makes the same weights on any chip."""
    return PlainWeights(*_unpack(weights.data, weights.descriptor))


@operator("dequantize_weights")
def _dequantize(packed: Tensor, descriptor: Sequence[int], dtype: torch.dtype) -> Tensor:
    named = _named(descriptor)
    allocate = packed.new_zeros if named["reordered"] else packed.new_empty  # packing may have left rows out
    weights = allocate(named["k"], named["n"], dtype=dtype)
    call("unpack_weights", descriptor=named, packed=packed, weights=weights)
    return weights


def dequantize_weights(weights: PackedWeights, dtype: torch.dtype | None = None) -> Tensor:
    """The matrix [k, n], as the product sees it."""
    return _dequantize(weights.data, weights.descriptor, dtype or _activation_type(weights.descriptor))


@operator("weight_only_gemm")
def _product(
    a: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    descriptor: Sequence[int],
    activation: str | None,
    dtype: torch.dtype,
) -> Tensor:
    named = _named(descriptor)
    d = a.new_empty((a.shape[0], named["n"]), dtype=dtype)
    if a.dtype in ACTIVATION_TYPES and a.dtype != _activation_type(descriptor):  # W takes autocast's type, as in a @ W
        call("gemm", a=a, b=_dequantize(packed, descriptor, a.dtype), bias=bias, d=d, activation=activation)
        return d
    if _is_capturing(packed) and not named["reordered"]:
        packed.untyped_storage().is_captured_in_order = True  # type: ignore[attr-defined]
    call("weight_only_gemm", descriptor=named, packed=packed, a=a, bias=bias, d=d, activation=activation)
    return d


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, packed, bias, ctx.descriptor, activation, _ = inputs
    ctx.dtype, ctx.activation = a.dtype, None if activation == "none" else activation
    ctx.save_for_backward(a if ctx.activation else None, packed, bias)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, packed, bias = ctx.saved_tensors
    if ctx.activation:
        before = _product(a, packed, bias, ctx.descriptor, None, gradient.dtype)
        gradient = activation_backward(ctx.activation, gradient, before)
    da = None
    if ctx.needs_input_grad[0]:
        da = mixed_product(gradient, _dequantize(packed, ctx.descriptor, ctx.dtype).t(), 1.0, ctx.dtype)
    return da, None, gradient_of(bias, gradient) if ctx.needs_input_grad[2] else None, None, None, None


_product.register_autograd(_backward, setup_context=_save)


def weight_only_gemm(
    a: Tensor,
    weights: PackedWeights,
    bias: Tensor | None = None,
    *,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(a @ W + bias) for a [..., k] of the type that W was packed for. a and bias [n] have gradients."""
    require_axes("a", a, 1)
    if bias is not None and bias.dim() > 1:
        raise InvalidArgumentError(f"bias has sizes {list(bias.shape)}: its rank must be at most 1")
    cast = autocast_type(a)
    a, dtype = autocast(a), _activation_type(weights.descriptor)
    if cast is None and a.dtype in ACTIVATION_TYPES and a.dtype != dtype:
        raise InvalidArgumentError(f"a.dtype is {a.dtype}: it must be {dtype}, which the weights were packed for")
    d = _product(as_rows(a), weights.data, bias, weights.descriptor, activation, out_dtype or cast or a.dtype)
    return d if a.dim() == 2 else d.view(*a.shape[:-1], d.shape[1])
