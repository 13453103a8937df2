"""The three formats of `indices_data` in torch.sparse._triton_ops, as lists of block products."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._sparse_matrices import in_range, rows_of_entries

IndicesData = Sequence[Any]

_LENGTHS = {"scatter_mm": 3, "bsr_strided_mm": 6, "bsr_strided_mm_compressed": 5}


def format_of(indices_data: IndicesData) -> str:
    name = indices_data[0] if len(indices_data) else None
    if not isinstance(name, str) or name not in _LENGTHS:
        raise InvalidArgumentError(f"indices_data has the format {name!r}: it must be one of {', '.join(_LENGTHS)}")
    if len(indices_data) != _LENGTHS[name]:
        raise InvalidArgumentError(f"indices_data has {len(indices_data)} items: '{name}' has {_LENGTHS[name]}")
    return name


def _tile_numbers(corners: Tensor, height: int, width: int, across: int) -> Tensor:
    """From the offset of each tile's first element in a row-major matrix; negative if no tile starts there."""
    row, column = corners.long() // (width * across), corners.long() % (width * across)
    return torch.where((row % height == 0) & (column % width == 0), row // height * across + column // width, -1)


def _expanded(crow_indices: Tensor, across: int, terms: int) -> tuple[Tensor, Tensor]:
    """The offsets and blocks that the compressed format leaves out: each tile of a row takes all the row's blocks."""
    firsts, device = crow_indices.long(), crow_indices.device
    starts = across * firsts[:-1, None] + torch.arange(across, device=device) * firsts.diff()[:, None]
    offsets = torch.cat([starts.flatten(), across * firsts[-1:]])
    tile = rows_of_entries(offsets, terms).clamp(min=0)
    return offsets, firsts[tile // across] + torch.arange(terms, device=device) - offsets[tile]


def strided_product(
    multiply: Callable[..., Tensor], blocks: Tensor, others: Tensor, indices_data: IndicesData, rows: int | None
) -> Tensor:
    """The two formats whose operand and result are matrices cut into tiles. `multiply` is `scatter_mm`.

    With no `rows`, the result ends with its last listed tile, and finding that waits for the device.
    """
    _, offsets, corners, *lists, meta = indices_data
    (height, depth), (k, n), across = blocks.shape[-2:], others.shape[-2:], meta["SPLIT_N"]
    if min(height, depth, n, across) < 1 or k % depth or n % across or (rows or 0) % height:
        raise InvalidArgumentError(
            f"blocks of {height} x {depth} and a SPLIT_N of {across} must cut b, which is {k} x {n}, and the "
            "accumulators into whole tiles"
        )
    width = n // across
    places = _tile_numbers(corners, height, width, across)
    if rows is None:
        rows = (int(places.max()) // across + 1) * height if places.numel() else 0
    count = rows // height * across

    q = _tile_numbers(lists[-1], depth, width, across)
    is_compressed = len(lists) == 1
    offsets, p = _expanded(offsets, across, q.shape[0]) if is_compressed else (offsets.long(), lists[0].long())
    if not is_compressed and (offsets.shape[0] != places.shape[0] + 1 or p.shape != q.shape):
        raise InvalidArgumentError("indices_data needs one more c_indices than r_offsets, and a p for each q")
    placed = in_range(places, min(count, offsets.shape[0] - 1) if is_compressed else count)

    # One more sum, which is empty, takes the misplaced tiles. If there are any, its end is a bad offset.
    offsets = torch.cat([offsets, torch.where(placed.all(), offsets[-1:], -1)])
    tiles = others.unflatten(-1, (across, width)).unflatten(-3, (k // depth, depth)).transpose(-3, -2)
    sums = multiply(blocks, tiles.flatten(-4, -3), offsets, torch.stack([p, q], -1))
    sources = places if is_compressed else torch.arange(places.shape[0], device=places.device)
    sums = sums.index_select(-3, torch.where(placed, sources, -1) % sums.shape[-3])
    grid: Tensor = sums.new_zeros((*sums.shape[:-3], count + 1, height, width)).index_add(-3, places * placed, sums)
    grid = torch.unflatten(grid[..., :count, :, :], -3, (rows // height, across))
    return grid.transpose(-3, -2).reshape(*sums.shape[:-3], rows, n)
