#!/usr/bin/env python3
"""Compiles and checks the kernels that a GPU build lacks because it has none of their targets.

The emulator's build holds every kernel, with its targets in its name. So it tells which sources have such kernels, and
each of those is compiled for one more target. With that, a build for few targets covers every distinct kernel.
"""

import argparse
import re
import runpy
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPORT = ROOT / "scripts/isa-report.py"


def cached(build: Path, name: str) -> str:
    return str(re.findall(rf"^{name}:\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE)[0])


def traits_of(objects: Path) -> set[int]:
    symbols = subprocess.run(["nm", objects], capture_output=True, text=True, check=True).stdout
    return {int(targets) for targets in re.findall(r"8platform5entryILj(\d+)E", symbols)}


def remaining(emulator: Path, built: list[str]) -> dict[str, list[str]]:
    """For each further architecture, the objects to make for it."""
    target_of = runpy.run_path(str(REPORT))["target_of"]
    cards = re.findall(r'\.emulated = {"(\w+)"', (ROOT / "src/platform/chips/chips.hpp").read_text())
    wanted = defaultdict(list)
    paths = [path for kind in ("hip", "cu") for path in emulator.glob(f"CMakeFiles/crosswave.dir/**/*.{kind}.o")]
    traits = {path: traits_of(path) for path in sorted(paths)}
    if not any(traits.values()):
        sys.exit(f"compile-remaining: found no kernel in {emulator}; run scripts/build.sh emu")
    # First the chip that has the most kinds of kernel.
    kinds = set().union(*traits.values())
    others = [card for card in cards if card.startswith("gfx") == built[0].startswith("gfx")]
    others.sort(key=lambda card: -sum(bool(trait & target_of(card)) for trait in kinds))
    for path, own in traits.items():
        missing = {trait for trait in own if not any(trait & target_of(card) for card in built)}
        for card in others:
            if covered := {trait for trait in missing if trait & target_of(card)}:
                wanted[card].append(str(path.relative_to(emulator)))
                missing -= covered
    return wanted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="a cuda or rocm build that names its CROSSWAVE_ARCHITECTURES")
    parser.add_argument("--emulator", type=Path, default=ROOT / "build/emu")
    arguments = parser.parse_args()
    build = arguments.build

    kept = ["CROSSWAVE_BACKEND", "CROSSWAVE_WARNINGS_AS_ERRORS"]
    for card, objects in remaining(arguments.emulator, cached(build, "CROSSWAVE_ARCHITECTURES").split(",")).items():
        print(f"{card}: {', '.join(re.sub(r'.*/src/|.o$', '', name) for name in objects)}", flush=True)
        folder = build / card
        options = [f"-D{name}={cached(build, name)}" for name in kept] + [f"-DCROSSWAVE_ARCHITECTURES={card}"]
        options += ["-DCROSSWAVE_BUILD_TESTS=OFF", "-DCROSSWAVE_BUILD_TOOLS=OFF"]
        cmake = cached(build, "CMAKE_COMMAND")
        for command in (
            [cmake, "-G", "Ninja", "-S", ROOT, "-B", folder, *options],
            [cmake, "--build", folder, "--target", *objects],
            [REPORT, "--check", *(folder / name for name in objects)],
        ):
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            if done.returncode != 0:
                sys.exit(done.stdout)


if __name__ == "__main__":
    main()
