"""Fused attention."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import batch_shape, flatten, require_axes
from ._derivatives import direct_node, requires_gradient
from ._operator import are_direct, autocast, call, counter_for, operator, wants_gradient

Diagonal = Literal["top_left", "bottom_right"]
Window = tuple[int | None, int | None]

_UNBOUNDED = -1

# What both operators take, by the names of the C API. The first ten are tensors.
_SHARED = (
    *("q", "k", "v", "bias", "alibi_slopes", "query_starts", "key_starts", "query_lengths", "key_lengths"),
    *("device_seed", "max_queries", "max_keys", "window_left", "window_right", "diagonal", "scale", "dropout"),
    *("softcap", "sinks"),
)
_TENSORS = 10


def _shared(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in _SHARED}


def _room_for_output(q: Tensor, v: Tensor) -> Tensor:
    """Heads that are interleaved in q are so in o, which the output projection then reads with no copy."""
    (batch, heads, length, _), size, strides = q.shape, v.shape[3], q.stride()
    if 0 < strides[1] < strides[2]:
        return torch.empty_permuted((batch, heads, length, size), (0, 2, 1, 3), dtype=q.dtype, device=q.device)
    return q.new_empty(batch, heads, length, size)


@operator("attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    alibi_slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    query_lengths: Tensor | None,
    key_lengths: Tensor | None,
    device_seed: Tensor | None,
    max_queries: int,
    max_keys: int,
    window_left: int,
    window_right: int,
    diagonal: str,
    scale: float | None,
    dropout: float,
    allow_atomics: bool,
    bad_index: str = "error",
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    page_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    shared = _shared(locals())
    o, lse = _room_for_output(q, v), q.new_empty(q.shape[:3], dtype=torch.float32)
    if query_starts is not None:  # rows of no sequence are not written
        o.zero_()
        lse.fill_(-math.inf)
    cache = {"page_table": page_table, "k_scale": k_scale, "v_scale": v_scale}
    call("attention", **shared, **cache, o=o, lse=lse, bad_count=counter_for(bad_index))
    return o, lse


def _room_for_gradient(tensor: Tensor, starts: Tensor | None) -> Tensor:
    return torch.empty_like(tensor) if starts is None else torch.zeros_like(tensor)


@operator("attention_backward")
def _gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    alibi_slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    query_lengths: Tensor | None,
    key_lengths: Tensor | None,
    device_seed: Tensor | None,
    max_queries: int,
    max_keys: int,
    window_left: int,
    window_right: int,
    diagonal: str,
    scale: float | None,
    dropout: float,
    allow_atomics: bool,
    o: Tensor,
    lse: Tensor,
    d_o: Tensor,
    d_lse: Tensor | None,
    wants_dbias: bool,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    shared = _shared(locals())
    dq, dk, dv = _room_for_gradient(q, query_starts), *(_room_for_gradient(x, key_starts) for x in (k, v))
    dbias = bias.new_empty(bias.shape) if bias is not None and wants_dbias else None
    dsinks = None if sinks is None else sinks.new_empty(sinks.shape)
    atomics = allow_atomics and not torch.are_deterministic_algorithms_enabled()
    gradients = {"d_o": d_o, "d_lse": d_lse, "dq": dq, "dk": dk, "dv": dv, "dbias": dbias, "dsinks": dsinks}
    call("attention_backward", **shared, **gradients, o=o, lse=lse, allow_atomics=atomics, bad_count=False)
    return dq, dk, dv, dbias, dsinks


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    *ctx.options, _, ctx.softcap, sinks, page_table, _, _ = inputs[_TENSORS:]
    ctx.reads_cache = page_table is not None or inputs[1].element_size() == 1
    ctx.save_for_backward(*inputs[:_TENSORS], sinks, *output)


def _backward(ctx: Any, d_o: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    if ctx.reads_cache:
        raise UnsupportedError("attention has no gradient with a page_table or fp8 keys")
    *tensors, sinks, o, lse = ctx.saved_tensors
    d_o = torch.zeros_like(o) if d_o is None else d_o
    d_o = d_o if d_o.stride(3) == 1 else d_o.contiguous()
    arguments = (*tensors, *ctx.options, o, lse, d_o, d_lse, ctx.needs_input_grad[3], ctx.softcap, sinks)
    *first, dsinks = _gradients(*arguments)
    return *first, *[None] * (len(ctx.needs_input_grad) - 8), dsinks, None, None, None


_attention.register_autograd(_backward, setup_context=_save)


def _without_repeats(bias: Tensor, first_axis: int = 0) -> Tensor:
    """One element along each axis of stride 0 from `first_axis` on, so that a copy does not spell them all out."""
    if wants_gradient(bias):  # each repeat has a gradient of its own
        return bias
    for axis in range(bias.dim())[first_axis:]:
        if bias.stride(axis) == 0 and bias.shape[axis] > 1:
            bias = bias.narrow(axis, 0, 1)
    return bias


def _as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """The kernels read bool, f32 and the query's type. Any other float becomes f32, the type of the scores."""
    if mask is None or mask.dtype in (dtype, torch.float32, torch.bool):
        return mask
    if not mask.is_floating_point():
        raise InvalidArgumentError(f"the mask or bias is of {mask.dtype}: it must be bool or floating")
    bias = _without_repeats(mask)
    if bias.dtype == torch.float64:  # a finite mask stays finite
        largest = torch.finfo(torch.float32).max
        bias = torch.where(bias.isinf(), bias, bias.clamp(-largest, largest))
    return bias.float().expand(mask.shape)


