#!/usr/bin/env python3
"""Times the cases of perf/cases/ and their baselines on one card, and writes a line of JSON for each.

Each case is verified first. Baselines built into crosswave-bench take turns with our kernel in one process. Others
are Python files with a function `microseconds(arguments, library)`: see docs/bench.md.
"""

import argparse
import csv
import json
import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "perf/peers"
AMD_BASELINES = {"cusparse": "hipsparse", "cublaslt": "pytorch", "cudnn": "pytorch"}


class CaseError(Exception):
    pass


@dataclass
class Case:
    name: str
    baseline: str
    bar: float | None
    arguments: list[str]
    baseline_arguments: list[str]
    peer_folder: Path

    @property
    def adapter(self) -> Path:
        own = self.peer_folder / f"{self.baseline.replace('-', '_')}.py"
        return PEERS / "torch_dense.py" if self.baseline == "pytorch" and not own.exists() else own


def take_option(arguments: list[str], option: str) -> str:
    """Removes it, and returns its value, or "" if it is absent."""
    if option not in arguments:
        return ""
    position = arguments.index(option)
    del arguments[position]
    return arguments.pop(position)


def read_case(row: dict[str, str], family: str) -> Case:
    arguments = shlex.split(row["arguments"])
    baseline_arguments = take_option(arguments, "--baseline-problem").split() or arguments
    folder = PEERS / ("gemm" if baseline_arguments[0] == "gemm" else family)
    return Case(row["case"], row["baseline"], float(row["bar"]), arguments, baseline_arguments, folder)


