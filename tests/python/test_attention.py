import inspect
import itertools
import math

import pytest
import support
import torch
from attention_support import assert_matches, weights_of
from support import assert_compiles, assert_near, assert_within, leaf
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("attention")

BATCH, HEADS, QUERIES, KEYS, SIZE = 2, 2, 7, 11, 16
HALF = torch.float16


def pytorch(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    """PyTorch's result. Its gradient comes from the formula, whose division makes rowsum(dO O) a step of its own.

    The kernels take that sum from the rounded O, so each element's bound must know the size of its terms.
    """
    with sdpa_kernel(SDPBackend.MATH), torch.no_grad():
        result = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.where(attn_mask, -math.inf)
    weights = weights_of(scores)
    formula = weights @ value / weights.sum(-1, keepdim=True).clamp(min=1e-30)
    return result + (formula - formula.detach())


def operands(device, query=(BATCH, HEADS), key=None, value=None, dtype=HALF):
    key = query if key is None else key
    return {
        "query": leaf(*query, QUERIES, SIZE, device=device, dtype=dtype),
        "key": leaf(*key, KEYS, SIZE, device=device, dtype=dtype),
        "value": leaf(*(key if value is None else value), KEYS, 8, device=device, dtype=dtype),
    }


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def test_the_signature_is_that_of_pytorch():
    theirs = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    ours = inspect.signature(cw.scaled_dot_product_attention).parameters.values()
    defaults = [argument.default_value if argument.has_default_value() else inspect._empty for argument in theirs]
    assert [(p.name, p.default) for p in ours] == list(zip((a.name for a in theirs), defaults, strict=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": -0.4}])
def test_options(device, dtype, options):
    assert_matches(cw.scaled_dot_product_attention, pytorch, **operands(device, dtype=dtype), **options)


@pytest.mark.parametrize(
    ("query", "key", "value", "mask", "enable_gqa"),
    [
        ((), (), (), (), False),
        ((3,), (3,), (3,), (3,), False),
        ((3,), (), (1,), (), False),
        ((2, 1), (1, 3), (3,), (2, 1), False),
        ((2, 2, 2), (2, 2, 2), (2, 2, 2), (2, 1, 1), False),
        ((2, 1, 2), (2, 1), (2, 2, 2), (1, 2, 2), False),
        ((2, 4), (2, 2), (2, 2), (4,), True),
        ((2, 1, 6), (2, 1, 2), (2, 1, 3), (), True),
        ((0, 2), (0, 2), (0, 2), (2,), False),
    ],
)
def test_leading_axes_broadcast(device, query, key, value, mask, enable_gqa):
    assert_matches(
        cw.scaled_dot_product_attention,
        pytorch,
        **operands(device, query, key, value),
        attn_mask=leaf(*mask, QUERIES, KEYS, device=device, dtype=HALF),
        enable_gqa=enable_gqa,
    )


@pytest.mark.parametrize("sizes", [*itertools.product((BATCH, 1), (HEADS, 1), (QUERIES, 1), (KEYS, 1)), (KEYS,), ()])
def test_a_bias_of_every_shape_has_its_gradient(device, sizes):
    inputs, bias = operands(device).values(), leaf(*sizes, device=device, dtype=HALF)
    query, key, value = (x.double() for x in inputs)
    scores = query @ key.mT / math.sqrt(SIZE) + bias.double()
    # Softmax ignores a bias that is the same for all keys, and the log-sum-exp does not.
    theirs = scores.softmax(-1) @ value, scores.logsumexp(-1)
    ours = cw.attention_with_lse(*inputs, bias)
    assert_near(ours, lambda: (scores.softmax(-1) @ value, scores.logsumexp(-1)), HALF)

    seeds = torch.randn_like(ours[0]), 1 + torch.rand_like(ours[1])
    (gradient,) = torch.autograd.grad(ours, bias, seeds)
    (terms,) = torch.autograd.grad(theirs, scores, [seed.double() for seed in seeds])
    # O's roundings reach each term through rowsum(dO O), and then the sum is rounded.
    rowsum = (seeds[0].abs() * (scores.softmax(-1) @ value.abs())).sum(-1, keepdim=True)
    bound = torch.finfo(HALF).eps * (terms.abs() + scores.softmax(-1) * rowsum) + 2**-24
    assert_within(gradient, terms.sum_to_size(sizes), bound.sum_to_size(sizes))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_a_bias_keeps_its_digits(device, dtype):
    query, key, value = (leaf(1, 1, rows, SIZE, device=device, dtype=torch.bfloat16) for rows in (2, 2048, 2048))
    bias = (0.5 * torch.arange(2048, device=device, dtype=torch.float64))[None].to(dtype).requires_grad_()
    inputs = {"query": query, "key": key, "value": value, "attn_mask": bias}
    error = cw.scaled_dot_product_attention(**inputs).double() - pytorch(*(x.double() for x in inputs.values()))
    assert error.abs().max() < 0.01
    inputs = {name: x[..., -40:, :] if name in ("key", "value") else x for name, x in inputs.items()}
    inputs["attn_mask"] = bias[:, -40:]
    # The bias is a huge term, but is not rounded: so the bound must be one that the largest element limits.
    support.assert_matches(cw.scaled_dot_product_attention, pytorch, torch.bfloat16, **inputs)


class LargestBuffer(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.elements = max(self.elements, tensor.untyped_storage().nbytes() // tensor.element_size())
        return result


@pytest.mark.parametrize("batch", [(1,), (2, 2)])
@pytest.mark.parametrize("kind", ["learned", torch.bool, torch.float32, torch.float16])
def test_a_shared_bias_takes_no_buffer_of_queries_by_keys(batch, kind):
    tokens, leading = 131072, (batch[0], 1)[: len(batch)]
    query = leaf(*batch, 8, tokens, 64, device="meta", dtype=torch.bfloat16)
    if kind == "learned":
        mask = leaf(*leading, 8, 1, tokens, device="meta")
    else:
        mask = torch.ones(*leading, 1, 1, tokens, device="meta", dtype=kind).expand(*leading, 8, tokens, tokens)
    with LargestBuffer() as largest:
        out = cw.scaled_dot_product_attention(query, query, query, mask)
        torch.autograd.grad(out, (query, mask) if mask.requires_grad else query, torch.ones_like(out))
    assert largest.elements == query.numel()


def test_huge_scores(device):
    inputs = [torch.full((1, 1, 128, 128), 133120.0, device=device, dtype=torch.bfloat16) for _ in range(3)]
    out = cw.scaled_dot_product_attention(*(x.requires_grad_() for x in inputs))
    results = out, *torch.autograd.grad(out.sum(), inputs)
    assert [x.unique().tolist() for x in results] == [[133120], [0], [0], [1]]


def test_the_log_sum_exp_alone_has_a_gradient(device):
    query, key, value = operands(device).values()
    assert_matches(
        lambda query, key: cw.attention_with_lse(query, key, value, scale=0.3, dropout_p=0.5)[1],
        lambda query, key: (0.3 * query @ key.mT).logsumexp(-1),
        HALF,
        query=query,
        key=key,
    )


def test_a_bool_mask_with_a_row_that_sees_nothing(device):
    mask = torch.rand(BATCH, 1, QUERIES, KEYS, device=device) > 0.4
    mask[:, :, 3] = False
    assert_matches(cw.scaled_dot_product_attention, pytorch, **operands(device), attn_mask=mask)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mask_dtype", [None, torch.float32])
def test_a_mask_of_the_lowest_number(device, dtype, mask_dtype):
    mask = torch.zeros(BATCH, 1, QUERIES, KEYS, device=device, dtype=mask_dtype or dtype)
    mask[0, ..., :4] = torch.finfo(mask.dtype).min
    assert_matches(cw.scaled_dot_product_attention, pytorch, **operands(device, dtype=dtype), attn_mask=mask)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("hidden", [None, -1e9])
def test_queries_of_left_padding_have_the_gradient_of_their_result(device, dtype, hidden):
    query, key, value = (leaf(1, 1, 48, SIZE, device=device, dtype=torch.bfloat16) for _ in range(3))
    visible = torch.ones(48, 48, dtype=torch.bool, device=device).tril() & (torch.arange(48, device=device) >= 8)
    mask = torch.zeros(48, 48, dtype=dtype, device=device).masked_fill(~visible, hidden or torch.finfo(dtype).min)
    (gradient,) = torch.autograd.grad(cw.scaled_dot_product_attention(query, key, value, mask).sum(), value)
    # An f32 score is all mask, so the first 8 queries weigh the 48 keys alike.
    assert_near(gradient[0, 0, :8], torch.full((8, SIZE), 8 / 48, device=device))


@pytest.mark.parametrize(("make", "shift"), [(causal_upper_left, 0), (causal_lower_right, KEYS - QUERIES)])
def test_pytorchs_causal_biases(device, make, shift):
    mask = torch.ones(QUERIES, KEYS, dtype=torch.bool, device=device).tril(shift)
    assert_matches(
        lambda **inputs: cw.scaled_dot_product_attention(**inputs, attn_mask=make(QUERIES, KEYS)),
        lambda **inputs: pytorch(**inputs, attn_mask=mask),
        **operands(device),
    )


def test_interleaved_heads_stay_interleaved(device):
    def split(function):
        return lambda qkv: function(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2)

    qkv = leaf(BATCH, QUERIES, 3, HEADS, SIZE, device=device, dtype=HALF)
    assert_matches(split(cw.scaled_dot_product_attention), split(pytorch), qkv=qkv)
    assert split(cw.scaled_dot_product_attention)(qkv).is_contiguous()


@pytest.mark.parametrize("diagonal", ["top_left", "bottom_right"])
@pytest.mark.parametrize(("causal", "window"), [(False, (2, 1)), (True, (3, None)), (False, (-1, 2))])
def test_windows_alibi_and_lengths(device, diagonal, causal, window):
    slopes = torch.rand(BATCH, HEADS, device=device)
    lengths = {"query_lengths": integers([QUERIES, 4], device), "key_lengths": integers([9, KEYS], device)}
    queries, keys = (length.view(BATCH, 1, 1, 1) for length in lengths.values())
    i, j = torch.arange(QUERIES, device=device)[:, None], torch.arange(KEYS, device=device)
    distance = j - i - (keys - queries) * (diagonal == "bottom_right")
    left, right = (KEYS if edge in (None, -1) else edge for edge in window)
    visible = (i < queries) & (j < keys) & (distance >= -left) & (distance <= (0 if causal else right))
    mask = torch.where(visible, -slopes.double()[..., None, None] * distance.abs(), -math.inf)
    options = {"causal": causal, "window": window, "diagonal": diagonal, "alibi_slopes": slopes, **lengths}
    assert_matches(
        lambda **inputs: cw.attention(**inputs, **options, allow_atomics=True),
        lambda **inputs: pytorch(**inputs, attn_mask=mask, enable_gqa=True),
        **operands(device, key=(BATCH, 1)),
    )


@pytest.mark.parametrize("bias_rows", [6, 1])
def test_packed_sequences(device, bias_rows):
    query_starts, key_starts = [1, 6, 6, 9], [0, 4, 6, 13]  # some rows are of no sequence

    def reference(query, key, value, bias):
        out = query.new_zeros(query.shape)
        for (a, b), (c, d) in zip(itertools.pairwise(query_starts), itertools.pairwise(key_starts), strict=True):
            one = (x.transpose(0, 1) for x in (query[a:b], key[c:d], value[c:d]))
            out[a:b] = pytorch(*one, bias[:, : b - a, : d - c]).transpose(0, 1)
        return out

    starts = {"query_starts": integers(query_starts, device), "key_starts": integers(key_starts, device)}
    tokens = {"query": 10, "key": 14, "value": 14}
    inputs = {name: leaf(count, HEADS, SIZE, device=device, dtype=HALF) for name, count in tokens.items()}
    assert_matches(
        lambda **inputs: cw.attention(**inputs, **starts, max_queries=6, max_keys=8),
        reference,
        **inputs,
        bias=leaf(HEADS, bias_rows, 8, device=device, dtype=HALF),
    )
    _, lse = cw.attention_with_lse(**inputs, **starts, max_queries=6, max_keys=8)
    assert lse.isfinite().tolist() == [[False] + [True] * 8 + [False]] * HEADS


@pytest.mark.parametrize(
    ("starts", "longest", "lengths"),
    [([0, 30], 20, None), ([0, 31], 40, None), ([-1, 30], 40, None), ([0, 30], 30, [31])],
)
def test_a_sequence_that_does_not_fit_is_an_error(device, starts, longest, lengths):
    query = leaf(30, 1, SIZE, device=device, dtype=HALF)
    key = leaf(1, 1, KEYS, SIZE, device=device, dtype=HALF)
    options = {"query_starts": integers(starts, device), "max_queries": longest}
    options["query_lengths"] = lengths and integers(lengths, device)

    def attend(**more):
        out = cw.attention(query, key, key, **options, **more)
        out.sum().backward()
        crosswave.check_indices()
        return out

    with pytest.raises(crosswave.BadIndexError, match="attention"):
        attend()
    whole = cw.attention(query.transpose(0, 1)[None], key, key)[0].transpose(0, 1)
    clamped = attend(bad_index="skip")
    assert_near(clamped[:longest], whole[:longest])
    assert not clamped[longest:].any()


def kept(device, attend=cw.scaled_dot_product_attention):
    """Which probabilities a dropout of 0.25 keeps: with V = I, they are the result."""
    zeros = torch.zeros(BATCH, HEADS, KEYS, SIZE, device=device, dtype=HALF)
    identity = torch.eye(KEYS, device=device, dtype=HALF).expand(BATCH, HEADS, -1, -1)
    return attend(zeros[:, :, :QUERIES], zeros, identity, dropout_p=0.25) != 0


def test_dropout_follows_pytorchs_generator(device):
    torch.manual_seed(5)
    first, second = kept(device), kept(device)
    assert not torch.equal(first, second)
    assert abs(first.float().mean().item() - 0.75) < 0.1  # four standard deviations

    def ours(**inputs):
        torch.manual_seed(5)
        return cw.scaled_dot_product_attention(**inputs, dropout_p=0.25)

    def reference(query, key, value):
        weights = weights_of(query @ key.mT / math.sqrt(SIZE))
        return (weights * first / 0.75) @ value / weights.sum(-1, keepdim=True)

    assert_matches(ours, reference, **operands(device))


def test_recomputation_draws_the_same_mask(device):
    inputs = list(operands(device).values())
    gradients = []
    for run in lambda f, *x: f(*x), lambda f, *x: checkpoint(f, *x, use_reentrant=False):
        torch.manual_seed(5)
        out = run(lambda *x: cw.scaled_dot_product_attention(*x, dropout_p=0.5), *inputs)
        gradients.append(torch.autograd.grad(out.sum(), inputs))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_compiled_dropout_draws_a_mask_for_each_call(device):
    def twice(*inputs, **options):
        return torch.stack([cw.scaled_dot_product_attention(*inputs, **options) for _ in range(2)])

    compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
    masks = [*kept(device, compiled), *kept(device, compiled)]
    assert not any(torch.equal(*pair) for pair in itertools.combinations(masks, 2))


@pytest.mark.gpu
def test_a_graph_draws_a_new_mask_at_each_replay(device):
    kept(device)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        mask = kept(device)
    masks = []
    for seed in 5, None, 5:
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        masks.append(mask.clone())
    assert torch.equal(masks[0], masks[2])
    assert not torch.equal(masks[0], masks[1])


@pytest.mark.gpu
def test_a_training_step_replays_in_a_graph(device):
    def causal(*inputs):
        return cw.scaled_dot_product_attention(*inputs, is_causal=True)

    graphed = torch.cuda.make_graphed_callables(causal, tuple(operands(device).values()))
    assert_matches(
        lambda **inputs: graphed(*inputs.values()),
        lambda **inputs: pytorch(**inputs, is_causal=True),
        **operands(device),
    )


def test_opcheck(device):
    bias, seed = leaf(1, KEYS, device=device, dtype=HALF), torch.tensor([3], device=device)
    given = (*operands(device).values(), bias, None, None, None, None, integers([3, 9], device), seed)
    options = (0, 0, 4, -1, "bottom_right", None, 0.25, False)
    torch.library.opcheck(torch.ops.crosswave.attention, (*given, *options))

    shared = (*(x if x is None else x.detach() for x in given), *options)
    o, lse = torch.ops.crosswave.attention(*shared)
    torch.library.opcheck(torch.ops.crosswave.attention_backward, (*shared, o, lse, o.clone(), lse.clone(), True))


def test_compiles_under_autocast(device):
    def layer(query, key, value, bias, mask, starts):
        with torch.autocast(device, torch.bfloat16):
            packed = cw.attention(*[query[0, 0]] * 3, query_starts=starts, key_starts=starts, max_queries=2, max_keys=2)
            grouped = cw.scaled_dot_product_attention(query, key, value, bias, enable_gqa=True)
            return packed, grouped, cw.scaled_dot_product_attention(query[0], query[1], query[1], mask)

    inputs = operands(device, (2, 2, 4), (2, 2), dtype=torch.float32)
    others = leaf(KEYS, device=device), torch.rand(QUERIES, QUERIES, device=device) > 0.5, integers([0, 2, 4], device)
    assert {out.dtype for out in layer(*inputs.values(), *others)} == {torch.bfloat16}
    assert_compiles(layer, *inputs.values(), *others)


def test_compiles_once_for_all_lengths(device):
    torch.compiler.reset()
    compiled = torch.compile(cw.scaled_dot_product_attention, fullgraph=True, backend="aot_eager", dynamic=True)
    for stance, length in ("default", 5), ("fail_on_recompile", 9):
        inputs = [leaf(2, 3, length, SIZE, device=device, dtype=HALF) for _ in range(3)]
        with torch.compiler.set_stance(stance):
            out = compiled(*inputs, is_causal=True)
        assert_near(out, lambda inputs=inputs: pytorch(*(x.double() for x in inputs), is_causal=True))


def test_errors(device):
    query, key, value = operands(device, (2, 4), (2, 2)).values()
    invalid = crosswave.InvalidArgumentError
    with pytest.raises(invalid, match="key has 2 heads: they must be 1 or, without enable_gqa, equal the query's 4"):
        cw.scaled_dot_product_attention(query, key, value)
    with pytest.raises(invalid, match=r"q\.dtype is f64"):
        cw.attention(query.double(), key.double(), value.double())
    with pytest.raises(invalid, match=r"dropout is -0\.1"):
        cw.attention(query, key, value, dropout_p=-0.1)
    with pytest.raises(invalid, match="must be bool or floating"):
        cw.attention(query, key, value, integers([1] * KEYS, device))
    with pytest.raises(invalid, match="a causal query sees no key after"):
        cw.attention(query, key, value, causal=True, window=(1, 1))
    with pytest.raises(invalid, match="only one of query_starts and max_queries"):
        cw.attention(query[0], key, value, query_starts=integers([0, 1, 2], device))
    with pytest.raises(crosswave.UnsupportedError, match="alibi_slopes requires a gradient"):
        cw.attention(query, key, value, alibi_slopes=leaf(4, device=device))
    mapped = torch.vmap(lambda slopes: cw.attention(query, key, value, alibi_slopes=slopes))
    with pytest.raises(crosswave.UnsupportedError, match="alibi_slopes requires a gradient"):
        mapped(leaf(2, 4, device=device))
    with pytest.raises(crosswave.UnsupportedError, match="scale"):
        cw.scaled_dot_product_attention(query, key, value, scale=leaf(device=device), enable_gqa=True)
    with pytest.raises(crosswave.UnsupportedError, match="nested"):
        cw.scaled_dot_product_attention(torch.nested.as_nested_tensor(query, layout=torch.jagged), key, value)
