"""A module of quantised embedding tables, served by one launch."""
# mypy: allow-untyped-calls

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .embedding import Pooling, RowType, checked_weights, embedding_quantize, lookup
from .embedding_tables import Table, gathered_tables, of_fbgemm, pruning

BadIndex = Literal["error", "skip", "row_zero", "fatal"]

# How to read the buffers. The state holds these as one tensor, in this order.
_FORMAT = ("row_alignment", "fp8_exponent_bits", "fp8_exponent_bias", "hash_bits")
# The options take a byte each, above hash_bits: 0 if the state has none, else 1 for the first value here, and so on.
# So the tensor has one size in every release, as loaders that fill it in place require.
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "pooling": ("sum", "mean", "none"),
    "out_dtype": (torch.float16, torch.bfloat16, torch.float32, torch.uint8),
    "bad_index": ("error", "skip", "row_zero", "fatal"),
}
_EXTRA_STATE = "_extra_state"


def _settings_in(extra_state: Tensor) -> dict[str, Any]:
    *fields, last = extra_state.tolist()
    hash_bits, *codes = last.to_bytes(1 + len(_OPTIONS), "little")
    options = {name: values[code - 1] for (name, values), code in zip(_OPTIONS.items(), codes, strict=True) if code}
    return dict(zip(_FORMAT, [*fields, hash_bits], strict=True)) | options


def _unless_empty(tensor: Tensor | None) -> Tensor | None:
    """FBGEMM marks what is absent by an empty tensor."""
    return tensor if tensor is not None and tensor.numel() else None


