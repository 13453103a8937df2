"""Quantised embedding tables, in FBGEMM's bytes. The arguments have the names of the C API."""

from typing import Literal

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidArgumentError, UnsupportedError
from ._derivatives import no_gradient_error, requires_gradient
from ._operator import call, counter_for, operator

RowType = Literal["fp32", "fp16", "fp8", "int8", "int4", "int2"]
Pooling = Literal["sum", "mean", "none"]
BadIndex = Literal["error", "skip"]

_SCALE_AND_BIAS_BYTES = 8  # after each feature's codes in a u8 result
_BAD_INDEX_MODES = {"error": "strict", "skip": "skip", "row_zero": "row_zero"}


def embedding_row_bytes(row_type: RowType, dimension: int, row_alignment: int = 16) -> int:
    """The distance between a table's rows."""
    return int(_core.call("embedding_row_bytes", row_type=row_type, dimension=dimension, row_alignment=row_alignment))


@operator("embedding_lookup", mutates=["bad_count"])
def lookup(
    weights: Tensor | None,
    table_offsets: Tensor,
    row_types: Tensor,
    column_offsets: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    index_weights: Tensor | None,
    rows: Tensor | None,
    host_weights: Tensor | None,
    placements: Tensor | None,
    hash_table: Tensor | None,
    remap_array: Tensor | None,
    remap_offsets: Tensor | None,
    original_rows: Tensor | None,
    cache: Tensor | None,
    cache_locations: Tensor | None,
    bad_count: Tensor,  # empty for none: PyTorch takes no None for an argument that is written
    pooling: str,
    bad_index: str,
    row_alignment: int,
    fp8_exponent_bits: int,
    fp8_exponent_bias: int,
    hash_bits: int | None,
    columns: int,
    dtype: torch.dtype,
    trusts_columns: bool = False,
) -> Tensor:
    fields = dict(locals())
    del fields["columns"], fields["dtype"], fields["trusts_columns"]
    if bad_index not in _BAD_INDEX_MODES:
        raise InvalidArgumentError(f"bad_index is '{bad_index}': it must be 'error', 'skip' or 'row_zero'")
    raises = bad_index == "error" and not bad_count.numel()
    fields["bad_index"] = _BAD_INDEX_MODES[bad_index]
    fields["bad_count"] = bad_count if bad_count.numel() else None if raises else False
    features, pools = row_types.numel(), pooling != "none"
    if features == 0 or offsets.numel() == 0:
        raise InvalidArgumentError("row_types or offsets is empty: there must be a feature, and a first offset")
    trailers = _SCALE_AND_BIAS_BYTES * (features if pools else 1) if dtype == torch.uint8 else 0
    # The kernel leaves alone the columns that no feature has.
    allocate = indices.new_empty if raises or trusts_columns or not pools else indices.new_zeros
    out = allocate(((offsets.numel() - 1) // features if pools else indices.numel(), columns + trailers), dtype=dtype)
    call("embedding_lookup", **fields, out=out)
    return out


def checked_weights(index_weights: Tensor | None, pooling: Pooling) -> Tensor | None:
    if index_weights is None:
        return None
    if pooling == "none":
        raise UnsupportedError("the indices have weights, and pooling is 'none': only pooled rows are weighted")
    if requires_gradient([index_weights]):
        raise no_gradient_error("embedding_lookup")
    return index_weights.float() if index_weights.dtype in (torch.float16, torch.bfloat16) else index_weights


def embedding_lookup(
    weights: Tensor | None,
    table_offsets: Tensor,
    row_types: Tensor,
    column_offsets: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    index_weights: Tensor | None = None,
    *,
    columns: int,
    pooling: Pooling = "sum",
    out_dtype: torch.dtype = torch.float16,
    rows: Tensor | None = None,
    host_weights: Tensor | None = None,
    placements: Tensor | None = None,
    hash_table: Tensor | None = None,
    hash_bits: int | None = None,
    remap_array: Tensor | None = None,
    remap_offsets: Tensor | None = None,
    original_rows: Tensor | None = None,
    cache: Tensor | None = None,
    cache_locations: Tensor | None = None,
    bad_index: Literal["error", "skip", "row_zero"] = "error",
    bad_count: Tensor | None = None,
    row_alignment: int = 16,
    fp8_exponent_bits: int = 4,
    fp8_exponent_bias: int = 7,
) -> Tensor:
    """Checks, remaps and pools the bags of all the features. A `bad_count` takes the faults in place of an error.

    `columns` must be the last of `column_offsets`, or with no pooling the tables' one dimension.
    """
    return lookup(
        weights,
        table_offsets,
        row_types,
        column_offsets,
        indices,
        offsets,
        checked_weights(index_weights, pooling),
        rows,
        host_weights,
        placements,
        hash_table,
        remap_array,
        remap_offsets,
        original_rows,
        cache,
        cache_locations,
        table_offsets.new_empty(0) if bad_count is None else bad_count,
        pooling,
        bad_index,
        row_alignment,
        fp8_exponent_bits,
        fp8_exponent_bias,
        hash_bits,
        columns,
        out_dtype,
        False,
    )


@operator("pruned_hashmap_lookup")
def _hashmap_lookup(
    indices: Tensor,
    offsets: Tensor,
    hash_table: Tensor,
    remap_offsets: Tensor,
    hash_bits: int,
    bad_index: str = "error",
) -> Tensor:
    out = indices.new_empty(indices.shape)
    table = {"hash_table": hash_table, "remap_offsets": remap_offsets, "hash_bits": hash_bits}
    call("pruned_hashmap_lookup", indices=indices, offsets=offsets, **table, out=out, bad_count=counter_for(bad_index))
    return out


def pruned_hashmap_lookup(
    indices: Tensor,
    offsets: Tensor,
    hash_table: Tensor,
    remap_offsets: Tensor,
    *,
    hash_bits: int,
    bad_index: BadIndex = "error",
) -> Tensor:
    """The stored row of each index, or -1. `hash_bits` is 32 or 64, as when the table was filled."""
    return _hashmap_lookup(indices, offsets, hash_table, remap_offsets, hash_bits, bad_index)


@operator("pruned_hashmap_insert", mutates=["hash_table"])
def _hashmap_insert(
    indices: Tensor, stored_rows: Tensor, offsets: Tensor, hash_table: Tensor, remap_offsets: Tensor, hash_bits: int
) -> None:
    table = {"hash_table": hash_table, "remap_offsets": remap_offsets, "hash_bits": hash_bits}
    call("pruned_hashmap_insert", indices=indices, stored_rows=stored_rows, offsets=offsets, **table)


def pruned_hashmap_insert(
    indices: Tensor, stored_rows: Tensor, offsets: Tensor, hash_table: Tensor, remap_offsets: Tensor, *, hash_bits: int
) -> None:
    """Adds pairs to `hash_table` [slots, 2], which is all -1 when fresh. In every build these are CPU tensors."""
    _hashmap_insert(indices, stored_rows, offsets, hash_table, remap_offsets, hash_bits)


@operator("pruned_array_lookup")
def _array_lookup(
    indices: Tensor, offsets: Tensor, remap_array: Tensor, remap_offsets: Tensor, bad_index: str = "error"
) -> Tensor:
    out = indices.new_empty(indices.shape)
    call(
        "pruned_array_lookup",
        indices=indices,
        offsets=offsets,
        remap_array=remap_array,
        remap_offsets=remap_offsets,
        out=out,
        bad_count=counter_for(bad_index),
    )
    return out


def pruned_array_lookup(
    indices: Tensor, offsets: Tensor, remap_array: Tensor, remap_offsets: Tensor, *, bad_index: BadIndex = "error"
) -> Tensor:
    """The stored row of each index, or -1."""
    return _array_lookup(indices, offsets, remap_array, remap_offsets, bad_index)


@operator("embedding_bounds_check", mutates=["indices", "offsets"])
def _bounds_check(rows: Tensor, indices: Tensor, offsets: Tensor, batch_offsets: Tensor | None, kind: str) -> Tensor:
    # The compiler fails on an operator that writes its inputs and has an argument named "mode".
    warning = indices.new_zeros(1, dtype=torch.int64)
    bags = {"indices": indices, "offsets": offsets, "batch_offsets": batch_offsets}
    call("embedding_bounds_check", rows=rows, **bags, warning=warning, mode=kind)
    return warning


def embedding_bounds_check(
    rows: Tensor,
    indices: Tensor,
    offsets: Tensor,
    *,
    mode: Literal["warn", "ignore", "fatal"] = "warn",
    batch_offsets: Tensor | None = None,
) -> Tensor:
    """Repairs `indices` and `offsets` in place, and returns the number of repairs, or 0 for "ignore".

    "fatal" changes nothing, and returns 1 if anything is out of bounds.
    """
    return _bounds_check(rows, indices, offsets, batch_offsets, mode)


def _require_matrix(name: str, tensor: Tensor) -> None:
    if tensor.dim() != 2:
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: its rank must be 2")


@operator("embedding_quantize")
def _quantize(
    values: Tensor, row_type: str, row_alignment: int, exponent_bits: int, exponent_bias: int, largest: float | None
) -> Tensor:
    _require_matrix("values", values)
    width = embedding_row_bytes(row_type, int(values.shape[1]), int(row_alignment))  # type: ignore[arg-type]
    table = values.new_empty((values.shape[0], width), dtype=torch.uint8)
    fp8 = {"fp8_exponent_bits": exponent_bits, "fp8_exponent_bias": exponent_bias, "fp8_largest": largest}
    call("embedding_quantize", values=values, table=table, row_type=row_type, **fp8)
    return table


def embedding_quantize(
    values: Tensor,
    row_type: RowType,
    *,
    row_alignment: int = 16,
    fp8_exponent_bits: int = 4,
    fp8_exponent_bias: int = 7,
    fp8_largest: float | None = None,
) -> Tensor:
    """A table [rows, dimension] as u8 [rows, bytes]. FBGEMM's module has an `fp8_largest` of 240."""
    return _quantize(values.detach(), row_type, row_alignment, fp8_exponent_bits, fp8_exponent_bias, fp8_largest)


@operator("embedding_dequantize")
def _dequantize(
    table: Tensor, row_type: str, dimension: int, exponent_bits: int, exponent_bias: int, dtype: torch.dtype
) -> Tensor:
    _require_matrix("table", table)
    values = table.new_empty((table.shape[0], dimension), dtype=dtype)
    fp8 = {"fp8_exponent_bits": exponent_bits, "fp8_exponent_bias": exponent_bias}
    call("embedding_dequantize", table=table, values=values, row_type=row_type, **fp8)
    return values


def embedding_dequantize(
    table: Tensor,
    row_type: RowType,
    dimension: int,
    *,
    dtype: torch.dtype = torch.float32,
    fp8_exponent_bits: int = 4,
    fp8_exponent_bias: int = 7,
) -> Tensor:
    """The values [rows, dimension] of a table u8 [rows, bytes]."""
    return _dequantize(table, row_type, dimension, fp8_exponent_bits, fp8_exponent_bias, dtype)
