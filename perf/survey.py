#!/usr/bin/env python3
"""Times seeded shapes of published models beside PyTorch, and lists the worst. Each is also a line of JSON in --out.

The ratio is PyTorch's time over Crosswave's. The emulator compares small versions of the shapes, and gives no times.
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from peers.torch_timing import median_microseconds
from surveyed.shapes import FAMILIES, Function, Shape

import crosswave

EMULATED = crosswave.backend() == "emu"
MOST_DIFFERENCE = 0.03  # of a result's norm; the two sides round to 16 bits at different steps
CLIFF = 0.85

Work = Callable[[], Sequence[torch.Tensor]]
Line = dict[str, Any]


def work_of(shape: Shape, function: Function, operands: list[torch.Tensor]) -> Work:
    if not shape.backward:
        return lambda: [function(*operands)]
    leaves = [operand.requires_grad_() for operand in operands if operand.is_floating_point()]
    result = function(*operands)
    torch.manual_seed(0)
    seed = torch.randn(result.shape, dtype=result.dtype)
    return lambda: torch.autograd.grad(result, leaves, seed, retain_graph=True)


def measure(shape: Shape) -> Line:
    operands = shape.operands()
    ours, theirs = (work_of(shape, function, operands) for function in (shape.ours, shape.theirs))
    for first, second in zip(ours(), theirs(), strict=True):
        if not (first - second).norm(dtype=torch.float32) <= MOST_DIFFERENCE * second.norm(dtype=torch.float32):
            return {"error": "the results differ"}
    return {} if EMULATED else {"us": median_microseconds(ours), "baseline_us": median_microseconds(theirs)}


def ratio_of(line: Line) -> float:
    return float(line["baseline_us"] / line["us"])


def report(lines: list[Line], worst: int) -> None:
    timed = sorted((line for line in lines if "us" in line), key=ratio_of)
    for line in timed[:worst]:
        print(f"{ratio_of(line):.2f}  {line['family']} {line['pass']}: {line['shape']} ({line['us']:.1f} us)")
    if not timed:
        return
    print(f"\n| family | shapes | least | median | geometric mean | under {CLIFF} |\n| --- |{' ---: |' * 5}")
    for family in [*sorted({line["family"] for line in timed}), "all"]:
        ratios = [ratio_of(line) for line in timed if family in (line["family"], "all")]
        figures = " | ".join(f"{f(ratios):.2f}" for f in (min, statistics.median, statistics.geometric_mean))
        print(f"| {family} | {len(ratios)} | {figures} | {sum(ratio < CLIFF for ratio in ratios)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="shapes to draw, of all the families (300)")
    parser.add_argument("--only", nargs="+", choices=[family.__name__ for family in FAMILIES], help="families to run")
    parser.add_argument("--worst", type=int, default=20, help="how many to list (20)")
    parser.add_argument("--out", type=Path, metavar="FILE.jsonl")
    options = parser.parse_args()

    draw, lines = random.Random(options.seed), []
    with contextlib.ExitStack() as stack:
        out = stack.enter_context(options.out.open("w", buffering=1)) if options.out else None
        if not EMULATED:
            stack.enter_context(torch.device("cuda"))
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))  # a backward pass is captured on its own stream
        for family in draw.choices(list(FAMILIES), list(FAMILIES.values()), k=options.count):
            shape = family(draw, lambda size: min(size, 64) if EMULATED else size)
            if options.only and family.__name__ not in options.only:
                continue
            line = {
                "family": family.__name__,
                "pass": "backward" if shape.backward else "forward",
                "shape": shape.words,
            }
            try:
                line |= measure(shape)
            except (crosswave.Error, RuntimeError) as error:
                line["error"] = str(error)
            if "error" in line:
                print(f"failed  {line['family']} {line['pass']}: {line['shape']}: {line['error']}", file=sys.stderr)
            lines.append(line)
            if out is not None:
                out.write(json.dumps(line) + "\n")
    report(lines, options.worst)
    return 1 if any("error" in line for line in lines) else 0


if __name__ == "__main__":
    sys.exit(main())
