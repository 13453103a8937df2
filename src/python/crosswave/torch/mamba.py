"""Mamba's mixer from its input projection on. Activations stay channel-last, so that none is copied."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.functional import linear

from .._errors import InvalidArgumentError, UnsupportedError
from ._operator import autocast, refuse_meta_beside_real, wants_gradient
from .causal_conv import causal_conv1d_fn
from .causal_conv1d_cuda import causal_conv1d_bwd_function
from .norm import plain_norm
from .ssm import scan, scan_gradients, selective_scan_fn

Split = Callable[..., tuple[Tensor, Tensor, Tensor]]


def _coefficients(
    name: str,
    a: Tensor,
    projected: Tensor,
    given: Tensor | None,
    bias: Tensor | None,
    weight: Tensor | None,
    eps: float,
) -> Tensor:
    """B or C as the scan takes it, from its part [batch, length, states] of the projection unless it is given."""
    if weight is not None and (a.is_complex() or (given is not None and given.dim() < 3)):
        raise UnsupportedError(f"{name.lower()}_rms_weight is given: the norm needs a real A, and {name} per token")
    if given is not None:
        if bias is not None:
            raise InvalidArgumentError(f"{name} and {name}_proj_bias are both given: {name} replaces the projection")
        return given if weight is None else plain_norm(given.mT, weight, None, eps, "rms", given.dtype).mT
    if bias is not None:
        projected = projected + bias.to(projected.dtype)
    if weight is not None:
        projected = plain_norm(projected, weight, None, eps, "rms", projected.dtype)
    return torch.unflatten(projected, 2, (-1, 2)).transpose(1, 2).flatten(2) if a.is_complex() else projected.mT


def _split(
    a: Tensor, rank: int, eps: float, projected: Tensor, *options: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The low-rank dt, B and C of x_proj's result."""
    dt_weight, b, b_bias, b_weight, c, c_bias, c_weight = options
    states = a.shape[-1] * (2 if a.is_complex() else 1)
    needed = rank + states * ((b is None) + (c is None))
    if projected.shape[-1] not in (needed, rank + 2 * states):
        raise InvalidArgumentError(f"x_proj_weight has {projected.shape[-1]} rows: it must have {needed}")
    dt = projected[..., :rank]
    return (
        dt if dt_weight is None else plain_norm(dt, dt_weight, None, eps, "rms", dt.dtype),
        _coefficients("B", a, projected[..., rank : rank + states], b, b_bias, b_weight, eps),
        _coefficients("C", a, projected[..., -states:], c, c_bias, c_weight, eps),
    )


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None) -> Tensor:
    u: Tensor = causal_conv1d_fn(x, weight, bias, activation="silu")
    return u if mask is None else u * mask


def _tokens(tensor: Tensor) -> Tensor:
    """[batch, channels, length] as [tokens, channels]."""
    return tensor.mT.flatten(0, 1)


