"""Transformers' Mamba and Falcon-Mamba with Crosswave, against their own PyTorch path."""

import copy
import importlib
import inspect
import json
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers
from support import assert_near
from transformers.integrations import use_kernel_func_from_hub_with_fallback

import crosswave
import crosswave.torch as cw
from crosswave import _native

pytestmark = pytest.mark.family("selective_scan", "causal_conv", "norm")


@pytest.fixture(params=["Mamba", "FalconMamba"])
def make_model(request, device):
    def make(**options):
        sizes = {"vocab_size": 61, "hidden_size": 16, "state_size": 8, "time_step_rank": 3, "num_hidden_layers": 2}
        config = getattr(transformers, f"{request.param}Config")(
            **sizes, use_bias=True, tie_word_embeddings=False, eos_token_id=None, **options
        )
        model = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():  # fresh biases are 0 and steps tiny, which would hide a mistake in either
            for name, parameter in model.named_parameters():
                parameter.mul_(0 if name.endswith("dt_proj.bias") else 1).add_(0.2 * torch.randn_like(parameter))
        return model.to(device)

    return make


@pytest.fixture
def batch(device):
    """The second row is padded on the left."""
    mask = torch.arange(19, device=device) >= torch.tensor([[0], [6]], device=device)
    return {"input_ids": torch.randint(1, 61, (2, 19), device=device), "attention_mask": mask.long()}


@pytest.fixture
def ran(monkeypatch):
    """The operations that reach the library."""
    names = set()
    for entry in "call", "call_on_rows":
        call = getattr(_native, entry)
        monkeypatch.setattr(_native, entry, lambda name, fields, call=call: names.add(name) or call(name, fields))
    return names


def gradients(model, batch):
    output = model.train()(**batch, labels=batch["input_ids"])
    named = dict(model.named_parameters())
    return {"logits": output.logits} | dict(zip(named, torch.autograd.grad(output.loss, named.values()), strict=True))


def assert_trains_alike(model, batch):
    expected = gradients(model, batch)
    with cw.patch_transformers():
        ours = gradients(model, batch)
    for name in expected:
        assert_near(ours[name], expected[name], name=name)


