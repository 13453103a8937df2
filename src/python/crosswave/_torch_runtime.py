"""What the core asks of PyTorch. The native module imports this when it first finds PyTorch loaded."""

from collections.abc import Callable
from typing import Any

import torch

from . import _native


def check_runtime(backend: str, major_version: int, torch_hip: str | None, torch_cuda: str | None) -> None:
    """Refuses a PyTorch whose streams and memory belong to another runtime than the library's."""
    if backend == "rocm" and torch_hip is not None and int(torch_hip.split(".")[0]) != major_version:
        raise ImportError(
            f"Crosswave was built with ROCm {major_version}, and this PyTorch with ROCm {torch_hip}. Their two HIP "
            "runtimes cannot share streams: install a PyTorch for the same major release, or build Crosswave again"
        )
    if (backend == "rocm" and torch_cuda is not None) or (backend == "cuda" and torch_hip is not None):
        theirs = f"ROCm {torch_hip}" if backend == "cuda" else f"CUDA {torch_cuda}"
        raise ImportError(f"this is the {backend} build of Crosswave, and this PyTorch is for {theirs}")


check_runtime(_native.backend(), _native.runtime_major_version(), torch.version.hip, torch.version.cuda)


def _public_current_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The private form makes no Stream object, which takes microseconds.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", _public_current_stream)


def allocate(size: int, device: int) -> torch.Tensor:
    """Bytes on a GPU, or on the CPU for device -1."""
    return torch.empty(size, dtype=torch.uint8, device="cpu" if device < 0 else torch.device("cuda", device))


def note_writes(fields: dict[str, Any], addresses: list[int]) -> None:
    """Raises the version of each tensor at one of the addresses, so that autograd knows a saved one has changed."""
    for value in fields.values():
        if isinstance(value, dict):
            note_writes(value, addresses)
        elif isinstance(value, torch.Tensor) and value.data_ptr() in addresses:
            torch.autograd.graph.increment_version(value)
