"""What the Triton peers share: their inputs' rates of decay, and tuning on an idle card."""

import functools
import gc
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_timing import median_microseconds, uniform


def rates_of_decay(count: int) -> Tensor:
    """From 1/1000 to 1, as crosswave-bench has them."""
    return torch.logspace(-3, 0, count, device="cuda")


def pass_to_time(forward: Callable[[], Tensor], inputs: list[Tensor], backward: bool) -> Callable[[], object]:
    if not backward:
        return forward
    for tensor in inputs:
        tensor.requires_grad_()
    output = forward()
    gradient = uniform(tuple(output.shape), output.dtype)
    return lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True)


def forget_tuning() -> None:
    """A warm-up shares the card with other cases, so what the autotuners chose then is forgotten."""
    triton: Any = importlib.import_module("triton")
    for tuner in gc.get_objects():
        if issubclass(type(tuner), triton.runtime.Autotuner):
            tuner.cache.clear()
            tuner.cache_results = False
            tuner.do_bench = functools.partial(triton.testing.do_bench, warmup=1, rep=8)


def tuned_microseconds(prepare: Callable[[], Callable[[], object]]) -> float:
    forget_tuning()
    with torch.cuda.stream(torch.cuda.Stream()):
        return median_microseconds(prepare())
