"""Matrices of integers or bools, for which the library has no kernels. Their sums are exact in any order, so XLA's
scatter repeats its bits."""

import functools

import jax.numpy as jnp

import jax

from ._matrix import Layout, places


def _check_lengths(values: jax.Array, rows: jax.Array, columns: jax.Array, layout: Layout) -> None:
    lengths = (layout.shape[0] + 1 if layout.compressed else len(values), len(values))
    if (len(rows), len(columns)) != lengths:
        raise ValueError(f"mat's index arrays have the lengths {len(rows), len(columns)}: they must be {lengths}")


def _added(zeros: jax.Array, index: jax.Array | tuple[jax.Array, ...], terms: jax.Array) -> jax.Array:
    add = zeros.at[index].max if zeros.dtype == bool else zeros.at[index].add
    return add(terms, mode="drop")


@functools.partial(jnp.vectorize, excluded={"layout"}, signature="(e),(r),(c)->(m,k)")
def to_dense(values: jax.Array, rows: jax.Array, columns: jax.Array, *, layout: Layout) -> jax.Array:
    _check_lengths(values, rows, columns, layout)
    rows, columns, counted = places(rows, columns, layout)
    kept = jnp.where(counted, values, jnp.zeros_like(values))
    return _added(jnp.zeros(layout.shape, values.dtype), (rows, columns), kept)


@functools.partial(jnp.vectorize, excluded={"layout", "transpose"}, signature="(e),(r),(c),(k,n)->(m,n)")
def product(
    values: jax.Array, rows: jax.Array, columns: jax.Array, dense: jax.Array, *, layout: Layout, transpose: bool
) -> jax.Array:
    _check_lengths(values, rows, columns, layout)
    m, k = layout.shape[::-1] if transpose else layout.shape
    if len(dense) != k:
        raise ValueError(f"the dense operand has {len(dense)} rows: it must have {k}")
    zeros = jnp.zeros((m, dense.shape[1]), dense.dtype)
    if k == 0:  # JAX refuses to gather from an empty array
        return zeros
    rows, columns, counted = places(rows, columns, layout)
    outer, inner = (columns, rows) if transpose else (rows, columns)
    kept = jnp.where(counted, values, jnp.zeros_like(values))
    return _added(zeros, outer, kept[:, None] * dense[inner])
