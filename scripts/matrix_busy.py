"""The share of a main loop's cycles in which a CDNA chip's matrix unit is busy, by llvm-mca's static model.

The model knows one wave, no barrier's delay and no cache miss, so the figure is a ceiling and never a timing.
"""

import json
import re
import signal
import subprocess
from collections.abc import Sequence

from amd_program import Program

CHIPS = ("gfx942", "gfx950")
ROUNDS = 100
MODEL_SECONDS = 10  # of processor time: llvm-mca 22 takes under one, but deadlocks on a few loops

# Under clang 22 and later, by a pattern of the kernel's name.
BARS = {
    r"TiledKernel<MfmaLarge, \w*MfmaAtom<.*, TileSchedule, Epilogue>": 0.90,
    r"TiledKernel<MfmaLarge, .*GroupSchedule": 0.70,
    r"TiledKernel<quant::PanelTile<Mfma<32>": 0.70,
    r"attention::PipelinedKernel<": 0.72,
}


def bar_of(name: str, architecture: str, clang_version: int) -> float:
    """0 for a kernel that has none."""
    bars = [bar for pattern, bar in BARS.items() if re.match(pattern, name)]
    return bars[0] if bars and architecture in CHIPS and clang_version >= 22 else 0


def usual_path(program: Program, first: int, last: int) -> list[int]:
    """The way from a loop's first instruction to its last that has the most MFMAs, and of those the shortest.

    That leaves out the rare branches, such as masking, and takes no short cut past the products.
    """
    best: dict[int, tuple[int, int, int]] = {first: (0, 0, first)}  # MFMAs, minus the length, and the step before
    for index in range(first, last):
        if index in best:
            products, shortness, _ = best[index]
            way = (products + program.instructions[index].opcode.startswith("v_mfma"), shortness - 1, index)
            for successor in program.successors[index]:
                if index < successor <= last:
                    best[successor] = max(way, best.get(successor, way))
    path = [last] if last in best else []
    while path and path[-1] != first:
        path.append(best[path[-1]][2])
    return path[::-1]


def main_loop(assembly: Sequence[str]) -> list[str]:
    """One round of the loop with the most MFMAs, and of those the innermost."""
    program = Program(assembly, 0, 0)
    loops = [
        [assembly[index] for index in usual_path(program, first, last)]
        for last, successors in enumerate(program.successors)
        for first in successors
        if first <= last
    ]
    loop = max(loops, key=lambda loop: (sum(line.startswith("v_mfma") for line in loop), -len(loop)), default=[])
    return loop if any(line.startswith("v_mfma") for line in loop) else []


def busy_share(assembly: Sequence[str], model: Sequence[str]) -> float | None:
    """`model` is llvm-mca's command for a chip. None if no loop has an MFMA, or the model never finishes it."""
    loop = main_loop(assembly)
    if not loop:
        return None
    options = ["-mtriple=amdgcn-amd-amdhsa", f"-iterations={ROUNDS}", "--json", "--instruction-info=0"]
    command = ["prlimit", f"--cpu={MODEL_SECONDS}", *model, *options]
    done = subprocess.run(command, input="\n".join(loop) + "\n", capture_output=True, text=True, check=False)
    if done.returncode == -signal.SIGKILL:
        return None
    if done.returncode != 0:
        raise SystemExit(f"isa-report: llvm-mca failed: {done.stderr.strip()}")
    report = json.loads(done.stdout)
    region = report["CodeRegions"][0]
    unit = report["TargetInfo"]["Resources"].index("HWXDL")
    busy = sum(
        entry["ResourceUsage"]
        for entry in region["ResourcePressureView"]["ResourcePressureInfo"]
        if entry["ResourceIndex"] == unit and entry["InstructionIndex"] == len(loop)  # the row of totals
    )
    return float(busy * ROUNDS / region["SummaryView"]["TotalCycles"])
