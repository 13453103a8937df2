"""Times a case of perf/cases/attention.tsv through PyTorch's scaled_dot_product_attention.

The inputs have the distributions that crosswave-bench draws from, and the timing follows perf/bench/timer.cpp.
"""

import importlib
import statistics
import warnings
from collections.abc import Callable
from typing import Any

KNOWN_KEYS = {"batch", "heads", "length", "size", "dtype", "causal", "bias", "atomics"}
WARM_UPS = 3
REPEATS = 15


def read_keys(arguments: list[str]) -> dict[str, str]:
    keys = dict(word.split("=", 1) for word in arguments if "=" in word)
    if arguments[0] not in ("attention", "attention_backward") or not keys.keys() <= KNOWN_KEYS:
        raise ValueError(f"this peer cannot express the case '{' '.join(arguments)}'")
    return keys


def median_microseconds(torch: Any, work: Callable[[], object]) -> float:
    """Replays a graph of `work`, so that Python's overhead does not count, with the cache flushed before each run."""
    for _ in range(WARM_UPS):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        work()

    flush_bytes = max(2 * torch.cuda.get_device_properties(0).L2_cache_size, 256 << 20)
    flush = torch.empty(flush_bytes, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARM_UPS + REPEATS)]
    for start, stop in events:
        flush.zero_()
        start.record()
        graph.replay()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * float(statistics.median(start.elapsed_time(stop) for start, stop in events[WARM_UPS:]))


def time_back_end(torch: Any, arguments: list[str], back_end: str) -> float:
    keys = read_keys(arguments)
    backward = arguments[0] == "attention_backward"
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[keys.get("dtype", "bf16")]
    batch, heads, length, size = (int(keys[name]) for name in ("batch", "heads", "length", "size"))

    def uniform(sizes: list[int], limit: float) -> Any:
        return torch.empty(sizes, dtype=dtype, device="cuda").uniform_(-limit, limit).requires_grad_(backward)

    inputs = [uniform([batch, heads, length, size], limit) for limit in (2, 2, 1)]
    if "bias" in keys:
        extents = zip(keys["bias"], (batch, heads, length, length), strict=True)
        inputs.append(uniform([1 if letter == "1" else extent for letter, extent in extents], 2))

    def forward() -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=keys.get("causal") == "1")

    attention = importlib.import_module("torch.nn.attention")
    with attention.sdpa_kernel(getattr(attention.SDPBackend, back_end)):
        if not backward:
            return median_microseconds(torch, forward)
        output = forward()
        gradient = torch.empty_like(output).uniform_(-1, 1)
        return median_microseconds(torch, lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True))


def times(arguments: list[str], back_ends: list[str]) -> dict[str, float]:
    """For each of these names of torch.nn.attention.SDPBackend that takes the case. ImportError if none does."""
    torch = importlib.import_module("torch")
    found: dict[str, float] = {}
    refusals: list[str] = []
    for back_end in back_ends if torch.cuda.is_available() else []:
        try:
            with warnings.catch_warnings(), torch.cuda.stream(torch.cuda.Stream()):
                warnings.simplefilter("ignore")  # a back end explains each refusal in warnings
                found[back_end] = time_back_end(torch, arguments, back_end)
        except RuntimeError as error:
            refusals.append(f"{back_end}: {error}")
    if not found:
        raise ImportError(f"PyTorch has no GPU back end for the case. {' '.join(refusals)}")
    return found
