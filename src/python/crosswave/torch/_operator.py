"""How a family's module defines its custom operators. gemm.py is the model.

An operator is one function that allocates its outputs and passes them to `call`. It is its own shape function too:
while PyTorch traces, `call` does nothing. Whatever PyTorch can do with an operator is right or refused, by the rules
here and in _derivatives.py.
"""

import inspect
import itertools
import threading
import typing
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

from .. import _native
from .._errors import InvalidArgumentError, UnsupportedError
from ._derivatives import Derivatives, library, requires_gradient
from ._mutations import guard_mutations

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
MaybeTensor = TypeVar("MaybeTensor", bound=Tensor | None)

DEVICE_TYPE = "cpu" if _native.backend() == "emu" else "cuda"  # where this build takes its tensors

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


def counter_for(bad_index: str) -> Literal[False] | None:
    """The `bad_count` of a call, for a function's `bad_index`."""
    if bad_index not in ("error", "skip"):
        raise InvalidArgumentError(f"bad_index is {bad_index!r}: it must be 'error' or 'skip'")
    return None if bad_index == "error" else False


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


def refuse_meta_beside_real(name: str, arguments: dict[str, Any]) -> None:
    """One meta tensor sends a call to its shape function, whose result would be real and never written."""
    devices = {key: x.device for key, x in arguments.items() if isinstance(x, Tensor)}
    if len({device.type == "meta" for device in devices.values()}) > 1:
        places = ", ".join(f"{key} is on {device}" for key, device in devices.items())
        raise InvalidArgumentError(f"{name}: {places}. A meta tensor has no values: load or move it first")


def _wraps_gradient(tensor: Tensor | None) -> bool:
    """A tensor of torch.func does not show whether those inside it require a gradient. A compiler cannot look."""
    if tensor is None or torch.compiler.is_compiling():
        return tensor is not None
    while not tensor.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.requires_grad


def wants_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd may record a call on these, which must then keep what its backward pass needs."""
    if requires_gradient(tensors):
        return True
    return torch.is_grad_enabled() and _transforms() and any(_wraps_gradient(tensor) for tensor in tensors)


# Each says whether something in PyTorch intercepts calls. They are looked up once, as every call asks them all.
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._is_torch_function_mode_enabled
_transforms = torch._C._are_functorch_transforms_active
_tracing = torch._C._is_tracing
_profiling = torch._C._autograd._profiler_enabled
_has_storage = torch._C._has_storage
_autocasting = torch._C._is_any_autocast_enabled
_compiling = torch.compiler.is_compiling


def are_ordinary(tensors: Sequence[Any]) -> bool:
    """Whether the dispatcher would only pass these on, but for autograd. Going around it saves tens of microseconds."""
    if _dispatch_modes() or _function_modes() or _transforms() or _tracing() or _profiling():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _ORDINARY_TYPES
            or tensor.is_meta
            or tensor.is_neg()
            or tensor.is_conj()
            or not _has_storage(tensor)  # as when torch.func.vjp saved it
        ):
            return False
    return forward_ad._current_level < 0


def are_direct(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a function may skip its operator, and the views and casts that lead up to it."""
    return not (_compiling() or _autocasting()) and are_ordinary(tensors)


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


def _is_number(kind: str) -> bool:
    return kind.removeprefix("Optional[").removesuffix("]") in ("float", "number")


