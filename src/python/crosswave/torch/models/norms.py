"""The RMS norms of a model's file.

Classes of one name differ between files and releases, so each is recognised by what it computes: its `forward` is run
on a few numbers, with only the attributes that a formula reads, and must give that formula's result.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..norm import general_norm
from .fallback import decline, or_own
from .samples import bare, numbers


class _Norm(NamedTuple):
    weight: Tensor | None
    epsilon: float
    gate: str | None = "before_norm"  # as the C API names it, or None if that has no such activation
    group_size: int | None = None
    kind: str = "rms"


class _Formula(NamedTuple):
    attributes: str
    read: Callable[[Any], _Norm]
    is_gated: bool = False


_ZERO_CENTRED = "rms_zero_centered"
_AFTER_NORM = {"silu": "after_norm", "swish": "after_norm", "sigmoid": "sigmoid_after_norm"}


def _falcon_h1(norm: Any) -> _Norm:
    gate = "after_norm" if norm.norm_before_gate else "before_norm"
    return _Norm(norm.weight, norm.variance_epsilon, gate, len(norm.weight) // norm.n_groups)


_FORMULAS = [
    _Formula("eps", lambda norm: _Norm(None, norm.eps)),
    _Formula("variance_epsilon", lambda norm: _Norm(None, norm.variance_epsilon)),
    _Formula("weight variance_epsilon", lambda norm: _Norm(norm.weight, norm.variance_epsilon)),
    _Formula("weight eps", lambda norm: _Norm(norm.weight, norm.eps, kind=_ZERO_CENTRED)),
    _Formula("weight eps group_size", lambda norm: _Norm(norm.weight, norm.eps, None, norm.group_size, _ZERO_CENTRED)),
    _Formula("weight variance_epsilon", lambda norm: _Norm(norm.weight, norm.variance_epsilon), True),
    _Formula(
        "weight variance_epsilon group_size",
        lambda norm: _Norm(norm.weight, norm.variance_epsilon, "before_norm", norm.group_size),
        True,
    ),
    _Formula(
        "weight variance_epsilon activation",
        lambda norm: _Norm(norm.weight, norm.variance_epsilon, _AFTER_NORM.get(norm.activation)),
        True,
    ),
    _Formula("weight variance_epsilon n_groups norm_before_gate", _falcon_h1, True),
]

_SAMPLES = [
    {"eps": 0.3, "group_size": 4, "n_groups": 2, "activation": "silu", "norm_before_gate": True},
    {"eps": 1.0, "group_size": 2, "n_groups": 4, "activation": "sigmoid", "norm_before_gate": False},
]


def _by_definition(norm: _Norm, x: Tensor, gate: Tensor | None = None) -> Tensor:
    if gate is not None and norm.gate == "before_norm":
        x, gate = x * functional.silu(gate), None
    groups = x.unflatten(-1, (-1, norm.group_size or x.shape[-1]))
    y: Tensor = (groups * (groups.square().mean(-1, keepdim=True) + norm.epsilon).rsqrt()).flatten(-2)
    y = y if norm.weight is None else y * (norm.weight + (norm.kind == _ZERO_CENTRED))
    return y if gate is None else y * (functional.silu(gate) if norm.gate == "after_norm" else gate.sigmoid())


def _result_type(kind: Any, formula: _Formula) -> torch.dtype | None:
    """Of a bf16 input with an f32 weight, if the class computes the formula."""
    inputs = [numbers(2, 3, 8, step=step) for step in (1.7, 2.9)[: 1 + formula.is_gated]]
    for sample in _SAMPLES:
        values = sample | {"weight": numbers(8, step=0.7), "variance_epsilon": sample["eps"]}
        norm = bare(kind, {name: values[name] for name in formula.attributes.split()})
        try:
            found, narrow = kind.forward(norm, *inputs), kind.forward(norm, *(x.bfloat16() for x in inputs))
        except (AttributeError, TypeError, RuntimeError):
            return None
        if not isinstance(found, Tensor) or not torch.allclose(
            found, _by_definition(formula.read(norm), *inputs), 1e-4
        ):
            return None
    return narrow.dtype  # type: ignore[no-any-return]


def _forward(formula: _Formula, promotes: bool, own: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def forward(module: Any, hidden_states: Tensor, gate: Tensor | None = None) -> Tensor:
        norm, dtype = formula.read(module), hidden_states.dtype
        if gate is not None and norm.gate is None:
            decline("norm", f"its gate is {module.activation}")
            return own(module, hidden_states, gate)
        if promotes and norm.weight is not None:
            dtype = torch.promote_types(dtype, norm.weight.dtype)
        options = (norm.epsilon, norm.kind, norm.gate or "after_norm", norm.group_size or 0, dtype)
        return general_norm(hidden_states, norm.weight, gate, *options)

    chosen = or_own("norm", forward, own)
    vars(chosen)["formula"] = formula
    return chosen


def gated_settings(module: Any) -> _Norm | None:
    """What a module computes, if it is a gated norm that has been switched."""
    formula: _Formula | None = getattr(type(module).forward, "formula", None)
    norm = formula.read(module) if formula is not None and formula.is_gated else None
    return norm if norm is not None and norm.gate is not None else None


def replacement(kind: Any) -> Callable[..., Tensor] | str:
    """A `forward` for the class, or why there is none."""
    with torch.autocast("cpu", enabled=False):
        # The gated ones come first, as a class may take its gate or do without.
        for formula in sorted(_FORMULAS, key=lambda formula: not formula.is_gated):
            if (dtype := _result_type(kind, formula)) is not None:
                return _forward(formula, dtype == torch.float32, kind.forward)
    return "it computes none of the norms that the library has"
