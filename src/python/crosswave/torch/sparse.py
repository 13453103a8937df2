"""Products and conversions of CSR and COO matrices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.types import Number

from .._errors import InvalidArgumentError
from ._batches import batch_shape, flatten, gradient_of, require_axes, unflatten
from ._operator import autocast, call, counter_for, operator
from ._sparse_matrices import CooMatrix, CsrMatrix, in_range, rows_of_entries
from ._sparse_orders import order_of

SparseMatrix = Tensor | CsrMatrix | CooMatrix


class _Operand(NamedTuple):
    """A matrix as the operators take it. `form` is "csr", "coo" or "sorted_coo"."""

    values: Tensor
    rows: Tensor
    columns: Tensor
    form: str
    shape: Sequence[int]
    longest_row: int = 0

    def fields(self) -> dict[str, Any]:
        return {
            "format": self.form[-3:],
            "sorted": self.form == "sorted_coo",
            "row_count": self.shape[0],
            "column_count": self.shape[1],
            "longest_row": self.longest_row,
            "values": self.values,
            "rows": self.rows,
            "columns": self.columns,
        }

    def places(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each entry's row and column, made safe to index with, and whether the library counts the entry."""
        rows = rows_of_entries(self.rows, self.values.shape[-1]) if self.form == "csr" else self.rows
        has_row, has_column = in_range(rows, self.shape[0]), in_range(self.columns, self.shape[1])
        return rows * has_row, self.columns * has_column, has_row & has_column


def _operand(a: SparseMatrix) -> tuple[_Operand, bool]:
    """The matrix, and whether it stands for its transpose, as a CSC tensor's arrays do."""
    transposed = False
    if isinstance(a, Tensor):
        if a.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
            raise InvalidArgumentError(f"a has the layout {a.layout}: it must be sparse_coo, sparse_csr or sparse_csc")
        transposed = a.layout == torch.sparse_csc
        a = CooMatrix.from_torch(a) if a.is_sparse else CsrMatrix.from_torch(a.mT if transposed else a)
    if not isinstance(a, (CsrMatrix, CooMatrix)):
        raise TypeError(f"a is a {type(a).__name__}: it must be a sparse tensor, a CsrMatrix or a CooMatrix")
    if len(a.shape) != 2 or a.shape[0] < 0 or a.shape[1] < 0:
        raise InvalidArgumentError(f"a.shape is {a.shape}: it must be two sizes")
    if isinstance(a, CsrMatrix):
        return _Operand(a.values, a.crow_indices, a.col_indices, "csr", a.shape, a.longest_row), transposed
    return _Operand(a.values, a.row_indices, a.col_indices, "sorted_coo" if a.sorted else "coo", a.shape), transposed


def _empty(like: Tensor, form: str, shape: Sequence[int], entries: int, index_dtype: torch.dtype) -> _Operand:
    rows = like.new_empty(shape[0] + 1 if form == "csr" else entries, dtype=index_dtype)
    return _Operand(like.new_empty(entries), rows, like.new_empty(entries, dtype=index_dtype), form, shape)


@operator("sparse_product")
def _product(
    values: Tensor,
    rows: Tensor,
    columns: Tensor,
    form: str,
    shape: Sequence[int],
    longest_row: int,
    b: Tensor,
    c: Tensor | None,
    alpha: Number,
    beta: Number,
    transpose: bool,
    dtype: torch.dtype,
    allow_atomics: bool,
    bad_index: str = "error",
    order: Tensor | None = None,
) -> Tensor:
    a = _Operand(values, rows, columns, form, shape, longest_row).fields()
    m = shape[1] if transpose else shape[0]
    sizes = (m,) if b.dim() == 1 else (*batch_shape((values, rows, columns, b), (1, 1, 1, 2)), m, b.shape[-1])
    result = b.new_empty(sizes, dtype=dtype)
    if c is not None:
        if c.device != b.device:  # which copy_ would allow
            raise InvalidArgumentError(f"c is on {c.device}, but b is on {b.device}")
        result.copy_(c)
    options = {"alpha": alpha, "beta": 0 if c is None else beta, "transpose": transpose, "allow_atomics": allow_atomics}
    if b.dim() == 1:
        call("spmv", a=a, x=b, y=result, bad_count=counter_for(bad_index), order=order, **options)
    else:
        call("spmm", a=a, b=b, c=result, bad_count=counter_for(bad_index), order=order, **options)
    return result


