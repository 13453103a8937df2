"""How a quantised model's layers stand in a checkpoint, and the way between the two."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._errors import InvalidArgumentError, UnsupportedError
from ..quant_checkpoint import Layout
from ..quant_linear import QuantizedLinear
from ..quant_rounding import is_float_linear
from ..quant_scaled_linear import ScaledLinear
from ..quant_schemes import gptq_or_awq_format, plain_weights, scheme_and_tensors
from ..quant_stack import CodeStack, HeldCodes

Tensors = dict[str, Tensor]

# What a projection may be called in a checkpoint that stores each expert apart.
ROLES = {"gate_proj": "gate_proj", "up_proj": "up_proj", "down_proj": "down_proj"}
ROLES |= {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}

# The endings of a stacked projection's tensors, and their names in a linear layer.
STACKED = {"_blocks": "blocks", "_scales": "scales", "_scale_inv": "weight_scale_inv", "": "weight"}

# Where a configuration lists the layers that are not quantised. The other methods follow AWQ.
_FLOAT_LAYERS = {
    "awq": "modules_to_not_convert",
    "gptq": "dynamic",
    "compressed-tensors": "ignore",
    "modelopt": "ignore",
}


def group_of(config: Mapping[str, Any], name: str) -> str | None:
    """A layer's key in compressed-tensors' `config_groups`: by its name, else a pattern, else its class."""
    groups = config.get("config_groups") or {}
    if len(groups) < 2:
        return None
    tests: list[Callable[[str], object]] = [
        lambda target: target == name,
        lambda target: target.startswith("re:") and re.match(target[3:], name),
        lambda target: target == "Linear",
    ]
    for test in tests:
        for key, group in groups.items():
            if any(map(test, group["targets"])):
                return str(key)
    raise InvalidArgumentError("it is quantised, but none of the checkpoint's config_groups has it as a target")


def stack_of(each: Sequence[Tensors], config: Mapping[str, Any], group: str | None, name: str) -> CodeStack:
    """From each expert's tensors. `name` is what the checkpoint calls the projection."""
    schemes, tensors = zip(*(scheme_and_tensors(one, config, group) for one in each), strict=True)
    for one in tensors:
        groups = one.pop("weight_g_idx", None)
        if groups is not None and (groups.diff() < 0).any():
            raise UnsupportedError("its experts have act-order, which gives each another order of its inputs")
        if one.keys() != tensors[0].keys():
            raise InvalidArgumentError(f"one expert has {', '.join(tensors[0])}, and another {', '.join(one)}")
    stack = CodeStack({key: torch.stack([one[key] for one in tensors]) for key in tensors[0]}, schemes[0])
    vars(stack)["name_of_each"] = name
    return stack


def _as_written(held: HeldCodes, tensors: Tensors, config: Mapping[str, Any]) -> Tensors:
    if config["quant_method"] not in ("gptq", "awq"):
        return tensors
    layout = Layout(gptq_or_awq_format(config), config["bits"], config["group_size"], held.in_features)
    return layout.stored(plain_weights(tensors, held.scheme))


def _stack_state(path: str, stack: CodeStack, config: Mapping[str, Any]) -> Tensors:
    tensors, name = stack.tensors(), vars(stack).get("name_of_each")
    if name is None:
        return {path + ending: tensors[key] for ending, key in STACKED.items() if key in tensors}
    return {
        f"{path.rpartition('.')[0]}.{expert}.{name}.{key}": tensor
        for expert in range(len(stack.codes().codes))
        for key, tensor in _as_written(stack, {key: x[expert] for key, x in tensors.items()}, config).items()
    }


def state_to_save(model: torch.nn.Module, config: Mapping[str, Any]) -> Tensors:
    """The model's state in the format of `config`. Codes are copied to the host, as the device may have no room."""
    state: Tensors = model.state_dict()
    for path, module in model.named_modules():
        if isinstance(module, QuantizedLinear):
            written = {f"{path}.{key}": tensor for key, tensor in module.named_buffers()}
        elif isinstance(module, ScaledLinear):
            written = {f"{path}.{key}": x for key, x in _as_written(module, module.tensors(), config).items()}
        elif isinstance(module, CodeStack):
            written = _stack_state(path, module, config)
        else:
            continue
        for key in module.state_dict().keys() - {"bias"}:
            del state[f"{path}.{key}"]
        state |= {key: x.to("cpu", memory_format=torch.contiguous_format, copy=True) for key, x in written.items()}
    return state


def with_float_layers(config: Mapping[str, Any], model: torch.nn.Module) -> dict[str, Any]:
    """The configuration, with the list by which other loaders know the layers that are not quantised."""
    names = [name for name, module in model.named_modules() if is_float_linear(module)]
    key = _FLOAT_LAYERS.get(config["quant_method"], _FLOAT_LAYERS["awq"])
    return {**config, key: {f"-:^{re.escape(name)}$": {} for name in names} if key == "dynamic" else names}


def configuration_of_layers(model: torch.nn.Module, known: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The one that describes every quantised layer of the model, if it has any. It may have one already."""
    for name, layer in model.named_modules():
        if not isinstance(layer, QuantizedLinear | ScaledLinear):
            continue
        if layer.activation is not None or layer.source is None:
            raise UnsupportedError(f"no checkpoint's configuration describes {name}: store the model's state_dict()")
        known = known or layer.source
        if _meaning(layer.source) != _meaning(known):
            raise UnsupportedError(f"{name} is quantised differently from the others, and a checkpoint has one format")
    return known


def _meaning(config: Any) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _FLOAT_LAYERS.values()}
