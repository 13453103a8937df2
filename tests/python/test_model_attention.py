"""`attn_implementation="crosswave"` and `experts_implementation="crosswave"`, against eager models in float64."""

import pytest
import torch
import transformers
from model_support import (
    apart,
    assert_close,
    assert_generates,
    generated,
    gradients,
    in_float64,
    new_model,
    on_crosswave,
    packed_batch,
    padded_batch,
)

import crosswave.torch as cw

pytestmark = pytest.mark.family("attention", "moe_gemm")

WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
MODELS = {
    "Llama": {"num_key_value_heads": 1},
    "Gemma2": WINDOWS | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 3},
    "GptOss": WINDOWS | {"swiglu_limit": 0.5},  # sinks; and experts that are biased, transposed and clamped
    "Mixtral": {"sliding_window": 5},
}


@pytest.fixture(autouse=True)
def patched():
    with cw.patch_transformers():
        yield


@pytest.mark.parametrize("family", MODELS)
def test_training_and_both_caches(family, device, ran):
    model, batch = new_model(family, device, **MODELS[family]), padded_batch(device)
    exact, whole = in_float64(model), {"input_ids": batch["input_ids"][:1, :4]}
    for inputs in batch, whole:  # the second needs no mask
        assert_close(gradients(on_crosswave(model), inputs), gradients(exact, inputs))
        expected = generated(exact, inputs)
        assert_generates(generated(model, inputs), expected)
        assert_generates(generated(model, inputs, cache_implementation="static", disable_compile=True), expected)
    assert {"attention", "attention_backward"} <= ran and ("moe_gemm" in ran) == (family in ("GptOss", "Mixtral"))


@pytest.mark.parametrize(("family", "keys"), [("Llama", ""), ("Llama", "starts"), ("Gemma2", "starts")])
@pytest.mark.parametrize("use_cache", [False, True])
def test_packed_documents_stay_apart(family, keys, use_cache, device):
    model, lengths = new_model(family, device, **MODELS[family]), [7, 1, 4]
    batch, exact = packed_batch(device, lengths, keys), in_float64(model)
    # Beside a cache, Transformers makes nothing of the positions.
    expected = exact(**batch).logits if use_cache and not keys else apart(exact, batch["input_ids"], lengths)
    assert_close(on_crosswave(model)(**batch, use_cache=use_cache).logits, expected)


def test_an_encoder_and_decoder_with_a_position_bias(device, ran):
    sizes = {
        "vocab_size": 61,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 16,
        "num_layers": 1,
        "num_heads": 2,
        "dropout_rate": 0.0,
    }
    config, batch = transformers.T5Config(**sizes, decoder_start_token_id=0), padded_batch(device)
    model, exact = (
        transformers.AutoModelForSeq2SeqLM.from_config(type(config)(**config.to_dict()), attn_implementation=name).to(
            device
        )
        for name in ("crosswave", "eager")
    )
    exact.double().load_state_dict(model.state_dict())
    targets = {"decoder_input_ids": batch["input_ids"]}
    assert_close(gradients(model, batch, **targets), gradients(exact, batch, **targets))
    assert_generates(generated(model, batch), generated(exact, batch))
    assert "attention_backward" in ran


def test_chosen_keys_and_a_sink_for_each_query(device):
    q, k, v = torch.randn(3, 2, 2, 6, 8, device=device)
    indices, sinks = torch.randint(-1, 6, (2, 6, 3), device=device), torch.randn(2, 2, 6, 1, device=device)
    ours, _ = transformers.AttentionInterface()["crosswave"](None, q, k, v, None, indices=indices, sinks=sinks)
    visible = (indices[..., None] == torch.arange(6, device=device)).any(2).tril()[:, None]
    scores = torch.cat([(q.double() @ k.double().mT / 8**0.5).masked_fill(~visible, -torch.inf), sinks], 3)
    assert_close(ours, (scores.softmax(3)[..., :6] @ v.double()).transpose(1, 2))


@pytest.mark.parametrize("family", ["Llama", "GptOss"])
def test_continuous_batching(family, device, ran):
    model = new_model(family, device, **MODELS[family])
    prompts = [torch.randint(1, 61, (length,)).tolist() for length in (9, 2, 20)]
    exact = in_float64(model)
    expected = [
        generated(exact, {"input_ids": torch.tensor([prompt], device=device)}, 4)[0][0, -4:].tolist()
        for prompt in prompts
    ]
    results = on_crosswave(model).generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=16),  # the last prompt comes in pieces
        progress_bar=False,
    )
    assert [result.generated_tokens for result in results.values()] == expected
    assert "attention" in ran


def test_an_id_past_the_experts_is_another_rank_s(device):
    experts = on_crosswave(new_model("Mixtral", device)).model.layers[0].mlp.experts
    experts._is_expert_parallel = True
    x, weights, ids = (
        torch.randn(3, 16, device=device),
        torch.rand(3, 2, device=device),
        torch.tensor([[0, 4], [4, 4], [3, 1]], device=device),
    )
    assert_close(experts(x, ids, weights), experts(x, ids.clamp(max=3), weights * (ids < 4)).double())
