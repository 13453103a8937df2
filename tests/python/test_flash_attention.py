"""FlashAttention's functions and the caches of servers, against their definitions spelt out."""

import itertools

import pytest
import support
import torch
from attention_support import assert_matches, weights_of
from support import assert_compiles, assert_near, assert_replays, leaf

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("attention")
HALF = torch.float16


def defined(q, k, v, causal=False, window_size=(-1, -1), softcap=0.0, sinks=None, softmax_scale=None):
    """For [..., length, heads, size]."""
    q, k, v = (x.transpose(-2, -3) for x in (q, *(x.repeat_interleave(q.shape[-2] // x.shape[-2], -2) for x in (k, v))))
    scores = q @ k.mT * (softmax_scale or q.shape[-1] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    queries, keys = (torch.arange(x.shape[-2], device=q.device) for x in (q, k))
    ahead = keys - queries[:, None] - (len(keys) - len(queries))
    left, right = (edge if edge >= 0 else 2**30 for edge in window_size)
    scores = scores.masked_fill((ahead > (0 if causal else right)) | (ahead < -left), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    weights = weights_of(scores)  # the division makes rowsum(dO O) a step of its own, as it is in the kernels
    return (weights[..., : len(keys)] @ v / weights.sum(-1, keepdim=True)).transpose(-2, -3)


def turned(x, cos, sin, positions, interleaved):
    pairs = cos.shape[1]
    first = torch.arange(pairs, device=x.device) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    a, b, cos, sin = x[..., first].float(), x[..., second].float(), cos[positions, None], sin[positions, None]
    result = x.clone()
    result[..., first], result[..., second] = (a * cos - b * sin).to(x.dtype), (a * sin + b * cos).to(x.dtype)
    return result


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(HALF, {"causal": True, "softcap": 2.0}), (torch.float32, {"window_size": (3, 2), "softmax_scale": 0.4})],
)
def test_whole_sequences(device, dtype, options):
    q, k, v = (leaf(2, length, heads, 16, device=device, dtype=dtype) for length, heads in ((9, 4), (13, 2), (13, 2)))
    check = assert_matches if dtype == HALF else support.assert_matches  # the first counts no error in f32 sums
    check(cw.flash_attn_func, defined, q=q, k=k, v=v, **options)


def test_sinks_have_a_gradient(device):
    def ours(q, k, v, sinks):
        return cw.attention(*(x.transpose(1, 2) for x in (q, k, v)), sinks=sinks, causal=True).transpose(1, 2)

    q, k, v = (leaf(2, 9, 2, 16, device=device, dtype=HALF) for _ in range(3))
    assert_matches(
        ours, lambda **given: defined(**given, causal=True), HALF, q=q, k=k, v=v, sinks=leaf(2, device=device)
    )


def test_packed_sequences(device):
    query_starts, key_starts = [0, 1, 8, 11], [0, 20, 27, 36]

    def ours(q, k, v):
        starts = integers(query_starts, device), integers(key_starts, device)
        return cw.flash_attn_varlen_func(q, k, v, *starts, 7, 20, causal=True)

    def reference(q, k, v):
        spans = zip(itertools.pairwise(query_starts), itertools.pairwise(key_starts), strict=True)
        return torch.cat([defined(q[a:b], k[c:d], v[c:d], True) for (a, b), (c, d) in spans])

    q, k, v = (leaf(tokens, 2, 16, device=device, dtype=HALF) for tokens in (11, 36, 36))
    assert_matches(ours, reference, q=q, k=k, v=v)


@pytest.mark.parametrize(
    ("placing", "queries", "causal", "interleaved"),
    [("pages", 3, True, True), ("rows", 3, False, False), ("chosen", 2, True, False), ("padded", 3, True, True)],
)
def test_appending_and_attending(device, placing, queries, causal, interleaved):
    lengths, padding = [30, 5], [7, 2] if placing == "padded" else [0, 0]
    q, k, v = (torch.randn(2, *sizes, 32, dtype=HALF, device=device) for sizes in ((queries, 4), (3, 2), (3, 2)))
    angles = torch.randn(48, 8, device=device)
    cos, sin = angles.cos(), angles.sin()
    caches = torch.full((2, 3, 48, 2, 32), torch.nan, dtype=HALF, device=device)
    places = [0, 1] if placing == "rows" else [2, 0]
    for place, length, start in zip(places, lengths, padding, strict=True):
        caches[:, place, start:length].normal_()
    expected = caches.clone()
    options = {"cache_seqlens": integers(lengths, device), "causal": causal, "rotary_interleaved": interleaved}
    if placing == "pages":
        options["block_table"] = integers([[6, 7, 8], [0, -1, -1]], device)
    elif placing != "rows":
        options["cache_batch_idx"] = integers(places, device)
        options["cache_leftpad"] = integers(padding, device) if placing == "padded" else None
    given = caches.view(2, 9, 16, 2, 32) if placing == "pages" else caches

    o = cw.flash_attn_with_kvcache(q, *given, k, v, cos, sin, **options)

    steps = torch.arange(3, device=device)
    for i, (place, length, start) in enumerate(zip(places, lengths, padding, strict=True)):
        new = torch.stack([turned(k[i], cos, sin, length + steps, interleaved), v[i]])
        assert_near(caches[:, place, length : length + 3], new)
        expected[:, place, length : length + 3] = caches[:, place, length : length + 3]
        query = turned(q[i], cos, sin, length + steps[:queries] * causal, interleaved).float()
        seen = caches[:, place, start : length + 3].float()
        assert_near(o[i], lambda query=query, seen=seen: defined(query, *seen, causal))
    assert torch.equal(caches.view(torch.int16), expected.view(torch.int16))


@pytest.mark.parametrize("server", ["vllm", "flashinfer"])
def test_a_servers_fp8_cache_is_a_view(device, server):
    if server == "vllm":
        keys, values = torch.zeros(5, 2, 16, 64, dtype=torch.float8_e4m3fn, device=device).chunk(2, -1)
    else:
        keys, values = torch.zeros(5, 2, 16, 2, 32, dtype=torch.float8_e4m3fn, device=device).transpose(2, 3).unbind(1)
    q, k, v = (torch.randn(25, heads, 32, dtype=HALF, device=device) for heads in (4, 2, 2))
    starts, table = integers([0, 20, 25], device), integers([[4, 1], [2, -1]], device)
    slots = torch.tensor([*range(64, 80), *range(16, 20), *range(32, 37)], device=device)
    scales = {"k_scale": torch.tensor(2**-5, device=device), "v_scale": torch.tensor([2**-4, 2**-6], device=device)}
    cw.cache_append(k, v, keys, values, slots=slots, starts=starts, **scales)
    cache = {"page_table": table, "key_lengths": starts.diff(), **scales}
    o = cw.attention(q, keys, values, query_starts=starts, max_queries=20, causal=True, **cache)
    k, v = (
        (x / scale[..., None].double()).to(keys.dtype).float() * scale[..., None]
        for x, scale in zip((k.double(), v.double()), scales.values(), strict=True)
    )
    assert_near(o, lambda: torch.cat([defined(q[a:b].float(), k[a:b], v[a:b], True) for a, b in ((0, 20), (20, 25))]))


def test_latent_attention(device):
    q, cache = (torch.randn(*sizes, 576, dtype=torch.bfloat16, device=device) for sizes in ((1, 1, 16), (1, 64, 1)))
    table = integers([[0]], device)
    o = cw.flash_attn_with_kvcache(q, cache, cache[..., :512], cache_seqlens=40, block_table=table)
    assert_near(o, lambda: defined(q.float(), cache[:, :40].float(), cache[:, :40, :, :512].float()))


def decode(lengths, table, q, caches):
    return cw.flash_attn_with_kvcache(q, *caches, q, q, cache_seqlens=lengths, block_table=table)


def decode_operands(device, lengths=(17, 3), table=((2, 0), (1, 3))):
    q, caches = (torch.randn(*sizes, 2, 16, dtype=HALF, device=device) for sizes in ((2, 1), (2, 4, 16)))
    return integers(lengths, device), integers(table, device), q, caches


@pytest.mark.parametrize("fault", [{"lengths": (32, 3)}, {"lengths": (-2, 3)}, {"table": ((4, 0), (1, 3))}])
def test_a_bad_page_or_length_is_an_error(device, fault):
    with pytest.raises(crosswave.BadIndexError):
        decode(*decode_operands(device, **fault))
        crosswave.check_indices()


def test_a_paged_cache_has_no_gradient(device):
    lengths, table, q, caches = decode_operands(device)
    o = cw.flash_attn_with_kvcache(q.requires_grad_(), *caches, cache_seqlens=lengths, block_table=table)
    with pytest.raises(crosswave.UnsupportedError, match="page_table"):
        o.sum().backward()


def test_a_step_compiles(device):
    assert_compiles(decode, *decode_operands(device))


@pytest.mark.gpu
def test_a_graph_follows_the_lengths(device):
    assert_replays(decode, *decode_operands(device))
