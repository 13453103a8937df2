"""The gated delta rule and KDA, with flash-linear-attention's signatures.

Each function returns the output, and the final states or None. Chunked or not, they are one operator, which picks its
kernel by the length and has gradients. Options that only steer the original's kernels have no effect.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._delta_rule import delta_rule, delta_rule_in_pool
from ._recurrences import in_one_type, require_heads
from .state_pool import StatePool, refuse_beside_pool

Result = tuple[Tensor, Tensor | None]


class _Gate(NamedTuple):
    """The log decay g, or with `a_log` what the kernel makes it from. A `lower_bound` of 0 is none."""

    g: Tensor | None
    a_log: Tensor | None = None
    dt_bias: Tensor | None = None
    lower_bound: float = 0.0


class _States(NamedTuple):
    initial: Tensor | None
    returns_final: bool
    values_first: bool
    starts: Tensor | None
    pool: StatePool | None
    bad_index: str


def _require_rank(name: str, gate: Tensor | None, rank: int) -> None:
    if gate is not None and gate.dim() != rank:
        axes = "[batch, length, heads]" if rank == 3 else "[batch, length, heads, key size]"
        raise InvalidArgumentError(f"{name} has sizes {list(gate.shape)}: they must be {axes}")


def _gate_by_head(g: Tensor | None, in_kernel: bool, a_log: Tensor | None, dt_bias: Tensor | None) -> _Gate:
    _require_rank("g", g, 3)
    if in_kernel and a_log is None:
        raise InvalidArgumentError("use_gate_in_kernel is set, but A_log is None")
    return _Gate(g, a_log, dt_bias) if in_kernel else _Gate(g)


def _gate_by_channel(
    g: Tensor, in_kernel: bool, a_log: Tensor | None, dt_bias: Tensor | None, lower_bound: float | None
) -> _Gate:
    _require_rank("g", g, 4)
    if not in_kernel:
        return _Gate(g)
    if lower_bound is not None and not lower_bound < 0:
        raise InvalidArgumentError(f"lower_bound is {lower_bound}: it must be negative")
    if dt_bias is not None and dt_bias.numel() == g.shape[2] * g.shape[3]:
        dt_bias = dt_bias.reshape(g.shape[2:])
    a_log = g.new_zeros(g.shape[2], dtype=torch.float32) if a_log is None else a_log.flatten()
    return _Gate(g, a_log, dt_bias, float(lower_bound or 0))


def _beta_limit(takes_sigmoid: bool, allow_neg_eigval: bool) -> float:
    if allow_neg_eigval and not takes_sigmoid:
        raise InvalidArgumentError(
            "allow_neg_eigval needs use_beta_sigmoid_in_kernel: without it, double beta yourself"
        )
    return 2.0 if allow_neg_eigval else float(takes_sigmoid)


def _refuse(**options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise UnsupportedError(f"{name} is given, which is not offered")


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gate: _Gate,
    beta: Tensor | None,
    beta_limit: float,
    scale: float | None,
    normalize: bool,
    states: _States,
) -> Result:
    require_heads(q=q, k=k, v=v)
    dtype = v.dtype
    q, k, v = in_one_type(q, k, v)
    operands = (q, k, v, gate.g, beta, gate.a_log, gate.dt_bias)
    settings = (states.starts, normalize, scale, gate.lower_bound, beta_limit, states.values_first)
    if states.pool is not None:
        refuse_beside_pool(initial_state=states.initial, output_final_state=states.returns_final)
        return delta_rule_in_pool(*operands, *settings, *states.pool, states.bad_index).to(dtype), None
    out, last_state = delta_rule(*operands, states.initial, *settings, states.returns_final, states.bad_index)
    return out.to(dtype), last_state


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int | None = None,
    pool: StatePool | None = None,
    bad_index: str = "error",
    **kwargs: Any,
) -> Result:
    """q and k are [batch, length, groups, keys], v [batch, length, heads, values], and g and beta one for each head."""
    _refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states, **kwargs)
    gate = _gate_by_head(g, use_gate_in_kernel, A_log, dt_bias)
    limit = _beta_limit(use_beta_sigmoid_in_kernel, allow_neg_eigval)
    states = _States(initial_state, output_final_state, state_v_first, cu_seqlens, pool, bad_index)
    return _run(q, k, v, gate, beta, limit, scale, use_qk_l2norm_in_kernel, states)


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    pool: StatePool | None = None,
    bad_index: str = "error",
    **kwargs: Any,
) -> Result:
    """`chunk_gated_delta_rule`, with a further log decay `gk` for each key channel."""
    _refuse(gv=gv, **kwargs)
    gate = _gate_by_head(g, use_gate_in_kernel, A_log, dt_bias)
    if gk is not None:
        _require_rank("gk", gk, 4)
        if use_gate_in_kernel:
            raise UnsupportedError("gk is given with use_gate_in_kernel, which is not offered")
        gate = _Gate(gk if g is None else gk.float() + g[..., None])
    limit = _beta_limit(use_beta_sigmoid_in_kernel, allow_neg_eigval)
    if beta is None and limit:  # the original's default of 1 goes through the sigmoid
        beta = v.new_ones(v.shape[:3])
    states = _States(initial_state, output_final_state, state_v_first, cu_seqlens, pool, bad_index)
    return _run(q, k, v, gate, beta, limit, scale, use_qk_l2norm_in_kernel, states)


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int | None = None,
    pool: StatePool | None = None,
    bad_index: str = "error",
    **kwargs: Any,
) -> Result:
    """`chunk_gated_delta_rule` with g [batch, length, heads, keys]. Any gate is safe, whatever `safe_gate` says."""
    _refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states, **kwargs)
    gate = _gate_by_channel(g, use_gate_in_kernel, A_log, dt_bias, lower_bound)
    limit = _beta_limit(use_beta_sigmoid_in_kernel, allow_neg_eigval)
    states = _States(initial_state, output_final_state, state_v_first, cu_seqlens, pool, bad_index)
    return _run(q, k, v, gate, beta, limit, scale, use_qk_l2norm_in_kernel, states)


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    pool: StatePool | None = None,
    bad_index: str = "error",
    **kwargs: Any,
) -> Result:
    """`chunk_kda`, with the arguments in the original's other order."""
    _refuse(**kwargs)
    gate = _gate_by_channel(g, use_gate_in_kernel, A_log, dt_bias, lower_bound)
    limit = _beta_limit(use_beta_sigmoid_in_kernel, allow_neg_eigval)
    states = _States(initial_state, output_final_state, state_v_first, cu_seqlens, pool, bad_index)
    return _run(q, k, v, gate, beta, limit, scale, use_qk_l2norm_in_kernel, states)