class Operator(Generic[Parameters, Result]):
    """`torch.ops.crosswave.NAME`, which is `overload`."""

    def __init__(self, name: str, function: Callable[Parameters, Result], mutates: Sequence[str]) -> None:
        self.name, self.function = name, function
        library.define(name + _schema(function, mutates), tags=[torch.Tag.pt2_compliant_tag])
        self.overload = getattr(torch.ops.crosswave, name).default

        arguments = self.overload._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.defaults = tuple(parameter.default for parameter in inspect.signature(function).parameters.values())
        self.is_tensor = ["Tensor" in str(argument.type) for argument in arguments]
        self.numbers = [place for place, argument in enumerate(arguments) if _is_number(str(argument.type))]
        self.mutated = [self.names.index(parameter) for parameter in mutates]
        self.shapes: Callable[..., Result] = self._without_calls
        self.batched: Callable[..., Any] | None = None
        self.derivatives = Derivatives(name, self._run, self.overload, self.mutated)

        library.impl(name, _disable_dynamo(partial(self._run)), "CompositeExplicitAutograd")
        library.impl(name, self._differentiate, "Autograd")
        torch.library.register_fake(self.overload, self._checked_shapes, lib=library)
        torch.library.register_vmap(self.overload, self._map, lib=library)
        if self.mutated:
            guard_mutations(self.overload, self.mutated)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """The arguments by position are the fast way."""
        given: tuple[Any, ...] = args
        if kwargs or len(args) != len(self.names):
            given = self._by_position(args, kwargs)
        for place in self.numbers:
            if isinstance(given[place], Tensor) and given[place].requires_grad and torch.is_grad_enabled():
                raise UnsupportedError(f"{self.name} takes {self.names[place]} as a number, which gets no gradient")
        if torch.compiler.is_compiling():
            return self.overload(*given)  # type: ignore[no-any-return]
        tensors = tuple(itertools.compress(given, self.is_tensor))
        if not are_ordinary(tensors):
            return self.overload(*given)  # type: ignore[no-any-return]
        if requires_gradient(tensors):
            return self.derivatives.record(given)  # type: ignore[no-any-return]
        return self._run(*given)

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        rest = dict(zip(self.names[len(args) :], self.defaults[len(args) :], strict=True))
        given = (*args, *{**rest, **kwargs}.values())
        if len(given) != len(self.names) or any(value is inspect.Parameter.empty for value in given):
            raise TypeError(f"{self.name} takes {', '.join(self.names)}")
        return given

    def _run(self, *args: Any) -> Result:
        for place in self.mutated:
            if place < len(args) and args[place] is not None:
                torch.autograd.graph.increment_version(args[place])
        return self.function(*args)  # type: ignore[call-arg]

    def _differentiate(self, *args: Any) -> Any:
        given = self._by_position(args, {})  # the dispatcher drops what equals its default
        return self.derivatives.dispatch(given, requires_gradient(itertools.compress(given, self.is_tensor)))

    def _without_calls(self, *args: Any) -> Result:
        before, _thread.shapes_only = _thread.shapes_only, True
        try:
            return self.function(*args)  # type: ignore[call-arg]
        finally:
            _thread.shapes_only = before

    def _checked_shapes(self, *args: Any) -> Result:
        refuse_meta_beside_real(self.name, dict(zip(self.names, args, strict=False)))
        return self.shapes(*args)

    def _map(self, info: Any, axes: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        """torch.vmap: by the operator's own rule where that applies, and else a call for each sample."""
        axes = [axis if isinstance(axis, int) else None for axis in axes]
        args = tuple(x if axis is None else x.movedim(axis, 0) for x, axis in zip(args, axes, strict=True))
        mapped = [axis is not None for axis in axes]
        if self.batched is not None and (result := self.batched(mapped, *args)) is not None:
            return result, 0
        for place in self.mutated:
            is_counter = self.names[place] == "bad_count"  # the samples add to it in any order
            if place < len(args) and args[place] is not None and not mapped[place] and not is_counter:
                raise UnsupportedError(f"{self.name} writes {self.names[place]}, so vmap must map over that too")
        if info.batch_size == 0:
            raise UnsupportedError(f"{self.name} cannot be mapped over an axis of size 0")

        columns = [x if is_mapped else [x] * info.batch_size for x, is_mapped in zip(args, mapped, strict=True)]
        samples = [self.overload(*(column[i] for column in columns)) for i in range(info.batch_size)]
        if not isinstance(samples[0], tuple):
            return (None, None) if samples[0] is None else (torch.stack(samples), 0)
        parts = tuple(None if part[0] is None else torch.stack(part) for part in zip(*samples, strict=True))
        return parts, tuple(None if part is None else 0 for part in parts)

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Callable[..., None]) -> None:
        """As `torch.library.register_autograd`. Without it, a backward pass that reaches the operator is refused."""
        self.derivatives.backward, self.derivatives.setup_context = backward, setup_context

    def register_tangent(self, tangent: Callable[..., Any]) -> None:
        """Forward mode: the result's tangent, from the arguments and their tangents. Without it, that is refused."""
        self.derivatives.tangent = tangent

    def register_batched(self, batched: Callable[..., Tensor | None]) -> None:
        """vmap in one call: given which arguments have a new first axis, and the arguments. None declines."""
        self.batched = batched

    def register_fake(self, shapes: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Gives a shape function of its own to an operator that reads values, or a result of `call`."""
        self.shapes = shapes
        return shapes


def operator(
    name: str, *, mutates: Sequence[str] = ()
) -> Callable[[Callable[Parameters, Result]], Operator[Parameters, Result]]:
    """Makes an annotated function an operator. Its results are new tensors; those in a tuple may be None."""
    return lambda function: Operator(name, function, mutates)
