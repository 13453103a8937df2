"""Lays tables and their pruning out as the lookup reads them. The results are arguments of QuantizedEmbeddingBags."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidArgumentError, UnsupportedError
from .embedding import RowType, embedding_row_bytes, pruned_hashmap_insert

Table = Tensor | tuple[Tensor, Tensor | None]

_TABLE_ALIGNMENT = 128
_FBGEMM_OUTPUTS = {0: torch.float32, 1: torch.float16, 2: torch.uint8, 5: torch.bfloat16}
_FBGEMM_BOUNDS_MODES = ("fatal", "row_zero", "row_zero", "skip", "row_zero", "row_zero", "fatal")


def _running_sum(sizes: Iterable[int], device: torch.device | str, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor([0, *accumulate(sizes)], dtype=dtype, device=device)


def _row_parts(number: int, table: Table, row_type: RowType, dimension: int) -> list[Tensor]:
    """The columns of a table's bytes, from left to right, less any padding."""
    parts = [table] if isinstance(table, Tensor) else [part for part in reversed(table) if part is not None]
    needed = embedding_row_bytes(row_type, dimension, 1)
    are_rows = all(part.dtype == torch.uint8 and part.dim() == 2 and len(part) == len(parts[0]) for part in parts)
    width = sum(part.shape[-1] for part in parts) if are_rows else 0
    if width < needed or (not isinstance(table, Tensor) and width != needed):
        found = " and ".join(f"{part.dtype} {list(part.shape)}" for part in parts)
        raise InvalidArgumentError(f"table {number} is {found}: {dimension} {row_type} values need u8 rows of {needed}")
    return [table[:, :needed]] if isinstance(table, Tensor) else parts


