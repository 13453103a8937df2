"""Rounds float weights to the nearest codes, and lays them out as a published checkpoint would."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError
from ._operator import DEVICE_TYPE
from .quant_checkpoint import Layout
from .quant_codes import quantize
from .quant_weights import PlainWeights

Format = Literal["int4", "int8", "awq", "gptq", "fp8", "mxfp8", "mxfp4", "nvfp4"]

_INTEGERS = {"int4": ("awq", 4), "awq": ("awq", 4), "gptq": ("gptq", 4), "int8": ("gptq", 8)}
_BLOCK = 128  # of fp8, along both axes
_LARGEST_FP8, _LARGEST_FP4 = 448, 6


def _compressed_tensors(format: str) -> dict[str, Any]:
    weights = {"num_bits": int(format[-1]), "type": "float", "symmetric": True, "dynamic": False}
    if format == "nvfp4":
        weights |= {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
    else:
        weights |= {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
    return {
        "quant_method": "compressed-tensors",
        "format": "mxfp8-quantized" if format == "mxfp8" else f"{format}-pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }


def integer_configuration(format: str, bits: int, group_size: int, symmetric: bool = False) -> dict[str, Any]:
    if format == "awq":
        return {"quant_method": "awq", "bits": bits, "group_size": group_size, "zero_point": True, "version": "gemm"}
    return {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": group_size,
        "sym": symmetric,
        "checkpoint_format": format,
    }


def configuration(format: Format, group_size: int | None, widths: Sequence[int]) -> dict[str, Any]:
    """The `quantization_config`. The default group is the largest that divides the layers' `widths`, as others ask."""
    if format not in get_args(Format):
        raise InvalidArgumentError(f"format is {format!r}: it must be one of {', '.join(get_args(Format))}")
    if format not in _INTEGERS:
        if group_size is not None:
            raise InvalidArgumentError(f"group_size is given, but the blocks of {format} are fixed")
        blocks = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [_BLOCK, _BLOCK]}
        return blocks if format == "fp8" else _compressed_tensors(format)
    if group_size is None:
        group_size = next((size for size in (128, 64) if all(width % size == 0 for width in widths)), 32)
    if group_size != -1 and (group_size <= 0 or group_size % 16):
        raise InvalidArgumentError(f"group_size is {group_size}: it must be a multiple of 16, or -1 for one group")
    return integer_configuration(*_INTEGERS[format], group_size, symmetric=True)


def is_float_linear(module: torch.nn.Module) -> bool:
    """A subclass may use its weight in any way. GPT-2's `Conv1D` is a linear layer with a transposed one."""
    return type(module) is torch.nn.Linear or type(module).__name__ == "Conv1D"


def linear_weight(module: Any) -> Tensor:
    """[outputs, inputs]"""
    return module.weight if isinstance(module, torch.nn.Linear) else module.weight.t()


def check_weight(name: str, weight: Tensor) -> None:
    if weight.is_meta or not weight.is_floating_point() or weight.element_size() < 2:
        kind = "on the meta device" if weight.is_meta else str(weight.dtype)
        raise InvalidArgumentError(f"{name} is {kind}: it must hold float values")
    # Scales are stored in f16, unless the weights are bf16.
    limit = torch.finfo(torch.bfloat16 if weight.dtype == torch.bfloat16 else torch.float16).max
    if weight.numel() and not (largest := max(float(end.abs()) for end in weight.detach().aminmax())) <= limit:
        raise InvalidArgumentError(f"{name} holds {largest}: each weight must be finite, and at most {limit:g}")


def _integers(weight: Tensor, config: dict[str, Any], dtype: torch.dtype) -> dict[str, Tensor]:
    k, bits = weight.shape[1], config["bits"]
    size, largest = k if config["group_size"] < 0 else config["group_size"], 2**bits - 1
    groups = functional.pad(weight, (0, -k % size)).unflatten(1, (-1, size))
    low, high = groups.amin(2, keepdim=True).clamp(max=0), groups.amax(2, keepdim=True).clamp(min=0)
    is_symmetric, limits = config["quant_method"] == "gptq", torch.finfo(dtype)
    half_range = torch.maximum(high, -low) if is_symmetric else high / 2 - low / 2
    # The codes are chosen for the scale as it is stored.
    scales = (
        (half_range / (largest / 2)).clamp(min=limits.tiny * (limits.eps if dtype == torch.float16 else 1)).to(dtype)
    )
    zeros = torch.full_like(low, 2 ** (bits - 1)) if is_symmetric else (-low / scales).round().clamp(0, largest)
    codes = ((groups / scales).round() + zeros).clamp(0, largest).flatten(1)[:, :k]
    layout = Layout(config["quant_method"], bits, config["group_size"], k)
    parts = codes.t().to(torch.uint8), scales[..., 0].t().contiguous(), zeros[..., 0].t().to(torch.uint8)
    return layout.stored(PlainWeights(*parts, layout.groups_in_order(weight.device)))


def _fp8_blocks(weight: Tensor) -> dict[str, Tensor]:
    n, k = weight.shape
    blocks = (
        functional.pad(weight, (0, -k % _BLOCK, 0, -n % _BLOCK)).unflatten(1, (-1, _BLOCK)).unflatten(0, (-1, _BLOCK))
    )
    scales = (blocks.abs().amax((1, 3), keepdim=True) / _LARGEST_FP8).clamp(min=torch.finfo(torch.float32).tiny)
    codes = (blocks / scales).clamp(-_LARGEST_FP8, _LARGEST_FP8).flatten(2).flatten(0, 1)[:n, :k]
    return {"weight": codes.to(torch.float8_e4m3fn).contiguous(), "weight_scale_inv": scales[:, 0, :, 0].contiguous()}


def rounded(weight: Tensor, format: Format, config: dict[str, Any]) -> dict[str, Tensor]:
    """The tensors of a layer with this weight [outputs, inputs], on its device."""
    values = weight.detach().to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    if format in _INTEGERS:
        return _integers(values, config, torch.bfloat16 if weight.dtype == torch.bfloat16 else torch.float16)
    if format == "fp8":
        return _fp8_blocks(values)
    values, tensors, overall = values.to(DEVICE_TYPE), {}, None
    if format == "nvfp4":
        tensors["weight_global_scale"] = (_LARGEST_FP8 * _LARGEST_FP4 / values.abs().max().clamp(min=1e-30)).view(1)
        overall = tensors["weight_global_scale"].reciprocal()
    codes: Any = quantize(values, format, global_scale=overall)  # type: ignore[arg-type]
    tensors |= {"weight" if format == "mxfp8" else "weight_packed": codes.codes, "weight_scale": codes.block_scales}
    return {name: tensor.to(weight.device) for name, tensor in tensors.items()}
