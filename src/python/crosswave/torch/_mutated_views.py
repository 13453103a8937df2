"""Keeps torch.compile from writing to the wrong part of a tensor.

When an operator writes to a view, PyTorch rebuilds the view from its base by an offset. Inductor takes an offset that
depends on a dynamic size to be 0, and the base's own offset is counted twice. Such a view is therefore copied, written
and copied back, which the compiler gets right. Every other tensor is still written in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode

from ._derivatives import library


def _is_rebuilt_wrongly(tensor: Tensor | None) -> bool:
    if tensor is None:
        return False
    base = getattr(tensor, "_inference_mode_base", None) if torch.is_inference_mode_enabled() else tensor._base
    if base is None:
        return False
    from torch.fx.experimental import symbolic_shapes  # slow to import, and a compiler has done so

    return not (
        symbolic_shapes.is_concrete_int(tensor.storage_offset())
        and symbolic_shapes.statically_known_true(base.storage_offset() == 0)
    )


def guard_mutated_views(overload: Callable[..., Any], mutated: Sequence[int]) -> None:
    def functionalize(mode: Any, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        views = [place for place in mutated if place < len(args) and _is_rebuilt_wrongly(args[place])]
        with mode:
            safe = [argument.clone() if place in views else argument for place, argument in enumerate(args)]
        result = mode.__torch_dispatch__(function, types, tuple(safe), kwargs)
        with mode:
            for place in views:
                args[place].copy_(safe[place])
        return result

    torch.library.register_torch_dispatch(overload, FunctionalTensorMode, functionalize, lib=library)  # type: ignore[arg-type]
