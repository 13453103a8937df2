"""Transformers' models with Crosswave, against their own PyTorch path. CTest runs this on older releases too."""

import copy
import functools
import importlib
import os
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from support import assert_near

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("selective_scan", "causal_conv", "norm")


# Without its folder, a run that CTest names after an older release would pass on the newest.
assert transformers.__version__.startswith(os.environ.get("CROSSWAVE_TEST_TRANSFORMERS", "")), "run setup.sh oracles"

RELEASE_4 = transformers.__version__.startswith("4.")
TOKENS = {"vocab_size": 61, "hidden_size": 16, "tie_word_embeddings": False, "eos_token_id": None}
MAMBA = {"state_size": 8, "time_step_rank": 3, "num_hidden_layers": 2, "use_bias": True}
HYBRID = {"intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "mamba_d_state": 8}
SIZES = {
    "Mamba": MAMBA,
    "FalconMamba": MAMBA,
    "Jamba": HYBRID
    | {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_dt_rank": 3}
    | {"num_experts_per_tok": 1, "use_mamba_kernels": False},
    "Zamba": HYBRID | {"num_hidden_layers": 3, "mamba_dt_rank": 3, "use_mamba_kernels": False},
    "Qwen3Next": {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "num_experts": 0}
    | {"intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    | {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 4},
}
SWITCHES = {"patched": cw.patch_transformers, "provided": functools.partial(cw.provide_mamba_ssm, replace=True)}
FORWARD = {"causal_conv", "selective_scan"}


def new_model(family, device, **options):
    config = getattr(transformers, f"{family}Config")(**TOKENS | SIZES[family] | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():  # fresh biases are 0 and steps tiny, which would hide a mistake in either
        for name, parameter in model.named_parameters():
            fresh = 0 if name.endswith(("dt_proj.bias", "dt_proj_bias")) else 1
            parameter.mul_(fresh).add_(0.2 * torch.randn_like(parameter))
    return model.to(device)


@pytest.fixture(params=["Mamba", "FalconMamba"])
def make_model(request, device):
    return functools.partial(new_model, request.param, device)


@pytest.fixture(params=SWITCHES)
def switch(request):
    return SWITCHES[request.param]


@pytest.fixture
def batch(device):
    """The second row is padded on the left."""
    mask = torch.arange(19, device=device) >= torch.tensor([[0], [6]], device=device)
    return {"input_ids": torch.randint(1, 61, (2, 19), device=device), "attention_mask": mask.long()}


@pytest.fixture
def gapped(batch):
    """With the first token kept, so that attention has no row without a key, whose result would be all rounding."""
    batch["attention_mask"][:, 0] = 1
    return batch


def gradients(model, batch):
    output = model.train()(**batch, labels=batch["input_ids"])
    named = dict(model.named_parameters())
    return {"logits": output.logits} | dict(zip(named, torch.autograd.grad(output.loss, named.values()), strict=True))


def assert_trains_alike(model, batch, switch=cw.patch_transformers):
    with switch():
        ours = gradients(model, batch)
    assert_near(ours, lambda: gradients(model, batch))


@torch.no_grad()
def logits(model, tokens, **options):
    return model(tokens, use_cache=False, **options).logits


def assert_generates_alike(model, batch, tokens, switch=cw.patch_transformers):
    options = {"max_new_tokens": tokens, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected = model.eval().generate(**batch, **options).sequences
    with switch():
        ours = model.generate(**batch, **options)
    assert torch.equal(ours.sequences, expected)
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, tokens - 1), value=1)
    assert_near(torch.stack(ours.logits, 1), lambda: logits(model, expected[:, :-1], attention_mask=mask)[:, -tokens:])
    return expected[:, -tokens:]


def in_pieces(model, tokens, lengths):
    """The logits of calls that pass the cache on."""
    pieces, carried, start = [], {}, 0
    for piece in tokens.split(lengths, 1):
        if RELEASE_4 and start:
            carried["cache_position"] = torch.arange(start, start + piece.shape[1], device=piece.device)
        output = model(piece, use_cache=True, **carried)
        carried = {name: output[name] for name in ("cache", "cache_params", "past_key_values") if name in output}
        pieces.append(output.logits)
        start += piece.shape[1]
    return torch.cat(pieces, 1)


def assert_continues(model, tokens, lengths, switch=cw.patch_transformers):
    with switch(), torch.no_grad():
        ours = in_pieces(model.eval(), tokens, lengths)
    assert_near(ours, lambda: logits(model, tokens))


def test_greedy_tokens(make_model, batch, ran, switch):
    assert assert_generates_alike(make_model(), batch, 6, switch).unique().numel() > 3
    assert ran == FORWARD | {"norm", "causal_conv_update", "selective_state_update"}


@pytest.mark.parametrize(("padding", "name"), [("none", "patched"), ("left", "provided"), ("right", "patched")])
def test_training_is_fused_and_keeps_the_mask(make_model, batch, ran, padding, name):
    switch = SWITCHES[name]
    model, mask = make_model(use_conv_bias=padding != "none"), batch.pop("attention_mask")
    batch |= {"none": {}, "left": {"attention_mask": mask}, "right": {"attention_mask": mask.flip(1)}}[padding]
    assert_trains_alike(model, batch, switch)
    assert ran == {operation + suffix for operation in (*FORWARD, "norm") for suffix in ("", "_backward")}
    with switch():
        model.backbone.layers[0].mixer.register_forward_hook(lambda *call: ran.add(call[2].grad_fn.name()))
        model(**batch)
    assert "_RecomputingBackward" in ran


class Adapted(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


ALTERATIONS = {
    "hook": lambda layer: layer.register_forward_hook(lambda layer, inputs, output: 2 * output),
    "backward hook": lambda layer: layer.register_full_backward_pre_hook(lambda layer, given: (2 * given[0],)),
    "own forward": lambda layer: setattr(layer, "forward", lambda x, forward=layer.forward: 2 * forward(x)),
    "adapter": lambda layer: setattr(layer, "__class__", Adapted),
}


@pytest.mark.parametrize(
    ("layer", "alteration"),
    [("out_proj", "hook"), ("out_proj", "backward hook"), ("x_proj", "own forward"), ("x_proj", "adapter")]
    + [("dt_proj", "adapter"), ("conv1d", "hook")] * RELEASE_4,  # release 5 itself calls neither
)
def test_an_altered_layer_is_not_bypassed(device, batch, layer, alteration):
    model = new_model("Mamba", device, num_hidden_layers=1)
    ALTERATIONS[alteration](getattr(model.backbone.layers[0].mixer, layer))
    assert_trains_alike(model, batch, SWITCHES["provided"])


@pytest.mark.parametrize(("width", "lengths"), [(4, [16, 8]), (8, [2, 1, 3, 1, 12, 5])])
def test_a_prompt_in_pieces_gives_the_logits_of_one(make_model, device, switch, width, lengths):
    assert_continues(make_model(conv_kernel=width), torch.randint(61, (2, 24), device=device), lengths, switch)


def test_a_wide_convolution(make_model, batch):
    model = make_model(conv_kernel=8)
    assert_trains_alike(model, batch)
    assert_generates_alike(model, batch, 3)


@pytest.mark.parametrize("family", ["Jamba"] if RELEASE_4 else ["Jamba", "Zamba"])
def test_a_hybrid_that_is_already_imported_is_switched(family, device, gapped, ran):
    model = new_model(family, device)
    assert_trains_alike(model, gapped, SWITCHES["provided"])
    assert_generates_alike(model, gapped, 3, SWITCHES["provided"])
    assert ran >= FORWARD | {"selective_scan_backward", "causal_conv_update", "selective_state_update"}
    if not RELEASE_4:  # whose Jamba makes a cache only in `generate`
        assert_continues(model, gapped["input_ids"], [9, 1, 9], SWITCHES["provided"])


def import_afresh(package, monkeypatch):
    parent, name = importlib.import_module(f"transformers.models.{package}"), f"modeling_{package}"
    monkeypatch.setattr(parent, name, importlib.import_module(f"{parent.__name__}.{name}"))
    monkeypatch.delitem(sys.modules, f"{parent.__name__}.{name}")
    return importlib.import_module(f"{parent.__name__}.{name}")


def test_a_model_imported_later_is_switched_until_the_end(make_model, batch, ran, monkeypatch, device):
    first = make_model()
    with SWITCHES["provided"]():
        source = import_afresh(first.config.model_type, monkeypatch)
        model = getattr(source, type(first).__name__)(first.config).to(device)
        ours = gradients(model, batch)
    assert ran >= FORWARD
    assert "class " in source.__loader__.get_source(source.__name__)
    ran.clear()
    assert_near(ours, lambda: gradients(model, batch))
    assert not ran


@pytest.mark.parametrize("package", ["mamba2", "zamba" if transformers.__version__.startswith("4.46") else "zamba2"])
def test_other_models_still_import(package, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # release 4 looks for the packages only then
    with SWITCHES["provided"]():
        assert import_afresh(package, monkeypatch).__name__.endswith(package)


@pytest.mark.family("delta_rule")
@pytest.mark.skipif(RELEASE_4, reason="release 4 looks for fla once, and only with a GPU")
def test_a_delta_rule_model_finds_fla(batch, ran, monkeypatch, device):
    own = new_model("Qwen3Next", device)
    own.model.layers[0].linear_attn.A_log.data.fill_(-2)  # fresh heads forget at once, which would hide the state
    # Later releases keep CPU tensors from fla, and the emulator has no others.
    monkeypatch.setattr(transformers.integrations.hub_kernels, "_PACKAGE_SUPPORTED_DEVICES", {}, raising=False)
    with cw.provide_fla(replace=True):
        model = import_afresh("qwen3_next", monkeypatch).Qwen3NextForCausalLM(own.config).to(device)
        model.load_state_dict(own.state_dict())
        ours = gradients(model, batch)
    assert ran == {"delta_rule", "delta_rule_backward"}
    assert_near(ours, lambda: gradients(own, batch))


def test_transformers_detects_the_packages(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    utilities = transformers.utils.import_utils
    with SWITCHES["provided"]():
        if RELEASE_4:
            assert utilities.is_mamba_ssm_available() and utilities.is_causal_conv1d_available()
            assert utilities.is_mamba_2_ssm_available()
            assert import_afresh("falcon_mamba", monkeypatch).selective_scan_fn is cw.selective_scan_fn
        else:
            resolve = transformers.integrations.use_kernel_func_from_hub_with_fallback
            found = resolve("selective_scan_fn", "mamba_ssm")(lambda: None)
            function = found.forward if isinstance(found, torch.nn.Module) else found
            assert cw.selective_scan_fn in reachable(function)


def reachable(function):
    """What its closure holds, and the closures of those."""
    held = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    return held + [inner for thing in held for inner in reachable(thing)]


if RELEASE_4:

    def test_falcon_mamba_s_own_fused_function_reaches_the_kernels(device, ran):
        mixer = new_model("FalconMamba", device).backbone.layers[0].mixer
        weights = [mixer.conv1d.weight, mixer.conv1d.bias, mixer.x_proj.weight, mixer.dt_proj.weight]
        weights += [mixer.out_proj.weight, None, -mixer.A_log.exp(), None, None, mixer.D, mixer.dt_proj.bias]
        xz, gain = torch.randn(2, 64, 9, device=device, requires_grad=True), torch.rand(8, device=device)
        with SWITCHES["provided"]():
            theirs = importlib.import_module("transformers.kernels.falcon_mamba").mamba_inner_fn
        out = theirs(xz, *weights), theirs(xz, *weights, b_rms_weight=gain)
        gradient = torch.autograd.grad(out[0].sum(), xz)
        assert ran == FORWARD | {"norm", "causal_conv_backward", "selective_scan_backward"}
        expected = cw.mamba_inner_fn(xz, *weights), cw.mamba_inner_fn(xz, *weights, b_rms_weight=gain)
        torch.testing.assert_close((out, gradient), (expected, torch.autograd.grad(expected[0].sum(), xz)))

    def test_zamba_s_own_path_runs_and_never_forgets_a_cache(device, batch):
        mixer = next(layer for layer in new_model("Zamba", device).modules() if hasattr(layer, "slow_forward"))
        x, mask = torch.randn(2, 19, 16, device=device), batch["attention_mask"]
        with SWITCHES["provided"]():
            ours = mixer.cuda_kernels_forward(x, None, mask)
            with pytest.raises(crosswave.UnsupportedError, match="several tokens follow a filled cache"):
                mixer.cuda_kernels_forward(x, SimpleNamespace(has_previous_state=True))
        assert_near(ours, lambda: mixer.slow_forward(x, None, mask))

else:

    def test_pieces_continue_in_a_mixer_that_kept_its_first_forward(device):
        model = new_model("Mamba", device)
        for layer in model.backbone.layers:
            layer.mixer.forward = layer.mixer.forward  # as loading with a device map does
        assert_continues(model, torch.randint(61, (1, 12), device=device), [7, 5])

    def test_gradients_pass_through_the_cache(make_model, device):
        model, tokens = make_model().eval(), torch.randint(61, (1, 12), device=device)
        weight = model.backbone.layers[0].mixer.in_proj.weight
        with cw.patch_transformers():
            ours = torch.autograd.grad(in_pieces(model, tokens, [7, 5])[:, 7:].sum(), weight)
        assert_near(ours, lambda: torch.autograd.grad(model(tokens, use_cache=False).logits[:, 7:].sum(), weight))

    def test_a_dilated_convolution_is_left_to_transformers(device):
        source = importlib.import_module("transformers.models.mamba.modeling_mamba")
        x, weight = torch.randn(1, 4, 9, device=device), torch.randn(4, 3, device=device)
        expected = source.causal_conv1d_fn(x, weight, dilation=2)
        with cw.patch_transformers():
            assert torch.equal(source.causal_conv1d_fn(x, weight, dilation=2), expected)

    def test_a_changed_mixer_is_refused(make_model, monkeypatch):
        mixer = type(make_model().backbone.layers[0].mixer)
        monkeypatch.setattr(mixer, "forward", lambda self, hidden_states, memory=None: hidden_states)
        with pytest.raises(crosswave.UnsupportedError, match="its mixer takes hidden_states, memory"):
            cw.patch_transformers()


def test_another_release_is_refused_by_name(make_model, batch, monkeypatch):
    model = make_model()
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.9.0")
    with pytest.raises(crosswave.UnsupportedError, match=r"Transformers 5\.9\.0"):
        cw.patch_transformers()
    with SWITCHES["provided"](), pytest.raises(crosswave.UnsupportedError, match=r"Transformers 5\.9\.0"):
        model(**batch)


def test_gradient_checkpointing(make_model, batch):
    model = make_model()
    model.gradient_checkpointing_enable({"use_reentrant": False})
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


def test_another_activation(make_model, batch):
    if not RELEASE_4:
        return assert_trains_alike(make_model(hidden_act="gelu"), batch)
    with cw.patch_transformers(), pytest.raises(crosswave.UnsupportedError, match="activation is 'gelu'"):
        make_model(hidden_act="gelu").train()(**batch)


def test_the_model_compiles_to_one_graph(make_model, batch):
    model = make_model(num_hidden_layers=1)
    compiled = copy.deepcopy(model)
    torch.compiler.reset()
    compiled.backbone.compile(fullgraph=True, backend="aot_eager")
    with cw.patch_transformers():
        ours = gradients(compiled, batch)
    assert_near(ours, lambda: gradients(model, batch))


def test_pieces_compile_to_one_graph_each(device):
    model, tokens = new_model("Mamba", device, num_hidden_layers=1).eval(), torch.randint(61, (1, 12), device=device)
    compiled = copy.deepcopy(model)
    torch.compiler.reset()
    compiled.backbone.layers[0].compile(fullgraph=True, backend="eager")
    with cw.patch_transformers(), torch.no_grad():
        ours = in_pieces(compiled, tokens, [6, 5, 1])
    assert_near(ours, lambda: logits(model, tokens))


def test_switches_end_in_any_order(make_model, batch, ran):
    model, first, second = make_model(), cw.patch_transformers(), SWITCHES["provided"]()
    first.close()
    model(**batch)
    second.close()
    assert ran >= FORWARD
    ran.clear()
    model(**batch)
    assert not ran


def test_the_patch_ends_and_hides_no_package(make_model, batch, ran):
    with cw.patch_transformers(), cw.patch_transformers():
        assert getattr(sys.modules.get("mamba_ssm"), "selective_scan_fn", None) is not cw.selective_scan_fn
    gradients(make_model(), batch)
    assert not ran


if os.environ.get("CROSSWAVE_TEST_MODEL"):

    def test_a_pretrained_model(device):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            os.environ["CROSSWAVE_TEST_MODEL"], dtype=torch.float32
        )
        prompt = torch.tensor([[510, 5347, 273, 6181, 310]], device=device) % model.config.vocab_size
        assert_generates_alike(model.to(device), {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}, 4)
