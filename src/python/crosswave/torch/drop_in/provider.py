"""Makes the import system find the modules of packages.py."""

import contextlib
import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..._errors import Error
from ..models import switch
from .packages import FLA_MODULES, MAMBA_MODULES, OPTIONAL_PACKAGES, ORIGIN, VERSIONS

_LAYERS = {"Mamba": "mamba_simple", "Mamba2": "mamba2"}


class _Distribution(importlib.metadata.Distribution):
    """The record of an installed package, which is what Transformers 4 looks for."""

    def __init__(self, package: str) -> None:
        metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {VERSIONS[package]}\n"
        self.texts = {"METADATA": metadata, "top_level.txt": package}

    def read_text(self, filename: str) -> str | None:
        return self.texts.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def __init__(self, packages: list[str]) -> None:
        self.packages = [package for package in packages if package in VERSIONS]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        """The modules are in `sys.modules` already."""

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        wanted = None if context is None else context.name
        for package in self.packages:
            if wanted is None or wanted.lower().replace("-", "_") == package:
                yield _Distribution(package)


def _is_foreign(package: str) -> bool:
    if package in sys.modules:
        module = sys.modules[package]
        return module is not None and getattr(module.__spec__, "origin", None) != ORIGIN
    return importlib.util.find_spec(package) is not None


def _swap_modules(packages: list[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    removed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
    sys.modules.update(modules)
    return removed


def _top_level(name: str) -> Any:
    """mamba_ssm's `__getattr__`. A layer may be an installed copy's, which imports much."""
    if name not in _LAYERS:
        raise AttributeError(f"Crosswave's mamba_ssm has no {name}")
    return getattr(importlib.import_module(f"mamba_ssm.modules.{_LAYERS[name]}"), name)


def _clear_way(contents: dict[str, dict[str, Any]], replace: bool, undo: contextlib.ExitStack) -> list[str]:
    """Takes the packages to be provided out of `sys.modules`, and returns their names."""
    packages = [name for name in contents if "." not in name]
    installed = [] if replace else list(filter(_is_foreign, packages))
    if hidden := [name for name in installed if name not in OPTIONAL_PACKAGES]:
        raise Error(f"{' and '.join(hidden)} would be hidden: pass replace=True to use Crosswave in their place")
    packages = [name for name in packages if name not in installed]
    undo.callback(_swap_modules, packages, _swap_modules(packages, {}))
    return packages


def _offer(contents: dict[str, dict[str, Any]], packages: list[str], undo: contextlib.ExitStack) -> None:
    for name, members in contents.items():
        if name.partition(".")[0] in packages:
            module = importlib.util.module_from_spec(ModuleSpec(name, None, origin=ORIGIN, is_package=True))
            vars(module).update(members)
            sys.modules[name] = module
            parent, _, child = name.rpartition(".")
            if parent:
                setattr(sys.modules[parent], child, module)
    switch.add_finder(_DistributionFinder(packages), undo)


def _mamba_modules() -> dict[str, dict[str, Any]]:
    """An installed mamba_ssm still supplies what lies outside `ops`: a fork's layers differ from the original's."""
    installed = importlib.util.find_spec("mamba_ssm")
    folders = list(installed.submodule_search_locations or ()) if installed else []
    contents = MAMBA_MODULES | {
        "mamba_ssm": MAMBA_MODULES["mamba_ssm"] | {"__path__": folders, "__getattr__": _top_level}
    }
    if any(Path(folder, "modules").is_dir() for folder in folders):
        return {name: members for name, members in contents.items() if not name.startswith("mamba_ssm.modules")}
    return contents


def provide_mamba_ssm(*, replace: bool = False) -> contextlib.ExitStack:
    """Makes later imports of mamba_ssm, causal_conv1d and their extension modules find Crosswave's functions.

    Transformers' models that use them are switched too, whenever they are imported. If one of the packages is installed
    this raises, unless `replace` is set. It lasts until the result is closed.
    """
    with contextlib.ExitStack() as whole:
        packages = _clear_way(MAMBA_MODULES, replace, whole)
        _offer(_mamba_modules(), packages, whole)
        whole.enter_context(switch.model_files.held())
        return whole.pop_all()


def provide_fla(*, replace: bool = False) -> contextlib.ExitStack:
    """Makes later imports of flash-linear-attention's gated delta rule, KDA and gated norm find Crosswave's.

    If `fla` is installed this raises, unless `replace` is set, which hides all of it. It lasts until the result is
    closed.
    """
    with contextlib.ExitStack() as whole:
        _offer(FLA_MODULES, _clear_way(FLA_MODULES, replace, whole), whole)
        return whole.pop_all()
