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


def gradient_of(operand: Tensor, gradient: Tensor, factor: float = 1) -> Tensor:
    """Undoes the broadcasting, the promotion and the scaling of an operand."""
    if gradient.is_complex() and not operand.is_complex():
        gradient = gradient.real
    own = operand.shape
    axes = [i for i in range(-gradient.dim(), 0) if i < -len(own) or own[i] != gradient.shape[i]]
    if axes:
        gradient = gradient.sum(axes, dtype=torch.promote_types(gradient.dtype, torch.float32))
    if factor != 1:
        gradient = gradient.to(torch.promote_types(gradient.dtype, operand.dtype)) * factor
    return gradient.reshape(own).to(operand.dtype)


def of_one_type(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Factors of the same matrix product, where one is a gradient that may be of the wider type and is not narrowed."""
    if {left.dtype, right.dtype} != {torch.float32, torch.bfloat16}:
        common = torch.promote_types(left.dtype, right.dtype)
        return left.to(common), right.to(common)

    def parts(factor: Tensor) -> list[Tensor]:
        """Two bf16 parts, one after the other along the depth, keep to the matrix cores."""
        high = factor.bfloat16()
        return [high, high if factor.dtype == high.dtype else torch.where(high.isfinite(), factor - high, 0).bfloat16()]

    return torch.cat(parts(left), -1), torch.cat(parts(right), -2)


def mergeable(tensor: Tensor) -> Tensor:
    """The tensor in a form whose leading axes `call_on_rows` can take as one."""
    if tensor.dim() == 1:
        return tensor.unsqueeze(0)
    return tensor if tensor.is_contiguous() else tensor.flatten(0, -2)
