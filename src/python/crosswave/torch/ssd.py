"""Mamba-2's recurrence, SSD, with mamba_ssm's signatures."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError
from ._mamba2_inner import mamba2_inner
from ._operator import call, counter_for, operator
from ._recurrences import dense_like, in_one_type, new_states, require_heads
from .activation import gated_activation
from .causal_conv import causal_conv1d_fn
from .norm import gated_norm
from .state_pool import StatePool, pool_fields, refuse_beside_pool

_OPERANDS = ("x", "dt", "a", "b", "c", "d", "z", "dt_bias")
_SEQUENCES_AND_STEPS = ("lengths", "sequence_starts", "sequence_ids", "softplus", "dt_min", "dt_max")


def _fields(*values: Any) -> dict[str, Any]:
    return dict(zip(_OPERANDS + _SEQUENCES_AND_STEPS, values, strict=True))


@operator("ssd")
def _ssd(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    initial_state: Tensor | None,
    lengths: Tensor | None,
    starts: Tensor | None,
    ids: Tensor | None,
    softplus: bool,
    dt_min: float,
    dt_max: float,
    wants_state: bool,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor | None]:
    require_heads(x=x, B=b)
    out, last_state = dense_like(x), new_states(x, starts, x.shape[3], b.shape[3]) if wants_state else None
    fields = _fields(x, dt, a, b, c, d, z, dt_bias, lengths, starts, ids, softplus, dt_min, dt_max)
    call("ssd", **fields, initial_state=initial_state, out=out, last_state=last_state, bad_count=counter_for(bad_index))
    return out, last_state


@operator("ssd_backward")
def _ssd_backward(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    initial_state: Tensor | None,
    lengths: Tensor | None,
    starts: Tensor | None,
    ids: Tensor | None,
    softplus: bool,
    dt_min: float,
    dt_max: float,
    dout: Tensor,
    dlast_state: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    fields = _fields(x, dt, a, b, c, d, z, dt_bias, lengths, starts, ids, softplus, dt_min, dt_max)
    fields["initial_state"] = initial_state
    gradients = {f"d{name}": dense_like(fields[name]) for name in (*_OPERANDS, "initial_state")}
    call("ssd_backward", **fields, **gradients, dout=dout, dlast_state=dlast_state, bad_count=False)
    return tuple(gradients.values())


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    ctx.settings = inputs[12:15]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:12])


def _backward(ctx: Any, dout: Tensor | None, dlast_state: Tensor | None) -> tuple[Tensor | None, ...]:
    x, dt, a, b, c, d, z, *rest = ctx.saved_tensors
    has_dout = dout is not None
    if dout is None:  # only the last state was used, so what only the output reads must not spread its NaN
        dout, c, d, z = torch.zeros_like(x), torch.zeros_like(c), None, None
    # The gradient of a sum is one number with strides of 0, which the tuned kernels cannot read.
    dout = dout if dout.stride(3) == 1 else dout.contiguous()
    arguments = (x, dt, a, b, c, d, z, *rest, *ctx.settings, dout, dlast_state)
    dx, ddt, da, db, dc, *others = _ssd_backward(*arguments)
    return dx, ddt, da, db, dc if has_dout else None, *others, *[None] * 8


_ssd.register_autograd(_backward, setup_context=_save)


@operator("ssd_in_pool", mutates=["states"])
def _ssd_in_pool(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    lengths: Tensor | None,
    starts: Tensor | None,
    ids: Tensor | None,
    softplus: bool,
    dt_min: float,
    dt_max: float,
    states: Tensor,
    slots: Tensor | None,
    has_initial_state: Tensor | None,
    saved_slots: Tensor | None,
    saved_tokens: Tensor | None,
    bad_index: str = "error",
) -> Tensor:
    out: Tensor = dense_like(x)
    fields = _fields(x, dt, a, b, c, d, z, dt_bias, lengths, starts, ids, softplus, dt_min, dt_max)
    fields |= pool_fields(StatePool(states, slots, has_initial_state, saved_slots, saved_tokens))
    call("ssd", **fields, out=out, bad_count=counter_for(bad_index))
    return out


def _pool_of_ends(
    x: Tensor, states: int, initial_states: Tensor | None, cu_seqlens: Tensor | None
) -> tuple[StatePool, Tensor]:
    """A slot for each sequence's end, and one more that the row starts from; and the slot of the row's last state."""
    if cu_seqlens is None or cu_seqlens.dim() != 1 or len(cu_seqlens) == 0 or len(x) != 1:
        raise InvalidArgumentError("return_varlen_states needs cu_seqlens, [sequences + 1], and a batch of 1")
    pool = x.new_zeros((len(cu_seqlens), *x.shape[2:], states), dtype=torch.float32)
    if initial_states is not None:
        if initial_states.shape != pool[-1:].shape:
            sizes, wanted = list(initial_states.shape), list(pool[-1:].shape)
            raise InvalidArgumentError(f"initial_states has sizes {sizes}: they must be {wanted}")
        pool[-1:] = initial_states
    slots = torch.arange(len(cu_seqlens), device=x.device)
    edges = functional.pad(cu_seqlens, (0, 1), value=x.shape[1])
    has_tokens = edges.diff() != 0  # an empty sequence keeps its zeros, and does not get its neighbour's state
    last = torch.where(has_tokens & (edges[1:] == x.shape[1]), slots, slots[-1]).amin(0, keepdim=True)
    return StatePool(pool, slots[-1:], None, torch.where(has_tokens, slots, -1)[None], edges[None, 1:]), last


def mamba_chunk_scan_combined(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int | None = None,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: torch.dtype | None = None,
    *,
    lengths: Tensor | None = None,
    sequence_starts: Tensor | None = None,
    pool: StatePool | None = None,
    bad_index: str = "error",
) -> Any:
    """The output for x [batch, length, heads, size], then the final and the varlen states if they are asked for.

    The state restarts where `seq_idx` changes; `cu_seqlens` only says where the varlen states are taken, as in the
    original. `lengths` marks right-padded rows, and `sequence_starts` packs sequences that each have their own states.
    `chunk_size` has no effect. With a `pool` or varlen states there is no gradient.
    """
    require_heads(x=x, B=B)
    dtype, state_dtype = x.dtype, state_dtype or C.dtype
    x, B, C, z = in_one_type(x, B, C, z)
    operands = (x, dt, A, B, C, D, z, dt_bias)
    settings = (lengths, sequence_starts, seq_idx, dt_softplus, float(dt_limit[0]), float(dt_limit[1]))
    if pool is not None:
        asked = {"return_final_states": return_final_states, "return_varlen_states": return_varlen_states}
        refuse_beside_pool(initial_states=initial_states, **asked)
        return _ssd_in_pool(*operands, *settings, *pool, bad_index).to(dtype)
    if not return_varlen_states:
        out, last_state = _ssd(*operands, initial_states, *settings, return_final_states, bad_index)
        return (out.to(dtype), last_state) if return_final_states else out.to(dtype)
    if lengths is not None or sequence_starts is not None:
        raise InvalidArgumentError("return_varlen_states is set: lengths and sequence_starts go with final states")
    ends, last = _pool_of_ends(x, B.shape[3], initial_states, cu_seqlens)
    out = _ssd_in_pool(*operands, *settings, *ends, bad_index).to(dtype)
    varlen_states = ends.states[:-1].to(state_dtype)
    return (out, ends.states[last], varlen_states) if return_final_states else (out, varlen_states)


def mamba_split_conv1d_scan_combined(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    chunk_size: int | None = None,
    initial_states: Tensor | None = None,
    seq_idx: Tensor | None = None,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    activation: str | None = "silu",
    rmsnorm_weight: Tensor | None = None,
    rmsnorm_eps: float = 1e-6,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    headdim: int | None = None,
    ngroups: int = 1,
    norm_before_gate: bool = True,
    state_dtype: torch.dtype | None = None,
) -> Any:
    """A Mamba-2 layer after its first projection: the convolution, SSD, the gated norm and the last projection."""
    size = D.shape[1] if D.dim() == 2 else headdim
    if size is None:
        raise InvalidArgumentError("headdim is None: it is needed when D has one axis")
    if outproj_weight is None and outproj_bias is not None:
        raise InvalidArgumentError("outproj_bias is given without outproj_weight")
    heads, convolved = len(D), len(conv1d_weight)
    width = heads * size
    paired = zxbcdt.shape[-1] - width - convolved - heads  # the columns of a SwiGLU beside the recurrence
    if zxbcdt.dim() != 3 or paired < 0 or paired % 2 or ngroups < 1 or (convolved - width) % (2 * ngroups):
        raise InvalidArgumentError(
            f"zxbcdt has sizes {list(zxbcdt.shape)}, which do not fit {heads} heads of {size}, {ngroups} groups and a "
            f"convolution of {convolved} channels"
        )
    is_plain = not paired and initial_states is None and not return_final_states and activation in ("silu", "swish")
    if is_plain and rmsnorm_weight is not None and rmsnorm_weight.shape == (width,) and A.shape == (heads,):
        operands = zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, rmsnorm_weight, seq_idx
        norm = rmsnorm_eps, "after_norm" if norm_before_gate else "before_norm", width // ngroups
        out, _, _ = mamba2_inner(*operands, ngroups, float(dt_limit[0]), float(dt_limit[1]), *norm)
        return out if outproj_weight is None else functional.linear(out, outproj_weight, outproj_bias)
    pair, z, xbc, dt = zxbcdt.split([paired, width, convolved, heads], -1)
    xbc = causal_conv1d_fn(xbc.mT, conv1d_weight, conv1d_bias, seq_idx, activation=activation).mT
    x, b, c = xbc.split([width, (convolved - width) // 2, (convolved - width) // 2], -1)
    x, b, c = x.unflatten(2, (heads, size)), b.unflatten(2, (ngroups, -1)), c.unflatten(2, (ngroups, -1))
    gate = z.unflatten(2, (heads, size)) if rmsnorm_weight is None else None
    settings = (None, None, seq_idx, True, float(dt_limit[0]), float(dt_limit[1]), return_final_states, "error")
    out, last_state = _ssd(x, dt, A, b, c, D, gate, dt_bias, initial_states, *settings)
    out = out.flatten(2)
    if rmsnorm_weight is not None:
        out = gated_norm(out, rmsnorm_weight, None, z, rmsnorm_eps, width // ngroups, norm_before_gate, True)
    if paired:
        out = torch.cat([gated_activation(pair), out], -1)
    if outproj_weight is not None:
        out = functional.linear(out, outproj_weight, outproj_bias)
    return (out, last_state) if return_final_states else out
