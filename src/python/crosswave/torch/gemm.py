"""Dense products."""

from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._operator import autocast, call, operator

Activation = Literal["relu", "gelu", "silu"]


@operator("gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    bias: Tensor | None,
    alpha: float,
    beta: float,
    activation: str | None,
    dtype: torch.dtype,
) -> Tensor:
    if not (2 <= a.dim() <= 3 and 2 <= b.dim() <= 3):
        raise InvalidArgumentError(f"a and b have {a.dim()} and {b.dim()} axes: each must have 2 or 3")
    batch = b.shape[:-2] if a.dim() == 2 or (b.dim() == 3 and a.shape[0] == 1) else a.shape[:-2]
    d = a.new_empty((*batch, a.shape[-2], b.shape[-1]), dtype=dtype)
    call("gemm", a=a, b=b, c=c, bias=bias, d=d, alpha=alpha, beta=beta, activation=activation)
    return d


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, c, bias, ctx.alpha, ctx.beta, ctx.activation, _ = inputs
    ctx.save_for_backward(a, b, c, bias, output if ctx.activation == "relu" else None)


def _factor_gradient(left: Tensor, right: Tensor, alpha: float, factor: Tensor) -> Tensor:
    """alpha left right, summed in f32 over the batch if `factor` served all of it."""
    shared = max(left.dim(), right.dim()) == 3 and (factor.dim() == 2 or factor.shape[0] == 1)
    product = _gemm(left, right, None, None, alpha, 0.0, None, torch.float32 if shared else factor.dtype)
    return product.sum_to_size(factor.shape).to(factor.dtype)


def activation_backward(activation: str, gradient: Tensor, before: Tensor) -> Tensor:
    """The gradient of an activation's input. For ReLU, `before` may be its output."""
    function, options = ("threshold", (0,)) if activation == "relu" else (activation, ())
    result: Tensor = getattr(torch.ops.aten, f"{function}_backward")(gradient, before, *options)
    return result


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, c, bias, d = ctx.saved_tensors
    if ctx.activation not in (None, "none"):
        before = d if ctx.activation == "relu" else _gemm(a, b, c, bias, ctx.alpha, ctx.beta, None, gradient.dtype)
        gradient = activation_backward(ctx.activation, gradient, before)

    wanted = ctx.needs_input_grad
    factor = gradient.to(a.dtype)
    da = _factor_gradient(factor, b.mT, ctx.alpha, a) if wanted[0] else None
    if not wanted[1]:
        db = None
    elif b.stride(-2) == 1:  # a linear layer's weight, whose gradient then needs no copy
        db = _factor_gradient(factor.mT, a, ctx.alpha, b.mT).mT
    else:
        db = _factor_gradient(a.mT, factor, ctx.alpha, b)
    dc = (ctx.beta * gradient).sum_to_size(c.shape) if wanted[2] else None
    dbias = gradient.sum_to_size(bias.shape) if wanted[3] else None
    return da, db, dc, dbias, None, None, None, None


_gemm.register_autograd(_backward, setup_context=_save)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: Activation | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(alpha a @ b + beta c + bias), summed in f32. a and b may have a batch axis; c and bias broadcast."""
    a, b = autocast(a), autocast(b)
    return _gemm(a, b, c, bias, alpha, 0.0 if c is None else beta, activation, out_dtype or a.dtype)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: Activation | None = None
) -> Tensor:
    """`torch.nn.functional.linear`, with the bias and an activation in the same kernel."""
    if input.dim() == 0 or weight.dim() != 2:
        raise InvalidArgumentError(
            f"input and weight have {input.dim()} and {weight.dim()} axes: they need 1 or more, and 2"
        )
    if input.dim() == 2:
        return gemm(input, weight.t(), bias=bias, activation=activation)
    product = gemm(input.unsqueeze(0).flatten(0, -2), weight.t(), bias=bias, activation=activation)
    return product.view(*input.shape[:-1], weight.shape[0])
