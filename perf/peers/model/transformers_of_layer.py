"""The baseline `transformers`: the same model on mamba-ssm's and fla's Triton kernels, and on SDPA.

Where `causal_conv1d` is not installed it takes Crosswave's convolution, since PyTorch's would make it slower.
"""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from surveyed.whole_models import Case, Side
from triton_timing import forget_tuning

import crosswave.torch as cw


@functools.cache
def _import_kernels(model: str) -> None:
    if importlib.util.find_spec("causal_conv1d") is None:
        with cw.provide_mamba_ssm(replace=True):
            provided = {name: module for name, module in sys.modules.items() if name.startswith("causal_conv1d")}
        sys.modules.update(provided)
    # Transformers would fall back to PyTorch with only a warning.
    importlib.import_module("mamba_ssm.ops.triton.ssd_combined" if "mamba" in model else "fla.ops.gated_delta_rule")


@functools.cache
def _side(*arguments: str) -> Side:
    return Side(Case.of(list(arguments)), "sdpa")


def microseconds(arguments: list[str], library: Path | None) -> dict[str, Any]:
    forget_tuning()
    return _side(*arguments).measure()


def warm_up(arguments: list[str], library: Path | None) -> None:
    case = Case.of(arguments)
    _import_kernels(case.model)
    forget_tuning()  # which also shortens it
    case.prepare(case.build("sdpa", short=True))()
    _side(*arguments)
