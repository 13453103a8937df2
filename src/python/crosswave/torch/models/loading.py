"""Makes `from_pretrained` load a quantised checkpoint onto our layers, and `save_pretrained` write it again.

Transformers loads the float tensors. The quantised ones are read here, as they are stored, since it would cast them.
"""

import collections
import contextlib
import copy
import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from safetensors import safe_open
from torch import Tensor
from transformers import modeling_utils
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from ..._errors import Error, InvalidArgumentError, UnsupportedError
from ..quant_linear import QuantizedLinear
from ..quant_rounding import is_float_linear, linear_weight
from ..quant_schemes import check_configuration, scheme_of
from ..quant_stack import CodeStack
from . import experts, stored
from .fallback import decline

_METHODS = ("gptq", "awq", "fp8", "mxfp8", "mxfp4", "compressed-tensors", "modelopt")
_MARKS = {"qweight", "weight_packed", "weight_scale", "weight_scale_inv", "blocks"}  # of a quantised layer
_FLOATS = ("F16", "BF16", "F32", "F64")
_OF_ATTENTION = ("q_scale", "k_scale", "v_scale", "output_scale")  # for an fp8 cache, which the model does not keep
_STACKED = re.compile(rf"(.*\.(?:gate_up|up|down)_proj)({'|'.join(stored.STACKED)})")
_OF_EXPERT = re.compile(rf"(.*)\.(\d+)\.({'|'.join(stored.ROLES)})")


class StoredConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """A checkpoint's own, which is saved as it came. By its method's name PEFT would look for another package."""

    quant_method = "crosswave"

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = dict(settings)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self.settings)


@dataclass
class _Layer:
    """A matrix of the checkpoint, or a stack of them."""

    name: str
    keys: dict[str, tuple[str, str]] = field(default_factory=dict)  # each tensor's file and key
    size: int = 0  # in bytes
    has_codes: bool = False


def _quantized_layers(files: list[str]) -> list[_Layer]:
    layers: dict[str, _Layer] = {}
    for file in files:
        with safe_open(file, "pt") as opened:
            for key in opened.keys():  # noqa: SIM118
                stacked = _STACKED.fullmatch(key)
                name, _, part = (stacked[1], "", stored.STACKED[stacked[2]]) if stacked else key.rpartition(".")
                if part not in _OF_ATTENTION:
                    layer, header = layers.setdefault(name, _Layer(name)), opened.get_slice(key)
                    layer.keys[part] = file, key
                    # Transformers would take codes whose scales have a name that is not known here for values.
                    layer.has_codes |= part in _MARKS or (part == "weight" and header.get_dtype() not in _FLOATS)
                    bits = re.search(r"\d+", header.get_dtype())
                    layer.size += math.prod(header.get_shape()) * int(bits[0] if bits else 8) // 8
    return [layer for layer in layers.values() if layer.has_codes]


def _places(model: Any, layers: list[_Layer]) -> dict[str, list[_Layer]]:
    """The layers by the names of the model's modules, through Transformers' own renamings."""
    conversions, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]

    def renamed(key: str, converters: list[Any]) -> tuple[str, str | None]:
        found, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, state)
        return (found, pattern) if found in state else rename_source_key(key, [], [], model.base_model_prefix, state)

    places = collections.defaultdict(list)
    for layer in layers:
        key, pattern = renamed(f"{layer.name}.weight", converters)
        if key not in state:  # a stack, or one of its experts
            of_expert = _OF_EXPERT.fullmatch(layer.name)
            key, pattern = renamed(f"{of_expert[1]}.down_proj" if of_expert else layer.name, [])
        if key in state:  # else the model has no such part, which Transformers reports
            path = key.rpartition(".")[0]
            module = model.get_submodule(path)
            if not (experts.are_experts(module) or (is_float_linear(module) and pattern is None)):
                kind = "split or merged on loading" if pattern else f"a {type(module).__name__}"
                raise UnsupportedError(f"{layer.name} is quantised and is {kind}: it must be a linear layer or experts")
            places[path].append(layer)
    return places


