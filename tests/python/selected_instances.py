"""Prints the instance that each call of the survey's shapes would select on the emulated chip, at their real sizes."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

import crosswave
from crosswave.torch import _operator

sys.path.insert(0, str(Path(__file__).parents[2] / "perf"))
from surveyed.running import work_of
from surveyed.shapes import FAMILIES


class NeverShapesOnly:
    shapes_only = property(lambda self: False, lambda self, value: None)


def explain(operation, fields):
    fields = {name: None if name == "bad_count" else value for name, value in fields.items()}
    chosen = next(candidate for candidate in crosswave.explain(operation, **fields) if candidate.selected)
    print(f"{shape.words}\t{operation}\t{chosen.instance}")


def explain_on_rows(operation, fields):
    explain(
        operation, {name: x.flatten(0, -2) if torch.is_tensor(x) and x.dim() > 2 else x for name, x in fields.items()}
    )


_operator._thread = NeverShapesOnly()
_operator._native = SimpleNamespace(call=explain, call_on_rows=explain_on_rows)
draw = random.Random(2)
families = [family for family in FAMILIES if family.__name__ in sys.argv[1:]]
with torch.device("meta"):
    for family in draw.choices(families, [FAMILIES[family] for family in families], k=200):
        shape = family(draw, lambda size: size)
        work_of(shape, shape.ours, shape.operands())()
