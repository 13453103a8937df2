"""Any number of batch axes that broadcast, as the one that the library takes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._errors import InvalidArgumentError


def require_axes(name: str, tensor: Tensor, least: int) -> None:
    if tensor.dim() < least:
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: its rank must be at least {least}")


def batch_shape(tensors: Sequence[Tensor], ranks: Sequence[int]) -> tuple[int, ...]:
    """What the axes before each tensor's last `rank` broadcast to."""
    shapes = [tensor.shape[:-rank] for tensor, rank in zip(tensors, ranks, strict=True) if tensor.dim() > rank]
    return tuple(torch.broadcast_shapes(*shapes)) if shapes else ()


def flatten(tensor: Tensor, rank: int, batch: Sequence[int]) -> Tensor:
    """At most one batch axis. It is a view, unless the tensor serves some of several axes and not the others."""
    if len(batch) <= 1 or tensor.dim() <= rank:
        return tensor
    own = tensor.shape[-rank:]
    if math.prod(tensor.shape[:-rank]) == 1:
        return tensor.reshape(1, *own)
    return tensor.expand(*batch, *own).reshape(math.prod(batch), *own)


def unflatten(result: Tensor, batch: Sequence[int]) -> Tensor:
    return result if len(batch) <= 1 else result.view(*batch, *result.shape[1:])


def gradient_of(operand: Tensor, gradient: Tensor) -> Tensor:
    """Undoes the broadcasting and the promotion of an operand."""
    if gradient.is_complex() and not operand.is_complex():
        gradient = gradient.real
    return gradient.sum_to_size(operand.shape).to(operand.dtype)
