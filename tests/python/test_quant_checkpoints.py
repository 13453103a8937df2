"""Layers from the files that each format's own writer makes, against that writer's own reading of them."""

import copy
import io
import json
import types

import pytest
import safetensors.torch
import torch
from support import assert_compiles, assert_near, assert_replays
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("scaled_gemm")
N, K = 136, 256
FP8 = torch.float8_e4m3fn


def through_a_file(tensors, device):
    saved = safetensors.torch.save({name: tensor.detach().contiguous() for name, tensor in tensors.items()})
    return {name: tensor.to(device) for name, tensor in safetensors.torch.load(saved).items()}


def check(tensors, config, weight, device):
    """`weight` may have been rounded to bf16."""
    layer = cw.QuantizedLinear.from_checkpoint(through_a_file(tensors, device), json.loads(json.dumps(config)))
    x, weight = torch.randn(2, 3, weight.shape[1], device=device).bfloat16(), weight.to(device).float()
    seen = x.float() if layer.activations is None else cw.quantize(x, layer.activations).dequantize()
    assert_near(layer(x), lambda: seen @ weight.T)
    assert (seen - x).norm() <= 0.04 * x.float().norm()
    return layer


def compressed(preset, **changes):
    """What llm-compressor saves, with scales from each block's least and greatest."""
    package = pytest.importorskip("compressed_tensors")
    from compressed_tensors.compressors.base import compress_module, decompress_module
    from compressed_tensors.quantization import apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = arguments = scheme.weights.model_copy(update=changes)
    config = package.QuantizationConfig(config_groups={"group_0": scheme})
    model = torch.nn.Sequential(linear := torch.nn.Linear(K, N, bias=False, dtype=torch.bfloat16)).requires_grad_(False)
    linear.weight.mul_(torch.rand(N, K // 16).repeat_interleave(16, 1) + 0.1)
    apply_quantization_config(model, config)
    rows, columns = linear.weight_scale.shape if linear.weight_scale.dim() == 2 else (1, 1)
    padded = functional.pad(linear.weight, (0, 0, 0, -N % 128 if arguments.block_structure else 0))
    blocks = padded.view(rows, -1, columns, K // columns)
    least, greatest = blocks.amin((1, 3)), blocks.amax((1, 3))
    overall = getattr(linear, "weight_global_scale", None)
    if overall is not None:
        overall.copy_(generate_gparam(least.min(), greatest.max()))
    scale, zero = calculate_qparams(least, greatest, arguments, overall)
    for name, parameter in linear.named_parameters():
        if name in ("weight_scale", "weight_zero_point"):
            parameter.data.copy_((scale if name == "weight_scale" else zero).view(parameter.shape))
        elif name.startswith("input"):
            parameter.data.fill_(0 if "zero" in name else 1)
    compress_module(linear)
    tensors = {name: tensor.clone() for name, tensor in linear.state_dict().items()}
    decompress_module(linear)
    return tensors, config.model_dump(mode="json"), linear.weight.detach()


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *((name, {}) for name in ("W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK")),
        *((name, {}) for name in ("MXFP4", "MXFP8", "NVFP4")),
        ("W4A16_ASYM", {"group_size": 16}),
        ("W4A16_ASYM", {"group_size": None, "strategy": "channel"}),
        ("W8A16", {"symmetric": False}),
    ],
)
def test_compressed_tensors(device, preset, changes):
    tensors, config, weight = compressed(preset, **changes)
    assert check(tensors, config, weight, device).state_dict().keys() == tensors.keys()


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_transformers_block_fp8(device, scale_fmt):
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config(scale_fmt=scale_fmt)
    writer = Fp8Quantize(types.SimpleNamespace(quantization_config=config))
    weight = torch.randn(256, K) * torch.tensor([1, 0.1]).repeat_interleave(128)
    tensors = {name.split(".")[1]: x for name, x in writer.convert({"layer.weight": [weight]}).items()}
    spelt = tensors["weight"].float() * torch.kron(tensors["weight_scale_inv"].float(), torch.ones(128, 128))
    assert (spelt - weight).norm() < 0.04 * weight.norm()
    tensors = {name: x.view(torch.uint8) if x.dtype == torch.float8_e8m0fnu else x for name, x in tensors.items()}
    assert check(tensors, config.to_dict(), spelt, device).activations.startswith("block_fp8")


@pytest.mark.filterwarnings("ignore")  # of the packages that it would like beside it
def test_modelopt(device):
    writers = pytest.importorskip("modelopt.torch.quantization.qtensor")
    weight = torch.randn(N, K)
    codes, scale, overall = writers.NVFP4QTensor.quantize(weight, 16)
    spelt = codes.dequantize(scale=scale, double_scale=overall, block_sizes={-1: 16})
    tensors = {"weight": codes._quantized_data, "weight_scale": scale, "weight_scale_2": overall}
    check(tensors, {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}, spelt, device)

    codes, scale = writers.MXFP8QTensor.quantize(weight)
    config = {"quant_method": "modelopt", "quant_algo": "MXFP8"}
    check({"weight": codes._quantized_data, "weight_scale": scale}, config, codes.dequantize(scale=scale), device)


def words(fields, bits):
    shifts = torch.arange(0, 32, bits)
    return (fields.unflatten(1, (-1, len(shifts))) << shifts).sum(-1).to(torch.int32)


@pytest.mark.parametrize(
    ("method", "bits", "size", "reorders"),
    [
        ("gptq", 4, 16, True),
        ("gptq", 8, 48, True),
        ("gptq", 4, 96, False),
        ("awq", 4, 80, False),
        ("awq", 4, 64, False),
    ],
)
def test_gptq_and_awq_with_any_multiple_of_16(device, method, bits, size, reorders):
    groups = (torch.randperm(K) if reorders else torch.arange(K)) // size
    codes, zeros = torch.randint(2**bits, (K, 40)), torch.randint(1, 2**bits, (-(-K // size), 40))
    scales = (torch.rand(zeros.shape) / 2**bits).half()
    tensors = {"qweight": words(codes.T, bits).T, "qzeros": words(zeros - 1, bits), "g_idx": groups.int()}
    if method == "awq":
        order = torch.arange(40).view(5, 4, 2).mT.flatten()
        tensors = {"qweight": words(codes[:, order], 4), "qzeros": words(zeros[:, order], 4)}
    config = {"quant_method": method, "bits": bits, "group_size": size}
    layer = cw.QuantizedLinear.from_checkpoint(through_a_file(tensors | {"scales": scales}, device), config)
    x, weight = torch.randn(3, K, device=device).half(), ((codes - zeros[groups]) * scales[groups].float()).to(device)
    assert_near(layer(x), lambda: x.float() @ weight)


def block_layer(device, **changes):
    tensors = {"weight": torch.randn(N, K).to(FP8), "weight_scale_inv": torch.rand(2, 2), "bias": torch.randn(N)}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    return cw.QuantizedLinear.from_checkpoint(through_a_file(tensors | changes, device), config)


def test_a_layer_keeps_its_tensors_through_casts_copies_and_files(device):
    layer, other, x = block_layer(device), block_layer(device), torch.randn(3, K, device=device).bfloat16()
    expected = layer.bfloat16()(x)
    assert (layer.state_dict()["weight"].dtype, layer.weight_scale_inv.dtype, layer.bias.dtype) == (
        FP8,
        torch.float32,
        x.dtype,
    )
    other.to("meta").to_empty(device=device).bfloat16().load_state_dict(layer.state_dict())
    torch.save(layer, file := io.BytesIO())
    for same in other, copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert torch.equal(same(x), expected)
    assert_compiles(layer, x)
    layer.weight_scale_inv.data.zero_()
    assert torch.equal(layer(x), layer.bias.expand(3, N))


def test_bad_checkpoints_are_refused(device):
    for changes, message in [
        ({"weight_scale_inv": torch.full((2, 2), torch.nan)}, "weight_scale_inv has 4 elements that give no finite"),
        ({"weight_scale_inv": torch.rand(2, 4)}, r"must be \[2, 2\]"),
        ({"weight": torch.randn(N, K)}, "a matrix of codes"),
        ({"pre_quant_scale": torch.ones(K)}, "pre_quant_scale"),
    ]:
        with pytest.raises(crosswave.InvalidArgumentError, match=message):
            block_layer(device, **changes)
    layer = block_layer(device)
    before = layer.weight.float()
    state = block_layer(device).state_dict() | {"weight_scale_inv": torch.ones(2, 2, dtype=torch.uint8)}
    with pytest.raises(crosswave.InvalidArgumentError, match=r"is torch\.uint8"):
        layer.load_state_dict(state)
    assert torch.equal(layer.weight.float(), before)
    with pytest.raises(crosswave.UnsupportedError, match="bitsandbytes"):
        cw.QuantizedLinear.from_checkpoint({}, {"quant_method": "bitsandbytes"})


@pytest.mark.parametrize(("format", "error"), [("block_fp8_ue8m0", 0.04), ("mxfp4", 0.16), ("nvfp4", 0.12)])
def test_quantising_after_a_norm_and_a_gate(device, format, error):
    x, gate, residual = torch.randn(3, 2, 3, K, device=device)
    overall = torch.tensor(1 / 448, device=device) if format == "nvfp4" else None
    codes, total = cw.add_quantize(x, residual, format, gate=gate, activation="silu", norm="rms", global_scale=overall)
    assert_near(total, lambda: x * functional.silu(gate) + residual)
    assert (codes.dequantize() - functional.rms_norm(total, (K,))).norm() < error * x.numel() ** 0.5
    weights = cw.quantize(torch.randn(24, K, device=device), format, global_scale=overall)
    assert_near(cw.scaled_linear(codes, weights), lambda: codes.dequantize() @ weights.dequantize().T, torch.bfloat16)


@pytest.mark.gpu
def test_a_layer_replays(device):
    assert_replays(block_layer(device), torch.randn(3, K, device=device).bfloat16())
