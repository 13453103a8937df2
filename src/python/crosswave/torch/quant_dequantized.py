"""Lets code that was written for `torch.nn.Linear` use a quantised layer: its `weight`, and gradients through it."""
# mypy: allow-untyped-calls

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._errors import UnsupportedError
from ._derivatives import requires_gradient
from .quant_views import written_by


def _refuse_write() -> NoReturn:
    raise UnsupportedError(
        "a quantised layer's weight cannot be written, as by merging an adapter or initialising: "
        "change the float layer, and quantise it again"
    )


class _Weight(Tensor):
    """Read-only, and spelt out only when its values are read: T5 asks for its type in each call."""

    values: Callable[[], Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["_Weight"], values: Callable[[], Tensor], sizes: Sequence[int], **kind: Any) -> "_Weight":
        with torch.inference_mode(False):
            weight = Tensor._make_wrapper_subclass(cls, sizes, **kind)
        torch._C._set_throw_on_mutable_data_ptr(weight)  # for C++ that goes around the dispatcher
        weight.values = values
        return weight

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if any(isinstance(tensor, cls) for tensor in written_by(operator, args, kwargs or {})):
            _refuse_write()
        plain_args, plain_kwargs = pytree.tree_map_only(cls, lambda weight: weight.values(), (args, kwargs or {}))
        result = operator(*plain_args, **plain_kwargs)
        return pytree.tree_map_only(Tensor, cls._holding, result) if operator.is_view else result

    @classmethod
    def _holding(cls, view: Tensor) -> "_Weight":
        layout = {"strides": view.stride(), "storage_offset": view.storage_offset()}
        return cls(lambda: view, view.shape, dtype=view.dtype, device=view.device, **layout)

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        _refuse_write()

    def numpy(self, *, force: bool = False) -> Any:
        return self.clone().numpy(force=force)

    def tolist(self) -> Any:
        return self.clone().tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.clone())


class DequantizedLinear(torch.nn.Linear):
    """What the quantised layers share. It is a `torch.nn.Linear`, since PEFT adapts no other."""

    dtype: torch.dtype
    bias: torch.nn.Parameter | None  # type: ignore[assignment]

    def __init__(self) -> None:
        torch.nn.Module.__init__(self)

    def dequantize(self) -> Tensor:
        """The weights that the layer multiplies by, as a new tensor [out_features, in_features]."""
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        if torch.compiler.is_compiling():  # which drops the work if nothing reads it
            return self.dequantize()
        sizes, device = (self.out_features, self.in_features), next(self.buffers()).device
        return _Weight(lambda: self.dequantize().contiguous(), sizes, dtype=self.dtype, device=device)


class _Surrogate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        ctx.compute = compute
        ctx.save_for_backward(*inputs)
        return compute(False, *inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        inputs = [
            x.detach().requires_grad_() if wants else x for x, wants in zip(ctx.saved_tensors, wanted, strict=True)
        ]
        with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
            result = ctx.compute(True, *inputs)
        found = iter(torch.autograd.grad(result, list(itertools.compress(inputs, wanted)), gradient))
        return None, *(next(found) if wants else None for wants in wanted)


def straight_through(compute: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
    """`compute(False, *inputs)`, on codes, with the gradients of `compute(True, *inputs)`, on their values."""
    return _Surrogate.apply(compute, *inputs) if requires_gradient(inputs) else compute(False, *inputs)
