"""The tridiagonal solve."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._batches import batch_shape, flatten, gradient_of, require_axes, unflatten
from ._operator import autocast_type, call, operator


@operator("tridiagonal")
def _solve(dl: Tensor, d: Tensor, du: Tensor, b: Tensor, transpose: bool) -> tuple[Tensor, Tensor]:
    batch = batch_shape((dl, d, du, b), (1, 1, 1, 2))
    m, n = b.shape[-2:]
    # Contiguous columns are the fastest layout, so the solution keeps them.
    strides = (m * n, 1, m) if b.stride(-2) == 1 else (m * n, n, 1)
    x = b.new_empty_strided((*batch, m, n), strides[1 - len(batch) :])
    singular = b.new_empty(batch, dtype=torch.bool)
    call("tridiagonal", dl=dl, d=d, du=du, b=b, x=x, singular=singular, transpose=transpose)
    return x, singular


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *diagonals, b, ctx.transpose = inputs
    ctx.b_shape = b.shape
    ctx.save_for_backward(*diagonals, output[0] if any(ctx.needs_input_grad[:3]) else None)


def _diagonal_of_product(left: Tensor, right: Tensor, offset: int) -> Tensor:
    """Element (i, i + offset) of left right^T, or 0 where there is none."""
    if offset == 0 or left.shape[-2] == 0:
        return (left * right).sum(-1)
    if offset < 0:
        return functional.pad((left[..., 1:, :] * right[..., :-1, :]).sum(-1), (1, 0))
    return functional.pad((left[..., :-1, :] * right[..., 1:, :]).sum(-1), (0, 1))


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    dl, d, du, x = ctx.saved_tensors
    db = _solve(dl.conj(), d.conj(), du.conj(), gradient, not ctx.transpose)[0]
    of_diagonals: list[Tensor | None] = [None] * 3
    for index, diagonal in enumerate((dl, d, du)):
        if ctx.needs_input_grad[index]:
            left, right = (x.conj(), db) if ctx.transpose else (db, x.conj())
            of_diagonals[index] = gradient_of(diagonal, -_diagonal_of_product(left, right, index - 1))
    return *of_diagonals, db.sum_to_size(ctx.b_shape), None


_solve.register_autograd(_backward, setup_context=_save)


def _widened(tensor: Tensor) -> Tensor:
    """Autocast runs solvers in f32."""
    narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if narrow and autocast_type(tensor) is not None else tensor


def tridiagonal_solve_ex(
    dl: Tensor, d: Tensor, du: Tensor, b: Tensor, *, transpose: bool = False
) -> tuple[Tensor, Tensor]:
    """`tridiagonal_solve`, and a bool for each system that says whether it is singular."""
    for name, tensor in (("dl", dl), ("d", d), ("du", du), ("b", b)):
        require_axes(name, tensor, 1)
    operands, ranks = (dl, d, du, b[:, None] if b.dim() == 1 else b), (1, 1, 1, 2)
    batch = batch_shape(operands, ranks)
    lower, main, upper, sides = (flatten(_widened(x), rank, batch) for x, rank in zip(operands, ranks, strict=True))
    x, singular = _solve(lower, main, upper, sides, transpose)
    return unflatten(x[..., 0] if b.dim() == 1 else x, batch), unflatten(singular, batch)


def tridiagonal_solve(dl: Tensor, d: Tensor, du: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
    """Solves A x = b, or the same with A's transpose, with partial pivoting. A singular system gives NaN.

    The diagonals are [..., m], with dl[i] = A[i, i - 1] and du[i] = A[i, i + 1]; dl[0] and du[m - 1] are ignored.
    `b` is [m] or [..., m, n]. Batch axes broadcast.
    """
    return tridiagonal_solve_ex(dl, d, du, b, transpose=transpose)[0]
