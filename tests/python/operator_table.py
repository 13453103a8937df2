"""A small call of every operator, for the tests that hold them all to the same rules.

A row is a function of the floating tensors that can have a gradient, or that it writes, and of nothing else. Its first
tensor's `batch` axis may have any size.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

import crosswave.torch as cw


class Row(NamedTuple):
    operation: str  # of the library: a build without it leaves the row out
    make: Callable  # of a Maker; gives the function and its tensors
    has_gradient: bool
    writes_first: bool  # the function changes its first tensor


ROWS = {}


def row(operation, *, has_gradient=True, writes_first=False):
    def add(make):
        ROWS[make.__name__] = Row(operation, make, has_gradient, writes_first)

    return add


class Maker(NamedTuple):
    device: str
    batch: int = 3

    def floats(self, *sizes, dtype=torch.float32):
        return torch.randn(sizes).to(self.device, dtype)

    def integers(self, values, dtype=torch.int32):
        return torch.tensor(values, dtype=dtype, device=self.device)


@row("gemm")
def gemm(new):
    tensors = new.floats(new.batch, 4, 8), new.floats(8, 5), new.floats(4, 5), new.floats(5)
    return lambda a, b, c, bias: cw.gemm(a, b, c, bias=bias, alpha=0.5, beta=2.0, activation="gelu"), tensors


@row("gemm")
def linear(new):
    return cw.linear, (new.floats(new.batch, 8), new.floats(5, 8), new.floats(5))


@row("norm")
def norm(new):
    tensors = new.floats(new.batch, 16), new.floats(16), new.floats(16), new.floats(new.batch, 16)
    return lambda *operands: cw.layer_norm_fn(*operands, prenorm=True), tensors


@row("norm")
def gated_norm(new):
    tensors = new.floats(new.batch, 16), new.floats(16), new.floats(new.batch, 16)
    return lambda x, weight, z: cw.gated_norm(x, weight, None, z, group_size=8, is_rms_norm=True), tensors


@row("ssd")
def mamba2_layer(new):
    def layer(zxbcdt, filters, dt_bias, a, d, weight):
        return cw.mamba_split_conv1d_scan_combined(
            zxbcdt, filters, None, dt_bias, -a.exp(), d, rmsnorm_weight=weight, headdim=4
        )

    return layer, (new.floats(new.batch, 5, 26), new.floats(16, 3), *(new.floats(2) for _ in range(3)), new.floats(8))


@row("gated_activation")
def gated_activation(new):
    return cw.gated_activation, (new.floats(new.batch, 16), new.floats(new.batch, 16))


@row("causal_conv")
def causal_conv(new):
    def convolve(x, weight, bias, state):
        return cw.causal_conv1d_fn(x, weight, bias, None, state, True, activation="silu")

    return convolve, (new.floats(new.batch, 4, 9), new.floats(4, 4), new.floats(4), new.floats(new.batch, 4, 3))


@row("causal_conv", has_gradient=False, writes_first=True)
def causal_conv_update(new):
    tensors = new.floats(new.batch, 8, 4), new.floats(new.batch, 8), new.floats(8, 4)
    return lambda state, x, weight: cw.causal_conv1d_update(x, state, weight), tensors


@row("selective_scan")
def selective_scan(new):
    def scan(u, delta, a, b, c):
        return cw.selective_scan_fn(u, delta, -a.exp(), b, c, delta_softplus=True, return_last_state=True)

    u, delta, b, c = (new.floats(new.batch, 4, 6) for _ in range(4))
    return scan, (u, delta, new.floats(4, 4), b, c)


@row("selective_scan", has_gradient=False, writes_first=True)
def selective_state_update(new):
    x, delta, b, c = (new.floats(new.batch, 4) for _ in range(4))
    return cw.selective_state_update, (new.floats(new.batch, 4, 4), x, delta, new.floats(4, 4), b, c)


@row("selective_scan")
def mamba_inner(new):
    def mixer(xz, filters, x_proj, dt_proj, out_proj, a):
        return cw.mamba_inner_fn(xz, filters, None, x_proj / 2, dt_proj, out_proj, None, -a.exp())

    sizes = (new.batch, 8, 6), (4, 1, 3), (10, 4), (4, 2), (5, 4), (4, 4)
    return mixer, tuple(new.floats(*size) for size in sizes)


@row("ssd")
def ssd(new):
    def scan(x, dt, a, b, c):
        return cw.mamba_chunk_scan_combined(x, dt, -a.exp(), b, c, dt_softplus=True, return_final_states=True)

    b, c = (new.floats(new.batch, 5, 1, 4) for _ in range(2))
    return scan, (new.floats(new.batch, 5, 2, 3), new.floats(new.batch, 5, 2), new.floats(2), b, c)


@row("ssd", has_gradient=False, writes_first=True)
def ssd_in_pool(new):
    def scan(states, x, dt, a, b, c):
        return cw.mamba_chunk_scan_combined(x, dt, -a.exp(), b, c, pool=cw.StatePool(states))

    sizes = (2, 3, 4), (2, 2, 3), (2, 2), (2, 1, 4), (2, 1, 4)
    states, x, dt, b, c = (new.floats(new.batch, *size) for size in sizes)
    return scan, (states, x, dt, new.floats(2), b, c)


def delta_rule_operands(new):
    return tuple(new.floats(new.batch, 5, *size) for size in [(1, 4), (1, 4), (2, 3), (2,), (2,)])


IN_KERNEL = {"use_qk_l2norm_in_kernel": True, "use_beta_sigmoid_in_kernel": True}


@row("delta_rule")
def delta_rule(new):
    def rule(q, k, v, g, beta):
        return cw.chunk_gated_delta_rule(q, k, v, -g.exp(), beta, output_final_state=True, **IN_KERNEL)

    return rule, delta_rule_operands(new)


@row("delta_rule", has_gradient=False, writes_first=True)
def delta_rule_in_pool(new):
    def rule(states, q, k, v, g, beta):
        return cw.chunk_gated_delta_rule(q, k, v, -g.exp(), beta, pool=cw.StatePool(states), **IN_KERNEL)[0]

    return rule, (new.floats(new.batch, 2, 4, 3), *delta_rule_operands(new))


@row("selective_scan", has_gradient=False, writes_first=True)
def selective_scan_in_pool(new):
    def scan(states, u, delta, a, b, c):
        return cw.selective_scan_fn(u, delta, -a.exp(), b, c, delta_softplus=True, pool=cw.StatePool(states))

    u, delta, b, c = (new.floats(new.batch, 4, 6) for _ in range(4))
    return scan, (new.floats(new.batch, 4, 4), u, delta, new.floats(4, 4), b, c)


@row("causal_conv", has_gradient=False, writes_first=True)
def causal_conv_in_pool(new):
    tensors = new.floats(new.batch, 8, 3), new.floats(new.batch, 8, 5), new.floats(8, 4)
    return lambda states, x, weight: cw.causal_conv1d_fn(x, weight, pool=cw.StatePool(states)), tensors


@row("attention")
def attention(new):
    sizes = (new.batch, 2, 5, 16), (new.batch, 1, 7, 16), (new.batch, 1, 7, 16), (1, 2, 5, 7)
    return cw.attention, tuple(new.floats(*size, dtype=torch.float16) for size in sizes)


@row("attention")
def attention_with_sinks(new):
    sizes = (new.batch, 2, 5, 16), (new.batch, 1, 7, 16), (new.batch, 1, 7, 16), (2,)
    return lambda q, k, v, sinks: cw.attention(q, k, v, sinks=sinks, softcap=2.0), tuple(new.floats(*x) for x in sizes)


@row("cache_append", has_gradient=False, writes_first=True)
def cache_append(new):
    def append(cache, key, cos):
        lengths = torch.ones(len(cache), dtype=torch.int32, device=new.device)
        return cw.cache_append(key, None, cache, None, lengths, query=key, cos=cos, sin=cos).query

    return append, (new.floats(new.batch, 1, 4, 8), new.floats(new.batch, 1, 2, 8), new.floats(4, 2))


def pattern(new):
    return new.integers([0, 2, 2, 3, 5]), new.integers([0, 2, 1, 0, 2])


@row("spmv")
def spmv(new):
    offsets, columns = pattern(new)
    return lambda x, values: cw.spmv(cw.CsrMatrix(offsets, columns, values, (4, 3)), x[0]), (
        new.floats(new.batch, 3),
        new.floats(5),
    )


@row("spmm")
def spmm(new):
    offsets, columns = pattern(new)

    def product(b, values, c):
        return cw.spmm(cw.CsrMatrix(offsets, columns, values, (4, 3)), b, c, alpha=2, transpose=True)

    return product, (new.floats(new.batch, 4, 2), new.floats(5), new.floats(3, 2))


@row("sddmm")
def sddmm(new):
    offsets, columns = pattern(new)
    matrix = cw.CsrMatrix(offsets, columns, columns, (4, 3))
    return lambda a, b: cw.sddmm(matrix, a, b, alpha=2), (new.floats(new.batch, 4, 2), new.floats(2, 3))


@row("sparse_convert")
def sparse_conversions(new):
    def there_and_back(dense):
        matrix = cw.dense_to_csr(dense, dense.numel())
        return cw.sparse_to_dense(cw.sparse_to_coo(matrix, transpose=True))

    return there_and_back, (new.floats(new.batch, 4),)


@row("bsr_mm")
def bsr_addmm(new):
    offsets, columns = pattern(new)

    def product(b, values, c):
        return cw.bsr_dense_addmm(c, cw.BsrMatrix(offsets, columns, values, (8, 6)), b, alpha=2)

    return product, (new.floats(new.batch, 6, 3), new.floats(5, 2, 2), new.floats(8, 3))


@row("bsr_mm", has_gradient=False, writes_first=True)
def bsr_mm_out(new):
    offsets, columns = pattern(new)

    def product(out, b, values):
        return cw.bsr_dense_mm(cw.BsrMatrix(offsets, columns, values, (8, 6)), b, out=out) + 0

    return product, (new.floats(new.batch, 8, 3), new.floats(new.batch, 6, 3), new.floats(5, 2, 2))


@row("bsr_mm")
def bsr_conversions(new):
    return lambda dense: cw.bsr_to_dense(cw.dense_to_bsr(dense, (2, 2), 6)), (new.floats(new.batch, 4, 6),)


@row("scatter_mm")
def scatter_mm(new):
    offsets, pairs = new.integers([0, 2, 3]), new.integers([[0, 1], [1, 0], [2, 1]])
    return lambda a, b: cw.scatter_mm(a, b, offsets, pairs), (new.floats(new.batch, 4, 3), new.floats(2, 3, 5))


@row("moe_gemm")
def experts(new):
    def layer(x, logits, up, gate, down):
        return cw.moe_experts(x, *cw.moe_gating(logits, 2), up, down, gate_weight=gate)

    logits = torch.stack([torch.randperm(3) for _ in range(new.batch)]).float().to(new.device)  # no near ties
    return layer, (new.floats(new.batch, 8), logits, new.floats(3, 6, 8), new.floats(3, 6, 8), new.floats(3, 8, 6))


@row("tridiagonal")
def tridiagonal(new):
    def solve(b, dl, d, du):
        return cw.tridiagonal_solve(dl, d + 8, du, b)

    return solve, (new.floats(new.batch, 6, 2), new.floats(6), new.floats(6), new.floats(6))


@row("conv2d", has_gradient=False)
def conv2d(new):
    return cw.conv2d, tuple(
        new.floats(*size, dtype=torch.float16) for size in [(new.batch, 8, 4, 4), (8, 8, 3, 3), (8,)]
    )


@row("scaled_gemm", has_gradient=False)
def scaled_gemm(new):
    def product(x, weight):
        codes, scale = cw.quantize_rows(x, torch.float8_e4m3fn)
        return cw.scaled_gemm(codes, cw.convert_fp8(weight, torch.float8_e4m3fn), scale, out_dtype=torch.float32)

    return product, (new.floats(new.batch, 16), new.floats(16, 8))


def nibbles(new, *sizes):
    return cw.ScaledCodes(
        torch.randint(256, sizes, dtype=torch.uint8).to(new.device),
        torch.tensor(1 / 16, device=new.device),
        packing="e2m1",
    )


@row("scaled_gemm")
def scaled_linear(new):
    weights = nibbles(new, 8, 16)
    return lambda x, bias: cw.scaled_linear(x, weights, bias, activation="gelu"), (
        new.floats(new.batch, 32),
        new.floats(8),
    )


@row("moe_gemm", has_gradient=False)
def coded_experts(new):
    up, down = nibbles(new, 2, 32, 16), nibbles(new, 2, 8, 16)

    def layer(x):
        ids = torch.ones(len(x), 1, dtype=torch.int32, device=new.device)
        return cw.moe_experts(x, ids.float(), ids, up, down, activations="mxfp8")

    return layer, (new.floats(new.batch, 32),)


def plain_weights(new):
    return torch.randint(16, (32, 8), dtype=torch.uint8).to(new.device), new.floats(1, 8, dtype=torch.float16) / 8


@row("weight_only_gemm")
def weight_only_gemm(new):
    weights = cw.pack_weights(*plain_weights(new), group_size=32)
    tensors = new.floats(new.batch, 32, dtype=torch.float16), new.floats(8, dtype=torch.float16)
    return lambda a, bias: cw.weight_only_gemm(a, weights, bias, activation="gelu"), tensors


@row("weight_only_gemm", has_gradient=False)
def packing(new):
    codes, scales = plain_weights(new)

    def repack(scales):
        weights = cw.pack_weights(codes, scales[:1], group_size=32)
        return cw.dequantize_weights(weights), cw.unpack_weights(weights).scales

    return repack, (scales.repeat(new.batch, 1),)


@row("embedding_lookup", has_gradient=False)
def embedding_rows(new):
    return lambda x: cw.embedding_dequantize(cw.embedding_quantize(x, "int8"), "int8", 8), (new.floats(new.batch, 8),)


@row("embedding_lookup", has_gradient=False)
def embedding_bags(new):
    bags = cw.QuantizedEmbeddingBags.from_float([new.floats(6, 8)], "int8", out_dtype=torch.float32)
    indices, offsets = new.integers([5, 0, 2]), new.integers([0, 1, 3])
    return lambda weights: bags(indices, offsets, weights[0]), (new.floats(new.batch, 3),)


@row("embedding_lookup", has_gradient=False)
def embedding_indices(new):
    keys, offsets, edges = new.integers([2, 0, 1]), new.integers([0, 3]), new.integers([0, 4], torch.int64)
    table = torch.full((4, 2), -1, dtype=torch.int32)
    cw.pruned_hashmap_insert(keys.cpu(), keys.cpu().flip(0), offsets.cpu(), table, edges.cpu(), hash_bits=32)
    table, array, rows = table.to(new.device), new.integers([1, 2, 0, -1]), new.integers([3], torch.int64)

    def remap(x):
        indices = keys.clone()
        cw.embedding_bounds_check(rows, indices, offsets.clone())
        indices = cw.pruned_hashmap_lookup(indices, offsets, table, edges, hash_bits=32)
        return functional.embedding(cw.pruned_array_lookup(indices, offsets, array, edges), x.detach())

    return remap, (new.floats(new.batch, 2),)
