"""causal_conv1d's extension module of this name, for code that writes its own autograd functions around it."""

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from . import causal_conv
from ._operator import call, empty_like


@torch.no_grad()
def causal_conv1d_fwd(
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


def causal_conv1d_bwd(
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
    call(
        "causal_conv_backward",
        x=x,
        weight=weight,
        bias=bias,
        sequence_ids=seq_idx,
        initial_state=initial_states,
        dy=dout,
        dlast_state=dfinal_states,
        dx=dx,
        dweight=dweight,
        dbias=dbias,
        dinitial_state=dinitial_states,
        activation="silu" if silu_activation else "none",
    )
    return dx, dweight, dbias, dinitial_states


@torch.no_grad()
def causal_conv1d_update(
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
