#!/usr/bin/env python3
"""Fails if an include under src/ points the wrong way, or if code outside src/platform names a vendor or a chip."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include the public headers, itself and those before it.
LAYERS = ["platform", "tile", "dispatch", "ops"]
SUFFIXES = {".hpp", ".cpp", ".hip", ".cu"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')
VENDOR_HEADER = re.compile(r"hip|roc|cuda|cub\b|cusparse|cublas|nvtx")
VENDOR_FOLDERS = {"amd", "nvidia", "emulator", "vendor_sparse"}
# A back end's macros, a test of any macro, and the ways to a chip by its name. Code asks for a feature instead.
VENDOR_CODE = re.compile(
    r"\b__(HIP|CUDA|NVCC|AMDGCN|gfx)\w*|\bCW_(BACKEND_(?!NAME)|DEVICE_PASS)|^\s*#\s*(el)?if"
    r"|\b(target_of|compiling_for|compiling_targets)\b|(?i:amd|nvidia)|\"(gfx|sm_)\d"
)


def include_fault(source: tuple[str, ...], included: tuple[str, ...]) -> str | None:
    """Both are paths under src/, in parts."""
    if included[0] in ("crosswave", source[0]) and included[0] != "ops":
        return None
    if included[0] == "platform" and included[1] in VENDOR_FOLDERS:
        return "only platform/ includes a back end's folder"
    if source[0] not in LAYERS:
        return "a binding uses the public headers alone" if included[0] in LAYERS else None
    if included[0] not in LAYERS or ".." in included:
        return "an include names its file from src/"
    if LAYERS.index(included[0]) > LAYERS.index(source[0]):
        return f"{source[0]} lies below {included[0]}"
    if included[0] == "ops" and included[1] != source[1]:
        return "what two families need belongs in tile/ or dispatch/"
    return None


def line_fault(source: tuple[str, ...], line: str) -> str | None:
    include = INCLUDE.match(line)
    if include and include[1] == '"':
        return include_fault(source, Path(include[2]).parts)
    names_vendor = VENDOR_HEADER.match(include[2]) if include else VENDOR_CODE.search(line.partition("//")[0])
    # The references in problems/ must know how each chip rounds.
    return "only platform/ names a vendor" if names_vendor and source[0] not in ("platform", "problems") else None


def faults(folder: Path) -> Iterator[str]:
    for path in sorted(path for path in folder.rglob("*") if path.suffix in SUFFIXES):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if fault := line_fault(path.relative_to(folder).parts, line):
                yield f"{path}:{number}: {line.strip()}: {fault}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).resolve().parent.parent / "src")
    found = list(faults(parser.parse_args().folder))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
