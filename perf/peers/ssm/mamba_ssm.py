"""Times mamba-ssm's selective scan for scripts/sweep.py: an installed `selective_scan_cuda`, or the one in a file.

The method is crosswave-bench's: random data of the same ranges, the cache flushed before each run, device events, the
median. The peer keeps its own layout, with time contiguous, and is replayed from a graph to leave out its host code.
"""

import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch_timing import TYPES, median_microseconds, read_keys, uniform

EXTENSION = "selective_scan_cuda"
KNOWN_KEYS = {"batch", "channels", "length", "states", "dtype", "full", "softplus", "layout", "checkpoints"}


def load_extension(library: Path | None) -> Any:
    if library is None:
        return importlib.import_module(EXTENSION)
    spec = importlib.util.spec_from_file_location(EXTENSION, library)
    if spec is None or spec.loader is None:
        raise ValueError(f"{library} is not a Python extension")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def prepare(extension: Any, arguments: list[str]) -> Callable[[], object]:
    operation = arguments[0]
    keys = read_keys(arguments, {"selective_scan", "selective_scan_backward"}, KNOWN_KEYS)
    batch, channels, length = (int(keys[key]) for key in ("batch", "channels", "length"))
    states, dtype = int(keys.get("states", 16)), TYPES[keys.get("dtype", "bf16")]
    full, softplus = keys.get("full") == "1", keys.get("softplus") == "1"
    least_delta = -2.0 if softplus else 0.0

    signal, coefficients = (batch, channels, length), (batch, 1, states, length)
    inputs = (
        uniform(signal, dtype),
        uniform(signal, dtype, least_delta),
        uniform((channels, states), torch.float32, -1, -1 / 64),
        uniform(coefficients, dtype),
        uniform(coefficients, dtype),
        uniform((channels,), torch.float32) if full else None,
        uniform(signal, dtype, -3, 3) if full else None,
        uniform((channels,), torch.float32, least_delta / 2, 0.5) if full else None,
    )
    if operation == "selective_scan":
        return lambda: extension.fwd(*inputs, softplus)
    y, saved, *_ = extension.fwd(*inputs, softplus)
    grad_out = uniform(signal, dtype)
    return lambda: extension.bwd(*inputs, grad_out, saved, y if full else None, None, softplus, False)


def microseconds(arguments: list[str], library: Path | None) -> float:
    return median_microseconds(prepare(load_extension(library), arguments))


warm_up = microseconds
