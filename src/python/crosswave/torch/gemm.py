"""Dense products."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError
from ._derivatives import direct_node, requires_gradient
from ._operator import are_direct, autocast, call, call_on_rows, operator

Activation = Literal["relu", "gelu", "silu", "gelu_tanh", "squared_relu"]

_NEEDS_ITS_INPUT = ("gelu", "silu", "gelu_tanh", "squared_relu")  # for its gradient

_FUSED_BACKWARD: dict[str | None, tuple[str, dict[str, Any]]] = {
    "relu": ("threshold_backward", {"threshold": 0}),
    "gelu": ("gelu_backward", {}),
    "gelu_tanh": ("gelu_backward", {"approximate": "tanh"}),
    "silu": ("silu_backward", {}),
}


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


def _product(left: Tensor, right: Tensor, alpha: float, dtype: torch.dtype) -> Tensor:
    """alpha left right, where one is a gradient that may be of a wider type than the other, and is not narrowed."""
    if {left.dtype, right.dtype} == {torch.float32, torch.bfloat16}:  # two bf16 parts keep to the matrix cores
        wide = left if left.dtype == torch.float32 else right
        high = wide.bfloat16()
        low = torch.where(high.isfinite(), wide - high, 0).bfloat16()
        pairs = [(part, right) if wide is left else (left, part) for part in (low, high)]
        rest = _gemm(*pairs[0], None, None, alpha, 0.0, None, torch.float32)
        return _gemm(*pairs[1], rest, None, alpha, 1.0, None, dtype)
    common = torch.promote_types(left.dtype, right.dtype)
    return _gemm(left.to(common), right.to(common), None, None, alpha, 0.0, None, dtype)


def _factor_gradient(left: Tensor, right: Tensor, alpha: float, factor: Tensor) -> Tensor:
    """alpha left right, in the shape and type of `factor`."""
    if factor.dim() == 2 or factor.shape[0] == 1:  # it served the whole batch, which so becomes part of the depth
        left = left.movedim(0, 1).flatten(1) if left.dim() == 3 else left
        right = right.flatten(0, 1) if right.dim() == 3 else right
    return _product(left, right, alpha, factor.dtype).view(factor.shape)


def _addend_gradient(gradient: Tensor, addend: Tensor) -> Tensor:
    """Summed over the axes along which the addend is broadcast, in its type if that is the wider."""
    dtype = torch.promote_types(gradient.dtype, addend.dtype)
    axes = [axis for axis in range(-gradient.dim(), 0) if axis < -addend.dim() or addend.shape[axis] == 1]
    return gradient.sum(axes, dtype=dtype).reshape(addend.shape) if axes else gradient.to(dtype)


def activate(activation: str | None, x: Tensor) -> Tensor:
    """An activation by itself."""
    if activation == "gelu_tanh":
        return functional.gelu(x, approximate="tanh")
    if activation == "squared_relu":
        return x.relu().square()
    result: Tensor = x if activation is None else getattr(functional, activation)(x)
    return result


def activation_backward(activation: str | None, gradient: Tensor, before: Tensor) -> Tensor:
    """The gradient of an activation's input. For ReLU, `before` may be its output."""
    if activation in (None, "none"):
        return gradient
    if activation == "silu" and torch.is_grad_enabled():  # PyTorch's fused backward pass has no derivative
        sigmoid = before.sigmoid()
        return gradient * sigmoid * (1 + before * (1 - sigmoid))
    if activation == "squared_relu":  # doubled last, as 2 x could overflow where the product does not
        return activation_backward("relu", gradient * before * 2, before)
    function, options = _FUSED_BACKWARD[activation]
    result: Tensor = getattr(torch.ops.aten, function)(gradient, before, **options)
    return result


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, c, bias, d = ctx.saved_tensors
    if ctx.activation not in (None, "none"):
        before = d if ctx.activation == "relu" else _gemm(a, b, c, bias, ctx.alpha, ctx.beta, None, gradient.dtype)
        gradient = activation_backward(ctx.activation, gradient, before)

    wanted = ctx.needs_input_grad
    da = _factor_gradient(gradient, b.mT, ctx.alpha, a) if wanted[0] else None
    if not wanted[1]:
        db = None
    elif b.stride(-2) == 1:  # a linear layer's weight, whose gradient then needs no copy
        db = _factor_gradient(gradient.mT, a, ctx.alpha, b.mT).mT
    else:
        db = _factor_gradient(a.mT, gradient, ctx.alpha, b)
    dc = ctx.beta * _addend_gradient(gradient, c) if wanted[2] else None
    dbias = _addend_gradient(gradient, bias) if wanted[3] else None
    return da, db, dc, dbias, None, None, None, None


