"""Published models, which are downloaded: about 900 MB."""

import copy

import pytest
import torch
import transformers
from model_support import assert_close, generated

import crosswave.torch as cw

pytestmark = [pytest.mark.pretrained, pytest.mark.family("attention", "weight_only_gemm")]

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": transformers.AutoModelForCausalLM,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
}
PROMPT = "translate English to German: The house is small, and the garden is large."


@pytest.mark.parametrize("name", MODELS)
def test_attention_gives_the_model_s_own_tokens(name, device, ran):
    batch = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").to(device)
    with cw.patch_transformers():
        ours, own = (
            generated(
                MODELS[name].from_pretrained(name, dtype=torch.float32, attn_implementation=each).to(device), batch
            )
            for each in ("crosswave", "eager")
        )
    assert "attention" in ran and torch.equal(ours[0], own[0])
    assert_close(ours[1], own[1])


@pytest.mark.parametrize("name", MODELS)
def test_a_quantised_model_keeps_its_first_token_and_comes_back(name, device, tmp_path):
    batch = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").to(device)
    own = MODELS[name].from_pretrained(name, dtype=torch.float16).to(device)
    with cw.patch_transformers():
        model = cw.quantize_model(copy.deepcopy(own), "int8", progress=False)
        model.save_pretrained(tmp_path)
        again = MODELS[name].from_pretrained(tmp_path).to(device)
        results = [generated(each, batch, 1) for each in (own, model, again)]
    assert torch.equal(results[0][0], results[1][0]) and torch.equal(results[1][1], results[2][1])
    assert_close(results[1][1], results[0][1], 0.05)
