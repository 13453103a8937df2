"""usage: list_fields.py OUT. Lists the fields of every operation's argument struct, for raw_call.cpp to include."""

import re
import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))

import c_api  # noqa: E402

KINDS = {"cw_tensor": "tensor", "int32_t": "int32", "int64_t": "int64", "float": "float32", "double": "float64"}


def leaves(api: c_api.Api, struct: str, prefix: str = "") -> list[tuple[str, str]]:
    """Paths and kinds, through nested structs and arrays. Pointers and unsigned numbers have no bad values to try."""
    found = []
    for name, text in api.structs[struct].items():
        element, *length = re.split(r"[\[\]]", text)
        for path in [f"{prefix}{name}[{index}]" for index in range(int(length[0]))] if length else [prefix + name]:
            if element in KINDS:
                found.append((path, KINDS[element]))
            elif element in api.structs:
                found += leaves(api, element, path + ".")
            elif api.aliases.get(element) == "int32_t":
                found.append((path, "enumeration"))
            elif not api.aliases.get(element, element).endswith("*") and element not in ("size_t", "uint64_t"):
                sys.exit(f"list_fields.py: {struct}.{name} is a {element}, which the hardening tests do not know")
    return found


def main() -> None:
    api = c_api.read()
    lines = []
    for name in api.operations():
        fields = "".join(f"\n    FIELD({name}, {path}, {kind})" for path, kind in leaves(api, f"cw_{name}_args"))
        lines.append(f"OPERATION({name},{fields})\n")
    Path(sys.argv[1]).write_text("".join(lines))


main()