def read_cases(folder: Path) -> list[Case]:
    cases: list[Case] = []
    for path in sorted(folder.glob("*.tsv")):
        with path.open(newline="") as file:
            cases += [read_case(row, path.stem) for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    return cases


def for_amd(cases: list[Case], architecture: str) -> list[Case]:
    """The cases are written for Hopper. Their bars and instances do not carry over, which leaves some alike."""
    distinct: dict[tuple[str, ...], Case] = {}
    for case in cases:
        take_option(case.arguments, "--instance")
        case.baseline = AMD_BASELINES.get(case.baseline, case.baseline)
        case.bar = None
        if architecture == "gfx942":
            case.arguments, case.baseline_arguments = (
                [f"{word}fnuz" if word == "dtype=e4m3" else word for word in words]
                for words in (case.arguments, case.baseline_arguments)
            )
        distinct.setdefault((case.baseline, *case.arguments), case)
    return list(distinct.values())


def run_bench(bench: Path, *arguments: str) -> list[dict[str, Any]]:
    done = subprocess.run([bench, *arguments, "--json"], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        raise CaseError(done.stderr.strip() or f"{bench} ended with status {done.returncode}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def find_bench() -> Path:
    """The GPU build that finds a card."""
    for backend in ("cuda", "rocm"):
        bench = ROOT / "build" / backend / "bin/crosswave-bench"
        if bench.exists() and subprocess.run([bench, "info"], capture_output=True, check=False).returncode == 0:
            return bench
    raise CaseError("no build under build/ finds a GPU; run scripts/build.sh on a machine that has one")


def current_commit() -> str:
    try:
        command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def call_adapter(adapter: Path, arguments: list[str], library: Path | None) -> float:
    sys.dont_write_bytecode = True
    sys.path += [str(adapter.parent), str(PEERS)]
    return float(runpy.run_path(str(adapter))["microseconds"](arguments, library))


def time_python_peer(case: Case, given: Path | None) -> float | None:
    """`given` is an adapter of the user's, or a library for ours to load. None if the peer is absent or fails."""
    adapter, library = (given, None) if given and given.suffix == ".py" else (case.adapter, given)
    if not adapter.exists():
        return None
    # In a process of its own, which gives the card's memory back and may crash.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(call_adapter, adapter, case.baseline_arguments, library).result()
        except Exception as error:
            print(f"({case.baseline}: {type(error).__name__}: {error}) ", end="")
            return None


def measure(case: Case, bench: Path, built_in: list[str], peers: dict[str, Path]) -> dict[str, Any]:
    in_bench = case.baseline in built_in and case.baseline not in peers and not case.adapter.exists()
    arguments = list(case.arguments)
    if in_bench:
        arguments += ["--baseline", case.baseline]
        if case.baseline_arguments != case.arguments:
            arguments += ["--baseline-problem", " ".join(case.baseline_arguments)]
    results = run_bench(bench, "run", *arguments, "--verify")
    # A case may name several instances, and then means the fastest; all of them must be right.
    best = min(results, key=lambda result: float(result["us"]))
    return {
        "instance": best["instance"],
        "us": best["us"],
        "baseline": case.baseline,
        "baseline_us": best["baseline_us"] if in_bench else time_python_peer(case, peers.get(case.baseline)),
        "workspace_bytes": best["workspace_bytes"],
        "verified": all(result["verified"] is True for result in results),
    }


def summary(case: Case, line: dict[str, Any]) -> str:
    text = f"{line['us']:.1f} us, {line['instance']}; "
    if line["baseline_us"] is None:
        text += f"the peer {case.baseline} is absent"
    else:
        text += f"{line['baseline_us'] / line['us']:.2f} x {case.baseline}" + (f" (bar {case.bar})" if case.bar else "")
    return text if line["verified"] else f"{text}; WRONG RESULT"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", metavar="GLOB", help="cases to run; may be repeated")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.jsonl", help="other cases in it are kept")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=FILE", help="a peer that is not installed")
    parser.add_argument("--bench", type=Path, help="the crosswave-bench to use")
    parser.add_argument("--commit", help="what the build came from, where git cannot tell")
    arguments = parser.parse_args()
    arguments.peer = {name: Path(path) for name, _, path in (word.partition("=") for word in arguments.peer)}
    for name, path in arguments.peer.items():
        if not path.is_file():
            parser.error(f"--peer {name}: '{path}' is not a file")
    return arguments


def read_results(path: Path, device: str) -> dict[str, dict[str, Any]]:
    if not path.exists():
        return {}
    if not path.is_file():
        raise CaseError(f"{path} is not a regular file, and results are read back from it")
    try:
        lines = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if any(line["device"] != device for line in lines):
            raise CaseError(f"{path} holds results of another card than {device}; keep a file for each")
        return {line["case"]: line for line in lines}
    except (ValueError, KeyError, TypeError) as error:
        raise CaseError(f"{path} exists and does not hold a sweep's results ({error})") from error


def write_results(path: Path, results: dict[str, dict[str, Any]]) -> None:
    path = Path(os.path.realpath(path))  # a link stays a link
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text("".join(json.dumps(line) + "\n" for line in results.values()))
    os.replace(draft, path)


def sweep(arguments: argparse.Namespace) -> int:
    bench = arguments.bench or find_bench()
    (info,) = run_bench(bench, "info")
    if info["backend"] == "emu":
        raise CaseError("the emulator's timings say nothing of a GPU's, so it is not swept")
    cases = read_cases(ROOT / "perf/cases")
    if info["backend"] == "rocm":
        cases = for_amd(cases, info["architecture"])
    patterns = arguments.only or ["*"]
    cases = [case for case in cases if any(fnmatch(case.name, glob) for glob in patterns)]
    if not cases:
        raise CaseError(f"no case for this card matches {' or '.join(patterns)}")
    commit = arguments.commit or current_commit()
    results = read_results(arguments.out, info["device"])
    write_results(arguments.out, results)  # fails now if it is going to

    failures = 0
    for number, case in enumerate(cases, 1):
        print(f"[{number}/{len(cases)}] {case.name}: ", end="", flush=True)
        try:
            line = measure(case, bench, info["peers"], arguments.peer)
        except CaseError as error:
            print(f"failed: {error}")
            failures += 1
            continue
        print(summary(case, line))
        failures += not line["verified"]
        # After every case, so that an interrupted sweep keeps what it finished.
        results[case.name] = {"case": case.name, "device": info["device"], "commit": commit, **line}
        write_results(arguments.out, results)
    return 1 if failures else 0


def main() -> int:
    try:
        return sweep(parse_arguments())
    except (CaseError, OSError) as error:
        print(f"sweep: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
