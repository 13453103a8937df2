"""What the vision models add to mamba_ssm: Vim's two mixers, and VMamba's extension modules."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import UnsupportedError
from .. import selective_scan_cuda
from ..mamba import scan_operands
from ..ssm import selective_scan_fn


def mamba_inner_fn_no_out_proj(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
) -> Tensor:
    """`mamba_inner_fn` up to the scan's result, [batch, channels, length]."""
    weights = (conv1d_weight, conv1d_bias, x_proj_weight, delta_proj_weight)
    u, delta, b, c, z = scan_operands(xz, *weights, A, B, C, B_proj_bias, C_proj_bias)
    out: Tensor = selective_scan_fn(u, delta, A, b, c, D, z, delta_bias, delta_softplus)
    return out


def bimamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    A_b: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
) -> Tensor:
    """`mamba_inner_fn` with the sum of two scans: one with A, and one from the last token back with A_b."""
    if A.is_complex() or A_b.is_complex():
        raise UnsupportedError("A or A_b is complex: the scan in both directions needs real ones")
    weights = (conv1d_weight, conv1d_bias, x_proj_weight, delta_proj_weight)
    operands = scan_operands(xz, *weights, A, B, C, B_proj_bias, C_proj_bias)

    def scan(a: Tensor, u: Tensor, delta: Tensor, b: Tensor, c: Tensor, z: Tensor) -> Any:
        return selective_scan_fn(u, delta, a, b, c, D, z, delta_bias, delta_softplus)

    backwards = scan(A_b, *(operand.flip(-1) if operand.dim() > 2 else operand for operand in operands))
    return torch.nn.functional.linear((scan(A, *operands) + backwards.flip(-1)).mT, out_proj_weight, out_proj_bias)


def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
    nrows: int,
    out_float: bool = False,
) -> list[Tensor]:
    """`selective_scan_cuda.fwd` with no gate. `nrows` only tunes VMamba's kernel; `out_float` makes y f32."""
    if out_float:
        u, delta, B, C = u.float(), delta.float(), B.float(), C.float()
    return selective_scan_cuda.fwd(u, delta, A, B, C, D, None, delta_bias, delta_softplus)


def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    delta_softplus: bool,
    nrows: int,
) -> list[Tensor | None]:
    """[du, ddelta, dA, dB, dC, dD, ddelta_bias], each in its input's type. `dout` may be f32 where u is not."""
    inputs = (u, delta, A, B, C, D, delta_bias)
    if dout.dtype == torch.float32:
        u, delta, B, C = u.float(), delta.float(), B.float(), C.float()
    gradients = selective_scan_cuda.bwd(
        u, delta, A, B, C, D, None, delta_bias, dout, x, None, None, delta_softplus, False
    )
    pairs = zip(gradients, inputs, strict=True)
    return [None if gradient is None or given is None else gradient.to(given.dtype) for gradient, given in pairs]
