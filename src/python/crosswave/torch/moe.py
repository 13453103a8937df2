"""Mixtures of experts: sorting by expert, and the grouped product.

A pair is a token and one of its top_k slots. Nothing here waits for the device, backward passes included.
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, UnsupportedError
from ._batches import of_one_type
from ._operator import call, counter_for, operator, wants_gradient
from .gemm import Activation, activate, activation_backward
from .moe_codes import Clamp, coded_gemm
from .quant_codes import ScaledCodes, as_activations, result_type

IdFormat = Literal["packed", "token", "flat"]

_Lists = tuple[Tensor, Tensor, Tensor, int, int]  # token_ids, expert_ids, counts, top_k and tile_size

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


def require_rank(name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dim() not in ranks:
        allowed = " or ".join(str(rank) for rank in ranks)
        raise InvalidArgumentError(f"{name} has sizes {list(tensor.shape)}: its rank must be {allowed}")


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

    def by_entry(self, values: Tensor) -> Tensor:
        """Each entry's number, of those in [tokens, top_k]; 0 for padding."""
        if values.numel() == 0:
            return values.new_zeros(self.listed.shape[0])
        return torch.where(self.listed, values[self.token, self.slot], 0)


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


@operator("moe_weight_gradient")
def _weight_gradient(
    a: Tensor,
    dd: Tensor,
    scales: Tensor | None,
    token_ids: Tensor,
    expert_ids: Tensor,
    counts: Tensor,
    top_k: int,
    tile_size: int,
    experts: int,
    dtype: torch.dtype,
) -> Tensor:
    dweight = a.new_empty((experts, dd.shape[-1], a.shape[-1]), dtype=dtype)
    lists = {"sorted_token_ids": token_ids, "sorted_expert_ids": expert_ids, "sorted_count": counts}
    sizes = {"top_k": top_k, "tile_size": tile_size}
    call("moe_weight_gradient", a=a, dd=dd, sorted_weights=scales, dweight=dweight, bad_count=False, **lists, **sizes)
    return dweight


class _Linear:
    """One grouped linear map, scale (a @ weight[expert].T + bias[expert]), and its gradients."""

    def __init__(self, a: Tensor, weight: Tensor, bias: Tensor | None, scales: Tensor | None, lists: _Lists) -> None:
        self.a, self.weight, self.bias, self.scales, self.lists = a, weight, bias, scales, lists

    def result(self, dtype: torch.dtype, sum_slots: bool = False) -> Tensor:
        operands = self.a, self.weight, self.bias, None, None, self.scales
        return _gemm(*operands, *self.lists, None, sum_slots, dtype, False, "skip")

    def transposed(self, gradient: Tensor, scales: Tensor | None) -> "_Linear":
        left, right = of_one_type(gradient, self.weight)
        return _Linear(left, right.mT, None, scales, self.lists)

    def of_a(self, gradient: Tensor) -> Tensor:
        return self.transposed(gradient, self.scales).result(self.a.dtype, self.a.dim() == 2)

    def of_weight(self, gradient: Tensor) -> Tensor:
        return self._summed(self.a, gradient, self.weight)

    def of_bias(self, gradient: Tensor) -> Tensor | None:
        ones = gradient.new_ones(gradient.shape[0], 1)
        return None if self.bias is None else self._summed(ones, gradient, self.bias)[..., 0]

    def gradients(self, gradient: Tensor, *wanted: bool) -> list[Tensor | None]:
        parts = self.of_a, self.of_weight, self.of_bias
        return [part(gradient) if is_wanted else None for part, is_wanted in zip(parts, wanted, strict=True)]

    def of_scales(self, gradient: Tensor, pairs: _Pairs, wants_a: bool) -> tuple[Tensor, Tensor | None]:
        """For each pair; and `of_a`, which comes of the same product."""
        pulled = self.transposed(gradient, None).result(torch.promote_types(self.a.dtype, gradient.dtype))
        dots = _dots(pulled, self.a)
        if self.bias is not None:
            left, right = (x.float() for x in (gradient, self.bias[:, None]))
            dots = dots + _Linear(left, right, None, None, self.lists).result(torch.float32)[..., 0]
        if not wants_a or self.scales is None:
            return dots, None
        if self.a.dim() == 2:
            return dots, self.of_a(gradient)
        return dots, (pulled * pairs.by_pair(self.scales).to(pulled.dtype)[..., None]).to(self.a.dtype)

    def _summed(self, a: Tensor, gradient: Tensor, parameter: Tensor) -> Tensor:
        a, gradient = _in_widest_type(a, gradient)
        return _weight_gradient(a, gradient, self.scales, *self.lists, parameter.shape[0], parameter.dtype)


