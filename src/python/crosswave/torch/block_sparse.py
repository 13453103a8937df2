"""Block-sparse (BSR) products and conversions. Every gradient of a product is a `scatter_mm`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import batch_shape, gradient_of, of_one_type, require_axes
from ._block_sums import BlockSums
from ._indices_data import IndicesData, format_of, strided_product
from ._operator import autocast, call, counter_for, operator, wants_gradient
from ._sparse_matrices import BsrMatrix, in_range, rows_of_entries


def _matrix(bsr: Tensor | BsrMatrix) -> BsrMatrix:
    if isinstance(bsr, Tensor):
        return BsrMatrix.from_torch(bsr)
    if not isinstance(bsr, BsrMatrix):
        raise TypeError(f"bsr is a {type(bsr).__name__}: it must be a sparse_bsr tensor or a BsrMatrix")
    if len(bsr.shape) != 2 or bsr.shape[0] < 0 or bsr.shape[1] < 0:
        raise InvalidArgumentError(f"bsr.shape is {bsr.shape}: it must be two sizes")
    require_axes("bsr.values", bsr.values, 3)
    return bsr


def _fields(rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int]) -> dict[str, Any]:
    return {"row_count": shape[0], "column_count": shape[1], "values": values, "rows": rows, "columns": columns}


def _product_sizes(rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], b: Tensor) -> tuple[int, ...]:
    return (*batch_shape((rows, columns, values, b), (1, 1, 3, 2)), shape[0], b.shape[-1])


@operator("scatter_mm")
def _scatter_mm(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    pairs: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    dtype: torch.dtype,
    bad_index: str = "error",
) -> Tensor:
    batch = batch_shape((a, b, offsets, pairs), (3, 3, 1, 2))
    d = a.new_empty((*batch, offsets.shape[-1] - 1, a.shape[-2], b.shape[-1]), dtype=dtype)
    counter = counter_for(bad_index)
    call("scatter_mm", a=a, b=b, offsets=offsets, pairs=pairs, c=c, d=d, alpha=alpha, beta=beta, bad_count=counter)
    return d


def blocks_gradient(blocks: Tensor, sums: BlockSums, alpha: float = 1.0) -> Tensor:
    """alpha times the sums, in the sizes and type of `blocks`: added in f32 over the batches that they served."""
    sums = sums.summed_to(blocks.shape[:-3])
    a, b = of_one_type(sums.a, sums.b)
    a = a.contiguous()  # the fast instances need row-major blocks
    return _scatter_mm(a, b, *sums.lists(blocks.shape[-3]), None, alpha, 0.0, blocks.dtype, "skip").view(blocks.shape)


def _save_scatter_mm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.alpha, ctx.beta = inputs[5:7]
    ctx.save_for_backward(*inputs[:5])


def _scatter_mm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b, offsets, pairs, c = ctx.saved_tensors
    sums, (p, q) = rows_of_entries(offsets, pairs.shape[-2]), pairs.unbind(-1)
    da = db = dc = None
    if ctx.needs_input_grad[0]:
        da = blocks_gradient(a, BlockSums(gradient, b.mT, p, sums, q), ctx.alpha)
    if ctx.needs_input_grad[1]:
        db = blocks_gradient(b, BlockSums(a.mT, gradient, q, p, sums), ctx.alpha)
    if ctx.needs_input_grad[4]:
        dc = gradient_of(c, gradient, ctx.beta)
    return da, db, None, None, dc, *[None] * 4


_scatter_mm.register_autograd(_scatter_mm_backward, setup_context=_save_scatter_mm)


@operator("bsr_mm_out", mutates=["d"])
def _bsr_mm_out(
    rows: Tensor,
    columns: Tensor,
    values: Tensor,
    shape: Sequence[int],
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    d: Tensor,
    bad_index: str = "error",
) -> None:
    a = _fields(rows, columns, values, shape)
    call("bsr_mm", a=a, b=b, c=c, d=d, alpha=alpha, beta=beta, bad_count=counter_for(bad_index))


@operator("bsr_mm")
def _bsr_mm(
    rows: Tensor,
    columns: Tensor,
    values: Tensor,
    shape: Sequence[int],
    b: Tensor,
    c: Tensor | None,
    alpha: float,
    beta: float,
    bad_index: str = "error",
) -> Tensor:
    d = b.new_empty(_product_sizes(rows, columns, values, shape, b))
    _bsr_mm_out.function(rows, columns, values, shape, b, c, alpha, beta, d, bad_index)
    return d


def _save_bsr_mm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, columns, values, _, b, c, ctx.alpha, ctx.beta, _ = inputs
    ctx.save_for_backward(rows, columns, values, b, c)


def _bands(dense: Tensor, height: int) -> Tensor:
    return torch.unflatten(dense, -2, (dense.shape[-2] // height, height))


def _bsr_mm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns, values, b, c = ctx.saved_tensors
    blocks, height, width = values.shape[-3:]
    bands, b_bands = _bands(gradient, height), _bands(b, width)
    block_rows, positions = rows_of_entries(rows, blocks), torch.arange(blocks, device=rows.device)
    dvalues = db = dc = None
    if ctx.needs_input_grad[2]:
        dvalues = blocks_gradient(values, BlockSums(bands, b_bands.mT, positions, block_rows, columns), ctx.alpha)
    if ctx.needs_input_grad[4]:
        db = blocks_gradient(b_bands, BlockSums(values.mT, bands, columns, positions, block_rows), ctx.alpha)
        db = db.flatten(-3, -2)
    if ctx.needs_input_grad[5]:
        dc = gradient_of(c, gradient, ctx.beta)
    return None, None, dvalues, None, db, dc, *[None] * 3


_bsr_mm.register_autograd(_bsr_mm_backward, setup_context=_save_bsr_mm)


@operator("bsr_to_dense")
def _to_dense(rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], bad_index: str = "error") -> Tensor:
    dense = values.new_empty((*batch_shape((rows, columns, values), (1, 1, 3)), *shape))
    call("bsr_to_dense", a=_fields(rows, columns, values, shape), dense=dense, bad_count=counter_for(bad_index))
    return dense


def _save_to_dense(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _to_dense_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns, values = ctx.saved_tensors
    if gradient.numel() == 0:
        return None, None, torch.zeros_like(values), None, None
    (blocks, height, width), batch = values.shape[-3:], gradient.shape[:-2]
    down, across = gradient.shape[-2] // height, gradient.shape[-1] // width
    rows, columns = rows_of_entries(rows, blocks).expand(*batch, blocks), columns.expand(*batch, blocks)
    counted = in_range(rows, down) & in_range(columns, across)
    matrices = torch.arange(batch.numel(), device=rows.device).view(*batch, 1)
    sampled = gradient.reshape(-1, down, height, across, width)[matrices, rows * counted, :, columns * counted]
    return None, None, gradient_of(values, torch.where(counted[..., None, None], sampled, 0)), None, None


_to_dense.register_autograd(_to_dense_backward, setup_context=_save_to_dense)


@operator("bsr_from_dense")
def _from_dense(
    dense: Tensor, height: int, width: int, capacity: int, index_dtype: torch.dtype, bad_index: str = "skip"
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Blocks that do not fit are an error, or else the last result counts them all."""
    batch, shape = dense.shape[:-2], dense.shape[-2:]
    rows = dense.new_empty((*batch, shape[0] // height + 1), dtype=index_dtype)
    columns = dense.new_empty((*batch, capacity), dtype=index_dtype)
    values = dense.new_empty((*batch, capacity, height, width))
    count = dense.new_empty(batch, dtype=torch.int64) if bad_index == "skip" else None
    b = _fields(rows, columns, values, shape)
    call("bsr_from_dense", dense=dense, b=b, count=count, bad_count=counter_for(bad_index))
    return values, rows, columns, count


def _save_from_dense(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.shape = inputs[0].shape[-2:]
    ctx.save_for_backward(*output[1:3])


def _from_dense_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    rows, columns = ctx.saved_tensors
    return _to_dense(rows, columns, gradient, ctx.shape, "skip"), *[None] * 5


_from_dense.register_autograd(_from_dense_backward, setup_context=_save_from_dense)


def _refuse(reason: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise UnsupportedError(f"{name} must be None: {reason}")


def _multiply(
    bsr: Tensor | BsrMatrix, b: Tensor, c: Tensor | None, alpha: float, beta: float, out: Tensor | None, bad_index: str
) -> Tensor:
    rows, columns, values, shape = _matrix(bsr)
    require_axes("the dense operand", b, 2)
    if out is None:
        return _bsr_mm(rows, columns, autocast(values), shape, autocast(b), c, alpha, beta, bad_index)
    if wants_gradient(values, b, c, out):
        raise UnsupportedError("a call with out= has no gradient, but one of its tensors requires one")
    sizes = _product_sizes(rows, columns, values, shape, b)
    if tuple(out.shape) != sizes:
        raise InvalidArgumentError(f"out has sizes {list(out.shape)}: they must be {list(sizes)}")
    _bsr_mm_out(rows, columns, values, shape, b, c, alpha, beta, out, bad_index)
    return out


def bsr_dense_addmm(
    input: Tensor,
    bsr: Tensor | BsrMatrix,
    dense: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    left_alpha: None = None,
    right_alpha: None = None,
    out: Tensor | None = None,
    skip_checks: bool = False,
    max_grid: None = None,
    meta: None = None,
    bad_index: str = "error",
) -> Tensor:
    """beta input + alpha bsr @ dense, summed in f32. Batch axes broadcast. `out` may be `input`.

    `skip_checks` permits the checks to be left out, but the library always makes them.
    """
    _refuse("the library does not scale rows or columns", left_alpha=left_alpha, right_alpha=right_alpha)
    _refuse("it configures PyTorch's Triton kernel", max_grid=max_grid, meta=meta)
    addend = input if beta != 0 or (out is None and wants_gradient(input)) else None
    return _multiply(bsr, dense, addend, alpha, beta, out, bad_index)


def bsr_dense_mm(
    bsr: Tensor | BsrMatrix,
    dense: Tensor,
    *,
    out: Tensor | None = None,
    skip_checks: bool = False,
    max_grid: None = None,
    meta: None = None,
    bad_index: str = "error",
) -> Tensor:
    """bsr @ dense, as `bsr_dense_addmm` with beta = 0."""
    _refuse("it configures PyTorch's Triton kernel", max_grid=max_grid, meta=meta)
    return _multiply(bsr, dense, None, 1.0, 0.0, out, bad_index)


def bsr_scatter_mm(
    bsr: Tensor | BsrMatrix,
    other: Tensor,
    indices_data: IndicesData | None = None,
    out: Tensor | None = None,
    *,
    bad_index: str = "error",
) -> Tensor:
    """bsr @ other, which is `bsr_dense_mm` under PyTorch's other name.

    `indices_data` restates the matrix's indices for PyTorch's kernels. The library reads the matrix's own.
    """
    if indices_data is not None:
        format_of(indices_data)
    return _multiply(bsr, other, None, 1.0, 0.0, out, bad_index)


def _by_indices_data(
    a: Tensor, b: Tensor, indices_data: IndicesData, accumulators: Tensor | None, **options: Any
) -> Tensor:
    if accumulators is not None:
        require_axes("accumulators", accumulators, 2)
        options["out_dtype"] = accumulators.dtype
    if format_of(indices_data) == "scatter_mm":
        sums = scatter_mm(a, b, indices_data[1], indices_data[2], **options)
    else:
        require_axes("b", b, 2)
        multiply = partial(scatter_mm, **options)
        sums = strided_product(multiply, a, b, indices_data, None if accumulators is None else accumulators.shape[-2])
    if accumulators is None:
        return sums
    if accumulators.shape[-2:] != sums.shape[-2:] or accumulators.numel() != sums.numel():
        raise InvalidArgumentError(
            f"accumulators has sizes {list(accumulators.shape)}: they must be {list(sums.shape)}"
        )
    return accumulators.add_(sums.reshape(accumulators.shape))


def scatter_mm(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | IndicesData | None = None,
    pairs: Tensor | None = None,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    out_dtype: torch.dtype | None = None,
    indices_data: IndicesData | None = None,
    accumulators: Tensor | None = None,
    bad_index: str = "error",
) -> Tensor:
    """Block r is alpha S + beta c[r], where S sums a[p] @ b[q] over `pairs[offsets[r]:offsets[r + 1]]`.

    It also takes the form of PyTorch's function, `scatter_mm(a, b, indices_data, accumulators=None)`.
    """
    require_axes("a", a, 3)
    if indices_data is None and not isinstance(offsets, Tensor):
        offsets, indices_data = None, offsets
    if indices_data is not None:
        _refuse("indices_data lists the products, and accumulators takes their sums", offsets=offsets, pairs=pairs, c=c)
        return _by_indices_data(a, b, indices_data, accumulators, alpha=alpha, out_dtype=out_dtype, bad_index=bad_index)
    if not isinstance(offsets, Tensor) or pairs is None:
        raise TypeError("scatter_mm needs offsets and pairs, or indices_data")
    _refuse("with offsets and pairs, c is the addend", accumulators=accumulators)
    for name, tensor, rank in (("b", b, 3), ("offsets", offsets, 1), ("pairs", pairs, 2)):
        require_axes(name, tensor, rank)
    if offsets.shape[-1] == 0:
        raise InvalidArgumentError("offsets is empty: it must have one entry more than the result has blocks")
    a, b = autocast(a), autocast(b)
    return _scatter_mm(a, b, offsets, pairs, c, alpha, 0.0 if c is None else beta, out_dtype or a.dtype, bad_index)


def bsr_to_dense(bsr: Tensor | BsrMatrix, *, bad_index: str = "error") -> Tensor:
    """Every element of the matrix. Duplicates add."""
    return _to_dense(*_matrix(bsr), bad_index)


def dense_to_bsr(
    dense: Tensor,
    blocksize: int | Sequence[int],
    capacity: int | None = None,
    *,
    index_dtype: torch.dtype = torch.int32,
    count: Tensor | None = None,
    bad_index: str = "error",
) -> BsrMatrix:
    """The first `capacity` blocks that are not zero, padded if there are fewer. `count` receives how many there are.

    With no `count`, blocks that do not fit are an error. With no capacity it counts them first, waits for the answer,
    and makes room for the fullest matrix of a batch.
    """
    require_axes("dense", dense, 2)
    height, width = (blocksize, blocksize) if isinstance(blocksize, int) else blocksize
    if height < 1 or width < 1:
        raise InvalidArgumentError(f"blocksize is {blocksize}: it must be positive")
    if count is not None and count.dtype not in (torch.int32, torch.int64):
        raise InvalidArgumentError(f"count is {count.dtype}: it must be torch.int32 or torch.int64")
    if capacity is None:
        counts = _from_dense(dense.detach(), height, width, 0, index_dtype, "skip")[3]
        capacity = int(counts.max()) if counts is not None and counts.numel() else 0
    elif capacity < 0:
        raise InvalidArgumentError(f"capacity is {capacity}: it must not be negative")
    counter_for(bad_index)
    overflow = bad_index if count is None else "skip"
    values, rows, columns, found = _from_dense(dense, height, width, capacity, index_dtype, overflow)
    if count is not None and found is not None:
        count.copy_(found)
    return BsrMatrix(rows, columns, values, tuple(dense.shape[-2:]))
