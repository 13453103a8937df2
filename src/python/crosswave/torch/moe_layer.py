"""A whole layer of experts. Nothing here waits for the device."""

import math
from functools import partial
from typing import Any, Literal

from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import require_axes
from ._derivatives import requires_gradient
from ._operator import autocast
from .activation import gated_activation, halves
from .gemm import Activation, activate
from .moe import moe_gemm, moe_sorting, require_rank
from .moe_codes import Clamp
from .quant_codes import CodeFormat, ScaledCodes, quantize_for

Weights = Tensor | ScaledCodes


def _by_token(name: str, routes: Tensor, x: Tensor) -> Tensor:
    require_axes(name, routes, 1)
    rows, tokens = routes.unsqueeze(0).flatten(0, -2), math.prod(x.shape[:-1])
    if rows.shape[0] != tokens:
        raise InvalidArgumentError(f"{name} routes {rows.shape[0]} tokens, but x has {tokens}")
    if min(routes.dim(), x.dim()) > 2 and routes.shape[:-1] != x.shape[:-1]:
        raise InvalidArgumentError(f"{name} has sizes {list(routes.shape)}, and x {list(x.shape)}: their tokens differ")
    return rows


def _halves(tensor: Tensor | None, axis: int, interleaved: bool) -> Any:
    return (None, None) if tensor is None else halves(tensor, axis, interleaved)


def _gate_and_up(weight: Weights, interleaved: bool) -> Any:
    if isinstance(weight, Tensor):
        return _halves(weight, -2, interleaved)
    rows = weight.codes.shape[1] // 2
    if weight.block_rows > 1 and (interleaved or rows % weight.block_rows):
        raise UnsupportedError(f"a block of {weight.block_rows} rows spans both the gate's {rows} rows and the others")
    is_by_row = weight.scale is not None and weight.scale.dim() > 0 and weight.scale.shape[-1] > 1
    scales = _halves(weight.scale, -1, interleaved) if is_by_row else (weight.scale, weight.scale)
    parts = (_halves(x, -2, interleaved) for x in (weight.codes, weight.block_scales, weight.block_zeros))
    return [
        ScaledCodes(codes, scale, block_scales, weight.block_size, weight.block_rows, zeros, weight.packing)
        for scale, codes, block_scales, zeros in zip(scales, *parts, strict=True)
    ]


def _gated(
    gate: Tensor, up: Tensor | None, activation: Activation | None, clamp: Clamp | None, interleaved: bool
) -> Tensor:
    if clamp is None:
        return gated_activation(gate, up, activation, interleaved=interleaved)
    return clamp.apply(activation, *(halves(gate, -1, interleaved) if up is None else (gate, up)))


def _codes(weight: Weights) -> Tensor:
    return weight if isinstance(weight, Tensor) else weight.codes


def operand(
    x: Tensor,
    weight: Weights,
    format: CodeFormat | None,
    smooth: Tensor | None = None,
    ids: Any = None,
    bad_index: str = "error",
) -> Weights:
    """One product's left side. `ids` choose each pair's row of `smooth`."""
    if format is None:
        return x
    if isinstance(weight, Tensor):
        raise InvalidArgumentError(f"activations is '{format}', but the weights are not ScaledCodes")
    if smooth is None or smooth.dim() == 1:
        return quantize_for(weight, x, format, smooth=smooth)
    if x.dim() == 2:
        return quantize_for(weight, x, format, smooth=smooth, smooth_ids=ids, bad_index=bad_index)
    codes = quantize_for(weight, x, format, smooth=smooth, smooth_ids=ids[..., None], bad_index=bad_index)
    q, scale, block_scales = (part if part is None or part.dim() == 0 else part.squeeze(2) for part in codes[:3])
    assert q is not None
    return ScaledCodes(q, scale, block_scales, codes.block_size, packing=codes.packing)


