#!/usr/bin/env python3
"""Reports what the compiler made of each kernel, for each target, in a built library or object file.

With --check it fails if a kernel has no body in one of its trait's targets, spills although it promised not to,
or holds no matrix instruction although it promised one. Kernels carry those facts in their entry point's name.
It also fails if ptxas has serialised a kernel's wgmma instructions, or an LDS access has crossed a barrier.

For gfx942 and gfx950, `busy` is the share of the main loop's cycles in which the matrix unit works, by llvm-mca's
static model: a ceiling, never a timing. With --check it is given only for the kernels that have a bar for it.
"""

import argparse
import functools
import gc
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import matrix_busy
from barrier_check import barrier_faults

ROOT = Path(__file__).resolve().parent.parent
ROCM = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
TOOL_FOLDERS = [ROOT / "build/tools/cuda/bin", Path("/usr/local/cuda/bin"), ROCM / "llvm/bin", ROCM / "lib/llvm/bin"]

# Each record's architectures, in the order of their bits, and the promises of src/platform/host/launch.hpp.
RECORDS = [
    re.findall(r"\w+", names)
    for names in re.findall(r'architectures = ((?:".*?"\s*)+)', (ROOT / "src/platform/chips/chips.hpp").read_text())
]
NO_SPILLS, MATRIX_INSTRUCTIONS = 1, 2

ENTRY = re.compile(r"void cw::platform::entry<(\d+)u, (\d+)u, (\d+), (.*?) ?>\(")
MATRIX = re.compile(r"v_mfma|v_wmma|[HIOQ]G?MMA")
WIDE_LOAD = re.compile(r"(global|buffer|flat)_load_(dwordx4|b128)|LDG(STS)?\.\S*128|UTMALDG|UBLKCP")
# Every way to write a stack frame: directly, as a buffer before gfx940, through a generic pointer, or in a callee.
FRAME_ACCESS = re.compile(r"scratch_|buffer_store|src_private_base|s_swappc")
# A body does something that can be seen from outside. The stand-in on other targets only traps.
TRAP = re.compile(r"s_trap|BPT\.TRAP")
EFFECT = re.compile(r"_store|_atomic|^(STG?|ATOMG?|REDG?|UTMASTG|UBLKCP|UTMAREDG)\b")


@dataclass
class Kernel:
    symbol: str
    architecture: str
    registers: int = 0
    spilled_bytes: int = 0
    assembly: list[str] = field(default_factory=list)
    threads: int = 0  # these three for AMD alone
    wave_size: int = 0
    clang_version: int = 0
    name: str = ""
    targets: int = 0
    promises: int = 0
    shared_bytes: int = 0

    @functools.cached_property
    def opcodes(self) -> Counter[str]:
        return Counter(line.split(maxsplit=2)[line.startswith("@")] for line in self.assembly)  # after any predicate

    def count(self, pattern: re.Pattern[str]) -> int:
        return sum(times for opcode, times in self.opcodes.items() if pattern.search(opcode))

    @functools.cached_property
    def busy(self) -> float | None:
        if self.architecture not in matrix_busy.CHIPS or not self.promises & NO_SPILLS or self.count(MATRIX) == 0:
            return None
        return matrix_busy.busy_share(self.assembly, [find_tool("llvm-mca"), f"-mcpu={self.architecture}"])

    @property
    def busy_bar(self) -> float:
        return matrix_busy.bar_of(self.name, self.architecture, self.clang_version)

    def faults(self) -> Iterator[str]:
        if not self.assembly or (self.count(TRAP) > 0 and self.count(EFFECT) == 0):
            yield "has no body"
        if self.promises & NO_SPILLS and self.spilled_bytes:
            yield f"keeps {self.spilled_bytes} bytes a thread in scratch memory"
        if self.promises & MATRIX_INSTRUCTIONS and self.count(MATRIX) == 0:
            yield "holds no matrix instruction"
        # ptxas only mentions this in passing, and it costs a third of the speed.
        wgmmas = [line for line in self.assembly if "GMMA" in line]
        if len(wgmmas) > 1 and all("gsb0" in line for line in wgmmas):
            yield "waits for each wgmma before it starts the next"
        if self.busy_bar and round(self.busy or 0, 2) < self.busy_bar:
            yield f"keeps its matrix unit busy for {self.busy or 0:.0%} of its main loop, under {self.busy_bar:.0%}"
        yield from barrier_faults(self.assembly, self.threads, self.wave_size)


