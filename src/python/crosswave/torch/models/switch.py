"""Switches the files of Transformers' models to Crosswave, whenever they are imported, and back."""

import contextlib
import copy
import importlib.abc
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn, cast
from unittest import mock

from ..._errors import UnsupportedError
from . import documents, feed_forward, kernels, mamba, mamba2, norms, release4

MODEL_FILE = re.compile(r"transformers\.models\.(\w+)\.modeling_\1")

# The models whose scan is Mamba's.
_MIXERS = {
    "mamba": "MambaMixer",
    "falcon_mamba": "FalconMambaMixer",
    "jamba": "JambaMambaMixer",
    "zamba": "ZambaMambaMixer",
}
_KERNEL_NAME = re.compile(r"[a-z]\w*(conv1d|_scan|_state_update|_delta_)\w*(?<!_forward)(?<!_combined)")


class Shared:
    """Changes that last while anyone holds them. Holders may overlap, and end in any order."""

    def __init__(self, apply: Callable[[contextlib.ExitStack], None]) -> None:
        self.apply, self.holders, self.undo = apply, 0, contextlib.ExitStack()

    def held(self) -> contextlib.ExitStack:
        if not self.holders:
            with contextlib.ExitStack() as undo:
                self.apply(undo)
                self.undo = undo.pop_all()
        self.holders += 1
        holder = contextlib.ExitStack()
        holder.callback(self._let_go)
        return holder

    def _let_go(self) -> None:
        self.holders -= 1
        if not self.holders:
            self.undo.close()


@dataclass
class Family:
    """What is switched in a model's file."""

    parts: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # to Transformers, and why
    replacements: list[tuple[Any, str, Any]] = field(default_factory=list)

    def add(self, part: str, name: str, owner: Any, attribute: str, replacement: Any) -> None:
        if isinstance(replacement, str):
            self.left[name] = replacement
            return
        self.replacements.append((owner, attribute, replacement))
        self.parts += [part] * (part not in self.parts)


families: dict[str, Family] = {}


def release() -> tuple[int, int]:
    major, minor = sys.modules["transformers"].__version__.split(".")[:2]
    return int(major), int(minor)


def _is_supported() -> bool:
    return (4, 46) <= release() < (5, 0) or release() >= (5, 17)


def import_family(name: str) -> ModuleType:
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def family_name(model: ModuleType) -> str:
    return model.__name__.split(".")[-2]


def refusal(model: ModuleType) -> str | None:
    """Why a model with Mamba's scan cannot be switched."""
    name = _MIXERS.get(family_name(model))
    if name is None:
        return None
    if not _is_supported():
        reason: str | None = "the release is too old"
    elif not hasattr(model, name):
        reason = f"it has no {name}"
    else:
        reason = mamba.why_not(model, getattr(model, name)) if release() >= (5, 0) else None
    subject = f"{model.__name__} of Transformers {sys.modules['transformers'].__version__}"
    return reason and f"Crosswave cannot run {subject}: {reason}. Install 5.17 to 5.27, or 4.46 to 4.57"


def _add_kernels(family: Family, model: ModuleType) -> None:
    for name, own in vars(model).items():
        if name in kernels.PARTS:
            family.add(kernels.PARTS[name][0], name, model, name, kernels.replacement(name, own))
        elif _KERNEL_NAME.fullmatch(name) and getattr(own, "__module__", None) == model.__name__:
            family.left[name] = "the library has no such kernel"


def _family(model: ModuleType) -> Family | None:
    mixer, family = getattr(model, _MIXERS.get(family_name(model), ""), None), Family()
    if reason := refusal(model):
        # Code that only imports the model must go on working.
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise UnsupportedError(reason)

        return Family([], {"everything": reason}, [] if mixer is None else [(mixer, "__call__", refuse)])
    if mixer is None and not any("causal_conv1d" in name for name in vars(model)):
        return None
    if release() >= (5, 17):
        _add_kernels(family, model)
        family.replacements += documents.replacements(model)
        family.replacements += mamba2.replacements(model) if mixer is None else mamba.replacements(model, mixer)
    elif mixer is not None:
        family = Family(["convolution", "selective scan"], {}, release4.replacements(model, mixer))
    else:
        return Family([], {"everything": "this family needs Transformers 5.17 or later"})
    for name, kind in vars(model).items():
        if not isinstance(kind, type) or kind.__module__ != model.__name__:
            continue
        if "RMSNorm" in name:
            family.add("norms", name, kind, "forward", norms.replacement(kind))
        elif name.endswith("MLP") and (forward := feed_forward.replacement(kind)):
            family.add("feed-forward gates", name, kind, "forward", forward)
    return family


def _switch(model: ModuleType, undo: contextlib.ExitStack) -> None:
    if (family := _family(model)) is not None:
        for owner, name, replacement in family.replacements:
            undo.enter_context(mock.patch.object(owner, name, replacement))
        families[family_name(model)] = family


@contextlib.contextmanager
def _without_provided_packages() -> Iterator[None]:
    """Otherwise a model's file would bind their functions for good, and outlast `provide_mamba_ssm`."""
    # Release 4 uses the convolution safely in its other models, and they are not switched.
    names = ["mamba_ssm"] if release() < (5, 0) else ["mamba_ssm", "causal_conv1d"]
    provided = {
        name: sys.modules[name] for name in names if "+crosswave" in getattr(sys.modules.get(name), "__version__", "")
    }
    sys.modules.update(dict.fromkeys(provided, cast(ModuleType, None)))
    try:
        yield
    finally:
        sys.modules.update(provided)


class _ModelLoader(importlib.abc.Loader):
    def __init__(self, spec: ModuleSpec, undo: contextlib.ExitStack) -> None:
        self.spec, self.undo = spec, undo

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__, module.__loader__ = self.spec, self.spec.loader
        with _without_provided_packages():
            cast(importlib.abc.Loader, self.spec.loader).exec_module(module)
        _switch(module, self.undo)


class _ModelFinder(importlib.abc.MetaPathFinder):
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.undo = undo

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if MODEL_FILE.fullmatch(name) else None
        if spec is None:
            return None
        switching = copy.copy(spec)
        switching.loader = _ModelLoader(spec, self.undo)
        return switching


def add_finder(finder: importlib.abc.MetaPathFinder, undo: contextlib.ExitStack) -> None:
    sys.meta_path.insert(0, finder)
    undo.callback(sys.meta_path.remove, finder)


def _switch_all(undo: contextlib.ExitStack) -> None:
    undo.callback(families.clear)
    switches = undo.enter_context(contextlib.ExitStack())
    add_finder(_ModelFinder(switches), undo)
    for name, module in list(sys.modules.items()):
        if MODEL_FILE.fullmatch(name) and module is not None:
            _switch(module, switches)


model_files = Shared(_switch_all)
