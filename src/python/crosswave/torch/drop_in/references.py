"""The `_ref` functions of mamba_ssm and causal_conv1d.

Code calls them to check a kernel, or where it has no GPU, so they are PyTorch's operators and run on any device.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._errors import UnsupportedError
from ..mamba import mamba_inner_fn


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _steps(delta: Tensor, bias: Tensor | None, softplus: bool) -> Tensor:
    steps = _wide(delta) if bias is None else _wide(delta) + bias
    return functional.softplus(steps) if softplus else steps


def _skip_and_gate(y: Tensor, u: Tensor, d: Tensor | None, z: Tensor | None) -> Tensor:
    y = y if d is None else y + d * _wide(u)
    return (y if z is None else y * functional.silu(_wide(z))).to(u.dtype)


def _by_token(coefficients: Tensor, a: Tensor, length: int) -> list[Tensor]:
    """B or C for each token, as [batch, groups, states]. A constant one has a group for each channel."""
    if coefficients.dim() == 2:
        return [coefficients[None]] * length
    coefficients = _wide(coefficients if coefficients.dim() == 4 else coefficients[:, None])
    if a.is_complex():
        coefficients = torch.complex(coefficients[..., 0::2], coefficients[..., 1::2])
    return list(coefficients.unbind(-1))


def _by_channel(grouped: Tensor, channels: int) -> Tensor:
    return grouped.repeat_interleave(channels // grouped.shape[1], 1)


def selective_scan_ref(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    batch, channels, length = u.shape
    steps = _steps(delta.mT, delta_bias, delta_softplus)[..., None]
    inputs = steps * _wide(u).mT[..., None]
    state, sums = A.new_zeros((batch, *A.shape)), []
    tokens = zip(steps.unbind(1), inputs.unbind(1), _by_token(B, A, length), _by_token(C, A, length), strict=True)
    for step, added, b, c in tokens:
        state = torch.exp(step * A) * state + added * _by_channel(b, channels)
        sums.append((state * _by_channel(c, channels)).sum(-1))
    y = torch.stack(sums, -1)
    out = _skip_and_gate(2 * y.real if A.is_complex() else y, u, None if D is None else D[:, None], z)
    return (out, state) if return_last_state else out


def selective_state_update_ref(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
) -> Tensor:
    b, c = (_wide(part if part.dim() == 2 else _by_channel(part, x.shape[1]))[..., None, :] for part in (B, C))
    step = _steps(dt, dt_bias, dt_softplus)[..., None]
    updated = torch.exp(step * A) * state + step * x[..., None] * b
    state.copy_(updated)
    return _skip_and_gate((updated * c).sum(-1), x, D, z)


def mamba_inner_ref(*args: Any, **kwargs: Any) -> Tensor:
    """The exception: mamba_ssm's runs the kernels too, with autograd between them."""
    return mamba_inner_fn(*args, **kwargs | {"checkpoint_lvl": 0})


def _convolve(window: Tensor, length: int, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    """The outputs at the window's last `length` inputs."""
    if activation not in (None, "silu", "swish"):
        raise UnsupportedError(f"activation is {activation!r}: it must be None, 'silu' or 'swish'")
    width = weight.shape[1]
    y = (_wide(window)[..., -(length + width - 1) :].unfold(-1, width, 1) * weight[:, None]).sum(-1)
    y = y if bias is None else y + bias[:, None]
    return y if activation is None else functional.silu(y)


def causal_conv1d_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    history = weight.shape[1] - 1
    window = functional.pad(x, (history, 0)) if initial_states is None else torch.cat([initial_states, x], -1)
    y = _convolve(window, x.shape[-1], weight, bias, activation).to(x.dtype)
    final = window[..., window.shape[-1] - history :].to(x.dtype)
    final = final if final_states_out is None else final_states_out.copy_(final)
    return (y, final) if return_final_states else y


def causal_conv1d_update_ref(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
) -> Tensor:
    tokens, history = x if x.dim() == 3 else x[..., None], conv_state.shape[-1]
    length, ages = tokens.shape[-1], torch.arange(history, device=x.device)

    def places(later: int) -> Tensor:
        """Where the state keeps its entries, oldest first, after that many more tokens."""
        ring = ages if cache_seqlens is None else (cache_seqlens[:, None, None] + later + ages) % history
        return ring.expand(conv_state.shape)

    window = torch.cat([conv_state.gather(-1, places(0)), tokens], -1)
    conv_state.scatter_(-1, places(length), window[..., length:].to(conv_state.dtype))
    return _convolve(window, length, weight, bias, activation).to(x.dtype).reshape(x.shape)


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    ends = [x[max(start, end - state_len) : end] for start, end in itertools.pairwise(cu_seqlens.tolist())]
    return torch.stack([functional.pad(end, (0, 0, state_len - len(end), 0)) for end in ends]).mT


def _norm_ref(
    centres: bool,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    dropout_mask: Tensor | None = None,
    dropout_mask1: Tensor | None = None,
    upcast: bool = False,
) -> Any:
    """The arithmetic is never narrower than f32, so `upcast` only widens the sum that `prenorm` returns."""
    if dropout_p or any(extra is not None for extra in (x1, weight1, bias1, dropout_mask, dropout_mask1)):
        raise UnsupportedError("x1, weight1, bias1 or dropout is given: the norms do not offer them")
    total = _wide(x) if rowscale is None else _wide(x) * rowscale[..., None]
    total = total if residual is None else total + residual
    y = functional.rms_norm(total - total.mean(-1, keepdim=True) if centres else total, x.shape[-1:], eps=eps) * weight
    y = (y if bias is None else y + bias).to(x.dtype)
    if not upcast:
        total = total.to(x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype))
    return (y, total) if prenorm else y


def layer_norm_ref(*args: Any, **kwargs: Any) -> Any:
    return _norm_ref(True, *args, **kwargs)


def rms_norm_ref(*args: Any, **kwargs: Any) -> Any:
    return _norm_ref(False, *args, **kwargs)


def gated_rms_norm_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
    upcast: bool = True,
) -> Tensor:
    """The arithmetic is never narrower than f32, with or without `upcast`."""
    gate = 1 if z is None else functional.silu(_wide(z))
    groups = (_wide(x) if norm_before_gate else _wide(x) * gate).unflatten(-1, (-1, group_size or x.shape[-1]))
    y = functional.rms_norm(groups, groups.shape[-1:], eps=eps).flatten(-2) * weight
    y = y if bias is None else y + bias
    return (y * gate if norm_before_gate else y).to(x.dtype)
