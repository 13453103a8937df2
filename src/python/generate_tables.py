"""usage: generate_tables.py OUTPUT.cpp

Reads the C API's headers and writes the tables of native/tables.hpp, so that an operation needs no binding code.
The compiler works out every offset and value: this script only finds the names.
"""

import os.path
import re
import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))

from c_api import Api, read  # noqa: E402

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


def is_resource(api: Api, type: str) -> bool:
    """An opaque pointer that a function of the library makes."""
    return api.aliases.get(type, "").startswith("struct ") and api.headers[type] not in BOUND_BY_HAND


def choices_table(name: str, constants: list[str]) -> str:
    """CW_ACTIVATION_SILU is "silu": what follows the words that all the constants share."""
    shared = os.path.commonprefix(constants).rfind("_") + 1
    rows = "".join(f'    {{"{constant[shared:].lower()}", {constant}}},\n' for constant in constants)
    return f"[[maybe_unused]] constexpr Choice {name}_choices[] = {{\n{rows}}};\n"


def field_row(api: Api, owner: str, name: str, type: str, path: str = "") -> str:
    element, count, *_ = *re.split(r"[\[\]]", type), "1"
    if element in KINDS:
        kind, detail = KINDS[element], ""
    elif element in api.enumerations:
        kind, detail = "choice", f", .choices = {element}_choices"
    elif element in api.structs:
        kind, detail = "record", f", .members = &{element}_fields"
    elif is_resource(api, element):
        kind, detail = "resource", f', .resource = "{element}"'
    else:
        sys.exit(f"generate_tables.py does not know the type '{element}' of {owner}.{name}")
    place = f".offset = offsetof({owner}, {path}{name}), .count = {count}"
    return f'    {{.name = "{name}", .kind = Kind::{kind}, {place}{detail}}},\n'


def struct_rows(api: Api, struct: str, owner: str, path: str = "") -> list[str]:
    fields = api.structs[struct].items()
    return [field_row(api, owner, name, type, path) for name, type in fields if name != "struct_size"]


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
    for parameter, type in api.functions[f"cw_{name}"].parameters.items():
        if type in SUPPLIED:
            arguments.append(SUPPLIED[type])
            continue
        by_address = type.endswith("*") and type not in KINDS
        value_type = type.removeprefix("const ").removesuffix("*") if by_address else type
        members += f"    {value_type} {parameter};\n"
        arguments.append("&" * by_address + parameter)
        if value_type.endswith("_args"):
            setup += f"{value_type}_init(&{parameter});"
            inputs += struct_rows(api, value_type, owner, f"{parameter}.")
        else:
            is_result = by_address and not type.startswith("const ")
            (results if is_result else inputs).append(field_row(api, owner, parameter, value_type))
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
    bound = {name for name, header in api.headers.items() if header not in BOUND_BY_HAND}
    bound -= {f"cw_{name}{suffix}" for name in api.operations() for suffix in ("", "_workspace_size", "_explain")}
    bound -= {f"{name}_destroy" for name in api.aliases if is_resource(api, name)}
    plain = [
        plain_function(api, name.removeprefix("cw_"))
        for name, function in api.functions.items()
        if name in bound and function.result == "cw_status"
    ]
    nested_first = sorted((name for name in api.structs if name in bound), key=lambda name: name.endswith("_args"))
    versions = [f"CW_VERSION_{part}" for part in ("MAJOR", "MINOR", "PATCH")]
    return "".join(
        [
            '// Written by generate_tables.py.\n#include "crosswave/crosswave.h"\n#include "tables.hpp"\n\n',
            "namespace cw::python {\nnamespace {\n\n",
            *(choices_table(name, constants) for name, constants in api.enumerations.items()),
            *(fields_table(name, struct_rows(api, name, name)) for name in nested_first),
            *(definition for definition, _ in plain),
            "constexpr Function function_rows[] = {\n",
            *map(operation_row, api.operations()),
            *(row for _, row in plain),
            "};\nconstexpr Constant constant_rows[] = {\n",
            *(f'    {{"{name}", {name}}},\n' for name in versions + api.constants),
            "};\n\n} // namespace\n\n",
            "std::span<const Function> functions() { return function_rows; }\n",
            "std::span<const Constant> constants() { return constant_rows; }\n\n} // namespace cw::python\n",
        ]
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(tables(read()), encoding="utf-8")
