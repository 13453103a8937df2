"""The layer of experts, against PyTorch's operations and Transformers' Mixtral."""

import pytest
import torch
from support import activated, assert_compiles, assert_matches, assert_near, leaf
from transformers.models.mixtral import modeling_mixtral as mixtral

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("moe_gemm", "scatter_mm")

TOKENS, TOP_K, EXPERTS = 7, 2, 4


def routes(device):
    """Expert 3 gets no pair, token 2 names an expert twice, and tokens 4 and 5 have unrouted slots."""
    return torch.tensor([[0, 2], [2, 1], [1, 1], [2, 0], [-1, 2], [-1, -1], [2, 0]], device=device, dtype=torch.int32)


@pytest.mark.parametrize(("dtype", "renormalize"), [(torch.float32, False), (torch.bfloat16, True)])
def test_gating(device, dtype, renormalize):
    logits = (torch.rand(TOKENS, 11).argsort(1) / 4).to(device, dtype).requires_grad_()  # with no ties

    def reference(logits):
        weights = logits.softmax(1).topk(3).values
        return weights / weights.sum(1, keepdim=True) if renormalize else weights

    assert_matches(lambda logits: cw.moe_gating(logits, 3, renormalize=renormalize)[0], reference, logits=logits)
    assert torch.equal(cw.moe_gating(logits, 3, index_dtype=torch.int64)[1], logits.topk(3).indices)


@pytest.mark.parametrize(
    ("id_format", "expected", "padding"),
    [
        ("packed", [0, 0x01000002, 0x01000000, 1, 2, 0x01000001], 0x02000003),
        ("flat", [0, 5, 1, 2, 4, 3], 6),
        ("token", [0, 2, 0, 1, 2, 1], 3),
    ],
)
def test_sorting(device, id_format, expected, padding):
    ids, weights = torch.tensor([[0, 2], [2, 3], [2, 0]], device=device), leaf(3, 2, device=device)
    routing = cw.moe_sorting(weights, ids, 4, tile_size=4, id_format=id_format)
    assert routing.counts.tolist() == [12, 3]
    assert routing.expert_ids.tolist() == [0, 2, 3, -1]
    used, pairs = [0, 1, 4, 5, 6, 8], [0, 5, 1, 2, 4, 3]
    assert routing.token_ids.tolist() == [expected[used.index(i)] if i in used else padding for i in range(16)]
    assert torch.equal(routing.weights[used], weights.flatten()[pairs])
    positions = torch.arange(16.0, device=device)
    if id_format == "token":
        with pytest.raises(crosswave.UnsupportedError, match="no gradient"):
            routing.weights.backward(positions)
    else:
        assert torch.autograd.grad(routing.weights, weights, positions)[0].tolist() == [[0, 4], [5, 8], [6, 1]]


def test_the_last_slot_of_255_and_empty_experts(device):
    ids, weights = torch.zeros(1, 255, dtype=torch.int32, device=device), leaf(1, 255, device=device)
    routing = cw.moe_sorting(weights, ids, 2, keep_empty_experts=True)
    assert routing.expert_ids.tolist() == [0] * 8 + [1]
    assert_near(torch.autograd.grad(routing.weights.square().sum(), weights)[0], 2 * weights)


def grouped(ids, a, weight, bias=None):
    rows = a[:, None] if a.dim() == 2 else a
    return (weight[ids] @ rows[..., None])[..., 0] + (0 if bias is None else bias[ids])


