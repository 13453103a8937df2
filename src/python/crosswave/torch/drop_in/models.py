"""Switches the files of Transformers' models to Crosswave, and back."""

import collections
import contextlib
import importlib
import re
import sys
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor

from ..._errors import UnsupportedError
from ..norm import plain_norm
from . import transformers4, transformers5

MODEL_FILE = re.compile(r"transformers\.models\.(\w+)\.modeling_\1")

# The models whose scan is Mamba's. Others have only its convolution, or Mamba-2's decode step too.
_MIXERS = {
    "mamba": "MambaMixer",
    "falcon_mamba": "FalconMambaMixer",
    "jamba": "JambaMambaMixer",
    "zamba": "ZambaMambaMixer",
}

# Switches may overlap and end in any order, so the first one patches a file and the last one restores it.
_holders: collections.Counter[ModuleType] = collections.Counter()
_patches: dict[ModuleType, contextlib.ExitStack] = {}


def _block_norm(norm: Any, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, norm.weight.dtype)
    return plain_norm(hidden_states, norm.weight, None, norm.variance_epsilon, "rms", dtype)


def _weightless_norm(norm: Any, x: Tensor) -> Tensor:
    return plain_norm(x, None, None, transformers5.weightless_epsilon(norm), "rms", x.dtype)


_NORMS = {
    "MambaRMSNorm": _block_norm,
    "FalconMambaRMSNorm": _block_norm,
    "FalconMambaWeightlessRMSNorm": _weightless_norm,
}


def release() -> tuple[int, int]:
    major, minor = sys.modules["transformers"].__version__.split(".")[:2]
    return int(major), int(minor)


def _is_supported() -> bool:
    return (4, 46) <= release() < (5, 0) or release() >= (5, 17)


def _mixer_name(model: ModuleType) -> str:
    return _MIXERS.get(model.__name__.split(".")[-2], "")


def _refusal(model: ModuleType) -> str | None:
    """Why a model with Mamba's scan cannot be switched."""
    name = _mixer_name(model)
    if not name:
        return None
    if not _is_supported():
        reason: str | None = "the release is too old"
    elif not hasattr(model, name):
        reason = f"it has no {name}"
    else:
        reason = transformers5.why_not(model, getattr(model, name)) if release() >= (5, 0) else None
    subject = f"{model.__name__} of Transformers {sys.modules['transformers'].__version__}"
    return reason and f"Crosswave cannot run {subject}: {reason}. Install 5.17 to 5.27, or 4.46 to 4.57"


def _replacements(model: ModuleType) -> list[tuple[Any, str, Any]]:
    mixer = getattr(model, _mixer_name(model), None)
    if refusal := _refusal(model):
        # Code that only imports the model must go on working.
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise UnsupportedError(refusal)

        return [] if mixer is None else [(mixer, "__call__", refuse)]
    if not _is_supported():
        return []
    norms = [(getattr(model, name), "forward", forward) for name, forward in _NORMS.items() if hasattr(model, name)]
    return [*(transformers5 if release() >= (5, 0) else transformers4).replacements(model, mixer), *norms]


def _let_go(model: ModuleType) -> None:
    _holders[model] -= 1
    if not _holders[model]:
        _patches.pop(model).close()


def switch(model: ModuleType, undo: contextlib.ExitStack) -> None:
    """Puts Crosswave into a model's file until `undo` closes."""
    if not _holders[model]:
        with contextlib.ExitStack() as patches:
            for owner, name, replacement in _replacements(model):
                patches.enter_context(mock.patch.object(owner, name, replacement))
            _patches[model] = patches.pop_all()
    _holders[model] += 1
    undo.callback(_let_go, model)


def patch_transformers() -> contextlib.ExitStack:
    """Makes Transformers' Mamba and Falcon-Mamba models use Crosswave, those that exist already included.

    It lasts until the result is closed, or its `with` block ends. What `import mamba_ssm` finds does not change.
    """
    with contextlib.ExitStack() as undo:
        for package in "mamba", "falcon_mamba":
            model = importlib.import_module(f"transformers.models.{package}.modeling_{package}")
            if refusal := _refusal(model):
                raise UnsupportedError(refusal)
            switch(model, undo)
        return undo.pop_all()
