"""Operators that have no gradient.

Their inputs may still require one, as a model's parameters do: only a backward pass that reaches them fails. The
failure is an operator itself, because a compiler traces the backward pass whether or not it will run.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedError
from ._operator import Operator, Parameters, Result, operator


def no_gradient_error(name: str) -> UnsupportedError:
    return UnsupportedError(f"{name} is for inference, and has no gradient: detach its inputs, or use torch.no_grad()")


@operator("no_gradient")
def _no_gradient(gradient: Tensor, sizes: Sequence[int], dtype: torch.dtype, name: str) -> Tensor:
    raise no_gradient_error(name)


@_no_gradient.register_fake
def _(gradient: Tensor, sizes: Sequence[int], dtype: torch.dtype, name: str) -> Tensor:
    return gradient.new_empty(sizes, dtype=dtype)


def inference_only(forward: Operator[Parameters, Result]) -> Operator[Parameters, Result]:
    """Goes above `@operator`."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.kinds = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]

    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        given = [gradient for gradient in gradients if gradient is not None]
        return tuple(
            _no_gradient(given[0], kind[0], kind[1], forward.overload.name()) if wanted and given else None
            for kind, wanted in zip(ctx.kinds, ctx.needs_input_grad, strict=True)
        )

    forward.register_autograd(backward, setup_context=save)
    return forward
