"""Quantised experts and today's routers, against Transformers' own layers where it has them."""

import pytest
import torch
from support import assert_compiles, assert_matches, assert_near, assert_replays, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("moe_gemm", "quantize_rows")
TOKENS, EXPERTS, WIDTH = 5, 3, 128
GPT_OSS = cw.Clamp(7, 1.702, 1)


def routed(device):
    x = torch.randn(TOKENS, WIDTH, device=device).bfloat16()
    return x, *cw.moe_gating(torch.randn(TOKENS, EXPERTS, device=device), 2)


def products(weight, ids, rows):
    return (weight[ids.long()] * rows[..., None, :]).sum(-1)


def test_gpt_oss_from_its_blocks(device):
    modeling = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    config = modeling.GptOssConfig(hidden_size=WIDTH, intermediate_size=96, num_local_experts=EXPERTS)
    config._experts_implementation = "eager"
    theirs, ours = modeling.GptOssExperts(config).requires_grad_(False), []
    for name, n, k in ("gate_up_proj", 192, WIDTH), ("down_proj", WIDTH, 96):
        blocks = torch.randint(256, (EXPERTS, n, k // 32, 16), dtype=torch.uint8)
        scales = torch.randint(123, 126, blocks.shape[:3], dtype=torch.uint8)
        getattr(theirs, name).copy_(convert_moe_packed_tensors(blocks, scales))
        getattr(theirs, f"{name}_bias").normal_()
        ours.append(
            cw.checkpoint_codes({"blocks": blocks.to(device), "scales": scales.to(device)}, {"quant_method": "mxfp4"})
        )
    x, weights, ids = routed(device)
    biases = {"up_bias": theirs.to(device).gate_up_proj_bias, "down_bias": theirs.down_proj_bias}
    y = cw.moe_experts(x, weights, ids, *ours, **biases, fused_gate="interleaved", clamp=GPT_OSS)
    expected = theirs(x.float(), ids.long(), weights)
    assert (y - expected).abs().max() < 2**-7 * expected.abs().max()  # the inner rows and the result are bf16


@pytest.mark.parametrize("format", ["block_fp8", "int8", "mxfp4"])
def test_activations_are_quantised_before_each_product(device, format):
    x, weights, ids = routed(device)
    up, down = (cw.quantize(torch.randn(EXPERTS, n, WIDTH, device=device) / 8, format) for n in (2 * WIDTH, WIDTH))
    if format == "block_fp8":
        up, down = (w._replace(block_scales=w.block_scales[:, ::128].contiguous(), block_rows=128) for w in (up, down))
    smooth = torch.rand(2, EXPERTS, WIDTH, device=device) + 0.5 if format == "int8" else (None, None)
    options = {"fused_gate": True, "activations": format, "up_smooth": smooth[0], "down_smooth": smooth[1]}

    def layer(x):
        return cw.moe_experts(x, weights, ids, up, down, **options)

    def seen(rows, factors):
        return cw.quantize(rows.float() * (1 if factors is None else factors[ids.long()]), format).dequantize()

    # A rounding may tip a code, so the second product is held to the inner rows that the first really gives.
    rows = cw.quantize(x, format, smooth=smooth[0], smooth_ids=None if smooth[0] is None else ids)
    halves = [type(up)(*(part.chunk(2, 1)[i] if torch.is_tensor(part) else part for part in up)) for i in (0, 1)]
    routing = cw.moe_sorting(weights, ids, EXPERTS, tile_size=16)
    inner = cw.moe_gemm(rows, halves[1], routing, gate_weight=halves[0], activation="silu", out_dtype=x.dtype)
    gate, plain = products(up.dequantize(), ids, seen(x[:, None], smooth[0])).chunk(2, -1)
    assert (inner - functional.silu(gate) * plain).norm() < 2**-7 * inner.float().norm()
    assert_near(
        layer(x), lambda: (products(down.dequantize(), ids, seen(inner, smooth[1])) * weights[..., None]).sum(1)
    )
    assert_compiles(layer, x)
    if device == "cuda":
        assert_replays(layer, x)


def test_a_clamp_has_a_gradient(device):
    _, weights, ids = routed(device)
    routing, clamp = cw.moe_sorting(weights, ids, EXPERTS), cw.Clamp(1.5, 1.702, 1)

    def ours(x, up, gate):
        return cw.moe_gemm(x, up, routing, gate_weight=gate, activation="silu", clamp=clamp, weighted=True)

    def defined(x, up, gate):
        g, u = products(gate, ids, x[:, None]).clamp(max=1.5), products(up, ids, x[:, None]).clamp(-1.5, 1.5)
        return (u + 1) * g * torch.sigmoid(1.702 * g) * weights[..., None]

    given = {
        "x": leaf(TOKENS, 8, device=device),
        **{name: leaf(EXPERTS, 6, 8, device=device) for name in ("up", "gate")},
    }
    assert_matches(ours, defined, **given)
    with torch.no_grad():
        assert_near(ours(**given), lambda: defined(**given))


def test_deepseek_v3s_router_and_its_shared_expert(device):
    logits, bias = torch.randn(9, 64, device=device), torch.randn(64, device=device) / 4
    choice = (logits.sigmoid() + bias).view(9, 8, 8)
    worst = choice.topk(2).values.sum(-1).topk(5, largest=False).indices
    best = choice.scatter(1, worst[..., None].expand(-1, -1, 8), -torch.inf).flatten(1).topk(6).indices
    scores = logits.sigmoid().gather(1, best)
    options = {"correction_bias": bias, "groups": 8, "kept_groups": 3, "scale": 2.5, "shared_experts": 1}
    weights, ids = cw.moe_gating(logits, 6, scoring="sigmoid", renormalize=True, **options)
    assert torch.equal(ids.long(), functional.pad(best, (0, 1), value=64))
    assert_near(weights, functional.pad(2.5 * scores / scores.sum(1, keepdim=True), (0, 1), value=1))


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid", "sqrt_softplus"])
def test_each_scoring_has_a_gradient(device, scoring, renormalize):
    def ours(logits):
        return cw.moe_gating(logits, 3, scoring=scoring, renormalize=renormalize, scale=2.5, shared_experts=1)[0]

    def defined(logits):
        scores = {"softmax": logits.softmax(1), "sigmoid": logits.sigmoid()}.get(
            scoring, functional.softplus(logits).sqrt()
        )
        best = scores.topk(3).values
        return functional.pad(2.5 * best / (best.sum(1, keepdim=True) if renormalize else 1), (0, 1), value=1)

    assert_matches(ours, defined, logits=leaf(4, 9, device=device))


def test_a_block_may_not_span_the_gate_and_the_rest(device):
    codes = torch.zeros(EXPERTS, 128, WIDTH, dtype=torch.float8_e4m3fn, device=device)
    weight = cw.ScaledCodes(codes, None, torch.ones(EXPERTS, 1, 1, device=device), 128, 128)
    with pytest.raises(crosswave.UnsupportedError, match="spans both"):
        cw.moe_experts(*routed(device), weight, weight, fused_gate=True)
