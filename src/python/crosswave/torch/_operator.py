"""How a family's module defines its custom operators. gemm.py is the model.

An operator is one function that allocates its outputs and passes them to `call`. It is its own shape function too:
while PyTorch traces, `call` does nothing.
"""

import inspect
import itertools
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

_ORDINARY_TYPES = (Tensor, torch.nn.Parameter)


class _Thread(threading.local):
    shapes_only = False


_thread = _Thread()


def call(name: str, /, **fields: Any) -> Any:
    """`crosswave.call`, except in a shape function, where it does nothing."""
    return None if _thread.shapes_only else _native.call(name, fields)


def call_on_rows(name: str, fields: dict[str, Any]) -> None:
    """`call`, with all the axes but the last of each contiguous tensor taken as one."""
    if not _thread.shapes_only:
        _native.call_on_rows(name, fields)


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type of matrix products on the tensor's device, if autocast is on there."""
    if not torch._C._is_any_autocast_enabled():
        return None
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if device in ("cpu", "cuda") and torch.is_autocast_enabled(device) else None


def autocast(tensor: MaybeTensor) -> MaybeTensor:
    """The tensor as autocast would hand it to a matrix product."""
    if tensor is None:
        return tensor
    dtype = autocast_type(tensor)
    if dtype is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    return typing.cast(MaybeTensor, tensor.to(dtype))


def empty_like(tensor: MaybeTensor, wanted: bool = True) -> MaybeTensor | None:
    """Room for the gradient of an optional input."""
    return typing.cast(MaybeTensor, torch.empty_like(tensor)) if wanted and tensor is not None else None


def wants_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd records a call on these, which must then keep what its backward pass needs."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


# Each says whether something in PyTorch intercepts calls. They are looked up once, as every call asks them all.
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._is_torch_function_mode_enabled
_transforms = torch._C._are_functorch_transforms_active
_tracing = torch._C._is_tracing
_profiling = torch._C._autograd._profiler_enabled


def _are_ordinary(tensors: Sequence[Any]) -> bool:
    """Whether the dispatcher would only pass these on, but for autograd. Going around it saves tens of microseconds."""
    if _dispatch_modes() or _function_modes() or _transforms() or _tracing() or _profiling():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _ORDINARY_TYPES or tensor.is_meta or tensor.is_neg() or tensor.is_conj()
        ):
            return False
    return forward_ad._current_level < 0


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

        kinds = [str(argument.type) for argument in self.overload._schema.arguments]
        self.arity = len(kinds)
        self.is_tensor = ["Tensor" in kind for kind in kinds]
        self.recording: Callable[..., Any] = self.overload

    def _shapes(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        before, _thread.shapes_only = _thread.shapes_only, True
        try:
            return self.function(*args, **kwargs)
        finally:
            _thread.shapes_only = before

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """All the arguments, by position, are the fast way."""
        if torch.compiler.is_compiling() or len(args) != self.arity or kwargs:
            return self.overload(*args, **kwargs)  # type: ignore[no-any-return]
        tensors: tuple[Any, ...] = tuple(itertools.compress(args, self.is_tensor))
        if not _are_ordinary(tensors):
            return self.overload(*args)  # type: ignore[no-any-return]
        if wants_gradient(*tensors):
            return self.recording(*args)  # type: ignore[no-any-return]
        for index in self.mutated:
            if args[index] is not None:
                torch.autograd.graph.increment_version(args[index])  # type: ignore[arg-type]
        return self.function(*args, **kwargs)

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Callable[..., None]) -> None:
        """As `torch.library.register_autograd`."""
        self.definition.register_autograd(backward, setup_context=setup_context)

        def forward(ctx: Any, *inputs: Any) -> Result:
            output = self.function(*inputs)  # type: ignore[call-arg]
            setup_context(ctx=ctx, inputs=inputs, output=output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self.recording = type(self.overload.name().replace("::", "_"), (torch.autograd.Function,), methods).apply  # type: ignore[attr-defined]

    def register_fake(self, shapes: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Gives a shape function of its own to an operator that reads values, or a result of `call`."""
        self.definition.register_fake(shapes)
        return shapes


def operator(
    name: str, *, mutates: Sequence[str] = ()
) -> Callable[[Callable[Parameters, Result]], Operator[Parameters, Result]]:
    """Makes an annotated function an operator. Its results are new tensors; those in a tuple may be None."""
    return lambda function: Operator(name, function, mutates)
