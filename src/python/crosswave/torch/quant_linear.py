"""A linear layer whose weights are those of a GPTQ or AWQ checkpoint."""
# mypy: allow-untyped-calls

import contextlib
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidArgumentError
from ._operator import DEVICE_TYPE
from .gemm import Activation
from .quant_checkpoint import CheckpointFormat, Layout, PackedCheckpoint, borrowing_zeros
from .quant_codes import CodeFormat
from .quant_dequantized import DequantizedLinear
from .quant_rounding import (
    Format,
    check_weight,
    configuration,
    integer_configuration,
    is_float_linear,
    linear_weight,
    rounded,
)
from .quant_scaled_linear import ScaledLinear
from .quant_schemes import gptq_or_awq_format, gptq_or_awq_inputs, scheme_and_tensors
from .quant_views import CheckpointView
from .quant_weights import ACTIVATION_TYPES, PackedWeights, dequantize_weights, weight_only_gemm

_STORED = ("qweight", "qzeros", "scales", "g_idx")


def _checksums(tensors: Mapping[str, Tensor]) -> list[int] | None:
    if any(tensor.is_meta for tensor in tensors.values()):
        return None
    return [int(x.reshape(-1).contiguous().view(torch.int16).sum(dtype=torch.int32)) for x in tensors.values()]


