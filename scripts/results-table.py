#!/usr/bin/env python3
"""Writes the tables of docs/performance.md from perf/results/ and perf/cases/."""

import argparse
import csv
import json
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
MARKER = "<!-- scripts/results-table.py writes all that follows. -->\n"


def read_cases() -> dict[str, dict[str, str]]:
    cases: dict[str, dict[str, str]] = {}
    for path in sorted((ROOT / "perf/cases").glob("*.tsv")):
        rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
        cases |= {row["case"]: row for row in rows}
    return cases


def table(path: Path, cases: dict[str, dict[str, str]]) -> list[str]:
    results = {line["case"]: line for line in map(json.loads, path.read_text().splitlines())}
    (device,) = {line["device"] for line in results.values()}
    lines = [
        "",
        f"## {device}",
        "",
        "| case | instance | µs | baseline | µs | ratio | bar | goal |",
        "| --- | --- | ---: | --- | ---: | ---: | ---: | ---: |",
    ]
    for name, case in cases.items():
        result = results.get(name)
        if result is None or not result["verified"] or result["baseline_us"] is None:
            continue
        ratio = result["baseline_us"] / result["us"]
        short = " (under the bar)" if ratio < float(case["bar"]) else ""
        lines.append(
            f"| {name} | `{result['instance']}` | {result['us']:.1f} | {result['baseline']} "
            f"| {result['baseline_us']:.1f} | **{ratio:.2f}**{short} | {case['bar']} | {case['goal']} |"
        )
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date, and write nothing")
    check = parser.parse_args().check

    cases = read_cases()
    lines = [line for path in sorted((ROOT / "perf/results").glob("*.jsonl")) for line in table(path, cases)]
    page = PAGE.read_text()
    current = page[: page.index(MARKER)] + MARKER + "".join(f"{line}\n" for line in lines)
    if check and current != page:
        print("docs/performance.md is out of date: run scripts/results-table.py", file=sys.stderr)
        return 1
    if not check:
        PAGE.write_text(current)
    return 0


if __name__ == "__main__":
    sys.exit(main())
