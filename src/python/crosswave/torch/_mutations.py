"""Keeps torch.compile from handing an operator the wrong part of a tensor to write.

PyTorch rebuilds such an argument from its base and an offset, which Inductor loses or doubles: when the offset depends
on a dynamic size, when the base has one too, and when the base is a copy of a view that it has optimised away. So a
tensor is written in place only where none of those can happen. Any other is copied, written and copied back.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental import proxy_tensor

from ._derivatives import library

# An operator of ours, since the compiler would remove a clone.
library.define("copy(Tensor tensor) -> Tensor")
library.impl("copy", torch.clone, "CompositeExplicitAutograd")

# Their results are never another tensor's view: an earlier operator's write, or PyTorch's own into a pool.
_OWN_THEIR_MEMORY = (operator.getitem, torch.ops.aten.index_put.default, torch.ops.aten.select_scatter.default)


def _is_safe_in_place(tensor: Tensor | None) -> bool:
    from torch.fx.experimental import symbolic_shapes  # slow to import, and a compiler has done so

    tracing = proxy_tensor.get_proxy_mode()
    if tracing is None or not isinstance(tensor, FunctionalTensor):
        return True
    base: Any = tensor._inference_mode_base if torch.is_inference_mode_enabled() else tensor._base
    base = tensor if base is None else base
    slot = proxy_tensor.get_proxy_slot(base.from_functional(), tracing.tracer, None)
    return (
        (slot is None or slot.proxy.node.op == "placeholder" or slot.proxy.node.target in _OWN_THEIR_MEMORY)
        and symbolic_shapes.statically_known_true(base.storage_offset() == 0)
        and symbolic_shapes.is_concrete_int(tensor.storage_offset())
    )


def guard_mutations(overload: Callable[..., Any], mutated: Sequence[int]) -> None:
    def functionalize(mode: Any, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        copied = [place for place in mutated if place < len(args) and not _is_safe_in_place(args[place])]
        with mode:
            safe = [torch.ops.crosswave.copy(x) if place in copied else x for place, x in enumerate(args)]
        result = mode.__torch_dispatch__(function, types, tuple(safe), kwargs)
        with mode:
            for place in copied:
                args[place].copy_(safe[place])
        return result

    torch.library.register_torch_dispatch(overload, FunctionalTensorMode, functionalize, lib=library)  # type: ignore[arg-type]
