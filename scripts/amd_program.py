"""An AMD kernel's machine code: where control can go, and what a register holds in each thread."""

import bisect
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Threads = tuple[int, ...]  # a value in each thread of a block

ENTRY = -1  # stands for whatever wrote a register before the kernel started
BARRIER = re.compile(r"s_barrier(_signal)?$")
WRITES_NO_REGISTER = re.compile(r"ds_write|_store|s_cmp|s_bitcmp|s_c?branch|s_wait|v_cmpx")
WRITES_TWO_REGISTERS = re.compile(r"_co_|_mad_[ui]64|div_scale|swap_b")
WRITES_EXEC = re.compile(r"saveexec|v_cmpx")

# The arithmetic that addresses are made of, by opcode without its s_ or v_.
OPERATIONS: dict[str, Callable[..., int]] = {
    "mov_b32|readfirstlane_b32|accvgpr_read_b32|accvgpr_write_b32": lambda a: a,
    "movk_i32": lambda a: (a & 0x7FFF) - (a & 0x8000),
    "and_b32": lambda a, b: a & b,
    "or_b32": lambda a, b: a | b,
    "xor_b32": lambda a, b: a ^ b,
    "or3_b32": lambda a, b, c: a | b | c,
    "xor3_b32": lambda a, b, c: a ^ b ^ c,
    "and_or_b32": lambda a, b, c: a & b | c,
    "xad_u32": lambda a, b, c: (a ^ b) + c,
    "add(_nc)?_[ui]32|add3_u32": lambda *terms: sum(terms),
    "sub(_nc)?_[ui]32": lambda a, b: a - b,
    "subrev(_nc)?_u32": lambda a, b: b - a,
    "mul_i32|mul_lo_u32": lambda a, b: a * b,
    "mul_u32_u24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "mad_u32_u24": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF) + c,
    "lshl_b32": lambda a, b: a << b % 32,
    "lshr_b32": lambda a, b: a >> b % 32,
    "lshlrev_b32": lambda a, b: b << a % 32,
    "lshrrev_b32": lambda a, b: b >> a % 32,
    "ashr_i32": lambda a, b: (a ^ 1 << 31) - (1 << 31) >> b % 32,
    "ashrrev_i32": lambda a, b: (b ^ 1 << 31) - (1 << 31) >> a % 32,
    "lshl_add_u32": lambda a, b, c: (a << b % 32) + c,
    "lshl_or_b32": lambda a, b, c: a << b % 32 | c,
    "add_lshl_u32": lambda a, b, c: a + b << c % 32,
    "bfe_u32": lambda a, b, c: a >> b % 32 & (1 << c % 32) - 1,
}


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[str, ...]  # and modifiers

    def destinations(self) -> Iterator[str]:
        count, implied = destinations_of(self.opcode)
        for operand in self.operands[:count] + implied:
            yield from registers_of(operand)


@functools.cache
def destinations_of(opcode: str) -> tuple[int, tuple[str, ...]]:
    """How many leading operands it writes, and what else. A barrier counts as writing exec: every lane is there."""
    count = 0 if WRITES_NO_REGISTER.search(opcode) else 2 if WRITES_TWO_REGISTERS.search(opcode) else 1
    return count, ("exec",) if WRITES_EXEC.search(opcode) or BARRIER.match(opcode) else ()


@functools.cache
def registers_of(operand: str) -> list[str]:
    if span := re.fullmatch(r"([asv])\[(\d+):(\d+)]", operand):
        return [f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1)]
    return [operand.removesuffix("_lo").removesuffix("_hi").partition(".")[0]]


@functools.lru_cache(maxsize=1 << 16)
def parse(line: str) -> tuple[Instruction, dict[str, Instruction]]:
    """A line's first instruction, and the one that writes each register: RDNA issues two from one line."""
    words = [half.replace(",", "").split() for half in line.split("::")]
    halves = [Instruction(opcode, tuple(operands)) for opcode, *operands in words]
    return halves[0], {register: half for half in halves for register in half.destinations()}


@functools.cache
def operation_of(opcode: str) -> Callable[..., int] | None:
    patterns = {rf"(s|v|v_dual)_({name})(_e32|_e64)?": operation for name, operation in OPERATIONS.items()}
    return next((operation for pattern, operation in patterns.items() if re.fullmatch(pattern, opcode)), None)


