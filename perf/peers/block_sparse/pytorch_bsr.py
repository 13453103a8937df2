"""The baseline `pytorch-bsr`: the fastest of PyTorch's three Triton kernels that takes the case.

The index lists of bsr_scatter_mm are made beforehand, outside the timing.
"""

import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch_timing import TYPES, median_microseconds, read_keys, uniform


def random_bsr(m: int, k: int, side: int, density: float, dtype: torch.dtype) -> torch.Tensor:
    """As crosswave-bench draws it: an exact number of blocks, anywhere."""
    rows, columns = m // side, k // side
    kept = torch.randperm(rows * columns, device="cuda")[: round(density * rows * columns)].sort().values
    offsets = torch.searchsorted(kept, torch.arange(rows + 1, device="cuda") * columns)
    return torch.sparse_bsr_tensor(offsets, kept % columns, uniform((len(kept), side, side), dtype), (m, k))


def microseconds(arguments: list[str], library: Path | None) -> float:
    keys = read_keys(arguments, {"bsr_mm"}, {"batch", "m", "n", "k", "block", "density", "dtype"})
    m, n, k, side = (int(keys[name]) for name in ("m", "n", "k", "block"))
    batch = tuple(map(int, keys["batch"].split(","))) if "batch" in keys else ()
    dtype = TYPES[keys.get("dtype", "bf16")]
    a = random_bsr(m, k, side, float(keys["density"]), dtype)
    b = uniform((*batch, k, n), dtype)
    d = torch.zeros((*batch, m, n), dtype=dtype, device="cuda")

    triton = importlib.import_module("torch.sparse._triton_ops")
    lists = triton.bsr_scatter_mm_indices_data(a, b)
    kernels: dict[str, Callable[[], object]] = {
        "bsr_dense_mm": lambda: triton.bsr_dense_mm(a, b, out=d),
        "bsr_dense_addmm": lambda: triton.bsr_dense_addmm(d, a, b, beta=0, out=d),
        "bsr_scatter_mm": lambda: triton.bsr_scatter_mm(a, b, lists, out=d),
    }
    times = []
    for name, kernel in kernels.items():
        try:
            times.append(median_microseconds(kernel))
        except torch.cuda.OutOfMemoryError:
            raise  # no refusal: this kernel may be the fastest
        except Exception as error:  # Triton's have no common base
            print(f"{name}: {type(error).__name__}: {error}")
    if not times:
        raise RuntimeError("none of PyTorch's kernels takes the case")
    return min(times)


warm_up = microseconds
