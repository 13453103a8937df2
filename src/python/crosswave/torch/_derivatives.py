"""An operator's place in autograd: reverse mode, forward mode, and the refusal of each where it has no formula.

`torch.library.custom_op` would drop a tangent without a word, and cannot serve torch.func. The nodes here record one
level of differentiation each, as PyTorch's own kernels do, so that its transforms can be stacked above and below them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .._errors import UnsupportedError

library = torch.library.Library("crosswave", "FRAGMENT")


def requires_gradient(tensors: Iterable[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def no_gradient_error(name: str) -> UnsupportedError:
    if name.endswith("_backward"):
        return UnsupportedError(f"{name.removesuffix('_backward')} has no second derivative")
    return UnsupportedError(f"{name} is for inference, and has no gradient: detach its inputs, or use torch.no_grad()")


def _refuse(gradient: Tensor, sizes: Sequence[int], dtype: torch.dtype, name: str) -> Tensor:
    raise no_gradient_error(name)


def _room_for_gradient(gradient: Tensor, sizes: Sequence[int], dtype: torch.dtype, name: str) -> Tensor:
    return gradient.new_empty(sizes, dtype=dtype)


# Inputs may require a gradient, as a model's parameters do: only a backward pass that runs may fail. So the failure is
# an operator, since a compiler traces the backward pass whether or not it will run.
library.define("no_gradient(Tensor gradient, SymInt[] sizes, ScalarType dtype, str name) -> Tensor")
library.impl("no_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("crosswave::no_gradient", _room_for_gradient, lib=library)
torch.library.register_vmap("crosswave::no_gradient", lambda info, axes, *args: _refuse(*args), lib=library)


def _node(name: str, **methods: Callable[..., Any]) -> Callable[..., Any]:
    members = {role: staticmethod(method) for role, method in methods.items()}
    return type(f"crosswave_{name}", (_SingleLevelFunction,), members).apply  # type: ignore[attr-defined, no-any-return]


def _without_autocast(backward: Callable[..., Any], ctx: Any, *gradients: Tensor | None) -> Any:
    with torch._C._DisableAutocast():  # the types are the forward pass's, whatever holds now
        return backward(ctx, *gradients)


def direct_node(name: str, forward: Callable[..., Tensor], backward: Callable[..., Any]) -> Callable[..., Tensor]:
    """Records a call that has skipped its operator: a node's cost grows with its arguments and results."""
    return _node(name, forward=forward, backward=partial(_without_autocast, backward))


class Derivatives:
    """`run` computes, `overload` goes through the dispatcher, and `mutated` are the places of what they write."""

    def __init__(
        self, name: str, run: Callable[..., Any], overload: Callable[..., Any], mutated: Sequence[int]
    ) -> None:
        self.name, self.run, self.overload, self.mutated = name, run, overload, mutated
        self.setup_context: Callable[..., None] = self._save_kinds
        self.backward: Callable[..., Any] = self._refuse_gradients
        self.tangent: Callable[..., Any] | None = None

        rules: dict[str, Any] = {"backward": self._backward, "jvp": self._jvp}
        self._direct = _node(name, forward=self._run_and_save, **rules)
        self._recorded = _node(name, forward=self._redispatch_and_save, **rules)
        # A call that records nothing takes a node too, as only a node sees whether there is a tangent.
        self._unrecorded = [_node(name, forward=partial(self._redispatch, mode), **rules) for mode in (False, True)]
        self._overwritten = _node(name, forward=self._mark_written, backward=self._refuse_gradients, jvp=self._jvp)

    def record(self, args: tuple[Any, ...]) -> Any:
        """A call that goes around the dispatcher."""
        self._record_writes(args)
        return self._direct(*args)

    def dispatch(self, args: tuple[Any, ...], records: bool) -> Any:
        """The dispatcher's autograd kernel."""
        with enable_single_level_autograd_function():
            if not records:
                return self._unrecorded[torch.is_grad_enabled()](*args)
            self._record_writes(args)
            return self._recorded(*args)

    def _record_writes(self, args: tuple[Any, ...]) -> None:
        """What is written in place depends on the inputs too, and no gradient may stop there in silence."""
        for place in self.mutated:
            if args[place] is not None and (args[place].is_floating_point() or args[place].is_complex()):
                self._overwritten(args[place], *args[:place], *args[place + 1 :])

    def _mark_written(self, ctx: Any, written: Tensor, *others: Any) -> Tensor:
        self._save_kinds(ctx, (written, *others), written)
        ctx.mark_dirty(written)
        return written

    def _run_and_save(self, ctx: Any, *args: Any) -> Any:
        output = self.run(*args)
        self.setup_context(ctx=ctx, inputs=args, output=output)
        return output

    def _redispatch(self, grad_mode: bool, ctx: Any, *args: Any) -> Any:
        if self.tangent is not None:
            ctx.save_for_forward(*(x if isinstance(x, Tensor) else None for x in args))
            ctx.other_arguments = [None if isinstance(x, Tensor) else x for x in args]
        # A node turns both modes off, but the transforms below this one still need them.
        nested = torch._C._are_functorch_transforms_active()
        with (
            torch.set_grad_enabled(nested and grad_mode),
            forward_ad._set_fwd_grad_enabled(nested),
            torch._C._AutoDispatchBelowAutograd(),
        ):
            return self.overload(*args)

    def _redispatch_and_save(self, ctx: Any, *args: Any) -> Any:
        output = self._redispatch(True, ctx, *args)
        self.setup_context(ctx=ctx, inputs=args, output=output)
        return output

    def _backward(self, ctx: Any, *gradients: Tensor | None) -> Any:
        return _without_autocast(self.backward, ctx, *gradients)

    def _jvp(self, ctx: Any, *tangents: Tensor | None) -> Any:
        if self.tangent is None:
            raise UnsupportedError(f"{self.name} has no forward-mode derivative (jvp, jacfwd): use reverse mode")
        with forward_ad._set_fwd_grad_enabled(True):  # for the levels below this one
            args = [
                other if saved is None else forward_ad.unpack_dual(saved, level=0).primal
                for saved, other in zip(ctx.saved_tensors, ctx.other_arguments, strict=True)
            ]
            return self.tangent(args, tangents)

    def _save_kinds(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.kinds = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]

    def _refuse_gradients(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        given = [gradient for gradient in gradients if gradient is not None]
        return tuple(
            torch.ops.crosswave.no_gradient(given[0], kind[0], kind[1], self.name) if wanted and given else None
            for kind, wanted in zip(ctx.kinds, ctx.needs_input_grad, strict=True)
        )
