#!/usr/bin/env python3
"""Writes the tables of docs/performance.md, and the chart docs/speed.svg, from the cases, work and results in perf/.

Drawing a changed chart needs Matplotlib.
"""

import argparse
import csv
import json
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/speed.svg"
MARKER = "<!-- scripts/results-table.py writes all that follows. -->\n"
# The chart shows every case that is timed against another library. The other baselines are floors.
LIBRARIES = {
    "mamba-ssm": "mamba-ssm",
    "fla": "flash-linear-attention",
    "cusparse": "cuSPARSE",
    "cublaslt": "cuBLASLt",
    "cudnn": "cuDNN",
    "pytorch": "PyTorch",
    "pytorch-bsr": "PyTorch's BSR",
    "pytorch-int4": "PyTorch's int4",
    "hipsparse": "hipSPARSE",
    "transformers": "Transformers on Triton",
}

# From the data sheets, per microsecond: bytes of memory, then FLOPs in f32, 16 bits and 8 bits.
PEAKS = {"NVIDIA H100 80GB HBM3": (3.35e6, 67e6, 989e6, 1979e6), "NVIDIA H200": (4.8e6, 67e6, 989e6, 1979e6)}
PRODUCTS = {"attention", "bsr_mm", "delta_rule", "gemm", "moe_gemm", "moe_layer", "ssd", "weight_only_gemm"}
UNCOUNTED = {"whole_model", "host_call"}  # their bytes and FLOPs
EIGHT_BIT_PRODUCTS = {"conv2d"}  # by default

Cases = dict[str, dict[str, str]]


@dataclass
class Result:
    case: str
    instance: str
    microseconds: float
    baseline: str
    baseline_microseconds: float

    @property
    def ratio(self) -> float:
        return self.baseline_microseconds / self.microseconds


def read_cases() -> Cases:
    cases: Cases = {}
    for path in sorted((ROOT / "perf/cases").glob("*.tsv")):
        rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
        cases |= {row["case"]: row for row in rows}
    return cases


def read_card(path: Path, cases: Cases) -> tuple[str, list[Result]]:
    """The card's name, and its verified results in the order of the cases."""
    lines = {line["case"]: line for line in map(json.loads, path.read_text().splitlines())}
    (device,) = {line["device"] for line in lines.values()}
    return device, [
        Result(name, line["instance"], line["us"], line["baseline"], line["baseline_us"])
        for name in cases
        if (line := lines.get(name)) and line["verified"] and line["baseline_us"] is not None
    ]


def share_of_limit(device: str, result: Result, words: list[str], work: dict[str, int]) -> str:
    if device not in PEAKS:
        return ""
    memory, f32, sixteen_bit, eight_bit = PEAKS[device]
    operation = words[0].removesuffix("_backward")
    if "dtype=f32" in words or any(word.startswith("groups=") for word in words if operation == "conv2d"):
        rate = f32  # the matrix units have no part in it
    elif operation in ("scaled_gemm", "coded_moe_layer"):  # weights alone are widened
        rate = sixteen_bit if {"dtype=bf16", "format=int4", "format=mxfp4"} & set(words) else eight_bit
    else:
        rate = eight_bit if operation in EIGHT_BIT_PRODUCTS else sixteen_bit if operation in PRODUCTS else f32
    least, limit = max((work["bytes"] / memory, "memory"), (work["flops"] / rate, "FLOPs"))
    return f"{least / result.microseconds:.2f} of {limit}"


def table(device: str, results: list[Result], cases: Cases) -> str:
    work = json.loads((ROOT / "perf/work.json").read_text())
    text = f"\n## {device}\n\n| case | instance | µs | baseline | µs | ratio | limit |\n"
    text += "| --- | --- | ---: | --- | ---: | ---: | --- |\n"
    for result in results:
        words = cases[result.case]["arguments"].split()
        limit = "" if words[0] in UNCOUNTED else share_of_limit(device, result, words, work[result.case])
        text += (
            f"| {result.case} | `{result.instance}` | {result.microseconds:.1f} | {result.baseline} "
            f"| {result.baseline_microseconds:.1f} | **{result.ratio:.2f}** | {limit} |\n"
        )
    measured = {result.case for result in results}
    missing = ", ".join(f"`{name}`" for name in cases if name not in measured)
    return f"{text}\nNot measured on this card: {missing}.\n" if missing else text


def draw(device: str, results: list[Result], stamp: str) -> None:
    import matplotlib.figure

    widest = 6.0
    matplotlib.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8, "font.family": "sans-serif"}
    )
    results = sorted(results, key=lambda result: list(LIBRARIES).index(result.baseline))
    half = (len(results) + 1) // 2
    figure = matplotlib.figure.Figure(figsize=(9, 0.8 + 0.17 * half), layout="constrained")
    figure.suptitle(f"The peer's time over Crosswave's, on an {device}: right of the line, Crosswave is faster")
    legend: dict[str, Any] = {}
    for axes, part in zip(figure.subplots(1, 2), (results[:half], results[half:]), strict=True):
        colours = [f"C{list(LIBRARIES).index(result.baseline)}" for result in part]
        bars = axes.barh(
            [result.case for result in part], [min(result.ratio, widest) for result in part], color=colours
        )
        axes.bar_label(bars, [f"{result.ratio:.2f}" for result in part], padding=2)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(xlim=(0, widest + 0.8), ylim=(half - 0.4, -0.6), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        legend |= {LIBRARIES[result.baseline]: bar for result, bar in zip(part, bars, strict=True)}
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(CHART, metadata={"Identifier": stamp, "Date": None, "Creator": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if either is out of date, and write nothing")
    check = parser.parse_args().check

    cases = read_cases()
    cards = [read_card(path, cases) for path in sorted((ROOT / "perf/results").glob("*.jsonl"))]
    page = PAGE.read_text()
    current = page[: page.index(MARKER)] + MARKER + "".join(table(*card, cases) for card in cards)

    device, results = max(cards, key=lambda card: len(card[1]))
    charted = [result for result in results if result.baseline in LIBRARIES]
    stamp = f"results-{zlib.crc32(repr((device, charted)).encode()):08x}"  # so that a check needs no Matplotlib
    chart_is_current = CHART.exists() and stamp in CHART.read_text()

    if check:
        if current == page and chart_is_current:
            return 0
        print("docs/performance.md or docs/speed.svg is out of date: run scripts/results-table.py", file=sys.stderr)
        return 1
    PAGE.write_text(current)
    if not chart_is_current:
        draw(device, charted, stamp)
    return 0


if __name__ == "__main__":
    sys.exit(main())
