"""Puts Crosswave in the place of mamba_ssm and causal_conv1d: in Transformers' models, or for any importer."""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .._errors import Error, UnsupportedError
from . import causal_conv1d_cuda, selective_scan_cuda
from .causal_conv import causal_conv1d_fn, causal_conv1d_update
from .mamba import mamba_inner_fn
from .norm import RMSNorm, _layer_norm_fwd, gated_norm, layer_norm_fn, plain_norm, rms_norm_fn
from .ssm import selective_scan_fn, selective_state_update


def _scan(*args: Any, use_mambapy: bool = False, use_associative_scan: bool = False, **kwargs: Any) -> Any:
    """The two flags choose among Transformers' own ways to compute the same scan."""
    return selective_scan_fn(*args, **kwargs)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **model_options: Any
) -> Any:
    if model_options.get("seq_idx") is not None:
        raise UnsupportedError("seq_idx is given: Transformers would apply it to the convolution but not to the scan")
    return causal_conv1d_fn(x, weight, bias, activation=activation)


def _decline(*args: Any, **kwargs: Any) -> None:
    """Sends a mixer down its unfused path. Its own fused call would drop the mask, the activation and any adapter."""


def _is_plain(layer: torch.nn.Module) -> bool:
    """Whether using its weight is the same as calling it: no adapter, quantisation, sharding, offloading or hook."""
    hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or hasattr(layer, "_hf_hook")
    return type(layer) in (torch.nn.Linear, torch.nn.Conv1d) and type(layer.weight) is torch.nn.Parameter and not hooked


