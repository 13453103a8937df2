"""The mixers with Mamba's scan, since Transformers 5.17. They pass their scan no state and no documents."""

import functools
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from .._mamba_mixer import can_fuse, fused, has_hooks
from ..ssm import selective_scan_fn
from .documents import are_packed, document_starts, last_of_each_row
from .fallback import obstacle

Forward = Callable[..., Tensor]


class _Pending(threading.local):
    """What the running mixer's scans need: a state to start from for each, or where the documents start."""

    states: tuple[Tensor, ...] = ()
    starts: Tensor | None = None


_pending = _Pending()


def _as_one_row(tensor: Tensor) -> Tensor:
    """Of [batch, channels, length]."""
    return tensor.mT.flatten(0, 1).mT[None]


def scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
    **options: Any,
) -> Any:
    """The last two flags choose among Transformers' own ways to compute the same scan."""
    state, starts, settings = None, _pending.starts, (delta_bias, delta_softplus, return_last_state)
    if _pending.states:
        state, _pending.states = _pending.states[0], _pending.states[1:]
    if starts is None:
        return selective_scan_fn(hidden_states, dt, A, B, C, D, z, *settings, initial_state=state)
    u, dt, B, C = (_as_one_row(tensor) for tensor in (hidden_states, dt, B, C))
    result = selective_scan_fn(
        u, dt, A, B, C, D, None if z is None else _as_one_row(z), *settings, sequence_starts=starts
    )
    batch, _, length = hidden_states.shape
    out = (result[0] if return_last_state else result)[0].mT.unflatten(0, (batch, length)).mT
    return (out, last_of_each_row(result[1], starts, batch, length)) if return_last_state else out


def _cache(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Among a mixer's arguments. Release 5.24 renamed it."""
    return args[1] if len(args) > 1 else kwargs.get("cache", kwargs.get("cache_params"))


def _continuing(run: Forward) -> Forward:
    """Makes several tokens on a filled cache start from its state, and packed documents from zeros."""

    def continued(mixer: Any, *args: Any, **kwargs: Any) -> Tensor:
        cache, hidden_states = _cache(args, kwargs), args[0] if args else kwargs["hidden_states"]
        continues = cache is not None and cache.has_previous_state(mixer.layer_idx)
        if hidden_states.shape[1] == 1 or not (continues or are_packed(kwargs)):
            return run(mixer, *args, **kwargs)
        # A copy, since the backward pass outlives the cache's.
        state = cache.layers[mixer.layer_idx].recurrent_states[0].float().clone() if continues else None
        _pending.starts = document_starts(kwargs, state)
        if state is not None:
            _pending.states = state.unbind(1) if state.dim() == 4 else (state,)  # Zamba scans each head apart
        try:
            return run(mixer, *args, **kwargs)
        finally:
            _pending.states, _pending.starts = (), None

    return functools.wraps(run)(continued)


def _weightless_epsilon(norm: Any) -> float:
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
        is_plain = cache is None and not (kwargs or are_packed(kwargs) or obstacle(hidden_states))
        fusable = mixer.training and is_plain and can_fuse(mixer)
        if not fusable or (has_norms and not _has_plain_norms(mixer)):
            return unfused(mixer, hidden_states, cache, attention_mask, **kwargs)
        if attention_mask is not None:
            hidden_states = hidden_states * attention_mask.to(hidden_states.dtype)[:, :, None]
        eps = _weightless_epsilon(mixer.dt_layernorm) if has_norms else None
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


def _unfused(*args: Any, **kwargs: Any) -> None:
    """Sends a mixer down its unfused path. Its own fused call would drop the mask, the activation and any adapter."""


def replacements(model: ModuleType, mixer: Any) -> list[tuple[Any, str, Any]]:
    forward = mixer.forward
    if mixer.__name__ in ("MambaMixer", "FalconMambaMixer"):
        forward = _fusing(forward, has_norms=mixer.__name__ == "FalconMambaMixer")
    # A module that Accelerate has hooked keeps the `forward` that it had then, so `__call__` is wrapped too.
    found = [(mixer, "forward", _continuing(forward)), (mixer, "__call__", _continuing(mixer.__call__))]
    return [(model, "mamba_inner_fn", _unfused), *found] if hasattr(model, "mamba_inner_fn") else found
