"""A linear layer that multiplies a checkpoint's own tensors, in place."""
# mypy: allow-untyped-calls

from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._operator import autocast
from .gemm import Activation
from .quant_codes import CodeFormat, ScaledCodes, quantize_for, rule_of, scaled_linear
from .quant_schemes import KNOWN_TENSORS, Scheme, check_scales, in_group_order, read_codes, row_length


def _kind(tensor: Tensor) -> object:
    """A copy between two tensors of one kind keeps the meaning."""
    return "float" if tensor.is_floating_point() and tensor.element_size() > 1 else tensor.dtype


class ScaledLinear(torch.nn.Module):
    """What `QuantizedLinear.from_checkpoint` gives for fp8, fp4 and compressed-tensors' integers.

    Its buffers are the given tensors, under their names and in their types, which `to` leaves alone.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        scheme: Scheme,
        *,
        activations: CodeFormat | Literal["auto"] | None = "auto",
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        stored = {name: tensor.detach() for name, tensor in tensors.items() if tensor is not None}
        bias = stored.pop("bias", None)
        if unknown := [name for name in stored if name not in KNOWN_TENSORS]:
            raise InvalidArgumentError(f"the layer has {', '.join(unknown)}, whose meaning is not known here")
        check_scales(stored)
        k = row_length(stored, scheme)
        if "weight_g_idx" in stored:
            stored = in_group_order(stored, scheme, k)
        weights = read_codes(stored, scheme, k)
        if weights.codes.dim() != 2 or weights.codes.element_size() != 1:
            raise InvalidArgumentError(
                f"the weight is {weights.codes.dtype} {list(weights.codes.shape)}: it must be a matrix of codes"
            )
        self.out_features, self.in_features = len(weights.codes), weights.codes.shape[1] * (2 if scheme.packing else 1)
        if scheme.block_size and weights.block_scales is not None:
            blocks = [-(-self.out_features // scheme.block_rows), -(-self.in_features // scheme.block_size)]
            if list(weights.block_scales.shape) != blocks:
                raise InvalidArgumentError(
                    f"the scales have sizes {list(weights.block_scales.shape)}: they must be {blocks}, for blocks of "
                    f"{scheme.block_rows} x {scheme.block_size}"
                )
        self.scheme, self.activation = scheme, activation
        self.activations = scheme.activations if activations == "auto" else activations
        if self.activations is not None:
            rule_of(self.activations)
        for name, tensor in stored.items():
            self.register_buffer(name, tensor)
        self.bias = None if bias is None else torch.nn.Parameter(bias, requires_grad=False)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._buffers}

    def codes(self) -> ScaledCodes:
        """Made afresh for each call, so that no write to a buffer can leave them behind."""
        return read_codes(self._tensors(), self.scheme, self.in_features)

    def _input_scale(self) -> Tensor | None:
        tensors = self._tensors()
        if "input_global_scale" in tensors:
            return tensors["input_global_scale"].float().reciprocal()
        return tensors["input_scale"].float() if "input_scale" in tensors else None

    def forward(self, input: Tensor) -> Tensor:
        x, weights = autocast(input), self.codes()
        if "input_order" in self._buffers:
            if x.shape[-1] != self.in_features:
                raise InvalidArgumentError(f"the input has {x.shape[-1]} features: the layer has {self.in_features}")
            x = x.index_select(-1, self.get_buffer("input_order"))
        if self.activations is None:
            return scaled_linear(x, weights, self.bias, activation=self.activation)
        global_scale = self._input_scale() if self.activations == "nvfp4" else None
        codes = quantize_for(weights, x, self.activations, global_scale=global_scale)
        return scaled_linear(codes, weights, self.bias, activation=self.activation, out_dtype=x.dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        return f"{sizes}, {self.scheme._replace(activations=self.activations)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "ScaledLinear":
        def keeping_type(tensor: Tensor) -> Tensor:
            if not any(tensor is buffer for buffer in buffers):
                return fn(tensor)
            return fn(tensor.reshape(-1).view(torch.uint8)).view(tensor.dtype).view(tensor.shape)

        buffers = list(self._buffers.values())
        super()._apply(keeping_type, recurse)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        own = self._tensors()
        given = {name: x for name in own if isinstance(x := state_dict.get(prefix + name), Tensor)}
        for name, tensor in given.items():  # before any is written
            if _kind(tensor) != _kind(own[name]) or tensor.shape != own[name].shape:
                raise InvalidArgumentError(
                    f"{prefix}{name} is {tensor.dtype} {list(tensor.shape)}: "
                    f"the layer's is {own[name].dtype} {list(own[name].shape)}"
                )
        if row_length(given, self.scheme) not in (None, self.in_features):
            raise InvalidArgumentError(f"{prefix}weight_shape is not that of a layer with {self.in_features} inputs")
        check_scales(given)
        super()._load_from_state_dict(state_dict, prefix, *arguments)
