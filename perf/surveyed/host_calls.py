"""The host's time for an eager call: few enough calls between waits that the device's queue never fills."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import crosswave.torch as cw

from .running import DEVICE

CALLS, ROUNDS = 50, 300


def call_of(arguments: list[str], ours: bool) -> Callable[[], Tensor]:
    keys = dict(word.split("=") for word in arguments[1:])
    library, generator = cw if ours else functional, torch.Generator(DEVICE).manual_seed(0)

    def random(*sizes: int) -> Tensor:
        tensor = torch.randn(sizes, dtype=torch.bfloat16, device=DEVICE, generator=generator)
        return tensor.requires_grad_(keys.get("gradient") == "1")

    if keys["function"] == "linear":
        return partial(library.linear, random(1, 8, 1024), random(1024, 1024))
    if keys["function"] == "norm":
        return partial(library.rms_norm, random(1, 8, 1024), (1024,), random(1024), 1e-5)
    return partial(library.scaled_dot_product_attention, *(random(1, 8, 64, 64) for _ in "qkv"), is_causal=True)


def _microseconds(call: Callable[[], Tensor]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) * 1e6 / CALLS


def host_microseconds(*calls: Callable[[], Tensor]) -> list[float]:
    """The calls take turns, as a shared host's speed can change by half from one second to the next."""
    with torch.set_grad_enabled(calls[0]().requires_grad):
        rounds = [[_microseconds(call) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]
