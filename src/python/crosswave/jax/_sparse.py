"""Products and conversions of CSR and COO matrices."""

import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from jax.extend.core import concrete_or_error
from jax.interpreters import ad
from jax.typing import ArrayLike, DTypeLike

import jax

from . import _ffi, _integers
from ._matrix import Layout, Matrix, sample, sample_product, unpack_coo, unpack_csr, with_order_checked, without_padding
from ._operation import Operation, as_cotangent


def _call_product(
    batch: int,
    values: jax.Array,
    rows: jax.Array,
    columns: jax.Array,
    dense: jax.Array,
    *,
    layout: Layout,
    transpose: bool,
    dtype: np.dtype[Any],
    compute_dtype: np.dtype[Any],
    allow_atomics: bool,
) -> jax.Array:
    # As the columns of one matrix, a batch of vectors shares each reading of the entries.
    as_columns = len(values) == len(rows) == len(columns) == dense.shape[2] == 1
    if as_columns:
        batch, dense = 1, dense.T
    results = [jax.ShapeDtypeStruct((batch, layout.shape[transpose], dense.shape[2]), dtype)]

    def call(layout: Layout) -> jax.Array:
        options = layout.options(
            transpose=transpose, compute_type=_ffi.dtype_code(compute_dtype), allow_atomics=allow_atomics
        )
        return _ffi.call("product", (values, rows, columns, dense), results, options)[0]

    # A transposed product does not rely on the order.
    result = call(layout) if transpose else with_order_checked(call, values, rows, columns, layout)
    return result.T if as_columns else result


def _product_values_jvp(tangent: jax.Array, *operands: jax.Array, **parameters: Any) -> Any:
    values, rows, columns, dense = operands
    tangent = without_padding(tangent, values, rows, columns, parameters["layout"])
    return _product(tangent, rows, columns, dense, **parameters)


def _product_dense_jvp(tangent: jax.Array, *operands: jax.Array, **parameters: Any) -> Any:
    return _product(*operands[:3], tangent, **parameters)


