"""Says what of Transformers runs on Crosswave, and what does not and why."""

import collections
import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from ... import _core
from ..quant_dequantized import DequantizedLinear
from ..quant_rounding import is_float_linear
from . import experts, fallback, switch

_LEFT = "not on Crosswave: "
_COMMON_PARTS = ("convolution", "norms", "feed-forward gates")
_KEYWORDS = {"attention": "attn_implementation", "experts": "experts_implementation"}


def _family_lines(names: Iterable[str]) -> list[str]:
    """Families that have the same parts share a line, which names their recurrence first."""
    alike, left = collections.defaultdict(list), []
    for name in sorted(switch.families.keys() & names):
        family = switch.families[name]
        if family.parts:
            alike[", ".join(sorted(family.parts, key=_COMMON_PARTS.__contains__))].append(name)
        left += [f"{_LEFT}{part} of {name}, as {reason}" for part, reason in family.left.items()]
    return [f"{parts}: {', '.join(members)}" for parts, members in alike.items()] + left


def _release_lines() -> list[str]:
    for path in sorted(Path(sys.modules["transformers.models"].__path__[0]).glob("*/modeling_*.py")):
        if path.stem == f"modeling_{path.parent.name}" and b"causal_conv1d" in path.read_bytes():
            switch.import_family(path.parent.name)
    lines = _family_lines(switch.families)
    if switch.release() < (5, 17):
        return [*lines, f"{_LEFT}attention, experts and quantised checkpoints, as they need Transformers 5.17 or later"]
    lines += [f'{part}: in models that are loaded with {keyword}="crosswave"' for part, keyword in _KEYWORDS.items()]
    return [*lines, "quantised checkpoints: GPTQ, AWQ, fp8, MXFP4, compressed-tensors, ModelOpt"]


def _choice_line(part: str, chosen: str) -> str:
    if chosen in ("crosswave", "paged|crosswave"):
        return f"{part}: crosswave"
    if switch.release() < (5, 17):
        return f"{_LEFT}{part}, as that needs Transformers 5.17 or later"
    return f'{_LEFT}{part} ({chosen}), as the model was not loaded with {_KEYWORDS[part]}="crosswave"'


def _is_attention(module: torch.nn.Module) -> bool:
    """A linear attention has a convolution."""
    return type(module).__name__.endswith("Attention") and not hasattr(module, "conv1d")


def _module_line(module: Any) -> str | None:
    if experts.are_experts(module):
        return _choice_line(
            "experts", "crosswave" if experts.are_quantized(module) else module.config._experts_implementation
        )
    if not _is_attention(module):
        return None
    if "attention_interface" in inspect.unwrap(type(module).forward).__code__.co_varnames:
        return _choice_line("attention", getattr(getattr(module, "config", None), "_attn_implementation", "eager"))
    if any(map(_is_attention, module.children())):  # which has its own line
        return None
    return f"{_LEFT}{type(module).__name__}, as it has no attention interface"


def _model_lines(model: torch.nn.Module) -> list[str]:
    modules = list(model.modules())
    files = (switch.MODEL_FILE.fullmatch(type(module).__module__) for module in modules)
    lines = _family_lines({file[1] for file in files if file})
    lines += dict.fromkeys(filter(None, map(_module_line, modules)))
    if quantized := sum(isinstance(module, DequantizedLinear) for module in modules):
        lines.append(f"quantised linear layers: {quantized}")
    if floating := sum(map(is_float_linear, modules)):
        lines.append(f"{_LEFT}{floating} linear layers, as they are not quantised")
    return lines


def report(model: torch.nn.Module | None) -> str:
    lines = _release_lines() if model is None else _model_lines(model)
    lines += [f"{_LEFT}a call of the {part}, as {reason}" for part, reason in sorted(fallback.declined)]
    lines.sort(key=lambda line: line.startswith(_LEFT))
    subject = f"Transformers {sys.modules['transformers'].__version__}" if model is None else type(model).__name__
    return "\n  ".join([f"{subject} on Crosswave ({_core.backend()})", *lines])
