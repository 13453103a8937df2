"""Tiny random models of Transformers, and comparisons with their own path in float64."""

import copy
import dataclasses
import warnings

import torch
import transformers
from support import assert_within

VOCABULARY = 61
# A family takes those of these that its configuration has.
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "tie_word_embeddings": False}
SIZES |= {"eos_token_id": None, "bos_token_id": None, "pad_token_id": 0, "use_mamba_kernels": False}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16}
SIZES |= {"state_size": 8, "mamba_d_state": 8, "ssm_state_size": 8, "time_step_rank": 3, "mamba_dt_rank": 3}
SIZES |= {"num_heads": 4, "mamba_n_heads": 4, "n_mamba_heads": 2, "mamba_num_heads": 4, "mamba_head_dim": 8}
SIZES |= {"n_groups": 2, "mamba_n_groups": 2, "mamba_ngroups": 2, "chunk_size": 8, "mamba_chunk_size": 8}
SIZES |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 4}
SIZES |= {"linear_num_heads": 2, "linear_head_dim": 8, "kv_lora_rank": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
SIZES |= {"num_experts": 4, "num_local_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2}
SIZES |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16, "shared_intermediate_size": 16}
SIZES |= {"moe_shared_expert_intermediate_size": 16}

HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 8, "indexer_budget": 64}
MAMBA, SSD, DELTA = "selective_scan", "ssd", "delta_rule"
# Each family's recurrence, and what its configuration needs besides.
FAMILIES = {
    "Mamba": (MAMBA, {"use_bias": True}),
    "FalconMamba": (MAMBA, {"use_bias": True}),
    "Jamba": (MAMBA, {"attn_layer_period": 2, "attn_layer_offset": 1}),
    "Zamba": (MAMBA, {"num_hidden_layers": 3}),
    "Mamba2": (SSD, {}),
    "Bamba": (SSD, {"attn_layer_indices": [1]}),
    "GraniteMoeHybrid": (SSD, HYBRID),
    "NemotronH": (SSD, {"layers_block_type": ["linear_attention", "moe", "full_attention"]}),
    "Zamba2": (SSD, {"layers_block_type": ["linear_attention", "hybrid"]}),
    "FalconH1": (SSD, {"mamba_d_ssm": 32, "mamba_rms_norm": True, "num_hidden_layers": 1}),
    "Qwen3Next": (DELTA, HYBRID),
    "Qwen3_5Text": (DELTA, HYBRID),
    "Qwen3_5MoeText": (DELTA, HYBRID),
    "Qwen4ExpText": (DELTA, HYBRID | INDEXER | {"hc_count": 2, "hc_lowrank": 4, "indexer_compress_ratio": 2}),
    "OlmoHybrid": (DELTA, HYBRID),
    "KimiLinear": (DELTA, HYBRID | {"qk_rope_head_dim": 4}),
    "Glm5NextText": (DELTA, HYBRID | {"q_lora_rank": 8, "head_dim": 0, "index_head_dim": 8, "index_n_heads": 2}),
}


def _eager_mask(dtype, **options):
    """The softmax is in f32, where float64's lowest number would turn a row of padding into NaN."""
    return transformers.masking_utils.eager_mask(dtype=torch.float32 if dtype == torch.float64 else dtype, **options)


transformers.AttentionMaskInterface.register("eager", _eager_mask)


def _glm(config):
    """It has no class for text alone."""
    vision = {"depth": 1, "hidden_size": 8, "num_heads": 2, "intermediate_size": 8, "out_hidden_size": 16}
    whole = transformers.Glm5NextConfig(
        text_config=config.to_dict(), vision_config=vision | {"projection_intermediate_size": 8}
    )
    return transformers.AutoModelForImageTextToText.from_config(whole)


def new_model(family, device, **options):
    kind = getattr(transformers, f"{family}Config")
    names = {field.name for field in dataclasses.fields(kind)}
    config = kind(
        **{name: size for name, size in SIZES.items() if name in names} | FAMILIES.get(family, ("", {}))[1] | options
    )
    model = _glm(config) if family == "Glm5NextText" else transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():  # fresh biases are 0 and states forget at once or never, which would hide a mistake
        for name, parameter in model.named_parameters():
            fresh = 0 if name.endswith(("dt_proj.bias", "dt_proj_bias", "dt_bias", "A_log")) else 1
            parameter.mul_(fresh).add_(0.2 * torch.randn_like(parameter) - 2 * name.endswith("A_log"))
    return model.to(device).eval()


def in_float64(model, attention="eager"):
    exact = copy.deepcopy(model).double()
    exact.set_attn_implementation(attention)
    exact.set_experts_implementation("eager")
    return exact


def on_crosswave(model):
    """Under `patch_transformers`."""
    with warnings.catch_warnings(action="ignore"):
        model.set_attn_implementation("crosswave")
        model.set_experts_implementation("crosswave")
    return model


def assert_close(ours, exact, tolerance=1e-4):
    """Each tensor of a dict, or one, within a share of its largest element."""
    ours, exact = ({"": each} if isinstance(each, torch.Tensor) else each for each in (ours, exact))
    assert ours.keys() == exact.keys()
    for name, value in exact.items():
        assert_within(ours[name], value, tolerance * value.detach().abs().max() + 1e-9, name)


def padded_batch(device, length=13):
    """The second row is padded on the left."""
    mask = torch.arange(length, device=device) >= torch.tensor([[0], [4]], device=device)
    return {"input_ids": torch.randint(1, VOCABULARY, (2, length), device=device), "attention_mask": mask.long()}


def gradients(model, batch, **options):
    """And the logits, of the tokens that are not padding."""
    named = {name: x for name, x in model.named_parameters() if x.requires_grad}
    logits = model.train()(**batch, use_cache=False, **options).logits
    logits = logits[batch["attention_mask"].bool()] if "attention_mask" in batch else logits
    model.eval()
    found = torch.autograd.grad(logits.sin().mean(), list(named.values()), allow_unused=True)
    return {"logits": logits} | {name: x for name, x in zip(named, found, strict=True) if x is not None}


def generated(model, batch, tokens=3, **options):
    result = model.generate(
        **batch, max_new_tokens=tokens, do_sample=False, output_logits=True, return_dict_in_generate=True, **options
    )
    return result.sequences, torch.stack(result.logits)


def assert_generates(ours, exact):
    assert torch.equal(ours[0], exact[0])
    assert_close(ours[1], exact[1])


def packed_batch(device, lengths, keys):
    """As Transformers' collator flattens documents, with only some of its keywords."""
    sizes = torch.tensor(lengths, device=device)
    starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0)).int()
    ids = torch.arange(len(lengths), device=device).repeat_interleave(sizes)
    batch = {"input_ids": torch.randint(1, VOCABULARY, (1, sum(lengths)), device=device)}
    batch["position_ids"] = (torch.arange(sum(lengths), device=device) - starts[ids])[None]
    if "ids" in keys:
        batch["seq_idx"] = ids[None].int()
    if "starts" in keys:
        batch |= {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
        batch |= {"max_length_q": max(lengths), "max_length_k": max(lengths)}
    return batch


def apart(model, tokens, lengths):
    return torch.cat([model(part, use_cache=False).logits for part in tokens.split(lengths, 1)], 1)
