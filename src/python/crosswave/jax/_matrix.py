"""JAX's sparse matrices as the library takes them, and the indexing that gradients of their values need."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse

import jax

from ._ffi import Options


@dataclasses.dataclass(frozen=True)
class Layout:
    compressed: bool
    shape: tuple[int, int]
    sorted: bool = False

    def options(self, **others: int) -> Options:
        rows, columns = self.shape
        return Options(
            format=int(not self.compressed), sorted=self.sorted, row_count=rows, column_count=columns, **others
        )


def _wrapped(indices: jax.Array, size: int) -> jax.Array:
    """JAX counts a negative index from the end."""
    if not jnp.issubdtype(indices.dtype, jnp.signedinteger):
        return indices
    if size > np.iinfo(indices.dtype).max:
        indices = indices.astype(jnp.int64)
    return jnp.where(indices < 0, indices + size, indices)


class Matrix(NamedTuple):
    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    layout: Layout
    sorted_by_column: bool = False

    @property
    def arrays(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        values, rows, columns = (jnp.asarray(array) for array in self[:3])
        row_count, column_count = self.layout.shape
        return values, rows if self.layout.compressed else _wrapped(rows, row_count), _wrapped(columns, column_count)

    def exchanged(self) -> "Matrix":
        """The transpose of a COO matrix."""
        layout = Layout(False, self.layout.shape[::-1], self.sorted_by_column)
        return Matrix(self.values, self.columns, self.rows, layout, self.layout.sorted)


def _batched_values(mat: Any) -> jax.Array:
    if mat.n_sparse != 2 or mat.n_dense != 0:
        raise ValueError(f"mat has {mat.n_sparse} sparse and {mat.n_dense} dense axes: it must have 2 and 0")
    return jnp.broadcast_to(mat.data, (*mat.shape[:-2], mat.nse))


def _shape(mat: Any) -> tuple[int, int]:
    return int(mat.shape[-2]), int(mat.shape[-1])


def unpack_csr(mat: object) -> Matrix:
    if isinstance(mat, sparse.CSR):
        return Matrix(mat.data, mat.indptr, mat.indices, Layout(True, _shape(mat)))
    if isinstance(mat, sparse.BCSR):
        return Matrix(_batched_values(mat), mat.indptr, mat.indices, Layout(True, _shape(mat)))
    raise TypeError(f"mat is a {type(mat).__name__}: it must be a CSR or a BCSR of jax.experimental.sparse")


def unpack_coo(mat: object) -> Matrix:
    if isinstance(mat, sparse.COO):
        _, promises = mat.tree_flatten()
        layout = Layout(False, _shape(mat), promises["rows_sorted"])
        return Matrix(mat.data, mat.row, mat.col, layout, promises["cols_sorted"])
    if isinstance(mat, sparse.BCOO):
        values = _batched_values(mat)
        return Matrix(values, mat.indices[..., 0], mat.indices[..., 1], Layout(False, _shape(mat), mat.indices_sorted))
    raise TypeError(f"mat is a {type(mat).__name__}: it must be a COO or a BCOO of jax.experimental.sparse")


def _looks_like_padding(values: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    return (values == 0) & (rows == 0) & (columns == 0)


def without_padding(
    tangent: jax.Array, values: jax.Array, rows: jax.Array, columns: jax.Array, layout: Layout
) -> jax.Array:
    """Keeps the padding of a sorted COO matrix at zero, where anything else would break its order."""
    if not layout.sorted:
        return tangent
    axis = rows.ndim - 1
    is_final = jax.lax.cummin(_looks_like_padding(values, rows, columns).astype(jnp.int8), axis, reverse=True) != 0
    return jnp.where(is_final & (jax.lax.cummax(rows, axis) > 0), 0, tangent)


def with_order_checked(
    call: Callable[[Layout], jax.Array], values: jax.Array, rows: jax.Array, columns: jax.Array, layout: Layout
) -> jax.Array:
    """Keeps the promise of order only if it holds. JAX sorts a negative index first, though it means a late row."""
    if not layout.sorted:
        return call(layout)
    keys = jnp.where(_looks_like_padding(values, rows, columns), np.iinfo(rows.dtype).max, rows)
    branches = (functools.partial(call, dataclasses.replace(layout, sorted=holds)) for holds in (True, False))
    result: jax.Array = jax.lax.cond((keys[..., :-1] <= keys[..., 1:]).all(), *branches)
    return result


def places(rows: jax.Array, columns: jax.Array, layout: Layout) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each entry's row and column, and whether the library counts it."""
    if layout.compressed:
        rows = jnp.cumsum(jnp.zeros(columns.shape, rows.dtype).at[rows].add(1, mode="drop")) - 1
    row_count, column_count = layout.shape
    return rows, columns, (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)


def _zeros_if_empty(function: Any) -> Any:
    """JAX refuses to gather from an empty array."""

    @functools.wraps(function)
    def guarded(rows: jax.Array, columns: jax.Array, *dense: jax.Array, layout: Layout) -> jax.Array:
        if 0 in layout.shape:
            return jnp.zeros(columns.shape, jnp.result_type(*dense))
        return jnp.asarray(function(rows, columns, *dense, layout=layout))

    return guarded


@functools.partial(jnp.vectorize, excluded={"layout"}, signature="(r),(e),(m,k)->(e)")
@_zeros_if_empty
def sample(rows: jax.Array, columns: jax.Array, dense: jax.Array, *, layout: Layout) -> jax.Array:
    """The element of `dense` at each entry."""
    rows, columns, counted = places(rows, columns, layout)
    return jnp.where(counted, dense[rows, columns], 0)


@functools.partial(jnp.vectorize, excluded={"layout"}, signature="(r),(e),(m,n),(k,n)->(e)")
@_zeros_if_empty
def sample_product(
    rows: jax.Array, columns: jax.Array, left: jax.Array, right: jax.Array, *, layout: Layout
) -> jax.Array:
    """The element of `left` times the transpose of `right` at each entry."""
    rows, columns, counted = places(rows, columns, layout)
    return jnp.where(counted, (left[rows] * right[columns]).sum(-1), 0)
