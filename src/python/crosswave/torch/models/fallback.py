"""A call that the library cannot take runs the model's own code, and the user is told."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._operator import DEVICE_TYPE

# For the report: what ran on PyTorch, and why.
declined: set[tuple[str, str]] = set()


def obstacle(x: Tensor) -> str | None:
    if x.device.type != DEVICE_TYPE:
        return f"its tensors are on {x.device.type}, and this build runs on {DEVICE_TYPE}"
    if x.dtype == torch.float64:
        return "its tensors are float64"
    return "its tensors are distributed" if hasattr(x, "device_mesh") else None


def decline(part: str, reason: str) -> None:
    if not torch.compiler.is_compiling() and (part, reason) not in declined:
        declined.add((part, reason))
        warnings.warn(f"Crosswave leaves the {part} to Transformers: {reason}", stacklevel=2)


def or_own(part: str, ours: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    """Chooses by the first tensor among a call's arguments."""

    def chosen(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                if (reason := obstacle(value)) is None:
                    break
                decline(part, reason)
                return own(*args, **kwargs)
        return ours(*args, **kwargs)

    return functools.wraps(ours)(chosen)
