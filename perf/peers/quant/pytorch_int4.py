"""The baseline `pytorch-int4`: PyTorch's own product with 4-bit weights, in groups of 128, at its fastest packing."""

from functools import partial
from pathlib import Path

import torch
from torch_timing import median_microseconds, read_keys, uniform

GROUP_SIZE = 128


def microseconds(arguments: list[str], library: Path | None) -> float:
    keys = read_keys(arguments, {"weight_only_gemm"}, {"m", "n", "k"})
    m, n, k = (int(keys[name]) for name in "mnk")
    a, constants = uniform((m, k), torch.bfloat16), uniform((k // GROUP_SIZE, n, 2), torch.bfloat16)
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
    packings = [torch._convert_weight_to_int4pack(codes, inner_tiles) for inner_tiles in (2, 4, 8)]
    return min(
        median_microseconds(partial(torch._weight_int4pack_mm, a, packed, GROUP_SIZE, constants)) for packed in packings
    )


warm_up = microseconds
