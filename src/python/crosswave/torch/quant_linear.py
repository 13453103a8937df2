"""A linear layer whose weights are those of a GPTQ or AWQ checkpoint."""
# mypy: allow-untyped-calls

import copy
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from .. import _core
from .._errors import InvalidArgumentError
from .gemm import Activation
from .quant_weights import PackedWeights, pack_weights, unpack_weights, weight_only_gemm

CheckpointFormat = Literal["gptq", "gptq_v2", "awq"]

_ACTIVATION_TYPES = (torch.float16, torch.bfloat16)
_STORED = ("qweight", "qzeros", "scales", "g_idx")
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
_DEVICE_TYPE = "cpu" if _core.backend() == "emu" else "cuda"


def _words(fields: Tensor, bits: int, format: CheckpointFormat) -> Tensor:
    """Each row of u8 fields as i32 words, the first field in the low bits."""
    fields = functional.pad(fields, (0, -fields.shape[1] % (32 // bits)))
    if format == "awq":
        fields = fields.unflatten(1, (-1, 8))[..., _AWQ_ORDER].flatten(1)
    if bits == 4:
        fields = fields[:, 0::2] | fields[:, 1::2] << 4
    return fields.flatten().view(torch.int32).view(fields.shape[0], -1)


class QuantizedLinear(torch.nn.Module):
    """`torch.nn.Linear` with 4- or 8-bit weights, for f16 or bf16 inputs.

    Its state is a checkpoint's: `qweight`, `qzeros`, `scales`, `bias` and, for GPTQ, `g_idx`. On a device that the
    library runs on, it holds only their packed form, and unpacks that to be saved, copied or moved.
    """

    qweight: Tensor | None
    qzeros: Tensor | None
    scales: Tensor | None
    g_idx: Tensor | None
    packed: Tensor | None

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
        if format not in ("gptq", "gptq_v2", "awq"):
            raise InvalidArgumentError(f"format is '{format}': it must be 'gptq', 'gptq_v2' or 'awq'")
        if bits != 4 and (bits != 8 or format == "awq"):
            raise InvalidArgumentError(f"bits is {bits}: it must be 4, or 8 for GPTQ")
        if group_size not in (-1, 0, 32, 64, 128) and group_size < in_features:
            raise InvalidArgumentError(f"group_size is {group_size}: it must be 32, 64, 128, or -1 for one group")
        if dtype not in _ACTIVATION_TYPES:
            raise InvalidArgumentError(f"dtype is {dtype}: it must be float16 or bfloat16")
        self.in_features, self.out_features, self.format, self.bits = in_features, out_features, format, bits
        self.group_size = group_size if group_size in (32, 64, 128) else -1
        self.activation, self.dtype = activation, dtype
        self._descriptor: tuple[int, ...] = ()

        self._filled_groups = 1 if self.group_size < 0 else -(-in_features // group_size)
        groups = self._filled_groups if groups is None else groups
        if groups < self._filled_groups or (groups > self._filled_groups and (format == "awq" or self.group_size < 0)):
            raise InvalidArgumentError(
                f"there are {groups} groups: {in_features} rows in groups of {group_size} make {self._filled_groups}"
            )
        rows, columns = (-(-features * bits // 32) for features in (in_features, out_features))
        sizes = (in_features, columns) if format == "awq" else (rows, out_features)
        scales = torch.zeros(groups, out_features, dtype=dtype, device=device)
        self.register_buffer("packed", None, persistent=False)  # first: torch.export miscounts after a None
        self.register_buffer("qweight", scales.new_zeros(sizes, dtype=torch.int32))
        self.register_buffer("qzeros", scales.new_zeros(groups, columns, dtype=torch.int32))
        self.register_buffer("scales", scales)
        self.register_buffer("g_idx", None if format == "awq" else self._groups_in_order(scales.device))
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
        format: Literal["gptq", "gptq_v2"] = "gptq",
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
        own_bias = {"bias": given["bias"].clone()} if "bias" in given else {}
        layer.load_state_dict({**given, **own_bias, "scales": given["scales"].to(dtype)}, assign=True)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        if self.packed is None:  # a loader may have set the buffers itself
            self._pack()
        if self.packed is None:
            device = self.get_buffer("qweight").device
            raise InvalidArgumentError(
                f"the layer is on {device}: the {_core.backend()} build runs it on {_DEVICE_TYPE}"
            )
        weights = PackedWeights(self.packed, self._descriptor)
        return weight_only_gemm(input, weights, self.bias, activation=self.activation)

    def extra_repr(self) -> str:
        names = ("in_features", "out_features", "format", "bits", "group_size")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names) + f", bias={self.bias is not None}"

    def _groups_in_order(self, device: torch.device) -> Tensor:
        rows = torch.arange(self.in_features, dtype=torch.int32, device=device)
        return rows // (self.in_features if self.group_size < 0 else self.group_size)

    def _pack(self) -> None:
        """Trades the checkpoint's tensors for their packed form, if they are where the library runs."""
        if self.qweight is None or self.scales is None:
            return
        if self.scales.dtype in _ACTIVATION_TYPES:
            self.dtype = self.scales.dtype
        if self.qweight.device.type != _DEVICE_TYPE:
            return
        g_idx = None if self.g_idx is None else self.g_idx.int()
        if g_idx is not None and len(self.scales) == self._filled_groups:
            g_idx = None if torch.equal(g_idx, self._groups_in_order(g_idx.device)) else g_idx
        options: dict[str, Any] = {"format": self.format, "bits": self.bits, "group_size": self.group_size}
        self.packed, self._descriptor = pack_weights(
            self.qweight, self.scales, self.qzeros, g_idx, **options, k=self.in_features, dtype=self.dtype
        )
        self._buffers.update(dict.fromkeys(_STORED))

    def _unpacked_buffers(self) -> dict[str, Tensor | None]:
        if self.packed is None:
            return dict(self._buffers)
        plain = unpack_weights(PackedWeights(self.packed, self._descriptor))
        zeros = (plain.zeros - 1) & (2**self.bits - 1) if self.format == "gptq" else plain.zeros
        is_awq = self.format == "awq"
        qweight = _words(plain.qweight if is_awq else plain.qweight.t(), self.bits, self.format)
        return {
            **self._buffers,
            "qweight": qweight if is_awq else qweight.t().contiguous(),
            "qzeros": _words(zeros, self.bits, self.format),
            "scales": plain.scales,
            "g_idx": None if is_awq else plain.g_idx,
            "packed": None,
        }

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        if self.packed is not None:
            probe = fn(self.packed.new_empty(0, dtype=self.dtype))
            if probe.device != self.packed.device or (probe.dtype != self.dtype and probe.dtype in _ACTIVATION_TYPES):
                self._buffers.update(self._unpacked_buffers())
        had_no_values = self.g_idx is not None and self.g_idx.is_meta
        super()._apply(fn, recurse)
        if had_no_values:
            self.g_idx = self._groups_in_order(self.get_buffer("g_idx").device)
        self._pack()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        buffers = self._unpacked_buffers()
        destination.update({prefix + name: buffers[name] for name in _STORED if buffers[name] is not None})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        if self.format != "awq" and prefix + "qweight" in state_dict:  # older checkpoints have no g_idx
            state_dict.setdefault(prefix + "g_idx", self._groups_in_order(state_dict[prefix + "qweight"].device))
        # The load goes into copies, so that one which fails changes nothing.
        buffers, bias, dtype = dict(self._buffers), self.bias, self.dtype
        bias_values = None if bias is None else bias.detach().clone()
        errors: list[str] = arguments[-1]
        errors_before, loaded = len(errors), False
        try:
            self._buffers.update(self._unpacked_buffers() if self.packed is not None else copy.deepcopy(buffers))
            super()._load_from_state_dict(state_dict, prefix, *arguments)
            if len(errors) == errors_before:
                self._pack()
                loaded = True
        finally:
            if not loaded:
                self._buffers.update(buffers)
                self.bias, self.dtype = bias, dtype
                if bias is not None and bias_values is not None:
                    bias.detach().copy_(bias_values)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STORED and self.packed is not None:  # the packed bytes would hide the new tensor
            self._buffers.update(self._unpacked_buffers())
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_buffers": self._unpacked_buffers(), "_descriptor": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pack()