def _product_transpose(
    cotangent: Any, values: Any, rows: jax.Array, columns: jax.Array, dense: Any, **parameters: Any
) -> Sequence[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return None, None, None, None
    transpose, compute_dtype = parameters["transpose"], parameters["compute_dtype"]
    if ad.is_undefined_primal(values):
        sides = [side.astype(compute_dtype) for side in ((dense, cotangent) if transpose else (cotangent, dense))]
        gradient = sample_product(rows, columns, *sides, layout=parameters["layout"])
        return as_cotangent(gradient, values.aval), None, None, None
    # A sum over batches, or taking the real part, comes before the rounding.
    is_final = dense.aval.shape[:-2] == cotangent.shape[:-2] and not jnp.iscomplexobj(cotangent)
    changes = {"transpose": not transpose, "dtype": dense.aval.dtype if is_final else compute_dtype}
    return (
        None,
        None,
        None,
        as_cotangent(_product(values, rows, columns, cotangent, **parameters | changes), dense.aval),
    )


_product = Operation("product", (1, 1, 1, 2), _call_product)
ad.defjvp(_product.primitive, _product_values_jvp, None, None, _product_dense_jvp)
ad.primitive_transposes[_product.primitive] = _product_transpose


def _call_to_dense(batch: int, values: jax.Array, rows: jax.Array, columns: jax.Array, *, layout: Layout) -> jax.Array:
    result = jax.ShapeDtypeStruct((batch, *layout.shape), values.dtype)

    def call(layout: Layout) -> jax.Array:
        return _ffi.call("to_dense", (values, rows, columns), [result], layout.options())[0]

    return with_order_checked(call, values, rows, columns, layout)


def _to_dense_jvp(tangent: jax.Array, values: jax.Array, rows: jax.Array, columns: jax.Array, *, layout: Layout) -> Any:
    return _to_dense(without_padding(tangent, values, rows, columns, layout), rows, columns, layout=layout)


def _to_dense_transpose(
    cotangent: Any, values: Any, rows: jax.Array, columns: jax.Array, *, layout: Layout
) -> Sequence[jax.Array | None]:
    if isinstance(cotangent, ad.Zero):
        return None, None, None
    return as_cotangent(sample(rows, columns, cotangent, layout=layout), values.aval), None, None


_to_dense = Operation("to_dense", (1, 1, 1), _call_to_dense)
ad.defjvp(_to_dense.primitive, _to_dense_jvp, None, None)
ad.primitive_transposes[_to_dense.primitive] = _to_dense_transpose


def _call_from_dense(
    batch: int, dense: jax.Array, *, layout: Layout, entries: int, index_dtype: np.dtype[Any]
) -> Sequence[jax.Array]:
    results = [
        jax.ShapeDtypeStruct((batch, entries), dense.dtype),
        jax.ShapeDtypeStruct((batch, layout.shape[0] + 1 if layout.compressed else entries), index_dtype),
        jax.ShapeDtypeStruct((batch, entries), index_dtype),
    ]
    return _ffi.call("from_dense", [dense], results, layout.options())


def _from_dense_jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    values, rows, columns = results = _from_dense(*primals, **parameters)
    sampled = sample(rows, columns, ad.instantiate_zeros(tangents[0]), layout=parameters["layout"])
    constants = [ad.Zero(jax.typeof(indices).to_tangent_aval()) for indices in (rows, columns)]
    return results, [jnp.where(values != 0, sampled, 0), *constants]


_from_dense = Operation("from_dense", (2,), _call_from_dense, several_results=True)
ad.primitive_jvps[_from_dense.primitive] = _from_dense_jvp


def _available(name: str, dtype: DTypeLike) -> np.dtype[Any]:
    wanted = np.dtype(dtype)
    if jax.dtypes.canonicalize_dtype(wanted) != wanted:
        raise ValueError(f"{name} is {wanted}, which needs JAX's option jax_enable_x64")
    return wanted


def _is_exact(dtype: DTypeLike) -> bool:
    return not jnp.issubdtype(dtype, jnp.inexact)


def _multiply(
    matrix: Matrix, dense: jax.Array, transpose: bool, compute_dtype: DTypeLike | None, allow_atomics: bool
) -> jax.Array:
    transpose = bool(transpose)
    if matrix.sorted_by_column and transpose:
        matrix, transpose = matrix.exchanged(), False
    values, rows, columns = matrix.arrays
    dtype = jnp.result_type(values, dense) if compute_dtype is None else _available("compute_dtype", compute_dtype)
    result: jax.Array
    if _is_exact(dtype):
        if jnp.result_type(values, dense, dtype) != dtype:
            raise TypeError(f"compute_dtype is {dtype}: it must hold {values.dtype} and {dense.dtype}")
        values, dense = values.astype(dtype), dense.astype(dtype)
        result = _integers.product(values, rows, columns, dense, layout=matrix.layout, transpose=transpose)
        return result
    sum_dtype = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
    values, dense = (array.astype(sum_dtype) if _is_exact(array.dtype) else array for array in (values, dense))
    result = _product(
        values,
        rows,
        columns,
        dense,
        layout=matrix.layout,
        transpose=transpose,
        dtype=dtype,
        compute_dtype=sum_dtype,
        allow_atomics=bool(allow_atomics),
    )
    return result


def _dense(name: str, array: ArrayLike, rank: int) -> jax.Array:
    array = jnp.asarray(array)
    if array.ndim < rank:
        raise ValueError(f"{name} has shape {array.shape}: its rank must be at least {rank}")
    return array


def _compress(
    mat: ArrayLike, compressed: bool, nse: int | None, index_dtype: DTypeLike
) -> tuple[Sequence[jax.Array], tuple[int, int]]:
    dense = jnp.asarray(mat)
    if dense.ndim != 2:
        raise ValueError(f"mat has shape {dense.shape}: its rank must be 2")
    count = jnp.count_nonzero(dense) if nse is None else nse
    entries = concrete_or_error(operator.index, count, "Under jit or vmap, give nse as a Python integer.")
    if entries < 0:
        raise ValueError(f"nse is {entries}: it must not be negative")
    layout = Layout(compressed, (dense.shape[0], dense.shape[1]))
    parameters = {"layout": layout, "entries": entries, "index_dtype": _available("index_dtype", index_dtype)}
    if not _is_exact(dense.dtype):
        return _from_dense(dense, **parameters), layout.shape
    marks, rows, columns = _from_dense((dense != 0).astype(np.float16), **parameters)
    values = jnp.where(marks != 0, sample(rows, columns, dense, layout=layout), 0).astype(dense.dtype)
    return (values, rows, columns), layout.shape


def _expand(matrix: Matrix) -> jax.Array:
    values, rows, columns = matrix.arrays
    expand = _integers.to_dense if _is_exact(values.dtype) else _to_dense
    dense: jax.Array = expand(values, rows, columns, layout=matrix.layout)
    return dense


def csr_todense(mat: sparse.CSR | sparse.BCSR) -> jax.Array:
    """The dense form of `mat`. Duplicates add."""
    return _expand(unpack_csr(mat))


def coo_todense(mat: sparse.COO | sparse.BCOO) -> jax.Array:
    """The dense form of `mat`. Duplicates add."""
    return _expand(unpack_coo(mat))


def csr_fromdense(mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32) -> sparse.CSR:
    """The first `nse` nonzeros in row-major order, padded if there are fewer; by default all of them."""
    (values, offsets, columns), shape = _compress(mat, True, nse, index_dtype)
    return sparse.CSR((values, columns, offsets), shape=shape)


def coo_fromdense(mat: ArrayLike, *, nse: int | None = None, index_dtype: DTypeLike = np.int32) -> sparse.COO:
    """The first `nse` nonzeros in row-major order, padded if there are fewer; by default all of them."""
    (values, rows, columns), shape = _compress(mat, False, nse, index_dtype)
    return sparse.COO((values, rows, columns), shape=shape, rows_sorted=True)


def csr_matvec(
    mat: sparse.CSR | sparse.BCSR,
    v: ArrayLike,
    transpose: bool = False,
    *,
    compute_dtype: DTypeLike | None = None,
    allow_atomics: bool = False,
) -> jax.Array:
    """`mat @ v`, or `mat.T @ v`. The result has the type `compute_dtype`, and is summed in at least float32."""
    return _multiply(unpack_csr(mat), _dense("v", v, 1)[..., None], transpose, compute_dtype, allow_atomics)[..., 0]


def coo_matvec(
    mat: sparse.COO | sparse.BCOO,
    v: ArrayLike,
    transpose: bool = False,
    *,
    compute_dtype: DTypeLike | None = None,
    allow_atomics: bool = False,
) -> jax.Array:
    """`mat @ v`, or `mat.T @ v`. The result has the type `compute_dtype`, and is summed in at least float32."""
    return _multiply(unpack_coo(mat), _dense("v", v, 1)[..., None], transpose, compute_dtype, allow_atomics)[..., 0]


def csr_matmat(
    mat: sparse.CSR | sparse.BCSR,
    B: ArrayLike,
    *,
    transpose: bool = False,
    compute_dtype: DTypeLike | None = None,
    allow_atomics: bool = False,
) -> jax.Array:
    """`mat @ B`, or `mat.T @ B`. The result has the type `compute_dtype`, and is summed in at least float32."""
    return _multiply(unpack_csr(mat), _dense("B", B, 2), transpose, compute_dtype, allow_atomics)


def coo_matmat(
    mat: sparse.COO | sparse.BCOO,
    B: ArrayLike,
    *,
    transpose: bool = False,
    compute_dtype: DTypeLike | None = None,
    allow_atomics: bool = False,
) -> jax.Array:
    """`mat @ B`, or `mat.T @ B`. The result has the type `compute_dtype`, and is summed in at least float32."""
    return _multiply(unpack_coo(mat), _dense("B", B, 2), transpose, compute_dtype, allow_atomics)
