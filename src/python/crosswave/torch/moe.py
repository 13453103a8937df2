"""A mixture-of-experts layer: gating, sorting by expert, and the grouped product.

A pair is a token and one of its top_k slots. Nothing here waits for the device, backward passes included.
"""

import math
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import of_one_type, require_axes
from ._block_sums import BlockSums
from ._operator import autocast, call, counter_for, operator
from .block_sparse import blocks_gradient
from .gemm import Activation, activate, activation_backward

IdFormat = Literal["packed", "token", "flat"]

_SLOT_SHIFT = 24


class MoeRouting(NamedTuple):
    """The pairs listed by expert, as `moe_sorting` gives them."""

    weights: Tensor
    token_ids: Tensor
    expert_ids: Tensor
    counts: Tensor  # the entries in use, padding included; the live tokens; with a mask, the kept experts
    top_k: int
    tile_size: int
    id_format: IdFormat = "packed"
    tokens: int | None = None  # that were sorted
    experts: int | None = None  # None if only the device knows, as with a mask


def _require_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dim() not in ranks:
        allowed = " or ".join(str(rank) for rank in ranks)
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: its rank must be {allowed}")


@operator("moe_gating")
def _gating(logits: Tensor, top_k: int, renormalize: bool, index_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    weights = logits.new_empty((logits.shape[0], top_k), dtype=torch.float32)
    ids = torch.empty_like(weights, dtype=index_dtype)
    call("moe_gating", logits=logits, topk_ids=ids, topk_weights=weights, renormalize=renormalize)
    return weights, ids


def _save_gating(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.renormalize = inputs[2]
    ctx.save_for_backward(inputs[0], *output)


def _gating_backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, weights, ids = ctx.saved_tensors
    terms = gradient * weights
    chosen, zeros = ids.long(), torch.zeros_like(logits, dtype=torch.float32)
    softmax = zeros.scatter(1, chosen, weights) if ctx.renormalize else logits.softmax(1, dtype=torch.float32)
    return (zeros.scatter(1, chosen, terms) - softmax * terms.sum(1, keepdim=True)).to(logits.dtype), None, None, None


_gating.register_autograd(_gating_backward, setup_context=_save_gating)


def _signed(bits: int) -> int:
    return (bits + 2**31) % 2**32 - 2**31


@operator("moe_sorting")
def _sorting(
    ids: Tensor,
    weights: Tensor,
    expert_mask: Tensor | None,
    live_tokens: Tensor | None,
    experts: int,
    tile_size: int,
    keep_empty_experts: bool,
    id_format: str,
    bad_index: str = "error",
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    # cw_moe_sorting_capacity's bound, or a tile more, in a form that takes symbolic sizes.
    tokens, top_k = ids.shape
    runs = experts if keep_empty_experts else torch.sym_min(experts, tokens * top_k)
    tiles = runs + (tokens * top_k - (0 if keep_empty_experts else runs)) // tile_size
    # The library leaves the tail unwritten.
    padding = {"token": tokens, "flat": tokens * top_k}.get(id_format, top_k * 2**_SLOT_SHIFT + tokens)
    token_ids = ids.new_full((tiles * tile_size,), _signed(padding), dtype=torch.int32)
    sorted_weights = torch.zeros_like(token_ids, dtype=torch.float32)
    expert_ids, counts = token_ids.new_full((tiles,), -1), token_ids.new_empty(2 if expert_mask is None else 3)
    call(
        "moe_sorting",
        topk_ids=ids,
        topk_weights=weights,
        expert_mask=expert_mask,
        live_tokens=live_tokens,
        sorted_token_ids=token_ids,
        sorted_weights=sorted_weights,
        sorted_expert_ids=expert_ids,
        sorted_count=counts,
        experts=experts,
        tile_size=tile_size,
        keep_empty_experts=keep_empty_experts,
        id_format=id_format,
        bad_count=counter_for(bad_index),
    )
    return sorted_weights, token_ids, expert_ids, counts


class _Pairs:
    """Moves values between the order of a sorted list and [tokens, top_k]."""

    def __init__(self, token_ids: Tensor, counts: Tensor, tokens: int, top_k: int, id_format: str = "packed") -> None:
        ids = token_ids.long() % 2**32
        divisor = 2**_SLOT_SHIFT if id_format == "packed" else max(top_k, 1)
        high, low = ids // divisor, ids % divisor
        token, slot = (low, high) if id_format == "packed" else (high, low)
        live = counts[1].clamp(max=tokens) if counts.shape[0] > 1 else tokens
        in_use = torch.arange(ids.shape[0], device=ids.device) < counts[0]
        self.listed = in_use & (token < live) & (slot < top_k)
        self.token, self.slot = token * self.listed, slot * self.listed
        self.tokens, self.top_k = tokens, top_k

    def by_pair(self, values: Tensor) -> Tensor:
        """A number for each pair; 0 if it is not listed."""
        pairs = self.tokens * self.top_k
        places = torch.where(self.listed, self.token * self.top_k + self.slot, pairs)
        return values.new_zeros(pairs + 1).index_put((places,), values)[:-1].view(self.tokens, self.top_k)

    def by_entry(self, rows: Tensor) -> Tensor:
        """Each entry's row of [tokens, width] or [tokens, top_k, width]; zeros for padding."""
        if rows.numel() == 0:
            return rows.new_zeros(self.listed.shape[0], rows.shape[-1])
        return torch.where(
            self.listed[:, None], rows[self.token] if rows.dim() == 2 else rows[self.token, self.slot], 0
        )


def _save_sorting(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    (ctx.tokens, ctx.top_k), ctx.id_format = inputs[0].shape, inputs[7]
    ctx.save_for_backward(output[1], output[3])


def _sorting_backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.id_format == "token":
        raise UnsupportedError("a list whose id_format is 'token' names no slots, so its weights have no gradient")
    token_ids, counts = ctx.saved_tensors
    return None, _Pairs(token_ids, counts, ctx.tokens, ctx.top_k, ctx.id_format).by_pair(gradient), *[None] * 7


_sorting.register_autograd(_sorting_backward, setup_context=_save_sorting)


@operator("moe_gemm")
def _gemm(
    a: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gate_weight: Tensor | None,
    gate_bias: Tensor | None,
    scales: Tensor | None,
    token_ids: Tensor,
    expert_ids: Tensor,
    counts: Tensor,
    top_k: int,
    tile_size: int,
    activation: str | None,
    sum_slots: bool,
    dtype: torch.dtype,
    allow_atomics: bool,
    bad_index: str = "error",
) -> Tensor:
    # The library writes only the rows of listed pairs and live tokens.
    d = a.new_zeros((a.shape[0], *(() if sum_slots else (top_k,)), weight.shape[1]), dtype=dtype)
    call(
        "moe_gemm",
        a=a,
        weight=weight,
        bias=bias,
        gate_weight=gate_weight,
        gate_bias=gate_bias,
        sorted_token_ids=token_ids,
        sorted_weights=scales,
        sorted_expert_ids=expert_ids,
        sorted_count=counts,
        d=d,
        top_k=top_k,
        tile_size=tile_size,
        activation=activation,
        accumulate=sum_slots and allow_atomics,
        allow_atomics=sum_slots and allow_atomics,
        bad_count=counter_for(bad_index),
    )
    return d


class _Linear:
    """One grouped linear map, a @ weight[expert].T + bias[expert], and its gradients."""

    def __init__(self, a: Tensor, weight: Tensor, bias: Tensor | None, routing: MoeRouting, pairs: _Pairs) -> None:
        self.a, self.weight, self.bias, self.routing, self.pairs = a, weight, bias, routing, pairs

    def _multiply(self, a: Tensor, weight: Tensor, bias: Tensor | None, sum_slots: bool, dtype: torch.dtype) -> Tensor:
        return _gemm(a, weight, bias, None, None, None, *self.routing[1:6], None, sum_slots, dtype, False, "skip")

    def result(self, dtype: torch.dtype) -> Tensor:
        return self._multiply(self.a, self.weight, self.bias, False, dtype)

    def gradients(self, gradient: Tensor, of_a: bool, of_weight: bool, of_bias: bool) -> list[Tensor | None]:
        da = dweight = dbias = None
        if of_a:
            left, right = of_one_type(gradient, self.weight)
            da = self._multiply(left, right.mT, None, self.a.dim() == 2, self.a.dtype)
        if not of_weight and not of_bias:
            return [da, None, None]
        # A tile belongs to one expert, so an expert's gradient is a sum of products of tiles.
        size = self.routing.tile_size
        tiles = self.routing.token_ids.shape[0] // size
        positions = torch.arange(tiles, device=gradient.device)
        owners = torch.where(positions * size < self.routing.counts[0], self.routing.expert_ids[:tiles], -1)
        left = self.pairs.by_entry(gradient).view(tiles, size, gradient.shape[-1]).mT.contiguous()
        if of_weight:
            rows = self.pairs.by_entry(self.a).view(tiles, size, self.a.shape[-1])
            dweight = blocks_gradient(self.weight, BlockSums(left, rows, owners, positions, positions))
        if of_bias and self.bias is not None:
            sums = BlockSums(left, left.new_ones(tiles, size, 1), owners, positions, positions)
            dbias = blocks_gradient(self.bias[..., None], sums)[..., 0]
        return [da, dweight, dbias]


def _save_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.top_k, ctx.tile_size, activation = inputs[9:12]
    ctx.activation = None if activation == "none" else activation
    ctx.save_for_backward(*inputs[:9])


def _gemm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, weight, bias, gate_weight, gate_bias, scales, token_ids, expert_ids, counts = ctx.saved_tensors
    wanted, activation = ctx.needs_input_grad, ctx.activation
    routing = MoeRouting(scales, token_ids, expert_ids, counts, ctx.top_k, ctx.tile_size)
    pairs = _Pairs(token_ids, counts, a.shape[0], ctx.top_k)
    linear = _Linear(a, weight, bias, routing, pairs)
    gate = None if gate_weight is None else _Linear(a, gate_weight, gate_bias, routing, pairs)

    if gradient.dim() == 2:
        gradient = gradient[:, None].expand(-1, ctx.top_k, -1)
    dtype = torch.promote_types(a.dtype, gradient.dtype)
    dlinear = (gradient if scales is None else gradient * pairs.by_pair(scales)[..., None]).to(dtype)
    of_gate: list[Tensor | None] = [None] * 3
    dscales = None
    if gate is not None or activation is not None or wanted[5]:
        u = linear.result(dtype)  # computed again, as the forward pass keeps nothing
        before = u if gate is None else gate.result(dtype)
        activated = activate(activation, before)
        if wanted[5]:
            terms = activated.float() if gate is None else activated.float() * u
            dscales = pairs.by_entry((gradient * terms).sum(-1, keepdim=True))[:, 0]
        if gate is None:
            dlinear = activation_backward(activation, dlinear, u)
        else:
            of_gate = gate.gradients(activation_backward(activation, dlinear * u, before), wanted[0], *wanted[3:5])
            dlinear = dlinear * activated

    da, dweight, dbias = linear.gradients(dlinear, *wanted[:3])
    if da is not None and of_gate[0] is not None:
        da = da + of_gate[0]
    return da, dweight, dbias, *of_gate[1:], dscales, *[None] * 10


_gemm.register_autograd(_gemm_backward, setup_context=_save_gemm)


def moe_gating(
    logits: Tensor, top_k: int, *, renormalize: bool = False, index_dtype: torch.dtype = torch.int32
) -> tuple[Tensor, Tensor]:
    """The f32 weights and the ids of each token's top_k experts, largest first, from logits [tokens, experts].

    The weights are a softmax over all experts, or with `renormalize` over the chosen ones.
    """
    _require_rank("logits", logits, 2)
    if top_k < 0:
        raise InvalidArgumentError(f"top_k is {top_k}: it must not be negative")
    return _gating(logits, top_k, renormalize, index_dtype)


def moe_sorting(
    topk_weights: Tensor,
    topk_ids: Tensor,
    experts: int,
    *,
    tile_size: int = 32,
    expert_mask: Tensor | None = None,
    live_tokens: Tensor | None = None,
    keep_empty_experts: bool = False,
    id_format: IdFormat = "packed",
    bad_index: str = "error",
) -> MoeRouting:
    """Lists the pairs by expert, and pads each expert's run to whole tiles. An id of -1 is left out.

    `expert_mask` holds 1 for each expert to keep, and 0 for the others.
    """
    _require_rank("topk_ids", topk_ids, 2)
    if topk_weights.dtype == torch.float64 or topk_weights.is_complex():
        raise InvalidArgumentError(f"topk_weights is {topk_weights.dtype}: it must be float32 or narrower")
    if experts < 0 or tile_size < 1:
        raise InvalidArgumentError(f"experts is {experts} and tile_size {tile_size}: they must be at least 0 and 1")
    options = experts, tile_size, keep_empty_experts, id_format, bad_index
    lists = _sorting(topk_ids, topk_weights.float(), expert_mask, live_tokens, *options)
    tokens, top_k = topk_ids.shape
    return MoeRouting(*lists, top_k, tile_size, id_format, tokens, experts if expert_mask is None else None)


def moe_gemm(
    a: Tensor,
    weight: Tensor,
    routing: MoeRouting,
    *,
    bias: Tensor | None = None,
    gate_weight: Tensor | None = None,
    gate_bias: Tensor | None = None,
    activation: Activation | None = None,
    weighted: bool = False,
    sum_slots: bool = False,
    out_dtype: torch.dtype | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """Each pair's activation(u), where u = weight[expert] @ x + bias[expert]; with a gate, activation(gate) u.

    `a` is [tokens, k] or [tokens, top_k, k], and `weight` [experts, n, k]. `weighted` multiplies by the pair's routing
    weight. The result is [tokens, top_k, n], or with `sum_slots` [tokens, n]. A pair that is not listed gives zeros.
    """
    _require_rank("a", a, 2, 3)
    _require_rank("weight", weight, 3)
    weights, token_ids, expert_ids, counts, top_k, tile_size, id_format, tokens, experts = routing
    if id_format != "packed":
        raise UnsupportedError(f"routing.id_format is '{id_format}': the grouped product takes 'packed'")
    if tokens is not None and a.shape[0] != tokens:
        raise InvalidArgumentError(f"routing was sorted for {tokens} tokens, but a has {a.shape[0]}")
    if experts is not None and weight.shape[0] != experts:
        raise InvalidArgumentError(f"routing was sorted for {experts} experts, but weight has {weight.shape[0]}")
    a = autocast(a)
    operands = a, autocast(weight), bias, autocast(gate_weight), gate_bias, weights if weighted else None
    lists = token_ids, expert_ids, counts, top_k, tile_size
    return _gemm(*operands, *lists, activation, sum_slots, out_dtype or a.dtype, allow_atomics, bad_index)


def _by_token(name: str, routes: Tensor, x: Tensor) -> Tensor:
    require_axes(name, routes, 1)
    rows, tokens = routes.unsqueeze(0).flatten(0, -2), math.prod(x.shape[:-1])
    if rows.shape[0] != tokens:
        raise InvalidArgumentError(f"{name} routes {rows.shape[0]} tokens, but x has {tokens}")
    if min(routes.dim(), x.dim()) > 2 and routes.shape[:-1] != x.shape[:-1]:
        raise InvalidArgumentError(f"{name} has sizes {list(routes.shape)}, and x {list(x.shape)}: their tokens differ")
    return rows


def moe_experts(
    x: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    *,
    gate_weight: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_bias: Tensor | None = None,
    activation: Activation | None = "silu",
    expert_mask: Tensor | None = None,
    tile_size: int = 32,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """A whole layer of experts: each token's weighted sum of down(activation(gate(x)) * up(x)).

    With no gate an expert is down(activation(up(x))). `x` is [..., hidden], the routing [..., top_k] or
    [tokens, top_k], and each weight [experts, outputs, inputs]. With `expert_mask` they hold only the kept experts.
    """
    _require_rank("up_weight", up_weight, 3)
    _require_rank("down_weight", down_weight, 3)
    require_axes("x", x, 1)
    rows = x.unsqueeze(0).flatten(0, -2)
    topk_ids, topk_weights = _by_token("topk_ids", topk_ids, x), _by_token("topk_weights", topk_weights, x)
    experts = up_weight.shape[0]
    if down_weight.shape[0] != experts:
        raise InvalidArgumentError(f"up_weight has {experts} experts, but down_weight has {down_weight.shape[0]}")
    if expert_mask is not None:
        if expert_mask.numel() < experts:
            raise InvalidArgumentError(f"up_weight has {experts} experts, but expert_mask only {expert_mask.numel()}")
        experts = expert_mask.numel()
    routing = moe_sorting(
        topk_weights, topk_ids, experts, tile_size=tile_size, expert_mask=expert_mask, bad_index=bad_index
    )
    multiply = partial(moe_gemm, routing=routing, bad_index=bad_index)
    inner = multiply(rows, up_weight, bias=up_bias, gate_weight=gate_weight, gate_bias=gate_bias, activation=activation)
    y = multiply(inner, down_weight, bias=down_bias, weighted=True, sum_slots=True, allow_atomics=allow_atomics)
    return y.view(*x.shape[:-1], y.shape[-1])
