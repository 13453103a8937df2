"""The forward 2-D convolution."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from ._operator import autocast, call, operator
from .gemm import Activation
from .quant import integer_or_scaled_type

Pair = int | Sequence[int]
Padding = Pair | Sequence[Sequence[int]] | Literal["valid", "same"]


def _is_channels_last(tensor: Tensor) -> bool:
    return tensor.stride(1) == 1 and tensor.stride(3) > 1


@operator("conv2d")
def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    stride: Sequence[int],
    dilation: Sequence[int],
    pad_before: Sequence[int],
    pad_after: Sequence[int],
    groups: int,
    x_zero_point: int,
    y_zero_point: int,
    activation: str | None,
    dtype: torch.dtype,
) -> Tensor:
    sizes = [x.shape[0], weight.shape[0]]
    for axis, name in enumerate(("height", "width")):
        padded = x.shape[2 + axis] + pad_before[axis] + pad_after[axis]
        reach = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        if padded < reach:
            raise InvalidArgumentError(f"the padded input's {name} is {padded}: the dilated filter needs {reach}")
        sizes.append((padded - reach) // stride[axis] + 1)
    layout = torch.channels_last if _is_channels_last(x) or _is_channels_last(weight) else torch.contiguous_format
    y = torch.empty(sizes, dtype=dtype, device=x.device, memory_format=layout)
    call(
        "conv2d",
        x=x.permute(0, 2, 3, 1),
        filter=weight.permute(0, 2, 3, 1),
        bias=bias,
        scale=scale,
        y=y.permute(0, 2, 3, 1),
        stride=stride,
        dilation=dilation,
        pad_before=pad_before,
        pad_after=pad_after,
        groups=groups,
        x_zero_point=x_zero_point,
        y_zero_point=y_zero_point,
        activation=activation,
    )
    return y


def _pair(name: str, value: Pair, least: int) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(values) <= 2 or values[0] < least or values[-1] < least:
        raise InvalidArgumentError(f"{name} is {value}: it must be one or two numbers of at least {least}")
    return [values[0], values[-1]]


def _pads(padding: Padding, weight: Tensor, stride: list[int], dilation: list[int]) -> tuple[list[int], list[int]]:
    """Before and after, for the height and the width."""
    if not isinstance(padding, str):
        axes: Sequence[Any] = padding if isinstance(padding, Sequence) else [padding]
        if not 1 <= len(axes) <= 2:
            raise InvalidArgumentError(f"padding is {padding}: it must have one or two entries")
        (top, bottom), (left, right) = _pair("padding", axes[0], 0), _pair("padding", axes[-1], 0)
        return [top, left], [bottom, right]
    if padding == "valid":
        return [0, 0], [0, 0]
    if padding != "same" or stride != [1, 1]:
        raise InvalidArgumentError(f"padding is '{padding}': a name must be 'valid' or, with a stride of 1, 'same'")
    totals = [dilation[axis] * (weight.shape[2 + axis] - 1) for axis in range(2)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: Activation | None = None,
    scale: Tensor | None = None,
    input_zero_point: int = 0,
    output_zero_point: int = 0,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`torch.nn.functional.conv2d` for inference, in f16, bf16 or int8. Channels-last tensors are the fast case.

    `padding` may also be ((top, bottom), (left, right)). For int8, `bias` is i32, and the result is
    activation(scale (sum of (input - input_zero_point) weight, plus bias)), plus `output_zero_point` if it is int8.
    """
    if input.dim() not in (3, 4) or weight.dim() != 4:
        raise InvalidArgumentError(
            f"input and weight have {input.dim()} and {weight.dim()} axes: they need 3 or 4, and 4"
        )
    x, weight = autocast(input if input.dim() == 4 else input[None]), autocast(weight)
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    before, after = _pads(padding, weight, strides, dilations)
    if out_dtype is None:
        out_dtype = x.dtype if x.is_floating_point() else integer_or_scaled_type(x, scale is None and not activation)
    y = _conv2d(
        x,
        weight,
        bias,
        scale,
        strides,
        dilations,
        before,
        after,
        groups,
        input_zero_point,
        output_zero_point,
        activation,
        out_dtype,
    )
    return y if input.dim() == 4 else y[0]
