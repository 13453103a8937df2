"""`experts_implementation="crosswave"`, for Transformers' modules that stack their experts' weights."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._operator import autocast
from ..activation import halves
from ..gemm import Activation
from ..moe import moe_gemm, moe_sorting
from ..moe_layer import Weights, moe_experts, operand
from ..quant_codes import CodeFormat
from ..quant_dequantized import straight_through
from ..quant_stack import CodeStack
from .feed_forward import activation_of


def are_experts(module: torch.nn.Module) -> bool:
    return hasattr(module, "is_concatenated") and hasattr(module, "down_proj")


def are_quantized(module: Any) -> bool:
    return isinstance(module.down_proj, CodeStack)


def first_projection(module: Any) -> str:
    return "gate_up_proj" if module.has_gate else "up_proj"


def float_weights(module: Any, name: str) -> Tensor:
    """[experts, outputs, inputs]"""
    weights: Tensor = getattr(module, name)
    return weights.mT if module.is_transposed else weights


def _weights(module: Any, name: str, dtype: torch.dtype | None) -> Weights:
    """With a `dtype`, codes are spelt out in it."""
    held = getattr(module, name)
    if not isinstance(held, CodeStack):
        return float_weights(module, name)
    return held.codes() if dtype is None else held.codes().dequantize(dtype)


def _fused_activation(module: Any) -> Activation | None:
    """The activation, if the module does nothing around its two products that the kernels would miss."""
    is_plain = type(module)._apply_gate.__name__ == "_default_apply_gate" and "_apply_gate" not in vars(module)
    if not is_plain or not module.is_concatenated or getattr(module, "has_post_expert_norm", False):
        return None
    return activation_of(module.act_fn)


def _layer(
    module: Any,
    ids: Tensor,
    spelt_out: bool,
    x: Tensor,
    weights: Tensor,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
) -> Tensor:
    dtype = x.dtype if spelt_out else None
    gate = _weights(module, "gate_proj", dtype) if isinstance(getattr(module, "gate_proj", None), CodeStack) else None
    up = _weights(module, first_projection(module) if gate is None else "up_proj", dtype)
    down = _weights(module, "down_proj", dtype)
    format: CodeFormat | None = None if isinstance(down, Tensor) else module.down_proj.scheme.activations

    if (activation := _fused_activation(module)) is not None:
        options: dict[str, Any] = {"up_bias": up_bias, "down_bias": down_bias, "fused_gate": module.has_gate}
        if gate is not None:
            options |= {"gate_weight": gate, "fused_gate": False}
            if up_bias is not None:
                options["gate_bias"], options["up_bias"] = halves(up_bias, -1, not module.is_concatenated)
        return moe_experts(x, weights, ids, up, down, activation=activation, activations=format, **options)

    routing = moe_sorting(weights, ids, module.num_experts)

    def multiply(rows: Tensor, matrices: Weights, **options: Any) -> Tensor:
        return moe_gemm(operand(rows, matrices, format), matrices, routing, out_dtype=x.dtype, **options)

    if gate is None:
        inner = multiply(x, up, bias=up_bias)
    else:
        inner = torch.stack([multiply(x, gate), multiply(x, up)], 2 if module.is_concatenated else 3).flatten(2)
        inner = inner if up_bias is None else inner + up_bias[ids].to(inner.dtype)
    inner = (module._apply_gate if module.has_gate else module.act_fn)(inner.flatten(0, 1)).unflatten(0, ids.shape)
    if not getattr(module, "has_post_expert_norm", False):
        return multiply(inner, down, bias=down_bias, weighted=True, sum_slots=True)
    y = module._apply_post_expert_norm(multiply(inner, down, bias=down_bias).flatten(0, 1), ids.flatten().clamp(min=0))
    return (y.unflatten(0, ids.shape) * weights.masked_fill(ids < 0, 0)[..., None]).sum(1)  # type: ignore[no-any-return]


def forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    ids, names = top_k_index, (first_projection(module), "down_proj")
    if getattr(module, "_is_expert_parallel", True):  # an id past the experts then means another rank's
        ids = ids.masked_fill(ids >= module.num_experts, -1)
    inputs: tuple[Any, ...] = (
        autocast(hidden_states),
        top_k_weights,
        *(getattr(module, f"{name}_bias") if module.has_bias else None for name in names),
    )
    layer = functools.partial(_layer, module, ids)
    return (straight_through(layer, *inputs) if are_quantized(module) else layer(False, *inputs)).to(
        hidden_states.dtype
    )


def hold_codes(module: Any, stacks: Mapping[str, CodeStack]) -> None:
    """Trades the module's weights for codes, which only our implementation can multiply."""
    for name in first_projection(module), "down_proj":
        delattr(module, name)
    for name, stack in stacks.items():
        module.add_module(name, stack)
    module.forward = functools.partial(forward, module)


def register() -> None:
    importlib.import_module("transformers.integrations.moe").ExpertsInterface.register("crosswave", forward)
