"""The one line that switches Transformers to Crosswave, and its report."""

import collections
import contextlib
import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import torch

from ... import _core
from ..._errors import UnsupportedError
from ..quant_dequantized import DequantizedLinear
from . import attention, experts, fallback, switch


def _import_family(name: str) -> Any:
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def _hook(undo: contextlib.ExitStack) -> None:
    fallback.declined.clear()
    if switch.release() >= (5, 17):
        attention.register(undo)
        experts.register()
        importlib.import_module(".loading", __package__).register(undo)  # its classes derive from Transformers'


_hooks = switch.Shared(_hook)


def _family_lines(names: list[str]) -> list[str]:
    """Families that have the same parts share a line."""
    alike, left = collections.defaultdict(list), []
    for name in sorted(set(names) & set(switch.families)):
        family = switch.families[name]
        if family.parts:
            alike[", ".join(sorted(family.parts, key=["convolution", "norms"].count))].append(name)
        left += [f"not on Crosswave: {part} of {name}, as {reason}" for part, reason in family.left.items()]
    return [f"{parts}: {', '.join(members)}" for parts, members in alike.items()] + left


def _implementation_line(part: str, chosen: Any, keyword: str) -> str:
    if chosen in ("crosswave", "paged|crosswave"):
        return f"{part}: crosswave"
    if switch.release() < (5, 17):
        return f"not on Crosswave: {part}, as that needs Transformers 5.17 or later"
    advice = f'loaded with {keyword}="crosswave"'
    return (
        f"{part}: in models that are {advice}"
        if chosen is None
        else f"not on Crosswave: {part} ({chosen}), as the model was not {advice}"
    )


def _all_lines() -> list[str]:
    for path in sorted(Path(sys.modules["transformers.models"].__path__[0]).glob("*/modeling_*.py")):
        if path.stem == f"modeling_{path.parent.name}" and b"causal_conv1d" in path.read_bytes():
            _import_family(path.parent.name)
    checkpoints = "quantised checkpoints: GPTQ, AWQ, fp8, MXFP4, compressed-tensors, ModelOpt"
    return [
        *_family_lines(list(switch.families)),
        _implementation_line("attention", None, "attn_implementation"),
        _implementation_line("experts", None, "experts_implementation"),
        checkpoints if switch.release() >= (5, 17) else _implementation_line("quantised checkpoints", None, ""),
    ]


def _model_lines(model: torch.nn.Module) -> list[str]:
    modules = list(model.modules())
    files = (switch.MODEL_FILE.fullmatch(type(module).__module__) for module in modules)
    lines = _family_lines([file[1] for file in files if file])
    for module in modules:
        config = getattr(module, "config", None)
        if experts.are_experts(module):
            chosen = "crosswave" if experts.are_quantized(module) else getattr(config, "_experts_implementation", "")
            lines.append(_implementation_line("experts", chosen, "experts_implementation"))
        elif type(module).__name__.endswith("Attention") and not hasattr(module, "conv1d"):
            is_open = "attention_interface" in _names_used_by(module)
            chosen = getattr(config, "_attn_implementation", "eager")
            fixed = f"not on Crosswave: {type(module).__name__}, as it has no attention interface"
            if is_open or not any(type(inner).__name__.endswith("Attention") for inner in module.children()):
                lines.append(_implementation_line("attention", chosen, "attn_implementation") if is_open else fixed)
    linear = [module for module in modules if isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"]
    quantized = sum(isinstance(module, DequantizedLinear) for module in linear)
    lines += [f"quantised linear layers: {quantized}"] * (quantized > 0)
    lines += [f"not on Crosswave: {len(linear) - quantized} linear layers, as they are not quantised"] * (
        len(linear) > quantized
    )
    return list(dict.fromkeys(lines))


def _names_used_by(module: torch.nn.Module) -> tuple[str, ...]:
    return inspect.unwrap(type(module).forward).__code__.co_varnames  # type: ignore[no-any-return]


class Patch(contextlib.ExitStack):
    """Close it to switch back. Print it to see what runs on Crosswave, and what does not and why."""

    is_open = True

    def report(self, model: torch.nn.Module | None = None) -> str:
        """For one model, or for all that Transformers has, whose files it then imports."""
        if not self.is_open:
            return "Crosswave's patch of Transformers has been closed"
        lines = _all_lines() if model is None else _model_lines(model)
        lines += [f"not on Crosswave: a call of the {part}, as {reason}" for part, reason in sorted(fallback.declined)]
        subject = f"Transformers {sys.modules['transformers'].__version__}" if model is None else type(model).__name__
        lines.sort(key=lambda line: line.startswith("not "))
        return "\n  ".join([f"{subject} on Crosswave ({_core.backend()})", *lines])

    def __repr__(self) -> str:
        return self.report()


def patch_transformers() -> Patch:
    """Makes Transformers' recurrent and convolutional layers use Crosswave, in models that exist already too.

    It also registers "crosswave" as an attention and an experts implementation, and makes `from_pretrained` load
    quantised checkpoints onto our layers. It lasts until the result is closed, or its `with` block ends. What
    `import mamba_ssm` finds does not change.
    """
    for name in "mamba", "falcon_mamba":
        if reason := switch.refusal(_import_family(name)):
            raise UnsupportedError(reason)
    with Patch() as patch:
        patch.enter_context(switch.model_files.held())
        patch.enter_context(_hooks.held())
        whole = patch.pop_all()
    whole.callback(setattr, whole, "is_open", False)
    return whole
