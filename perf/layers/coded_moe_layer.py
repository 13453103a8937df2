"""A whole layer of quantised experts through crosswave.torch, as a case of scripts/sweep.py."""

from pathlib import Path
from typing import Any

import torch
from surveyed.running import agrees, on_device, time_side
from surveyed.serving import CodedLayer


def microseconds(arguments: list[str], library: Path | None) -> float:
    return time_side(CodedLayer.of_case(arguments).shape(), ours=True)


def warm_up(arguments: list[str], library: Path | None) -> dict[str, Any]:
    with on_device():
        torch.manual_seed(0)  # the routing that is timed
        layer = CodedLayer.of_case(arguments)
        operands = layer.operands()
        x, _, ids, gate_up, down = operands
        return {
            "instance": "moe_experts",
            "verified": agrees(layer.shape(), operands),
            "workspace_bytes": 0,  # PyTorch's allocator serves each call
            "bytes": layer.least_bytes(x, ids),
            "flops": 2 * ids.numel() * (gate_up[0].numel() + down[0].numel()),
        }
