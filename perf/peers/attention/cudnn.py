"""The baseline `cudnn` for attention: cuDNN's fused kernels, as PyTorch calls them."""

from pathlib import Path

from torch_attention import least_microseconds


def microseconds(arguments: list[str], library: Path | None) -> float:
    return least_microseconds(arguments, ["CUDNN_ATTENTION"])


warm_up = microseconds