def _tangent(args: list[Any], tangents: tuple[Any, ...]) -> Tensor:
    a, b, c, bias, alpha, beta, activation, dtype = args
    da, db, dc, dbias = tangents[:4]
    part = _gemm(da.to(a.dtype), b, dc, dbias, alpha, beta, None, torch.float32)
    tangent = _gemm(a, db.to(b.dtype), part, None, alpha, 1.0, None, dtype)
    if activation in (None, "none"):
        return tangent
    return activation_backward(activation, tangent, _gemm(a, b, c, bias, alpha, beta, None, dtype))


def _batched(
    mapped: list[bool], a: Tensor, b: Tensor, c: Tensor | None, bias: Tensor | None, *settings: Any
) -> Tensor | None:
    """The mapped axis becomes the batch axis, if the product has none yet."""
    if a.dim() - mapped[0] != 2 or b.dim() - mapped[1] != 2 or not any(mapped[:2]):
        return None
    c, bias = (
        x.view(x.shape[0], *[1] * (3 - x.dim()), *x.shape[1:]) if x is not None and is_mapped else x
        for x, is_mapped in zip((c, bias), mapped[2:4], strict=True)
    )
    return _gemm(a, b, c, bias, *settings)


_gemm.register_autograd(_backward, setup_context=_save)
_gemm.register_tangent(_tangent)
_gemm.register_batched(_batched)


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
    operands = a, b, c, bias, alpha, 0.0 if c is None else beta
    if activation in _NEEDS_ITS_INPUT and requires_gradient((a, b, c, bias)):  # or the backward pass multiplies again
        return activate(activation, _gemm(*operands, None, out_dtype or a.dtype))
    return _gemm(*operands, activation, out_dtype or a.dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    """`linear` of ordinary tensors. Each view that `gemm` would need costs a microsecond, and three under autograd."""
    d = x.new_empty(*x.shape[:-1], weight.shape[0])
    call_on_rows("gemm", {"a": x, "b": weight.t(), "bias": bias, "d": d, "activation": activation})
    return d


def _linear_forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    ctx.save_for_backward(x, weight, bias)
    return _linear(x, weight, bias, None)


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, bias), rows, wanted = ctx.saved_tensors, gradient.flatten(0, -2), ctx.needs_input_grad
    dx = _product(rows, weight, 1.0, x.dtype).view(x.shape) if wanted[0] else None
    dweight = _product(rows.t(), x.flatten(0, -2), 1.0, weight.dtype) if wanted[1] else None
    return dx, dweight, _addend_gradient(rows, bias) if wanted[2] else None


_recorded_linear = direct_node("linear", _linear_forward, _linear_backward)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: Activation | None = None
) -> Tensor:
    """`torch.nn.functional.linear`, with the bias and an activation in the same kernel."""
    if input.dim() == 0 or weight.dim() != 2:
        raise InvalidArgumentError(
            f"input and weight have {input.dim()} and {weight.dim()} axes: they need 1 or more, and 2"
        )
    is_plain = input.dim() > 1 and (bias is None or bias.dim() == 1)
    if is_plain and are_direct((input, weight, bias)) and input.is_contiguous() and weight.is_contiguous():
        if not requires_gradient((input, weight, bias)):
            return _linear(input, weight, bias, activation)
        if activation is None:
            return _recorded_linear(input, weight, bias)
    if input.dim() == 2:
        return gemm(input, weight.t(), bias=bias, activation=activation)
    product = gemm(input.unsqueeze(0).flatten(0, -2), weight.t(), bias=bias, activation=activation)
    return product.view(*input.shape[:-1], weight.shape[0])
