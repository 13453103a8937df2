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
from pathlib import Path
from typing import Any

from surveyed import serving, shapes
from surveyed.running import EMULATED, agrees, on_device, time_side
from surveyed.shapes import Shape

import crosswave

CLIFF = 0.85
FAMILIES = shapes.FAMILIES | serving.FAMILIES

Line = dict[str, Any]


def measure(shape: Shape) -> Line:
    operands = shape.operands()
    if not agrees(shape, operands):
        return {"error": "the results differ"}
    return (
        {} if EMULATED else {"us": time_side(shape, True, operands), "baseline_us": time_side(shape, False, operands)}
    )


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
        stack.enter_context(on_device())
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
