"""The C API by name.

Each function imports the native module itself. So `import crosswave.torch` loads PyTorch first, and the library binds
to the HIP runtime that PyTorch brings instead of loading a second one.
"""

import atexit
import os
import sys
from typing import Any, NamedTuple

from ._errors import BadIndexError, DeviceError, InvalidArgumentError


class DeviceInfo(NamedTuple):
    name: str
    architecture: str
    device: int
    compute_units: int
    wave_size: int
    shared_memory_bytes: int
    last_level_cache_bytes: int
    memory_bytes: int


class Candidate(NamedTuple):
    """One instance's answer to one problem. `cost` only orders the candidates: it is not a timing."""

    instance: str
    refusal: str | None
    workspace_bytes: int
    cost: float
    selected: bool


def version() -> str:
    from . import _native

    return _native.version()


def backend() -> str:
    """What the package runs on: "cuda", "rocm" or "emu"."""
    from . import _native

    return _native.backend()


def device_info(device: int = 0) -> DeviceInfo:
    """Describes a device, or raises DeviceError with the reason why this build cannot use it."""
    from . import _native

    return DeviceInfo(*_native.device_info(device))


def is_supported(device: int = 0) -> bool:
    """Whether the device is there and this build has code for it. The emulator is device 0 of its build."""
    from . import _native

    try:
        return 0 <= device < _native.device_count() and bool(_native.device_info(device))
    except DeviceError:
        return False


def operations() -> list[str]:
    from . import _native

    return _native.operations()


def instances(operation: str, device: int = 0) -> list[str]:
    from . import _native

    return _native.instances(operation, device)


def last_instance() -> str:
    """The instance that this thread's latest operation ran; "" if it had nothing to do."""
    from . import _native

    return _native.last_instance()


def constant(name: str) -> int:
    """An integer of the C headers, such as "CW_SCAN_MAX_STATES"."""
    from . import _native

    return _native.constants[name]


def call(name: str, /, **fields: Any) -> Any:
    """Runs `cw_NAME`. The keywords are the fields of its argument struct, outputs included; None leaves a default.

    A tensor is a torch.Tensor or a writable DLPack array; an enumeration a name ("silu"), an integer or a torch.dtype;
    a nested struct a dict. With PyTorch's tensors the work goes to its current stream, and the workspace comes from
    its allocator. `stream` (an address), `workspace` (a u8 array) and `device` (an index) override that.

    An operation with a `bad_count` raises BadIndexError for bad indices, unless that is your own counter, or False.

    A function that is no operation takes its parameters as keywords, and returns those that it writes.
    """
    from . import _native

    # The library compares only their addresses, and an allocator hands the same ones out again.
    if fields.get("plan") is not None and fields.get("a") is not None:
        raise InvalidArgumentError("plan and a are both given: a plan holds its own copy of a, so leave one out")
    return _native.call_noting_writes(name, fields)


def check_indices() -> None:
    """Waits for the devices, and raises BadIndexError if their work has met bad indices that are not yet reported."""
    from . import _native

    _native.check_indices()


def _check_at_exit(process: int) -> None:
    native = sys.modules.get(f"{__package__}._native")
    if native is None or os.getpid() != process:  # a forked child cannot use its parent's devices
        return
    try:
        native.check_indices()
    except BadIndexError as error:
        print(f"crosswave.BadIndexError: {error}", file=sys.stderr)
        native.fail_at_exit()


atexit.register(_check_at_exit, os.getpid())


def workspace_size(operation: str, /, **fields: Any) -> int:
    """The bytes that the best instance wants. Tensors may be on PyTorch's meta device."""
    from . import _native

    return _native.workspace_size(operation, fields)


def explain(operation: str, /, **fields: Any) -> list[Candidate]:
    """Which instance `call` would run, and why the others would not. Tensors may be on PyTorch's meta device."""
    from . import _native

    return [Candidate(*row) for row in _native.explain(operation, fields)]
