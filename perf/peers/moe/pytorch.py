"""The baseline `pytorch` for a layer of experts: sorting, and torch._grouped_mm."""

from pathlib import Path

from surveyed.running import time_side
from surveyed.shapes import expert_case


def microseconds(arguments: list[str], library: Path | None) -> float:
    return time_side(expert_case(arguments), ours=False)


warm_up = microseconds
