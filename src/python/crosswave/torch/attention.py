"""Fused attention."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import batch_shape, flatten, require_axes
from ._operator import autocast, call, operator, wants_gradient

Diagonal = Literal["top_left", "bottom_right"]
Window = tuple[int | None, int | None]

_UNBOUNDED = -1
_SHORTEST_ALIGNED_ROW = 8

# What both operators take first, by the names of the C API. Ten are tensors.
_SHARED = (
    *("q", "k", "v", "bias", "alibi_slopes", "query_starts", "key_starts", "query_lengths", "key_lengths"),
    *("device_seed", "max_queries", "max_keys", "window_left", "window_right", "diagonal", "scale", "dropout"),
)
_TENSORS = 10


def _shared(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in _SHARED}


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
) -> tuple[Tensor, Tensor]:
    shared = _shared(locals())
    # Heads that are interleaved in q are so in o, which the output projection then reads with no copy.
    order = (0, 2, 1, 3) if 0 < q.stride(1) < q.stride(2) else (0, 1, 2, 3)
    o = torch.empty_permuted((*q.shape[:3], v.shape[3]), order, dtype=q.dtype, device=q.device)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    if query_starts is not None:  # rows of no sequence are not written
        o.zero_()
        lse.fill_(-math.inf)
    call("attention", **shared, o=o, lse=lse)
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
    dbias_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    shared = _shared(locals())
    dq, dk, dv = _room_for_gradient(q, query_starts), *(_room_for_gradient(x, key_starts) for x in (k, v))
    dbias = None if bias is None or dbias_dtype is None else bias.new_empty(bias.shape, dtype=dbias_dtype)
    atomics = allow_atomics and not torch.are_deterministic_algorithms_enabled()
    call("attention_backward", **shared, o=o, lse=lse, d_o=d_o, dq=dq, dk=dk, dv=dv, dbias=dbias, allow_atomics=atomics)
    return dq, dk, dv, dbias


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.options = inputs[_TENSORS:]
    ctx.save_for_backward(*inputs[:_TENSORS], *output)


def _backward(ctx: Any, d_o: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    q, k, v, bias, *others, o, lse = ctx.saved_tensors
    whole_bias, dbias_dtype = bias, None
    if ctx.needs_input_grad[3]:  # the library sums over batches and heads, and leaves queries and keys to us
        queries = q.shape[2] if others[1] is None else ctx.options[0]
        keys = k.shape[2] if others[2] is None else ctx.options[1]
        whole_bias = bias.expand(*bias.shape[:-2], queries, keys)
        dbias_dtype = bias.dtype if whole_bias.shape == bias.shape else torch.float32

    def gradients(v: Tensor, o: Tensor, d_o: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        arguments = (q, k, v, whole_bias, *others, *ctx.options, o, lse, d_o, dbias_dtype)
        return _gradients(*arguments)

    d_o = torch.zeros_like(o) if d_o is None else d_o
    dq, dk, dv, dbias = gradients(v, o, d_o if d_o.stride(3) == 1 else d_o.contiguous())
    if dlse is not None:
        # Its part of dS is P dlse: the library's formula with V = 0, and rowsum(dO O) = -dlse.
        width = _SHORTEST_ALIGNED_ROW
        spread = dlse.to(q.dtype)[..., None].expand(-1, -1, -1, width).contiguous()
        more = gradients(k.new_zeros(*k.shape[:3], width), torch.full_like(spread, -1 / width), spread)
        dq, dk, dbias = dq + more[0], dk + more[1], None if dbias is None or more[3] is None else dbias + more[3]
    if dbias is not None:
        dbias = dbias.sum_to_size(bias.shape).to(bias.dtype)
    return dq, dk, dv, dbias, *[None] * (_TENSORS - 4 + len(ctx.options))


_attention.register_autograd(_backward, setup_context=_save)


def _as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is None:
        return None
    if mask.dtype == torch.bool:
        return torch.full_like(mask, -math.inf, dtype=dtype).masked_fill_(mask, 0)
    if not mask.is_floating_point():
        raise InvalidArgumentError(f"the mask or bias is of {mask.dtype}: it must be bool or floating")
    return mask.to(dtype)


def _batched(name: str, tensor: Tensor, starts: Tensor | None) -> Tensor:
    if tensor.dim() != (4 if starts is None else 3):
        wanted = "[batch, heads, length, size]" if starts is None else "[tokens, heads, size], as it is packed"
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: they must be {wanted}")
    return autocast(tensor if starts is None else tensor.transpose(0, 1)[None])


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
    allow_atomics: bool = False,
) -> tuple[Tensor, Tensor]:
    """`attention`, and the log-sum-exp of each query's scores: f32 [batch, heads, queries], or [heads, tokens]."""
    q, k, v = (
        _batched("query", query, query_starts),
        _batched("key", key, key_starts),
        _batched("value", value, key_starts),
    )
    if wants_gradient(alibi_slopes):
        raise UnsupportedError("alibi_slopes requires a gradient, which it cannot have: pass learned slopes as a bias")
    left, right = (_UNBOUNDED if edge is None else edge for edge in window)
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
    allow_atomics: bool = False,
) -> Tensor:
    """dropout(softmax(scale query key^T + bias + ALiBi, masked)) value, for [batch, heads, length, size].

    The key's heads divide the query's. A bool `bias` is True where a key is visible. A query sees `window[0]` keys
    before its diagonal and `window[1]` after it. A side with i32 `starts` is packed: [tokens, heads, size].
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
        allow_atomics=allow_atomics,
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
    """`torch.nn.functional.scaled_dot_product_attention`, for f16 and bf16 with head sizes up to 256."""
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.is_nested:
            raise UnsupportedError(f"{name} is a nested tensor: give its values and offsets to attention()")
        require_axes(name, tensor, 2)
    diagonal: Diagonal = "top_left"
    variant = getattr(attn_mask, "variant", None)  # a torch.nn.attention.bias.CausalBias, whose elements mean nothing
    if variant is not None:
        if is_causal:
            raise InvalidArgumentError("attn_mask is a CausalBias: is_causal must then be False")
        attn_mask, is_causal, diagonal = None, True, "bottom_right" if variant.name == "LOWER_RIGHT" else "top_left"
    rank = max(query.dim(), key.dim(), value.dim())
    if attn_mask is not None and attn_mask.dim() > rank:
        raise InvalidArgumentError(f"attn_mask has sizes {list(attn_mask.shape)}: its rank must be at most {rank}")

    batch: tuple[int, ...] = ()
    is_plain = query.dim() == key.dim() == value.dim() == 4 and query.shape[0] == key.shape[0] == value.shape[0]
    if not (is_plain and key.shape[1] == value.shape[1] and (enable_gqa or key.shape[1] == query.shape[1])):
        batch, (query, key, value) = _with_equal_batches(query, key, value, enable_gqa)
        attn_mask = None if attn_mask is None else flatten(attn_mask, 3, batch)
    o, _ = attention_with_lse(
        query, key, value, attn_mask, causal=is_causal, diagonal=diagonal, scale=scale, dropout_p=dropout_p
    )
    return o if rank == 4 else o.view(*batch, *o.shape[1 if rank > 2 else 2 :])
