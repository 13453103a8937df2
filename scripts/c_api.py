"""The declarations of the public C headers, read with pycparser. One of a form that this does not know is an error,
never skipped. The Python binding, the ABI check and the hardening tests are all made from what it returns."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "build/tools/site"))  # where scripts/setup.sh puts pycparser

from pycparser import c_ast, c_generator, c_parser  # noqa: E402

HEADERS = ROOT / "include/crosswave"
COMPILER = [os.environ.get("CC", "cc"), "-std=c99"]
# The system's headers are full of compiler extensions, so these stand in for them.
STANDARD_TYPES = ["size_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64))]

Types = dict[str, str]  # by name and in order, such as "const char*" or "int64_t[2]"


class ApiError(Exception):
    pass


@dataclass
class Function:
    result: str
    parameters: Types

    def __str__(self) -> str:
        return f"{self.result}({', '.join(self.parameters.values())})"


@dataclass
class Api:
    constants: list[str] = field(default_factory=list)  # enumerators, and macros that are numbers
    enumerations: dict[str, list[str]] = field(default_factory=dict)  # by the alias that stands before each
    aliases: Types = field(default_factory=dict)
    structs: dict[str, Types] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)  # those that the library exports
    inline_functions: dict[str, Function] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # the file of each type and function

    def operations(self) -> list[str]:
        return [found[1] for name in self.functions if (found := re.fullmatch(r"cw_(\w+)_explain", name))]


def output_of(command: list[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ApiError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


def _own_lines(folder: Path) -> list[str]:
    """The preprocessed lines that come from the folder, with their markers and the definitions of macros."""
    lines, inside, unseen = [], False, set(folder.glob("*.h"))
    for line in output_of([*COMPILER, "-E", "-dD", "-D__attribute__(x)=", folder / "crosswave.h"]).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            inside = Path(marker[1]).parent == folder
            unseen.discard(Path(marker[1]))
        if inside:
            lines.append(line)
    if unseen:
        raise ApiError(f"crosswave.h does not include {min(unseen).name}")
    return lines


def _unreadable(node: c_ast.Node) -> ApiError:
    return ApiError(f"cannot read the declaration at {node.coord}")


def _type(node: c_ast.Node) -> str:
    match node:
        case c_ast.PtrDecl():
            return _type(node.type) + "*"
        case c_ast.ArrayDecl():
            return f"{_type(node.type)}[{c_generator.CGenerator().visit(node.dim)}]"
        case c_ast.TypeDecl(type=c_ast.IdentifierType()):
            return " ".join([*node.quals, *node.type.names])
        case c_ast.TypeDecl(type=c_ast.Struct(decls=None)):
            return " ".join([*node.quals, "struct", node.type.name])
    raise _unreadable(node)


def _types(declarations: list[c_ast.Node]) -> Types:
    for each in declarations:
        if not isinstance(each, c_ast.Decl) or each.name is None or each.bitsize is not None:
            raise _unreadable(each)
    return {each.name: _type(each.type) for each in declarations}


def _function(node: c_ast.FuncDecl) -> Function:
    if node.args is None:
        raise _unreadable(node)
    takes_nothing = c_generator.CGenerator().visit(node.args) == "void"
    return Function(_type(node.type), {} if takes_nothing else _types(node.args.params))


def _add(node: c_ast.Node, previous: c_ast.Node, api: Api) -> None:
    match node:
        case c_ast.Typedef(type=c_ast.TypeDecl(type=c_ast.Struct(decls=list() as fields))):
            api.structs[node.name] = _types(fields)
        case c_ast.Typedef():
            api.aliases[node.name] = _type(node.type)
        case c_ast.Decl(type=c_ast.Enum()):
            names = [each.name for each in node.type.values.enumerators]
            api.constants += names
            if isinstance(previous, c_ast.Typedef) and api.aliases.get(previous.name) == "int32_t":
                api.enumerations[previous.name] = names
            return
        case c_ast.Decl(type=c_ast.FuncDecl()):
            api.functions[node.name] = _function(node.type)
        case c_ast.FuncDef():
            node = node.decl
            api.inline_functions[node.name] = _function(node.type)
        case _:
            raise _unreadable(node)
    api.headers[node.name] = Path(node.coord.file).name


def read(folder: Path = HEADERS) -> Api:
    api, lines = Api(), _own_lines(folder.resolve())
    api.constants += re.findall(r"^#define (CW_(?!API |VERSION_)\w+) +\S", "\n".join(lines), re.MULTILINE)
    code = [f"typedef int {name};" for name in STANDARD_TYPES]
    code += ["" if line.startswith(("#define", "#undef")) else line for line in lines]
    try:
        nodes = c_parser.CParser().parse("\n".join(code)).ext
    except c_parser.ParseError as error:
        raise ApiError(f"cannot read {error}") from None
    for index in range(len(STANDARD_TYPES), len(nodes)):
        _add(nodes[index], nodes[index - 1], api)
    return api
