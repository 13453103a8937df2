"""Lists of block products, as `scatter_mm` takes them, for the backward passes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._batches import batch_shape
from ._sparse_matrices import in_range


class BlockSums(NamedTuple):
    """Term i adds a[p[i]] @ b[q[i]] to the sum numbered keys[i]. A term with an index out of range is left out."""

    a: Tensor
    b: Tensor
    keys: Tensor
    p: Tensor
    q: Tensor

    def summed_to(self, target: Sequence[int]) -> "BlockSums":
        """The same sums, added over the batch axes that `target` lacks or has at size 1, which are dropped.

        Batches that share their indices join the products' depth, and the others join the list of terms. So nothing
        larger than an operand is made.
        """
        ranks = 3, 3, 1, 1, 1
        batch = batch_shape(self, ranks)
        a, b, *indices = (x[(None,) * (len(batch) + rank - x.dim())] for x, rank in zip(self, ranks, strict=True))
        keys, p, q = torch.broadcast_tensors(*indices)
        sizes = (*[1] * (len(batch) - len(target)), *target)
        kept = [axis for axis in range(len(batch)) if sizes[axis] == batch[axis]]
        if len(kept) == len(batch):
            return self
        deeper = [axis for axis in range(len(batch)) if axis not in kept and keys.shape[axis] == 1]
        listed = [axis for axis in range(len(batch)) if axis not in kept and axis not in deeper]

        def merged(tensor: Tensor, *outer_axes: list[int]) -> Tensor:
            groups = [[axis] for axis in kept] + [[*axes, len(batch) + own] for own, axes in enumerate(outer_axes)]
            moved = tensor.permute([axis for group in groups for axis in group])
            return moved.reshape([math.prod([tensor.shape[axis] for axis in group]) for group in groups])

        def renumbered(index: Tensor, blocks: Tensor) -> Tensor:
            members = [blocks.shape[axis] if axis in listed else 1 for axis in range(len(batch))]
            firsts = torch.arange(math.prod(members), device=index.device).view(*members, 1) * blocks.shape[-3]
            return torch.where(in_range(index, blocks.shape[-3]), index + firsts, -1)

        if listed:
            p, q = renumbered(p, a), renumbered(q, b)
        keys, p, q = (merged(index, deeper + listed) for index in (keys, p, q))
        return BlockSums(merged(a, listed, [], deeper), merged(b, listed, deeper, []), keys, p, q)

    def lists(self, sums: int) -> tuple[Tensor, Tensor]:
        """`scatter_mm`'s offsets and pairs. Keys out of range fall outside the offsets."""
        keys, p, q = torch.broadcast_tensors(self.keys, self.p, self.q)
        keys, order = keys.sort(dim=-1, stable=True)
        bounds = torch.arange(sums + 1, device=keys.device, dtype=keys.dtype).repeat(*keys.shape[:-1], 1)
        return torch.searchsorted(keys.contiguous(), bounds), torch.stack(
            [p.gather(-1, order), q.gather(-1, order)], -1
        )