@pytest.mark.parametrize(
    ("dtype", "activation", "extras", "per_pair", "sum_slots"),
    [
        (torch.float32, None, [], False, False),
        (torch.float32, "relu", ["bias", "scales"], True, True),
        (torch.float32, "gelu", ["bias", "gate_weight", "gate_bias", "scales"], True, False),
        (torch.float16, "silu", ["gate_weight"], False, True),
        (torch.float32, "gelu_tanh", ["gate_weight"], False, True),
        (torch.float32, "squared_relu", ["bias"], False, True),
        (torch.bfloat16, None, ["scales"], True, True),
    ],
)
def test_grouped_product_and_gradients(device, dtype, activation, extras, per_pair, sum_slots):
    ids, live = routes(device), torch.tensor([TOKENS - 1], device=device, dtype=torch.int32)
    listed = (ids >= 0) & (torch.arange(TOKENS, device=device) < live)[:, None]

    def ours(a, weight, scales=None, **others):
        weights = torch.ones_like(ids) if scales is None else scales
        routing = cw.moe_sorting(weights, ids, EXPERTS, tile_size=2, live_tokens=live)
        options = {"activation": activation, "weighted": scales is not None, "sum_slots": sum_slots}
        return cw.moe_gemm(a, weight, routing, **others, **options)

    def reference(a, weight, bias=None, gate_weight=None, gate_bias=None, scales=1):
        u = grouped(ids, a, weight, bias)
        before = u if gate_weight is None else grouped(ids, a, gate_weight, gate_bias)
        terms = activated(before, activation) * (1 if gate_weight is None else u)
        terms = terms * (listed * scales)[..., None]
        return terms.sum(1) if sum_slots else terms

    sizes = {"a": (TOKENS, TOP_K, 16) if per_pair else (TOKENS, 16), "scales": (TOKENS, TOP_K)}
    sizes |= {
        "weight": (EXPERTS, 9, 16),
        "gate_weight": (EXPERTS, 9, 16),
        "bias": (EXPERTS, 9),
        "gate_bias": (EXPERTS, 9),
    }
    operands = {name: leaf(*sizes[name], device=device, dtype=dtype) for name in ["a", "weight", *extras]}
    assert_matches(ours, reference, **operands)


def layer(x, router, gate_up, down, **options):
    gate, up = gate_up.chunk(2, 1)
    routing = cw.moe_gating(x.flatten(0, -2) @ router.T, TOP_K, renormalize=True)
    return cw.moe_experts(x, *routing, up, down, gate_weight=gate, **options)


def parameters(device, tokens=5):
    sizes = [(2, tokens, 16), (EXPERTS, 16), (EXPERTS, 48, 16), (EXPERTS, 16, 24)]
    return [(torch.randn(size, device=device) / 2).requires_grad_() for size in sizes]


def test_a_whole_layer_equals_mixtral(device):
    config = mixtral.MixtralConfig(
        hidden_size=16,
        intermediate_size=24,
        num_local_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
        num_attention_heads=2,
    )
    block = mixtral.MixtralSparseMoeBlock(config)
    names = "gate.weight", "experts.gate_up_proj", "experts.down_proj"

    def theirs(x, **weights):
        return torch.func.functional_call(block, dict(zip(names, weights.values(), strict=True)), x)

    operands = dict(zip(("x", "router", "gate_up", "down"), parameters(device), strict=True))
    assert_matches(layer, theirs, **operands)
    with torch.no_grad():
        assert_near(layer(**operands, allow_atomics=True), lambda: theirs(**operands))


def test_masked_experts_split_the_layer(device):
    x, scales, ids = leaf(TOKENS, 16, device=device), leaf(TOKENS, TOP_K, device=device), routes(device)
    sizes = {"up_weight": (8, 16), "up_bias": (8,), "down_weight": (16, 8), "down_bias": (16,)}
    weights = {name: leaf(EXPERTS, *size, device=device) for name, size in sizes.items()}
    even = torch.arange(EXPERTS, device=device) % 2 == 0

    def halves(x, scales, **weights):
        kept = [(mask, {name: weight[mask] for name, weight in weights.items()}) for mask in (even, ~even)]
        return sum(cw.moe_experts(x, scales, ids, **part, activation="gelu", expert_mask=mask) for mask, part in kept)

    def whole(x, scales, up_weight, up_bias, down_weight, down_bias):
        inner = activated(grouped(ids, x, up_weight, up_bias), "gelu")
        return (grouped(ids, inner, down_weight, down_bias) * (scales * (ids >= 0))[..., None]).sum(1)

    assert_matches(halves, whole, x=x, scales=scales, **weights)


