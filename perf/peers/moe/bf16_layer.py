"""The baseline `bf16-layer`: our own layer, on bf16 copies of the quantised experts."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from surveyed.running import time_side
from surveyed.serving import CodedLayer

import crosswave.torch as cw


def microseconds(arguments: list[str], library: Path | None) -> float:
    shape = replace(CodedLayer.of_case(arguments).shape(), theirs=partial(cw.moe_experts, fused_gate=True))
    return time_side(shape, ours=False)


warm_up = microseconds
