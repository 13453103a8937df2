"""Each recurrent family of Transformers under `patch_transformers`, against its own path in float64."""

import functools
import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers
from model_support import (
    FAMILIES,
    MAMBA,
    SSD,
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

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family(
    "selective_scan", "ssd", "delta_rule", "causal_conv", "norm", "gated_activation", "attention", "moe_gemm"
)

ONE_OF_EACH = ["Jamba", "Bamba", "Qwen3_5Text", "KimiLinear"]
OTHER_FEED_FORWARD = ["NemotronH", "Zamba2", "FalconH1", "Glm5NextText"]  # no gate, an adapter, multipliers, a clamp


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_gradients_and_greedy_tokens(family, device, ran):
    model, batch, recurrence = new_model(family, device), padded_batch(device), FAMILIES[family][0]
    exact = in_float64(
        model, "sdpa" if family in ("Qwen4ExpText", "Glm5NextText") else "eager"
    )  # eager's padding gives NaN
    # Release 5.17's own norm for Falcon-H1 mixes the rows of a step.
    prompts = {name: rows[1:] for name, rows in batch.items()} if family == "FalconH1" else batch
    with cw.patch_transformers() as patch:
        trained, tokens = gradients(on_crosswave(model), batch), generated(model, prompts)
        left = [line for line in patch.report(model).splitlines() if "not on" in line and "linear layers" not in line]
    assert_close(trained, gradients(exact, batch))
    assert_generates(tokens, generated(exact, prompts))
    assert ran >= {name + way for name in (recurrence, "causal_conv", "norm") for way in ("", "_backward")}
    assert "causal_conv_update" in ran
    assert ("attention_backward" in ran) == ("Mamba" not in family)
    assert ("moe_gemm" in ran) == any("experts" in name for name in trained)
    assert "gated_activation_backward" in ran or family in ("Mamba", "FalconMamba", "Mamba2", *OTHER_FEED_FORWARD)
    assert not left


@pytest.mark.parametrize("family", [name for name, (recurrence, _) in FAMILIES.items() if recurrence == SSD])
def test_ssd_trains_through_one_operator_unless_that_would_miss_something(family, device):
    model, batch = new_model(family, device), {"input_ids": padded_batch(device, 9)["input_ids"]}
    expected, mixer = gradients(in_float64(model), batch), next(x for x in model.modules() if hasattr(x, "conv1d"))
    x, calls = torch.randn(1, 3, 16, device=device), []

    def is_fused(**options):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: calls.append(x.shape) or x, lambda x: x):
            calls.clear()
            mixer.train()(x, **options)
        return (1, mixer.conv_dim, 3) not in calls  # the convolution's input

    with cw.patch_transformers():
        assert_close(gradients(model, batch), expected)
        assert is_fused() and not is_fused(attention_mask=torch.ones(1, 3, device=device))
        for layer in mixer.norm, mixer.out_proj:
            with layer.register_forward_hook(lambda *_: None):
                assert not is_fused()


def test_a_feed_forward_layer_keeps_an_activation_that_is_unknown_or_hooked(device, ran):
    model, x = new_model("Qwen3_5Text", device, hidden_act="mish"), torch.randn(2, 16, device=device)
    layer = model.model.layers[0].mlp
    expected = layer(x)
    with cw.patch_transformers():
        assert torch.equal(layer(x), expected)
        layer.act_fn = torch.nn.SiLU()
        with layer.act_fn.register_forward_hook(lambda *_: torch.zeros(())):
            assert not layer(x).any() and not ran
        assert layer(x).any() and ran == {"gated_activation"}


def test_a_graph_refuses_documents_that_only_their_positions_show():
    find = torch.compile(cw.models.documents._from_positions, fullgraph=True, backend="eager")
    assert find(torch.arange(4)[None], 1) == {}
    with pytest.raises(RuntimeError, match="a graph needs seq_idx"):
        find(torch.tensor([[0, 1, 0, 1]]), 1)