def test_ids_past_the_experts_are_errors_unless_skipped(device):
    x, weight, scales = leaf(TOKENS, 8, device=device), leaf(2, 8, 8, device=device), leaf(TOKENS, TOP_K, device=device)
    ids = routes(device)
    with pytest.raises(crosswave.BadIndexError, match="moe_sorting"):
        cw.moe_experts(x, scales, ids, weight, weight)
        crosswave.check_indices()
    results = [
        cw.moe_experts(x, scales, ids, weight, weight, bad_index="skip"),
        cw.moe_experts(x, scales, torch.where(ids < 2, ids, -1), weight, weight),
    ]
    skipped, unrouted = ((y, torch.autograd.grad(y.sum(), (x, weight, scales))) for y in results)
    crosswave.check_indices()
    torch.testing.assert_close(skipped, unrouted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mask", "experts", "operation"),
    [
        ([True, False, True, False], 4, "moe_gemm"),  # with all the experts' weights
        ([False, False, True, True], 1, "moe_gemm"),
        ([-1, -1, 0, 1], 2, "moe_sorting"),  # vLLM's expert_map
        ([0, 1, 2, 3], 4, "moe_sorting"),
    ],
)
def test_a_mask_must_keep_the_experts_of_the_weights(device, mask, experts, operation):
    x, ids, weight = torch.ones(TOKENS, 8, device=device), routes(device), torch.ones(experts, 8, 8, device=device)
    mask = torch.tensor(mask, device=device, dtype=None if isinstance(mask[0], bool) else torch.int32)
    with pytest.raises(crosswave.BadIndexError, match=operation):
        routing = cw.moe_sorting(ids, ids, EXPERTS, expert_mask=mask)
        crosswave.check_indices()
        cw.moe_gemm(x, weight, routing)
        crosswave.check_indices()


def test_a_list_that_is_too_short_is_an_error(device):
    ids, a, weight = routes(device), torch.ones(TOKENS, 8, device=device), torch.ones(EXPERTS, 8, 8, device=device)
    routing = cw.moe_sorting(ids, ids, EXPERTS, tile_size=4)
    with pytest.raises(crosswave.BadIndexError, match="moe_gemm"):
        cw.moe_gemm(a, weight, routing._replace(token_ids=routing.token_ids[:4]))
        crosswave.check_indices()


def test_a_list_whose_experts_descend_has_the_right_gradients(device):
    ids = torch.tensor([[2], [0]], device=device)
    token_ids, expert_ids, counts = (torch.tensor(x, device=device).int() for x in ([0, 1], [2, 0], [2]))
    routing = cw.MoeRouting(torch.ones(2, device=device), token_ids, expert_ids, counts, 1, 1)
    assert_matches(
        lambda a, weight: cw.moe_gemm(a, weight, routing),
        lambda a, weight: grouped(ids, a, weight),
        a=leaf(2, 4, device=device),
        weight=leaf(3, 5, 4, device=device),
    )


@pytest.mark.parametrize(("dtype", "size"), [(torch.float16, 2.0**-27), (torch.bfloat16, 1.0)])
def test_wide_results_keep_their_range_in_the_backward_pass(device, dtype, size):
    a, weight = (torch.full(s, 1024.0, device=device, dtype=dtype, requires_grad=True) for s in [(1, 2), (1, 2, 2)])
    bias, scales = torch.zeros(1, 2, device=device, requires_grad=True), torch.ones(1, 1, device=device)
    routing = cw.moe_sorting(scales.requires_grad_(), torch.zeros(1, 1, dtype=torch.int32, device=device), 1)
    y = cw.moe_gemm(a, weight, routing, bias=bias, weighted=True, sum_slots=True, out_dtype=torch.float32)
    seed = size * torch.tensor([[1 + 2**-9, 1]], device=device)
    da, dbias, dscales = torch.autograd.grad(y, (a, bias, scales), seed)
    assert torch.equal(da, (1024 * seed.sum()).expand(1, 2).to(dtype))
    assert torch.equal(dbias, seed)
    assert dscales.item() == 2**21 * seed.sum().item()


