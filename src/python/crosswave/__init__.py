"""GPU kernels for AMD and NVIDIA. Most programs want `crosswave.torch` or `crosswave.jax`."""

from . import _emulator
from ._core import (
    Candidate,
    DeviceInfo,
    backend,
    call,
    check_indices,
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
from ._errors import BadIndexError, DeviceError, Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError

_emulator.load_if_needed()

__all__ = [
    "BadIndexError",
    "Candidate",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "UnsupportedError",
    "backend",
    "call",
    "check_indices",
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