def moe_experts(
    x: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    up_weight: Weights,
    down_weight: Weights,
    *,
    gate_weight: Weights | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_bias: Tensor | None = None,
    fused_gate: bool | Literal["interleaved"] = False,
    activation: Activation | None = "silu",
    clamp: Clamp | None = None,
    activations: CodeFormat | None = None,
    up_smooth: Tensor | None = None,
    down_smooth: Tensor | None = None,
    expert_mask: Tensor | None = None,
    tile_size: int | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """A whole layer of experts: each token's weighted sum of down(activation(gate(x)) * up(x)).

    With no gate an expert is down(activation(up(x))). `x` is [..., hidden], the routing [..., top_k] or
    [tokens, top_k], and each weight [experts, outputs, inputs]. With `expert_mask` they hold only the kept experts.
    With `fused_gate`, the first half of the outputs of `up_weight` and `up_bias` is the gate's, or the even ones.

    Weights that are `ScaledCodes` are read in place. With `activations`, each product's inputs are quantised to that
    format, after any factors in `up_smooth` and `down_smooth`: [inputs], or [all the experts, inputs].
    """
    up, down = _codes(up_weight), _codes(down_weight)
    require_rank("up_weight", up, 3)
    if fused_gate not in (False, True, "interleaved"):
        raise InvalidArgumentError(f"fused_gate is {fused_gate!r}: it must be False, True or 'interleaved'")
    if fused_gate and (gate_weight is not None or gate_bias is not None or up.shape[1] % 2 != 0):
        raise InvalidArgumentError("fused_gate needs an up_weight with an even number of outputs, and no other gate")
    if activations is None and (up_smooth is not None or down_smooth is not None):
        raise InvalidArgumentError("up_smooth and down_smooth are part of quantising: they need activations")
    if clamp is not None and not fused_gate and gate_weight is None:
        raise InvalidArgumentError("clamp needs a gate")
    require_rank("down_weight", down, 3)
    require_axes("x", x, 1)
    rows = autocast(x.unsqueeze(0).flatten(0, -2))
    topk_ids, topk_weights = _by_token("topk_ids", topk_ids, x), _by_token("topk_weights", topk_weights, x)
    experts = up.shape[0]
    if down.shape[0] != experts:
        raise InvalidArgumentError(f"up_weight has {experts} experts, but down_weight has {down.shape[0]}")
    if expert_mask is not None:
        if expert_mask.numel() < experts:
            raise InvalidArgumentError(f"up_weight has {experts} experts, but expert_mask only {expert_mask.numel()}")
        experts = expert_mask.numel()
    if tile_size is None:  # the fewer padding rows, the fewer times that a tile's codes are widened
        tile_size = 32 if isinstance(up_weight, Tensor) else 16
    routing = moe_sorting(
        topk_weights, topk_ids, experts, tile_size=tile_size, expert_mask=expert_mask, bad_index=bad_index
    )
    multiply = partial(moe_gemm, routing=routing, out_dtype=rows.dtype, bad_index=bad_index)
    first = partial(multiply, operand(rows, up_weight, activations, up_smooth, topk_ids, bad_index))
    interleaved = fused_gate == "interleaved"
    if not requires_gradient((x, up, None if gate_weight is None else _codes(gate_weight), up_bias, gate_bias)):
        if fused_gate:
            gate_weight, up_weight = _gate_and_up(up_weight, interleaved)
            gate_bias, up_bias = _halves(up_bias, -1, interleaved)
        gate = {"gate_weight": gate_weight, "gate_bias": gate_bias}
        inner = first(up_weight, bias=up_bias, activation=activation, clamp=clamp, **gate)
    # Autograd keeps the inputs of an activation that stands apart, so the backward pass need not multiply again.
    elif fused_gate:
        inner = _gated(first(up_weight, bias=up_bias), None, activation, clamp, interleaved)
    elif gate_weight is not None:
        inner = _gated(first(gate_weight, bias=gate_bias), first(up_weight, bias=up_bias), activation, clamp, False)
    else:
        inner = activate(activation, first(up_weight, bias=up_bias))
    second = operand(inner, down_weight, activations, down_smooth, topk_ids, bad_index)
    y = multiply(second, down_weight, bias=down_bias, weighted=True, sum_slots=True, allow_atomics=allow_atomics)
    return y.view(*x.shape[:-1], y.shape[-1])
