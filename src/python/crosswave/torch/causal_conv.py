"""The causal depthwise convolution, with the signatures of the causal_conv1d package."""

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._operator import call, counter_for, empty_like, operator
from .state_pool import StatePool, pool_fields, refuse_beside_pool


def _activation(name: str | None) -> str:
    if name not in (None, "silu", "swish"):
        raise UnsupportedError(f"activation is {name!r}: it must be None, 'silu' or 'swish'")
    return "none" if name is None else "silu"


@operator("causal_conv")
def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    initial_state: Tensor | None,
    sequence_ids: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    activation: str,
    history: int | None,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor | None]:
    """y, and the last `history` inputs of each sequence unless that is None."""
    if x.dim() != 3:
        raise InvalidArgumentError(f"x has sizes {list(x.shape)}: they must be [batch, channels, length]")
    y, last_state = torch.empty_like(x), None
    if history is not None:
        sequences = x.shape[0] if sequence_starts is None else max(sequence_starts.numel() - 1, 0)
        sizes = (sequences, x.shape[1], history)
        # A short sequence passes some of its initial state on.
        dtype = x.dtype if initial_state is None else torch.promote_types(x.dtype, initial_state.dtype)
        last_state = torch.empty_permuted(sizes, (0, 2, 1), dtype=dtype, device=x.device)
    call(
        "causal_conv",
        x=x,
        weight=weight,
        bias=bias,
        initial_state=initial_state,
        sequence_ids=sequence_ids,
        lengths=lengths,
        sequence_starts=sequence_starts,
        y=y,
        last_state=last_state,
        bad_count=counter_for(bad_index),
        activation=activation,
    )
    return y, last_state


@operator("causal_conv_backward")
def _convolve_backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    initial_state: Tensor | None,
    sequence_ids: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    dy: Tensor,
    dlast_state: Tensor | None,
    activation: str,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    dx, dweight = torch.empty_like(x), torch.empty_like(weight)
    dbias, dinitial_state = empty_like(bias), empty_like(initial_state)
    call(
        "causal_conv_backward",
        x=x,
        weight=weight,
        bias=bias,
        initial_state=initial_state,
        sequence_ids=sequence_ids,
        lengths=lengths,
        sequence_starts=sequence_starts,
        dy=dy,
        dlast_state=dlast_state,
        dx=dx,
        dweight=dweight,
        dbias=dbias,
        dinitial_state=dinitial_state,
        bad_count=False,
        activation=activation,
    )
    return dx, dweight, dbias, dinitial_state


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    *tensors, ctx.activation, _, _ = inputs
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, dy: Tensor | None, dlast_state: Tensor | None) -> tuple[Tensor | None, ...]:
    x, weight, bias, initial_state, ids, lengths, starts = ctx.saved_tensors
    sequences = (initial_state, ids, lengths, starts)
    if dy is not None:
        return *_convolve_backward(x, weight, bias, *sequences, dy, dlast_state, ctx.activation), *[None] * 6
    # Only the last state was used. It copies inputs, so neither the filter nor any NaN has a part in its gradients.
    dx, _, _, dinitial_state = _convolve_backward(
        x, torch.zeros_like(weight), None, *sequences, torch.zeros_like(x), dlast_state, "none"
    )
    return dx, None, None, dinitial_state, *[None] * 6


_convolve.register_autograd(_backward, setup_context=_save)


@operator("causal_conv_in_pool", mutates=["states"])
def _convolve_in_pool(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    activation: str,
    states: Tensor,
    slots: Tensor | None,
    has_initial_state: Tensor | None,
    saved_slots: Tensor | None,
    saved_tokens: Tensor | None,
    bad_index: str = "error",
) -> Tensor:
    y = torch.empty_like(x)
    fields: dict[str, Any] = {"x": x, "weight": weight, "bias": bias, "y": y, "activation": activation}
    fields |= pool_fields(StatePool(states, slots, has_initial_state, saved_slots, saved_tokens))
    call("causal_conv", **fields, lengths=lengths, sequence_starts=sequence_starts, bad_count=counter_for(bad_index))
    return y


@operator("causal_conv_update", mutates=["state"])
def _update(
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    ring_positions: Tensor | None,
    state_slots: Tensor | None,
    activation: str,
    bad_index: str = "error",
) -> Tensor:
    y = torch.empty_like(x)
    call(
        "causal_conv_update",
        x=x,
        state=state,
        weight=weight,
        bias=bias,
        ring_positions=ring_positions,
        state_slots=state_slots,
        y=y,
        bad_count=counter_for(bad_index),
        activation=activation,
    )
    return y


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
    *,
    lengths: Tensor | None = None,
    sequence_starts: Tensor | None = None,
    pool: StatePool | None = None,
    bad_index: str = "error",
) -> Any:
    """y for x [batch, channels, length] and weight [channels, width]; with `return_final_states`, (y, states).

    `lengths` marks right-padded rows, and `sequence_starts` sequences packed into a batch of 1. A length or start
    outside the row is an error, or is clamped if `bad_index` is "skip". With a `pool` there is no gradient.
    """
    if pool is not None:
        refuse_beside_pool(initial_states=initial_states, final_states_out=final_states_out)
        refuse_beside_pool(return_final_states=return_final_states, seq_idx=seq_idx)
        return _convolve_in_pool(x, weight, bias, lengths, sequence_starts, _activation(activation), *pool, bad_index)
    history = None
    if return_final_states or final_states_out is not None:
        model = initial_states if final_states_out is None else final_states_out
        history = max(weight.shape[-1] - 1, 0) if model is None else model.shape[-1]
    y, states = _convolve(
        x, weight, bias, initial_states, seq_idx, lengths, sequence_starts, _activation(activation), history, bad_index
    )
    if final_states_out is not None:
        if states is None or states.shape != final_states_out.shape:
            sizes = list(final_states_out.shape)
            raise InvalidArgumentError(
                f"final_states_out has sizes {sizes}: they must be [sequences, channels, history]"
            )
        states = final_states_out.copy_(states)
    return (y, states) if return_final_states else y


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
    *,
    bad_index: str = "error",
) -> Tensor:
    """A step for x [batch, channels] or [batch, channels, tokens]. It updates `conv_state`, and has no gradient.

    A row with a negative slot is padding, and gives 0. A slot past the pool is an error, unless `bad_index` is "skip".
    """
    return _update(x, conv_state, weight, bias, cache_seqlens, conv_state_indices, _activation(activation), bad_index)
