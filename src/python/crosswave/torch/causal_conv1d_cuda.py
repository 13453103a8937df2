"""causal_conv1d's extension module of this name, for code that writes its own autograd functions around it.

Its functions take their arguments by position, and each release has its own number of them, which tells them apart.
"""

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from . import causal_conv
from ._operator import call, empty_like


def _activation(silu: bool) -> str:
    return "silu" if silu else "none"


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    activation = "silu" if silu_activation else None
    y: Tensor = causal_conv.causal_conv1d_fn(
        x, weight, bias, seq_idx, initial_states, False, final_states_out, activation
    )
    return y


def _backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    silu: bool,
    **outputs: Tensor | None,
) -> None:
    inputs = {"x": x, "weight": weight, "bias": bias, "sequence_ids": seq_idx, "initial_state": initial_states}
    seeds = {"dy": dout, "dlast_state": dfinal_states}
    call("causal_conv_backward", **inputs, **seeds, **outputs, activation=_activation(silu), bad_count=False)


def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """dx, dweight, dbias and dinitial_states. A `dx` that is given is written in place."""
    if return_dinitial_states and initial_states is None:
        raise InvalidArgumentError("return_dinitial_states is set but initial_states is absent")
    dx, dweight = torch.empty_like(x) if dx is None else dx, torch.empty_like(weight)
    dbias, dinitial_states = empty_like(bias), empty_like(initial_states, return_dinitial_states)
    outputs = {"dx": dx, "dweight": dweight, "dbias": dbias, "dinitial_state": dinitial_states}
    _backward(x, weight, bias, dout, seq_idx, initial_states, dfinal_states, silu_activation, **outputs)
    return dx, dweight, dbias, dinitial_states


@torch.no_grad()
def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    activation = "silu" if silu_activation else None
    return causal_conv.causal_conv1d_update(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)


def causal_conv1d_fwd(*args: Any, **kwargs: Any) -> Any:
    """`causal_conv1d_fwd_function`, as releases 1.2 to 1.5.0 have it, or the form of another."""
    match () if kwargs else args:
        case (x, weight, bias, silu):  # 1.0
            return causal_conv1d_fwd_function(x, weight, bias, None, None, None, silu)
        case (x, weight, bias, seq_idx, silu):  # 1.1
            return causal_conv1d_fwd_function(x, weight, bias, seq_idx, None, None, silu)
        case (x, weight, bias, seq_idx, initial_states, out, final_states_out, silu):  # from 1.5.1
            inputs = {"x": x, "weight": weight, "bias": bias, "sequence_ids": seq_idx, "initial_state": initial_states}
            return call("causal_conv", **inputs, y=out, last_state=final_states_out, activation=_activation(silu))
    return causal_conv1d_fwd_function(*args, **kwargs)


def causal_conv1d_bwd(*args: Any, **kwargs: Any) -> Any:
    """`causal_conv1d_bwd_function`, as releases 1.2 to 1.5.0 have it, or the form of another."""
    match () if kwargs else args:
        case (x, weight, bias, dout, dx, silu):  # 1.0
            return causal_conv1d_bwd_function(x, weight, bias, dout, None, None, None, dx, False, silu)[:3]
        case (x, weight, bias, dout, seq_idx, dx, silu):  # 1.1
            return causal_conv1d_bwd_function(x, weight, bias, dout, seq_idx, None, None, dx, False, silu)[:3]
        case (x, weight, bias, dout, seq_idx, initial, dfinal, dx, dweight, dbias, dinitial, silu):  # from 1.5.1
            outputs = {"dx": dx, "dweight": dweight, "dbias": dbias, "dinitial_state": dinitial}
            return _backward(x, weight, bias, dout, seq_idx, initial, dfinal, silu, **outputs)
    return causal_conv1d_bwd_function(*args, **kwargs)


def causal_conv1d_update(*args: Any, **kwargs: Any) -> Any:
    """`causal_conv1d_update_function`, as releases up to 1.5.0 have it, or the form of later ones."""
    match () if kwargs else args:
        case (x, conv_state, weight, bias, out, silu, cache_seqlens, conv_state_indices):
            inputs = {"x": x, "state": conv_state, "weight": weight, "bias": bias}
            places = {"ring_positions": cache_seqlens, "state_slots": conv_state_indices}
            return call("causal_conv_update", **inputs, **places, y=out, activation=_activation(silu))
    return causal_conv1d_update_function(*args, **kwargs)
