"""The gated feed-forward layers of a model's file, whose activation and product become one kernel.

As with the norms, a class is recognised by what it computes, given only the attributes that a formula reads.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._mamba_mixer import has_hooks
from ..activation import gated_activation
from ..gemm import Activation
from .fallback import obstacle
from .samples import bare, numbers

_ACTIVATIONS: dict[str, Activation] = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLU": "relu",
    "ReLUSquaredActivation": "squared_relu",
}


def activation_of(module: Any) -> Activation | None:
    """The kernels' name for one of Transformers' activations, if they have it."""
    return _ACTIVATIONS.get(type(module).__name__)


class _Formula(NamedTuple):
    """The names of a layer's parts."""

    inputs: tuple[str, ...]  # the gate's projection and the other, or one that makes both
    output: str
    activation: str | None  # None is SiLU


_FORMULAS = [
    _Formula(("gate_proj", "up_proj"), "down_proj", "act_fn"),
    _Formula(("gate_up_proj",), "down_proj", "activation_fn"),
    _Formula(("input_linear",), "output_linear", "activation"),
    _Formula(("w1", "w3"), "w2", None),
]


def _computes(kind: Any, formula: _Formula) -> bool:
    x, weights = numbers(2, 3, 8, step=1.7) * 9, numbers(3, 8, 8, step=0.7)  # large enough to show a clamp
    firsts = weights[:2] if len(formula.inputs) == 2 else weights[None, :2].flatten(1, 2)
    names = (*formula.inputs, formula.output)
    parts: dict[str, Any] = {
        name: functools.partial(functional.linear, weight=weight)
        for name, weight in zip(names, (*firsts, weights[2]), strict=True)
    }
    activation: Callable[[Tensor], Tensor] = functional.silu if formula.activation is None else functional.softplus
    if formula.activation is not None:
        parts[formula.activation] = activation
    try:
        found = kind.forward(bare(kind, parts), x)
    except (AttributeError, TypeError, RuntimeError):
        return False
    expected = (activation(x @ weights[0].T) * (x @ weights[1].T)) @ weights[2].T
    return isinstance(found, Tensor) and bool((found - expected).norm() <= 1e-5 * expected.norm())


def _forward(formula: _Formula, own: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(own)
    def forward(layer: Any, *args: Any, **kwargs: Any) -> Tensor:
        function = formula.activation and getattr(layer, formula.activation)
        activation = "silu" if function is None else activation_of(function)
        # A compiler fuses the two steps itself.
        is_plain = len(args) == 1 and not kwargs and not torch.compiler.is_compiling()
        if not is_plain or activation is None or (function and has_hooks(function)) or obstacle(args[0]):
            return own(layer, *args, **kwargs)
        gate, *up = (getattr(layer, name)(args[0]) for name in formula.inputs)
        return getattr(layer, formula.output)(gated_activation(gate, up[0] if up else None, activation))  # type: ignore[no-any-return]

    return forward


def replacement(kind: Any) -> Callable[..., Tensor] | None:
    """A `forward` for the class, if it is a plain gate between its projections."""
    with torch.autocast("cpu", enabled=False):
        for formula in _FORMULAS:
            if _computes(kind, formula):
                return _forward(formula, kind.forward)
    return None
