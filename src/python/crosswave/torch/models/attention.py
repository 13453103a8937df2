"""`attn_implementation="crosswave"`. Its masks are SDPA's, whose hidden tiles the kernels skip."""

import contextlib
import importlib
import math
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..._errors import UnsupportedError
from ..attention import attention, attention_with_lse
from .documents import ids_from


def _and(mask: Tensor | None, visible: Tensor) -> Tensor:
    if mask is None:
        return visible
    return mask & visible if mask.dtype == torch.bool else torch.where(visible, mask, -math.inf)


def _chosen_keys(indices: Tensor, keys: int) -> Tensor:
    """Sparse attention's [batch, queries, chosen] as a mask. A place outside the keys chooses none."""
    places = indices.long().masked_fill((indices < 0) | (indices > keys), keys)
    return places.new_zeros((*places.shape[:2], keys + 1), dtype=torch.bool).scatter(2, places, True)[:, None, :, :keys]


def _packed(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int | None, given: dict[str, Any], scores: dict[str, Any]
) -> Tensor:
    """As FlashAttention, this goes by the layer's window, since Transformers makes no mask for a ragged batch."""
    reach = None if not window else window - 1
    o = attention(
        *(x.transpose(1, 2).flatten(0, 1) for x in (q, k, v)),
        window=(reach, 0 if causal else reach),
        diagonal="bottom_right",
        query_starts=given["cu_seq_lens_q"].int(),
        key_starts=given["cu_seq_lens_k"].int(),
        max_queries=given.get("max_length_q") or q.shape[2],
        max_keys=given.get("max_length_k") or k.shape[2],
        **scores,
    )
    return torch.unflatten(o, 0, (q.shape[0], q.shape[2])).contiguous()


def forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """From [batch, heads, length, size] to [batch, length, heads, size]. `s_aux` has a sink for each head, and `sinks`
    one for each query."""
    if options.get("block_indices") is not None:
        raise UnsupportedError(
            f"{type(module).__name__} chooses blocks of keys: load it with attn_implementation='sdpa'"
        )
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    scores: dict[str, Any] = {"scale": scaling, "dropout_p": dropout, "softcap": softcap, "sinks": s_aux}
    bias = None if attention_mask is None else attention_mask[..., :keys]
    causal = bool(causal) and bias is None  # a mask says it all, and may show later keys

    starts, key_starts = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    if starts is not None and key_starts is not None:
        if bias is None and position_bias is None and indices is None and sinks is None:
            return _packed(query, key, value, causal, sliding_window, options, scores), None
        if "read_index" in options:
            raise UnsupportedError(f"{type(module).__name__} adds a bias or sinks, which continuous batching lacks")
        bias = _and(
            bias, ids_from(starts, batch, queries)[:, None, :, None] == ids_from(key_starts, batch, keys)[:, None, None]
        )
    elif (ids := options.get("seq_idx")) is not None and queries == keys:
        bias = _and(bias, ids[:, None, :, None] == ids[:, None, None])
    if indices is not None:
        bias = _and(bias, _chosen_keys(indices, keys))
    if position_bias is not None:
        is_float = bias is not None and bias.dtype != torch.bool
        bias = position_bias if bias is None else position_bias + bias if is_float else _and(position_bias, bias)

    # With no mask, one query sees every key; and several are the first of a static cache, or all of any other.
    o, lse = attention_with_lse(query, key, value, bias, causal=causal and queries > 1, **scores)
    if sinks is not None:
        o = (o * torch.sigmoid(lse[..., None] - sinks)).to(o.dtype)
    return o.transpose(1, 2).contiguous(), None


def _paged_forward(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, cache: Any, **options: Any
) -> tuple[Tensor, None]:
    """Continuous batching in releases whose models leave the cache to this function."""
    window = options.pop("sliding_window", None) or getattr(module, "sliding_window", None)
    starts, longest = options["cu_seq_lens_k"], options["max_seqlen_k"]
    if isinstance(starts, dict):
        kind = "sliding_attention" if window else "full_attention"
        starts, longest = starts[kind], longest[kind]
    gathered = cache.update(key, value, module.layer_idx, options["read_index"], options["write_index"])
    key, value = (x.transpose(0, 1)[None] for x in gathered)
    options |= {"cu_seq_lens_k": starts, "max_length_k": longest, "max_length_q": options["max_seqlen_q"]}
    return forward(module, query, key, value, None, sliding_window=window, **options)


def register(undo: contextlib.ExitStack) -> None:
    """The name outlasts `undo`, as models hold it."""
    transformers, masks = importlib.import_module("transformers"), importlib.import_module("transformers.masking_utils")
    transformers.AttentionInterface.register("crosswave", forward)
    transformers.AttentionMaskInterface.register("crosswave", masks.sdpa_mask)
    if "paged|sdpa" in transformers.AttentionInterface._global_mapping:
        transformers.AttentionInterface.register("paged|crosswave", _paged_forward)
        return

    # Later releases refuse every name but their own for continuous batching, and have no hook for that.
    manager = importlib.import_module("transformers.generation.continuous_batching").ContinuousBatchingManager
    own = manager.switch_to_cb_friendly_attn

    def switch_unless_ours(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation != "crosswave":
            own(self, model, *args, **kwargs)

    undo.enter_context(mock.patch.object(manager, "switch_to_cb_friendly_attn", switch_unless_ours))
