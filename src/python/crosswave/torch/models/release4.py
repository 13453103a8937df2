"""Transformers 4.46 to 4.57. The mixers of Mamba, Falcon-Mamba and Jamba are replaced whole.

Their own path for kernels drops the mask in training, skips adapters, gives some parameters wrong gradients or none,
and takes only one token on a filled cache.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..._errors import UnsupportedError
from .._mamba_mixer import States, can_fuse, fused, unfused
from ..causal_conv import causal_conv1d_fn, causal_conv1d_update
from ..mamba import mamba_inner_fn
from ..norm import plain_norm
from ..ssm import selective_scan_fn, selective_state_update
from .fallback import or_own

_GLOBALS = {
    "causal_conv1d_fn": causal_conv1d_fn,
    "causal_conv1d_update": causal_conv1d_update,
    "_causal_conv1d_cache": (causal_conv1d_update, causal_conv1d_fn),
    "selective_scan_fn": selective_scan_fn,
    "selective_state_update": selective_state_update,
    "mamba_inner_fn": mamba_inner_fn,
    "is_fast_path_available": True,
}


def _project(mixer: Any, hidden_states: Tensor, mask: Tensor | None) -> Tensor:
    """These releases mask the convolution's input, and not the gate."""
    xz = mixer.in_proj(hidden_states)
    if mask is not None:
        x, z = xz.chunk(2, dim=-1)
        xz = torch.cat([x * mask.to(x.dtype)[:, :, None], z], -1)
    return xz.mT  # type: ignore[no-any-return]


def _states(mixer: Any, cache: Any, continues: bool | Tensor) -> States:
    return States(cache.conv_states[mixer.layer_idx], cache.ssm_states[mixer.layer_idx], continues)


def _weightless_norm(eps: float, x: Tensor) -> Tensor:
    return plain_norm(x, None, None, eps, "rms", x.dtype)


def _mamba(
    mixer: Any,
    hidden_states: Tensor,
    cache_params: Any = None,
    cache_position: Any = None,
    attention_mask: Tensor | None = None,
) -> Tensor:
    xz, states = _project(mixer, hidden_states, attention_mask), None
    eps = getattr(mixer, "rms_eps", None)  # Falcon-Mamba's
    if cache_params is not None:  # a prefill has `conv_kernel` positions, whatever its length
        states = _states(mixer, cache_params, len(cache_position) == xz.shape[-1] == 1 or cache_position[0] > 0)
    elif mixer.training and can_fuse(mixer):
        return fused(mixer, xz, attention_mask, eps)
    norm = None if eps is None else functools.partial(_weightless_norm, eps)
    return unfused(mixer, xz, attention_mask, states, None if norm is None else (norm, norm, norm))


def _jamba(mixer: Any, hidden_states: Tensor, cache_params: Any = None, attention_mask: Tensor | None = None) -> Tensor:
    states = None if cache_params is None else _states(mixer, cache_params, cache_params.has_previous_state)
    norms = (mixer.dt_layernorm, mixer.b_layernorm, mixer.c_layernorm)
    return unfused(mixer, _project(mixer, hidden_states, attention_mask), attention_mask, states, norms)


def _zamba(own: Callable[..., Any]) -> Callable[..., Any]:
    """Zamba's own path for kernels is right, but for several tokens on a filled cache."""

    def forward(mixer: Any, hidden_states: Tensor, cache_params: Any = None, attention_mask: Any = None) -> Any:
        if cache_params is not None and cache_params.has_previous_state and hidden_states.shape[1] > 1:
            raise UnsupportedError("several tokens follow a filled cache: Transformers 4's Zamba would forget it")
        return own(mixer, hidden_states, cache_params, attention_mask)

    return forward


def replacements(model: ModuleType, mixer: Any) -> list[tuple[Any, str, Any]]:
    found: list[tuple[Any, str, Any]] = [(model, name, new) for name, new in _GLOBALS.items() if hasattr(model, name)]
    if mixer.__name__ == "ZambaMambaMixer":
        return [*found, (mixer, "cuda_kernels_forward", _zamba(mixer.cuda_kernels_forward))]
    forward = _jamba if mixer.__name__ == "JambaMambaMixer" else _mamba
    # A module that Accelerate has hooked keeps the `forward` that it had then, which calls the other name.
    return [
        *found,
        (mixer, "forward", or_own("mixer", forward, mixer.forward)),
        (mixer, "cuda_kernels_forward", forward),
    ]
