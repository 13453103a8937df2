"""How far rounding can move each element of a formula's result.

The formula is run several times with a little relative noise on the operands of every step. An element's spread, over
the noise, is the size of the terms that went into it: large where they cancel, and small where they are small.
"""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

NOISE = 2.0**-12  # far above f32's rounding, and small enough for the formula to be linear
SAMPLES = 8
WIDE_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)
# These only move or compare values, and some gradients look for an equal one.
EXACT = {"amax", "amin", "max", "min", "eq", "ne", "lt", "le", "gt", "ge", "clone", "cat", "stack", "_to_copy"}
EXACT |= {"_local_scalar_dense", "_unsafe_view", "select_backward", "slice_backward", "empty_like", "zeros_like"}


class Noise(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def shaken(self, x):
        if not isinstance(x, torch.Tensor) or x.dtype not in WIDE_TYPES or x.layout != torch.strided:
            return x
        factors = torch.empty(x.shape, dtype=torch.float32).normal_(1, NOISE, generator=self.generator)
        return x * factors.to(x.device)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and function.overloadpacket.__name__ not in EXACT:
            written = [each.alias_info is not None for each in function._schema.arguments]
            args = [x if keep else self.shaken(x) for x, keep in zip(args, written, strict=False)]
        return function(*args, **(kwargs or {}))


def with_sensitivity(formula):
    """The tensors that `formula()` returns, in any nest of tuples, lists and dicts, and the sensitivity of each."""

    def run():
        # The noise drops the padding that the memory-efficient attention needs in its mask's rows.
        with torch.random.fork_rng(devices=[]), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return [leaf.detach() for leaf in pytree.tree_leaves(formula()) if leaf is not None]

    values = run()
    with Noise():
        samples = [run() for _ in range(SAMPLES)]
    spreads = [
        (torch.stack(moved) - value).abs().double().square().mean(0).sqrt().nan_to_num(0) / NOISE
        for value, *moved in zip(values, *samples, strict=True)
    ]
    return values, spreads