class Program:
    """Instructions are named by their index in `assembly`, and so are the targets of its branches."""

    def __init__(self, assembly: Sequence[str], threads: int, wave_size: int) -> None:
        self.threads, self.wave_size = threads, wave_size
        self.instructions, self.writes = zip(*map(parse, assembly), strict=True)
        self.barriers: set[int] = set()
        self.successors: list[list[int]] = [[] for _ in assembly]
        self.predecessors: list[list[int]] = [[ENTRY], *([] for _ in assembly[1:])]
        self._all_writers = defaultdict(list)
        for index, (opcode, operands) in enumerate(self.instructions):
            if opcode.startswith(("s_branch", "s_cbranch")):
                self.successors[index].append(int(operands[0]))
            elif opcode.startswith("s_barrier") and BARRIER.match(opcode):
                self.barriers.add(index)
            if opcode not in ("s_branch", "s_endpgm") and index + 1 < len(assembly):
                self.successors[index].append(index + 1)
            for successor in self.successors[index]:
                self.predecessors[successor].append(index)
            for register in self.writes[index]:
                self._all_writers[register].append(index)
        # Where control can come from elsewhere than the line above.
        self._joins = [0, *(index for index, before in enumerate(self.predecessors) if before != [index - 1])]
        self._writers_before = functools.cache(self._search_writers)
        self._fill_exec = functools.cache(self._trace_masks)
        self._result = functools.cache(self._evaluate)

    def reach(self, start: int, stops: set[int], backwards: bool = False) -> set[int]:
        """The instructions that can run after `start`, or before it, up to and with those that stop the search."""
        edges = self.predecessors if backwards else self.successors
        seen = {ENTRY}
        waiting = [start]
        while waiting:
            for index in edges[waiting.pop()]:
                if index not in seen:
                    seen.add(index)
                    if index not in stops:
                        waiting.append(index)
        return seen - {ENTRY}

    def _look_up(self, register: str, last: int) -> tuple[int | None, int]:
        """The register's last writer in the lines that lead straight to `last`, and the first of those lines."""
        join = self._joins[bisect.bisect(self._joins, last) - 1]
        writers = self._all_writers[register]
        earlier = bisect.bisect(writers, last)
        return writers[earlier - 1] if earlier and writers[earlier - 1] >= join else None, join

    def _search_writers(self, register: str, start: int) -> frozenset[int]:
        found, seen, waiting = set(), {start}, list(self.predecessors[start])
        while waiting:
            last = waiting.pop()
            writer, join = (ENTRY, 0) if last == ENTRY else self._look_up(register, last)
            if writer is not None:
                found.add(writer)
            elif join not in seen:
                seen.add(join)
                waiting += self.predecessors[join]
        return frozenset(found)

    def writers(self, register: str, reader: int) -> frozenset[int]:
        """What may have written the register last."""
        writer, join = (None, reader)
        if self.predecessors[reader] == [reader - 1] and reader != 0:
            writer, join = self._look_up(register, reader - 1)
        return self._writers_before(register, join) if writer is None else frozenset([writer])

    def has_every_lane(self, index: int) -> bool:
        return self._fill_exec(self.writers("exec", index))

    def _trace_masks(self, exec_writers: frozenset[int]) -> bool:
        """Whether each branch that masked some lanes off has ended, by `exec |= the mask that it saved`."""
        waiting, seen = [("exec", writer) for writer in exec_writers], set()
        while waiting:
            register, writer = step = waiting.pop()
            if step in seen or (register == "exec" and (writer == ENTRY or writer in self.barriers)):
                continue
            seen.add(step)
            opcode, operands = self.instructions[writer]
            if writer == ENTRY or (register == "exec" and not opcode.startswith("s_or_b")):
                return False
            source = registers_of(operands[-1])[0]
            if opcode.startswith("s_and_saveexec") or (opcode.startswith("s_mov_b") and source in ("exec", "0")):
                source = "exec"  # the start of an if, or of a loop
            elif "saveexec" not in opcode and not opcode.startswith(("s_xor_b", "s_or_b")):
                return False  # neither an else, nor a loop's next round, nor the end of one of them
            waiting += ((source, earlier) for earlier in self.writers(source, writer))
        return True

    def value(self, operand: str, reader: int) -> Threads | None:
        """What an instruction reads, if that follows from constants and the thread's index alone."""
        if re.fullmatch(r"-?\d+|0x[\da-f]+", operand):
            return (int(operand, 0) % 2**32,) * self.threads
        writers = self.writers(operand, reader) if re.fullmatch(r"[asv]\d+", operand) else ()
        return self._result(operand, *writers) if len(writers) == 1 else None

    def _evaluate(self, register: str, writer: int) -> Threads | None:
        if writer == ENTRY:
            return tuple(range(self.threads)) if register == "v0" else None
        opcode, (_, *sources) = self.writes[writer][register]
        operation = operation_of(opcode)
        if not operation or (opcode.startswith("v_") and not self.has_every_lane(writer)):
            return None
        values = [value for source in sources if (value := self.value(source, writer))]
        if len(values) != len(sources):
            return None
        if "readfirstlane" in opcode:
            values = [tuple(values[0][thread - thread % self.wave_size] for thread in range(self.threads))]
        return tuple(result % 2**32 for result in map(operation, *values))
