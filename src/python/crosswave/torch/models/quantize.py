"""Quantises a float model's linear layers and experts, in place."""

import collections
import fnmatch
import importlib
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..._errors import InvalidArgumentError, UnsupportedError
from .._mamba_mixer import has_hooks
from ..activation import halves
from ..quant_dequantized import DequantizedLinear
from ..quant_linear import QuantizedLinear
from ..quant_rounding import Format, check_weight, configuration, is_float_linear, linear_weight, rounded
from . import experts, stored, switch

Model = TypeVar("Model", bound=torch.nn.Module)

# A router's rounding changes which experts run, and these others are few weights on which much depends.
_SENSITIVE = ("gate", "router", "shared_expert_gate", "dt_proj", "in_proj_a", "in_proj_b", "in_proj_ba")
_LEAST = 32  # of a layer's outputs, and what its inputs are a multiple of


def _matrices(module: Any) -> dict[str, Tensor]:
    if is_float_linear(module):
        return {"weight": linear_weight(module)}
    if not experts.are_experts(module):
        return {}
    first, down = (experts.float_weights(module, name) for name in (experts.first_projection(module), "down_proj"))
    parts = (
        dict(zip(("gate_proj", "up_proj"), halves(first, -2, not module.is_concatenated), strict=True))
        if module.has_gate
        else {"up_proj": first}
    )
    return parts | {"down_proj": down}


def _chosen(model: Any, skip: list[str]) -> list[str]:
    modules = dict(model.named_modules())
    for pattern in skip:
        if not any(_matches(name, pattern) for name in modules):
            raise InvalidArgumentError(f"skip has {pattern!r}, which names no module of the model")
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    uses = collections.Counter(id(x) for _, x in model.named_parameters(remove_duplicate=False))

    def is_wanted(name: str, module: Any) -> bool:
        if not name or module is head or any(part in _SENSITIVE for part in name.split(".")):
            return False
        if any(_matches(name, pattern) for pattern in skip) or any(uses[id(x)] > 1 for x in module.parameters(False)):
            return False
        matrices = _matrices(module).values()
        return bool(matrices) and all(x.shape[-1] % _LEAST == 0 and x.shape[-2] >= _LEAST for x in matrices)

    return [name for name, module in modules.items() if is_wanted(name, module)]


def _matches(name: str, pattern: str) -> bool:
    """Whole parts of the name, so that a module's pattern covers all that is in it."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _check(model: Any, names: list[str]) -> None:
    """Before any layer changes."""
    for name in names:
        module = model.get_submodule(name)
        if has_hooks(module) and not hasattr(module, "_hf_hook"):  # Accelerate's only move inputs, as its parent's do
            raise UnsupportedError(f"{name} has hooks, which a new layer would lose: add them afterwards, or skip it")
        for part, weight in _matrices(module).items():
            check_weight(f"{name}.{part}", weight)
    if any(x.dtype == torch.float32 for name in names for x in _matrices(model.get_submodule(name)).values()):
        warnings.warn("layers with float32 inputs run on untuned kernels: load the model in bfloat16", stacklevel=3)


def quantize_model(
    model: Model,
    format: Format = "int4",
    *,
    group_size: int | None = None,
    skip: Iterable[str] = (),
    progress: bool = True,
) -> Model:
    """Rounds the weights of the linear layers and experts to `format`, a layer at a time, and returns the model.

    The output layer, routers, shared weights, small layers and the modules that `skip` names stay as they are.
    `save_pretrained` then writes a checkpoint in the format's usual layout.
    """
    whole: Any = model
    if getattr(whole, "is_quantized", False) or any(
        isinstance(module, DequantizedLinear) for module in model.modules()
    ):
        raise InvalidArgumentError("the model is quantised already")
    names = _chosen(model, [skip] if isinstance(skip, str) else list(skip))
    widths = [x.shape[-1] for name in names for x in _matrices(model.get_submodule(name)).values()]
    config = configuration(format, group_size, widths)
    if not names:
        raise InvalidArgumentError(f"the model has no layer to quantise: one needs inputs in multiples of {_LEAST}")
    _check(model, names)
    loading = None
    if hasattr(model, "save_pretrained"):
        if switch.release() < (5, 17):
            raise UnsupportedError("quantize_model needs Transformers 5.17 or later, to save and load the model")
        loading = importlib.import_module(".loading", __package__)
    called = loading.expert_names(model) if loading else {}

    bar = (
        importlib.import_module("tqdm.auto").tqdm(names, f"Quantising to {format}", unit="layer") if progress else names
    )
    for name in bar:
        module = model.get_submodule(name)
        if not experts.are_experts(module):
            model.set_submodule(name, QuantizedLinear.from_float(module, format, group_size=config.get("group_size")))
            continue
        stacks = {
            part: stored.stack_of([rounded(x, format, config) for x in weights], config, None, called.get(part, part))
            for part, weights in _matrices(module).items()
        }
        experts.hold_codes(module, stacks)
    if loading:
        loading.describe(model, config)
    return model
