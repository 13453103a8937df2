"""The sorts that transposed and unsorted products need, kept for as long as a matrix's indices live unchanged.

This stays outside the operators: compiled code reuses its buffers for other indices, and changes no version.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._operator import are_ordinary, call


class _Kept(NamedTuple):
    versions: tuple[int, int]
    order: Tensor
    storages: list[Any]  # weak references, which drop the entry


_kept: dict[tuple[Any, ...], _Kept] = {}


def _may_keep(values: Tensor, rows: Tensor, columns: Tensor) -> bool:
    """An inference tensor has no version, and a graph may be replayed on other indices."""
    return (
        not torch.compiler.is_compiling()
        and values.dim() == rows.dim() == columns.dim() == 1
        and are_ordinary((rows, columns))
        and values.numel() > 0
        and not (rows.is_inference() or columns.is_inference())
        and not (rows.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def order_of(a: dict[str, Any], transpose: bool) -> Tensor | None:
    """For the fields of a cw_sparse_matrix. Each product checks on the device that its indices are still these."""
    rows, columns, sizes = a["rows"], a["columns"], (a["row_count"], a["column_count"])
    if not (transpose or (a["format"] == "coo" and not a["sorted"])) or not _may_keep(a["values"], rows, columns):
        return None
    stream = torch.cuda.current_stream(rows.device).cuda_stream if rows.is_cuda else 0
    places = ((array.data_ptr(), array.shape, array.stride(), array.dtype) for array in (rows, columns))
    key = (*places, rows.device, stream, a["format"], sizes, transpose)
    versions = rows._version, columns._version
    if (kept := _kept.get(key)) is not None and kept.versions == versions:
        return kept.order

    entries = columns.numel()
    dtype = torch.int32 if max(entries, *sizes) < 2**31 else torch.int64
    with torch.inference_mode(False):
        order: Tensor = rows.new_empty(2 * entries + sizes[transpose] + 3, dtype=dtype)
    pattern = {**a, "values": torch.zeros((), device=rows.device).expand(entries)}
    call("sparse_order", a=pattern, order=order, transpose=transpose, bad_count=False)
    storages = [weakref.ref(array.untyped_storage(), lambda _: _kept.pop(key, None)) for array in (rows, columns)]
    _kept[key] = _Kept(versions, order, storages)
    return order
