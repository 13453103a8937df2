"""The selective scan and its decode step, with mamba_ssm's signatures."""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._errors import InvalidArgumentError
from ._operator import call, counter_for, empty_like, operator, wants_gradient
from .state_pool import StatePool, pool_fields, refuse_beside_pool

CHECKPOINT_INTERVAL = _native.constants["CW_SCAN_CHECKPOINT_INTERVAL"]


@operator("selective_scan")
def scan(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    initial_state: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    softplus: bool,
    normalize_b_c: bool,
    epsilon: float,
    wants_state: bool,
    for_backward: bool,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The output, and on request the last state and the checkpoints."""
    if u.dim() != 3 or a.dim() != 2:
        raise InvalidArgumentError(f"u and A have {u.dim()} and {a.dim()} axes: they must have 3 and 2")
    batch, channels, length = u.shape
    sequences = batch if sequence_starts is None else max(sequence_starts.numel() - 1, 0)
    intervals = (length + CHECKPOINT_INTERVAL - 1) // CHECKPOINT_INTERVAL
    out = torch.empty_like(delta if z is None else z)  # the layout that mamba_ssm's callers expect
    last_state = a.new_empty((sequences, channels, a.shape[1])) if wants_state else None
    checkpoints = None
    if for_backward:  # those of idle tokens are not written
        allocate = a.new_empty if lengths is None and sequence_starts is None else a.new_zeros
        checkpoints = allocate((batch, intervals, channels, a.shape[1]))
    call(
        "selective_scan",
        u=u,
        delta=delta,
        a=a,
        b=b,
        c=c,
        d=d,
        z=z,
        delta_bias=delta_bias,
        initial_state=initial_state,
        lengths=lengths,
        sequence_starts=sequence_starts,
        out=out,
        last_state=last_state,
        checkpoints=checkpoints,
        bad_count=counter_for(bad_index),
        softplus=softplus,
        normalize_b_c=normalize_b_c,
        epsilon=epsilon,
    )
    return out, last_state, checkpoints


_DIFFERENTIABLE = ("u", "delta", "a", "b", "c", "d", "z", "delta_bias", "initial_state")


def scan_gradients(given: dict[str, Tensor | None], **fields: Any) -> dict[str, Any]:
    """Runs the backward pass, writing the gradients that `given` names there and the rest to new tensors."""
    gradients = {}
    for name in _DIFFERENTIABLE:
        place = given.get(f"d{name}")
        gradients[f"d{name}"] = empty_like(fields.get(name)) if place is None else place
    call("selective_scan_backward", **fields, **gradients, bad_count=False)
    return gradients


@operator("selective_scan_backward")
def _scan_backward(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    initial_state: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    checkpoints: Tensor | None,
    dout: Tensor,
    dlast_state: Tensor | None,
    softplus: bool,
    normalize_b_c: bool,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    gradients = scan_gradients(
        {},
        u=u,
        delta=delta,
        a=a,
        b=b,
        c=c,
        d=d,
        z=z,
        delta_bias=delta_bias,
        initial_state=initial_state,
        lengths=lengths,
        sequence_starts=sequence_starts,
        checkpoints=checkpoints,
        dout=dout,
        dlast_state=dlast_state,
        softplus=softplus,
        normalize_b_c=normalize_b_c,
        epsilon=epsilon,
    )
    return tuple(gradients.values())


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.settings, checkpoints = inputs[11:14], output[2]
    ctx.set_materialize_grads(False)
    if checkpoints is not None:
        ctx.mark_non_differentiable(checkpoints)
    ctx.save_for_backward(*inputs[:11], checkpoints)


def _backward(ctx: Any, dout: Tensor | None, dlast_state: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    u, delta, a, b, c, d, z, *rest = ctx.saved_tensors
    has_dout = dout is not None
    if dout is None:  # only the last state was used, so what only the output reads must not spread its NaN
        dout, c, d, z = torch.zeros_like(u), torch.ones_like(c), None, None
    arguments = (u, delta, a, b, c, d, z, *rest, dout, dlast_state, *ctx.settings)
    du, ddelta, da, db, dc, *others = _scan_backward(*arguments)
    return du, ddelta, da, db, dc if has_dout else None, *others, *[None] * 8


scan.register_autograd(_backward, setup_context=_save)


@operator("selective_scan_in_pool", mutates=["states"])
def _scan_in_pool(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    lengths: Tensor | None,
    sequence_starts: Tensor | None,
    softplus: bool,
    normalize_b_c: bool,
    epsilon: float,
    states: Tensor,
    slots: Tensor | None,
    has_initial_state: Tensor | None,
    saved_slots: Tensor | None,
    saved_tokens: Tensor | None,
    bad_index: str = "error",
) -> Tensor:
    out = torch.empty_like(delta if z is None else z)
    fields: dict[str, Any] = {"u": u, "delta": delta, "a": a, "b": b, "c": c, "d": d, "z": z, "delta_bias": delta_bias}
    fields |= {"softplus": softplus, "normalize_b_c": normalize_b_c, "epsilon": epsilon, "out": out}
    fields |= pool_fields(StatePool(states, slots, has_initial_state, saved_slots, saved_tokens))
    call("selective_scan", **fields, lengths=lengths, sequence_starts=sequence_starts, bad_count=counter_for(bad_index))
    return out


@operator("selective_state_update", mutates=["state"])
def _step(
    state: Tensor,
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    state_slots: Tensor | None,
    softplus: bool,
    normalize_b_c: bool,
    epsilon: float,
    bad_index: str = "error",
) -> Tensor:
    out = torch.empty_like(u)
    call(
        "selective_state_update",
        state=state,
        u=u,
        delta=delta,
        a=a,
        b=b,
        c=c,
        d=d,
        z=z,
        delta_bias=delta_bias,
        state_slots=state_slots,
        out=out,
        bad_count=counter_for(bad_index),
        softplus=softplus,
        normalize_b_c=normalize_b_c,
        epsilon=epsilon,
    )
    return out


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    *,
    initial_state: Tensor | None = None,
    lengths: Tensor | None = None,
    sequence_starts: Tensor | None = None,
    pool: StatePool | None = None,
    normalize_b_c: bool = False,
    eps: float = 1e-6,
    bad_index: str = "error",
) -> Any:
    """The output for u [batch, channels, length]; with `return_last_state`, (output, state). Both have gradients.

    `lengths` marks right-padded rows, and `sequence_starts` sequences packed into a batch of 1. `normalize_b_c` is
    Falcon-Mamba's norm of B and C. Under autocast, per-token inputs of different types are promoted to the widest.
    A length or start outside the row is an error, or is clamped if `bad_index` is "skip". With a `pool` there is no
    gradient.
    """
    if torch._C._is_any_autocast_enabled():
        per_token = [tensor for tensor in (u, delta, B, C, z) if tensor is not None and tensor.dim() > 2]
        dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in per_token], u.dtype)
        u, delta, B, C = (tensor.to(dtype) if tensor.dim() > 2 else tensor for tensor in (u, delta, B, C))
        z = None if z is None else z.to(dtype)
    if pool is not None:
        refuse_beside_pool(initial_state=initial_state, return_last_state=return_last_state)
        options = (lengths, sequence_starts, delta_softplus, normalize_b_c, eps)
        return _scan_in_pool(u, delta, A, B, C, D, z, delta_bias, *options, *pool, bad_index)
    tensors = (u, delta, A, B, C, D, z, delta_bias, initial_state)
    settings = (delta_softplus, normalize_b_c, eps, return_last_state, wants_gradient(*tensors), bad_index)
    out, last_state, _ = scan(*tensors, lengths, sequence_starts, *settings)
    return (out, last_state) if return_last_state else out


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    *,
    normalize_b_c: bool = False,
    eps: float = 1e-6,
    bad_index: str = "error",
) -> Tensor:
    """One token, for x [batch, channels] or [batch, heads, channels]. It updates `state`, and has no gradient.

    A row with a negative slot is padding, and gives 0. A slot past the pool is an error, unless `bad_index` is "skip".
    """
    return _step(state, x, dt, A, B, C, D, z, dt_bias, state_batch_indices, dt_softplus, normalize_b_c, eps, bad_index)