def assert_generates_alike(model, batch, tokens):
    options = {"max_new_tokens": tokens, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.eval().generate(**batch, **options)
    with cw.patch_transformers():
        ours = model.generate(**batch, **options)
    assert torch.equal(ours.sequences, expected.sequences)
    assert_near(torch.stack(ours.logits), torch.stack(expected.logits))
    return ours.sequences[:, -tokens:]


def test_greedy_tokens(make_model, batch, ran):
    assert assert_generates_alike(make_model(), batch, 6).unique().numel() > 3
    assert ran == {"norm", "causal_conv", "selective_scan", "causal_conv_update", "selective_state_update"}


@pytest.mark.parametrize("padded", [False, True])
def test_gradients(make_model, batch, ran, padded):
    assert_trains_alike(make_model(use_conv_bias=padded), batch if padded else {"input_ids": batch["input_ids"]})
    assert ran == {name + suffix for name in ("norm", "causal_conv", "selective_scan") for suffix in ("", "_backward")}


def test_an_adapter_on_a_projection_is_not_bypassed(make_model, batch):
    model = make_model()
    model.backbone.layers[0].mixer.out_proj.register_forward_hook(lambda layer, inputs, output: 2 * output)
    assert_trains_alike(model, batch)


def test_gradient_checkpointing(make_model, batch):
    model = make_model()
    model.gradient_checkpointing_enable()
    assert_trains_alike(model, batch)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_errs_no_more_than_pytorch_does(make_model, batch, device, training, autocast):
    exact = make_model().bfloat16().float().train(training)
    model = exact if autocast else copy.deepcopy(exact).bfloat16()
    truth = exact(**batch).logits
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        theirs = model(**batch).logits
        with cw.patch_transformers():
            ours = model(**batch).logits
    assert (ours - truth).norm() <= 1.5 * (theirs - truth).norm()


def test_another_activation_raises(make_model, batch):
    with cw.patch_transformers(), pytest.raises(crosswave.UnsupportedError, match="activation is 'gelu'"):
        make_model(hidden_act="gelu").train()(**batch)


def test_the_model_compiles_to_one_graph(make_model, batch):
    model = make_model()
    expected = gradients(model, batch)
    torch.compiler.reset()
    model.backbone.compile(fullgraph=True, backend="aot_eager")
    with cw.patch_transformers():
        ours = gradients(model, batch)
    for name in expected:
        assert_near(ours[name], expected[name], name=name)


def test_the_patch_ends_and_hides_no_package(make_model, batch, ran):
    with cw.patch_transformers(), cw.patch_transformers():
        assert getattr(sys.modules.get("mamba_ssm"), "selective_scan_fn", None) is not cw.selective_scan_fn
    gradients(make_model(), batch)
    assert not ran


@pytest.mark.parametrize(
    ("package", "name"),
    [
        ("causal_conv1d", "causal_conv1d_fn"),
        ("causal_conv1d", "causal_conv1d_update"),
        ("mamba_ssm", "selective_scan_fn"),
        ("mamba_ssm", "selective_state_update"),
        ("mamba_ssm", "mamba_inner_fn"),
    ],
)
def test_transformers_finds_the_provided_functions(package, name):
    with cw.provide_mamba_ssm(replace=True):
        found = use_kernel_func_from_hub_with_fallback(name, package)(lambda: None)
    assert inspect.getclosurevars(found).nonlocals["implementation"] is getattr(cw, name)


def test_the_provided_functions_take_the_calls_of_transformers(make_model, batch, ran, monkeypatch):
    model, tokens = make_model(), {"input_ids": batch["input_ids"]}
    expected, expected_text = gradients(model, tokens), model.eval().generate(**tokens, max_new_tokens=3)
    source = sys.modules[type(model).__module__]
    names = {"mamba_selective_scan": "selective_scan_fn", "mamba_selective_state_update": "selective_state_update"}
    with cw.provide_mamba_ssm(replace=True):  # as when the model's file is imported
        for name in (*names, "mamba_inner_fn", "causal_conv1d_fn", "causal_conv1d_update"):
            package = "mamba_ssm" if name.startswith("mamba") else "causal_conv1d"
            resolve = use_kernel_func_from_hub_with_fallback(names.get(name, name), package)
            monkeypatch.setattr(source, name, resolve(lambda: None))
    for name, gradient in gradients(model, tokens).items():
        assert_near(gradient, expected[name], name=name)
    assert torch.equal(model.eval().generate(**tokens, max_new_tokens=3), expected_text)
    assert ran >= {"selective_scan_backward", "selective_state_update"}


def test_an_installed_package_is_hidden_only_on_request(tmp_path, monkeypatch):
    (tmp_path / "mamba_ssm.py").write_text("installed = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mamba_ssm", raising=False)
    with pytest.raises(crosswave.Error, match=r"mamba_ssm .*replace=True"):
        cw.provide_mamba_ssm()
    with cw.provide_mamba_ssm(replace=True):
        assert importlib.import_module("selective_scan_cuda").fwd is cw.selective_scan_cuda.fwd
        assert importlib.import_module("causal_conv1d_cuda").causal_conv1d_bwd is cw.causal_conv1d_bwd
        assert importlib.import_module("mamba_ssm.ops.triton.layer_norm")._layer_norm_fwd is cw._layer_norm_fwd
    assert importlib.import_module("mamba_ssm").installed
    del sys.modules["mamba_ssm"]


if os.environ.get("CROSSWAVE_TEST_MODEL"):

    def test_a_pretrained_model(device):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            os.environ["CROSSWAVE_TEST_MODEL"], dtype=torch.float32
        )
        prompt = torch.tensor([[510, 5347, 273, 6181, 310]], device=device) % model.config.vocab_size
        assert_generates_alike(model.to(device), {"input_ids": prompt}, 4)


def run_script(path, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *arguments])
    runpy.run_path(str(Path(__file__).parents[2] / path), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_the_example(monkeypatch, capsys, ran):
    tokens, _ = run_script("docs/examples/python/generate.py", monkeypatch, capsys)
    assert len(json.loads(tokens)) == 8
    assert "selective_state_update" in ran


def test_the_timing_script(monkeypatch, capsys, ran):
    lines = run_script("perf/python_models.py", monkeypatch, capsys, "--only", "host", "tiny", "--repeats", "1")
    cases = {row["case"]: row for row in map(json.loads, lines)}
    assert cases["host.rms_norm"]["us"] > 0
    assert all(cases[f"tiny.{name}"]["verified"] for name in ("prefill", "decode", "train"))
    assert ran >= {"selective_scan_backward", "selective_state_update"}
