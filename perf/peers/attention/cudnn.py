"""The baseline `cudnn` for attention: cuDNN's fused kernels, as PyTorch calls them."""

import runpy
from pathlib import Path


def microseconds(arguments: list[str], library: Path | None) -> float:
    times = runpy.run_path(str(Path(__file__).with_name("torch_attention.py")))["times"]
    return float(min(times(arguments, ["CUDNN_ATTENTION"]).values()))
