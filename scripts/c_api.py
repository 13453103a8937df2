"""The declarations of the public C headers. One of a form that this does not know is an error, never skipped."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include/crosswave"
COMPILER = [os.environ.get("CC", "cc"), "-std=c99"]
NAME = r"[A-Za-z_]\w*"


class ApiError(Exception):
    pass


@dataclass
class Api:
    constants: list[str] = field(default_factory=list)  # enumerators, and macros that are numbers
    aliases: dict[str, str] = field(default_factory=dict)
    structs: dict[str, dict[str, str]] = field(default_factory=dict)  # the type of each field, in order
    functions: dict[str, str] = field(default_factory=dict)  # those that the library exports, with their types
    inline_functions: dict[str, str] = field(default_factory=dict)


def output_of(command: list[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ApiError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


def _own_lines(folder: Path) -> list[str]:
    """The preprocessed lines that come from the folder, with the definitions of macros kept."""
    lines, inside, unseen = [], False, set(folder.glob("*.h"))
    for line in output_of([*COMPILER, "-E", "-dD", folder / "crosswave.h"]).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            inside = Path(marker[1]).parent == folder
            unseen.discard(Path(marker[1]))
        elif inside:
            lines.append(line)
    if unseen:
        raise ApiError(f"crosswave.h does not include {min(unseen).name}")
    return lines


def _name_and_type(declaration: str) -> tuple[str, str]:
    parts = re.fullmatch(rf"([\w *]+?[ *])({NAME})((?:\[\w+\])*)", declaration.strip())
    if not parts:
        raise ApiError(f"cannot read the declaration '{declaration.strip()}'")
    return parts[2], parts[1].strip() + parts[3]


def _function(head: str, parameters: str) -> tuple[str, str]:
    name, result = _name_and_type(head)
    types = [_name_and_type(each)[1] for each in parameters.split(",") if each != "void"]
    return name, f"{result}({', '.join(types)})"


def _take_declaration(text: str, api: Api) -> int:
    """Adds the first declaration of the text, and returns its length."""
    if found := re.match(rf"typedef struct {NAME} \{{([^{{}}]*)\}} ({NAME});", text):
        api.structs[found[2]] = dict(_name_and_type(each) for each in found[1].split(";")[:-1])
    elif found := re.match(r"enum \{([^{}]*)\};", text):
        api.constants += [each.split("=")[0].strip() for each in found[1].split(",") if each.strip()]
    elif found := re.match(r"typedef ([^;{}]*);", text):
        api.aliases.update([_name_and_type(found[1])])
    elif found := re.match(r'__attribute__\(\(visibility\("default"\)\)\) ([^(]*)\(([^()]*)\);', text):
        api.functions.update([_function(found[1], found[2])])
    elif found := re.match(r"static inline ([^(]*)\(([^()]*)\) \{(?:[^{}]|\{[^{}]*\})*\}", text):
        api.inline_functions.update([_function(found[1], found[2])])
    else:
        raise ApiError(f"cannot read the declaration that begins '{text[:80]}'")
    return found.end()


def read(folder: Path = HEADERS) -> Api:
    api, code = Api(), []
    for line in _own_lines(folder.resolve()):
        if macro := re.match(r"#define (CW_(?!API |VERSION_)\w+) +\S", line):
            api.constants.append(macro[1])
        elif not line.startswith("#"):
            code += line.split()
    text = " ".join(code)
    while text:
        text = text[_take_declaration(text, api) :].lstrip()
    return api
