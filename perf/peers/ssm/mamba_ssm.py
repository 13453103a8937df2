"""Times mamba-ssm's selective scan for scripts/sweep.py: an installed `selective_scan_cuda`, or the one in a file.

The method is crosswave-bench's: random data of the same ranges, the cache flushed before each run, device events, the
median. The peer keeps its own layout, with time contiguous, and is replayed from a graph to leave out its host code.
"""

import importlib
import importlib.util
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

EXTENSION = "selective_scan_cuda"
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
KNOWN_KEYS = {"batch", "channels", "length", "states", "dtype", "full", "softplus", "layout", "checkpoints"}
WARM_UPS = 3
REPEATS = 21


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
    keys = dict(word.split("=", 1) for word in arguments[1:] if "=" in word)
    if operation not in ("selective_scan", "selective_scan_backward") or not keys.keys() <= KNOWN_KEYS:
        raise ValueError(f"the mamba-ssm adapter cannot state the problem '{' '.join(arguments)}'")
    batch, channels, length = (int(keys[key]) for key in ("batch", "channels", "length"))
    states, dtype = int(keys.get("states", 16)), TYPES[keys.get("dtype", "bf16")]
    full, softplus = keys.get("full") == "1", keys.get("softplus") == "1"
    least_delta = -2.0 if softplus else 0.0

    def uniform(sizes: tuple[int, ...], low: float = -1, high: float = 1, kind: Any = dtype) -> Any:
        return torch.empty(sizes, dtype=kind, device="cuda").uniform_(low, high)

    signal, coefficients = (batch, channels, length), (batch, 1, states, length)
    inputs = (
        uniform(signal),
        uniform(signal, least_delta),
        uniform((channels, states), -1, -1 / 64, torch.float32),
        uniform(coefficients),
        uniform(coefficients),
        uniform((channels,), kind=torch.float32) if full else None,
        uniform(signal, -3, 3) if full else None,
        uniform((channels,), least_delta / 2, 0.5, torch.float32) if full else None,
    )
    if operation == "selective_scan":
        return lambda: extension.fwd(*inputs, softplus)
    y, saved, *_ = extension.fwd(*inputs, softplus)
    grad_out = uniform(signal)
    return lambda: extension.bwd(*inputs, grad_out, saved, y if full else None, None, softplus, False)


def median_microseconds(call: Callable[[], object]) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    flush = torch.empty(max(2 * cache_bytes, 256 << 20), dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARM_UPS + REPEATS)]
    for start, stop in events:
        flush.zero_()
        start.record()
        graph.replay()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * float(statistics.median(start.elapsed_time(stop) for start, stop in events[WARM_UPS:]))


def microseconds(arguments: list[str], library: Path | None) -> float:
    time = median_microseconds(prepare(load_extension(library), arguments))
    torch.cuda.empty_cache()  # the next case runs in another process
    return time
