"""LayerNorm and RMSNorm, with PyTorch's signatures and with mamba_ssm's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import mergeable
from ._derivatives import direct_node, requires_gradient
from ._operator import are_direct, call_on_rows, empty_like, operator, wants_gradient


def _rows_like(x: Tensor, name: str, tensor: Tensor) -> Tensor:
    if tensor.shape != x.shape:
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: they must be x's, {list(x.shape)}")
    return mergeable(tensor)


def _dense_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype is x.dtype and x.is_contiguous():
        return torch.empty_like(x)  # each keyword takes time to parse
    return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)


@operator("norm")
def _norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    z: Tensor | None,
    row_scale: Tensor | None,
    epsilon: float,
    kind: str,
    gate: str,
    group_size: int,
    dtype: torch.dtype,
    residual_dtype: torch.dtype | None,
    for_backward: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """y, then the sum if it has a type, then the mean and rstd if they are kept for the backward pass."""
    if x.dim() == 0:
        raise InvalidArgumentError("x has no axis: it needs one to normalise")
    y, total, mean, rstd = _dense_like(x, dtype), None, None, None
    fields = {"x": mergeable(x), "y": mergeable(y), "weight": weight, "bias": bias, "epsilon": epsilon, "kind": kind}
    if residual is not None:
        fields["residual"] = _rows_like(x, "residual", residual)
    if row_scale is not None:
        fields["row_scale"] = row_scale
    if z is not None:
        fields |= {"z": _rows_like(x, "z", z), "gate": gate}
    if group_size:
        fields["group_size"] = group_size
    if for_backward:
        rows = math.prod(x.shape[:-1])
        rstd = x.new_empty((rows, x.shape[-1] // group_size) if group_size > 0 else (rows,), dtype=torch.float32)
        mean = torch.empty_like(rstd) if kind == "layer" else None
        fields |= {"mean": mean, "rstd": rstd}
        if residual_dtype is None and (residual is not None or row_scale is not None):
            residual_dtype = x.dtype if residual is None else residual.dtype
    if residual_dtype is not None:
        total = _dense_like(x if residual is None else residual, residual_dtype)
        fields["residual_out"] = mergeable(total)
    call_on_rows("norm", fields)
    return y, total, mean, rstd


@operator("norm_backward")
def _norm_backward(
    dy: Tensor,
    dtotal: Tensor | None,
    total: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None,
    row_scale: Tensor | None,
    mean: Tensor | None,
    rstd: Tensor,
    kind: str,
    gate: str,
    group_size: int,
    dtype: torch.dtype,
    residual_dtype: torch.dtype | None,
    wants_parameters: bool,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    dx = _dense_like(total, dtype)
    dweight, dbias = empty_like(weight, wants_parameters), empty_like(bias, wants_parameters)
    dresidual = None if residual_dtype is None else _dense_like(total, residual_dtype)
    dz = None if z is None else _dense_like(z, z.dtype)
    matrices = {"x": total, "z": z, "dy": dy, "dresidual_out": dtotal, "dx": dx, "dresidual": dresidual, "dz": dz}
    fields: dict[str, Any] = {name: mergeable(matrix) for name, matrix in matrices.items() if matrix is not None}
    fields |= {"weight": weight, "bias": bias, "row_scale": row_scale, "mean": mean, "rstd": rstd}
    fields |= {"dweight": dweight, "dbias": dbias, "kind": kind, "gate": gate, "group_size": group_size}
    call_on_rows("norm_backward", fields)
    return dx, dweight, dbias, dresidual, dz


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    x, weight, bias, residual, z, row_scale, *ctx.settings, _, _, for_backward = inputs
    if row_scale is not None and row_scale.requires_grad:
        raise UnsupportedError("rowscale requires a gradient, which is not offered")
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(statistic for statistic in output[2:] if statistic is not None))
    _, total, mean, rstd = output if for_backward else _norm.overload(*inputs[:-1], True)
    ctx.dtypes = x.dtype, None if residual is None else residual.dtype
    ctx.has_sum = residual is not None or row_scale is not None
    ctx.save_for_backward(total if ctx.has_sum else x, weight, bias, z, row_scale, mean, rstd)


def _backward(ctx: Any, dy: Tensor | None, dtotal: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    total, weight, bias, z, row_scale, mean, rstd = ctx.saved_tensors
    epsilon, kind, gate, group_size = ctx.settings
    if ctx.has_sum and kind == "layer" and total.dtype != torch.float32:
        # The saved mean is the unrounded sum's. Beside a small spread, the rounding would pass for a deviation.
        settings = epsilon, kind, gate, group_size, total.dtype, None, True
        mean, rstd = _norm(total.detach(), None, None, None, None, None, *settings)[2:]
    dtype, residual_dtype = ctx.dtypes
    shares_dx = residual_dtype == dtype and row_scale is None
    dx, dweight, dbias, dresidual, dz = _norm_backward(
        torch.zeros_like(total) if dy is None else dy,
        dtotal,
        total,
        weight,
        bias,
        z,
        row_scale,
        mean,
        rstd,
        kind,
        gate,
        group_size,
        dtype,
        residual_dtype if wanted[3] and not shares_dx else None,
        wanted[1] or wanted[2],
    )
    return dx, dweight, dbias, dx if shares_dx else dresidual, dz, *[None] * 8


_norm.register_autograd(_backward, setup_context=_save)


def _plain_forward(
    ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, kind: str, dtype: torch.dtype
) -> Tensor:
    """For contiguous rows. With no `ctx`, it keeps nothing for a backward pass."""
    y = torch.empty_like(x) if dtype is x.dtype else torch.empty_like(x, dtype=dtype)
    fields = {"x": x, "y": y, "weight": weight, "bias": bias, "epsilon": eps, "kind": kind}
    if ctx is not None:
        rstd = fields["rstd"] = x.new_empty(x.shape[:-1].numel(), dtype=torch.float32)
        mean = fields["mean"] = torch.empty_like(rstd) if kind == "layer" else None
        ctx.kind = kind
        ctx.save_for_backward(x, weight, bias, mean, rstd)
    call_on_rows("norm", fields)
    return y


def _plain_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, bias, mean, rstd), wanted = ctx.saved_tensors, ctx.needs_input_grad
    settings = ctx.kind, "after_norm", 0, x.dtype, None, wanted[1] or wanted[2]
    return *_norm_backward(dy, None, x, weight, bias, None, None, mean, rstd, *settings)[:3], None, None, None


_recorded_plain = direct_node("norm", _plain_forward, _plain_backward)


def plain_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, kind: str, dtype: torch.dtype
) -> Tensor:
    tensors = x, weight, bias
    if are_direct(tensors) and type(eps) is float and x.ndim > 1 and x.is_contiguous():
        if requires_gradient(tensors):
            return _recorded_plain(x, weight, bias, eps, kind, dtype)
        return _plain_forward(None, x, weight, bias, eps, kind, dtype)
    keeps = wants_gradient(x, weight, bias)
    return _norm(x, weight, bias, None, None, None, eps, kind, "after_norm", 0, dtype, None, keeps)[0]


def _over_last_axes(
    x: Tensor, sizes: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, kind: str
) -> Tensor:
    axes, shape = len(sizes), x.shape
    if axes == 1 and shape and shape[-1] == sizes[0]:  # slicing a shape takes a microsecond
        return plain_norm(x, weight, bias, eps, kind, x.dtype)
    sizes = tuple(sizes)
    if axes == 0 or shape[-axes:] != sizes:
        raise InvalidArgumentError(f"normalized_shape is {list(sizes)}: it must be the last of {list(shape)}")
    if any(parameter is not None and parameter.shape != sizes for parameter in (weight, bias)):
        raise InvalidArgumentError(f"weight and bias must have the sizes of normalized_shape, {list(sizes)}")
    weight, bias = (None if parameter is None else parameter.flatten() for parameter in (weight, bias))
    return plain_norm(x.flatten(-axes), weight, bias, eps, kind, x.dtype).view(shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`."""
    return _over_last_axes(input, normalized_shape, weight, bias, eps, "layer")


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`torch.nn.functional.rms_norm`. The default `eps` is f32's, the type of the arithmetic."""
    return _over_last_axes(input, normalized_shape, weight, None, 2.0**-23 if eps is None else eps, "rms")