def _in_widest_type(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(first.dtype, second.dtype)
    return first.to(dtype), second.to(dtype)


def _dots(pair_rows: Tensor, rows: Tensor) -> Tensor:
    """[tokens, top_k], in f32."""
    rows = rows if rows.dim() == 3 else rows[:, None]
    if pair_rows.dtype == torch.float16:  # whose range a product may leave
        pair_rows = pair_rows.float()
    return (pair_rows * rows).sum(-1, dtype=torch.float32)


def _weight_gradient_backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
    a, dd, scales, *arrays = ctx.saved_tensors
    lists = (*arrays, *ctx.sizes)
    linear = _Linear(*_in_widest_type(a, outer), None, scales, lists)
    da = linear.of_a(dd) if ctx.needs_input_grad[0] else None
    ddd = linear.result(dd.dtype, dd.dim() == 2) if ctx.needs_input_grad[1] else None
    dscales = None
    if ctx.needs_input_grad[2]:
        pairs = _Pairs(lists[0], lists[2], a.shape[0], lists[3])
        dscales = pairs.by_entry(linear.of_scales(dd, pairs, False)[0])
    return da, ddd, dscales, *[None] * 7


def _save_weight_gradient(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.sizes = inputs[6:8]
    ctx.save_for_backward(*inputs[:6])


_weight_gradient.register_autograd(_weight_gradient_backward, setup_context=_save_weight_gradient)


def _save_gemm(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.top_k, ctx.tile_size, activation = inputs[9:12]
    ctx.activation = None if activation == "none" else activation
    ctx.save_for_backward(*inputs[:9])


def _gemm_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, weight, bias, gate_weight, gate_bias, scales, token_ids, expert_ids, counts = ctx.saved_tensors
    wanted, activation = ctx.needs_input_grad, ctx.activation
    lists = token_ids, expert_ids, counts, ctx.top_k, ctx.tile_size
    linear = _Linear(a, weight, bias, scales, lists)
    gate = None if gate_weight is None else _Linear(a, gate_weight, gate_bias, scales, lists)
    of_gate: list[Tensor | None] = [None] * 3
    dscales = None

    if gate is None and activation is None and not wanted[5]:
        da, dweight, dbias = linear.gradients(gradient, *wanted[:3])
    elif gate is None and activation is None:
        pairs = _Pairs(token_ids, counts, a.shape[0], ctx.top_k)
        dots, da = linear.of_scales(gradient, pairs, wanted[0])
        dscales = pairs.by_entry(dots)
        _, dweight, dbias = linear.gradients(gradient, False, *wanted[1:3])
    else:
        # Computed again, as this operator keeps nothing. `moe_experts` takes the activation apart instead.
        dtype = torch.promote_types(a.dtype, gradient.dtype)
        gradient = (gradient if gradient.dim() == 3 else gradient[:, None].expand(-1, ctx.top_k, -1)).to(dtype)
        u = _Linear(a, weight, bias, None, lists).result(dtype)
        before = u if gate is None else _Linear(a, gate.weight, gate.bias, None, lists).result(dtype)
        activated = activate(activation, before)
        if wanted[5]:
            terms = activated.float() if gate is None else activated.float() * u
            dscales = _Pairs(token_ids, counts, a.shape[0], ctx.top_k).by_entry(_dots(terms, gradient))
        if gate is None:
            gradient = activation_backward(activation, gradient, u)
        else:
            of_gate = gate.gradients(activation_backward(activation, gradient * u, before), wanted[0], *wanted[3:5])
            gradient = gradient * activated
        da, dweight, dbias = linear.gradients(gradient, *wanted[:3])
        if da is not None and of_gate[0] is not None:
            da = da + of_gate[0]
    return da, dweight, dbias, *of_gate[1:], dscales, *[None] * 10


_gemm.register_autograd(_gemm_backward, setup_context=_save_gemm)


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
    require_rank("topk_ids", topk_ids, 2)
    if topk_weights.dtype == torch.float64 or topk_weights.is_complex():
        raise InvalidArgumentError(f"topk_weights is {topk_weights.dtype}: it must be float32 or narrower")
    if experts < 0 or tile_size < 1:
        raise InvalidArgumentError(f"experts is {experts} and tile_size {tile_size}: they must be at least 0 and 1")
    options = experts, tile_size, keep_empty_experts, id_format, bad_index
    lists = _sorting(topk_ids, topk_weights.float(), expert_mask, live_tokens, *options)
    tokens, top_k = topk_ids.shape
    return MoeRouting(*lists, top_k, tile_size, id_format, tokens, experts if expert_mask is None else None)


def as_weights(weight: Tensor | ScaledCodes) -> ScaledCodes:
    return as_activations(weight) if isinstance(weight, Tensor) else weight


def moe_gemm(
    a: Tensor | ScaledCodes,
    weight: Tensor | ScaledCodes,
    routing: MoeRouting,
    *,
    bias: Tensor | None = None,
    gate_weight: Tensor | ScaledCodes | None = None,
    gate_bias: Tensor | None = None,
    activation: Activation | None = None,
    clamp: Clamp | None = None,
    weighted: bool = False,
    sum_slots: bool = False,
    out_dtype: torch.dtype | None = None,
    allow_atomics: bool = False,
    bad_index: str = "error",
) -> Tensor:
    """Each pair's activation(u), where u = weight[expert] @ x + bias[expert]; with a gate, activation(gate) u.

    `a` is [tokens, k] or [tokens, top_k, k], and `weight` [experts, n, k]. `weighted` multiplies by the pair's routing
    weight. The result is [tokens, top_k, n], or with `sum_slots` [tokens, n]. A pair that is not listed gives zeros.
    Codes have no gradients.
    """
    left, right = as_activations(a), as_weights(weight)
    gate = None if gate_weight is None else as_weights(gate_weight)
    require_rank("a", left.codes, 2, 3)
    require_rank("weight", right.codes, 3)
    weights, token_ids, expert_ids, counts, top_k, tile_size, id_format, tokens, experts = routing
    if id_format != "packed":
        raise UnsupportedError(f"routing.id_format is '{id_format}': the grouped product takes 'packed'")
    if tokens is not None and left.codes.shape[0] != tokens:
        raise InvalidArgumentError(f"routing was sorted for {tokens} tokens, but a has {left.codes.shape[0]}")
    if experts is not None and right.codes.shape[0] != experts:
        raise InvalidArgumentError(f"routing was sorted for {experts} experts, but weight has {right.codes.shape[0]}")
    lists, scales = (token_ids, expert_ids, counts, top_k, tile_size), weights if weighted else None
    options = activation, sum_slots, out_dtype or result_type(left), allow_atomics, bad_index
    operands = left.codes, right.codes, bias, None if gate is None else gate.codes, gate_bias, scales
    are_values = all(x is None or isinstance(x, Tensor) for x in (a, weight, gate_weight))
    if are_values and clamp is None:
        return _gemm(*operands, *lists, *options)
    if not (are_values and clamp is not None and gate is not None and wants_gradient(*operands)):
        return coded_gemm(left, right, bias, gate, gate_bias, scales, clamp, *lists, *options)

    def product(matrix: Tensor, term: Tensor | None) -> Tensor:
        return _gemm(left.codes, matrix, term, None, None, None, *lists, None, False, torch.float32, False, bad_index)

    d = clamp.apply(activation, product(gate.codes, gate_bias), product(right.codes, bias))
    factors = weights if weighted else torch.ones_like(weights)  # a pair that is not listed gets 0 either way
    d = d * _Pairs(token_ids, counts, d.shape[0], top_k).by_pair(factors)[..., None]
    return (d.sum(1) if sum_slots else d).to(options[2])
