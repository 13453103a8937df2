"""Products and conversions of CSR and COO matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.types import Number

from .._errors import InvalidArgumentError
from ._batches import batch_shape, flatten, gradient_of, require_axes, unflatten
from ._operator import autocast, call, operator
from ._sparse_matrices import CooMatrix, CsrMatrix, in_range, rows_of_entries, take_rows

SparseMatrix = Tensor | CsrMatrix | CooMatrix

_MOST_GATHERED_ELEMENTS = 2**27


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
) -> Tensor:
    a = _Operand(values, rows, columns, form, shape, longest_row).fields()
    m = shape[1] if transpose else shape[0]
    sizes = (m,) if b.dim() == 1 else (*batch_shape((values, rows, columns, b), (1, 1, 1, 2)), m, b.shape[-1])
    result = b.new_empty(sizes, dtype=dtype)
    if c is not None:
        result.copy_(c)
    options = {"alpha": alpha, "beta": 0 if c is None else beta, "transpose": transpose, "allow_atomics": allow_atomics}
    if b.dim() == 1:
        call("spmv", a=a, x=b, y=result, **options)
    else:
        call("spmm", a=a, b=b, c=result, **options)
    return result


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, rows, columns, *ctx.layout, b, c, ctx.alpha, ctx.beta, ctx.transpose, _, ctx.allow_atomics = inputs
    ctx.save_for_backward(values, rows, columns, b, c)


def _sample_product(a: _Operand, left: Tensor, right: Tensor) -> Tensor:
    """The element of left right^T at each entry of a, summed in f32 or more."""
    if a.shape[0] == 0 or a.shape[1] == 0:
        return torch.zeros_like(a.values)
    rows, columns, counted = a.places()
    dtype = torch.promote_types(torch.promote_types(left.dtype, right.dtype), torch.float32)
    pieces = [(left, right)]
    if type(left) is Tensor:  # not traced, so nothing will fuse the gathers
        gathered_rows = a.values.shape[-1] * max(left.shape[:-2].numel(), right.shape[:-2].numel())
        width = max(_MOST_GATHERED_ELEMENTS // max(gathered_rows, 1), 1)
        pieces = list(zip(left.split(width, -1), right.split(width, -1), strict=True))
    terms = ((take_rows(x, rows).to(dtype) * take_rows(y, columns)).sum(-1) for x, y in pieces)
    return torch.where(counted, sum(terms), 0)


def _conjugate(number: Any) -> Any:
    return number.conjugate() if isinstance(number, complex) else number


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, rows, columns, b, c = ctx.saved_tensors
    alpha, wanted = _conjugate(ctx.alpha), ctx.needs_input_grad
    dvalues = db = dc = None
    if wanted[0]:
        sides = [side[:, None] if side.dim() == 1 else side for side in (gradient, b.conj())]
        left, right = reversed(sides) if ctx.transpose else sides
        dvalues = gradient_of(
            values, alpha * _sample_product(_Operand(values, rows, columns, *ctx.layout), left, right)
        )
    if wanted[6]:
        # A sum over batches, or taking the real part, comes before the rounding.
        is_final = b.shape[:-2] == gradient.shape[:-2] and not gradient.is_complex()
        dtype = b.dtype if is_final else torch.promote_types(gradient.dtype, torch.float32)
        form, shape, longest_row = ctx.layout
        adjoint = _Operand(values.conj(), rows, columns, form, shape, longest_row)
        db = gradient_of(b, _product(*adjoint, gradient, None, alpha, 0, not ctx.transpose, dtype, ctx.allow_atomics))
    if wanted[7]:
        dc = gradient_of(c, _conjugate(ctx.beta) * gradient)
    return dvalues, None, None, None, None, None, db, dc, None, None, None, None, None


_product.register_autograd(_product_backward, setup_context=_save_product)


@operator("sparse_to_dense")
def _to_dense(
    values: Tensor, rows: Tensor, columns: Tensor, form: str, shape: Sequence[int], transpose: bool
) -> Tensor:
    dense = values.new_empty(shape[::-1] if transpose else shape)
    a = _Operand(values, rows, columns, form, shape)
    call("sparse_to_dense", a=a.fields(), dense=dense.t() if transpose else dense)
    return dense


def _save_to_dense(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.form, ctx.shape, ctx.transpose = inputs[3:]
    ctx.save_for_backward(*inputs[:3])


def _to_dense_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values, rows, columns = ctx.saved_tensors
    if gradient.numel() == 0:
        return torch.zeros_like(values), None, None, None, None, None
    rows, columns, counted = _Operand(values, rows, columns, ctx.form, ctx.shape).places()
    sampled = gradient[columns, rows] if ctx.transpose else gradient[rows, columns]
    return torch.where(counted, sampled, 0), None, None, None, None, None


_to_dense.register_autograd(_to_dense_backward, setup_context=_save_to_dense)


@operator("sparse_from_dense")
def _from_dense(
    dense: Tensor, form: str, capacity: int, index_dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    b = _empty(dense, form, dense.shape, capacity, index_dtype)
    count = dense.new_empty((), dtype=torch.int64)
    call("sparse_from_dense", dense=dense, b=b.fields(), count=count, padding="out_of_range")
    return b.values, b.rows, b.columns, count


def _save_from_dense(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.form, ctx.shape = inputs[1], inputs[0].shape
    ctx.save_for_backward(output[1], output[2])


def _from_dense_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns = ctx.saved_tensors
    return _to_dense(gradient, rows, columns, ctx.form, ctx.shape, False), None, None, None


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
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a = _Operand(values, rows, columns, form, shape)
    b = _empty(values, new_form, shape[::-1] if transpose else shape, values.shape[-1], index_dtype)
    positions = values.new_empty(values.shape[-1], dtype=torch.int64)
    options = {"transpose": transpose, "sort_columns": sort_columns, "padding": "out_of_range"}
    call("sparse_convert", a=a.fields(), b=b.fields(), positions=positions, **options)
    return b.values, b.rows, b.columns, positions


def _save_convert(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(output[3])


def _convert_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    (positions,) = ctx.saved_tensors
    # Padding has the position -1, which is the spare element.
    scattered = gradient.new_zeros(positions.shape[0] + 1).index_put((positions,), gradient)
    return scattered[:-1], *[None] * 8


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
) -> Tensor:
    (values, rows, columns, form, shape, longest_row), transposed = _operand(a)
    values, b = autocast(values), autocast(b)
    dtype = out_dtype or torch.promote_types(values.dtype, b.dtype)
    if c is not None and c.is_complex() and not dtype.is_complex:
        raise InvalidArgumentError(f"the addend is complex but the result is {dtype}: give a complex out_dtype")
    batch = () if b.dim() == 1 else batch_shape((values, rows, columns, b), (1, 1, 1, 2))
    values, rows, columns = (flatten(array, 1, batch) for array in (values, rows, columns))
    b, c = flatten(b, 2, batch), None if c is None or beta == 0 else flatten(c, 2, batch)
    matrix = _Operand(values, rows, columns, form, shape, longest_row)
    return unflatten(_product(*matrix, b, c, alpha, beta, transpose != transposed, dtype, allow_atomics), batch)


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
) -> Tensor:
    """alpha a @ x + beta y, or the same with a's transpose, as a new tensor. It is summed in f32 or more."""
    if x.dim() != 1:
        raise InvalidArgumentError(f"x has sizes {list(x.shape)}: it must be a vector")
    return _multiply(a, x, y, alpha, beta, transpose, out_dtype, allow_atomics)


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
) -> Tensor:
    """alpha a @ b + beta c, or the same with a's transpose, as a new tensor. Batch axes of a and b broadcast."""
    require_axes("b", b, 2)
    return _multiply(a, b, c, alpha, beta, transpose, out_dtype, allow_atomics)


