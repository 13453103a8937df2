"""Runs a shape on both sides."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from peers.torch_timing import median_microseconds

import crosswave

from .shapes import Function, Shape

EMULATED = crosswave.backend() == "emu"
DEVICE = "cpu" if EMULATED else "cuda"
MOST_DIFFERENCE = 0.03  # of a result's norm; the two sides round to 16 bits at different steps

Work = Callable[[], Sequence[torch.Tensor]]


@functools.cache
def own_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextlib.contextmanager
def on_device() -> Iterator[None]:
    if EMULATED:
        yield
        return
    with torch.device("cuda"), torch.cuda.stream(own_stream()):  # a backward pass is captured on its own stream
        yield


def work_of(shape: Shape, function: Function, operands: list[torch.Tensor]) -> Work:
    if not shape.backward:
        return lambda: [function(*operands)]
    leaves = [operand.requires_grad_() for operand in operands if operand.is_floating_point()]
    result = function(*operands)
    torch.manual_seed(0)
    seed = torch.randn(result.shape, dtype=result.dtype)
    return lambda: torch.autograd.grad(result, leaves, seed, retain_graph=True)


def agrees(shape: Shape, operands: list[torch.Tensor]) -> bool:
    ours, theirs = (work_of(shape, function, operands)() for function in (shape.ours, shape.theirs))
    return all(
        (first - second).norm(dtype=torch.float32) <= MOST_DIFFERENCE * second.norm(dtype=torch.float32)
        for first, second in zip(ours, theirs, strict=True)
    )


def time_side(shape: Shape, ours: bool, operands: list[torch.Tensor] | None = None) -> float:
    with on_device():
        torch.manual_seed(0)
        return median_microseconds(work_of(shape, shape.ours if ours else shape.theirs, operands or shape.operands()))
