import pytest
import torch
from quant_support import K, N, assert_computes, assert_holds, checkpoint, gptq_layer
from support import assert_compiles, assert_matches, assert_near, assert_replays, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("weight_only_gemm", "gemm")


@pytest.mark.parametrize(
    ("format", "bits", "group_size", "options"),
    [
        ("gptq", 4, 32, {}),
        ("gptq", 8, 64, {"dtype": torch.bfloat16}),
        ("gptq", 4, 32, {"act_order": True}),
        ("gptq_v2", 4, -1, {}),
        ("gptq_per_field", 4, 32, {}),
        ("gptq_v2", 8, 32, {"act_order": True, "groups": 5}),
        ("awq", 4, 32, {}),
        ("awq", 4, 128, {"dtype": torch.bfloat16}),
    ],
)
def test_a_checkpoint_runs_and_comes_back(device, format, bits, group_size, options):
    tensors, weight = checkpoint(device, format, bits, group_size, **options)
    if format == "awq":
        layer = cw.QuantizedLinear.from_awq(**tensors, group_size=group_size)
    else:
        layer = cw.QuantizedLinear.from_gptq(**tensors, bits=bits, group_size=group_size, format=format)
    assert_computes(layer, tensors, weight, tensors["scales"].dtype)
    assert_holds(layer, tensors)


@pytest.mark.parametrize(
    ("format", "bits", "word", "zero_points"),
    [
        ("gptq", 4, 0x77776F77, [8, 8, 0, 8, 8, 8, 8, 8]),
        ("gptq", 8, 0x7F7EFF7F, [128, 0, 128, 128]),
        ("gptq_per_field", 4, 0x77777F77, [8, 8, 0, 8, 8, 8, 8, 8]),
    ],
)
def test_zero_points_as_their_writers_store_them(device, format, bits, word, zero_points):
    qzeros, n = torch.tensor([[word]], dtype=torch.int32, device=device), len(zero_points)
    scales = torch.ones(1, n, dtype=torch.float16, device=device)
    layer = cw.QuantizedLinear.from_gptq(
        qzeros.new_zeros(bits, n), qzeros, scales, bits=bits, group_size=32, format=format
    )
    assert (-layer(torch.eye(1, 32, device=device).half())).tolist() == [zero_points]
    assert layer.state_dict()["qzeros"].tolist() == [[word]]


@pytest.mark.parametrize(("x_scale", "dy_scale"), [(1, 1e-8), (1e5, 1), (1e-20, 1e20)])
def test_autocast_narrows_no_operand_to_the_layers_type(device, x_scale, dy_scale):
    tensors, weight = checkpoint(device)
    layer, matrix = gptq_layer({**tensors, "bias": None}), weight.half().bfloat16().double().t()
    x, dy = (torch.randn(3, K, device=device) * x_scale).requires_grad_(), torch.randn(3, N, device=device) * dy_scale
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    y.backward(dy.bfloat16())
    assert_near(y, lambda: x.detach().bfloat16().double() @ matrix)
    assert_near(x.grad, lambda: dy.double() @ matrix.t(), torch.bfloat16)


def test_a_wider_results_gradient_is_not_narrowed(device):
    q, scales = torch.full((32, 8), 9, device=device).byte(), torch.full((1, 8), 2**-10, device=device).half()
    a = leaf(1, 32, device=device, dtype=torch.float16)
    y = cw.weight_only_gemm(a, cw.pack_weights(q, scales, group_size=32), out_dtype=torch.float32)
    y.backward(torch.full_like(y, 2**17))
    assert (a.grad == 2**10).all()


