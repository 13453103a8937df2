"""The functions through which a model's file reaches each kernel, since Transformers 5.17, with their parameters.

The mixers stay, and so does their handling of the cache, which changes often. `options` are the model's keywords.
"""

import importlib
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..._errors import UnsupportedError
from .._operator import wants_gradient
from ..causal_conv import causal_conv1d_fn, causal_conv1d_update
from ..delta_rule import chunk_gated_delta_rule, chunk_kda
from ..ssd import mamba_chunk_scan_combined
from ..ssm import selective_state_update
from . import mamba
from .documents import are_packed, document_ids, document_starts, last_of_each_row
from .fallback import decline, or_own

Function = Callable[..., Any]


def _activated(convolve: Callable[[str | None], Tensor], activation: str | None) -> Tensor:
    if activation in (None, "silu", "swish"):
        return convolve(activation)
    return importlib.import_module("transformers.activations").ACT2FN[activation](convolve(None))  # type: ignore[no-any-return]


def _convolution(own: Function) -> Function:
    def convolve(
        hidden_states: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        activation: str | None = None,
        dilation: int = 1,
        **options: Any,
    ) -> Any:
        if dilation != 1:
            if are_packed(options):
                raise UnsupportedError("the documents are packed, and a dilated convolution would mix them")
            decline("convolution", "it is dilated")
            return own(hidden_states, weight, bias, activation=activation, dilation=dilation, **options)
        ids = document_ids(options, hidden_states.shape[0], hidden_states.shape[2])
        return _activated(lambda name: causal_conv1d_fn(hidden_states, weight, bias, ids, activation=name), activation)

    return convolve


def _convolution_step(
    hidden_states: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    return _activated(lambda name: causal_conv1d_update(hidden_states, conv_state, weight, bias, name), activation)


def _scan_step(
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **options: Any,
) -> Tensor:
    return selective_state_update(state, hidden_states, dt, A, B, C, D, z, dt_bias, dt_softplus)


def _kept(state: Tensor | None, x: Tensor) -> Tensor | None:
    """The cache overwrites its state before a backward pass reads it."""
    return state.clone() if state is not None and wants_gradient(state, x) else state


def _ssd(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    z: Tensor | None = None,
    **options: Any,
) -> Any:
    ids = document_ids(options, hidden_states.shape[0], hidden_states.shape[1])
    operands = (hidden_states, dt, A, B, C, chunk_size, D, z, dt_bias, _kept(initial_states, hidden_states))
    return mamba_chunk_scan_combined(*operands, ids, None, dt_softplus, dt_limit, return_final_states)


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """The gated delta rule, or KDA if g has an axis for the keys."""
    rule: Function = chunk_kda if g.dim() == 4 else chunk_gated_delta_rule
    operands, (batch, length) = [query, key, value, g, beta], value.shape[:2]
    starts = document_starts(options, initial_state) if length > 1 else None
    if starts is not None:
        operands = [operand.flatten(0, 1)[None] for operand in operands]
    out, state = rule(
        *operands, None, _kept(initial_state, value), output_final_state, use_qk_l2norm_in_kernel, cu_seqlens=starts
    )
    if starts is None:
        return out, state
    return out.view(value.shape), None if state is None else last_of_each_row(state, starts, batch, length)


def _delta_rule_step(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    settings = (initial_state, output_final_state, use_qk_l2norm_in_kernel)
    return _delta_rule(query, key, value, g, beta, 1, *settings, **options)


# By a function's name: what the report calls it, and ours. The convolution's is made from the model's own.
PARTS: dict[str, tuple[str, Function | None]] = {
    "causal_conv1d_fn": ("convolution", None),
    "causal_conv1d_update": ("convolution", _convolution_step),
    "mamba_selective_scan": ("selective scan", mamba.scan),
    "mamba_selective_state_update": ("selective scan", _scan_step),
    "mamba2_chunk_scan": ("SSD", _ssd),
    "mamba2_selective_state_update": ("SSD", _scan_step),
    "torch_chunk_gated_delta_rule": ("gated delta rule", _delta_rule),
    "torch_recurrent_gated_delta_rule": ("gated delta rule", _delta_rule_step),
    "chunk_kimi_delta_attention": ("KDA", _delta_rule),
    "recurrent_kimi_delta_attention": ("KDA", _delta_rule_step),
}


def _named_parameters(function: Function) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def replacement(name: str, own: Function) -> Function | str:
    """Ours, or why there is none: a later release may pass something that ours would ignore."""
    part, ours = PARTS[name]
    ours = ours or _convolution(own)
    for theirs, known in itertools.zip_longest(_named_parameters(own), _named_parameters(ours)):
        if theirs not in (known, None):
            return f"it has a new parameter, {theirs}"
    return or_own(part, ours, own)
