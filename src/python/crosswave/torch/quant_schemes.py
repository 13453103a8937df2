"""What the tensors of an fp8, fp4 or compressed-tensors checkpoint mean, by its `quantization_config`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError, UnsupportedError
from .quant_checkpoint import CheckpointFormat
from .quant_codes import CodeFormat, Packing, ScaledCodes
from .quant_weights import PlainWeights

_CODES = ("weight_packed", "blocks", "weight")
_SCALES = ("weight_scale", "weight_scale_inv", "scales")  # "inv" notwithstanding, each multiplies
_GLOBAL_SCALES = ("weight_scale_2", "weight_global_scale")
_INPUT_SCALES = ("input_scale", "activation_scale", "input_global_scale", "input_zero_point")
KNOWN_TENSORS = (
    *_CODES,
    *_SCALES,
    *_GLOBAL_SCALES,
    *_INPUT_SCALES,
    "weight_zero_point",
    "weight_shape",
    "weight_g_idx",
)


class Scheme(NamedTuple):
    packing: Packing | None = None
    block_size: int = 0  # 0 for a scale for each row, or one in all
    block_rows: int = 1
    activations: CodeFormat | None = None  # what the writer's model multiplies, if that is of 8 bits


def _fp8_format(block_size: int) -> CodeFormat:
    return "mxfp8" if block_size == 32 else "block_fp8" if block_size else "fp8"


def _compressed_tensors(config: Mapping[str, Any], group: str | None) -> Scheme:
    for key in ("sparsity_config", "transform_config"):
        if config.get(key) and config[key].get("format") != "dense":
            raise UnsupportedError(f"the checkpoint has a {key}, without which its weights mean something else")
    groups = config.get("config_groups") or {}
    if group not in groups and (group is not None or len(groups) != 1):
        raise InvalidArgumentError(f"group is {group!r}: it must name the layer's, one of {list(groups)}")
    settings = groups[group or next(iter(groups))]
    weights, inputs = settings["weights"], settings.get("input_activations") or {}
    bits, is_integer, strategy = weights["num_bits"], weights.get("type", "int") == "int", weights["strategy"]
    if bits not in (4, 8) or weights.get("type", "int") not in ("int", "float"):
        raise UnsupportedError(
            f"the weights are {weights.get('type')} of {bits} bits: they must be int or float, of 4 or 8"
        )
    block_rows, block_size = 1, weights["group_size"] if strategy in ("group", "tensor_group") else 0
    if strategy == "block":
        block_rows, block_size = weights["block_structure"]
    activations: CodeFormat | None = None
    if inputs.get("num_bits") == 8 and bits == 8:
        activations = "int8" if is_integer else _fp8_format(block_size)
    return Scheme(None if bits == 8 else "u4" if is_integer else "e2m1", block_size, block_rows, activations)


def _modelopt(config: Mapping[str, Any]) -> Scheme:
    algorithm = config.get("quant_algo")
    if algorithm in ("NVFP4", "W4A16_NVFP4"):
        groups = list((config.get("config_groups") or {}).values())
        return Scheme("e2m1", groups[0]["weights"]["group_size"] if groups else config.get("group_size") or 16)
    if algorithm in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN"):
        return Scheme(activations="fp8")
    if algorithm == "MXFP8":
        return Scheme(None, 32, 1, "mxfp8")
    raise UnsupportedError(f"quant_algo is {algorithm!r}: it must be NVFP4, MXFP8, FP8 or FP8_PER_CHANNEL_PER_TOKEN")


def scheme_of(config: Mapping[str, Any], group: str | None = None) -> Scheme:
    if "quantization" in config:  # ModelOpt's hf_quant_config.json
        return _modelopt(config["quantization"])
    method = config.get("quant_method")
    if method == "compressed-tensors":
        return _compressed_tensors(config, group)
    if method == "modelopt":
        return _modelopt(config)
    if method == "mxfp4":
        return Scheme("e2m1", 32)
    if method == "mxfp8":
        return Scheme(None, 32, 1, "mxfp8")
    if method != "fp8":
        raise UnsupportedError(
            f"quant_method is {method!r}: it must be gptq, awq, fp8, mxfp8, mxfp4, compressed-tensors or modelopt"
        )
    if not config.get("weight_block_size"):
        return Scheme(activations="fp8")
    block_rows, block_size = config["weight_block_size"]
    is_rounded = block_size != 32 and config.get("scale_fmt") == "ue8m0"
    return Scheme(None, block_size, block_rows, "block_fp8_ue8m0" if is_rounded else _fp8_format(block_size))


def _first(tensors: Mapping[str, Tensor], names: tuple[str, ...]) -> Tensor:
    for name in names:
        if name in tensors:
            return tensors[name]
    raise InvalidArgumentError(f"the tensors are {', '.join(tensors) or 'none'}: one must be {' or '.join(names)}")


def _fields(words: Tensor, bits: int) -> Tensor:
    """i32 words as u8 fields along the last axis, the first in the low bits."""
    fields = words.contiguous().view(torch.uint8)
    return fields if bits == 8 else torch.stack([fields & 15, fields >> 4], -1).flatten(-2)


def _signed(fields: Tensor) -> Tensor:
    """compressed-tensors adds 128 to a field of 8 bits."""
    return (fields ^ 128).view(torch.int8)


def read_codes(tensors: Mapping[str, Tensor], scheme: Scheme, k: int | None = None) -> ScaledCodes:
    """Views of the tensors wherever the library reads their form. `k` cuts off the padding of a row's last word."""
    codes, scales = _first(tensors, _CODES), _first(tensors, _SCALES)
    codes = codes.flatten(-2) if "blocks" in tensors else codes
    zeros, bits = tensors.get("weight_zero_point"), 4 if scheme.packing else 8
    if codes.dtype == torch.int32:
        codes = codes.view(torch.uint8)[..., : None if k is None else k * bits // 8]
        codes = codes if scheme.packing else _signed(codes)
    elif scheme.packing and codes.dtype != torch.uint8:
        codes = codes.view(torch.uint8)
    if zeros is not None and zeros.dtype == torch.int32:
        # Transposed after it is split, since Inductor cannot view a transposed copy's words as bytes.
        zeros = _fields(zeros, bits).unflatten(-1, (zeros.shape[-1], -1)).transpose(-3, -2)
        zeros = zeros.flatten(-2).mT[..., : codes.shape[-2], :]
        zeros = zeros if scheme.packing else _signed(zeros)
    elif zeros is not None and scheme.packing == "u4":
        zeros = (zeros + 8).to(torch.uint8)
    elif zeros is not None and zeros.dtype != torch.int8:  # floating codes are symmetric
        zeros = None

    scale = tensors.get("weight_scale_2")
    if "weight_global_scale" in tensors:
        scale = tensors["weight_global_scale"].float().reciprocal()
    if scale is not None:
        scale = scale.float().reshape(*codes.shape[:-2], -1)
    if scheme.block_size:
        if scheme.block_rows > 1:  # few, and the matrix units' fp8 path reads f32
            scales = (scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales).float()
        return ScaledCodes(codes, scale, scales, scheme.block_size, scheme.block_rows, zeros, scheme.packing)
    if zeros is None:
        return ScaledCodes(codes, scales.float().reshape(*codes.shape[:-2], -1), packing=scheme.packing)
    sizes, whole_row = (*codes.shape[:-1], 1), -(-codes.shape[-1] * 8 // bits // 128) * 128
    return ScaledCodes(codes, None, scales.expand(sizes), whole_row, 1, zeros.expand(sizes), scheme.packing)


def check_scales(tensors: Mapping[str, Tensor]) -> None:
    """Waits for the device."""
    for name in (*_SCALES, *_GLOBAL_SCALES):
        if (stored := tensors.get(name)) is None or stored.is_meta:
            continue
        values = (stored.view(torch.float8_e8m0fnu) if stored.dtype == torch.uint8 else stored).float()
        if bad := int((~(values.reciprocal() if name == "weight_global_scale" else values).isfinite()).sum()):
            raise InvalidArgumentError(f"{name} has {bad} elements that give no finite scale")


def row_length(tensors: Mapping[str, Tensor], scheme: Scheme) -> int | None:
    shape = tensors.get("weight_shape")
    k = None if shape is None or shape.is_meta else int(shape.flatten()[-1])
    if k is not None and k % 2 and scheme.packing:
        raise UnsupportedError(f"weight_shape gives rows of {k} codes of 4 bits: their number must be even")
    return k


def checkpoint_codes(
    tensors: Mapping[str, Tensor], config: Mapping[str, Any], *, group: str | None = None
) -> ScaledCodes:
    """One layer's weights, or with a first axis a stack of experts', from the tensors of a checkpoint.

    They have the last part of their names there. `config` is its `quantization_config`, and `group` the layer's key
    in `config_groups`, if there are several.
    """
    if "weight_g_idx" in tensors:
        raise UnsupportedError("weight_g_idx reorders the inputs, which only QuantizedLinear.from_checkpoint can do")
    scheme = scheme_of(config, group)
    check_scales(tensors)
    return read_codes(tensors, scheme, row_length(tensors, scheme))


def gptq_or_awq_format(config: Mapping[str, Any]) -> CheckpointFormat:
    is_gptq = config["quant_method"] == "gptq"
    keys, default = (("checkpoint_format", "format"), "gptq") if is_gptq else (("version", "format"), "gemm")
    format = str(next(filter(None, map(config.get, keys)), default)).lower()
    if format not in (("gptq", "gptq_v2") if is_gptq else ("gemm",)):
        raise UnsupportedError(f"the checkpoint's format is '{format}': it must be gptq, gptq_v2 or AWQ's gemm")
    return "awq" if not is_gptq else "gptq" if format == "gptq" else "gptq_v2"


def check_configuration(config: Mapping[str, Any]) -> None:
    """Refuses one that no layer here can follow."""
    if config.get("quant_method") not in ("gptq", "awq"):
        for group in config.get("config_groups") or [None]:
            scheme_of(config, group)
        return
    format, bits, size = gptq_or_awq_format(config), config["bits"], config["group_size"]
    if bits != 4 and (bits != 8 or format == "awq"):
        raise UnsupportedError(f"bits is {bits}: it must be 4, or 8 for GPTQ")
    if size > 0 and size % 16:
        raise UnsupportedError(f"group_size is {size}: it must be a multiple of 16, or -1 for one group")
    if any(changes.keys() & {"bits", "group_size"} for changes in (config.get("dynamic") or {}).values()):
        raise UnsupportedError("the configuration's `dynamic` gives some layers other bits or groups")


def gptq_or_awq_inputs(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> int:
    if missing := [name for name in ("qweight", "qzeros", "scales") if name not in tensors]:
        raise InvalidArgumentError(
            f"the tensors are {', '.join(tensors)}: {config['quant_method']} also has {', '.join(missing)}"
        )
    fields = 1 if config["quant_method"] == "awq" else 32 // max(config["bits"], 1)
    return tensors["g_idx"].numel() if "g_idx" in tensors else len(tensors["qweight"]) * int(fields)


def scheme_and_tensors(
    tensors: Mapping[str, Tensor], config: Mapping[str, Any], group: str | None
) -> tuple[Scheme, dict[str, Tensor]]:
    """Of a layer in any format, in the form that `read_codes` takes."""
    if config.get("quant_method") not in ("gptq", "awq"):
        return scheme_of(config, group), dict(tensors)
    check_configuration(config)
    stored = _from_gptq_or_awq(tensors, gptq_or_awq_format(config), config["bits"], gptq_or_awq_inputs(tensors, config))
    others = {name: x for name, x in tensors.items() if name not in ("qweight", "qzeros", "scales", "g_idx")}
    return Scheme("u4" if config["bits"] == 4 else None, max(config["group_size"], 0)), stored | others


def plain_weights(tensors: Mapping[str, Tensor], scheme: Scheme) -> PlainWeights:
    """Undoes `scheme_and_tensors` and `in_group_order`, as far as the fields of GPTQ and AWQ."""
    fields = _fields(tensors["weight_packed"], 4) if scheme.packing else tensors["weight"].view(torch.uint8) ^ 128
    k, middle = fields.shape[1], 8 if scheme.packing else 128
    places = tensors["input_order"].argsort() if "input_order" in tensors else torch.arange(k, device=fields.device)
    zeros = (tensors["weight_zero_point"].t().int() + middle).to(torch.uint8)
    groups = (places // (scheme.block_size or k)).int()
    return PlainWeights(fields[:, places].t(), tensors["weight_scale"].t().contiguous(), zeros, groups)


def _from_gptq_or_awq(tensors: Mapping[str, Tensor], format: str, bits: int, k: int) -> dict[str, Tensor]:
    """The same weights as compressed-tensors stores them, but with a byte for each zero point."""
    qweight, qzeros, n = tensors["qweight"], tensors["qzeros"], tensors["scales"].shape[1]
    if format == "awq":
        codes, zeros = (
            _fields(x, 4).unflatten(1, (-1, 8))[..., [0, 4, 1, 5, 2, 6, 3, 7]].flatten(1) for x in (qweight, qzeros)
        )
        codes = codes[:, :n].t()
    else:
        codes = _fields(qweight.t(), bits)[:, :k]
        zeros = _fields(qzeros + (0x11111111 if bits == 4 else 0x01010101) if format == "gptq" else qzeros, bits)
        zeros = (zeros + 1) & (2**bits - 1) if format == "gptq_per_field" else zeros
    zeros = (zeros[:, :n].t().int() - 2 ** (bits - 1)).to(torch.int8).contiguous()
    result = {"weight_scale": tensors["scales"].t().contiguous(), "weight_zero_point": zeros}
    if "g_idx" in tensors:
        result["weight_g_idx"] = tensors["g_idx"]
    if bits == 8:
        return {"weight": _signed(codes.contiguous()), **result}
    if k % 2:
        raise UnsupportedError(f"the layer has {k} inputs: with these groups their number must be even")
    return {"weight_packed": packed_nibbles(codes), **result}


def packed_nibbles(fields: Tensor) -> Tensor:
    fields = functional.pad(fields, (0, fields.shape[-1] % 2))
    return (fields[..., 0::2] | fields[..., 1::2] << 4).contiguous()


def in_group_order(tensors: Mapping[str, Tensor], scheme: Scheme, k: int | None) -> dict[str, Tensor]:
    """Trades `weight_g_idx` for codes that are sorted by group, and the `input_order` that meets them."""
    result = dict(tensors)
    groups = result.pop("weight_g_idx")
    in_order = torch.arange(len(groups), device=groups.device) // (scheme.block_size or len(groups))
    if torch.equal(groups.long(), in_order):
        return result
    sorted_groups, order = groups.long().sort(stable=True)
    if not torch.equal(sorted_groups, in_order):
        raise InvalidArgumentError(f"g_idx must name each group {scheme.block_size} times, but for the last")
    codes = read_codes(result, scheme, k).codes
    codes = packed_nibbles(_fields(codes, 4)[:, order]) if scheme.packing else codes[:, order]
    for name in _CODES:
        result.pop(name, None)
    return {"weight_packed" if scheme.packing else "weight": codes, **result, "input_order": order.int()}
