"""Writes new keys and values into the cache that attention reads."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._operator import call, counter_for, operator
from .attention import as_batch


class Appended(NamedTuple):
    """What `attention` needs next. Each is None unless `cache_append` was given its source."""

    query: Tensor | None
    lengths: Tensor | None


@operator("cache_append", mutates=("k_cache", "v_cache"))
def _append(
    k: Tensor,
    v: Tensor | None,
    q: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    starts: Tensor | None,
    lengths: Tensor | None,
    page_table: Tensor | None,
    slots: Tensor | None,
    positions: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    interleaved: bool,
    queries_together: bool,
    bad_index: str,
) -> tuple[Tensor | None, Tensor | None]:
    fields = dict(locals())
    del fields["bad_index"]
    q_out = None if q is None else torch.empty_like(q)
    if q_out is not None and starts is not None:  # rows of no sequence are not written
        q_out.zero_()
    new_lengths = None if lengths is None else lengths.new_empty(lengths.shape)
    call("cache_append", **fields, q_out=q_out, new_lengths=new_lengths, bad_count=counter_for(bad_index))
    return q_out, new_lengths


def cache_append(
    key: Tensor,
    value: Tensor | None,
    key_cache: Tensor,
    value_cache: Tensor | None,
    lengths: Tensor | None = None,
    *,
    page_table: Tensor | None = None,
    slots: Tensor | None = None,
    starts: Tensor | None = None,
    query: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    interleaved: bool = False,
    queries_together: bool = False,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    bad_index: str = "error",
) -> Appended:
    """Writes token t of sequence b to row lengths[b] + t of its cache, in one launch. Layouts are `attention`'s.

    `slots` gives each token's page * page_size + row instead, or -1. With `cos` and `sin`, [positions, pairs], keys
    and queries are turned by that row's number, or by `positions`. An fp8 cache gets the values divided by its scale.
    """
    v, q = (None if x is None else as_batch(name, x, starts) for name, x in (("value", value), ("query", query)))
    slots, positions = (x if x is None or x.dim() != 1 else x[None] for x in (slots, positions))
    places = starts, lengths, page_table, slots, positions
    rotation = cos, sin, interleaved, queries_together
    turned, new_lengths = _append(
        as_batch("key", key, starts), v, q, key_cache, value_cache, k_scale, v_scale, *places, *rotation, bad_index
    )
    return Appended(turned if turned is None or starts is None else turned[0].transpose(0, 1), new_lengths)
