"""Runs a module that has the layers of Mamba's mixer, under the names that mamba_ssm and Transformers share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import UnsupportedError
from .causal_conv import causal_conv1d_fn, causal_conv1d_update
from .mamba import mamba_inner_fn
from .ssm import selective_scan_fn, selective_state_update

Norm = Callable[[Tensor], Tensor]


def has_hooks(layer: torch.nn.Module) -> bool:
    """Whether a call runs more than its class's `forward`. Accelerate's hooks replace the instance's."""
    own = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return bool(own or "forward" in layer.__dict__ or torch.nn.modules.module._has_any_global_hook())


def is_plain(layer: torch.nn.Module) -> bool:
    """Whether using its weight is the same as calling it: no adapter, quantisation, sharding, offloading or hook."""
    ordinary = type(layer) in (torch.nn.Linear, torch.nn.Conv1d) and type(layer.weight) is torch.nn.Parameter
    return ordinary and not has_hooks(layer)


def can_fuse(mixer: Any) -> bool:
    plain = all(map(is_plain, (mixer.conv1d, mixer.x_proj, mixer.dt_proj, mixer.out_proj)))
    return plain and mixer.x_proj.bias is None and mixer.activation in ("silu", "swish")


def fused(mixer: Any, xz: Tensor, mask: Tensor | None = None, norm_eps: float | None = None) -> Tensor:
    """The mixer from its input projection's result on. With `norm_eps` it has Falcon-Mamba's weightless norms."""
    norms: dict[str, Any] = {}
    if norm_eps is not None:
        rank, states = mixer.dt_proj.in_features, mixer.A_log.shape[1]
        ones = xz.new_ones(max(rank, states))
        norms = {
            "b_rms_weight": ones[:states],
            "c_rms_weight": ones[:states],
            "dt_rms_weight": ones[:rank],
            "b_c_dt_rms_eps": norm_eps,
        }
    return mamba_inner_fn(
        xz,
        mixer.conv1d.weight,
        mixer.conv1d.bias,
        mixer.x_proj.weight,
        mixer.dt_proj.weight,
        mixer.out_proj.weight,
        mixer.out_proj.bias,
        -torch.exp(mixer.A_log.float()),
        D=mixer.D,
        delta_bias=mixer.dt_proj.bias,
        mask=mask,
        **norms,
    )


@dataclass
class States:
    """A layer's entries in a cache, which a call overwrites. It starts from them if it `continues`, else from zeros."""

    convolution: Tensor
    scan: Tensor
    continues: bool | Tensor

    def start(self, state: Tensor) -> Tensor:
        """A copy, since the backward pass reads it after the cache has changed."""
        if isinstance(self.continues, Tensor):  # reading it would wait for the device
            return torch.where(self.continues, state, 0)
        return state.clone() if self.continues else torch.zeros_like(state)

    def is_step(self, x: Tensor) -> bool:
        return self.continues is True and x.shape[-1] == 1


def convolve(layer: Any, x: Tensor, states: States | None) -> Tensor:
    plain = is_plain(layer)
    if plain and states is not None and states.is_step(x):
        return causal_conv1d_update(x, states.convolution, layer.weight.squeeze(1), layer.bias, "silu")
    history = None
    if states is not None:
        history = states.start(states.convolution).to(x.dtype)
        width = history.shape[-1]
        states.convolution.copy_(torch.cat([history, x[..., -width:]], -1)[..., -width:])
    if plain:
        u: Tensor = causal_conv1d_fn(x, layer.weight.squeeze(1), layer.bias, initial_states=history, activation="silu")
        return u
    window = x if history is None else torch.cat([history, x], -1)
    end = window.shape[-1]  # the layer pads both sides
    return functional.silu(layer(window)[..., end - x.shape[-1] : end])


def unfused(
    mixer: Any, xz: Tensor, mask: Tensor | None, states: States | None, norms: tuple[Norm, Norm, Norm] | None = None
) -> Tensor:
    """`fused` with a cache, calling each layer that is not plain. `norms` are those of dt, B and C."""
    if mixer.activation not in ("silu", "swish"):
        raise UnsupportedError(f"activation is {mixer.activation!r}: it must be 'silu' or 'swish'")
    x, z = xz.chunk(2, dim=1)
    u = convolve(mixer.conv1d, x, states)
    u = u if mask is None else u * mask.to(u.dtype)[:, None, :]

    a, projected = -torch.exp(mixer.A_log.float()), mixer.x_proj(u.mT)
    dt, b, c = projected.split([projected.shape[-1] - 2 * a.shape[1], a.shape[1], a.shape[1]], -1)
    if norms is not None:
        dt, b, c = norms[0](dt), norms[1](b), norms[2](c)
    if is_plain(mixer.dt_proj):  # the scan adds the bias in f32
        delta, bias = functional.linear(dt, mixer.dt_proj.weight), mixer.dt_proj.bias
    else:
        delta, bias = mixer.dt_proj(dt), None

    if states is None:
        y = selective_scan_fn(u, delta.mT, a, b.mT, c.mT, mixer.D, z, bias, True).mT
    elif states.is_step(u):
        y = selective_state_update(
            states.scan, u[..., 0], delta[:, 0], a, b[:, 0], c[:, 0], mixer.D, z[..., 0], bias, True
        )[:, None]
    else:
        start = states.start(states.scan).float()
        y, last = selective_scan_fn(u, delta.mT, a, b.mT, c.mT, mixer.D, z, bias, True, True, initial_state=start)
        states.scan.copy_(last)
        y = y.mT
    out: Tensor = mixer.out_proj(y)
    return out