class QuantizedLinear(DequantizedLinear):
    """`torch.nn.Linear` with 4- or 8-bit weights, for f16 or bf16 inputs.

    Its state is a checkpoint's: `qweight`, `qzeros`, `scales`, `bias` and, for GPTQ, `g_idx`. On a device that the
    library runs on, it holds only their packed form, and its buffers are views of that.
    """

    _version = 2  # in states of version 1, "gptq" means what is now "gptq_per_field"

    qweight: Tensor
    qzeros: Tensor
    scales: Tensor
    g_idx: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        format: CheckpointFormat,
        bits: int,
        group_size: int,
        groups: int | None = None,
        activation: Activation | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        """A layer of zeros, for `load_state_dict`. An act-order shard has more `groups` than its rows fill."""
        super().__init__()
        if in_features < 1 or out_features < 1:
            raise InvalidArgumentError(
                f"the layer has {in_features} and {out_features} features: each must be 1 or more"
            )
        if format not in typing.get_args(CheckpointFormat):
            raise InvalidArgumentError(f"format is '{format}': it must be one of {typing.get_args(CheckpointFormat)}")
        if bits != 4 and (bits != 8 or format == "awq"):
            raise InvalidArgumentError(f"bits is {bits}: it must be 4, or 8 for GPTQ")
        if group_size not in (-1, 0, 32, 64, 128) and group_size < in_features:
            raise InvalidArgumentError(
                f"group_size is {group_size}: it must be 32, 64, 128, or -1 for one group. "
                "from_checkpoint takes any multiple of 16"
            )
        if dtype not in ACTIVATION_TYPES:
            raise InvalidArgumentError(f"dtype is {dtype}: it must be float16 or bfloat16")
        self.in_features, self.out_features, self.format, self.bits = in_features, out_features, format, bits
        self.group_size = group_size if group_size in (32, 64, 128) else -1
        self.activation, self.dtype = activation, dtype

        filled_groups = 1 if self.group_size < 0 else -(-in_features // group_size)
        groups = filled_groups if groups is None else groups
        if groups < filled_groups or (groups > filled_groups and (format == "awq" or self.group_size < 0)):
            raise InvalidArgumentError(
                f"there are {groups} groups: {in_features} rows in groups of {group_size} make {filled_groups}"
            )
        rows, columns = (-(-features * bits // 32) for features in (in_features, out_features))
        sizes = (in_features, columns) if format == "awq" else (rows, out_features)
        scales = torch.zeros(groups, out_features, dtype=dtype, device=device)
        self.register_buffer("qweight", scales.new_zeros(sizes, dtype=torch.int32))
        self.register_buffer("qzeros", scales.new_zeros(groups, columns, dtype=torch.int32))
        self.register_buffer("scales", scales)
        self.register_buffer("g_idx", None if format == "awq" else self._layout().groups_in_order(scales.device))
        self.bias = torch.nn.Parameter(scales.new_zeros(out_features), requires_grad=False) if bias else None
        self._pack()

    @classmethod
    def from_gptq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        g_idx: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        bits: int,
        group_size: int,
        format: Literal["gptq", "gptq_v2", "gptq_per_field"] = "gptq",
        activation: Activation | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedLinear":
        """`bits`, `group_size` and `format` (its `checkpoint_format`) are those of the checkpoint's configuration."""
        in_features = len(qweight) * 32 // max(bits, 1) if g_idx is None else g_idx.numel()
        tensors = {"qweight": qweight, "qzeros": qzeros, "scales": scales, "g_idx": g_idx, "bias": bias}
        options = {"format": format, "bits": bits, "group_size": group_size, "activation": activation}
        return cls._from_tensors(in_features, tensors, dtype, options)

    @classmethod
    def from_awq(
        cls,
        qweight: Tensor,
        qzeros: Tensor,
        scales: Tensor,
        bias: Tensor | None = None,
        *,
        group_size: int,
        activation: Activation | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedLinear":
        """The tensors are those of AWQ's "GEMM" version."""
        tensors = {"qweight": qweight, "qzeros": qzeros, "scales": scales, "bias": bias}
        options = {"format": "awq", "bits": 4, "group_size": group_size, "activation": activation}
        return cls._from_tensors(len(qweight), tensors, dtype, options)

    @classmethod
    def from_checkpoint(
        cls,
        tensors: Mapping[str, Tensor],
        config: Mapping[str, Any],
        *,
        group: str | None = None,
        activations: CodeFormat | Literal["auto"] | None = "auto",
        activation: Activation | None = None,
        dtype: torch.dtype | None = None,
    ) -> "QuantizedLinear | ScaledLinear":
        """A layer of any format, from its tensors by the last part of their names, and the `quantization_config`.

        `group` is the layer's key in `config_groups`, if there are several. `activations` is what the inputs are
        quantised to: by default the checkpoint's own format if that has 8 bits, and otherwise nothing. `dtype` is
        the inputs' type.
        """
        if config.get("quant_method") in ("gptq", "awq") and activations in ("auto", None) and dtype != torch.float32:
            format, k, size = gptq_or_awq_format(config), gptq_or_awq_inputs(tensors, config), config["group_size"]
            if size in (-1, 32, 64, 128) or size >= k:
                options = {"format": format, "bits": config["bits"], "group_size": size, "activation": activation}
                packed = cls._from_tensors(k, dict(tensors), dtype, options)
                vars(packed)["_source"] = dict(config)
                return packed
        scheme, stored = scheme_and_tensors(tensors, config, group)
        layer = ScaledLinear(stored, scheme, activations=activations, activation=activation, dtype=dtype)
        layer.source = dict(config)
        return layer

    @classmethod
    def from_float(
        cls,
        linear: torch.nn.Module,
        format: Format = "int4",
        *,
        group_size: int | None = None,
        activation: Activation | None = None,
    ) -> "QuantizedLinear | ScaledLinear":
        """A `torch.nn.Linear`, or Transformers' `Conv1D`, with each weight rounded to the nearest code."""
        layer: Any = linear
        if not (isinstance(layer, torch.nn.Linear) or is_float_linear(layer)):
            raise InvalidArgumentError(f"the layer is a {type(layer).__name__}: it must be a Linear or a Conv1D")
        weight = linear_weight(layer).detach().clone()
        config = configuration(format, group_size, [weight.shape[1]])
        check_weight("the weight", weight)
        tensors = rounded(weight, format, config) | (
            {} if layer.bias is None else {"bias": layer.bias.detach().clone()}
        )
        dtype = weight.dtype if weight.dtype in ACTIVATION_TYPES else torch.float32
        return cls.from_checkpoint(tensors, config, activation=activation, dtype=dtype).train(layer.training)

    @classmethod
    def _from_tensors(
        cls, in_features: int, tensors: dict[str, Any], dtype: torch.dtype | None, options: dict[str, Any]
    ) -> "QuantizedLinear":
        given = {name: tensor.detach() for name, tensor in tensors.items() if tensor is not None}
        if given["scales"].dim() != 2:
            raise InvalidArgumentError(f"scales has sizes {list(given['scales'].shape)}: its rank must be 2")
        groups, out_features = given["scales"].shape
        dtype = dtype or given["scales"].dtype
        layer = cls(in_features, out_features, "bias" in given, groups=groups, device="meta", dtype=dtype, **options)
        for name, own in layer.state_dict().items():
            if name in given and given[name].shape != own.shape:
                raise InvalidArgumentError(
                    f"{name} has sizes {list(given[name].shape)}: "
                    f"they must be {list(own.shape)} for {layer.extra_repr()}"
                )
        copies = {name: x.to(dtype if name == "scales" else x.dtype, copy=True) for name, x in given.items()}
        layer.load_state_dict(copies, assign=True)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        return weight_only_gemm(input, self._weights(), self.bias, activation=self.activation)

    def dequantize(self) -> Tensor:
        return dequantize_weights(self._weights()).t()

    @property
    def source(self) -> Mapping[str, Any] | None:
        """The `quantization_config` of a checkpoint with this layer, if there can be one."""
        own = integer_configuration(self.format, self.bits, self.group_size)
        return vars(self).get("_source", None if self.format == "gptq_per_field" else own)

    def extra_repr(self) -> str:
        names = ("in_features", "out_features", "format", "bits", "group_size")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names) + f", bias={self.bias is not None}"

    def _layout(self) -> Layout:
        return Layout(self.format, self.bits, self.group_size, self.in_features)

    def _stored(self) -> dict[str, Tensor]:
        return {name: tensor for name in _STORED if (tensor := self._buffers.get(name)) is not None}

    def _checkpoint(self) -> PackedCheckpoint | None:
        """What the buffers are views of, unless one has been replaced."""
        first = self._buffers.get("qweight")
        if type(first) is not CheckpointView:
            return None
        checkpoint = first.link.checkpoint
        for name in checkpoint.names:
            view = self._buffers.get(name)
            if type(view) is not CheckpointView or view.requires_grad:
                return None
            if view.link.checkpoint is not checkpoint or view.link.name != name or not view.link.is_whole:
                return None
        # PyTorch 2.11 compiles a comparison of a named tuple with a plain one to False.
        is_ours = tuple(checkpoint.layout) == (self.format, self.bits, self.group_size, self.in_features)
        return checkpoint if is_ours else None

    def _weights(self) -> PackedWeights:
        checkpoint = self._checkpoint()
        if checkpoint is None and not torch.compiler.is_compiling():
            self._pack_unless_borrowed()
            checkpoint = self._checkpoint()
        if checkpoint is not None:
            checkpoint.check()
            return checkpoint.weights

        tensors = {name: tensor for name in _STORED if (tensor := getattr(self, name)) is not None}
        for name, tensor in tensors.items():
            if tensor.device.type != DEVICE_TYPE:
                raise InvalidArgumentError(
                    f"the layer is on {tensor.device}, by its {name}: "
                    f"the {_core.backend()} build runs it on {DEVICE_TYPE}"
                )
        return self._layout().pack(tensors, self._input_type(tensors["scales"]))

    def _input_type(self, scales: Tensor) -> torch.dtype:
        return scales.dtype if scales.dtype in ACTIVATION_TYPES else self.dtype

    def _pack(self) -> None:
        """Trades the buffers for views of their packed form, if they are all where the library runs."""
        tensors = self._stored()
        if len(tensors) != (3 if self.format == "awq" else 4):
            return
        self.dtype = self._input_type(tensors["scales"])
        can_pack = all(
            type(tensor) in (Tensor, CheckpointView) and tensor.device.type == DEVICE_TYPE and not tensor.requires_grad
            for tensor in tensors.values()
        )
        if can_pack and self._checkpoint() is None:
            checkpoint = PackedCheckpoint(self._layout(), tensors, self.dtype)
            for name, tensor in tensors.items():
                self._buffers[name] = CheckpointView.as_buffer(checkpoint, name, tensor.shape)
                given = tensor.followed() if isinstance(tensor, CheckpointView) else tensor
                if given is not None:
                    checkpoint.follow(name, given)

    def _pack_unless_borrowed(self) -> None:
        """torch.func.functional_call and accelerate both write straight into `_buffers`, but only one takes its
        tensors back. So those that something else holds stay as they are, and each call packs them afresh."""
        names = [name for name in self._stored() if type(self._buffers[name]) is not CheckpointView]
        if names and all(sys.getrefcount(self._buffers[name]) == 2 for name in names):  # `_buffers`, and the argument
            self._pack()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STORED and isinstance(value, torch.nn.Parameter) and not value.requires_grad:
            value = value.detach()
        super().__setattr__(name, value)
        if name in _STORED:
            with contextlib.suppress(InvalidArgumentError):  # the others may follow; if not, a call reports it
                self._pack()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        tensors, checkpoint = self._stored(), self._checkpoint()
        if checkpoint is not None:
            packed = checkpoint.weights.data
            probe = fn(packed.new_empty(1, dtype=checkpoint.dtype))
            if probe.device == packed.device and self._input_type(probe) == checkpoint.dtype:
                if probe.is_shared():
                    packed.share_memory_()
                self._buffers.update(dict.fromkeys(tensors))
                try:
                    super()._apply(fn, recurse)
                finally:
                    self._buffers.update(tensors)
                return self
            self._buffers.update(checkpoint.read())
        super()._apply(fn, recurse)
        if "g_idx" in tensors and tensors["g_idx"].is_meta:
            self._buffers["g_idx"] = self._layout().groups_in_order(self.get_buffer("g_idx").device)
        self._pack()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._pack_unless_borrowed()  # now, so that the state's tensors stay the layer's
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _translate(self, state_dict: dict[str, Any], prefix: str, version: int | None) -> None:
        """Allows for what the checkpoints' writers add, leave out or used to do."""
        qweight, qzeros, bias = (state_dict.get(prefix + name) for name in ("qweight", "qzeros", "bias"))
        if self.bias is None and isinstance(bias, Tensor) and not bias.is_meta and not bias.any():
            del state_dict[prefix + "bias"]
        if self.format == "gptq" and version == 1 and isinstance(qzeros, Tensor):
            state_dict[prefix + "qzeros"] = borrowing_zeros(qzeros, self.bits)
        # A checkpoint with no g_idx is in order. But if the layer's is not, it may have come as an earlier piece.
        if self.g_idx is None or not isinstance(qweight, Tensor) or prefix + "g_idx" in state_dict:
            return
        if self.g_idx.is_meta or self._layout().is_in_order(self.g_idx):
            state_dict[prefix + "g_idx"] = self._layout().groups_in_order(qweight.device)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *arguments: Any
    ) -> None:
        self._translate(state_dict, prefix, metadata.get("version"))
        assigns = metadata.get("assign_to_params_buffers", False)
        own, bias, dtype = self._stored(), self.bias, self.dtype
        bias_values = None if bias is None else bias.detach().clone()
        errors: list[str] = arguments[-1]
        errors_before, is_loaded = len(errors), False
        try:
            # The load goes into new tensors, so that the weights are packed once, or not at all if it fails.
            for name, x in own.items():
                self._buffers[name] = torch.empty(x.shape, dtype=x.dtype, device="meta" if assigns else x.device)
            super()._load_from_state_dict(state_dict, prefix, metadata, *arguments)
            loaded = {name: tensor for name, tensor in self._stored().items() if prefix + name in state_dict}
            self._buffers.update(own)
            if len(errors) == errors_before:
                (self._assign if assigns else self._copy)(loaded)
                is_loaded = True
        finally:
            if not is_loaded:
                self._buffers.update(own)
                self.bias, self.dtype = bias, dtype
                if bias is not None and bias_values is not None:
                    bias.detach().copy_(bias_values)

    def _assign(self, tensors: dict[str, Tensor]) -> None:
        self._buffers.update(tensors)
        self._pack()
        if (checkpoint := self._checkpoint()) is not None:
            checkpoint.check()

    def _copy(self, tensors: dict[str, Tensor]) -> None:
        checkpoint = self._checkpoint()
        if checkpoint is None:
            for name, tensor in tensors.items():
                self.get_buffer(name).detach().copy_(tensor)
        elif tensors:
            kept = checkpoint.read() if len(tensors) < len(checkpoint.names) else {}
            checkpoint.write(kept | tensors, is_final=True)

    def __getstate__(self) -> dict[str, Any]:
        checkpoint = self._checkpoint()
        tensors = self._stored() if checkpoint is None else checkpoint.read()
        return {**super().__getstate__(), "_buffers": {**self._buffers, **tensors}, "_checksums": _checksums(tensors)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_version_1, checksums = "_checksums" not in state, state.pop("_checksums", None)
        super().__setstate__(state)
        if is_version_1:
            del self._descriptor, self.packed
            if self.format == "gptq":
                self._buffers["qzeros"] = borrowing_zeros(self.qzeros, self.bits)
        # torch.save's legacy format fills the tensors only later. The first call then packs them.
        if is_version_1 or checksums == _checksums(self._stored()):
            self._pack()
