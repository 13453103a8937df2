"""The baseline `copy` for a layer: as many bytes as it must move, half of them read and half written."""

from functools import partial
from pathlib import Path

import torch
from peers.torch_timing import median_microseconds
from surveyed.running import on_device
from surveyed.serving import CodedLayer


def microseconds(arguments: list[str], library: Path | None) -> float:
    with on_device():
        torch.manual_seed(0)
        layer = CodedLayer.of_case(arguments)
        x, _, ids = layer.operands()[:3]
        elements = layer.least_bytes(x, ids) // 8
        times = []
        for gap in (0, 1 << 10, 1 << 18, 3 << 20):  # the rate depends on how the two lie in the memory's banks
            both = torch.empty(2 * (elements + gap) + 1024, dtype=torch.int32)
            source, destination = both[:elements], both[(elements + gap + 1023) // 1024 * 1024 :][:elements]
            # In a graph, copy_ goes to the copy engines, which are slower than a kernel.
            times.append(median_microseconds(partial(torch.bitwise_not, source, out=destination)))
        return min(times)


warm_up = microseconds
