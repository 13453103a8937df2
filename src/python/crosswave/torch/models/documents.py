"""Documents that are packed into a row. Models pass `seq_idx`, `cu_seq_lens_q` or both, and each kernel takes one.

Making one from the other waits for the device.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._errors import InvalidArgumentError, UnsupportedError


def _given_starts(options: Mapping[str, Any]) -> Tensor | None:
    starts: Tensor | None = options.get("cu_seqlens")
    return options.get("cu_seq_lens_q") if starts is None else starts


def are_packed(options: Mapping[str, Any]) -> bool:
    return options.get("seq_idx") is not None or _given_starts(options) is not None


def ids_from(starts: Tensor, batch: int, length: int) -> Tensor:
    places = torch.arange(batch * length, device=starts.device, dtype=starts.dtype)
    return torch.bucketize(places, starts[1:], right=True, out_int32=True).view(batch, length)


def document_ids(options: Mapping[str, Any], batch: int, length: int) -> Tensor | None:
    """[batch, length]. A convolution's row may begin with its cache, which belongs to the first document."""
    ids, starts = options.get("seq_idx"), _given_starts(options)
    if ids is not None:
        cached = length - ids.shape[1]
        return (torch.cat([ids[:, :1].expand(-1, cached), ids], 1) if cached > 0 else ids).int()  # type: ignore[no-any-return]
    if starts is None:
        return None
    if not torch.compiler.is_compiling() and (end := int(starts[-1])) != batch * length:
        raise InvalidArgumentError(
            f"cu_seq_lens_q ends at {end}, but the layer has {batch * length} tokens with those in its cache: "
            "pass seq_idx too, or use_cache=False"
        )
    return ids_from(starts, batch, length)


def document_starts(options: Mapping[str, Any], initial_state: Tensor | None) -> Tensor | None:
    """Where each starts, and the last ends, with all the rows taken as one."""
    if not are_packed(options):
        return None
    if initial_state is not None:
        raise UnsupportedError("packed documents follow a filled cache, which holds one state for each row")
    if (starts := _given_starts(options)) is not None:
        return starts.int()
    opens = functional.pad(options["seq_idx"].diff() != 0, (1, 0), value=True).flatten()
    return functional.pad(opens, (0, 1), value=True).nonzero()[:, 0].int()


def last_of_each_row(states: Tensor, starts: Tensor, batch: int, length: int) -> Tensor:
    """The states that a cache keeps, among those of all the documents."""
    ends = torch.arange(1, batch + 1, device=starts.device, dtype=starts.dtype) * length
    return states[torch.searchsorted(starts[:-1], ends) - 1]
