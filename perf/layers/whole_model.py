"""A whole model of Transformers under `patch_transformers`, as a case of scripts/sweep.py."""

import functools
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from surveyed.whole_models import Case, Side

import crosswave.torch as cw

MOST_DIFFERENCE = 0.05  # relative, between the two paths' bf16 results; unrelated ones differ by 1.4


@functools.cache
def _side(*arguments: str) -> Side:
    cw.patch_transformers()
    return Side(Case.of(list(arguments)), "crosswave")


def agrees(case: Case) -> bool:
    """With Transformers' PyTorch path, on two layers and rows that are short enough for it."""
    case = replace(case, length=min(case.length, 320))
    expected = case.prepare(case.build("sdpa", short=True, chunk_size=32))().float()
    with cw.patch_transformers():
        ours = case.prepare(case.build("crosswave", short=True))().float()
    return bool((ours - expected).norm() <= MOST_DIFFERENCE * expected.norm())


def microseconds(arguments: list[str], library: Path | None) -> dict[str, Any]:
    return _side(*arguments).measure()


def warm_up(arguments: list[str], library: Path | None) -> dict[str, Any]:
    sys.modules.update(dict.fromkeys(("mamba_ssm", "fla"), cast(Any, None)))  # the reference is not the peer
    verified = agrees(Case.of(arguments))
    _side(*arguments)
    return {"instance": "patch_transformers", "verified": verified, "workspace_bytes": 0}