def gathered_tables(
    tables: Sequence[Table],
    dimensions: Sequence[int],
    row_types: Sequence[RowType],
    feature_tables: Sequence[int],
    row_alignment: int,
) -> dict[str, Any]:
    """Copies the tables into one blob."""
    if not 0 < len(tables) == len(dimensions) == len(row_types):
        raise InvalidArgumentError(
            f"there are {len(tables)} tables, {len(dimensions)} dimensions and {len(row_types)} row types: "
            "there must be a table, and one of each for every table"
        )
    if not all(0 <= table < len(tables) for table in feature_tables):
        raise InvalidArgumentError(f"feature_tables is {list(feature_tables)}: there are {len(tables)} tables")
    parts = [_row_parts(t, table, row_types[t], dimensions[t]) for t, table in enumerate(tables)]
    shapes = [
        (len(own[0]), embedding_row_bytes(row_types[t], dimensions[t], row_alignment)) for t, own in enumerate(parts)
    ]
    starts = [0, *accumulate(-(-math.prod(shape) // _TABLE_ALIGNMENT) * _TABLE_ALIGNMENT for shape in shapes)]
    weights = parts[0][0].new_zeros(starts[-1])
    for own, shape, start in zip(parts, shapes, starts, strict=False):
        rows = weights[start : start + math.prod(shape)].view(shape)
        for part in own:
            rows[:, : part.shape[1]] = part
            rows = rows[:, part.shape[1] :]

    def by_feature(values: Sequence[int], dtype: torch.dtype) -> Tensor:
        return weights.new_tensor([values[table] for table in feature_tables], dtype=dtype)

    return {
        "weights": weights,
        "table_offsets": by_feature(starts, torch.int64),
        "row_types": by_feature([_core.constant(f"CW_ROW_{name.upper()}") for name in row_types], torch.uint8),
        "column_offsets": _running_sum((dimensions[table] for table in feature_tables), weights.device, torch.int32),
        "rows": by_feature([shape[0] for shape in shapes], torch.int64),
        "row_alignment": row_alignment,
    }


def pruning(mappings: Sequence[Tensor | None], rows: Tensor, hash_load_factor: float | None) -> dict[str, Any]:
    """From each feature's stored row for every original index, or None if it is not pruned."""
    given = [mapping for mapping in mappings if mapping is not None]
    if not given:
        return {}
    if any(mapping.dim() != 1 or mapping.dtype not in (torch.int32, torch.int64) for mapping in given):
        raise InvalidArgumentError("each entry of index_remapping must be None, or i32 or i64 with one axis")
    device = rows.device
    sizes = [0 if mapping is None else len(mapping) for mapping in mappings]
    original_rows = rows.new_tensor([size or stored for size, stored in zip(sizes, rows.tolist(), strict=True)])
    if hash_load_factor is None:
        array, offsets = torch.cat([mapping.to(device) for mapping in given]), _running_sum(sizes, device)
        return {"remap_array": array, "remap_offsets": offsets, "original_rows": original_rows}

    if not 0 < hash_load_factor <= 1:
        raise InvalidArgumentError(f"hash_load_factor is {hash_load_factor}: it must be above 0, and at most 1")
    # A feature with no slots would not be pruned.
    slots = [0 if own is None else max(1, math.ceil(int((own >= 0).sum()) / hash_load_factor)) for own in mappings]
    stored_rows = torch.cat([mapping.cpu() for mapping in given])
    dtype = stored_rows.dtype if max(sizes) < 2**31 else torch.int64
    keys = torch.cat([torch.arange(size, dtype=dtype, device="cpu") for size in sizes])
    table, offsets, bits = keys.new_full((sum(slots), 2), -1), _running_sum(slots, "cpu"), 8 * dtype.itemsize
    pruned_hashmap_insert(keys, stored_rows, _running_sum(sizes, "cpu"), table, offsets, hash_bits=bits)
    return {
        "hash_table": table.to(device),
        "hash_bits": bits,
        "remap_offsets": offsets.to(device),
        "original_rows": original_rows,
    }


def _fbgemm_pruning(module: Any) -> dict[str, Any]:
    features: list[int] = module.feature_table_map
    if module.index_remapping_hash_table_cpu is not None:  # an opaque map, which can only be asked for every index
        by_table = dict(zip(features, module.original_rows_per_table.tolist(), strict=True))
        sizes = [by_table[table] for table in range(len(by_table))]
        keys = torch.cat([torch.arange(size, dtype=torch.int32, device="cpu") for size in sizes])
        offsets = _running_sum(sizes, "cpu")
        name, entries = "remap_array", module.index_remapping_hash_table_cpu.lookup(keys, offsets.int())
    elif module.index_remapping_hash_table.numel():
        name, entries = "hash_table", module.index_remapping_hash_table
        offsets = module.index_remapping_hash_table_offsets
    elif module.index_remappings_array.numel():
        name, entries = "remap_array", module.index_remappings_array
        offsets = module.index_remappings_array_offsets
    else:
        return {}
    if len(offsets) != len(features) + 1:  # it has a range for each table, and some features share one
        ranges = entries.split(offsets.diff().tolist())
        entries = torch.cat([ranges[table] for table in features])
        offsets = _running_sum((len(ranges[table]) for table in features), entries.device)
    hashing = {"hash_bits": 32} if name == "hash_table" else {}  # its module always inserts i32 keys
    return {name: entries, "remap_offsets": offsets, "original_rows": module.original_rows_per_table, **hashing}


def _fbgemm_tables(module: Any, row_alignment: int) -> dict[str, Any]:
    if row_alignment == module.row_alignment:
        return {
            "weights": module.weights_host if module.host_size > 0 else module.weights_dev,
            "host_weights": module.weights_uvm,
            "placements": module.weights_placements,
            "table_offsets": module.weights_offsets,
            "row_types": module.weights_tys,
            "column_offsets": module.D_offsets,
            "rows": module.rows_per_table,
            "row_alignment": row_alignment,
        }
    if module.weights_uvm.numel():
        raise UnsupportedError(f"row_alignment is {row_alignment}: managed tables must keep {module.row_alignment}")
    tables = [rows for rows, _ in module.split_embedding_weights(split_scale_shifts=False)]
    dimensions, row_types = (
        [spec[2] for spec in module.embedding_specs],
        [spec[3].value for spec in module.embedding_specs],
    )
    return gathered_tables(tables, dimensions, row_types, module.feature_table_map, row_alignment)


def of_fbgemm(module: Any, row_alignment: int | None) -> dict[str, Any]:
    """From an IntNBitTableBatchedEmbeddingBagsCodegen, by its attributes alone."""
    if not module.weight_initialized:
        raise InvalidArgumentError("the module has no weights yet: give it weight_lists, or call initialize_weights()")
    if module.reverse_qparam or module.scale_bias_size_in_bytes != 4:
        raise UnsupportedError("the module has reverse_qparam or a scale_bias_size_in_bytes other than 4")
    out_dtype = _FBGEMM_OUTPUTS.get(module.output_dtype)
    if out_dtype is None or (out_dtype == torch.uint8 and module.use_cpu):
        raise UnsupportedError("the module's output_dtype must be FP32, FP16, BF16, or INT8 on a GPU")
    fp8 = {name: getattr(module, name) for name in ("fp8_exponent_bits", "fp8_exponent_bias")}
    return {
        **_fbgemm_tables(module, module.row_alignment if row_alignment is None else row_alignment),
        **_fbgemm_pruning(module),
        **(fp8 if module.max_float8_D > 0 else {}),
        "pooling": ("sum", "mean", "none")[int(module.pooling_mode)],
        "out_dtype": out_dtype,
        "bad_index": _FBGEMM_BOUNDS_MODES[module.bounds_check_mode_int],
    }
