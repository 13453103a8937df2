"""usage: generate_tables.py INCLUDE_FOLDER OUTPUT.cpp

Reads the C API's headers and writes the tables of native/tables.hpp, so that an operation needs no binding code.
The compiler works out every offset and value: this script only finds the names.
"""

import os.path
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

KINDS = {
    "cw_tensor": "tensor",
    "const char*": "text",
    "int32_t": "int32",
    "int64_t": "int64",
    "uint32_t": "uint32",
    "uint64_t": "uint64",
    "size_t": "uint64",
    "float": "float32",
    "double": "float64",
}
SUPPLIED = {"cw_handle": "handle", "cw_stream": "stream"}  # parameters that the caller does not name
BOUND_BY_HAND = {"core.h", "runtime.h"}


@dataclass
class Declaration:
    type: str
    name: str
    count: str = "1"


@dataclass
class Api:
    structs: dict[str, list[Declaration]] = field(default_factory=dict)
    enumerations: dict[str, list[str]] = field(default_factory=dict)
    resources: set[str] = field(default_factory=set)
    operations: list[str] = field(default_factory=list)
    functions: dict[str, list[Declaration]] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)


def declarations(text: str, separator: str) -> list[Declaration]:
    found = []
    for part in filter(str.strip, text.split(separator)):
        match = re.fullmatch(r"([\w ]+?\**) ?\b(\w+)(?:\[(\w+)\])?", " ".join(part.split()))
        if not match:
            sys.exit(f"generate_tables.py cannot read the declaration '{part.strip()}'")
        found.append(Declaration(match[1], match[2], match[3] or "1"))
    return found


def read_header(path: Path, api: Api) -> None:
    text = re.sub(r"/\*.*?\*/", "", path.read_text(encoding="utf-8"), flags=re.S)
    api.constants += re.findall(r"^#define (CW_\w+) +\(?-?\d", text, flags=re.M)
    for name, body in re.findall(r"(?:typedef int32_t (\w+);\s*)?enum \{(.*?)\}", text, flags=re.S):
        constants = [item.split()[0] for item in body.split(",") if item.strip()]
        api.constants += constants
        if name:
            api.enumerations[name] = constants
    if path.name in BOUND_BY_HAND:
        return
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, flags=re.S):
        api.structs[name] = declarations(body, ";")
    api.resources.update(re.findall(r"typedef struct \w+\* (\w+);", text))
    api.operations += re.findall(r"^CW_BIND_OPERATION\((\w+)\)", text, flags=re.M)
    for name, parameters in re.findall(r"CW_API\s+cw_status\s+cw_(\w+)\((.*?)\);", text, flags=re.S):
        api.functions[name] = declarations(parameters, ",")


def choices_table(name: str, constants: list[str]) -> str:
    """CW_ACTIVATION_SILU is "silu": what follows the words that all the constants share."""
    shared = os.path.commonprefix(constants).rfind("_") + 1
    rows = "".join(f'    {{"{constant[shared:].lower()}", {constant}}},\n' for constant in constants)
    return f"[[maybe_unused]] constexpr Choice {name}_choices[] = {{\n{rows}}};\n"


def field_row(api: Api, owner: str, member: Declaration, path: str = "") -> str:
    if member.type in KINDS:
        kind, detail = KINDS[member.type], ""
    elif member.type in api.enumerations:
        kind, detail = "choice", f", .choices = {member.type}_choices"
    elif member.type in api.structs:
        kind, detail = "record", f", .members = &{member.type}_fields"
    elif member.type in api.resources:
        kind, detail = "resource", f', .resource = "{member.type}"'
    else:
        sys.exit(f"generate_tables.py does not know the type '{member.type}' of {owner}.{member.name}")
    place = f".offset = offsetof({owner}, {path}{member.name}), .count = {member.count}"
    return f'    {{.name = "{member.name}", .kind = Kind::{kind}, {place}{detail}}},\n'


