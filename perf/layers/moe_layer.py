"""A whole layer of experts through crosswave.torch, as a case of scripts/sweep.py."""

from pathlib import Path
from typing import Any

from surveyed.running import agrees, on_device, time_side
from surveyed.shapes import expert_case


def microseconds(arguments: list[str], library: Path | None) -> float:
    return time_side(expert_case(arguments), ours=True)


def warm_up(arguments: list[str], library: Path | None) -> dict[str, Any]:
    with on_device():
        shape = expert_case(arguments)
        operands = shape.operands()
        x, _, ids, gate_up, down = operands
        passes = 2 if shape.backward else 1
        return {
            "instance": "moe_experts",
            "verified": agrees(shape, operands),
            "workspace_bytes": 0,  # PyTorch's allocator serves each call
            "bytes": passes * (2 * x.nbytes + gate_up.nbytes + down.nbytes),
            "flops": passes * 2 * ids.numel() * (gate_up[0].numel() + down[0].numel()),
        }