def in_pieces(model, tokens, lengths):
    pieces, carried = [], {}
    for places in torch.arange(tokens.shape[1], device=tokens.device).split(lengths):
        output = model(tokens[:, places], position_ids=places[None], use_cache=True, **carried)
        carried = {name: output[name] for name in ("cache", "cache_params", "past_key_values") if name in output}
        pieces.append(output.logits)
    return torch.cat(pieces, 1)


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_chunked_prefill_and_beam_search(family, device):
    model, batch = new_model(family, device), padded_batch(device)
    exact, tokens = in_float64(model), batch["input_ids"]
    with cw.patch_transformers(), torch.no_grad():
        pieces, beams = in_pieces(on_crosswave(model), tokens, [2, 5, 1, 5]), generated(model, batch, num_beams=2)
    assert_close(pieces, exact(tokens, use_cache=False).logits)
    assert_generates(beams, generated(exact, batch, num_beams=2))


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        *((family, "positions") for family in [*FAMILIES, "Lfm2"]),
        *((family, keys) for family in [*ONE_OF_EACH, "Lfm2"] for keys in ("ids", "starts")),
    ],
)
def test_packed_documents_stay_apart(family, keys, device):
    model = new_model(family, device, **{"layer_types": ["conv", "full_attention"]} if family == "Lfm2" else {})
    exact, lengths = in_float64(model), [6, 1, 5]
    batch, weights = (
        packed_batch(device, lengths, keys),
        [each.get_input_embeddings().weight for each in (model, exact)],
    )
    if family in ("Mamba", "Mamba2"):
        model.train().gradient_checkpointing_enable({"use_reentrant": False})
    expected = apart(exact, batch["input_ids"], lengths)
    with cw.patch_transformers():
        ours = on_crosswave(model)(**batch, use_cache=keys == "starts").logits
        gradient = torch.autograd.grad(ours.sin().sum(), weights[0])[0]
    assert_close(ours, expected)
    assert_close(gradient, torch.autograd.grad(expected.sin().sum(), weights[1])[0])


@pytest.mark.parametrize("family", ["Mamba", "Qwen3_5Text"])
def test_rows_of_documents_leave_the_last_one_s_state(family, device):
    model = new_model(family, device, num_hidden_layers=2)
    tokens, ids = padded_batch(device, 12)["input_ids"], (torch.arange(12) >= torch.tensor([[7], [5]])).int().to(device)

    def states(rows, **options):
        cache = transformers.DynamicCache(config=model.config)
        next(layer for layer in model.modules() if hasattr(layer, "conv1d"))(
            model.get_input_embeddings()(rows), cache, **options
        )
        return cache.layers[0].recurrent_states[0]

    expected = torch.cat([states(tokens[:1, 7:]), states(tokens[1:, 5:])])
    with cw.patch_transformers():
        assert_close(states(tokens, seq_idx=ids), expected)


@pytest.mark.parametrize("family", ["Mamba2", "Qwen3_5Text"])
def test_adapters_under_gradient_checkpointing(family, device):
    peft = pytest.importorskip("peft")
    model, batch = new_model(family, device), padded_batch(device)
    targets = ["in_proj"] if family == "Mamba2" else ["in_proj_qkv", "out_proj"]
    model.add_adapter(peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    exact = in_float64(model)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    with cw.patch_transformers():
        ours = gradients(model, batch)
    assert any("lora_A" in name for name in ours)
    assert_close(ours, gradients(exact, batch))


def test_generating_with_a_static_cache_compiles_to_one_graph(device, ran):
    model, batch, graphs = new_model("Qwen3_5MoeText", device), padded_batch(device), []
    expected = generated(in_float64(model), batch, 4)
    torch.compiler.reset()
    compiling = transformers.CompileConfig(
        fullgraph=True, mode=None, backend=lambda graph, _: graphs.append(graph) or graph
    )
    compiling._compile_all_devices = True
    with cw.patch_transformers():
        ours = generated(on_crosswave(model), batch, 4, cache_implementation="static", compile_config=compiling)
    assert_generates(ours, expected)
    assert len(graphs) == 1
    assert {f"crosswave.{name}.default" for name in ("delta_rule", "attention", "moe_gemm", "norm")} <= {
        str(node.target) for node in graphs[0].graph.nodes
    }


@pytest.mark.gpu
def test_generating_with_a_static_cache_replays(device):
    model, batch = new_model("Qwen3_5MoeText", device), padded_batch(device)
    expected = generated(in_float64(model), batch, 6)
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiling = transformers.CompileConfig(fullgraph=True, mode=None, backend="cudagraphs")
    with cw.patch_transformers():
        ours = generated(on_crosswave(model), batch, 6, cache_implementation="static", compile_config=compiling)
    assert_generates(ours, expected)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    assert torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False).roots