def _project(
    split: Split, xz: Tensor, mask: Tensor | None, *tensors: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    conv_weight, conv_bias, x_weight, dt_weight, *options = tensors
    x, z = xz.chunk(2, dim=1)
    u = _convolve(x, conv_weight, conv_bias, mask)
    dt, b, c = split(linear(u.mT, x_weight), *options)
    return u, linear(dt, dt_weight).mT, b, c, z


def _composed(split: Split, softplus: bool, *tensors: Any) -> Tensor:
    """The mixer as a chain of operators, to which each of PyTorch's features applies."""
    out_weight, out_bias, a, d, delta_bias, *options = tensors[6:]
    u, delta, b, c, z = _project(split, *tensors[:6], *options)
    return linear(selective_scan_fn(u, delta, a, b, c, d, z, delta_bias, softplus).mT, out_weight, out_bias)


def _is_watched(xz: Tensor) -> bool:
    """Whether a compiler, a transform or a mode must see each operator, which `_Recomputing` would hide from it."""
    return bool(
        torch.compiler.is_compiling()
        or type(xz) not in (Tensor, torch.nn.Parameter)
        or xz.is_meta
        or torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(xz)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


class _Recomputing(torch.autograd.Function):
    """The mixer, keeping nothing of the size of u but xz and the scan's checkpoints."""

    @staticmethod
    def forward(ctx: Any, split: Split, softplus: bool, *tensors: Any) -> Tensor:
        xz, mask, conv_weight, conv_bias, x_weight, dt_weight, out_weight, out_bias, a, d, delta_bias, *options = (
            tensors
        )
        x, z = xz.chunk(2, dim=1)
        u = _convolve(x, conv_weight, conv_bias, mask)
        projected = linear(u.mT, x_weight)
        dt, b, c = split(projected, *options)
        delta = linear(dt, dt_weight).mT
        out, _, checkpoints = scan(
            u, delta, a, b, c, d, z, delta_bias, None, None, None, softplus, False, 0.0, False, True
        )
        ctx.split, ctx.softplus = split, softplus
        ctx.save_for_backward(projected, checkpoints, *tensors)
        return linear(out.mT, out_weight, out_bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast(gradient.device.type, enabled=False):  # the operands have the forward pass's types
            if torch.is_grad_enabled() or _is_watched(gradient):
                return None, None, *_Recomputing.composed_gradients(ctx, gradient)
            return None, None, *_Recomputing.gradients(ctx, gradient)

    @staticmethod
    def composed_gradients(ctx: Any, gradient: Tensor) -> list[Tensor | None]:
        """Gradients that can be differentiated or transformed in their turn, as far as the operators' can."""
        wanted, keeps_graph = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        with torch.enable_grad():
            # With a view each, operands that are one tensor, or come from each other, get only their own part.
            tensors = [None if tensor is None else tensor.view_as(tensor) for tensor in ctx.saved_tensors[2:]]
            out = _composed(ctx.split, ctx.softplus, *tensors)
        inputs: list[Any] = list(itertools.compress(tensors, wanted))
        found = iter(torch.autograd.grad(out, inputs, gradient, create_graph=keeps_graph))
        return [next(found) if wants else None for wants in wanted]

    @staticmethod
    def gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        projected, checkpoints, xz, mask, conv_weight, conv_bias, *rest = ctx.saved_tensors
        x_weight, dt_weight, out_weight, _, a, d, delta_bias, *options = rest
        wanted = ctx.needs_input_grad[2:]
        with torch.enable_grad():  # the narrow part between the projections is left to autograd
            narrow = [projected.detach().requires_grad_()]
            narrow += [None if option is None else option.detach().requires_grad_() for option in options]
            dt, b, c = ctx.split(*narrow)

        x, z = xz.chunk(2, dim=1)
        dxz = torch.empty_like(xz)
        dx, dz = dxz.chunk(2, dim=1)
        u, delta = _convolve(x, conv_weight, conv_bias, mask), linear(dt, dt_weight).mT
        out, du = torch.empty_like(delta), u.new_empty(u.mT.shape).mT  # so that _tokens(du) is a view
        inputs = {"u": u, "delta": delta, "a": a, "b": b, "c": c, "d": d, "z": z, "delta_bias": delta_bias}
        dout = (gradient @ out_weight).mT
        of_scan = scan_gradients(
            {"du": du, "dz": dz}, **inputs, checkpoints=checkpoints, dout=dout, out=out, softplus=ctx.softplus
        )

        ddelta = of_scan["ddelta"]
        leaves = [leaf for leaf in narrow if leaf is not None]
        found = iter(torch.autograd.grad((dt, b, c), leaves, (ddelta.mT @ dt_weight, of_scan["db"], of_scan["dc"])))
        dprojected = next(found).flatten(0, 1)
        _tokens(du).addmm_(dprojected, x_weight)
        du = du if mask is None else du.mul_(mask)
        _, dconv_weight, dconv_bias, _ = causal_conv1d_bwd_function(
            x, conv_weight, conv_bias, du, None, None, None, dx, False, True
        )
        return (
            dxz,
            None,
            dconv_weight,
            dconv_bias,
            dprojected.t() @ _tokens(u) if wanted[4] else None,
            _tokens(ddelta).t() @ dt.flatten(0, 1) if wanted[5] else None,
            gradient.flatten(0, 1).t() @ _tokens(out) if wanted[6] else None,
            gradient.sum((0, 1)) if wanted[7] else None,
            of_scan["da"],
            of_scan["dd"],
            of_scan["ddelta_bias"],
            *(None if option is None else next(found) for option in options),
        )


def _check_input(xz: Tensor) -> None:
    if xz.dim() != 3 or xz.shape[1] % 2 != 0:
        raise InvalidArgumentError(f"xz has sizes {list(xz.shape)}: they must be [batch, 2 channels, length]")


def _cast_if_per_token(given: Tensor | None) -> Tensor | None:
    return autocast(given) if given is not None and given.dim() > 2 else given


def scan_operands(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    A: Tensor,
    B: Tensor | None,
    C: Tensor | None,
    B_proj_bias: Tensor | None,
    C_proj_bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """u, delta, B, C and z, as `mamba_inner_fn` gives them to its scan."""
    _check_input(xz)
    split = functools.partial(_split, A, delta_proj_weight.shape[1], 0.0)
    weights = (conv1d_weight.squeeze(1), conv1d_bias, x_proj_weight, delta_proj_weight)
    options = (None, _cast_if_per_token(B), B_proj_bias, None, _cast_if_per_token(C), C_proj_bias, None)
    return _project(split, autocast(xz), None, *weights, *options)


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """mamba_ssm's: from xz [batch, 2 channels, length] to [batch, length, width], with the unfused model's gradients.

    dt is normalised before its projection, as in the unfused model. A `dt_rms_weight` with an entry for each channel,
    rather than for each rank, scales the projection's result. `mask` [batch, length] multiplies the convolution's.
    """
    if checkpoint_lvl not in (0, 1):
        raise InvalidArgumentError(f"checkpoint_lvl is {checkpoint_lvl}: it must be 0 or 1")
    _check_input(xz)
    if mask is not None and (mask.dim() != 2 or mask.shape[1] != xz.shape[2] or len(mask) not in (1, len(xz))):
        raise InvalidArgumentError(f"mask has sizes {list(mask.shape)}: they must be {[len(xz), xz.shape[2]]}")
    # These go through PyTorch's own `linear`, which takes a meta weight and returns uninitialised memory.
    projections = {"x_proj_weight": x_proj_weight, "delta_proj_weight": delta_proj_weight}
    projections["out_proj_weight"] = out_proj_weight
    refuse_meta_beside_real("mamba_inner_fn", {"xz": xz, **projections, "out_proj_bias": out_proj_bias})
    channels, rank = delta_proj_weight.shape
    if dt_rms_weight is not None and dt_rms_weight.shape != (rank,):
        if dt_rms_weight.shape != (channels,):
            sizes = list(dt_rms_weight.shape)
            raise InvalidArgumentError(f"dt_rms_weight has sizes {sizes}: they must be [{rank}] or [{channels}]")
        delta_proj_weight = delta_proj_weight * dt_rms_weight.to(delta_proj_weight.dtype)[:, None]
        dt_rms_weight = dt_rms_weight.new_ones(rank)

    xz, conv_weight = autocast(xz), conv1d_weight.squeeze(1)
    x_weight, dt_weight, out_weight = autocast(x_proj_weight), autocast(delta_proj_weight), autocast(out_proj_weight)
    out_bias = None if out_proj_bias is None else out_proj_bias.to(out_weight.dtype)
    B, C = _cast_if_per_token(B), _cast_if_per_token(C)
    mask = None if mask is None else mask.to(xz.dtype)[:, None, :]
    options = (dt_rms_weight, B, B_proj_bias, b_rms_weight, C, C_proj_bias, c_rms_weight)
    split = functools.partial(_split, A.detach(), rank, b_c_dt_rms_eps)

    tensors = (
        xz,
        mask,
        conv_weight,
        conv1d_bias,
        x_weight,
        dt_weight,
        out_weight,
        out_bias,
        A,
        D,
        delta_bias,
        *options,
    )
    if checkpoint_lvl == 1 and not _is_watched(xz) and wants_gradient(*tensors) and not wants_gradient(mask):
        result: Tensor = _Recomputing.apply(split, delta_softplus, *tensors)  # type: ignore[no-untyped-call]
        return result
    return _composed(split, delta_softplus, *tensors)
