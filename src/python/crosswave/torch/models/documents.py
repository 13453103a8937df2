"""Documents that are packed into a row. Models pass `seq_idx`, `cu_seq_lens_q` or both, and each kernel takes one.

Making one from the other waits for the device, and so does finding them in `position_ids`.
"""

import functools
import inspect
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
# The classes that may hold the layers, and those that would drop the positions before them.
_STACKS = re.compile(r"\w+Model|\w*Mamba2?ForCausalLM")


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


def _starts_of(opens: Tensor) -> Tensor:
    """From whether each token but a row's first opens a document."""
    opens = functional.pad(opens, (1, 0), value=True).flatten()
    return functional.pad(opens, (0, 1), value=True).nonzero()[:, 0].int()


def _from_positions(positions: Tensor, batch: int) -> dict[str, Tensor]:
    """The keywords, if there are several documents. By Transformers' rule, one opens wherever a position jumps."""
    opens = positions.diff() != 1
    if torch.compiler.is_compiling() or (opens.is_cuda and torch.cuda.is_current_stream_capturing()):
        torch._assert_async(
            ~opens.any(), "position_ids pack documents: a graph needs seq_idx and cu_seq_lens_q for that"
        )
        return {}
    if not opens.any():
        return {}
    opens = opens.expand(batch, -1)
    return {"seq_idx": functional.pad(opens, (1, 0)).cumsum(1).int(), "cu_seq_lens_q": _starts_of(opens)}


def _reading_positions(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Attention keeps documents apart by their positions alone, so the recurrent layers must too."""
    names = list(inspect.signature(forward).parameters)[1:]

    def reading(module: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        positions, tokens = given.get("position_ids"), given.get("inputs_embeds")
        tokens = given.get("input_ids") if tokens is None else tokens
        if positions is not None and positions.dim() == 3:  # the text's come before an image's three, if at all
            positions = positions[0] if len(positions) == 4 else None
        holds_layers = hasattr(module, "layers") or hasattr(module, "backbone")  # and no tower for images
        is_unsaid = given.get("attention_mask") is None and not are_packed(kwargs)
        if holds_layers and is_unsaid and tokens is not None and positions is not None and positions.shape[-1] > 1:
            kwargs |= _from_positions(positions, len(tokens))
        return forward(module, *args, **kwargs)

    return functools.wraps(forward)(reading)


def replacements(model: ModuleType) -> list[tuple[Any, str, Any]]:
    found: list[tuple[Any, str, Any]] = []
    for name, kind in vars(model).items():
        if getattr(kind, "__module__", None) != model.__name__ or "forward" not in getattr(kind, "__dict__", ()):
            continue
        forward = _keeping(kind.forward) if _DROPS.fullmatch(name) else kind.forward
        if _STACKS.fullmatch(name) and "kwargs" in inspect.signature(forward).parameters:
            forward = _reading_positions(forward)
        if forward is not kind.forward:
            found.append((kind, "forward", forward))
        if _DROPS.fullmatch(name) and name.endswith("Block"):
            found.append((kind, "__call__", _receiving(kind.__call__)))
    return found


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
    return _starts_of(ids.diff() != 0)


def last_of_each_row(states: Tensor, starts: Tensor, batch: int, length: int) -> Tensor:
    """The states that a cache keeps, among those of all the documents."""
    ends = torch.arange(1, batch + 1, device=starts.device, dtype=starts.dtype) * length
    return states[torch.searchsorted(starts[:-1], ends) - 1]
