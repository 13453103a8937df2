"""Paged caches and quantised checkpoints, beside what PyTorch alone can do with them."""

import random
from typing import Any

import torch
from peers.torch_timing import read_keys
from torch import Tensor
from torch.nn import functional

import crosswave.torch as cw

from . import models
from .shapes import Fit, Shape, grouped_experts, normal, tokens_of


def paged(draw: random.Random, fit: Fit) -> Shape:
    """PyTorch gets the same keys with no pages, and all sequences have one length, so that it needs no mask."""
    model, page = draw.choice(models.DECODERS), draw.choice([16, 64, 256])
    queries, batch = draw.choice([(1, 4), (1, 32), (1, 64), (512, 2), (2048, 1)])
    keys = fit(queries if queries > 1 else draw.randrange(500, 8000))
    queries, batch, size = min(queries, keys), fit(32 * batch) // 32, model.head_size
    group, key_heads, width = (
        fit(32 * model.heads // model.key_heads) // 32,
        fit(64 * model.key_heads) // 64,
        -(-keys // page),
    )

    def operands() -> list[Tensor]:
        table = torch.randperm(batch * width, dtype=torch.int32).view(batch, width)
        caches = [normal(batch * width, page, key_heads, size) for _ in range(2)]
        gathered = [cache[table].flatten(1, 2)[:, :keys].transpose(1, 2) for cache in caches]
        lengths = torch.full((batch,), keys, dtype=torch.int32)
        return [normal(batch, queries, key_heads * group, size), *caches, table, lengths, *gathered]

    def ours(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, *_: Tensor) -> Any:
        return cw.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, block_table=table, causal=True)

    def theirs(q: Tensor, *rest: Tensor) -> Tensor:
        options: dict[str, Any] = {"is_causal": queries > 1, "enable_gqa": group > 1}
        return functional.scaled_dot_product_attention(q.transpose(1, 2), *rest[-2:], **options).transpose(1, 2)

    return Shape(
        f"{model.name} batch={batch} queries={queries} keys={keys} page={page} size={size}", operands, ours, theirs
    )


def random_codes(format: str, *sizes: int) -> cw.ScaledCodes:
    """Weights [..., n, k] whose elements are of the order of 1 / sqrt(k)."""
    *outer, n, k = sizes
    if format == "block_fp8":
        scales = torch.empty(*outer, -(-n // 128), -(-k // 128)).uniform_(0.5, 1.5) * k**-0.5
        return cw.ScaledCodes(normal(*sizes).to(torch.float8_e4m3fn), None, scales, 128, 128)
    codes = torch.randint(256, (*outer, n, k // 2), dtype=torch.uint8)
    if format == "int4":
        return cw.ScaledCodes(codes, None, normal(*outer, n, -(-k // 128), scale=k**-0.5 / 4), 128, packing="u4")
    exponent = 125 - k.bit_length() // 2
    scales = torch.randint(exponent, exponent + 3, (*outer, n, k // 32), dtype=torch.uint8)
    return cw.ScaledCodes(codes, None, scales, 32, packing="e2m1")


def spelt_out(weights: cw.ScaledCodes) -> Tensor:
    """An expert at a time, as f32 copies of them all are large."""
    assert weights.block_scales is not None
    parts = zip(weights.codes, weights.block_scales, strict=True)
    return torch.stack([weights._replace(codes=x, block_scales=y).dequantize(torch.bfloat16) for x, y in parts])


def coded_linear(draw: random.Random, fit: Fit) -> Shape:
    model, (m, _), format = draw.choice(models.DECODERS), tokens_of(draw, fit), draw.choice(["block_fp8", "mxfp4"])
    n, k = map(fit, draw.choice([(model.inner, model.width), (model.width, model.inner)]))
    held: dict[str, Any] = {}

    def operands() -> list[Tensor]:
        held["weights"], x = random_codes(format, n, k), normal(m, k)
        held["x"] = cw.quantize(x, "block_fp8") if format == "block_fp8" else x
        return [held["x"].dequantize(x.dtype) if format == "block_fp8" else x, held["weights"].dequantize(x.dtype)]

    def ours(x: Tensor, _: Tensor) -> Tensor:
        return cw.scaled_linear(held["x"], held["weights"], out_dtype=x.dtype)

    return Shape(f"{model.name} {format} m={m} n={n} k={k}", operands, ours, functional.linear)


class CodedLayer:
    """A layer of quantised experts. Its operands end with their bf16 copies."""

    def __init__(self, layer: models.Experts, tokens: int, format: str) -> None:
        self.layer, self.tokens, self.format = layer, tokens, format

    @classmethod
    def of_case(cls, arguments: list[str]) -> "CodedLayer":
        names = "hidden", "inner", "experts", "top_k", "tokens"
        keys = read_keys(arguments, {"coded_moe_layer"}, {*names, "format"})
        *sizes, tokens = (int(keys[name]) for name in names)
        return cls(models.Experts("", *sizes), tokens, keys["format"])

    def operands(self) -> list[Tensor]:
        _, width, inner, count, top_k = self.layer
        weights, ids = normal(self.tokens, count, dtype=torch.float32).softmax(-1).topk(top_k)
        self.up, self.down = (
            random_codes(self.format, count, *sizes) for sizes in ((2 * inner, width), (width, inner))
        )
        return [normal(self.tokens, width), weights, ids, spelt_out(self.up), spelt_out(self.down)]

    def ours(self, x: Tensor, weights: Tensor, ids: Tensor, *_: Tensor) -> Tensor:
        options: dict[str, Any] = {"activations": "block_fp8"} if self.format == "block_fp8" else {}
        return cw.moe_experts(x, weights, ids, self.up, self.down, fused_gate=True, **options)

    def rounded(self, x: Tensor) -> Tensor:
        """What quantising leaves of activations, by PyTorch alone."""
        if self.format != "block_fp8":
            return x
        blocks = x.float().unflatten(-1, (-1, 128))
        scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 448
        return ((blocks / scales).to(torch.float8_e4m3fn).float() * scales).flatten(-2).to(x.dtype)

    def theirs(self, x: Tensor, weights: Tensor, ids: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return grouped_experts(self.rounded(x), weights, ids, gate_up, down, self.rounded)

    def shape(self) -> Shape:
        return Shape(f"{self.layer.name} {self.format} tokens={self.tokens}", self.operands, self.ours, self.theirs)

    def least_bytes(self, x: Tensor, ids: Tensor) -> int:
        """Each chosen expert's weights once, and the tokens in and out."""
        stored = sum(part.nbytes for weights in (self.up, self.down) for part in weights if isinstance(part, Tensor))
        return int(stored * len(ids.unique()) // self.layer.experts + 2 * x.nbytes)


def coded_experts(draw: random.Random, fit: Fit) -> Shape:
    layer, (tokens, _) = draw.choice(models.EXPERT_LAYERS), tokens_of(draw, fit)
    fitted = layer._replace(width=fit(layer.width), inner=fit(layer.inner), experts=fit(8 * layer.experts) // 8)
    return CodedLayer(fitted, tokens, draw.choice(["int4", "mxfp4"])).shape()


FAMILIES = {paged: 2, coded_linear: 1, coded_experts: 1}
