"""What the operators of SSD and of the delta rules share."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError


def in_one_type(*tensors: Tensor | None) -> list[Any]:
    """The operands of the same matrix products, in the widest of their types."""
    dtype = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors if tensor is not None])
    return [tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]


def require_heads(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dim() != 4:
            raise InvalidArgumentError(
                f"{name} has sizes {list(tensor.shape)}: they must be [batch, length, heads, size]"
            )


def dense_like(tensor: Tensor | None) -> Any:
    """Contiguous even if the tensor is a transposed view, since the tuned kernels write whole rows."""
    return None if tensor is None else tensor.new_empty(tensor.shape)


def new_states(values: Tensor, sequence_starts: Tensor | None, rows: int, columns: int) -> Tensor:
    sequences = len(values) if sequence_starts is None else max(sequence_starts.numel() - 1, 0)
    return values.new_empty((sequences, values.shape[2], rows, columns), dtype=torch.float32)
