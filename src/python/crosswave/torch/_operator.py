"""How a family's module defines its custom operators. gemm.py is the model.

An operator is one function that allocates its outputs and passes them to `call`. It is its own shape function too:
while PyTorch traces, `call` does nothing.
"""

import inspect
import threading
import typing
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
MaybeTensor = TypeVar("MaybeTensor", bound=Tensor | None)


class _Thread(threading.local):
    shapes_only = False


_thread = _Thread()


def call(name: str, /, **fields: Any) -> Any:
    """`crosswave.call`, except in a shape function, where it does nothing."""
    return None if _thread.shapes_only else _native.call(name, fields)


def autocast(tensor: MaybeTensor) -> MaybeTensor:
    """The tensor as autocast would hand it to a matrix product."""
    if tensor is None or not torch._C._is_any_autocast_enabled():
        return tensor
    device = tensor.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensor
    if not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return typing.cast(MaybeTensor, tensor.to(torch.get_autocast_dtype(device)))


def empty_like(tensor: MaybeTensor, wanted: bool = True) -> MaybeTensor | None:
    """Room for the gradient of an optional input."""
    return typing.cast(MaybeTensor, torch.empty_like(tensor)) if wanted and tensor is not None else None


def wants_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd records a call on these, which must then keep what its backward pass needs."""
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _needs_dispatcher(arguments: Sequence[Any]) -> bool:
    """Whether anything in PyTorch would act on the call. If not, the dispatcher's microseconds are saved."""
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
        or forward_ad._current_level >= 0
    ):
        return True
    records = torch.is_grad_enabled()
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is torch.nn.Parameter:
            if (records and argument.requires_grad) or argument.is_meta or argument.is_neg() or argument.is_conj():
                return True
        elif kind is list or kind is tuple:
            if argument and isinstance(argument[0], Tensor | None):
                return True
        elif argument is not None and issubclass(kind, Tensor):
            return True
    return False


def _schema(function: Callable[..., Any], mutates: Sequence[str]) -> str:
    """PyTorch infers no `Tensor | None` result, but passes None for a Tensor, as its own backward operators do."""
    hints = typing.get_type_hints(function)
    signature = inspect.signature(function)
    result: Any = None if hints["return"] is type(None) else hints["return"]
    if typing.get_origin(result) is tuple:
        result = tuple[tuple(Tensor if part == Tensor | None else part for part in typing.get_args(result))]  # type: ignore[misc]

    def prototype() -> None: ...

    parameters = [parameter.replace(annotation=hints[name]) for name, parameter in signature.parameters.items()]
    prototype.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
    return str(torch.library.infer_schema(prototype, mutates_args=mutates))


class Operator(Generic[Parameters, Result]):
    """`torch.ops.crosswave.NAME`, which is `overload`. `definition` is its `torch.library.custom_op`."""

    def __init__(self, name: str, function: Callable[Parameters, Result], mutates: Sequence[str]) -> None:
        self.function = function
        self.mutated = [list(inspect.signature(function).parameters).index(parameter) for parameter in mutates]
        schema = _schema(function, mutates)
        self.definition = torch.library.custom_op(f"crosswave::{name}", function, mutates_args=mutates, schema=schema)
        self.definition.register_fake(self._shapes)
        self.overload = getattr(torch.ops.crosswave, name).default

    def _shapes(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        before, _thread.shapes_only = _thread.shapes_only, True
        try:
            return self.function(*args, **kwargs)
        finally:
            _thread.shapes_only = before

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """Positional arguments are the fast way."""
        if torch.compiler.is_compiling() or kwargs or _needs_dispatcher(args):
            return self.overload(*args, **kwargs)  # type: ignore[no-any-return]
        for index in self.mutated:
            if index < len(args) and args[index] is not None:
                torch.autograd.graph.increment_version(args[index])  # type: ignore[arg-type]
        return self.function(*args, **kwargs)

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Callable[..., None]) -> None:
        """As `torch.library.register_autograd`."""
        self.definition.register_autograd(backward, setup_context=setup_context)

    def register_fake(self, shapes: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Gives a shape function of its own to an operator that reads values, or a result of `call`."""
        self.definition.register_fake(shapes)
        return shapes


def operator(
    name: str, *, mutates: Sequence[str] = ()
) -> Callable[[Callable[Parameters, Result]], Operator[Parameters, Result]]:
    """Makes an annotated function an operator. Its results are new tensors; those in a tuple may be None."""
    return lambda function: Operator(name, function, mutates)