def struct_rows(api: Api, name: str, owner: str, path: str = "") -> list[str]:
    return [field_row(api, owner, member, path) for member in api.structs[name] if member.name != "struct_size"]


def fields_table(name: str, rows: list[str]) -> str:
    if not rows:
        return f"constexpr Fields {name}_fields;\n"
    return (
        f"constexpr Field {name}_rows[] = {{\n{''.join(rows)}}};\n"
        f"[[maybe_unused]] constexpr Fields {name}_fields = {name}_rows;\n"
    )


def operation_row(name: str) -> str:
    return f'    operation<cw_{name}_args, cw_{name}_args_init>("{name}", cw_{name}_args_fields),\n'


def plain_function(api: Api, name: str) -> tuple[str, str]:
    """Gathers the parameters in a struct: those passed by value or as const are its fields, the rest its results."""
    owner = f"{name}_parameters"
    members, setup, arguments = "", "", []
    inputs: list[str] = []
    results: list[str] = []
    for parameter in api.functions[name]:
        if parameter.type in SUPPLIED:
            arguments.append(SUPPLIED[parameter.type])
            continue
        by_address = parameter.type.endswith("*") and parameter.type not in KINDS
        value_type = parameter.type.removeprefix("const ").removesuffix("*") if by_address else parameter.type
        member = Declaration(value_type, parameter.name)
        members += f"    {member.type} {member.name};\n"
        arguments.append("&" * by_address + member.name)
        if member.type.endswith("_args"):
            setup += f"{member.type}_init(&{member.name});"
            inputs += struct_rows(api, member.type, owner, f"{member.name}.")
        else:
            is_result = by_address and not parameter.type.startswith("const ")
            (results if is_result else inputs).append(field_row(api, owner, member))
    definition = (
        f"struct {owner} {{\n{members}    void set_defaults() {{ {setup} }}\n"
        "    cw_status invoke(void* symbol, [[maybe_unused]] cw_handle handle, [[maybe_unused]] cw_stream stream) {\n"
        f"        return reinterpret_cast<decltype(&cw_{name})>(symbol)({', '.join(arguments)});\n    }}\n}};\n"
        + fields_table(f"{name}_input", inputs)
        + fields_table(f"{name}_result", results)
    )
    place = "device" if "handle" in arguments else "host"
    row = f'    plain_function<{owner}>("{name}", Place::{place}, {name}_input_fields, {name}_result_fields),\n'
    return definition, row


def tables(api: Api) -> str:
    of_operations = {name + suffix for name in api.operations for suffix in ("", "_workspace_size", "_explain")}
    destructors = {name.removeprefix("cw_") + "_destroy" for name in api.resources}
    plain = [plain_function(api, name) for name in api.functions if name not in of_operations | destructors]
    nested_first = sorted(api.structs, key=lambda name: name.endswith("_args"))
    return "".join(
        [
            '// Written by generate_tables.py.\n#include "crosswave/crosswave.h"\n#include "tables.hpp"\n\n',
            "namespace cw::python {\nnamespace {\n\n",
            *(choices_table(name, constants) for name, constants in api.enumerations.items()),
            *(fields_table(name, struct_rows(api, name, name)) for name in nested_first),
            *(definition for definition, _ in plain),
            "constexpr Function function_rows[] = {\n",
            *map(operation_row, api.operations),
            *(row for _, row in plain),
            "};\nconstexpr Constant constant_rows[] = {\n",
            *(f'    {{"{name}", {name}}},\n' for name in api.constants),
            "};\n\n} // namespace\n\n",
            "std::span<const Function> functions() { return function_rows; }\n",
            "std::span<const Constant> constants() { return constant_rows; }\n\n} // namespace cw::python\n",
        ]
    )


def main() -> None:
    api = Api()
    for header in sorted(Path(sys.argv[1]).glob("*.h")):
        read_header(header, api)
    Path(sys.argv[2]).write_text(tables(api), encoding="utf-8")


if __name__ == "__main__":
    main()