def _multiplied(
    a: _Operand,
    b: Tensor,
    c: Tensor | None,
    alpha: Any,
    beta: Any,
    transpose: bool,
    dtype: torch.dtype,
    allow_atomics: bool,
    bad_index: str,
) -> Tensor:
    """`_product`, with the order of an earlier call if it needs one. Atomics need none, but cannot add in 16 bits."""
    order = None if allow_atomics and dtype.itemsize > 2 else order_of(a.fields(), transpose)
    return _product(*a, b, c, alpha, beta, transpose, dtype, allow_atomics, bad_index, order)


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, rows, columns, *ctx.layout, b, c, ctx.alpha, ctx.beta, ctx.transpose = inputs[:-4]
    ctx.allow_atomics = inputs[-3]
    ctx.save_for_backward(values, rows, columns, b, c)


@operator("sddmm")
def _sampled(
    rows: Tensor,
    columns: Tensor,
    form: str,
    shape: Sequence[int],
    left: Tensor,
    right: Tensor,
    alpha: Number,
    batch: Sequence[int],
    dtype: torch.dtype,
    bad_index: str,
) -> Tensor:
    """alpha left right^T at each entry. With no `batch`, it is summed over the factors' batches."""
    values = left.new_empty(*batch, columns.shape[-1], dtype=dtype)
    left, right = (side if side.stride(-1) == 1 else side.contiguous() for side in (left, right))
    c = _Operand(values, rows, columns, form, shape).fields()
    call("sddmm", a=left, b=right.mT, c=c, alpha=alpha, bad_count=counter_for(bad_index))
    return values


