"""The baseline `pytorch` for attention: PyTorch's fastest back end that takes the case.

A case that forces one of our mma.sync instances is held against PyTorch's own mma.sync kernel, FlashAttention-2.
"""

import runpy
from pathlib import Path

BACK_ENDS = ["FLASH_ATTENTION", "CUDNN_ATTENTION", "EFFICIENT_ATTENTION", "MATH"]


def microseconds(arguments: list[str], library: Path | None) -> float:
    times = runpy.run_path(str(Path(__file__).with_name("torch_attention.py")))["times"]
    forces_mma = "--instance" in arguments and arguments[arguments.index("--instance") + 1].startswith("mma_")
    return float(min(times(arguments, BACK_ENDS[:1] if forces_mma else BACK_ENDS).values()))
