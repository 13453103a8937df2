"""Finds LDS accesses that are on the wrong side of a barrier in AMD machine code, by what comes of that:

- an access is still in flight when its wave reaches a barrier; or
- one wave writes a byte that another reads or writes, with no barrier in between.

The first is checked for every access. The second needs addresses, and so covers the accesses that all lanes make at
addresses that follow from the thread's index.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from amd_program import Instruction, Program

ACCESS = re.compile(r"ds_(?!bpermute|permute|swizzle|nop)")
WRITE = re.compile(r"ds_(write|store)")
READ_OR_WRITE = re.compile(r"ds_(?:read|load|write|store)_?(2)?(?:addr)?_?(st64|stride64)?_[bui](\d+)")
LDS_BYTES = 160 * 1024  # the most on any chip

Footprint = list[int]  # for each wave, a bit for each byte


def meet(first: Footprint, second: Footprint) -> bool:
    """Whether a byte is one wave's in the first, and another's in the second."""
    earlier_first = earlier_second = 0
    for ours, theirs in zip(first, second, strict=True):
        if ours & earlier_second or theirs & earlier_first:
            return True
        earlier_first |= ours
        earlier_second |= theirs
    return False


def allowed_in_flight(instruction: Instruction) -> int | None:
    """How many of the latest LDS instructions may be unfinished after this one, if it waits for them."""
    if instruction.opcode.startswith("s_wait") and instruction.opcode.endswith("dscnt"):
        return int(instruction.operands[0], 0) % 64
    count = instruction.opcode == "s_waitcnt" and re.search(r"lgkmcnt\((\d+)\)", " ".join(instruction.operands))
    return int(count[1]) if count else None


def barriers_with_accesses_in_flight(program: Program) -> set[int]:
    # LDS instructions finish in order, so what matters is how many have started since the last access.
    waiting = [(index, 0) for index, (opcode, _) in enumerate(program.instructions) if ACCESS.match(opcode)]
    fewest_since: dict[int, int] = {}
    while waiting:
        previous, since = waiting.pop()
        for index in program.successors[previous]:
            if fewest_since.get(index, since + 1) <= since:
                continue
            fewest_since[index] = since
            instruction = program.instructions[index]
            allowed = allowed_in_flight(instruction)
            if allowed is None or allowed > since:
                waiting.append((index, since + instruction.opcode.startswith("ds_")))
    return program.barriers & fewest_since.keys()


@functools.lru_cache(maxsize=1024)
def bytes_at(addresses: tuple[int, ...], size: int) -> int:
    return functools.reduce(int.__or__, ((2**size - 1) << address for address in addresses if address < LDS_BYTES), 0)


def footprint_of(program: Program, index: int) -> Footprint | None:
    opcode, operands = program.instructions[index]
    form = READ_OR_WRITE.match(opcode)
    if not form or not program.has_every_lane(index):
        return None
    addresses = program.value(operands[0 if WRITE.match(opcode) else 1], index)
    if not addresses:
        return None
    size = int(form[3]) // 8
    given = defaultdict(int, {name: int(value) for name, value in re.findall(r"(offset\d?):(\d+)", " ".join(operands))})
    unit = size * (64 if form[2] else 1)
    one, other = (given["offset0"] * unit, given["offset1"] * unit) if form[1] else (given["offset"],) * 2
    lanes = program.wave_size
    waves = (bytes_at(addresses[first : first + lanes], size) for first in range(0, program.threads, lanes))
    return [wave << one | wave << other for wave in waves]


def races(program: Program) -> Iterator[tuple[int, int]]:
    """Pairs of accesses, in the order in which they run."""
    footprint = functools.cache(functools.partial(footprint_of, program))
    accesses = {index for index, (opcode, _) in enumerate(program.instructions) if opcode.startswith("ds_")}
    for write in sorted(accesses):
        written = footprint(write) if WRITE.match(program.instructions[write].opcode) else None
        if not written or meet(written, written):  # then a branch must be keeping some waves from it
            continue
        for backwards in False, True:
            for other in sorted(program.reach(write, program.barriers, backwards) & accesses):
                if not (touched := footprint(other)) or not meet(written, touched):
                    continue
                first, second = (other, write) if backwards else (write, other)
                between = program.reach(first, {first, second}) & program.reach(second, {first, second}, backwards=True)
                if not between & program.barriers:  # or the way round that barrier may be one that no input takes
                    yield first, second


def barrier_faults(assembly: Sequence[str], threads: int, wave_size: int) -> Iterator[str]:
    if not any(line.startswith("s_barrier") for line in assembly):
        return
    program = Program(assembly, threads, wave_size)
    for barrier in sorted(barriers_with_accesses_in_flight(program)):
        yield f"has an LDS access in flight at the barrier of instruction {barrier}"
    if race := next(races(program), None):
        first, second = (f"{index} ({assembly[index]})" for index in race)
        yield f"has waves that race for LDS: no barrier lies between instructions {first} and {second}"
