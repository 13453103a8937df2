"""The gated norms of mamba_ssm and flash-linear-attention as modules, and a norm followed by a projection."""

from typing import Any

import torch
from torch import Tensor

from ..._errors import UnsupportedError
from ..norm import gated_norm, general_norm, layer_norm_fn


def gated_rms_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    z: Tensor | None = None,
    eps: float = 1e-6,
    group_size: int | None = None,
    norm_before_gate: bool = True,
) -> Tensor:
    return gated_norm(x, weight, bias, z, eps, group_size, norm_before_gate, True)


class _GatedNorm(torch.nn.Module):
    is_rms_norm: bool

    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        group_size: int | None = None,
        norm_before_gate: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.group_size, self.norm_before_gate = eps, group_size, norm_before_gate
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, device=device, dtype=dtype))
        self.bias = None if self.is_rms_norm else torch.nn.Parameter(torch.zeros_like(self.weight))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        options = (self.eps, self.group_size, self.norm_before_gate, self.is_rms_norm)
        return gated_norm(x, self.weight, self.bias, z, *options)


class GatedLayerNorm(_GatedNorm):
    is_rms_norm = False


class RMSNormGated(_GatedNorm):
    """mamba_ssm's: norm(x) silu(z), or norm(x silu(z))."""

    is_rms_norm = True


class FusedRMSNormGated(torch.nn.Module):
    """flash-linear-attention's: norm(x + residual) activation(g)."""

    def __init__(
        self,
        hidden_size: int,
        elementwise_affine: bool = True,
        eps: float = 1e-5,
        activation: str = "swish",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("swish", "silu", "sigmoid"):
            raise UnsupportedError(f"activation is {activation!r}: it must be 'swish', 'silu' or 'sigmoid'")
        self.hidden_size, self.elementwise_affine = hidden_size, elementwise_affine
        self.eps, self.activation = eps, activation
        ones = torch.ones(hidden_size, device=device, dtype=dtype)
        self.weight = torch.nn.Parameter(ones) if elementwise_affine else None
        self.register_parameter("bias", None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.ones_(self.weight)

    def forward(
        self,
        x: Tensor,
        g: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        """With `prenorm`, the pair of the result and the sum."""
        total = x if residual is None else x.float() + residual
        # Callers flatten the heads of one and not of the other.
        gate = g.reshape(x.shape) if g.numel() == x.numel() else g
        place = "sigmoid_after_norm" if self.activation == "sigmoid" else "after_norm"
        y = general_norm(total, self.weight, gate, self.eps, "rms", place, 0, x.dtype)
        if not prenorm:
            return y
        return y, total.to(residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x.dtype)


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    """The projection takes the norm's type, as mamba_ssm's does."""
    options: dict[str, Any] = {"prenorm": prenorm, "residual_in_fp32": residual_in_fp32, "is_rms_norm": is_rms_norm}
    result = layer_norm_fn(x, norm_weight, norm_bias, residual, eps=eps, **options)
    y = result[0] if prenorm else result
    out = torch.nn.functional.linear(
        y, linear_weight.to(y.dtype), None if linear_bias is None else linear_bias.to(y.dtype)
    )
    return (out, result[1]) if prenorm else out
