"""Makes the import system find the modules of packages.py, and switches Transformers' models as they are imported."""

import contextlib
import copy
import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from ..._errors import Error
from . import models
from .packages import MODULES, OPTIONAL_PACKAGES, VERSIONS

_PACKAGES = [name for name in MODULES if "." not in name]
_ORIGIN = "crosswave"


class _Distribution(importlib.metadata.Distribution):
    """The record of an installed package, which is what Transformers 4 looks for."""

    def __init__(self, package: str) -> None:
        metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {VERSIONS[package]}\n"
        self.texts = {"METADATA": metadata, "top_level.txt": package}

    def read_text(self, filename: str) -> str | None:
        return self.texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _ModelLoader(importlib.abc.Loader):
    """Imports a model's file as if the packages were absent, and then switches it.

    Otherwise the file would bind their functions for good, without the guards that `switch` puts around them.
    """

    def __init__(self, spec: ModuleSpec, undo: contextlib.ExitStack) -> None:
        self.spec, self.undo = spec, undo

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__, module.__loader__ = self.spec, self.spec.loader
        # Release 4 uses the convolution safely in its other models, and they are not switched.
        hidden = ["mamba_ssm"] if models.release() < (5, 0) else ["mamba_ssm", "causal_conv1d"]
        provided = {name: sys.modules[name] for name in hidden}
        sys.modules.update(dict.fromkeys(hidden, cast(ModuleType, None)))
        try:
            cast(importlib.abc.Loader, self.spec.loader).exec_module(module)
        finally:
            sys.modules.update(provided)
        models.switch(module, self.undo)


class _Finder(importlib.metadata.DistributionFinder):
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self.undo = undo

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if models.MODEL_FILE.fullmatch(name) else None
        if spec is None:
            return None
        switching = copy.copy(spec)
        switching.loader = _ModelLoader(spec, self.undo)
        return switching

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        wanted = None if context is None else context.name
        for package in VERSIONS:
            if wanted is None or wanted.lower().replace("-", "_") == package:
                yield _Distribution(package)


def _is_foreign(package: str) -> bool:
    if package in sys.modules:
        module = sys.modules[package]
        return module is not None and getattr(module.__spec__, "origin", None) != _ORIGIN
    return importlib.util.find_spec(package) is not None


def _swap_modules(packages: list[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
    sys.modules.update(modules)
    return removed


def _top_level(name: str) -> Any:
    """mamba_ssm's `__getattr__`. The layer may be an installed copy's, which imports much."""
    if name != "Mamba":
        raise AttributeError(f"Crosswave's mamba_ssm has no {name}")
    return importlib.import_module("mamba_ssm.modules.mamba_simple").Mamba


def _make_modules(packages: list[str]) -> dict[str, ModuleType]:
    """An installed mamba_ssm still supplies what lies outside `ops`: a fork's layers differ from the original's."""
    installed = importlib.util.find_spec("mamba_ssm")
    folders = list(installed.submodule_search_locations or ()) if installed else []
    has_layers = any(Path(folder, "modules").is_dir() for folder in folders)
    modules: dict[str, ModuleType] = {}
    for name, members in MODULES.items():
        if name.partition(".")[0] not in packages or (has_layers and name.startswith("mamba_ssm.modules")):
            continue
        modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=True))
        vars(modules[name]).update(members)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    vars(modules["mamba_ssm"]).update(__path__=folders, __getattr__=_top_level)
    return modules


def provide_mamba_ssm(*, replace: bool = False) -> contextlib.ExitStack:
    """Makes later imports of mamba_ssm, causal_conv1d and their extension modules find Crosswave's functions.

    Transformers' models that use them are switched too, whenever they are imported. If one of the packages is installed
    this raises, unless `replace` is set. It lasts until the result is closed.
    """
    installed = [] if replace else list(filter(_is_foreign, _PACKAGES))
    if hidden := [name for name in installed if name not in OPTIONAL_PACKAGES]:
        raise Error(f"{' and '.join(hidden)} would be hidden: pass replace=True to use Crosswave in their place")
    packages = [name for name in _PACKAGES if name not in installed]
    with contextlib.ExitStack() as whole:
        whole.callback(_swap_modules, packages, _swap_modules(packages, {}))
        sys.modules.update(_make_modules(packages))
        switches = whole.enter_context(contextlib.ExitStack())
        finder = _Finder(switches)
        sys.meta_path.insert(0, finder)
        whole.callback(sys.meta_path.remove, finder)
        for name, module in list(sys.modules.items()):
            if models.MODEL_FILE.fullmatch(name) and module is not None:
                models.switch(module, switches)
        return whole.pop_all()