def as_batch(name: str, tensor: Tensor, starts: Tensor | None) -> Tensor:
    """With the C API's four axes."""
    if tensor.dim() != (4 if starts is None else 3):
        wanted = "[batch, heads, length, size]" if starts is None else "[tokens, heads, size], as it is packed"
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: they must be {wanted}")
    return tensor if starts is None else tensor.transpose(0, 1)[None]


def _longest(name: str, longest: int | None, starts_name: str, starts: Tensor | None) -> int:
    if (longest is None) != (starts is None):
        raise InvalidArgumentError(f"only one of {starts_name} and {name} is given: each needs the other")
    return 0 if longest is None else longest


def attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *,
    causal: bool = False,
    window: Window = (None, None),
    diagonal: Diagonal = "top_left",
    alibi_slopes: Tensor | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    max_queries: int | None = None,
    max_keys: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    page_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor]:
    """`attention`, and the log-sum-exp of each query's scores: f32 [batch, heads, queries], or [heads, tokens]."""
    q, k, v = (
        as_batch("query", query, query_starts),
        as_batch("key", key, key_starts),
        as_batch("value", value, key_starts),
    )
    if torch._C._is_any_autocast_enabled():
        q, k, v = (
            x if x.element_size() == 1 else autocast(x) for x in (q, k, v)
        )  # codes mean nothing without their scale
    if alibi_slopes is not None and wants_gradient(alibi_slopes):
        raise UnsupportedError("alibi_slopes requires a gradient, which it cannot have: pass learned slopes as a bias")
    left, right = window
    left, right = _UNBOUNDED if left is None else left, _UNBOUNDED if right is None else right
    if causal and right > 0:
        raise InvalidArgumentError(f"window[1] is {right}: a causal query sees no key after its diagonal")
    o, lse = _attention(
        q,
        k,
        v,
        _as_bias(bias, q.dtype),
        None if alibi_slopes is None else alibi_slopes.float(),
        query_starts,
        key_starts,
        query_lengths,
        key_lengths,
        # PyTorch draws the seed on the device, so its generator, graphs and recomputation all govern the mask.
        torch.randint(2**63 - 1, (1,), device=q.device) if dropout_p > 0 else None,
        _longest("max_queries", max_queries, "query_starts", query_starts),
        _longest("max_keys", max_keys, "key_starts", key_starts),
        left,
        0 if causal and right == _UNBOUNDED else right,
        diagonal,
        scale,
        dropout_p,
        allow_atomics,
        bad_index,
        softcap or 0.0,
        None if sinks is None else sinks.float(),
        page_table,
        k_scale,
        v_scale,
    )
    return (o, lse) if query_starts is None else (o.squeeze(0).transpose(0, 1), lse.squeeze(0))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *,
    causal: bool = False,
    window: Window = (None, None),
    diagonal: Diagonal = "top_left",
    alibi_slopes: Tensor | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    max_queries: int | None = None,
    max_keys: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    page_table: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """dropout(softmax(scale query key^T + bias + ALiBi, masked)) value, for [batch, heads, length, size].

    The key's heads divide the query's. A bool `bias` is True where a key is visible. A query sees `window[0]` keys
    before its diagonal and `window[1]` after it. A side with i32 `starts` is packed: [tokens, heads, size].
    Starts or lengths that do not fit are an error, or with `bad_index="skip"` are clamped.

    With `softcap`, a scaled product s becomes softcap tanh(s / softcap). `sinks`, [heads], are one more score each.
    With an i32 `page_table` [batch, pages] and `key_lengths`, key and value are [pages, key_heads, page_size, size].
    They may be fp8, times f32 `k_scale` and `v_scale`, which broadcast to [batch, key_heads].
    """
    return attention_with_lse(
        query,
        key,
        value,
        bias,
        causal=causal,
        window=window,
        diagonal=diagonal,
        alibi_slopes=alibi_slopes,
        scale=scale,
        dropout_p=dropout_p,
        query_lengths=query_lengths,
        key_lengths=key_lengths,
        query_starts=query_starts,
        key_starts=key_starts,
        max_queries=max_queries,
        max_keys=max_keys,
        softcap=softcap,
        sinks=sinks,
        page_table=page_table,
        k_scale=k_scale,
        v_scale=v_scale,
        allow_atomics=allow_atomics,
        bad_index=bad_index,
    )[0]


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    own = tensor.shape[1]
    if own == heads:
        return tensor
    return tensor.expand(-1, heads, -1, -1) if own == 1 else tensor.repeat_interleave(heads // own, dim=1)


def _with_equal_batches(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[tuple[int, ...], list[Tensor]]:
    """The axes before the heads, and the three with those broadcast and taken as one."""
    operands = [x[None] if x.dim() == 2 else x for x in (query, key, value)]
    batch = batch_shape(operands, (3, 3, 3))
    q, k, v = (flatten(x, 3, batch).expand(math.prod(batch), -1, -1, -1) for x in operands)
    heads, key_heads, value_heads = q.shape[1], k.shape[1], v.shape[1]
    if heads == 1 and not enable_gqa:
        heads = value_heads if key_heads == 1 else key_heads
    for name, own in (("key", key_heads), ("value", value_heads)):
        if own != heads and own != 1 and not (enable_gqa and own > 0 and heads % own == 0):
            rule = "divide" if enable_gqa else "be 1 or, without enable_gqa, equal"
            raise InvalidArgumentError(f"{name} has {own} heads: they must {rule} the query's {heads}")
    shared = key_heads if key_heads == value_heads else heads
    return batch, [_with_heads(q, heads), _with_heads(k, shared), _with_heads(v, shared)]


def _plain_forward(
    ctx: Any, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, right: int, diagonal: str, scale: float | None
) -> Tensor:
    """The operator's many arguments take as long as a launch. With no `ctx`, it keeps nothing for a backward pass."""
    o, lse = _room_for_output(q, v), None if ctx is None else q.new_empty(q.shape[:3], dtype=torch.float32)
    call(
        "attention",
        q=q,
        k=k,
        v=v,
        bias=bias,
        o=o,
        lse=lse,
        window_right=right,
        diagonal=diagonal,
        scale=scale,
        bad_count=False,
    )
    if ctx is not None:
        ctx.options = 0, 0, _UNBOUNDED, right, diagonal, scale, 0.0, False
        ctx.save_for_backward(q, k, v, bias, o, lse)
    return o


def _plain_backward(ctx: Any, d_o: Tensor) -> tuple[Tensor | None, ...]:
    *operands, o, lse = ctx.saved_tensors
    d_o = d_o if d_o.stride(3) == 1 else d_o.contiguous()
    arguments = (*operands, *[None] * (_TENSORS - 4), *ctx.options, o, lse, d_o, None, ctx.needs_input_grad[3])
    return *_gradients(*arguments)[:4], None, None, None


_recorded_plain = direct_node("attention", _plain_forward, _plain_backward)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, for f16, bf16 and f32 with head sizes up to 576."""
    if query.is_nested or key.is_nested or value.is_nested:
        raise UnsupportedError("query, key or value is a nested tensor: give its values and offsets to attention()")
    diagonal: Diagonal = "top_left"
    variant = getattr(attn_mask, "variant", None)  # a torch.nn.attention.bias.CausalBias, whose elements mean nothing
    if variant is not None:
        if is_causal:
            raise InvalidArgumentError("attn_mask is a CausalBias: is_causal must then be False")
        attn_mask, is_causal, diagonal = None, True, "bottom_right" if variant.name == "LOWER_RIGHT" else "top_left"
    q, k, v = query.shape, key.shape, value.shape
    rank = max(len(q), len(k), len(v))
    if attn_mask is not None and attn_mask.dim() > rank:
        raise InvalidArgumentError(f"attn_mask has sizes {list(attn_mask.shape)}: its rank must be at most {rank}")

    batch: tuple[int, ...] = ()
    is_plain = len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0]
    if not (is_plain and k[1] == v[1] and (enable_gqa or k[1] == q[1])):
        for name, tensor in (("query", query), ("key", key), ("value", value)):
            require_axes(name, tensor, 2)
        batch, (query, key, value) = _with_equal_batches(query, key, value, enable_gqa)
        if attn_mask is not None and attn_mask.dim() > 3:
            attn_mask = flatten(_without_repeats(attn_mask, -3), 3, batch).expand(-1, *attn_mask.shape[-3:])
    elif not (dropout_p or isinstance(scale, Tensor)) and are_direct((query, key, value, attn_mask)):
        operands = query, key, value, _as_bias(attn_mask, query.dtype)
        if requires_gradient(operands):
            return _recorded_plain(*operands, 0 if is_causal else _UNBOUNDED, diagonal, scale)
        return _plain_forward(None, *operands, 0 if is_causal else _UNBOUNDED, diagonal, scale)
    o, _ = attention_with_lse(
        query, key, value, attn_mask, causal=is_causal, diagonal=diagonal, scale=scale, dropout_p=dropout_p
    )
    return o if rank == 4 else o.view(*batch, *o.shape[1 if rank > 2 else 2 :])
