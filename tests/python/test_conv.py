import pytest
import torch
from support import assert_compiles, assert_matches, assert_near, assert_replays, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("conv2d")


def operands(device, dtype=torch.float16, groups=1, taps=(3, 2)):
    sizes = {"input": (2, 8, 7, 6), "weight": (8, 8 // groups, *taps), "bias": (8,)}
    return {name: torch.randn(size, device=device, dtype=dtype) for name, size in sizes.items()}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "valid"},
        {"stride": 2, "padding": 1},
        {"stride": (1, 2), "padding": (2, 0), "dilation": (2, 1), "groups": 2},
        {"padding": "same", "dilation": [3], "groups": 8},
    ],
)
def test_options(device, dtype, options):
    assert_matches(cw.conv2d, functional.conv2d, **operands(device, dtype, options.get("groups", 1)), **options)


def test_uneven_padding_an_activation_and_no_batch(device):
    assert_matches(
        lambda input, **rest: cw.conv2d(input[0], **rest, padding=((0, 2), (1, 0)), activation="silu"),
        lambda input, **rest: functional.silu(functional.conv2d(functional.pad(input[0], (1, 0, 0, 2)), **rest)),
        **operands(device),
    )


@pytest.mark.parametrize("input_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last])
def test_the_layout_is_that_of_pytorch(device, input_format, weight_format):
    x, weight, _ = operands(device).values()
    x, weight = x.contiguous(memory_format=input_format), weight.contiguous(memory_format=weight_format)
    ours, wide = cw.conv2d(x, weight), (x.cpu().float(), weight.cpu().float())
    assert ours.stride() == functional.conv2d(*wide).stride()
    assert_near(ours.cpu(), lambda: functional.conv2d(*wide))


def test_int8(device):
    x, weight = (torch.randint(-128, 128, size, device=device).char() for size in [(2, 6, 5, 5), (4, 6, 3, 3)])
    bias, scale = torch.randint(-999, 999, (4,), device=device).int(), torch.rand(4, device=device) / 500
    sums = functional.conv2d(x.double() - 7, weight.double(), bias.double(), padding=1).round()
    options = {"padding": 1, "input_zero_point": 7}
    torch.testing.assert_close(cw.conv2d(x, weight, bias, **options), sums.int())

    scaled = (sums.float() * scale[:, None, None]).relu()
    options |= {"scale": scale, "activation": "relu"}
    torch.testing.assert_close(cw.conv2d(x, weight, bias, **options), scaled)
    codes = cw.conv2d(x, weight, bias, **options, output_zero_point=-5, out_dtype=torch.int8)
    torch.testing.assert_close(codes, (scaled.round() - 5).clamp(-128, 127).char())


def test_a_bias_near_the_end_of_int32(device):
    x, bias = torch.full((1, 16, 1, 1), 127, device=device).char(), torch.tensor([2**31 - 1000], device=device).int()
    assert cw.conv2d(x, x, bias, scale=torch.tensor(1e-6, device=device)).item() == pytest.approx(2147.7407)
    assert cw.conv2d(x, x, bias).item() == 2**31 - 1


def test_opcheck(device):
    options = (None, [2, 1], [1, 1], [1, 0], [0, 1], 1, 0, 0, "relu", torch.float32)
    torch.library.opcheck(torch.ops.crosswave.conv2d, (*operands(device).values(), *options))


def test_compiles_under_autocast(device):
    def layer(*inputs):
        with torch.autocast(device, torch.bfloat16):
            return cw.conv2d(*inputs, padding="same")

    inputs = operands(device, torch.float32).values()
    assert layer(*inputs).dtype == torch.bfloat16
    assert_compiles(layer, *inputs, dynamic=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_only_a_backward_pass_refuses_parameters(device, compiled):
    x, weight = operands(device)["input"], leaf(4, 8, 1, 1, device=device, dtype=torch.float16)
    y = (torch.compile(cw.conv2d, fullgraph=True, backend="aot_eager") if compiled else cw.conv2d)(x, weight)
    assert_near(y, lambda: functional.conv2d(x.double(), weight.double()))
    with pytest.raises(crosswave.UnsupportedError, match="conv2d is for inference"):
        y.sum().backward()


@pytest.mark.gpu
def test_a_graph_replays_on_new_images(device):
    inputs = operands(device)
    assert_replays(cw.conv2d, *inputs.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride is 0"),
        ({"padding": (1, 1, 1)}, "one or two entries"),
        ({"padding": "same", "stride": 2}, "with a stride of 1"),
        ({"dilation": 4}, "height is 7: the dilated filter needs 9"),
        ({"input_zero_point": 1}, "x is not i8"),
    ],
)
def test_errors(device, options, message):
    with pytest.raises(crosswave.InvalidArgumentError, match=message):
        cw.conv2d(**operands(device), **options)