def test_no_tokens_give_zero_gradients(device):
    operands = parameters(device, 0)
    y = layer(*operands)
    assert y.shape == (2, 0, 16)
    for gradient, operand in zip(torch.autograd.grad(y.sum(), operands), operands, strict=True):
        assert torch.equal(gradient, torch.zeros_like(operand))


def test_opcheck(device):
    operators, weights = torch.ops.crosswave, leaf(TOKENS, TOP_K, device=device)
    torch.library.opcheck(operators.moe_gating, (leaf(TOKENS, EXPERTS, device=device), TOP_K, False, torch.int32))
    torch.library.opcheck(operators.moe_sorting, (routes(device), weights, None, None, EXPERTS, 4, False, "packed"))
    routing = cw.moe_sorting(weights.detach(), routes(device), EXPERTS, tile_size=4)
    operands = [leaf(*sizes, device=device) for sizes in [(TOKENS, 8), *[(EXPERTS, 5, 8), (EXPERTS, 5)] * 2]]
    lists = routing.weights.requires_grad_(), routing.token_ids, routing.expert_ids, routing.counts, TOP_K, 4
    torch.library.opcheck(operators.moe_gemm, (*operands, *lists, "silu", True, torch.float32, False))


def test_compiles_under_autocast(device):
    def run(*operands):
        with torch.autocast(device, torch.bfloat16):
            return layer(*operands)

    operands = parameters(device)
    assert run(*operands).dtype == torch.bfloat16
    assert_compiles(run, *operands)


@pytest.mark.gpu
def test_a_graph_replays_on_new_routes(device):
    operands = [operand.detach() for operand in parameters(device)]
    layer(*operands)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(*operands)
    operands[0].normal_()
    graph.replay()
    assert_near(y, layer(*operands))


def test_errors(device):
    ids, a, weight = routes(device), torch.ones(TOKENS, 8, device=device), torch.ones(EXPERTS, 8, 8, device=device)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"weight\.sizes\[2\] is 7: it must be 8"):
        cw.moe_gemm(a, weight[..., :7], cw.moe_sorting(ids, ids, EXPERTS))
    with pytest.raises(crosswave.UnsupportedError, match="takes 'packed'"):
        cw.moe_gemm(a, weight, cw.moe_sorting(ids, ids, EXPERTS, id_format="flat"))
    with pytest.raises(crosswave.InvalidArgumentError, match="routes 7 tokens, but x has 6"):
        cw.moe_experts(a[:6], ids, ids, weight, weight)
    with pytest.raises(crosswave.InvalidArgumentError, match="up_weight has 4 experts, but down_weight has 2"):
        cw.moe_experts(a, ids, ids, weight, weight[:2])
    with pytest.raises(crosswave.InvalidArgumentError, match="their tokens differ"):
        cw.moe_experts(a[:6].view(2, 3, 8), ids[:6], ids[:6].view(3, 2, TOP_K), weight, weight)
    with pytest.raises(crosswave.InvalidArgumentError, match="sorted for 3 experts, but weight has 4"):
        cw.moe_gemm(a, weight, cw.moe_sorting(ids, ids, 3))
    with pytest.raises(crosswave.InvalidArgumentError, match="sorted for 6 tokens, but a has 7"):
        cw.moe_gemm(a, weight, cw.moe_sorting(ids[:6], ids[:6], EXPERTS))
    with pytest.raises(crosswave.InvalidArgumentError, match=r"topk_weights is torch\.float64"):
        cw.moe_sorting(ids.double(), ids, EXPERTS)
    with pytest.raises(crosswave.Error, match="top_k"):
        cw.moe_gating(a, 9)
