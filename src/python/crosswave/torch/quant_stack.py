"""A checkpoint's tensors as the buffers of a module, and a stack of experts' that is held so."""
# mypy: allow-untyped-calls

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from .quant_codes import ScaledCodes
from .quant_schemes import KNOWN_TENSORS, Scheme, check_scales, in_group_order, read_codes, row_length

_CODES = "weight_codes"  # the buffer of a checkpoint's `weight`, since a layer's `weight` means its values


def _kind(tensor: Tensor) -> object:
    """A copy between two tensors of one kind keeps the meaning."""
    return "float" if tensor.is_floating_point() and tensor.element_size() > 1 else tensor.dtype


class HeldCodes(torch.nn.Module):
    """Its state is the given tensors, under their names and in their types, which `to` leaves alone."""

    scheme: Scheme
    in_features: int
    out_features: int

    def _hold(self, tensors: Mapping[str, Tensor], scheme: Scheme, rank: int) -> None:
        stored = {name: tensor.detach() for name, tensor in tensors.items()}
        if unknown := [name for name in stored if name not in KNOWN_TENSORS]:
            raise InvalidArgumentError(f"the layer has {', '.join(unknown)}, whose meaning is not known here")
        check_scales(stored)
        k = row_length(stored, scheme)
        if "weight_g_idx" in stored:
            stored = in_group_order(stored, scheme, k)
        weights = read_codes(stored, scheme, k)
        codes = weights.codes
        if codes.dim() != rank or codes.element_size() != 1:
            raise InvalidArgumentError(
                f"the weight is {codes.dtype} {list(codes.shape)}: it must be a matrix of codes"
                + " for each expert" * (rank == 3)
            )
        self.out_features, self.in_features = codes.shape[-2], codes.shape[-1] * (2 if scheme.packing else 1)
        if scheme.block_size and weights.block_scales is not None:
            blocks = [-(-self.out_features // scheme.block_rows), -(-self.in_features // scheme.block_size)]
            if list(weights.block_scales.shape) != [*codes.shape[:-2], *blocks]:
                raise InvalidArgumentError(
                    f"the scales have sizes {list(weights.block_scales.shape)}: they must be {blocks}, for blocks of "
                    f"{scheme.block_rows} x {scheme.block_size}"
                )
        self.scheme = scheme
        for name, tensor in stored.items():
            self.register_buffer(_CODES if name == "weight" else name, tensor)

    def tensors(self) -> dict[str, Tensor]:
        """By the checkpoint's names."""
        return {"weight" if name == _CODES else name: getattr(self, name) for name in self._buffers}

    def codes(self) -> ScaledCodes:
        """Made afresh for each call, so that no write to a buffer can leave them behind."""
        return read_codes(self.tensors(), self.scheme, self.in_features)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "HeldCodes":
        def keeping_type(tensor: Tensor) -> Tensor:
            if not any(tensor is buffer for buffer in buffers):
                return fn(tensor)
            return fn(tensor.reshape(-1).view(torch.uint8)).view(tensor.dtype).view(tensor.shape)

        buffers = list(self._buffers.values())
        super()._apply(keeping_type, recurse)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if _CODES in self._buffers:
            destination[prefix + "weight"] = destination.pop(prefix + _CODES)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        own = self.tensors()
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
        if "weight" in given:
            state_dict[prefix + _CODES] = state_dict.pop(prefix + "weight")
        super()._load_from_state_dict(state_dict, prefix, *arguments)


class CodeStack(HeldCodes):
    """One projection of all the experts of a layer."""

    def __init__(self, tensors: Mapping[str, Tensor], scheme: Scheme) -> None:
        super().__init__()
        self._hold(tensors, scheme, 3)

    def extra_repr(self) -> str:
        return f"{len(self.codes().codes)} x {self.out_features} x {self.in_features}, {self.scheme}"
