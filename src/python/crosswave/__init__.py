"""GPU kernels for AMD and NVIDIA. Most programs want `crosswave.torch` or `crosswave.jax`."""

from ._core import (
    Candidate,
    DeviceInfo,
    backend,
    call,
    constant,
    device_info,
    explain,
    instances,
    is_supported,
    last_instance,
    operations,
    version,
    workspace_size,
)
from ._errors import DeviceError, Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError

__all__ = [
    "Candidate",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "UnsupportedError",
    "backend",
    "call",
    "constant",
    "device_info",
    "explain",
    "instances",
    "is_supported",
    "last_instance",
    "operations",
    "version",
    "workspace_size",
]
