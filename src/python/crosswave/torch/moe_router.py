"""Each token's experts and their weights, from a router's logits."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError
from ._operator import call, operator
from .moe import require_rank

Scoring = Literal["softmax", "sigmoid", "sqrt_softplus"]


@operator("moe_gating")
def _gating(
    logits: Tensor,
    top_k: int,
    renormalize: bool,
    index_dtype: torch.dtype,
    scoring: str = "softmax",
    correction_bias: Tensor | None = None,
    groups: int = 0,
    kept_groups: int = 0,
    scale: float = 1.0,
    shared_experts: int = 0,
) -> tuple[Tensor, Tensor]:
    weights = logits.new_empty((logits.shape[0], top_k + shared_experts), dtype=torch.float32)
    ids = torch.empty_like(weights, dtype=index_dtype)
    call(
        "moe_gating",
        logits=logits,
        topk_ids=ids,
        topk_weights=weights,
        renormalize=renormalize,
        scoring=scoring,
        correction_bias=correction_bias,
        groups=groups,
        kept_groups=kept_groups,
        scale=scale,
        shared_experts=shared_experts,
    )
    return weights, ids


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, ctx.top_k, ctx.renormalize, _, ctx.scoring, _, _, _, ctx.scale, _ = inputs
    ctx.save_for_backward(logits, *output)


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, *chosen = ctx.saved_tensors
    weights, ids, gradient = (x[:, : ctx.top_k] for x in (*chosen, gradient))
    terms, ids, x = gradient * weights, ids.long(), logits.float()
    total, zeros = terms.sum(1, keepdim=True), torch.zeros_like(x)
    of_log_scores = zeros.scatter(1, ids, terms - weights / ctx.scale * total if ctx.renormalize else terms)
    if ctx.scoring == "sigmoid":
        of_logits = of_log_scores * torch.sigmoid(-x)
    elif ctx.scoring == "sqrt_softplus":
        x = x.clamp(min=-30)  # below which the ratio is 1, and then 0 / 0
        of_logits = of_log_scores * torch.sigmoid(x) / (2 * functional.softplus(x))
    else:
        of_logits = of_log_scores if ctx.renormalize else of_log_scores - x.softmax(1) * total
    return of_logits.to(logits.dtype), *[None] * 9


_gating.register_autograd(_backward, setup_context=_save)


def moe_gating(
    logits: Tensor,
    top_k: int,
    *,
    renormalize: bool = False,
    scoring: Scoring = "softmax",
    correction_bias: Tensor | None = None,
    groups: int = 0,
    kept_groups: int = 0,
    scale: float = 1.0,
    shared_experts: int = 0,
    index_dtype: torch.dtype = torch.int32,
) -> tuple[Tensor, Tensor]:
    """The f32 weights and the ids of each token's top_k experts, best first, from logits [tokens, experts].

    A weight is `scale` times the score, over the chosen ones' sum with `renormalize`. `correction_bias` counts for the
    choice alone, which is among the best `kept_groups` of `groups`. `shared_experts` more slots name the experts after
    the routed ones, with a weight of 1.
    """
    require_rank("logits", logits, 2)
    if top_k < 0 or shared_experts < 0:
        raise InvalidArgumentError(f"top_k is {top_k} and shared_experts {shared_experts}: each must not be negative")
    if scale == 0:
        raise InvalidArgumentError("scale is 0: it would leave every routed expert out")
    bias = None if correction_bias is None else correction_bias.detach()
    return _gating(logits, top_k, renormalize, index_dtype, scoring, bias, groups, kept_groups, scale, shared_experts)
