"""Sparse matrices as plain tensors, which torch.compile can trace, unlike PyTorch's sparse layouts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import BadIndexError, InvalidArgumentError, UnsupportedError
from ._operator import counter_for


def _require_plain_entries(tensor: Tensor) -> None:
    if tensor.sparse_dim() != 2 or tensor.dense_dim() != 0:
        raise UnsupportedError(
            f"the matrix has {tensor.sparse_dim()} sparse and {tensor.dense_dim()} dense axes: it must have 2 and 0"
        )


def _require_layout(tensor: Tensor, layout: torch.layout) -> None:
    if tensor.layout != layout:
        raise InvalidArgumentError(f"the matrix has the layout {tensor.layout}: it must be {layout}")
    _require_plain_entries(tensor)


# torch.compile fails on a tensor that autograd knows as a view of a sparse one. These two share memory without that.
def _values(tensor: Tensor) -> Tensor:
    values = tensor._values() if tensor.is_sparse and not tensor.is_coalesced() else tensor.values()
    return torch.ops.aten._unsafe_view(values, values.shape) if values.requires_grad else values.detach()


def _compressed_arrays(tensor: Tensor) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    return tensor.crow_indices().detach(), tensor.col_indices().detach(), _values(tensor), tuple(tensor.shape[-2:])


def _compressed_tensor(
    offsets: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], layout: torch.layout
) -> Tensor:
    entries, axis = int(offsets[..., -1].max()), offsets.dim() - 1
    columns, values = (array.narrow(axis, 0, entries).contiguous() for array in (columns, values))
    sizes = (*offsets.shape[:-1], *shape)
    return torch.sparse_compressed_tensor(
        offsets, columns, values, sizes, layout=layout, device=values.device, check_invariants=True
    )


class CsrMatrix(NamedTuple):
    """Entries from `crow_indices[-1]` on are padding. `longest_row` is a hint for speed; 0 if it is unknown."""

    crow_indices: Tensor
    col_indices: Tensor
    values: Tensor
    shape: Sequence[int]
    longest_row: int = 0

    @staticmethod
    def from_torch(tensor: Tensor) -> "CsrMatrix":
        """Views of a `torch.sparse_csr` tensor."""
        _require_layout(tensor, torch.sparse_csr)
        return CsrMatrix(*_compressed_arrays(tensor))

    def to_torch(self) -> Tensor:
        """Drops the padding, which waits for the device. PyTorch requires distinct, ascending columns in each row."""
        return _compressed_tensor(*self[:4], torch.sparse_csr)


class CooMatrix(NamedTuple):
    """Zeros at the index `shape` are padding. `sorted` promises that `row_indices` never decreases."""

    row_indices: Tensor
    col_indices: Tensor
    values: Tensor
    shape: Sequence[int]
    sorted: bool = False

    @staticmethod
    def from_torch(tensor: Tensor) -> "CooMatrix":
        """Views of a `torch.sparse_coo` tensor. If it wants a gradient, PyTorch requires that it be coalesced first."""
        _require_layout(tensor, torch.sparse_coo)
        if tensor.requires_grad and torch.is_grad_enabled():
            tensor = tensor.coalesce()
        rows, columns = tensor._indices().detach()
        return CooMatrix(rows, columns, _values(tensor), tuple(tensor.shape), tensor.is_coalesced())

    def to_torch(self, *, bad_index: str = "error") -> Tensor:
        """Drops the padding, which waits for the device."""
        kept = in_range(self.row_indices, self.shape[0]) & in_range(self.col_indices, self.shape[1])
        if counter_for(bad_index) is None:
            rows, columns, values = (array[~kept] for array in self[:3])
            in_a_corner = ((rows == self.shape[0]) & (columns == self.shape[1])) | ((rows == 0) & (columns == 0))
            if not (in_a_corner & (values == 0)).all():
                raise BadIndexError(f"to_torch: an entry lies outside the {self.shape[0]} x {self.shape[1]} matrix")
        indices = torch.stack([self.row_indices[kept], self.col_indices[kept]]).long()
        return torch.sparse_coo_tensor(indices, self.values[kept], tuple(self.shape), check_invariants=False)


class BsrMatrix(NamedTuple):
    """`values` is [blocks, block rows, block columns]. The indices count blocks, and `shape` counts elements."""

    crow_indices: Tensor
    col_indices: Tensor
    values: Tensor
    shape: Sequence[int]

    @staticmethod
    def from_torch(tensor: Tensor) -> "BsrMatrix":
        """Views of a `torch.sparse_bsr` tensor."""
        _require_layout(tensor, torch.sparse_bsr)
        return BsrMatrix(*_compressed_arrays(tensor))

    def to_torch(self) -> Tensor:
        """As `CsrMatrix.to_torch`."""
        return _compressed_tensor(*self, torch.sparse_bsr)


def in_range(indices: Tensor, size: int) -> Tensor:
    below = indices < size if size <= torch.iinfo(indices.dtype).max else True
    return (indices >= 0) & below


def rows_of_entries(offsets: Tensor, entries: int) -> Tensor:
    """Each entry's row. It is out of range before the first offset, and from the last one on."""
    positions = torch.arange(entries, device=offsets.device, dtype=offsets.dtype).expand(*offsets.shape[:-1], entries)
    return torch.searchsorted(offsets.contiguous(), positions.contiguous(), right=True) - 1
