"""Mamba-2's convolution, recurrence and gated norm as one operator, for training.

The backward pass convolves again, which is cheaper than keeping the result. It writes the gradients of z, x, B, C and
dt side by side, where three separate operators would each leave one to be copied there.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._batches import mergeable
from ._operator import call, call_on_rows, empty_like, operator
from ._recurrences import dense_like


class _Columns(NamedTuple):
    """The parts of the input projection's result, or of its gradient."""

    z: Tensor
    convolved: Tensor  # [batch, channels, length]
    dt: Tensor


def _columns(zxbcdt: Tensor, width: int, heads: int) -> _Columns:
    z, convolved, dt = zxbcdt.split([width, zxbcdt.shape[2] - width - heads, heads], 2)
    return _Columns(z, convolved.mT, dt)


def _x_b_c(xbc: Tensor, width: int, heads: int, groups: int) -> list[Tensor]:
    states = (xbc.shape[2] - width) // (2 * groups)
    parts = xbc.split([width, groups * states, groups * states], 2)
    sizes = (heads, width // heads), (groups, states), (groups, states)
    return [part.unflatten(2, size) for part, size in zip(parts, sizes, strict=True)]


def _convolve(filter_fields: dict[str, Any]) -> Tensor:
    xbc: Tensor = dense_like(filter_fields["x"].mT)
    call("causal_conv", **filter_fields, y=xbc.mT)
    return xbc


def _filter_fields(x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None) -> dict[str, Any]:
    return {"x": x, "weight": weight, "bias": bias, "sequence_ids": ids, "activation": "silu"}


def _step_fields(dt: Tensor, dt_bias: Tensor, dt_min: float, dt_max: float) -> dict[str, Any]:
    return {"dt": dt, "dt_bias": dt_bias, "softplus": True, "dt_min": dt_min, "dt_max": dt_max}


def _norm_fields(weight: Tensor, rstd: Tensor, gate: str, group_size: int) -> dict[str, Any]:
    return {"weight": weight, "rstd": rstd, "kind": "rms", "gate": gate, "group_size": group_size}


@operator("mamba2_inner")
def mamba2_inner(
    zxbcdt: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    dt_bias: Tensor,
    a: Tensor,
    d: Tensor,
    norm_weight: Tensor,
    ids: Tensor | None,
    groups: int,
    dt_min: float,
    dt_max: float,
    epsilon: float,
    gate: str,
    group_size: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The norm's result; and for the backward pass, its input and rstd."""
    (batch, length, _), width, heads = zxbcdt.shape, norm_weight.shape[0], a.shape[0]
    z, convolved, dt = _columns(zxbcdt, width, heads)
    x, b, c = _x_b_c(_convolve(_filter_fields(convolved, conv_weight, conv_bias, ids)), width, heads, groups)
    out, y = dense_like(z), dense_like(z)
    steps = _step_fields(dt, dt_bias, dt_min, dt_max)
    call("ssd", x=x, a=a, b=b, c=c, d=d, **steps, sequence_ids=ids, out=out.view(x.shape))
    rstd = z.new_empty((batch * length, width // group_size), dtype=torch.float32)
    settings = _norm_fields(norm_weight, rstd, gate, group_size)
    call_on_rows("norm", {"x": out, "z": mergeable(z), "y": y, "epsilon": epsilon, **settings})
    return y, out, rstd


@operator("mamba2_inner_backward")
def _gradients(
    zxbcdt: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    dt_bias: Tensor,
    a: Tensor,
    d: Tensor,
    norm_weight: Tensor,
    ids: Tensor | None,
    out: Tensor,
    rstd: Tensor,
    dy: Tensor,
    groups: int,
    dt_min: float,
    dt_max: float,
    gate: str,
    group_size: int,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor, Tensor]:
    width, heads, dzxbcdt = norm_weight.shape[0], a.shape[0], dense_like(zxbcdt)
    (z, convolved, dt), (dz, dconvolved, ddt) = _columns(zxbcdt, width, heads), _columns(dzxbcdt, width, heads)

    dout, dnorm_weight = dense_like(out), dense_like(norm_weight)
    settings = _norm_fields(norm_weight, rstd, gate, group_size)
    matrices = {"x": out, "z": mergeable(z), "dy": mergeable(dy), "dx": dout, "dz": mergeable(dz)}
    call_on_rows("norm_backward", {**matrices, **settings, "dweight": dnorm_weight})

    filter_fields = _filter_fields(convolved, conv_weight, conv_bias, ids)
    xbc = _convolve(filter_fields)
    dxbc, ddt_bias, da, dd = (dense_like(tensor) for tensor in (xbc, dt_bias, a, d))
    (x, b, c), (dx, db, dc) = _x_b_c(xbc, width, heads, groups), _x_b_c(dxbc, width, heads, groups)
    steps = _step_fields(dt, dt_bias, dt_min, dt_max)
    gradients = {"dx": dx, "ddt": ddt, "da": da, "db": db, "dc": dc, "dd": dd, "ddt_bias": ddt_bias}
    call("ssd_backward", x=x, a=a, b=b, c=c, d=d, **steps, sequence_ids=ids, dout=dout.view(x.shape), **gradients)

    dconv_weight, dconv_bias = dense_like(conv_weight), empty_like(conv_bias)
    call("causal_conv_backward", **filter_fields, dy=dxbc.mT, dx=dconvolved, dweight=dconv_weight, dbias=dconv_bias)
    return dzxbcdt, dconv_weight, dconv_bias, ddt_bias, da, dd, dnorm_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, groups, dt_min, dt_max, _, gate, group_size = inputs
    ctx.settings = groups, dt_min, dt_max, gate, group_size
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*tensors, *output[1:])


def _backward(ctx: Any, dy: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * 14
    arguments = (*ctx.saved_tensors, dy, *ctx.settings)
    return *_gradients(*arguments), *[None] * 7


mamba2_inner.register_autograd(_backward, setup_context=_save)
