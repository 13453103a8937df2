#!/usr/bin/env python3
"""Times the cases of perf/cases/ and their baselines on one card, and writes a line of JSON for each.

Cases prepare and verify in waves, and are then timed one at a time while the rest wait.
Baselines built into crosswave-bench take turns with our kernel in one process. Others are Python files with a function
`microseconds(arguments, library)`: see docs/bench.md.
"""

import argparse
import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from waves import Job, run_wave

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "perf/peers"
LAYERS = ROOT / "perf/layers"  # cases that are several calls, made from Python
AMD_BASELINES = {"cusparse": "hipsparse", "cublaslt": "pytorch", "cudnn": "pytorch"}
LACK_OF_MEMORY = re.compile(r"out ?of ?memory|alloc|host's memory|Killed$", re.IGNORECASE)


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
    def layer(self) -> Path:
        return LAYERS / f"{self.arguments[0]}.py"

    @property
    def adapter(self) -> Path:
        if (of_case := self.peer_folder / f"{self.name.replace('.', '_')}.py").exists():
            return of_case
        if (of_layer := self.peer_folder / f"{self.baseline}_of_layer.py").exists() and self.layer.exists():
            return of_layer
        own = self.peer_folder / f"{self.baseline.replace('-', '_')}.py"
        is_dense = self.baseline == "pytorch" and not own.exists() and not self.layer.exists()
        return PEERS / "torch_dense.py" if is_dense else own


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


def make_jobs(case: Case, bench: Path, built_in: list[str], options: argparse.Namespace) -> list[Job]:
    """Ours, and the Python peer's if there is one."""
    given = options.peer.get(case.baseline)  # an adapter of the user's, or a library for ours to load
    adapter, library = (given, "") if given and given.suffix == ".py" else (case.adapter, given or "")
    ours: list[str | Path] = [bench, "run", *case.arguments, "--verify", "--gate", "--json"]
    python: list[str | Path] = [sys.executable, ROOT / "perf/run_peer.py"]
    if case.layer.exists():
        path = [bench.resolve().parent.parent / "python", *filter(None, [os.environ.get("PYTHONPATH")])]
        python = ["env", f"PYTHONPATH={os.pathsep.join(map(str, path))}", *python]
        ours = [*python, case.layer, "", *case.arguments]
    commands = [ours]
    if adapter.exists():
        commands.append([*python, adapter, library, *case.baseline_arguments])
    elif case.baseline in built_in and not given:
        ours += ["--baseline", case.baseline]
        if case.baseline_arguments != case.arguments:
            ours += ["--baseline-problem", " ".join(case.baseline_arguments)]
    return [Job(command, options.timeout) for command in commands]


def run_cases(
    wave: list[tuple[Case, list[Job]]],
) -> int:
    """A job that fails beside others runs again alone. Returns how many of ours had failed for more than memory."""
    if len(wave) > 1:
        run_wave([job for _, jobs in wave for job in jobs])
    unexplained = 0
    for case, jobs in wave:
        for position, job in enumerate(jobs):
            if job.results or job.timed_out or job.error.startswith("ModuleNotFoundError"):
                continue
            if job.error:
                print(f"{case.name}: trying alone, after: {job.error}", flush=True)
                unexplained += position == 0 and not LACK_OF_MEMORY.search(job.error)
            jobs[position] = Job(job.command, job.timeout)
            run_wave([jobs[position]])
    return unexplained


def result_line(case: Case, ours: Job, peer: Job | None = None) -> dict[str, Any]:
    # A case may name several instances, and then means the fastest; all of them must be right.
    best = min(ours.results, key=lambda result: float(result["us"]))
    sides = {"": best, "baseline_": peer.results[0] if peer and peer.results else {}}
    notes = {side + key: found[key] for side, found in sides.items() for key in ("peak_bytes", "mode") if key in found}
    return {
        "instance": best["instance"],
        "us": best["us"],
        "baseline": case.baseline,
        "baseline_us": peer.results[0]["us"] if peer and peer.results else best.get("baseline_us"),
        "workspace_bytes": best["workspace_bytes"],
        "verified": all(result["verified"] is True for result in ours.results),
        **notes,
    }


def record_work(path: Path, case: Case, result: dict[str, Any]) -> None:
    if "flops" not in result:  # a whole model, or the host's time
        return
    work = json.loads(path.read_text()) if path.exists() else {}
    work[case.name] = {key: round(result[key]) for key in ("bytes", "flops")}
    path.write_text(json.dumps(work, indent=1, sort_keys=True) + "\n")


def durations(jobs: list[Job]) -> str:
    steps = ("prepared", "timed", "finished")
    return "; its peer ".join(
        ", ".join(f"{step} in {seconds:.1f} s" for step, seconds in zip(steps, job.seconds, strict=False))
        for job in jobs
    )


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
    parser.add_argument("--work", type=Path, metavar="FILE.json", help="where to record each case's bytes and FLOPs")
    parser.add_argument("--bench", type=Path, help="the crosswave-bench to use")
    parser.add_argument("--commit", help="what the build came from, where git cannot tell")
    jobs = min(len(os.sched_getaffinity(0)), 16)
    parser.add_argument("--jobs", type=int, default=jobs, metavar="N", help=f"about how many cases a wave has ({jobs})")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for each step of a case (300)")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or not 0 < arguments.timeout < 1e6:
        parser.error("--jobs must be positive, and --timeout between 0 and a million")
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
    start = time.monotonic()
    bench = arguments.bench or find_bench()
    info = run_bench(bench, "info")[0]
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
    waves = max(1, round(len(cases) / arguments.jobs))  # of even size: a short last one would take as long as any
    for index in range(waves):
        first, end = (bound * len(cases) // waves for bound in (index, index + 1))
        print(f"wave {index + 1} of {waves}, at {time.monotonic() - start:.0f} s", flush=True)
        wave = [(case, make_jobs(case, bench, info["peers"], arguments)) for case in cases[first:end]]
        failures += run_cases(wave)
        for number, (case, jobs) in enumerate(wave, first + 1):
            print(f"[{number}/{len(cases)}] {case.name}: ", end="")
            for peer in jobs[1:]:
                if peer.error or peer.messages:
                    print(f"({case.baseline}: {peer.error or peer.messages}) ", end="")
            if jobs[0].error:
                print(f"failed: {jobs[0].error}")
                failures += 1
                continue
            line = result_line(case, *jobs)
            print(f"{summary(case, line)} [{durations(jobs)}]")
            failures += not line["verified"]
            if arguments.work:
                record_work(arguments.work, case, jobs[0].results[0])
            results[case.name] = {"case": case.name, "device": info["device"], "commit": commit, **line}
        write_results(arguments.out, results)  # so that an interrupted sweep keeps the waves that it finished
    print(f"the sweep took {time.monotonic() - start:.0f} s")
    return 1 if failures else 0


def main() -> int:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)  # ends the cases' processes, as Ctrl-C does
    try:
        return sweep(parse_arguments())
    except (CaseError, OSError) as error:
        print(f"sweep: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
