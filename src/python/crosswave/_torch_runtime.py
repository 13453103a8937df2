"""What the native module asks of PyTorch. It imports this when it first finds PyTorch loaded."""

from collections.abc import Callable

import torch


def _public_current_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The private form makes no Stream object, which takes microseconds.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", _public_current_stream)


def allocate(size: int, device: int) -> torch.Tensor:
    """Bytes on a GPU, or on the CPU for device -1."""
    return torch.empty(size, dtype=torch.uint8, device="cpu" if device < 0 else torch.device("cuda", device))
