"""The tridiagonal solve."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.interpreters import ad
from jax.typing import ArrayLike

import jax

from . import _ffi
from ._operation import Operation, as_cotangent


def _call_solve(batch: int, *operands: jax.Array, transpose: bool) -> jax.Array:
    b = operands[3]
    x = jax.ShapeDtypeStruct((batch, *b.shape[1:]), b.dtype)
    return _ffi.call("tridiagonal", operands, [x], _ffi.Options(transpose=transpose))[0]


def _times_diagonal(diagonal: jax.Array, offset: int, x: jax.Array, transpose: bool) -> jax.Array:
    """The product with a matrix of one diagonal, which is `offset` to the right of the main one."""
    m = x.shape[-2]
    cut = min(abs(offset), m)
    head, tail = slice(m - cut), slice(cut, m)
    rows, columns = (tail, head) if offset < 0 else (head, tail)
    read, written = (rows, columns) if transpose else (columns, rows)
    margins = (cut, 0) if written is tail else (0, cut)
    return jnp.pad(diagonal[..., rows, None] * x[..., read, :], [(0, 0)] * (x.ndim - 2) + [margins, (0, 0)])


def _solve_jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, transpose: bool) -> tuple[Any, Any]:
    x = _solve(*primals, transpose=transpose)
    terms = [] if isinstance(tangents[3], ad.Zero) else [tangents[3]]
    for offset, tangent in zip((-1, 0, 1), tangents[:3], strict=True):
        if not isinstance(tangent, ad.Zero):
            terms.append(-_times_diagonal(tangent, offset, x, transpose))
    return x, _solve(*primals[:3], sum(terms[1:], terms[0]), transpose=transpose)


def _solve_transpose(cotangent: Any, *operands: Any, transpose: bool) -> Sequence[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return None, None, None, None
    return None, None, None, as_cotangent(_solve(*operands[:3], cotangent, transpose=not transpose), operands[3].aval)


_solve = Operation("tridiagonal", (1, 1, 1, 2), _call_solve)
ad.primitive_jvps[_solve.primitive] = _solve_jvp
ad.primitive_transposes[_solve.primitive] = _solve_transpose


def gtsv2(dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, transpose: bool = False) -> jax.Array:
    """Solves A x = b, or the same with A's transpose, with partial pivoting. A singular system gives NaN.

    The diagonals are [..., m], with dl[i] = A[i, i - 1] and du[i] = A[i, i + 1]; dl[0] and du[m - 1] are ignored.
    `b` is [m] or [..., m, n]. Batch axes broadcast.
    """
    *diagonals, sides = arrays = [jnp.asarray(array) for array in (dl, d, du, b)]
    for name, array in zip(("dl", "d", "du", "b"), arrays, strict=True):
        if array.ndim == 0:
            raise ValueError(f"{name} is a scalar: its rank must be at least 1")
    x: jax.Array = _solve(*diagonals, sides[:, None] if sides.ndim == 1 else sides, transpose=bool(transpose))
    return x[..., 0] if sides.ndim == 1 else x