def target_of(architecture: str) -> int:
    """As in chips.hpp: the record that names it, else for NVIDIA the latest that passes its features on."""
    named = [bit for bit, names in enumerate(RECORDS) if architecture in names]
    if not named and architecture.startswith("sm_"):
        capability = int(re.sub(r"\D", "", architecture))
        earlier = [f"sm_{number}" for number in range(capability + 1)]
        named = [bit for bit, names in enumerate(RECORDS) if names[0] in earlier]
    if not named:
        sys.exit(f"isa-report: {architecture} is not among the chips of src/platform/chips/chips.hpp")
    return 1 << named[-1]


def find_tool(name: str) -> str:
    candidates = [f"{name}-22", *(str(folder / name) for folder in TOOL_FOLDERS), name]
    tool = next(filter(None, map(shutil.which, candidates)), None)
    if tool is None:
        sys.exit(f"isa-report: {name} is not installed; `scripts/setup.sh isa` installs it")
    return tool


def run_tool(name: str, *arguments: str | Path, text: str | None = None) -> str:
    tool = find_tool(name)
    environment = {**os.environ, "PATH": f"{Path(tool).parent}:{os.environ['PATH']}"}  # cuobjdump runs nvdisasm
    done = subprocess.run([tool, *arguments], input=text, capture_output=True, text=True, check=False, env=environment)
    if done.returncode != 0:
        sys.exit(f"isa-report: {name} failed: {done.stderr.strip()}")
    return done.stdout


def compressed_code_objects(image: bytes) -> Iterator[tuple[str, bytes]]:
    """Of bundles that start with a magic word, a version, a method and their own size."""
    for header in re.finditer(rb"CCOB([\x02\x03])\x00[\x00\x01]\x00", image):
        (size,) = struct.unpack_from("<I" if header[1] == b"\x02" else "<Q", image, header.end())
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bundle").write_bytes(image[header.start() :][:size])
            source = ["--type=o", f"--input={folder}/bundle"]
            listed = run_tool("clang-offload-bundler", "--list", *source)
            targets = dict(re.findall(r"^(\S*(gfx\w+)\S*)$", listed, re.MULTILINE))
            outputs = [f"--output={folder}/{architecture}" for architecture in targets.values()]
            run_tool("clang-offload-bundler", "--unbundle", *source, f"--targets={','.join(targets)}", *outputs)
            for architecture in targets.values():
                yield architecture, Path(folder, architecture).read_bytes()


def amd_code_objects(image: bytes) -> Iterator[tuple[str, bytes]]:
    """Each source file leaves a clang offload bundle: a table of (offset, size, target name)."""
    yield from compressed_code_objects(image)
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", image):
        (count,) = struct.unpack_from("<Q", image, bundle.end())
        position = bundle.end() + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<QQQ", image, position)
            architecture = re.search(rb"gfx\w+", image[position + 24 : position + 24 + length])
            position += 24 + length
            if architecture:
                yield architecture[0].decode(), image[bundle.start() + offset :][:size]


def amd_assembly(body: str) -> list[str]:
    """A kernel's instructions, with the target of each branch given as an index among them."""
    halves = (line.partition("// ") for line in body.splitlines())
    lines = [(text.strip(), note.partition(":")[0]) for text, _, note in halves if note and "s_code_end" not in text]
    indices = {int(address, 16): index for index, (_, address) in enumerate(lines)}
    assembly = []
    for text, address in lines:
        if text.startswith(("s_branch", "s_cbranch")):
            opcode, distance = text.split()
            words = (int(distance) + 2**15) % 2**16 - 2**15  # signed, from the next instruction
            text = f"{opcode} {indices[int(address, 16) + 4 + 4 * words]}"
        assembly.append(text)
    return assembly


def used_frame_bytes(frame_bytes: int, assembly: list[str]) -> int:
    """LLVM keeps the slot of scalar arguments that it has chosen to load again instead, and nothing touches that."""
    return frame_bytes if any(map(FRAME_ACCESS.search, assembly)) else 0


def clang_version(code: bytes) -> int:
    """A code object also names the clang that built ROCm's device libraries, which may be older."""
    return max(map(int, re.findall(rb"clang version (\d+)", code)), default=0)


