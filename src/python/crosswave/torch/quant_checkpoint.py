"""A GPTQ or AWQ checkpoint's tensors, held only as packed weights, and read and written through them."""

import weakref
from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import BadIndexError, UnsupportedError
from .quant_weights import (
    PackedWeights,
    PlainWeights,
    is_captured_in_order,
    pack_weights,
    unpack_weights,
    without_order,
)

CheckpointFormat = Literal["gptq", "gptq_v2", "gptq_per_field", "awq"]

_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
_ONE_IN_EACH_FIELD = {4: 0x11111111, 8: 0x01010101}


def borrowing_zeros(qzeros: Tensor, bits: int) -> Tensor:
    """The words of the format "gptq", from those of "gptq_per_field"."""
    ones = _ONE_IN_EACH_FIELD[bits]
    low_bits = ones * (2 ** (bits - 1) - 1)
    zero_points: Tensor = ((qzeros & low_bits) + ones) ^ (qzeros & ~low_bits)  # no field carries into the next
    return zero_points - ones


class Layout(NamedTuple):
    """What a checkpoint's configuration says of its tensors."""

    format: CheckpointFormat
    bits: int
    group_size: int  # -1 for one group
    in_features: int

    def groups_in_order(self, device: torch.device) -> Tensor:
        rows = torch.arange(self.in_features, dtype=torch.int32, device=device)
        return rows // (self.in_features if self.group_size < 0 else self.group_size)

    def is_in_order(self, g_idx: Tensor) -> bool:
        return torch.equal(g_idx, self.groups_in_order(g_idx.device))

    def pack(self, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> PackedWeights:
        g_idx = tensors["g_idx"].int() if "g_idx" in tensors and self.group_size > 0 else None
        sources = tensors["qweight"], tensors["scales"], tensors["qzeros"], g_idx
        return pack_weights(
            *sources, format=self.format, bits=self.bits, group_size=self.group_size, k=self.in_features, dtype=dtype
        )

    def stored(self, plain: PlainWeights) -> dict[str, Tensor]:
        tensors = {"qzeros": self._stored_zeros(plain.zeros), "scales": plain.scales}
        if self.format == "awq":
            return {"qweight": self._words(plain.qweight), **tensors}
        return {"qweight": self._words(plain.qweight.t()).t().contiguous(), **tensors, "g_idx": plain.g_idx}

    def _words(self, fields: Tensor) -> Tensor:
        """Each row of u8 fields as i32 words, the first field in the low bits."""
        fields = functional.pad(fields, (0, -fields.shape[1] % (32 // self.bits)))
        if self.format == "awq":
            fields = fields.unflatten(1, (-1, 8))[..., _AWQ_ORDER].flatten(1)
        if self.bits == 4:
            fields = fields[:, 0::2] | fields[:, 1::2] << 4
        return fields.contiguous().flatten().view(torch.int32).view(fields.shape[0], -1)

    def _stored_zeros(self, zeros: Tensor) -> Tensor:
        largest = 2**self.bits - 1
        if self.format == "gptq":  # a borrow stops at the last column
            return (self._words(zeros) - _ONE_IN_EACH_FIELD[self.bits]) & self._words(torch.full_like(zeros, largest))
        return self._words((zeros - 1) & largest if self.format == "gptq_per_field" else zeros)


class _Source(NamedTuple):
    """A tensor that was assigned to the layer, and that its giver still holds."""

    given: "weakref.ref[Tensor]"
    alias: Tensor  # can still be read when `given` has just gone
    version: int


class PackedCheckpoint:
    """Its bytes stay at one address, whatever is written: they always have room for an order of the rows.

    `weights` are for the product. While `fault` is set they mean nothing, as g_idx is one that cannot be packed.
    """

    def __init__(self, layout: Layout, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.layout, self.dtype, self.names = layout, dtype, tuple(tensors)
        self._copies: weakref.WeakValueDictionary[str, Tensor] = weakref.WeakValueDictionary()
        self._sources: dict[str, _Source] = {}
        with torch.inference_mode(False):  # the layer may outlive that mode
            self._sorted, self.fault = self._pack(tensors)
            self._unsorted = without_order(self._sorted)
        self._describe(tensors, self._needs_order(tensors))

    def follow(self, name: str, given: Tensor) -> None:
        """Keeps one tensor equal to `given`, both ways and for as long as that lives, as if they shared memory."""
        if given.is_inference() or 0 in given.stride() or (name == "scales" and given.dtype != self.dtype):
            return
        ours = weakref.ref(self)

        def release(_: object) -> None:
            if (checkpoint := ours()) is not None:
                checkpoint._catch_up()
                del checkpoint._sources[name]

        self._sources[name] = _Source(weakref.ref(given, release), given.detach(), given._version)

    def followed(self, name: str) -> Tensor | None:
        return self._sources[name].given() if name in self._sources else None

    def check(self) -> None:
        """Comes before each use of `weights`."""
        if not torch.compiler.is_compiling() and self._sources:
            self._catch_up()
        if self.fault is not None:
            raise BadIndexError(self.fault)

    def read(self) -> dict[str, Tensor]:
        self._catch_up()
        return self._unpack()

    def write(self, tensors: Mapping[str, Tensor], *, is_final: bool) -> None:
        """Unless the write `is_final`, it may leave a bad g_idx: a loader can be halfway through that tensor."""
        packed, fault = self._pack(tensors)
        if is_final and fault is not None:
            raise BadIndexError(fault)
        needs_order = fault is None and self._needs_order(tensors)
        if needs_order and is_captured_in_order(self._sorted):
            raise UnsupportedError(
                "g_idx reorders the rows, but a graph has captured the layer without that step: "
                "load with assign=True, and capture again"
            )
        self._sorted.data.copy_(packed.data)
        torch.autograd.graph.increment_version([self._sorted.data, self._unsorted.data])
        self.fault = fault
        self._describe(tensors, needs_order)
        for name, copy in self._copies.items():
            copy.copy_(tensors[name])
        for name, source in list(self._sources.items()):
            source.alias.copy_(tensors[name])
            self._sources[name] = source._replace(version=source.alias._version)

    def lasting_copy(self, name: str) -> Tensor:
        """One tensor in ordinary memory, which follows each write for as long as the caller keeps it."""
        if (copy := self._copies.get(name)) is None:
            with torch.inference_mode(False):
                copy = self._copies[name] = self.read()[name]
        return copy

    def _catch_up(self) -> None:
        sources = list(self._sources.items())
        if written := {name: source.alias for name, source in sources if source.alias._version != source.version}:
            self.write(self._unpack() | written, is_final=False)

    def _unpack(self) -> dict[str, Tensor]:
        tensors = self.layout.stored(unpack_weights(self._sorted))
        return tensors if self._bad_g_idx is None else {**tensors, "g_idx": self._bad_g_idx.clone()}

    def _pack(self, tensors: Mapping[str, Tensor]) -> tuple[PackedWeights, str | None]:
        try:
            if self.layout.group_size < 0 and "g_idx" in tensors and tensors["g_idx"].any():
                raise BadIndexError("g_idx is not all 0: the layer has one group")
            return self.layout.pack(tensors, self.dtype), None
        except BadIndexError as error:  # any good order keeps the codes
            in_order = self.layout.groups_in_order(tensors["g_idx"].device)
            return self.layout.pack({**tensors, "g_idx": in_order}, self.dtype), str(error)

    def _needs_order(self, tensors: Mapping[str, Tensor]) -> bool:
        return "g_idx" in tensors and not self.layout.is_in_order(tensors["g_idx"])

    def _describe(self, tensors: Mapping[str, Tensor], needs_order: bool) -> None:
        self.weights = self._sorted if needs_order else self._unsorted
        self._bad_g_idx = None if self.fault is None else tensors["g_idx"].to(torch.int32, copy=True)