def sparse_to_dense(a: SparseMatrix) -> Tensor:
    """Every element of a. Duplicates add."""
    matrix, transposed = _operand(a)
    return _to_dense(*matrix[:5], transposed)


def _compress(
    dense: Tensor, form: str, capacity: int | None, index_dtype: torch.dtype, count: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    if dense.dim() != 2:
        raise InvalidArgumentError(f"dense has sizes {list(dense.shape)}: it must be a matrix")
    if capacity is None:
        capacity = int(_from_dense(dense.detach(), "sorted_coo", 0, torch.int64)[3])
    elif capacity < 0:
        raise InvalidArgumentError(f"capacity is {capacity}: it must not be negative")
    values, rows, columns, found = _from_dense(dense, form, capacity, index_dtype)
    if count is not None:
        count.copy_(found)
    return rows, columns, values, tuple(dense.shape)


def dense_to_csr(
    dense: Tensor, capacity: int | None = None, *, index_dtype: torch.dtype = torch.int32, count: Tensor | None = None
) -> CsrMatrix:
    """The first `capacity` nonzeros in row-major order, padded if there are fewer. `count` receives how many there are.

    With no capacity it counts them first, and waits for the answer.
    """
    return CsrMatrix(*_compress(dense, "csr", capacity, index_dtype, count))


def dense_to_coo(
    dense: Tensor, capacity: int | None = None, *, index_dtype: torch.dtype = torch.int32, count: Tensor | None = None
) -> CooMatrix:
    """As `dense_to_csr`. The padding's indices are the matrix's sizes."""
    return CooMatrix(*_compress(dense, "sorted_coo", capacity, index_dtype, count), True)


def _reorder(
    a: SparseMatrix, form: str, transpose: bool, sort_columns: bool, index_dtype: torch.dtype | None
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    matrix, transposed = _operand(a)
    require_axes("a.values", matrix.values, 1)
    transpose = transpose != transposed
    index_dtype = index_dtype or torch.promote_types(matrix.rows.dtype, matrix.columns.dtype)
    values, rows, columns, _ = _convert(*matrix[:5], form, transpose, sort_columns, index_dtype)
    return rows, columns, values, tuple(matrix.shape[::-1] if transpose else matrix.shape)


def sparse_to_csr(
    a: SparseMatrix, *, transpose: bool = False, sort_columns: bool = True, index_dtype: torch.dtype | None = None
) -> CsrMatrix:
    """a, or its transpose, as CSR. The sort is stable and keeps duplicates."""
    return CsrMatrix(*_reorder(a, "csr", transpose, sort_columns, index_dtype))


def sparse_to_coo(
    a: SparseMatrix, *, transpose: bool = False, sort_columns: bool = True, index_dtype: torch.dtype | None = None
) -> CooMatrix:
    """a, or its transpose, as COO in row order. The sort is stable and keeps duplicates."""
    return CooMatrix(*_reorder(a, "sorted_coo", transpose, sort_columns, index_dtype), True)