def _fusing(unfused: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(unfused)
    def forward(
        mixer: Any, hidden_states: Tensor, cache_params: Any = None, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        fusable = mixer.training and cache_params is None and not kwargs and mixer.activation in ("silu", "swish")
        if not fusable or not all(map(_is_plain, (mixer.conv1d, mixer.x_proj, mixer.dt_proj, mixer.out_proj))):
            return unfused(mixer, hidden_states, cache_params=cache_params, attention_mask=attention_mask, **kwargs)
        if attention_mask is not None:
            hidden_states = hidden_states * attention_mask.to(hidden_states.dtype)[:, :, None]
        norms = {}
        if hasattr(mixer, "dt_layernorm"):  # Falcon-Mamba, whose norms have no weights
            ones = hidden_states.new_ones(max(mixer.time_step_rank, mixer.ssm_state_size))
            states, rank = ones[: mixer.ssm_state_size], ones[: mixer.time_step_rank]
            norms = {
                "b_rms_weight": states,
                "c_rms_weight": states,
                "dt_rms_weight": rank,
                "b_c_dt_rms_eps": mixer.rms_eps,
            }
        return mamba_inner_fn(
            mixer.in_proj(hidden_states).mT,
            mixer.conv1d.weight,
            mixer.conv1d.bias,
            mixer.x_proj.weight,
            mixer.dt_proj.weight,
            mixer.out_proj.weight,
            mixer.out_proj.bias,
            -torch.exp(mixer.A_log.float()),
            D=mixer.D,
            delta_bias=mixer.dt_proj.bias,
            mask=attention_mask,
            **norms,
        )

    return forward


def _block_norm(norm: Any, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, norm.weight.dtype)
    return plain_norm(hidden_states, norm.weight, None, norm.variance_epsilon, "rms", dtype)


def _weightless_norm(norm: Any, x: Tensor) -> Tensor:
    return plain_norm(x, None, None, norm.eps, "rms", x.dtype)


def _replacements(package: str, prefix: str) -> list[tuple[Any, str, Any]]:
    model = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
    functions = {
        "causal_conv1d_fn": _convolve,
        "causal_conv1d_update": causal_conv1d_update,
        "mamba_selective_scan": _scan,
        "mamba_selective_state_update": selective_state_update,
        "mamba_inner_fn": _decline,
    }
    for name in functions:
        if not hasattr(model, name):
            version = sys.modules["transformers"].__version__
            raise UnsupportedError(f"Transformers {version} has no {name} in its {prefix} model: install release 5.17")
    mixer = getattr(model, f"{prefix}Mixer")
    replacements: list[tuple[Any, str, Any]] = [(model, name, function) for name, function in functions.items()]
    replacements += [
        (mixer, "forward", _fusing(mixer.forward)),
        (getattr(model, f"{prefix}RMSNorm"), "forward", _block_norm),
    ]
    if weightless := getattr(model, f"{prefix}WeightlessRMSNorm", None):
        replacements.append((weightless, "forward", _weightless_norm))
    return replacements


def patch_transformers() -> contextlib.ExitStack:
    """Makes Transformers' Mamba and Falcon-Mamba models use Crosswave, those that exist already included.

    It lasts until the result is closed, or its `with` block ends. What `import mamba_ssm` finds does not change.
    """
    undo = contextlib.ExitStack()
    for owner, name, replacement in _replacements("mamba", "Mamba") + _replacements("falcon_mamba", "FalconMamba"):
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, replacement)
    return undo


def _gated_rms_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return gated_norm(x, weight, bias, z, eps, group_size, norm_before_gate, True)


def _named(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


# Parents come before their children.
_MODULES = {
    "mamba_ssm": _named(selective_scan_fn, mamba_inner_fn),
    "mamba_ssm.ops": {},
    "mamba_ssm.ops.selective_scan_interface": _named(selective_scan_fn, mamba_inner_fn),
    "mamba_ssm.ops.triton": {},
    "mamba_ssm.ops.triton.selective_state_update": _named(selective_state_update),
    "mamba_ssm.ops.triton.layer_norm": _named(layer_norm_fn, rms_norm_fn, _layer_norm_fwd, RMSNorm),
    "mamba_ssm.ops.triton.layernorm_gated": {"layernorm_fn": gated_norm, "rmsnorm_fn": _gated_rms_norm},
    "selective_scan_cuda": _named(selective_scan_cuda.fwd, selective_scan_cuda.bwd),
    "causal_conv1d": _named(causal_conv1d_fn, causal_conv1d_update),
    "causal_conv1d.causal_conv1d_interface": _named(causal_conv1d_fn, causal_conv1d_update),
    "causal_conv1d.cpp_functions": {
        "causal_conv1d_fwd_function": causal_conv1d_cuda.causal_conv1d_fwd,
        "causal_conv1d_bwd_function": causal_conv1d_cuda.causal_conv1d_bwd,
        "causal_conv1d_update_function": causal_conv1d_cuda.causal_conv1d_update,
    },
    "causal_conv1d_cuda": _named(
        causal_conv1d_cuda.causal_conv1d_fwd,
        causal_conv1d_cuda.causal_conv1d_bwd,
        causal_conv1d_cuda.causal_conv1d_update,
    ),
}
_PACKAGES = [name for name in _MODULES if "." not in name]
_ORIGIN = "crosswave"


def _is_foreign(package: str) -> bool:
    if package in sys.modules:
        module = sys.modules[package]
        return module is not None and getattr(module.__spec__, "origin", None) != _ORIGIN
    return importlib.util.find_spec(package) is not None


def _swap_modules(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _PACKAGES}
    sys.modules.update(modules)
    return removed


def provide_mamba_ssm(*, replace: bool = False) -> contextlib.ExitStack:
    """Makes later imports of mamba_ssm, causal_conv1d and their extension modules find Crosswave's functions.

    If one of them is installed this raises, unless `replace` is set. It lasts until the result is closed.
    """
    installed = [] if replace else list(filter(_is_foreign, _PACKAGES))
    if installed:
        raise Error(f"{' and '.join(installed)} would be hidden: pass replace=True to use Crosswave in their place")
    modules: dict[str, ModuleType] = {}
    for name, members in _MODULES.items():
        spec = importlib.machinery.ModuleSpec(name, None, origin=_ORIGIN, is_package=True)
        modules[name] = importlib.util.module_from_spec(spec)
        vars(modules[name]).update(members)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    undo = contextlib.ExitStack()
    undo.callback(_swap_modules, _swap_modules(modules))
    return undo
