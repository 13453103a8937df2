"""Training through one operator, in the mixers with SSD.

Such a mixer offers its weights to a fused function, and goes its own way if that returns None. The offer leaves out
the mask, any adapter and what the norm really computes, so those are read from the mixer itself.
"""

import functools
import inspect
import math
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor
from torch.nn import functional

from .._mamba2_inner import mamba2_inner
from .._mamba_mixer import has_hooks, is_plain
from . import norms
from .documents import document_ids
from .fallback import obstacle

_FUSED = "mamba2_split_conv1d_scan_combined"


class _Running(threading.local):
    mixer: Any = None  # if it has no mask


_running = _Running()


def _fused(
    zxbcdt: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    dt_bias: Tensor,
    A: Tensor,
    D: Tensor,
    activation: str = "silu",
    rmsnorm_weight: Tensor | None = None,
    outproj_weight: Tensor | None = None,
    outproj_bias: Tensor | None = None,
    ngroups: int = 1,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    **options: Any,
) -> Tensor | None:
    mixer = _running.mixer
    if mixer is None or rmsnorm_weight is None or outproj_weight is None or return_final_states or obstacle(zxbcdt):
        return None
    norm = norms.gated_settings(mixer.norm)
    if norm is None or has_hooks(mixer.norm) or not (is_plain(mixer.conv1d) and is_plain(mixer.out_proj)):
        return None
    width = rmsnorm_weight.shape[0]
    if activation not in ("silu", "swish") or zxbcdt.shape[2] != width + conv1d_weight.shape[0] + A.shape[0]:
        return None
    operands = zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, rmsnorm_weight
    ids, steps = document_ids(options, zxbcdt.shape[0], zxbcdt.shape[1]), (float(dt_limit[0]), float(dt_limit[1]))
    y, _, _ = mamba2_inner(*operands, ids, ngroups, *steps, norm.epsilon, str(norm.gate), norm.group_size or width)
    return functional.linear(y, outproj_weight, outproj_bias)


def _announcing(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    place = list(inspect.signature(forward).parameters).index("attention_mask") - 1

    @functools.wraps(forward)
    def announced(mixer: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not mixer.training or (args[place] if place < len(args) else kwargs.get("attention_mask")) is not None:
            return forward(mixer, *args, **kwargs)
        _running.mixer = mixer
        try:
            return forward(mixer, *args, **kwargs)
        finally:
            _running.mixer = None

    return announced


def _offers(kind: Any) -> bool:
    code = getattr(inspect.unwrap(vars(kind).get("forward", object)), "__code__", None)
    return code is not None and _FUSED in code.co_names and "attention_mask" in code.co_varnames[: code.co_argcount]


def replacements(model: ModuleType) -> list[tuple[Any, str, Any]]:
    if not hasattr(model, _FUSED):
        return []
    mixers: list[Any] = [kind for kind in vars(model).values() if isinstance(kind, type) and _offers(kind)]
    return [(model, _FUSED, _fused), *((mixer, "forward", _announcing(mixer.forward)) for mixer in mixers)]
