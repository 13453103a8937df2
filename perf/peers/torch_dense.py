"""The baseline `pytorch` for dense products and convolutions. On AMD cards it stands in for cuBLASLt and cuDNN."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch_timing import TYPES, median_microseconds, read_keys, uniform

FP8_TYPES = {"e4m3": torch.float8_e4m3fn, "e4m3fnuz": torch.float8_e4m3fnuz}


def gemm(arguments: list[str]) -> Callable[[], object]:
    keys = read_keys(
        arguments, {"gemm"}, {"batch", "m", "n", "k", "dtype", "layout", "broadcast", "bias", "activation", "beta"}
    )
    m, n, k = (int(keys[name]) for name in "mnk")
    dtype, layout = TYPES[keys.get("dtype", "bf16")], keys.get("layout", "nt")

    def operand(name: str, rows: int, columns: int, storage: str) -> torch.Tensor:
        batch = (int(keys.get("batch", 1)),)
        stored = (1,) if keys.get("broadcast") == name else batch
        values = (
            uniform((*stored, rows, columns), dtype) if storage == "n" else uniform((*stored, columns, rows), dtype).mT
        )
        return values.expand(*batch, rows, columns) if "batch" in keys else values[0]

    a, b = operand("a", m, k, layout[0]), operand("b", k, n, layout[1])
    epilogue = {name: keys[name] for name in ("bias", "activation", "beta") if name in keys}
    if epilogue == {"bias": "columns", "activation": "gelu_tanh"}:
        bias = uniform((n,), dtype)
        return lambda: torch._addmm_activation(bias, a, b, use_gelu=True)
    if epilogue.keys() == {"beta"}:
        c = uniform((m, n), dtype)
        return lambda: c.addmm_(a, b, beta=float(keys["beta"]))  # in place, or PyTorch would first copy c
    if epilogue:
        raise ValueError("the peer takes bias=columns with activation=gelu_tanh, or beta")
    return lambda: a @ b


def scaled_gemm(arguments: list[str]) -> Callable[[], object]:
    keys = read_keys(arguments, {"scaled_gemm"}, {"m", "n", "k", "dtype", "out_dtype", "scales"})
    m, n, k = (int(keys.pop(name)) for name in "mnk")
    if keys == {"out_dtype": "i32"}:
        a, b = (torch.randint(-128, 128, (rows, k), dtype=torch.int8, device="cuda") for rows in (m, n))
        return lambda: torch._int_mm(a, b.T)
    if keys.keys() != {"dtype", "scales"} or keys["scales"] != "tensor":
        raise ValueError("the peer takes int8 with out_dtype=i32, or fp8 with scales=tensor")
    a, b = (uniform((rows, k), torch.float32).to(FP8_TYPES[keys["dtype"]]) for rows in (m, n))
    scale = torch.ones((), device="cuda")
    return lambda: torch._scaled_mm(a, b.T, scale, scale, out_dtype=torch.bfloat16)


def conv2d(arguments: list[str]) -> Callable[[], object]:
    keys = read_keys(
        arguments, {"conv2d"}, {"batch", "height", "width", "channels", "filters", "groups", "taps", "pad", "dtype"}
    )
    batch, channels, filters = (int(keys[name]) for name in ("batch", "channels", "filters"))
    dtype = TYPES[keys["dtype"]]
    x = uniform((batch, int(keys.get("height", 14)), int(keys.get("width", 14)), channels), dtype).permute(0, 3, 1, 2)
    groups, taps = int(keys.get("groups", 1)), int(keys.get("taps", 3))
    weight = uniform((filters, taps, taps, channels // groups), dtype).permute(0, 3, 1, 2)
    torch.backends.cudnn.benchmark = True  # tries the library's algorithms, and keeps the fastest
    return lambda: torch.nn.functional.conv2d(x, weight, padding=int(keys.get("pad", 0)), groups=groups)


def microseconds(arguments: list[str], library: Path | None) -> float:
    prepare = {"scaled_gemm": scaled_gemm, "conv2d": conv2d}.get(arguments[0], gemm)
    return median_microseconds(prepare(arguments))
