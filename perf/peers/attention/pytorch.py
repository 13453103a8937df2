"""The baseline `pytorch` for attention: PyTorch's fastest back end that takes the case.

A case that forces one of our mma.sync instances is held against PyTorch's own mma.sync kernel, FlashAttention-2.
"""

from pathlib import Path

from torch_attention import least_microseconds

BACK_ENDS = ["FLASH_ATTENTION", "CUDNN_ATTENTION", "EFFICIENT_ATTENTION", "MATH"]


def microseconds(arguments: list[str], library: Path | None) -> float:
    forces_mma = "--instance" in arguments and arguments[arguments.index("--instance") + 1].startswith("mma_")
    return least_microseconds(arguments, BACK_ENDS[:1] if forces_mma else BACK_ENDS)


warm_up = microseconds
