"""For each family, how to draw a shape, and how Crosswave and PyTorch each compute it.

Operands have the layouts and index types that a model passes. `fit` caps each size that may be large, for the emulator.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peers.torch_timing import read_keys
from torch import Tensor
from torch.nn import functional

import crosswave.torch as cw

from . import models

Fit = Callable[[int], int]
Function = Callable[..., Tensor]


@dataclass
class Shape:
    words: str
    operands: Callable[[], list[Tensor]]  # the floating ones get gradients
    ours: Function
    theirs: Function
    backward: bool = False


def normal(*sizes: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.empty(sizes, dtype=dtype).normal_(0, scale)


def tokens_of(draw: random.Random, fit: Fit) -> tuple[int, bool]:
    """Decoding, a prompt of any length, or a training batch and its backward pass."""
    kind = draw.randrange(3)
    tokens = [draw.choice([1, 4, 16, 32, 64, 128]), draw.randrange(200, 6000), draw.choice([2048, 4096, 8192])][kind]
    return fit(tokens), kind == 2


def linear(draw: random.Random, fit: Fit) -> Shape:
    model, (m, backward) = draw.choice(models.TRANSFORMERS), tokens_of(draw, fit)
    projections = {
        "qkv": ((model.heads + 2 * model.key_heads) * model.head_size, model.width),
        "out": (model.width, model.heads * model.head_size),
        "up": (model.inner, model.width),
        "down": (model.width, model.inner),
    }
    part = draw.choice(list(projections))
    n, k = map(fit, projections[part])
    gelu = part == "up" and not model.is_modern
    return Shape(
        f"{model.name} {part} m={m} n={n} k={k}" + (" gelu" if gelu else ""),
        lambda: [normal(m, k), normal(n, k, scale=k**-0.5), *([] if model.is_modern else [normal(n)])],
        partial(cw.linear, activation="gelu" if gelu else None),
        (lambda *operands: functional.gelu(functional.linear(*operands))) if gelu else functional.linear,
        backward,
    )


def attention(draw: random.Random, fit: Fit) -> Shape:
    model = draw.choice(models.TRANSFORMERS)
    kind = draw.choice(["whole", "padded"] if model.encodes else ["causal", "causal", "decode", "drafts"])
    if model.encodes:
        batch, keys = draw.choice([8, 32, 64]), draw.choice(model.encodes)
    elif kind == "causal":
        batch, keys = draw.choice([1, 2, 4]), draw.choice([512, 2048, 4096, draw.randrange(200, 6000)])
    else:
        batch, keys = draw.choice([1, 4, 16]), draw.randrange(500, 16000)
    batch, keys, group = fit(32 * batch) // 32, fit(keys), fit(32 * model.heads // model.key_heads) // 32
    queries, key_heads = {"decode": 1, "drafts": 4}.get(kind, keys), fit(64 * model.key_heads) // 64

    def operands() -> list[Tensor]:
        sizes = [(queries, key_heads * group), (keys, key_heads), (keys, key_heads)]
        tensors = [normal(batch, length, heads, model.head_size).transpose(1, 2) for length, heads in sizes]
        if kind == "padded":
            tensors.append(torch.arange(keys) < torch.randint(keys * 2 // 5, keys + 1, (batch, 1, 1, 1)))
        if kind == "drafts":
            tensors.append(torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries))
        return tensors

    options: dict[str, Any] = {"is_causal": kind == "causal", "enable_gqa": group > 1}
    return Shape(
        f"{model.name} {kind} batch={batch} queries={queries} keys={keys} size={model.head_size}",
        operands,
        partial(cw.scaled_dot_product_attention, **options),
        partial(functional.scaled_dot_product_attention, **options),
        queries == keys and draw.random() < 0.5,
    )


def norm(draw: random.Random, fit: Fit) -> Shape:
    model, (rows, backward) = draw.choice(models.TRANSFORMERS), tokens_of(draw, fit)
    name, n = "rms_norm" if model.is_modern else "layer_norm", fit(model.width)
    dtype = draw.choice([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
    return Shape(
        f"{model.name} {name} rows={rows} n={n} {dtype}",
        lambda: [normal(*sizes, dtype=dtype) for sizes in [(rows, n), (n,), (n,)][: 2 if model.is_modern else 3]],
        lambda x, *vectors: getattr(cw, name)(x, (n,), *vectors, eps=1e-5),
        lambda x, *vectors: getattr(functional, name)(x, (n,), *vectors, eps=1e-5),
        backward,
    )


def causal_conv(draw: random.Random, fit: Fit) -> Shape:
    name = draw.choice(list(models.MIXERS))
    channels, batch, length = fit(models.MIXERS[name]), draw.choice([1, 4]), fit(draw.randrange(100, 4096))
    channels_last = draw.random() < 0.5
    return Shape(
        f"{name} batch={batch} channels={channels} length={length}" + (" channels last" if channels_last else ""),
        lambda: [
            normal(batch, length, channels).mT if channels_last else normal(batch, channels, length),
            normal(channels, 4, scale=0.5),
            normal(channels),
        ],
        partial(cw.causal_conv1d_fn, activation="silu"),
        lambda x, weight, bias: functional.silu(
            functional.conv1d(x, weight[:, None], bias, padding=3, groups=channels)[..., :length]
        ),
        draw.random() < 0.4,
    )


def conv2d(draw: random.Random, fit: Fit) -> Shape:
    layer = draw.choice(models.CONVOLUTIONS)
    batch, side = fit(64 * draw.choice([1, 8, 32, 128])) // 64, fit(8 * layer.side) // 8
    channels, filters, groups = fit(layer.channels), fit(layer.filters), fit(layer.groups)
    taps = channels // groups * layer.kernel**2
    options: dict[str, Any] = {"stride": layer.stride, "padding": layer.kernel // 2, "groups": groups}
    return Shape(
        f"{layer.name} {batch}x{side}x{side}x{channels} to {filters} kernel={layer.kernel} stride={layer.stride} "
        f"groups={groups}",
        lambda: [
            normal(batch, side, side, channels).permute(0, 3, 1, 2),
            normal(filters, layer.kernel, layer.kernel, channels // groups, scale=taps**-0.5).permute(0, 3, 1, 2),
        ],
        partial(cw.conv2d, **options),
        partial(functional.conv2d, **options),
    )


def grouped_experts(
    x: Tensor, weights: Tensor, ids: Tensor, gate_up: Tensor, down: Tensor, between: Function = lambda x: x
) -> Tensor:
    """PyTorch's way: sort the pairs by expert, and make two grouped products."""
    experts, order = ids.flatten().sort(stable=True)
    ends = torch.searchsorted(experts, torch.arange(len(down)), right=True).int()
    gate, up = torch._grouped_mm(x[order // ids.shape[1]], gate_up.mT, ends).chunk(2, -1)
    pairs = torch._grouped_mm(between(functional.silu(gate) * up), down.mT, ends)
    return (pairs[order.argsort()].view(*ids.shape, -1) * weights[..., None].to(x.dtype)).sum(1)


def experts(draw: random.Random, fit: Fit) -> Shape:
    layer, (tokens, backward) = draw.choice(models.EXPERT_LAYERS), tokens_of(draw, fit)
    fitted = layer._replace(width=fit(layer.width), inner=fit(layer.inner), experts=fit(8 * layer.experts) // 8)
    return expert_layer(fitted, tokens, backward)


def expert_case(arguments: list[str]) -> Shape:
    """From the words of a case of the sweep."""
    names = "hidden", "inner", "experts", "top_k", "tokens", "backward"
    keys = read_keys(arguments, {"moe_layer"}, set(names))
    *sizes, tokens, backward = (int(keys[name]) for name in names)
    return expert_layer(models.Experts("", *sizes), tokens, bool(backward))


def expert_layer(layer: models.Experts, tokens: int, backward: bool) -> Shape:
    width, inner, count = layer.width, layer.inner, layer.experts

    def operands() -> list[Tensor]:
        weights, ids = normal(tokens, count, dtype=torch.float32).softmax(-1).topk(layer.top_k)
        matrices = normal(count, 2 * inner, width, scale=width**-0.5), normal(count, width, inner, scale=inner**-0.5)
        return [normal(tokens, width), weights, ids, *matrices]

    def ours(x: Tensor, weights: Tensor, ids: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return cw.moe_experts(x, weights, ids, gate_up, down, fused_gate=True)

    return Shape(f"{layer.name} tokens={tokens}", operands, ours, grouped_experts, backward)


def fp8(draw: random.Random, fit: Fit) -> Shape:
    model, (m, _) = draw.choice(models.DECODERS), tokens_of(draw, fit)
    n, k = map(fit, draw.choice([(model.inner, model.width), (model.width, model.inner)]))
    return Shape(
        f"{model.name} m={m} n={n} k={k}",
        lambda: [normal(m, k).to(torch.float8_e4m3fn), normal(n, k).to(torch.float8_e4m3fn).mT, torch.tensor(k**-0.25)],
        lambda a, b, scale: cw.scaled_gemm(a, b, scale, scale, out_dtype=torch.bfloat16),
        lambda a, b, scale: torch._scaled_mm(a, b, scale, scale, out_dtype=torch.bfloat16),
    )


def int4(draw: random.Random, fit: Fit) -> Shape:
    model, (m, _) = draw.choice(models.DECODERS), tokens_of(draw, fit)
    n, k = map(fit, draw.choice([(model.inner, model.width), (model.width, model.inner)]))
    group = 128 if k % 128 == 0 else 64
    packed: dict[str, Any] = {}

    def operands() -> list[Tensor]:
        codes, scales = torch.randint(16, (k, n), dtype=torch.uint8), normal(k // group, n, scale=k**-0.5)
        packed["ours"] = cw.pack_weights(codes, scales, group_size=group)
        packed["dense"] = ((codes - 8.0) * scales.repeat_interleave(group, 0)).bfloat16().mT.contiguous()
        if codes.is_cuda and m <= 16 and k % 128 == 0:  # beyond which the dense product is the faster
            pairs = (codes[::2] << 4 | codes[1::2]).mT.contiguous()
            constants = torch.stack([scales, torch.zeros_like(scales)], -1)
            packed["theirs"] = torch._convert_weight_to_int4pack(pairs, 8), group, constants
        return [normal(m, k)]

    return Shape(
        f"{model.name} m={m} n={n} k={k}",
        operands,
        lambda a: cw.weight_only_gemm(a, packed["ours"]),
        lambda a: torch._weight_int4pack_mm(a, *packed["theirs"]) if "theirs" in packed else a @ packed["dense"].mT,
    )


def block_sparse(draw: random.Random, fit: Fit) -> Shape:
    model, block = draw.choice(models.TRANSFORMERS), draw.choice([16, 32, 64])
    m, k = (fit(size) // block * block for size in (model.inner, model.width))
    tokens, kept = fit(draw.choice([512, 2048, 8192])), draw.choice([0.05, 0.1, 0.2])

    def operands() -> list[Tensor]:
        mask = (torch.rand(m // block, k // block) < kept).repeat_interleave(block, 0).repeat_interleave(block, 1)
        weight = normal(m, k, scale=k**-0.5) * mask
        return [weight.to_sparse_bsr((block, block)), weight, normal(tokens, k).mT]

    return Shape(
        f"{model.name} pruned m={m} k={k} block={block} kept={kept} tokens={tokens}",
        operands,
        lambda blocks, _, x: cw.bsr_dense_mm(blocks, x),
        lambda _, dense, x: dense @ x,
    )


def embedding(draw: random.Random, fit: Fit) -> Shape:
    rows, length = map(fit, draw.choice(models.DLRM_TABLES))
    bags, module = fit(draw.choice([32, 512, 8192])), torch.nn.ModuleDict()

    def operands() -> list[Tensor]:
        table = normal(rows, 128, dtype=torch.float16)
        module["bags"] = cw.QuantizedEmbeddingBags.from_float([table], "fp16")
        return [
            table,
            (torch.rand(bags * length) ** 3 * rows).long().clamp(max=rows - 1),
            torch.arange(bags + 1) * length,
        ]

    return Shape(
        f"DLRM v2 rows={rows} length={length} bags={bags}",
        operands,
        lambda _, indices, offsets: module["bags"](indices, offsets),
        lambda table, indices, offsets: functional.embedding_bag(
            indices, table, offsets, mode="sum", include_last_offset=True
        ),
    )


def sparse(draw: random.Random, fit: Fit) -> Shape:
    name, n = draw.choice(list(models.GRAPHS)), draw.choice([1, 16, 40, 64, 128, 256])
    vertices, edges = map(fit, models.GRAPHS[name])

    def operands() -> list[Tensor]:
        ends = (torch.rand(2, edges) ** 2 * vertices).long().clamp(max=vertices - 1)  # a few vertices have many edges
        matrix = torch.sparse_coo_tensor(ends, normal(edges, dtype=torch.float32), (vertices, vertices))
        return [matrix.coalesce().to_sparse_csr(), normal(vertices, n, dtype=torch.float32).squeeze(1)]

    return Shape(f"{name} n={n}", operands, cw.spmm if n > 1 else cw.spmv, torch.matmul)


# With how often each is drawn.
FAMILIES = {
    linear: 6,
    attention: 6,
    norm: 3,
    causal_conv: 1,
    conv2d: 2,
    experts: 2,
    fp8: 1,
    int4: 2,
    sparse: 2,
    block_sparse: 1,
    embedding: 1,
}
