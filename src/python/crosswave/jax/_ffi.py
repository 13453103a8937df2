"""Custom calls into the handler in src/python/jax."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jax.typing import DTypeLike

import jax

from .. import _native
from .._errors import error_type

PLATFORM = {"cuda": "cuda", "rocm": "rocm", "emu": "cpu"}[_native.backend()]

_DTYPES = {
    "float16": "CW_F16",
    "bfloat16": "CW_BF16",
    "float32": "CW_F32",
    "float64": "CW_F64",
    "complex64": "CW_C64",
    "complex128": "CW_C128",
    "int32": "CW_I32",
    "int64": "CW_I64",
}
_OPTIONS = ("format", "sorted", "row_count", "column_count", "transpose", "compute_type", "allow_atomics")


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )


class Options(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _OPTIONS)


def _load() -> ctypes.CDLL:
    path = Path(_native.__file__).with_name("libcrosswave_jax.so")
    if not path.exists():
        raise ImportError(
            "this build leaves out crosswave.jax: it needs jaxlib, and the families sparse and tridiagonal"
        )
    library = ctypes.CDLL(str(path))
    handler = jax.ffi.pycapsule(library.crosswave_jax_execute)
    for operation in ("product", "to_dense", "from_dense", "tridiagonal"):
        jax.ffi.register_ffi_target(f"crosswave_{operation}", handler, "cpu" if PLATFORM == "cpu" else PLATFORM.upper())
    return library


_library = _load()


def dtype_code(dtype: DTypeLike) -> int:
    name = np.dtype(dtype).name
    if name not in _DTYPES:
        raise TypeError(f"crosswave.jax does not take {name}: it takes {', '.join(_DTYPES)}")
    return _native.constants[_DTYPES[name]]


def _workspace_size(operation: str, arrays: Sequence[jax.Array | jax.ShapeDtypeStruct], options: Options) -> int:
    tensors = [Tensor(None, dtype_code(array.dtype), array.ndim, array.shape) for array in arrays]
    size, message = ctypes.c_size_t(), ctypes.c_char_p()
    status = _library.crosswave_jax_workspace_size(
        jax.local_devices(backend=PLATFORM)[0].local_hardware_id or 0,
        operation.encode(),
        (Tensor * len(tensors))(*tensors),
        ctypes.c_size_t(len(tensors)),
        ctypes.byref(options),
        ctypes.byref(size),
        ctypes.byref(message),
    )
    if status != 0:
        raise error_type(status)((message.value or b"").decode(errors="replace"))
    return size.value


def call(
    operation: str, operands: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct], options: Options
) -> Sequence[jax.Array]:
    """The workspace query checks the arguments, so the library's errors are raised while JAX traces."""
    workspace = jax.ShapeDtypeStruct((_workspace_size(operation, [*operands, *results], options),), np.uint8)
    attributes = {name: np.int64(getattr(options, name)) for name in _OPTIONS}
    target = jax.ffi.ffi_call(f"crosswave_{operation}", [*results, workspace])
    return target(*operands, operation=operation, options=attributes)[:-1]