def test_rows_with_a_bad_group_raise_or_are_left_out(device):
    q, scales = torch.full((3, 8), 9, device=device).byte(), torch.ones(1, 8, device=device).half()
    g_idx = torch.tensor([0, 1, 0], dtype=torch.int32, device=device)
    with pytest.raises(crosswave.BadIndexError, match="pack_weights: g_idx has 1 bad"):
        cw.pack_weights(q, scales, None, g_idx)
    packed = cw.pack_weights(q, scales, None, g_idx, bad_index="skip")
    assert cw.dequantize_weights(packed)[:, 0].tolist() == [1, 0, 1]
    assert cw.unpack_weights(packed).g_idx.tolist() == [0, -1, 0]


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_plain_weights_with_an_activation(device, activation):
    q, scales = torch.randint(-8, 8, (K, N), device=device).char(), 0.5 ** torch.randint(2, 5, (1, N), device=device)
    packed, matrix = cw.pack_weights(q, scales, group_size=-1, dtype=torch.float16), q * scales.double()
    assert torch.equal(cw.dequantize_weights(packed, torch.float32), matrix)
    plain = cw.unpack_weights(packed)
    assert torch.equal(plain.qweight.int() - plain.zeros[plain.g_idx], q)
    assert_matches(
        lambda a, bias: cw.weight_only_gemm(a, packed, bias, activation=activation),
        lambda a, bias: getattr(functional, activation)(a @ matrix + bias),
        a=leaf(5, K, device=device, dtype=torch.float16),
        bias=leaf(N, device=device, dtype=torch.float16),
    )


def test_opcheck(device):
    tensors, _ = checkpoint(device, act_order=True)
    sources = [tensors[name] for name in ("qweight", "scales", "qzeros", "g_idx")]
    data, descriptor = cw.pack_weights(*sources, format="gptq", group_size=32)
    a, bias = (leaf(*sizes, device=device, dtype=torch.float16) for sizes in [(3, K), (N,)])
    operators = torch.ops.crosswave
    torch.library.opcheck(operators.pack_weights, (*sources, "gptq", descriptor))
    torch.library.opcheck(operators.unpack_weights, (data, descriptor))
    torch.library.opcheck(operators.dequantize_weights, (data, descriptor, torch.float32))
    torch.library.opcheck(operators.weight_only_gemm, (a, data, bias, descriptor, "silu", torch.float16))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_under_autocast(device, dynamic):
    tensors, weight = checkpoint(device)
    layer, x = gptq_layer(tensors), leaf(2, 3, K, device=device)

    def run(x, qweight, scales, qzeros):
        with torch.autocast(device, torch.bfloat16):
            packed = cw.pack_weights(qweight, scales, qzeros, format="gptq", group_size=32)
            return layer(x), cw.weight_only_gemm(x, packed)

    arguments = x, tensors["qweight"], tensors["scales"], tensors["qzeros"]
    out = run(*arguments)[1]
    assert out.dtype == torch.bfloat16
    assert_near(out, lambda: functional.linear(x.double(), weight))
    assert_compiles(run, *arguments, dynamic=dynamic)


def test_exports(device):
    layer, x = gptq_layer(checkpoint(device)[0]), torch.randn(3, K, device=device).half()
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), layer(x))


@pytest.mark.gpu
def test_a_graph_replays_on_new_rows(device):
    assert_replays(gptq_layer(checkpoint(device, act_order=True)[0]), torch.randn(4, K, device=device).half())


def test_errors(device):
    tensors, _ = checkpoint(device)
    for options, message in [
        ({"bits": 3, "group_size": 32}, "bits is 3"),
        ({"bits": 4, "group_size": 16}, "group_size is 16"),
        ({"bits": 4, "group_size": -1}, "there are 3 groups"),
        ({"bits": 4, "group_size": 64}, "g_idx"),
        ({"bits": 8, "group_size": 32}, r"qweight has sizes \[10, 20\]: they must be \[20, 20\]"),
    ]:
        given = {**tensors, "g_idx": tensors["g_idx"] + 1} if message == "g_idx" else tensors
        with pytest.raises(crosswave.InvalidArgumentError, match=message):
            cw.QuantizedLinear.from_gptq(**given, **options)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"a\.dtype is f32"):
        gptq_layer(tensors)(torch.ones(K, device=device))
    with pytest.raises(crosswave.UnsupportedError, match="pack_weights is for inference"):
        cw.pack_weights(tensors["qweight"], tensors["scales"].requires_grad_(), format="gptq", group_size=32)