def test_the_report_names_every_family_and_what_is_left(device):
    model = new_model("Bamba", device)
    with cw.patch_transformers() as patch:
        lines = str(patch).splitlines()
        assert "not on Crosswave: attention (sdpa)" in patch.report(model)
        assert "attention: crosswave" in patch.report(on_crosswave(model))
    for family, (recurrence, _) in FAMILIES.items():
        folder = getattr(transformers, f"{family}Config").__module__.split(".")[2]
        line = next(line for line in lines if folder in line.partition(": ")[2].split(", "))
        parts = {MAMBA: ["selective scan"], "ssd": ["SSD"], "delta_rule": ["gated delta rule", "KDA"]}[recurrence]
        assert line.strip().startswith(tuple(f"{part}, convolution, norms" for part in parts))
    assert "closed" in str(patch)


def test_what_the_library_cannot_take_runs_on_pytorch_with_a_warning(device, ran):
    exact, tokens = in_float64(new_model("Mamba2", device)), padded_batch(device)["input_ids"]
    with cw.patch_transformers() as patch, pytest.warns(UserWarning, match="float64"):
        logits, report = exact(tokens).logits, patch.report(exact)
    assert torch.equal(logits, exact(tokens).logits) and not ran
    assert "not on Crosswave: a call of the SSD, as its tensors are float64" in report


def test_a_changed_norm_or_kernel_is_left_alone_and_reported(device, ran, monkeypatch):
    model, batch = new_model("Mamba2", device), padded_batch(device)
    source, gated = sys.modules[type(model).__module__], type(model.backbone.layers[0].mixer.norm)
    monkeypatch.setattr(gated, "forward", lambda norm, x, gate, own=gated.forward: own(norm, x, gate.tanh()))
    scan = source.mamba2_chunk_scan
    monkeypatch.setattr(
        source, "mamba2_chunk_scan", lambda hidden_states, *rest, damping=0, **more: scan(hidden_states, *rest, **more)
    )
    with cw.patch_transformers() as patch:
        ours, report = model(**batch).logits, patch.report(model)
    assert_close(ours, model(**batch).logits)
    assert "ssd" not in ran and "damping" in report and f"{gated.__name__} of mamba2, as it computes none" in report


def test_documents_that_cannot_be_kept_apart_are_refused(device):
    model, batch = new_model("Qwen3_5Text", device), packed_batch(device, [6, 5], "starts")
    with cw.patch_transformers():
        output = model(batch["input_ids"], use_cache=True)
        name = "cache" if "cache" in output else "past_key_values"
        run = functools.partial(model, **batch, **{name: output[name]})
        with pytest.raises(crosswave.InvalidArgumentError, match="ends at 11, but the layer has 15 tokens"):
            run()
        with pytest.raises(crosswave.UnsupportedError, match="packed documents follow a filled cache"):
            run(seq_idx=torch.zeros_like(batch["input_ids"]))


def test_the_example(monkeypatch, capsys, ran):
    monkeypatch.setattr(sys, "argv", ["generate.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/python/generate.py"), run_name="__main__")
    tokens, *report = capsys.readouterr().out.splitlines()
    assert len(json.loads(tokens)) == 8
    assert {"ssd", "attention"} <= ran and "  SSD, convolution, norms, feed-forward gates: bamba" in report
