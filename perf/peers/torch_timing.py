"""What the PyTorch peers share: reading a case, and timing as perf/bench/timer.cpp does."""

import statistics
from collections.abc import Callable

import torch

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
WARM_UPS = 3
REPEATS = 21


def read_keys(arguments: list[str], operations: set[str], known_keys: set[str]) -> dict[str, str]:
    """A key that a peer ignored would make it time another problem than ours."""
    keys = dict(word.split("=", 1) for word in arguments[1:] if "=" in word)
    if arguments[0] not in operations or not keys.keys() <= known_keys:
        raise ValueError(f"the peer cannot state the problem '{' '.join(arguments)}'")
    return keys


def uniform(sizes: tuple[int, ...], dtype: torch.dtype, low: float = -1, high: float = 1) -> torch.Tensor:
    return torch.empty(sizes, dtype=dtype, device="cuda").uniform_(low, high)


def median_microseconds(work: Callable[[], object]) -> float:
    """Replays a graph of `work`, so that Python's overhead does not count, with the cache flushed before each run."""
    for _ in range(WARM_UPS):
        work()
    graph = torch.cuda.CUDAGraph()
    # A backward pass runs on its forward pass's stream, so a caller that has chosen one keeps it.
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=None if stream == torch.cuda.default_stream() else stream):
        work()

    # PyTorch does not report the 256 MiB cache behind an MI300's L2.
    least_bytes = (512 if torch.version.hip else 256) << 20
    cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    flush = torch.empty(max(2 * cache_bytes, least_bytes), dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(WARM_UPS + REPEATS)]
    for start, stop in events:
        flush.zero_()
        start.record()
        graph.replay()
        stop.record()
    torch.cuda.synchronize()
    return 1000 * float(statistics.median(start.elapsed_time(stop) for start, stop in events[WARM_UPS:]))
