"""The operators of the gated delta rule and KDA. Their states are [keys, values], or transposed if `values_first`."""

from typing import Any

import torch
from torch import Tensor

from ._operator import call, counter_for, operator
from ._recurrences import dense_like, new_states, require_heads
from .state_pool import StatePool, pool_fields

_OPERANDS = ("q", "k", "v", "g", "beta", "a_log", "dt_bias")
_SETTINGS = ("sequence_starts", "normalize_q_k", "scale", "lower_bound", "beta_limit")


def _fields(*values: Any) -> dict[str, Any]:
    return dict(zip(_OPERANDS + _SETTINGS, values, strict=True))


def _keys_first(states: Tensor | None, values_first: bool) -> Any:
    return states.mT if values_first and states is not None and states.dim() > 1 else states


@operator("delta_rule")
def delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    initial_state: Tensor | None,
    starts: Tensor | None,
    normalize: bool,
    scale: float | None,
    lower_bound: float,
    beta_limit: float,
    values_first: bool,
    wants_state: bool,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor | None]:
    require_heads(k=k, v=v)
    sizes = (v.shape[3], k.shape[3]) if values_first else (k.shape[3], v.shape[3])
    out, last_state = dense_like(v), new_states(v, starts, *sizes) if wants_state else None
    call(
        "delta_rule",
        **_fields(q, k, v, g, beta, a_log, dt_bias, starts, normalize, scale, lower_bound, beta_limit),
        initial_state=_keys_first(initial_state, values_first),
        out=out,
        last_state=_keys_first(last_state, values_first),
        bad_count=counter_for(bad_index),
    )
    return out, last_state


@operator("delta_rule_backward")
def _delta_rule_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    initial_state: Tensor | None,
    starts: Tensor | None,
    normalize: bool,
    scale: float | None,
    lower_bound: float,
    beta_limit: float,
    values_first: bool,
    dout: Tensor,
    dlast_state: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    fields = _fields(q, k, v, g, beta, a_log, dt_bias, starts, normalize, scale, lower_bound, beta_limit)
    gradients, dinitial_state = {f"d{name}": dense_like(fields[name]) for name in _OPERANDS}, dense_like(initial_state)
    call(
        "delta_rule_backward",
        **fields,
        **gradients,
        initial_state=_keys_first(initial_state, values_first),
        dout=dout,
        dlast_state=_keys_first(dlast_state, values_first),
        dinitial_state=_keys_first(dinitial_state, values_first),
        bad_count=False,
    )
    return *gradients.values(), dinitial_state


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.settings = inputs[9:14]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:9])


def _backward(ctx: Any, dout: Tensor | None, dlast_state: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, *rest = ctx.saved_tensors
    has_dout = dout is not None
    if dout is None:  # only the last state was used, so what only the output reads must not spread its NaN
        dout, q = torch.zeros_like(v), torch.zeros_like(q)
    # The gradient of a sum is one number with strides of 0, which the tuned kernels cannot read.
    dout = dout if dout.stride(3) == 1 else dout.contiguous()
    arguments = (q, k, v, *rest, *ctx.settings, dout, dlast_state)
    dq, *others = _delta_rule_backward(*arguments)
    return dq if has_dout else None, *others, *[None] * 8


delta_rule.register_autograd(_backward, setup_context=_save)


@operator("delta_rule_in_pool", mutates=["states"])
def delta_rule_in_pool(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    starts: Tensor | None,
    normalize: bool,
    scale: float | None,
    lower_bound: float,
    beta_limit: float,
    values_first: bool,
    states: Tensor,
    slots: Tensor | None,
    has_initial_state: Tensor | None,
    saved_slots: Tensor | None,
    saved_tokens: Tensor | None,
    bad_index: str = "error",
) -> Tensor:
    out: Tensor = dense_like(v)
    pool = StatePool(_keys_first(states, values_first), slots, has_initial_state, saved_slots, saved_tokens)
    fields = _fields(q, k, v, g, beta, a_log, dt_bias, starts, normalize, scale, lower_bound, beta_limit)
    call("delta_rule", **fields, **pool_fields(pool), out=out, bad_count=counter_for(bad_index))
    return out
