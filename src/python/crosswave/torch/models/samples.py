"""For finding what one of Transformers' classes computes, by running its `forward` on a few numbers."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def numbers(*sizes: int, step: float) -> Tensor:
    """They leave the random generator alone."""
    return (torch.arange(1, math.prod(sizes) + 1, dtype=torch.float32, device="cpu") * step).sin().view(sizes) * 2


def bare(kind: Any, attributes: Mapping[str, Any]) -> Any:
    """A module that has these attributes alone, so that a `forward` which reads any other fails."""
    module = object.__new__(kind)
    torch.nn.Module.__init__(module)
    vars(module).update(attributes)
    return module