def amd_kernels(image: bytes) -> Iterator[Kernel]:
    for architecture, code in amd_code_objects(image):
        with tempfile.NamedTemporaryFile() as file:
            file.write(code)
            file.flush()
            notes = run_tool("llvm-readelf", "--notes", file.name)
            listing = run_tool("llvm-objdump", "-d", f"--mcpu={architecture}", file.name)
        clang = clang_version(code)
        blocks = (block.partition(">:\n") for block in listing.split("\n\n"))
        bodies = {heading.partition("<")[2]: body for heading, _, body in blocks}
        for record in re.split(r"^  - (?=\.)", notes, flags=re.MULTILINE)[1:]:
            values = dict(re.findall(r"^ {0,4}\.(\w+): +(\S+)$", record, re.MULTILINE))
            assembly = amd_assembly(bodies.get(values["name"], ""))
            yield Kernel(
                values["name"],
                architecture,
                int(values["vgpr_count"]),
                used_frame_bytes(int(values["private_segment_fixed_size"]), assembly),
                assembly,
                int(values["max_flat_workgroup_size"]),
                int(values["wavefront_size"]),
                clang,
            )


def nvidia_kernels(path: Path) -> Iterator[Kernel]:
    listing = run_tool("cuobjdump", "--dump-resource-usage", "--dump-sass", path)
    for section in listing.split("Fatbin elf code:")[1:]:
        architecture = re.findall(r"arch = (\w+)", section)[0]
        bodies = dict(body.split("\n", 1) for body in section.split("Function : ")[1:])
        for symbol, registers, stack in re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", section):
            assembly = re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*?) ?;", bodies.get(symbol, ""))
            yield Kernel(symbol, architecture, int(registers), int(stack), assembly)


def short_name(demangled: str) -> str:
    return re.sub(r"cw::| (?=>)|\(cw::\w+\)", "", demangled)


def read_kernels(path: Path) -> list[Kernel]:
    """Our kernels, each in the targets for which it should have a body."""
    image = path.read_bytes()
    if b".hip_fatbin" in image:
        kernels = list(amd_kernels(image))
    else:
        kernels = list(nvidia_kernels(path)) if b".nv_fatbin" in image else []
    names = run_tool("c++filt", "--no-recurse-limit", text="\n".join(kernel.symbol for kernel in kernels))
    for kernel, name in zip(kernels, names.splitlines(), strict=True):
        if entry := ENTRY.match(name):
            kernel.targets, kernel.promises, kernel.shared_bytes = map(int, entry.groups()[:3])
            kernel.name = short_name(entry[4])
        elif "platform5entry" in kernel.symbol:
            sys.exit(f"isa-report: cannot read the entry point {name}")
    return [kernel for kernel in kernels if kernel.targets & target_of(kernel.architecture)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="such as build/rocm/lib/libcrosswave.so")
    parser.add_argument("--only", default="", metavar="REGEX", help="kernels whose 'target name' matches")
    parser.add_argument("--assembly", action="store_true", help="print their instructions too")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    gc.set_threshold(2_000_000)  # or most of the time goes in searching millions of instructions for cycles

    for path in arguments.files:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    kernels = [kernel for path in arguments.files for kernel in read_kernels(path)]
    kernels = [kernel for kernel in kernels if re.search(arguments.only, f"{kernel.architecture} {kernel.name}")]
    if not kernels:
        sys.exit("isa-report: found no kernel; it reads cuda and rocm builds")

    print("target   registers  shared spilled matrix wide-loads instructions busy  kernel")
    for kernel in sorted(kernels, key=lambda kernel: (kernel.name, kernel.architecture)):
        busy = kernel.busy if kernel.busy_bar or not arguments.check else None
        print(
            f"{kernel.architecture:8} {kernel.registers:9} {kernel.shared_bytes:7} {kernel.spilled_bytes:7} "
            f"{kernel.count(MATRIX):6} {kernel.count(WIDE_LOAD):10} {len(kernel.assembly):12} "
            f"{'-' if busy is None else f'{busy:.0%}':>4}  {kernel.name}"
        )
        if arguments.assembly:
            print("\n".join(f"{index:8}  {line}" for index, line in enumerate(kernel.assembly)))
    if not arguments.check:
        return 0
    faults = [f"{kernel.architecture} {kernel.name} {fault}" for kernel in kernels for fault in kernel.faults()]
    print("\n".join([*faults, f"isa-report: {len(kernels)} kernels, {len(faults)} faults"]), file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
