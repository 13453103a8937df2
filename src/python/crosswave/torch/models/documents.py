"""Documents that are packed into a row. Models pass `seq_idx`, `cu_seq_lens_q` or both, and each kernel takes one.

Making one from the other waits for the device.
"""

import functools
import re
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._errors import InvalidArgumentError, UnsupportedError

_KEYWORDS = ("seq_idx", "cu_seq_lens_q")
# In one release or another, these classes drop a keyword on its way to the kernels.
_DROPS = re.compile(r"\w*Mamba2?(ForCausalLM|Model|Block|DecoderLayer)|Lfm2\w*DecoderLayer")


class _Running(threading.local):
    keywords: Mapping[str, Tensor] | None = None  # of the innermost of those classes that was given any


_running = _Running()


def _keeping(forward: Callable[..., Any]) -> Callable[..., Any]:
    def keeping(module: Any, *args: Any, **kwargs: Any) -> Any:
        given = {key: kwargs[key] for key in _KEYWORDS if kwargs.get(key) is not None}
        if not given:
            return forward(module, *args, **kwargs)
        before, _running.keywords = _running.keywords, given
        try:
            return forward(module, *args, **kwargs)
        finally:
            _running.keywords = before

    return functools.wraps(forward)(keeping)


def _receiving(call: Callable[..., Any]) -> Callable[..., Any]:
    """A block takes them as arguments, which gradient checkpointing keeps for its second run."""
    return lambda block, *args, **kwargs: call(block, *args, **{**kwargs, **(_running.keywords or {})})


def replacements(model: ModuleType) -> list[tuple[Any, str, Any]]:
    kinds = {name: kind for name, kind in vars(model).items() if _DROPS.fullmatch(name)}
    blocks = [(kind, "__call__", _receiving(kind.__call__)) for name, kind in kinds.items() if name.endswith("Block")]
    return blocks + [(kind, "forward", _keeping(kind.forward)) for kind in kinds.values()]


def _given(options: Mapping[str, Any]) -> tuple[Tensor | None, Tensor | None]:
    """The ids and the starts."""
    options = _running.keywords or options
    starts = options.get("cu_seqlens")
    return options.get("seq_idx"), options.get("cu_seq_lens_q") if starts is None else starts


def are_packed(options: Mapping[str, Any]) -> bool:
    return any(given is not None for given in _given(options))


def ids_from(starts: Tensor, batch: int, length: int) -> Tensor:
    places = torch.arange(batch * length, device=starts.device, dtype=starts.dtype)
    return torch.bucketize(places, starts[1:], right=True, out_int32=True).view(batch, length)


def document_ids(options: Mapping[str, Any], batch: int, length: int) -> Tensor | None:
    """[batch, length]. A convolution's row may begin with its cache, which belongs to the first document."""
    ids, starts = _given(options)
    if ids is not None:
        cached = length - ids.shape[1]
        return (torch.cat([ids[:, :1].expand(-1, cached), ids], 1) if cached > 0 else ids).int()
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
    ids, starts = _given(options)
    if initial_state is not None and are_packed(options):
        raise UnsupportedError("packed documents follow a filled cache, which holds one state for each row")
    if ids is None or starts is not None:
        return None if starts is None else starts.int()
    opens = functional.pad(ids.diff() != 0, (1, 0), value=True).flatten()
    return functional.pad(opens, (0, 1), value=True).nonzero()[:, 0].int()


def last_of_each_row(states: Tensor, starts: Tensor, batch: int, length: int) -> Tensor:
    """The states that a cache keeps, among those of all the documents."""
    ends = torch.arange(1, batch + 1, device=starts.device, dtype=starts.dtype) * length
    return states[torch.searchsorted(starts[:-1], ends) - 1]
