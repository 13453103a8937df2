"""The gate of a feed-forward layer: SwiGLU, GEGLU and ReGLU."""

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._batches import mergeable, require_axes
from ._operator import call_on_rows, operator
from .gemm import Activation, activate, activation_backward


def halves(tensor: Tensor, axis: int, interleaved: bool) -> tuple[Tensor, ...]:
    """The gate's part and the other, along an axis that counts from the end."""
    half = tensor.shape[axis] // 2
    if interleaved:
        return torch.unflatten(tensor, axis, (half, 2)).unbind(axis)
    return torch.unflatten(tensor, axis, (2, half)).unbind(axis - 1)


def _parts(gate: Tensor, up: Tensor | None, interleaved: bool) -> tuple[Tensor, ...]:
    return halves(gate, -1, interleaved) if up is None else (gate, up)


@operator("gated_activation")
def _gated(gate: Tensor, up: Tensor | None, activation: str | None, interleaved: bool) -> Tensor:
    require_axes("gate", gate, 1)
    if up is None and gate.shape[-1] % 2 != 0:
        raise InvalidArgumentError(f"gate has {gate.shape[-1]} columns: with no up, it needs an even number")
    if up is not None and up.shape != gate.shape:
        raise InvalidArgumentError(f"up has sizes {list(up.shape)}: they must be gate's, {list(gate.shape)}")
    gate, up = _parts(gate, up, interleaved)
    y = gate.new_empty(gate.shape, dtype=torch.promote_types(gate.dtype, up.dtype))
    fields = {"gate": mergeable(gate), "up": mergeable(up), "y": mergeable(y), "activation": activation or "none"}
    call_on_rows("gated_activation", fields)
    return y


@operator("gated_activation_backward")
def _gradients(
    dy: Tensor, gate: Tensor, up: Tensor | None, activation: str | None, interleaved: bool
) -> tuple[Tensor, Tensor | None]:
    dgate, dup = gate.new_empty(gate.shape), None if up is None else up.new_empty(up.shape)
    matrices = map(mergeable, (dy, *_parts(gate, up, interleaved), *_parts(dgate, dup, interleaved)))
    fields = dict(zip(("dy", "gate", "up", "dgate", "dup"), matrices, strict=True))
    call_on_rows("gated_activation_backward", {**fields, "activation": activation or "none"})
    return dgate, dup


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gate, up, ctx.activation, ctx.interleaved = inputs
    ctx.save_for_backward(gate, up)


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    given = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return *_gradients(dy, given[0], given[1], ctx.activation, ctx.interleaved), None, None
    gate, up = _parts(given[0], given[1], ctx.interleaved)  # a second derivative is wanted, which PyTorch's steps have
    both = activation_backward(ctx.activation, dy * up, gate.to(dy.dtype)), dy * activate(ctx.activation, gate)
    if given[1] is not None:
        return *both, None, None
    return torch.stack(both, -1 if ctx.interleaved else -2).flatten(-2), None, None, None


def _tangent(args: list[Any], tangents: tuple[Any, ...]) -> Tensor:
    activation, interleaved = args[2:]
    (gate, up), (dgate, dup) = _parts(args[0], args[1], interleaved), _parts(tangents[0], tangents[1], interleaved)
    return activation_backward(activation, dgate, gate) * up + activate(activation, gate) * dup


def _batched(mapped: list[bool], gate: Tensor, up: Tensor | None, *settings: Any) -> Tensor | None:
    return _gated(gate, up, *settings) if mapped[0] and (up is None or mapped[1]) and gate.dim() > 1 else None


_gated.register_autograd(_backward, setup_context=_save)
_gated.register_tangent(_tangent)
_gated.register_batched(_batched)


def gated_activation(
    gate: Tensor, up: Tensor | None = None, activation: Activation | None = "silu", *, interleaved: bool = False
) -> Tensor:
    """activation(gate) * up. With no `up`, the first half of gate's columns gate the second, or the even the odd."""
    if interleaved and up is not None:
        raise InvalidArgumentError("interleaved is set, but up is a tensor of its own")
    return _gated(gate, up, activation, interleaved)
