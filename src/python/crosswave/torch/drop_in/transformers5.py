"""Transformers 5.17 and later. Their mixers stay, and so does their handling of the cache, which changes often.

A model's file reaches each kernel through a global function of its own, and those are replaced.
"""

import functools
import importlib.util
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from ..._errors import UnsupportedError
from ..causal_conv import causal_conv1d_fn, causal_conv1d_update
from ..ssm import selective_scan_fn, selective_state_update
from .mixer import can_fuse, fused, has_hooks
from .packages import ORIGIN

Forward = Callable[..., Tensor]


class _Pending(threading.local):
    """The states that the running mixer's scans start from, one for each scan. Transformers passes them none."""

    states: tuple[Tensor, ...] = ()


_pending = _Pending()


def _scan(*args: Any, use_mambapy: bool = False, use_associative_scan: bool = False, **kwargs: Any) -> Any:
    """The two flags choose among Transformers' own ways to compute the same scan."""
    if _pending.states:
        kwargs["initial_state"], _pending.states = _pending.states[0], _pending.states[1:]
    return selective_scan_fn(*args, **kwargs)


def _step(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **model_options: Any,
) -> Tensor:
    return selective_state_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus)


def _convolution(model: ModuleType) -> Forward:
    own: Forward = model.causal_conv1d_fn
    has_scan = any("scan" in name for name in vars(model))
    has_delta_rule = any("_delta_" in name for name in vars(model))
    # flash-linear-attention's delta rule restarts at `cu_seq_lens_q`, and Transformers' own does not. A model binds one
    # when it is imported, which may have been before `provide_fla`, so only an installed package is sure to be in use.
    fla = importlib.util.find_spec("fla")
    delta_rule_restarts = has_delta_rule and fla is not None and fla.origin != ORIGIN

    def convolve(
        x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **model_options: Any
    ) -> Tensor:
        if model_options.get("dilation", 1) != 1:  # causal_conv1d has none either
            return own(x, weight, bias, activation=activation, **model_options)
        seq_idx = model_options.get("seq_idx")
        restarts = delta_rule_restarts and model_options.get("cu_seq_lens_q") is not None
        if seq_idx is not None and (has_scan or has_delta_rule) and not restarts:
            raise UnsupportedError("seq_idx is given: this model would restart its convolution but not its recurrence")
        y: Tensor = causal_conv1d_fn(x, weight, bias, seq_idx, activation=activation)
        return y

    return convolve


def _decline(*args: Any, **kwargs: Any) -> None:
    """Sends a mixer down its unfused path. Its own fused call would drop the mask, the activation and any adapter."""


def _cache(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Among a mixer's arguments. Release 5.24 renamed it."""
    return args[1] if len(args) > 1 else kwargs.get("cache", kwargs.get("cache_params"))


def _continuing(run: Forward) -> Forward:
    """Makes several tokens on a filled cache start from its state."""

    def continued(mixer: Any, *args: Any, **kwargs: Any) -> Tensor:
        cache, hidden_states = _cache(args, kwargs), args[0] if args else kwargs["hidden_states"]
        if cache is None or hidden_states.shape[1] == 1 or not cache.has_previous_state(mixer.layer_idx):
            return run(mixer, *args, **kwargs)
        state = cache.layers[mixer.layer_idx].recurrent_states[0].float().clone()  # the backward pass outlives it
        _pending.states = state.unbind(1) if state.dim() == 4 else (state,)  # Zamba scans each head apart
        try:
            return run(mixer, *args, **kwargs)
        finally:
            _pending.states = ()

    return functools.wraps(run)(continued)


def weightless_epsilon(norm: Any) -> float:
    """Of one of Falcon-Mamba's three norms. Release 5.25 renamed it."""
    return norm.eps if hasattr(norm, "eps") else norm.variance_epsilon  # type: ignore[no-any-return]


def _has_plain_norms(mixer: Any) -> bool:
    norms = (mixer.dt_layernorm, mixer.b_layernorm, mixer.c_layernorm)
    return all(type(norm).__name__ == "FalconMambaWeightlessRMSNorm" and not has_hooks(norm) for norm in norms)


def _fusing(unfused: Forward, has_norms: bool) -> Forward:
    @functools.wraps(unfused)
    def forward(
        mixer: Any, hidden_states: Tensor, cache: Any = None, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        cache = kwargs.pop("cache_params", cache)
        fusable = mixer.training and cache is None and not kwargs and can_fuse(mixer)
        if not fusable or (has_norms and not _has_plain_norms(mixer)):
            return unfused(mixer, hidden_states, cache, attention_mask, **kwargs)
        if attention_mask is not None:
            hidden_states = hidden_states * attention_mask.to(hidden_states.dtype)[:, :, None]
        eps = weightless_epsilon(mixer.dt_layernorm) if has_norms else None
        return fused(mixer, mixer.in_proj(hidden_states).mT, attention_mask, eps)

    return forward


def why_not(model: ModuleType, mixer: Any) -> str | None:
    """What a later release has changed that this file relies on, in a model with Mamba's scan."""
    for name in "causal_conv1d_fn", "causal_conv1d_update", "mamba_selective_scan", "mamba_selective_state_update":
        if not hasattr(model, name):
            return f"it has no {name}"
    parameters = list(inspect.signature(mixer.forward).parameters)[1:]
    if parameters not in (["hidden_states", cache, "attention_mask", "kwargs"] for cache in ("cache", "cache_params")):
        return f"its mixer takes {', '.join(parameters)}"
    return None


def replacements(model: ModuleType, mixer: Any) -> list[tuple[Any, str, Any]]:
    if not hasattr(model, "causal_conv1d_fn"):
        return []
    functions = {
        "causal_conv1d_fn": _convolution(model),
        "causal_conv1d_update": causal_conv1d_update,
        "mamba_selective_scan": _scan,
        "mamba_selective_state_update": _step,
        "mamba2_selective_state_update": _step,
        "mamba_inner_fn": _decline,
    }
    found: list[tuple[Any, str, Any]] = [(model, name, new) for name, new in functions.items() if hasattr(model, name)]
    if mixer is not None:
        forward = mixer.forward
        if mixer.__name__ in ("MambaMixer", "FalconMambaMixer"):
            forward = _fusing(forward, has_norms=mixer.__name__ == "FalconMambaMixer")
        # A module that Accelerate has hooked keeps the `forward` that it had then, so `__call__` is wrapped too.
        found += [(mixer, "forward", _continuing(forward)), (mixer, "__call__", _continuing(mixer.__call__))]
    return found