def gated_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    is_rms_norm: bool = False,
) -> Tensor:
    """norm(x) silu(z), or norm(x silu(z)), with statistics for each `group_size` columns: mamba_ssm's layernorm_fn."""
    kind, gate = "rms" if is_rms_norm else "layer", "after_norm" if norm_before_gate else "before_norm"
    keeps = wants_gradient(x, weight, bias, z)
    return _norm(x, weight, bias, None, z, None, eps, kind, gate, group_size or 0, x.dtype, None, keeps)[0]


def general_norm(
    x: Tensor, weight: Tensor | None, z: Tensor | None, eps: float, kind: str, gate: str, group: int, dtype: torch.dtype
) -> Tensor:
    """`kind`, and `gate`, which says where z applies, are the C API's names."""
    if z is None and not group:
        return plain_norm(x, weight, None, eps, kind, dtype)
    return _norm(x, weight, None, None, z, None, eps, kind, gate, group, dtype, None, wants_gradient(x, weight, z))[0]


def _refuse_extras(x1: Tensor | None, weight1: Tensor | None, bias1: Tensor | None, dropout: float, mask: bool) -> None:
    if x1 is not None or weight1 is not None or bias1 is not None:
        raise UnsupportedError("x1, weight1 or bias1 is given: a second input or weight is not offered")
    if dropout != 0 or mask:
        raise UnsupportedError("dropout_p or return_dropout_mask is set: dropout inside the norm is not offered")


