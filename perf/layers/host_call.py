"""The host's time for an eager call of crosswave.torch, as a case of scripts/sweep.py."""

from pathlib import Path
from typing import Any

from surveyed.host_calls import call_of, host_microseconds

import crosswave


def microseconds(arguments: list[str], library: Path | None) -> dict[str, float]:
    ours, theirs = host_microseconds(call_of(arguments, ours=True), call_of(arguments, ours=False))
    return {"us": ours, "baseline_us": theirs}


def warm_up(arguments: list[str], library: Path | None) -> dict[str, Any]:
    ours, theirs = (call_of(arguments, ours)().float() for ours in (True, False))
    agrees = bool((ours - theirs).norm() < 0.01 * theirs.norm())
    return {"instance": crosswave.last_instance(), "verified": agrees, "workspace_bytes": 0}
