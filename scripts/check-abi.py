#!/usr/bin/env python3
"""Holds a built library and the headers against the list of all that has been released: exported functions, struct
layouts, defaults and constants. Exits with 1 if they differ, and with 2 if it cannot tell."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

sys.dont_write_bytecode = True

import c_api  # noqa: E402

LIST = Path(__file__).resolve().parents[1] / "tests/hardening/abi.tsv"
OWNED_BY_THE_LIBRARY = {"cw_device_info"}  # callers never allocate these, so they may grow with no struct_size

Entries = dict[tuple[str, str], str]  # a description for each kind and name

PROBE = r"""
#include <stdio.h>
#include "crosswave.h"
static void print_default(const void* field, size_t bytes) {
    const unsigned char* data = field;
    size_t byte = 0;
    while (byte < bytes && data[byte] == 0) ++byte;
    if (byte < bytes) for (printf(", default 0x"); bytes > 0; --bytes) printf("%02x", data[bytes - 1]);
}
#define CONSTANT(name) printf("constant\t" #name "\t%.21Lg\n", (long double)(name));
#define STRUCT(type) static type value; printf("struct\t" #type "\t%zu bytes\n", sizeof value);
#define FIELD(type, name, text, has_default) \
    printf("field\t" #type "." #name "\tat %zu, %zu bytes, " text, offsetof(type, name), sizeof value.name); \
    if (has_default) print_default(&value.name, sizeof value.name); \
    puts("");
"""


def parse(text: str) -> Entries:
    entries = {}
    for number, line in enumerate(text.splitlines(), 1):
        if line.count("\t") != 2:
            raise c_api.ApiError(f"line {number} of the list must be a kind, a name and a description, between tabs")
        kind, name, description = line.split("\t")
        entries[kind, name] = description
    return entries


def compiled_entries(api: c_api.Api, headers: Path) -> Entries:
    """Values and layouts, as the compiler has them."""
    lines = [f"CONSTANT({name})" for name in api.constants]
    for struct, fields in api.structs.items():
        lines += [f"{{ STRUCT({struct})", f"{struct}_init(&value);" if f"{struct}_init" in api.inline_functions else ""]
        lines += [f'FIELD({struct}, {name}, "{text}", {int(name != "struct_size")})' for name, text in fields.items()]
        lines.append("}")
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "probe.c"), Path(folder, "probe")
        source.write_text("\n".join([PROBE, "int main(void) {", *lines, "}"]))
        c_api.output_of([*c_api.COMPILER, "-I", headers, source, "-o", program])
        return parse(c_api.output_of([program]))


def describe(library: Path, headers: Path) -> tuple[Entries, list[str]]:
    """What there is now, and where the library and the headers disagree."""
    api = c_api.read(headers)
    symbols = [line.split() for line in c_api.output_of(["nm", "-D", "--defined-only", library]).splitlines()]
    versions = dict(name.partition("@")[::2] for _, kind, name in symbols if kind != "A")
    soname = re.search(r"SONAME.*\[(.*)\]", c_api.output_of(["readelf", "-d", library]))

    entries = {("library", "soname"): soname[1] if soname else "none"}
    entries |= {("typedef", name): text for name, text in api.aliases.items()}
    entries |= compiled_entries(api, headers)
    entries |= {("inline", name): str(text) for name, text in api.inline_functions.items()}
    entries |= {("function", name): f"{text} {versions.get(name, '')}".strip() for name, text in api.functions.items()}
    faults = [f"{name} is exported, but no header declares it" for name in versions if name not in api.functions]
    faults += [
        f"{name} is declared, but the library does not export it" for name in api.functions if name not in versions
    ]
    return entries, faults


def first_number(description: str) -> int:
    return int(re.findall(r"\d+", description)[0])


def breaks(released: Entries, current: Entries) -> list[str]:
    """The changes that a program built against the released headers could notice."""
    found = []
    for (kind, name), before in released.items():
        now = current.get((kind, name))
        may_grow = kind == "struct" and (name in OWNED_BY_THE_LIBRARY or ("field", f"{name}.struct_size") in released)
        if now is None:
            found.append(f"{kind} {name} is gone")
        elif now != before and not (may_grow and first_number(now) > first_number(before)):
            found.append(f"{kind} {name} was '{before}', and is now '{now}'")
    for (kind, name), now in current.items():
        old_size = released.get(("struct", name.partition(".")[0]))
        # An older caller's padding may hold anything.
        if kind == "field" and (kind, name) not in released and old_size and first_number(now) < first_number(old_size):
            found.append(f"the new field {name} is at {first_number(now)}, within the released struct's {old_size}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libcrosswave.so, built with every family")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--update", action="store_true", help="add what is new to the list, unless it breaks something")
    mode.add_argument("--afresh", action="store_true", help="replace the list: only for a new major version")
    parser.add_argument("--list", type=Path, default=LIST)
    parser.add_argument("--headers", type=Path, default=c_api.HEADERS)
    arguments = parser.parse_args()

    current, faults = describe(arguments.library, arguments.headers)
    released = {} if arguments.afresh else parse(arguments.list.read_text())
    faults += breaks(released, current)
    writes = arguments.update or arguments.afresh
    if not faults and not writes:
        new = [key for key, description in current.items() if released.get(key) != description]
        faults = [f"{kind} {name} is newer than the list: run this again with --update" for kind, name in new]
    for fault in faults:
        print(f"check-abi: {fault}", file=sys.stderr)
    if faults:
        return 1
    if writes:
        draft = arguments.list.with_suffix(".partial")
        draft.write_text("".join(f"{kind}\t{name}\t{description}\n" for (kind, name), description in current.items()))
        draft.replace(arguments.list)
    print(
        f"check-abi: {'wrote' if writes else 'the library matches'} the {len(current)} entries of {arguments.list.name}"
    )
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (c_api.ApiError, OSError) as error:
        print(f"check-abi: {error}", file=sys.stderr)
        sys.exit(2)
