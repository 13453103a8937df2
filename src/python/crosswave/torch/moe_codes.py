"""The grouped product in the forms that have no gradient of their own: on codes, or with a clamped gate."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._operator import call, counter_for, operator
from .gemm import Activation, activate
from .quant_codes import ScaledCodes, as_stored


class Clamp(NamedTuple):
    """A gated expert's activation(gate_gain g) / gate_gain (u + up_offset), where g = min(gate, limit) and
    u = clamp(up, -limit, limit). gpt-oss has Clamp(7, 1.702, 1) with SiLU. A limit of 0 is none."""

    limit: float = 0.0
    gate_gain: float = 1.0
    up_offset: float = 0.0

    def apply(self, activation: Activation | None, gate: Tensor, up: Tensor) -> Tensor:
        if self.limit:
            gate, up = gate.clamp(max=self.limit), up.clamp(-self.limit, self.limit)
        gain = self.gate_gain or 1.0
        return activate(activation, gate * gain) / gain * (up + self.up_offset)


@operator("moe_coded_gemm")
def _gemm(
    a: Tensor,
    a_scale: Tensor | None,
    a_block_scales: Tensor | None,
    a_block_k: int,
    a_packing: str | None,
    weight: Tensor,
    weight_scale: Tensor | None,
    weight_block_scales: Tensor | None,
    weight_block_k: int,
    weight_block_n: int,
    weight_block_zeros: Tensor | None,
    weight_packing: str | None,
    bias: Tensor | None,
    gate_weight: Tensor | None,
    gate_scale: Tensor | None,
    gate_block_scales: Tensor | None,
    gate_block_zeros: Tensor | None,
    gate_bias: Tensor | None,
    sorted_weights: Tensor | None,
    limit: float,
    gate_gain: float,
    up_offset: float,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    sorted_count: Tensor,
    top_k: int,
    tile_size: int,
    activation: str | None,
    sum_slots: bool,
    dtype: torch.dtype,
    allow_atomics: bool,
    bad_index: str,
) -> Tensor:
    fields = dict(locals())  # by the names of the C API, but for these
    del fields["sum_slots"], fields["dtype"], fields["bad_index"]
    for name in ("a_block_scales", "weight_block_scales", "gate_block_scales"):
        fields[name] = as_stored(fields[name])
    fields["weight_block_n"] = 0 if weight_block_scales is None else weight_block_n
    fields["accumulate"] = fields["allow_atomics"] = sum_slots and allow_atomics
    d = a.new_zeros((a.shape[0], *(() if sum_slots else (top_k,)), weight.shape[1]), dtype=dtype)
    call("moe_gemm", **fields, d=d, bad_count=counter_for(bad_index))
    return d


def _form(codes: ScaledCodes) -> list[Any]:
    return [codes.block_size, codes.block_rows, codes.packing]


def coded_gemm(
    a: ScaledCodes,
    weight: ScaledCodes,
    bias: Tensor | None,
    gate: ScaledCodes | None,
    gate_bias: Tensor | None,
    scales: Tensor | None,
    clamp: Clamp | None,
    *lists_and_options: Any,
) -> Tensor:
    if gate is not None and _form(gate) != _form(weight):
        raise InvalidArgumentError(f"the gate's blocks and packing are {_form(gate)}, but the weight's {_form(weight)}")
    of_gate = (None,) * 4 if gate is None else (gate.codes, gate.scale, gate.block_scales, gate.block_zeros)
    of_a = a.codes, a.scale, a.block_scales, a.block_size, a.packing
    numbers = (0.0, 0.0, 0.0) if clamp is None else (float(x) for x in clamp)
    arguments: tuple[Any, ...] = (*of_a, *weight, bias, *of_gate, gate_bias, scales, *numbers, *lists_and_options)
    return _gemm(*arguments)