class QuantizedEmbeddingBags(torch.nn.Module):
    """FBGEMM's IntNBitTableBatchedEmbeddingBagsCodegen, for inference.

    The constructor shares the tensors that it is given, which are those of `embedding_lookup`. A bad index or bag
    raises BadIndexError. With "skip" and "row_zero", `bad_count` adds them up; "fatal" is an assertion on the device.
    """

    weights: Tensor
    table_offsets: Tensor
    row_types: Tensor
    column_offsets: Tensor
    rows: Tensor | None
    host_weights: Tensor | None
    placements: Tensor | None
    hash_table: Tensor | None
    remap_array: Tensor | None
    remap_offsets: Tensor | None
    original_rows: Tensor | None
    bad_count: Tensor

    def __init__(
        self,
        weights: Tensor,
        table_offsets: Tensor,
        row_types: Tensor,
        column_offsets: Tensor,
        rows: Tensor | None = None,
        *,
        host_weights: Tensor | None = None,
        placements: Tensor | None = None,
        hash_table: Tensor | None = None,
        hash_bits: int | None = None,
        remap_array: Tensor | None = None,
        remap_offsets: Tensor | None = None,
        original_rows: Tensor | None = None,
        row_alignment: int = 16,
        fp8_exponent_bits: int = 4,
        fp8_exponent_bias: int = 7,
        pooling: Pooling = "sum",
        out_dtype: torch.dtype = torch.float16,
        bad_index: BadIndex = "error",
    ) -> None:
        super().__init__()
        self.pooling, self.out_dtype, self.bad_index = pooling, out_dtype, bad_index
        self._option_codes()
        self.row_alignment, self.hash_bits = row_alignment, hash_bits or 0
        self.fp8_exponent_bits, self.fp8_exponent_bias = fp8_exponent_bits, fp8_exponent_bias
        self.columns = self._columns_of(column_offsets)

        host_weights, hash_table, remap_array = map(_unless_empty, (host_weights, hash_table, remap_array))
        is_pruned = hash_table is not None or remap_array is not None
        buffers = {
            "weights": weights,
            "table_offsets": table_offsets,
            "row_types": row_types,
            "column_offsets": column_offsets,
            "rows": rows,
            "host_weights": host_weights,
            "placements": None if host_weights is None else placements,
            "hash_table": hash_table,
            "remap_array": remap_array,
            "remap_offsets": remap_offsets if is_pruned else None,
            "original_rows": _unless_empty(original_rows) if is_pruned else None,
        }
        self.register_buffer("bad_count", table_offsets.new_zeros(1, dtype=torch.int64), persistent=False)
        for name in sorted(buffers, key=lambda name: buffers[name] is None):  # torch.export miscounts after a None
            self.register_buffer(name, buffers[name])
        self._settle()

    @classmethod
    def from_fbgemm(cls, module: Any, *, row_alignment: int | None = None) -> "QuantizedEmbeddingBags":
        """Shares the module's tables, or copies them to another `row_alignment`, and takes its pruning and options."""
        return cls(**of_fbgemm(module, row_alignment))

    @classmethod
    def from_tables(
        cls,
        tables: Sequence[Table],
        dimensions: Sequence[int],
        row_types: RowType | Sequence[RowType],
        *,
        feature_tables: Sequence[int] | None = None,
        index_remapping: Sequence[Tensor | None] | None = None,
        hash_load_factor: float | None = None,
        row_alignment: int = 16,
        **options: Any,
    ) -> "QuantizedEmbeddingBags":
        """Copies tables that are u8 [rows, bytes], or the pairs of FBGEMM's `split_embedding_weights()`.

        `feature_tables` is each feature's table. `index_remapping` has for each table the stored row, or -1, of every
        original index; it is kept as an array, or with a `hash_load_factor` as a hash table.
        `options` are the constructor's.
        """
        features = range(len(tables)) if feature_tables is None else feature_tables
        types = [row_types] * len(tables) if isinstance(row_types, str) else row_types
        arguments = gathered_tables(tables, dimensions, types, features, row_alignment)
        if index_remapping is not None:
            if len(index_remapping) != len(tables):
                raise InvalidArgumentError(
                    f"index_remapping has {len(index_remapping)} entries: there are {len(tables)} tables"
                )
            arguments |= pruning([index_remapping[table] for table in features], arguments["rows"], hash_load_factor)
        return cls(**arguments, **options)

    @classmethod
    def from_float(
        cls, tables: Sequence[Tensor], row_types: RowType | Sequence[RowType], **options: Any
    ) -> "QuantizedEmbeddingBags":
        """Quantises tables [rows, dimension] on their device. `options` are those of `from_tables`."""
        types = [row_types] * len(tables) if isinstance(row_types, str) else row_types
        if len(types) != len(tables):
            raise InvalidArgumentError(f"row_types has {len(types)} entries: there are {len(tables)} tables")
        fp8 = {name: value for name, value in options.items() if name.startswith("fp8_")}
        quantized = [embedding_quantize(table, kind, **fp8) for table, kind in zip(tables, types, strict=True)]
        return cls.from_tables(quantized, [table.shape[1] for table in tables], types, **options)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], **options: Any) -> "QuantizedEmbeddingBags":
        """Shares the tensors of a `state_dict()`, and takes its `pooling`, `out_dtype` and `bad_index` unless given."""
        arguments: dict[str, Any] = dict(state)
        if _EXTRA_STATE not in arguments:
            raise InvalidArgumentError(f"the state has no '{_EXTRA_STATE}': it must be this module's, with no prefix")
        settings = _settings_in(arguments.pop(_EXTRA_STATE))
        return cls(**arguments, **(settings | options))

    def forward(self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None) -> Tensor:
        """Bag (feature t, sample b) starts at offsets[t B + b]. The result is [B, columns], or a row for each index."""
        is_fatal = self.bad_index == "fatal"
        bad_count = torch.zeros_like(self.bad_count) if is_fatal else self.bad_count
        out = lookup(
            self.weights,
            self.table_offsets,
            self.row_types,
            self.column_offsets,
            indices,
            offsets,
            checked_weights(per_sample_weights, self.pooling),
            self.rows,
            self.host_weights,
            self.placements,
            self.hash_table,
            self.remap_array,
            self.remap_offsets,
            self.original_rows,
            None,
            None,
            bad_count.new_empty(0) if self.bad_index == "error" else bad_count,
            self.pooling,
            "error" if is_fatal else self.bad_index,
            self.row_alignment,
            self.fp8_exponent_bits,
            self.fp8_exponent_bias,
            self.hash_bits,
            self.columns,
            self.out_dtype,
            True,
        )
        if is_fatal:
            torch._assert_async(bad_count == 0, "an embedding index or offset is out of bounds")
        return out

    def extra_repr(self) -> str:
        return f"features={len(self.row_types)}, columns={self.columns}, pooling={self.pooling}, {self.out_dtype}"

    def get_extra_state(self) -> Tensor:
        *fields, hash_bits = (getattr(self, name) for name in _FORMAT)
        return torch.tensor([*fields, int.from_bytes([hash_bits, *self._option_codes()], "little")], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """The module keeps its own options, as `torch.nn.EmbeddingBag` keeps its mode."""
        settings = _settings_in(state)
        for name in _FORMAT:
            setattr(self, name, settings[name])

    def _option_codes(self) -> list[int]:
        for name, values in _OPTIONS.items():
            if getattr(self, name) not in values:
                raise InvalidArgumentError(f"{name} is {getattr(self, name)!r}: it must be one of {values}")
        return [values.index(getattr(self, name)) + 1 for name, values in _OPTIONS.items()]

    def _columns_of(self, column_offsets: Tensor) -> int:
        edges: list[int] = column_offsets.flatten().tolist()
        dimensions = sorted({end - start for start, end in pairwise(edges)})
        if not dimensions or edges[0] != 0 or dimensions[0] < 0:
            raise InvalidArgumentError(f"column_offsets is {edges}: it must rise from 0, for one feature or more")
        if self.pooling == "none" and len(dimensions) > 1:
            raise InvalidArgumentError(
                f"the tables have the dimensions {dimensions}: with no pooling they must share one"
            )
        return dimensions[0] if self.pooling == "none" else edges[-1]

    def _settle(self) -> None:
        """Puts the host's tables where the device reaches them, and the counter beside the other buffers."""
        device, host = self.table_offsets.device, self.host_weights
        if host is not None and host.device != device:
            self.host_weights = host.cpu().pin_memory() if device.type == "cuda" else host.to(device)
        if self.bad_count.device != device:
            self.bad_count = torch.zeros_like(self.bad_count, device=device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedEmbeddingBags":
        if self.out_dtype.is_floating_point:
            self.out_dtype = fn(self.table_offsets.new_empty(0, dtype=self.out_dtype)).dtype
        host, had_no_values = self.host_weights, self.bad_count.is_meta
        self.host_weights = None  # they must not pass through the device, which they may not fit
        try:
            super()._apply(fn, recurse)
        finally:
            self.host_weights = host
        if had_no_values and not self.bad_count.is_meta:
            self.bad_count.zero_()
            self.host_weights = None if host is None else torch.empty_like(host, device="cpu")
        self._settle()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        # The buffers describe one another, so none is loaded unless all can be.
        own = self.state_dict(prefix=prefix)
        given = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        shapes = [{key: list(value.shape) for key, value in state.items()} for state in (given, own)]
        if given and shapes[0] != shapes[1]:
            arguments[-1].append(f"the tables are {shapes[0]}, and the module's {shapes[1]}: use from_state_dict()")
            return
        columns = self._columns_of(given[prefix + "column_offsets"]) if given else self.columns
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self.columns = columns
        self._settle()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._settle()
