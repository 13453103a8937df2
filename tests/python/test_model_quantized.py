"""Quantised models of Transformers: quantising, saving, loading, and code that expects a float layer."""

import copy
import json

import pytest
import torch
import transformers
from model_support import VOCABULARY, assert_close, generated, gradients, new_model, padded_batch
from safetensors.torch import load_file, save_file
from support import assert_compiles

import crosswave
import crosswave.torch as cw
from crosswave.torch.quant_schemes import read_codes

pytestmark = [
    pytest.mark.family("weight_only_gemm", "scaled_gemm", "moe_gemm"),
    pytest.mark.filterwarnings("ignore:layers with float32 inputs"),
]

WIDE = {"hidden_size": 64, "intermediate_size": 64, "moe_intermediate_size": 32, "head_dim": 32, "num_hidden_layers": 1}
EVERY_EXPERT = {"num_experts_per_tok": 4}  # so that no rounding changes which ones a token gets
# How far each format moves normal weights, as a share of their norm.
ERRORS = {"int4": 0.1, "gptq": 0.12, "int8": 0.008, "fp8": 0.03, "mxfp8": 0.03, "mxfp4": 0.125, "nvfp4": 0.1}


@pytest.fixture
def patched():
    with cw.patch_transformers() as patch:
        yield patch


def quantized(model, format, **options):
    return cw.quantize_model(model, format, progress=False, **options)


def reloaded(model, folder, **options):
    model.save_pretrained(folder)
    again, found = type(model).from_pretrained(folder, output_loading_info=True, **options)
    assert not any(found.values()), found
    return again.to(model.device)


def in_bf16(family, device, folder, **options):
    """Through a checkpoint, as `to` would round the rotary frequencies too."""
    return reloaded(new_model(family, device, **WIDE | options), folder / "float", dtype=torch.bfloat16)


def spelt_out(float_model, model):
    """A float model with the other's weights."""
    result = copy.deepcopy(float_model)
    for name, layer in model.named_modules():
        if isinstance(layer, cw.QuantizedLinear | cw.ScaledLinear):
            own = result.get_submodule(name)
            own.weight.data = layer.weight.clone() if isinstance(own, torch.nn.Linear) else layer.weight.t().clone()
        elif hasattr(layer, "is_concatenated"):
            own, down = result.get_submodule(name), layer.down_proj.codes().dequantize()
            both = [getattr(layer, part).codes().dequantize() for part in ("gate_proj", "up_proj")]
            both = torch.stack(both, 1 if own.is_concatenated else 2).flatten(1, 2)
            own.gate_up_proj.data, own.down_proj.data = (
                (x.mT if own.is_transposed else x).to(own.down_proj.dtype) for x in (both, down)
            )
    return result


@pytest.mark.parametrize("format", ERRORS)
def test_a_layer_from_a_float_one(format, device):
    linear = torch.nn.Linear(160, 40, device=device, dtype=torch.bfloat16)
    linear.weight.data.normal_()[3] = 0
    layer, x = (
        cw.QuantizedLinear.from_float(linear, format),
        torch.randn(5, 160, device=device).bfloat16().requires_grad_(),
    )
    weight = layer.weight
    assert (weight.shape, weight.dtype, weight.device) == (linear.weight.shape, torch.bfloat16, x.device)
    assert ERRORS[format] / 2 < (weight.float() - linear.weight).norm() / linear.weight.float().norm() < ERRORS[format]
    assert not weight[3].any()
    ours, exact = layer(x), x.double() @ weight.double().T + linear.bias
    assert_close(ours, exact, 0.04 if format == "fp8" else 0.01)  # which quantises its inputs too
    assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, exact)), 0.01)


@pytest.mark.parametrize("format", ["int4", "fp8"])
def test_the_weight_is_read_only_and_costs_nothing_until_it_is_read(format, device, ran):
    layer = cw.QuantizedLinear.from_float(torch.nn.Linear(64, 32, device=device, dtype=torch.float16), format)
    ran.clear()
    assert layer.bfloat16().weight.dtype == torch.bfloat16 and (ran.clear() or layer.weight.shape) and not ran
    for write in (
        lambda w: w.data.add_(1),
        lambda w: w[0].zero_(),
        lambda w: setattr(w, "data", w.clone()),
        torch.nn.init.normal_,
    ):
        with pytest.raises(crosswave.UnsupportedError, match="cannot be written"):
            write(layer.weight)
    assert_compiles(lambda x: layer.weight @ x, torch.randn(64, 3, device=device).bfloat16())


