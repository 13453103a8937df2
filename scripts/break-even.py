#!/usr/bin/env python3
"""Prints, as a Markdown table, the density up to which each block size beats the dense product on this card.

The dense time is the lesser of cw_gemm's and, where the bench tool has it, cuBLASLt's. Each density is found by
bisection to a whole per cent, and every run is verified.
"""

import argparse
import bisect
import functools
import sys
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True
from sweep import CaseError, find_bench, run_bench  # noqa: E402


def fastest(bench: Path, *arguments: str) -> dict[str, Any]:
    print(" ".join(arguments), file=sys.stderr)
    results = run_bench(bench, "run", *arguments, "--verify")
    for result in results:
        if result["verified"] is not True:
            raise CaseError(f"{result['instance']} gave a wrong result for {' '.join(arguments)}")
    return min(results, key=lambda result: float(result["us"]))


def table_row(bench: Path, problem: list[str], side: int, dense_microseconds: float) -> str:
    @functools.cache
    def at(percent: int) -> dict[str, Any]:
        return fastest(bench, "bsr_mm", *problem, f"block={side}", f"density={percent / 100}")

    winning = bisect.bisect_left(range(1, 101), True, key=lambda percent: at(percent)["us"] >= dense_microseconds)
    if winning == 0:
        return f"| {side} | none | |"
    return f"| {side} | {winning}% | `{at(winning)['instance']}` |"


def print_table(arguments: argparse.Namespace) -> None:
    bench = arguments.bench or find_bench()
    (info,) = run_bench(bench, "info")
    if info["backend"] == "emu":
        raise CaseError("the emulator's timings say nothing of a GPU's")
    shape = [f"{key}={getattr(arguments, key)}" for key in ("dtype", "m", "k", "n", "batch")]
    peer = ["--baseline", "cublaslt"] if "cublaslt" in info["peers"] else []
    dense = fastest(bench, "gemm", *shape, "broadcast=a", "layout=nn", *peer)
    microseconds, library = min([(dense["us"], "cw_gemm")] + ([(dense["baseline_us"], "cuBLASLt")] if peer else []))
    problem = shape + (["--instance", arguments.instance] if arguments.instance else [])
    rows = [table_row(bench, problem, side, microseconds) for side in arguments.blocks]

    print(f"{info['device']}, `{' '.join(shape)}`. The dense product takes {microseconds:.1f} µs, with {library}.\n")
    print("| block | faster than dense up to a density of | instance |\n| ---: | ---: | --- |")
    print("\n".join(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--blocks", nargs="+", type=int, default=[16, 32, 64, 128], metavar="SIDE")
    for key, default in {"m": 4096, "k": 4096, "n": 1024, "batch": 8}.items():
        parser.add_argument(f"--{key}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--dtype", choices=["bf16", "f16", "f32"], default="bf16")
    parser.add_argument("--instance", metavar="PATTERN", help="the fastest that match, instead of the library's choice")
    parser.add_argument("--bench", type=Path, help="the crosswave-bench to use")
    try:
        print_table(parser.parse_args())
    except (CaseError, OSError) as error:
        print(f"break-even: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