def _add_and_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    rowscale: Tensor | None,
    eps: float,
    is_rms_norm: bool,
    dtype: torch.dtype,
    total_dtype: torch.dtype | None,
    for_backward: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The sum takes the residual's type if there is one, and is x itself if nothing would differ."""
    if total_dtype is not None and residual is not None:
        total_dtype = residual.dtype
    elif total_dtype == x.dtype and rowscale is None:
        total_dtype = None
    # The backward pass reads the sum, so that must not lose what x holds.
    widens = for_backward and residual is not None and total_dtype not in (x.dtype, torch.float32)
    kept_dtype = torch.float32 if widens else total_dtype
    if rowscale is not None and rowscale.dim() == x.dim() - 1 > 1 and rowscale.shape != x.shape[:-1]:
        raise InvalidArgumentError(f"rowscale has sizes {list(rowscale.shape)}: they must be {list(x.shape[:-1])}")
    scale, kind = None if rowscale is None else rowscale.flatten(), "rms" if is_rms_norm else "layer"
    y, total, mean, rstd = _norm(
        x, weight, bias, residual, None, scale, eps, kind, "after_norm", 0, dtype, kept_dtype, for_backward
    )
    if widens and total is not None:
        total = total.to(total_dtype)
    return y, x if total is None else total, mean, rstd


def layer_norm_fn(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """mamba_ssm's. The norm of s = x rowscale + residual; with `prenorm`, the pair of that and s."""
    _refuse_extras(x1, weight1, bias1, dropout_p, return_dropout_mask)
    keeps = wants_gradient(x, weight, bias, residual, rowscale)
    total_dtype = None if not (prenorm or keeps) else torch.float32 if residual_in_fp32 else x.dtype
    y, total, _, _ = _add_and_norm(x, weight, bias, residual, rowscale, eps, is_rms_norm, x.dtype, total_dtype, keeps)
    return (y, total) if prenorm else y


def rms_norm_fn(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    return_dropout_mask: bool = False,
) -> Any:
    """mamba_ssm's: `layer_norm_fn` with no mean."""
    return layer_norm_fn(
        x,
        weight,
        bias,
        residual,
        x1,
        weight1,
        bias1,
        eps,
        dropout_p,
        rowscale,
        prenorm,
        residual_in_fp32,
        True,
        return_dropout_mask,
    )


def _layer_norm_fwd(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    residual_dtype: torch.dtype | None = None,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> tuple[Tensor, None, Tensor | None, Tensor | None, Tensor, None, None, None]:
    """mamba_ssm's: y, y1, mean, rstd, the sum, seeds and two masks."""
    _refuse_extras(x1, weight1, bias1, dropout_p, return_dropout_mask)
    y, total, mean, rstd = _add_and_norm(
        x, weight, bias, residual, rowscale, eps, is_rms_norm, out_dtype or x.dtype, residual_dtype or x.dtype, True
    )
    return y, None, mean, rstd, total, None, None, None


class RMSNorm(torch.nn.Module):
    """mamba_ssm's module."""

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        _refuse_extras(None, None, None, dropout_p, False)
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> Any:
        return rms_norm_fn(
            x, self.weight, None, residual, eps=self.eps, prenorm=prenorm, residual_in_fp32=residual_in_fp32
        )