def _save_sampled(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, columns, *ctx.layout, left, right, ctx.alpha = inputs[:7]
    ctx.save_for_backward(rows, columns, left, right)


def _sampled_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns, left, right = ctx.saved_tensors
    # A product would take a final zero at (0, 0) for padding, which is as good.
    a, alpha = _Operand(gradient, rows, columns, *ctx.layout), _conjugate(ctx.alpha)

    def of(side: Tensor, other: Tensor, transpose: bool) -> Tensor:
        dtype = torch.promote_types(torch.promote_types(gradient.dtype, other.dtype), torch.float32)
        product = _multiplied(a, other.conj(), None, alpha, 0, transpose, dtype, False, "skip")
        return gradient_of(side, product.expand(torch.broadcast_shapes(product.shape, side.shape)))

    dleft = of(left, right, False) if ctx.needs_input_grad[4] else None
    dright = of(right, left, True) if ctx.needs_input_grad[5] else None
    return None, None, None, None, dleft, dright, *[None] * 4


_sampled.register_autograd(_sampled_backward, setup_context=_save_sampled)


def _values_gradient(a: _Operand, left: Tensor, right: Tensor, alpha: Any) -> Tensor:
    """The library sums over a batch that shares the whole matrix, and rounds once. Any other step comes before that."""
    batch = batch_shape((a.values, a.rows, a.columns), (1, 1, 1))
    dtype = torch.promote_types(torch.promote_types(left.dtype, right.dtype), torch.float32)
    if dtype == torch.float32 and batch == a.values.shape[:-1] and a.values.dtype.itemsize == 2:
        dtype = a.values.dtype
    return gradient_of(a.values, _sampled(a.rows, a.columns, a.form, a.shape, left, right, alpha, batch, dtype, "skip"))


def _side_by_side(a: _Operand, transpose: bool, batches: int) -> _Operand:
    """A batch of op(a) as one matrix, whose product with the stacked operands is the sum of the batch's products."""
    rows, columns, counted = a.places()
    m, k = a.shape[::-1] if transpose else a.shape
    rows, columns = (columns, rows) if transpose else (rows, columns)
    first_columns = k * torch.arange(batches, device=rows.device)[:, None]
    arrays = torch.broadcast_tensors(a.values, rows, torch.where(counted, columns + first_columns, -1))
    return _Operand(arrays[0].flatten(), arrays[1].flatten(), arrays[2].flatten(), "coo", (m, batches * k))


def _conjugate(number: Any) -> Any:
    return number.conjugate() if isinstance(number, complex) else number


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, rows, columns, b, c = ctx.saved_tensors
    alpha, wanted = _conjugate(ctx.alpha), ctx.needs_input_grad
    dvalues = db = dc = None
    if wanted[0]:
        sides = [side[:, None] if side.dim() == 1 else side for side in (gradient, b.conj())]
        left, right = reversed(sides) if ctx.transpose else sides
        dvalues = _values_gradient(_Operand(values, rows, columns, *ctx.layout), left, right, alpha)
    if wanted[6]:
        form, shape, longest_row = ctx.layout
        adjoint, factor, transpose = (
            _Operand(values.conj(), rows, columns, form, shape, longest_row),
            gradient,
            not ctx.transpose,
        )
        # A shared b takes either a copy of itself or of the indices for each batch, whichever is smaller.
        if b.shape[:-2].numel() < gradient.shape[:-2].numel() and b.numel() > values.shape[-1]:
            adjoint, factor, transpose = _side_by_side(adjoint, transpose, len(gradient)), gradient.flatten(0, 1), False
        # A sum over batches, or taking the real part, comes before the rounding.
        is_final = b.shape[:-2] == factor.shape[:-2] and not gradient.is_complex()
        dtype = b.dtype if is_final else torch.promote_types(gradient.dtype, torch.float32)
        product = _multiplied(adjoint, factor, None, alpha, 0, transpose, dtype, ctx.allow_atomics, "skip")
        db = gradient_of(b, product.view(b.shape) if factor is not gradient else product)
    if wanted[7]:
        dc = gradient_of(c, _conjugate(ctx.beta) * gradient)
    return dvalues, None, None, None, None, None, db, dc, *[None] * 7


_product.register_autograd(_product_backward, setup_context=_save_product)


@operator("sparse_to_dense")
def _to_dense(
    values: Tensor,
    rows: Tensor,
    columns: Tensor,
    form: str,
    shape: Sequence[int],
    transpose: bool,
    bad_index: str = "error",
) -> Tensor:
    dense = values.new_empty(shape[::-1] if transpose else shape)
    a = _Operand(values, rows, columns, form, shape)
    call("sparse_to_dense", a=a.fields(), dense=dense.t() if transpose else dense, bad_count=counter_for(bad_index))
    return dense


def _save_to_dense(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.form, ctx.shape, ctx.transpose = inputs[3:6]
    ctx.save_for_backward(*inputs[:3])


def _to_dense_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, rows, columns = ctx.saved_tensors
    if gradient.numel() == 0:
        return torch.zeros_like(values), *[None] * 6
    rows, columns, counted = _Operand(values, rows, columns, ctx.form, ctx.shape).places()
    sampled = gradient[columns, rows] if ctx.transpose else gradient[rows, columns]
    return torch.where(counted, sampled, 0), *[None] * 6


_to_dense.register_autograd(_to_dense_backward, setup_context=_save_to_dense)


@operator("sparse_from_dense")
def _from_dense(
    dense: Tensor, form: str, capacity: int, index_dtype: torch.dtype, counts: bool = True, bad_index: str = "error"
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    b = _empty(dense, form, dense.shape, capacity, index_dtype)
    count = dense.new_empty((), dtype=torch.int64) if counts else None
    options = {"count": count, "padding": "out_of_range", "bad_count": counter_for(bad_index)}
    call("sparse_from_dense", dense=dense, b=b.fields(), **options)
    return b.values, b.rows, b.columns, count


def _save_from_dense(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.form, ctx.shape = inputs[1], inputs[0].shape
    ctx.save_for_backward(output[1], output[2])


def _from_dense_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns = ctx.saved_tensors
    return _to_dense(gradient, rows, columns, ctx.form, ctx.shape, False, "skip"), *[None] * 5


_from_dense.register_autograd(_from_dense_backward, setup_context=_save_from_dense)


@operator("sparse_convert")
def _convert(
    values: Tensor,
    rows: Tensor,
    columns: Tensor,
    form: str,
    shape: Sequence[int],
    new_form: str,
    transpose: bool,
    sort_columns: bool,
    index_dtype: torch.dtype,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a = _Operand(values, rows, columns, form, shape)
    b = _empty(values, new_form, shape[::-1] if transpose else shape, values.shape[-1], index_dtype)
    positions = values.new_empty(values.shape[-1], dtype=torch.int64)
    options = {"transpose": transpose, "sort_columns": sort_columns, "padding": "out_of_range"}
    call("sparse_convert", a=a.fields(), b=b.fields(), positions=positions, bad_count=counter_for(bad_index), **options)
    return b.values, b.rows, b.columns, positions


def _save_convert(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(output[3])


def _convert_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    (positions,) = ctx.saved_tensors
    # Padding has the position -1, which is the spare element.
    scattered = gradient.new_zeros(positions.shape[0] + 1).index_put((positions,), gradient)
    return scattered[:-1], *[None] * 9


_convert.register_autograd(_convert_backward, setup_context=_save_convert)


def _multiply(
    a: SparseMatrix,
    b: Tensor,
    c: Tensor | None,
    alpha: Any,
    beta: Any,
    transpose: bool,
    out_dtype: torch.dtype | None,
    allow_atomics: bool,
    bad_index: str,
) -> Tensor:
    (values, rows, columns, form, shape, longest_row), transposed = _operand(a)
    values, b, c = autocast(values), autocast(b), autocast(c)
    dtype = out_dtype or torch.promote_types(values.dtype, b.dtype)
    if c is not None and c.is_complex() and not dtype.is_complex:
        raise InvalidArgumentError(f"the addend is complex but the result is {dtype}: give a complex out_dtype")
    batch = () if b.dim() == 1 else batch_shape((values, rows, columns, b), (1, 1, 1, 2))
    values, rows, columns = (flatten(array, 1, batch) for array in (values, rows, columns))
    b, c = flatten(b, 2, batch), None if c is None or beta == 0 else flatten(c, 2, batch)
    matrix = _Operand(values, rows, columns, form, shape, longest_row)
    transpose = transpose != transposed
    if c is None or torch.promote_types(c.dtype, dtype) == dtype:
        return unflatten(_multiplied(matrix, b, c, alpha, beta, transpose, dtype, allow_atomics, bad_index), batch)
    # The library reads the addend from the result, whose type would round it.
    wide = torch.promote_types(torch.promote_types(dtype, torch.float32), torch.promote_types(values.dtype, b.dtype))
    product = _multiplied(matrix, b, None, alpha, beta, transpose, wide, allow_atomics, bad_index)
    return unflatten(torch.add(product, c.expand_as(product), alpha=beta).to(dtype), batch)


def spmv(
    a: SparseMatrix,
    x: Tensor,
    y: Tensor | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    transpose: bool = False,
    out_dtype: torch.dtype | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """alpha a @ x + beta y, or the same with a's transpose, as a new tensor. It is summed in f32 or more."""
    if x.dim() != 1:
        raise InvalidArgumentError(f"x has sizes {list(x.shape)}: it must be a vector")
    return _multiply(a, x, y, alpha, beta, transpose, out_dtype, allow_atomics, bad_index)


def spmm(
    a: SparseMatrix,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    transpose: bool = False,
    out_dtype: torch.dtype | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """alpha a @ b + beta c, or the same with a's transpose, as a new tensor. Batch axes of a and b broadcast."""
    require_axes("b", b, 2)
    return _multiply(a, b, c, alpha, beta, transpose, out_dtype, allow_atomics, bad_index)


def sddmm(
    pattern: SparseMatrix,
    a: Tensor,
    b: Tensor,
    *,
    alpha: complex = 1,
    out_dtype: torch.dtype | None = None,
    bad_index: str = "error",
) -> Tensor:
    """alpha a @ b at each of the pattern's entries, as [..., entries] in its values' order. Those are not read."""
    require_axes("a", a, 2)
    require_axes("b", b, 2)
    (_, rows, columns, form, shape, _), transposed = _operand(pattern)
    a, b = autocast(a), autocast(b)
    batch = batch_shape((rows, columns, a, b), (1, 1, 2, 2))
    left, right = (flatten(side, 2, batch) for side in ((b.mT, a) if transposed else (a, b.mT)))
    rows, columns, flat = flatten(rows, 1, batch), flatten(columns, 1, batch), [math.prod(batch)] if batch else []
    dtype = out_dtype or torch.promote_types(a.dtype, b.dtype)
    return unflatten(
        _sampled(rows, columns, form, shape, left, right, cast(Number, alpha), flat, dtype, bad_index), batch
    )


def sparse_to_dense(a: SparseMatrix, *, bad_index: str = "error") -> Tensor:
    """Every element of a. Duplicates add."""
    matrix, transposed = _operand(a)
    return _to_dense(*matrix[:5], transposed, bad_index)


def _compress(
    dense: Tensor, form: str, capacity: int | None, index_dtype: torch.dtype, count: Tensor | None, bad_index: str
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    if dense.dim() != 2:
        raise InvalidArgumentError(f"dense has sizes {list(dense.shape)}: it must be a matrix")
    if count is not None and count.dtype != torch.int64 and (count.dtype != torch.int32 or dense.numel() >= 2**31):
        raise InvalidArgumentError(f"count is {count.dtype}: it must be int64, or int32 below 2^31 elements")
    if capacity is None:
        capacity = int(cast(Tensor, _from_dense(dense.detach(), "sorted_coo", 0, torch.int64)[3]))
    elif capacity < 0:
        raise InvalidArgumentError(f"capacity is {capacity}: it must not be negative")
    values, rows, columns, found = _from_dense(dense, form, capacity, index_dtype, count is not None, bad_index)
    if count is not None and found is not None:
        count.copy_(found)
    return rows, columns, values, tuple(dense.shape)


def dense_to_csr(
    dense: Tensor,
    capacity: int | None = None,
    *,
    index_dtype: torch.dtype = torch.int32,
    count: Tensor | None = None,
    bad_index: str = "error",
) -> CsrMatrix:
    """The nonzeros in row-major order, padded to `capacity`. With no capacity it counts them first, and waits for that.

    More than `capacity` are an error, unless `count` receives how many there are, or `bad_index` is "skip". The first
    are then kept.
    """
    return CsrMatrix(*_compress(dense, "csr", capacity, index_dtype, count, bad_index))


def dense_to_coo(
    dense: Tensor,
    capacity: int | None = None,
    *,
    index_dtype: torch.dtype = torch.int32,
    count: Tensor | None = None,
    bad_index: str = "error",
) -> CooMatrix:
    """As `dense_to_csr`. The padding's indices are the matrix's sizes."""
    return CooMatrix(*_compress(dense, "sorted_coo", capacity, index_dtype, count, bad_index), True)


def _reorder(
    a: SparseMatrix, form: str, transpose: bool, sort_columns: bool, index_dtype: torch.dtype | None, bad_index: str
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    matrix, transposed = _operand(a)
    require_axes("a.values", matrix.values, 1)
    transpose = transpose != transposed
    index_dtype = index_dtype or torch.promote_types(matrix.rows.dtype, matrix.columns.dtype)
    values, rows, columns, _ = _convert(*matrix[:5], form, transpose, sort_columns, index_dtype, bad_index)
    return rows, columns, values, tuple(matrix.shape[::-1] if transpose else matrix.shape)


def sparse_to_csr(
    a: SparseMatrix,
    *,
    transpose: bool = False,
    sort_columns: bool = True,
    index_dtype: torch.dtype | None = None,
    bad_index: str = "error",
) -> CsrMatrix:
    """a, or its transpose, as CSR. The sort is stable and keeps duplicates."""
    return CsrMatrix(*_reorder(a, "csr", transpose, sort_columns, index_dtype, bad_index))


def sparse_to_coo(
    a: SparseMatrix,
    *,
    transpose: bool = False,
    sort_columns: bool = True,
    index_dtype: torch.dtype | None = None,
    bad_index: str = "error",
) -> CooMatrix:
    """a, or its transpose, as COO in row order. The sort is stable and keeps duplicates."""
    return CooMatrix(*_reorder(a, "sorted_coo", transpose, sort_columns, index_dtype, bad_index), True)