def _set_aside(module: Any, size: int) -> None:
    """Keeps Transformers from loading or initialising the weights, and has it plan for the codes' memory."""
    for name in (experts.first_projection(module), "down_proj") if experts.are_experts(module) else ("weight",):
        weight = module._parameters.pop(name).detach()
        weight._is_hf_initialized = True
        setattr(module, name, weight)
    module.register_buffer("room", torch.empty(size, dtype=torch.uint8, device="meta"), persistent=False)


def _require_sizes(found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if found != wanted:
        raise InvalidArgumentError(f"its weights have sizes {list(found)}: the model's have {list(wanted)}")


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{path}: {error}") from None


class _Reader:
    def __init__(self, config: Mapping[str, Any], files: Mapping[str, Any], device: torch.device) -> None:
        self.config, self.files, self.device = config, files, device

    def tensors(self, layer: _Layer) -> dict[str, Tensor]:
        return {part: self.files[file].get_tensor(key).to(self.device) for part, (file, key) in layer.keys.items()}

    def linear(self, module: Any, layer: _Layer, dtype: torch.dtype) -> torch.nn.Module:
        tensors = self.tensors(layer)
        bias = tensors.pop("bias", None)
        if module.bias is not None or (bias is not None and bias.any()):  # some writers give every layer zeros
            tensors["bias"] = module.bias if module.bias is not None else bias.to(dtype)  # type: ignore[union-attr]
        group = stored.group_of(self.config, layer.name)
        ours = QuantizedLinear.from_checkpoint(tensors, self.config, group=group, dtype=dtype)
        _require_sizes((ours.out_features, ours.in_features), tuple(linear_weight(module).shape))
        return ours.train(module.training)

    def stacks(self, module: Any, layers: list[_Layer]) -> dict[str, CodeStack]:
        stacks, by_name = {}, collections.defaultdict(dict)  # type: dict[str, CodeStack], dict[str, dict[int, _Layer]]
        for layer in layers:
            if of_expert := _OF_EXPERT.fullmatch(layer.name):
                by_name[of_expert[3]][int(of_expert[2])] = layer
            else:
                scheme = scheme_of(self.config, stored.group_of(self.config, layer.name))
                stacks[layer.name.rpartition(".")[2]] = CodeStack(self.tensors(layer), scheme)
        for name, each in by_name.items():
            if missing := set(range(max(each) + 1)) - each.keys():
                raise UnsupportedError(f"expert {min(missing)} has no quantised {name}, and others have")
            tensors = [self.tensors(each[expert]) for expert in range(len(each))]
            for one in tensors:
                if "bias" in one and not one["bias"].any():
                    del one["bias"]
            stacks[stored.ROLES[name]] = stored.stack_of(
                tensors, self.config, stored.group_of(self.config, each[0].name), name
            )

        wanted = {
            name: experts.float_weights(module, name).shape for name in (experts.first_projection(module), "down_proj")
        }
        if "gate_up_proj" in wanted and "gate_up_proj" not in stacks:
            count, both, inputs = wanted.pop("gate_up_proj")
            wanted |= dict.fromkeys(("gate_proj", "up_proj"), torch.Size((count, both // 2, inputs)))
        if wanted.keys() != stacks.keys():
            raise UnsupportedError(f"of {', '.join(wanted)}, the checkpoint quantises only {', '.join(stacks)}")
        for name, stack in stacks.items():
            _require_sizes((len(stack.codes().codes), stack.out_features, stack.in_features), tuple(wanted[name]))
        return stacks


class Quantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = is_compileable = True  # through adapters

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **options: Any) -> None:
        devices = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in devices or ("cpu" in devices and len(devices) > 1):
            raise UnsupportedError("the device_map offloads layers, which quantised ones cannot be: allow more memory")

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any = None, **options: Any) -> None:
        self.files = list(checkpoint_files or ())
        if not self.files or not all(str(file).endswith(".safetensors") for file in self.files):
            raise UnsupportedError("a quantised checkpoint must be in safetensors files")
        self.places = _places(model, _quantized_layers(self.files))
        if not self.places:
            raise InvalidArgumentError("the checkpoint has a quantization_config, but no quantised layer of this model")
        for path, layers in self.places.items():
            _set_aside(model.get_submodule(path), sum(layer.size for layer in layers))
            model.all_tied_weights_keys.pop(f"{path}.weight", None)
        paths = (re.escape(path.removeprefix(f"{model.base_model_prefix}.")) for path in self.places)
        model._keys_to_ignore_on_load_unexpected = {
            *(model._keys_to_ignore_on_load_unexpected or ()),
            rf"(^|\.)({'|'.join(paths)})\.",
        }

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        in_f32 = model._get_dtype_plan(model.config.dtype)
        with contextlib.ExitStack() as stack:
            files = {file: stack.enter_context(safe_open(file, "pt")) for file in self.files}
            for path, layers in self.places.items():
                module = model.get_submodule(path)
                reader = _Reader(self.quantization_config.settings, files, module._buffers.pop("room").device)
                with _naming(path):
                    if experts.are_experts(module):
                        experts.hold_codes(module, reader.stacks(module, layers))
                    else:
                        dtype = torch.float32 if any(re.search(name, path) for name in in_f32) else module.weight.dtype
                        model.set_submodule(path, reader.linear(module, layers[0], dtype))
        del self.places, self.files  # the model keeps its quantiser, in pickles too
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapters are saved
            return model.state_dict(), {}
        if adapted := [name for name, _ in model.named_modules() if name.endswith(".base_layer")]:
            raise UnsupportedError(f"{adapted[0]} is under an adapter: save the PEFT model, or unload() it first")
        return stored.state_to_save(model, self.quantization_config.settings), {}


def describe(model: Any, config: Mapping[str, Any]) -> None:
    """Makes `save_pretrained` write a model whose layers have been quantised."""
    model.config.quantization_config = StoredConfig(stored.with_float_layers(config, model))
    model.hf_quantizer = Quantizer(model.config.quantization_config)
    model.is_quantized, model.quantization_method = True, StoredConfig.quant_method


def expert_names(model: Any) -> dict[str, str]:
    """What the model's float checkpoints call each expert's projections."""
    sources = [source for each in get_model_conversion_mapping(model) for source in each.source_patterns]
    is_numbered = any("experts" in source and "w2" in source for source in sources)
    return {role: name for name, role in stored.ROLES.items() if name.startswith("w") == is_numbered}


def _our_settings(config: Any) -> Mapping[str, Any] | None:
    given = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(decoder=True), "quantization_config", None
    )
    settings = given if given is None or isinstance(given, dict) else given.to_dict()
    if not settings or settings.get("quant_method") not in _METHODS or settings.get("dequantize"):
        return None
    try:
        check_configuration(settings)
    except UnsupportedError as error:
        decline("checkpoint", str(error))
        return None
    return settings


def register(undo: contextlib.ExitStack) -> None:
    """Transformers refuses a second quantiser for a method that it has, so its choice of one is replaced."""
    own_choice, own_save = modeling_utils.get_hf_quantizer, modeling_utils.PreTrainedModel.save_pretrained

    def choose(config: Any, quantization_config: Any, device_map: Any, *args: Any, **kwargs: Any) -> Any:
        settings = _our_settings(config) if quantization_config is None else None  # else the caller has chosen
        if settings is None:
            return own_choice(config, quantization_config, device_map, *args, **kwargs)
        config.quantization_config = StoredConfig(settings)
        quantizer = Quantizer(config.quantization_config)
        quantizer.validate_environment(device_map)
        return quantizer, config, device_map

    @functools.wraps(own_save)
    def save(model: Any, *args: Any, **kwargs: Any) -> Any:
        """Layers that were put in by hand would be saved under names that no loader reads."""
        quantizer = getattr(model, "hf_quantizer", None)
        if isinstance(quantizer, Quantizer | None) and not model._hf_peft_config_loaded:
            config = stored.configuration_of_layers(model, quantizer and quantizer.quantization_config.settings)
            if config is not None and quantizer is None:
                describe(model, config)
        return own_save(model, *args, **kwargs)

    undo.enter_context(mock.patch.object(modeling_utils, "get_hf_quantizer", choose))
    undo.enter_context(mock.patch.object(modeling_utils.PreTrainedModel, "save_pretrained", save))