@pytest.mark.parametrize(("format", "options"), [*((name, {}) for name in ERRORS), ("gptq", {"group_size": 16})])
def test_a_saved_model_comes_back_the_same(format, options, device, tmp_path, patched, ran):
    original, batch = in_bf16("Mixtral", device, tmp_path, **EVERY_EXPERT), padded_batch(device)
    model = quantized(copy.deepcopy(original), format, **options)
    logits = model(**batch).logits
    assert "moe_gemm" in ran and {"weight_only_gemm", "scaled_gemm"} & ran
    assert "quantised linear layers: 4" in patched.report(model) and "experts: crosswave" in patched.report(model)
    assert (logits - (near := spelt_out(original, model)(**batch).logits))[0].norm() < (
        0.15 if format == "fp8" else 0.04
    ) * near[0].norm()

    again = reloaded(model, tmp_path / "first")
    assert torch.equal(again(**batch).logits, logits)
    again.save_pretrained(tmp_path / "second")
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in ("first", "second"))
    assert any(name.startswith("model.layers.0.block_sparse_moe.experts.3.w2.") for name in first)
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name].view(torch.uint8), second[name].view(torch.uint8)) for name in first)


@pytest.mark.parametrize("format", ["fp8", "mxfp8", "mxfp4", "nvfp4"])
def test_transformers_own_loaders_read_what_is_saved(format, device, tmp_path):
    pytest.importorskip("accelerate" if format == "fp8" else "compressed_tensors")
    model = quantized(in_bf16("Llama", device, tmp_path, hidden_size=128, intermediate_size=256, head_dim=64), format)
    model.save_pretrained(tmp_path)
    asked = (
        transformers.FineGrainedFP8Config(dequantize=True)
        if format == "fp8"
        else transformers.CompressedTensorsConfig(run_compressed=False)
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=asked)
    for name in "model.layers.0.mlp.down_proj", "model.layers.0.self_attn.q_proj", "lm_head":
        assert_close(model.get_submodule(name).weight.cpu(), theirs.get_submodule(name).weight, 0.01)


