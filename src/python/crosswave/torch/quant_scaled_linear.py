"""A linear layer that multiplies a checkpoint's own tensors, in place."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._operator import autocast
from .gemm import Activation
from .quant_codes import CodeFormat, quantize_for, rule_of, scaled_linear
from .quant_dequantized import DequantizedLinear, straight_through
from .quant_schemes import Scheme
from .quant_stack import HeldCodes


class ScaledLinear(HeldCodes, DequantizedLinear):
    """What `QuantizedLinear.from_checkpoint` gives for fp8, fp4 and compressed-tensors' integers.

    `dtype` is that of its `weight`; its inputs may have any. `source` is the configuration that it came from.
    """

    source: Mapping[str, Any] | None = None

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        scheme: Scheme,
        *,
        activations: CodeFormat | Literal["auto"] | None = "auto",
        activation: Activation | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        stored = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        bias = stored.pop("bias", None)
        self._hold(stored, scheme, 2)
        self.activation, self.dtype = activation, dtype or (torch.get_default_dtype() if bias is None else bias.dtype)
        self.activations = scheme.activations if activations == "auto" else activations
        if self.activations is not None:
            rule_of(self.activations)
        self.register_parameter(
            "bias", None if bias is None else torch.nn.Parameter(bias.detach(), requires_grad=False)
        )

    def dequantize(self) -> Tensor:
        weights = self.codes().dequantize(self.dtype)
        return weights[:, self.get_buffer("input_order").argsort()] if "input_order" in self._buffers else weights

    def _input_scale(self) -> Tensor | None:
        tensors = self.tensors()
        if "input_global_scale" in tensors:
            return tensors["input_global_scale"].float().reciprocal()
        return tensors["input_scale"].float() if "input_scale" in tensors else None

    def _multiply(self, keeps_inputs: bool, x: Tensor, bias: Tensor | None) -> Tensor:
        weights = self.codes()
        if keeps_inputs or self.activations is None:
            return scaled_linear(x, weights, bias, activation=self.activation)
        global_scale = self._input_scale() if self.activations == "nvfp4" else None
        codes = quantize_for(weights, x, self.activations, global_scale=global_scale)
        return scaled_linear(codes, weights, bias, activation=self.activation, out_dtype=x.dtype)

    def forward(self, input: Tensor) -> Tensor:
        x = autocast(input)
        if "input_order" in self._buffers:
            if x.shape[-1] != self.in_features:
                raise InvalidArgumentError(f"the input has {x.shape[-1]} features: the layer has {self.in_features}")
            x = x.index_select(-1, self.get_buffer("input_order"))
        return (
            self._multiply(True, x, self.bias)
            if self.activations is None
            else straight_through(self._multiply, x, self.bias)
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self.scheme._replace(activations=self.activations)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "ScaledLinear":
        self.dtype = fn(next(self.buffers()).new_empty(0, dtype=self.dtype)).dtype
        super()._apply(fn, recurse)
        return self
