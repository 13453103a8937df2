"""FlashAttention's three functions, with its signatures and layouts: [batch, length, heads, size]."""

from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from .attention import attention_with_lse
from .attention_cache import cache_append

_Result = Tensor | tuple[Tensor, ...]


def _by_head(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() != 4:
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: they must be [batch, length, heads, size]")
    return tensor.transpose(1, 2)


def _scores(
    scale: float | None, causal: bool, window_size: tuple[int, int], softcap: float, alibi_slopes: Tensor | None
) -> dict[str, Any]:
    left, right = (None if edge < 0 else edge for edge in window_size)
    return {
        "scale": scale,
        "window": (left, 0 if causal else right),
        "diagonal": "bottom_right",
        "softcap": None if softcap <= 0 else softcap,
        "alibi_slopes": alibi_slopes,
    }


def _result(o: Tensor, lse: Tensor, dropout_p: float, return_attn_probs: bool) -> _Result:
    if return_attn_probs and dropout_p > 0:
        raise UnsupportedError("return_attn_probs with dropout asks for every probability, which no kernel writes")
    return (o, lse, o.new_empty(0)) if return_attn_probs else o


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """The last query meets the last key. Gradients repeat bit for bit, whatever `deterministic` is."""
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    o, lse = attention_with_lse(_by_head("q", q), _by_head("k", k), _by_head("v", v), dropout_p=dropout_p, **scores)
    return _result(o.transpose(1, 2).contiguous(), lse, dropout_p, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> _Result:
    """For packed [tokens, heads, size]. With a `block_table`, k and v are [pages, page_size, heads, size]."""
    options = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)
    if block_table is None:
        options.update(key_starts=cu_seqlens_k, max_keys=max_seqlen_k)
    else:
        k, v = _by_head("k", k), _by_head("v", v)
        options.update(page_table=block_table, key_lengths=cu_seqlens_k[1:] - cu_seqlens_k[:-1])
    o, lse = attention_with_lse(
        q, k, v, dropout_p=dropout_p, query_starts=cu_seqlens_q, max_queries=max_seqlen_q, **options
    )
    return _result(o.contiguous(), lse, dropout_p, return_attn_probs)


def _turned(q: Tensor, lengths: Tensor, together: bool, rotation: dict[str, Any]) -> Tensor:
    """Queries that are not as many as the new keys: they go through a call of their own, as keys."""
    steps = torch.arange(q.shape[2], device=q.device) * (0 if together else 1)
    turned = torch.empty_like(q)
    cache_append(q, None, turned, None, torch.zeros_like(lengths), positions=lengths[:, None] + steps, **rotation)
    return turned


def _after_padding(k: Tensor, v: Tensor, lengths: Tensor, padding: Tensor, chosen: Tensor | None) -> dict[str, Any]:
    """The caches as packed sequences that start after their padding, which is then never read."""
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    if chosen is not None:
        inside = chosen.clamp(0, k.shape[0] - 1)
        k, v, lengths = k[inside], v[inside], torch.where(inside == chosen, lengths, -1)  # which attention reports
    batch, rows = k.shape[:2]
    starts = torch.arange(batch + 1, dtype=torch.int32, device=k.device) * rows
    return {
        "key": k.flatten(0, 1),
        "value": v.flatten(0, 1),
        "key_starts": starts + torch.nn.functional.pad(padding, (0, 1)),
        "key_lengths": torch.where((lengths <= rows) & (padding >= 0), lengths - padding, -1),
        "max_keys": 2 * rows,  # a sequence runs on through the next one's padding
    }


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> _Result:
    """Appends any k and v after `cache_seqlens` rows, and attends to the cache. The device chooses its own splits."""
    if block_table is not None and (cache_batch_idx is not None or cache_leftpad is not None):
        raise InvalidArgumentError("a block_table goes with neither cache_batch_idx nor cache_leftpad")
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise InvalidArgumentError("new keys need k, v and cache_seqlens, all three")
    if k is None and (rotary_cos is not None or rotary_sin is not None):
        raise InvalidArgumentError("rotary_cos and rotary_sin need new keys, k")
    query, keys, values = _by_head("q", q), _by_head("k_cache", k_cache), _by_head("v_cache", v_cache)
    batch = q.shape[0]
    table = block_table if cache_batch_idx is None else cache_batch_idx[:, None]  # a sequence is then one page
    if table is None:
        keys, values = keys[:batch], values[:batch]
    if cache_seqlens is None:
        cache_seqlens = keys.shape[2] * (1 if table is None else table.shape[-1])
    if not isinstance(cache_seqlens, Tensor):
        cache_seqlens = q.new_full((batch,), cache_seqlens, dtype=torch.int32)
    lengths = cache_seqlens.contiguous()
    scores = _scores(softmax_scale, causal, window_size, softcap, alibi_slopes)

    if k is not None and v is not None:
        rotation: dict[str, Any] = {"cos": rotary_cos, "sin": rotary_sin, "interleaved": rotary_interleaved}
        together = scores["window"] == (None, None)
        if rotary_cos is not None and k.shape[1] != q.shape[1]:
            query = _turned(query, lengths, together, rotation)
        elif rotary_cos is not None:
            rotation.update(query=query, queries_together=together)
        new = cache_append(_by_head("k", k), _by_head("v", v), keys, values, lengths, page_table=table, **rotation)
        assert new.lengths is not None
        query, lengths = query if new.query is None else new.query, new.lengths

    cache: dict[str, Any] = {"key": keys, "value": values, "key_lengths": lengths, "page_table": table}
    if cache_leftpad is not None:
        cache = _after_padding(keys, values, lengths, cache_leftpad, cache_batch_idx)
    o, lse = attention_with_lse(query, **cache, **scores)
    o = o.transpose(1, 2).contiguous()
    return (o, lse) if return_softmax_lse else o