@pytest.mark.parametrize("scheme", ["W4A16_ASYM", "FP8_DYNAMIC"])
def test_a_checkpoint_that_compressed_tensors_wrote(scheme, device, tmp_path, patched):
    tools, compressors = (pytest.importorskip(f"compressed_tensors.{name}") for name in ("quantization", "compressors"))
    model = in_bf16("Llama", "cpu", tmp_path, hidden_size=128, intermediate_size=128, head_dim=64)
    original = copy.deepcopy(model)
    groups = {scheme: ["Linear"], "W8A16": ["re:.*down_proj"]}
    tools.apply_quantization_config(model, tools.QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for layer in (module for module in model.modules() if hasattr(module, "weight_scale")):
        rows = layer.weight.unflatten(1, (layer.weight_scale.shape[1], -1))
        scale, zero = tools.utils.calculate_qparams(rows.amin(2), rows.amax(2), layer.quantization_scheme.weights)
        layer.weight_scale.data.copy_(scale)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data.copy_(zero)
    writer = compressors.ModelCompressor.from_pretrained_model(model)
    writer.compress_model(model)
    model.save_pretrained(tmp_path)
    writer.update_config(tmp_path)

    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    for name, error in ("mlp.down_proj", 0.01), ("self_attn.k_proj", 0.12):
        layer, weight = ours.model.layers[0].get_submodule(name), original.model.layers[0].get_submodule(name).weight
        assert isinstance(layer, cw.ScaledLinear) and (layer.weight.cpu() - weight).norm() < error * weight.norm()
    batch = padded_batch(device)
    assert torch.equal(reloaded(ours, tmp_path / "again")(**batch).logits, ours(**batch).logits)


def test_gpt_oss_as_it_is_published(device, tmp_path, patched):
    model, batch = in_bf16("GptOss", device, tmp_path, num_hidden_layers=2), padded_batch(device)
    model.save_pretrained(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    for name in [name for name in state if name.endswith(("gate_up_proj", "down_proj"))]:
        codes = cw.quantize(state.pop(name).mT.contiguous().to(device), "mxfp4")
        state |= {
            f"{name}_blocks": codes.codes.unflatten(2, (-1, 16)).cpu(),
            f"{name}_scales": codes.block_scales.cpu(),
        }
        model.get_parameter(name).data.copy_(codes.dequantize().mT)
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    model.config.save_pretrained(tmp_path)

    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    x, routes = torch.randn(5, 64, device=device).bfloat16(), torch.rand(5, 4, device=device).bfloat16().topk(2)
    assert_close(*(each.model.layers[1].mlp.experts(x, *routes[::-1]) for each in (ours, model)), 0.03)
    assert torch.equal(reloaded(ours, tmp_path / "again")(**batch).logits, ours(**batch).logits)
    assert load_file(tmp_path / "again/model.safetensors").keys() == state.keys()


def t5(device):
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    return transformers.T5ForConditionalGeneration(config).to(device).eval()


@pytest.mark.parametrize("family", ["T5", "Mamba", "GPT2", "GptOss"])
def test_models_that_read_a_weight_or_hold_it_transposed(family, device, tmp_path, patched):
    sizes = {"GPT2": {"n_embd": 32, "n_head": 2, "n_layer": 1}, "GptOss": WIDE | {"num_hidden_layers": 2}}.get(
        family, {"hidden_size": 32, "state_size": 16}
    )
    original = t5(device) if family == "T5" else new_model(family, device, **sizes)
    model, batch = quantized(copy.deepcopy(original), "int8"), padded_batch(device)
    if family == "Mamba":  # which multiplies by this one's weight itself
        mixer = model.backbone.layers[0].mixer
        mixer.dt_proj = cw.QuantizedLinear.from_float(mixer.dt_proj, "int8", group_size=32)
    tokens, logits = generated(model, batch)
    expected = generated(spelt_out(original, model), batch)
    assert torch.equal(tokens, expected[0])
    assert_close(logits, expected[1])
    if family != "Mamba":
        assert torch.equal(generated(reloaded(model, tmp_path), batch)[1], logits)


def test_t5_in_f16_keeps_its_f32_layers(device, tmp_path, patched):
    model, batch = (
        quantized(reloaded(t5(device), tmp_path / "float", dtype=torch.float16), "int4"),
        padded_batch(device),
    )
    again = reloaded(model, tmp_path)
    assert again.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype == torch.float32
    assert torch.equal(generated(again, batch)[1], generated(model, batch)[1])


@pytest.mark.parametrize("format", ["int4", "mxfp4"])
def test_lora_trains_as_on_the_same_weights_in_float(format, device, tmp_path, patched):
    peft = pytest.importorskip("peft")
    original, batch = new_model("Mixtral", device, **WIDE), padded_batch(device)
    model = quantized(copy.deepcopy(original), format)
    adapted = []
    for each in spelt_out(original, model), model:
        torch.manual_seed(1)
        adapted.append(
            peft.get_peft_model(
                each, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
            )
        )
    assert_close(gradients(adapted[1], batch), gradients(adapted[0], batch))
    adapted[1].save_pretrained(tmp_path)
    assert len(load_file(tmp_path / "adapter_model.safetensors")) == 4
    with pytest.raises(crosswave.UnsupportedError, match="merging an adapter"):
        adapted[1].merge_and_unload()


def test_layers_that_were_put_in_by_hand_are_saved(device, tmp_path, patched):
    model, batch = in_bf16("Llama", device, tmp_path), padded_batch(device)
    mlp = model.model.layers[0].mlp
    mlp.up_proj = cw.QuantizedLinear.from_float(mlp.up_proj)
    assert torch.equal(reloaded(model, tmp_path)(**batch).logits, model(**batch).logits)
    mlp.down_proj = cw.QuantizedLinear.from_float(mlp.down_proj, "int8")
    with pytest.raises(crosswave.UnsupportedError, match="quantised differently"):
        model.save_pretrained(tmp_path / "mixed")
    assert not (tmp_path / "mixed").exists()


def test_a_refused_model_is_left_whole(device, tmp_path, capsys):
    model = in_bf16("Llama", device, tmp_path)
    model.model.layers[0].mlp.down_proj.weight.data[1, 2] = torch.nan
    for options, message in [
        ({}, r"down_proj\.weight holds nan"),
        ({"format": "nf4"}, "format is 'nf4'"),
        ({"group_size": 24}, "group_size is 24"),
        ({"skip": ["dwn_proj"]}, "names no module"),
    ]:
        with pytest.raises(crosswave.InvalidArgumentError, match=message):
            cw.quantize_model(model, **options)
    assert not any(isinstance(layer, cw.QuantizedLinear) for layer in model.modules())
    cw.quantize_model(model, skip=["mlp"])
    assert "4/4" in capsys.readouterr().err
    with pytest.raises(crosswave.InvalidArgumentError, match="quantised already"):
        cw.quantize_model(model)


def test_a_bad_checkpoint_names_its_layer(device, tmp_path, patched):
    quantized(in_bf16("Mixtral", device, tmp_path), "int4").save_pretrained(tmp_path)
    state, config = load_file(tmp_path / "model.safetensors"), json.loads((tmp_path / "config.json").read_text())
    for lost, changes, message in [
        ("q_proj.scales", {}, "q_proj: .* also has scales"),
        ("experts.1.w3", {}, "expert 1 has no quantised w3"),
        ("experts.3.", {}, r"experts: its weights have sizes \[3, "),
        ("nothing", {"head_dim": 16}, r"sizes \[64, 64\]: the model's have"),
    ]:
        save_file(
            {name: x for name, x in state.items() if lost not in name}, tmp_path / "model.safetensors", {"format": "pt"}
        )
        (tmp_path / "config.json").write_text(json.dumps(config | changes))
        with pytest.raises(crosswave.Error, match=message):
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_codes_with_no_known_scale_are_not_taken_for_values(device, tmp_path, patched):
    quantized(in_bf16("Llama", device, tmp_path), "fp8").save_pretrained(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    save_file(
        {name.replace("up_proj.weight_scale_inv", "up_factor"): x for name, x in state.items()},
        tmp_path / "model.safetensors",
        {"format": "pt"},
    )
    with pytest.raises(crosswave.InvalidArgumentError, match=r"up_proj: .* one must be weight_scale"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_shards_a_device_map_and_a_base_model(device, tmp_path, patched):
    pytest.importorskip("accelerate")
    model, batch = quantized(in_bf16("Mixtral", device, tmp_path), "int4"), padded_batch(device)
    model.save_pretrained(tmp_path, max_shard_size="8KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    base = transformers.AutoModel.from_pretrained(tmp_path, device_map="auto")
    assert torch.equal(base(**batch).last_hidden_state, model.model(**batch).last_hidden_state)
    for places in (
        {"device_map": {"model": device, "lm_head": "disk"}},
        {"device_map": "auto", "max_memory": {"cpu": "20KB"}},
    ):
        with pytest.raises(crosswave.UnsupportedError, match="offloads layers"):
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **places, offload_folder=tmp_path / "offloaded")


def test_a_write_to_an_expert_s_zero_points_reaches_the_product(device, tmp_path):
    experts = quantized(in_bf16("Mixtral", device, tmp_path), "int4").model.layers[0].mlp.experts
    x, routes = torch.randn(5, 64, device=device).bfloat16(), torch.rand(5, 4, device=device).topk(2)
    before = experts(x, *routes[::-1])
    experts.state_dict()["down_proj.weight_zero_point"].zero_()  # as torch.distributed.checkpoint loads
    after = experts(x, *routes[::-1])
    assert not torch.equal(after, before) and torch.equal(after, copy.deepcopy(experts)(x, *routes[::-1]))
    assert_compiles(experts, x, *routes[::-1])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("format", "name"), [("int4", "weight_zero_point"), ("int8", "weight_scale")])
def test_experts_see_a_write_that_leaves_no_trace(device, tmp_path, format, name, compiled):
    experts = quantized(in_bf16("Mixtral", device, tmp_path), format).model.layers[0].mlp.experts
    x, routes = torch.randn(5, 64, device=device).bfloat16(), torch.rand(5, 4, device=device).topk(2)
    torch.compiler.reset()
    run = torch.compile(experts, fullgraph=True, backend="aot_eager") if compiled else experts
    before = run(x, *routes[::-1])
    getattr(experts.down_proj, name).data.mul_(2)
    after = run(x, *routes[::-1])
    assert not torch.equal(after, before) and torch.equal(after, copy.deepcopy(experts)(x, *routes[::-1]))


def test_loading_experts_keeps_the_addresses_that_a_graph_holds(device, tmp_path):
    stack = quantized(in_bf16("Mixtral", device, tmp_path), "int4").model.layers[0].mlp.experts.down_proj
    buffers = {name: x.detach() for name, x in stack.tensors().items()}

    def held():
        return read_codes(buffers, stack.scheme, stack.in_features).dequantize()

    before = held()
    stack.load_state_dict(stack.state_dict() | {"weight_zero_point": torch.zeros_like(stack.weight_zero_point)})
    assert not torch.equal(held(), before)
    assert torch.equal(held(), copy.deepcopy(stack).codes().dequantize())


def test_inductor_compiles_the_unpacking_of_zero_points(device, tmp_path):
    scheme = quantized(in_bf16("Mixtral", device, tmp_path), "int4").model.layers[0].mlp.experts.down_proj.scheme
    tensors = {
        "weight_packed": torch.zeros(4, 768, 256, dtype=torch.int32, device=device),
        "weight_scale": torch.ones(4, 768, 16, device=device),
        "weight_zero_point": torch.randint(2**31 - 1, (4, 96, 16), dtype=torch.int32, device=device),
    }
    torch.compiler.reset()
    zeros = torch.compile(lambda: read_codes(tensors, scheme).block_zeros, fullgraph=True)()
    for field in range(8):
        assert torch.equal(zeros[:, field::8].int(), tensors["weight_zero_point"] >> 4 * field & 15)
