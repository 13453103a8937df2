import copy
import io

import pytest
import torch
from support import assert_compiles, assert_matches, assert_near, assert_replays, leaf
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("weight_only_gemm", "gemm")

K, N = 80, 20  # a short last group, and a short last word of zeros


def words(fields, bits, order=None):
    """Packs each row with the checkpoints' formula: field p of a word is at bit p * bits."""
    fields = functional.pad(fields, (0, -fields.shape[1] % (32 // bits))).unflatten(1, (-1, 32 // bits))
    fields = fields if order is None else fields[..., order]
    return (fields << bits * torch.arange(32 // bits, device=fields.device)).sum(-1).int()


def checkpoint(device, format="gptq", bits=4, group_size=32, act_order=False, dtype=torch.float16, groups=None):
    """A layer's tensors, and its weight [N, K]."""
    g_idx = torch.arange(K, device=device) // (group_size if group_size > 0 else K)
    groups = groups or int(g_idx[-1]) + 1
    if act_order:
        g_idx = torch.randperm(groups * group_size, device=device)[:K] // group_size
    q, zeros = (torch.randint(2**bits, (rows, N), device=device) for rows in (K, groups))
    zeros[0, 0], zeros[0, 1] = 0, 2**bits - 1
    scales = ((torch.rand(groups, N, device=device) + 0.5) / 2**bits).to(dtype)
    tensors = {"scales": scales, "bias": torch.randn(N, device=device, dtype=dtype)}
    if format == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors |= {"qweight": words(q, bits, order), "qzeros": words(zeros, bits, order)}
    else:
        stored_zeros = (zeros - int(format == "gptq")) % 2**bits
        tensors |= {"qweight": words(q.t(), bits).t(), "qzeros": words(stored_zeros, bits), "g_idx": g_idx.int()}
    return tensors, (scales.double()[g_idx] * (q - zeros[g_idx])).t()


def gptq_layer(tensors, **options):
    return cw.QuantizedLinear.from_gptq(**tensors, bits=4, group_size=32, **options)


def assert_computes(layer, tensors, weight, dtype=torch.float16):
    x = leaf(2, 3, K, device=weight.device, dtype=dtype)
    assert_matches(layer, lambda input: functional.linear(input, weight, tensors["bias"].double()), input=x)


def assert_holds(layer, tensors):
    torch.testing.assert_close(dict(layer.state_dict()), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("format", "bits", "group_size", "options"),
    [
        ("gptq", 4, 32, {}),
        ("gptq", 8, 64, {"dtype": torch.bfloat16}),
        ("gptq", 4, 32, {"act_order": True}),
        ("gptq_v2", 4, -1, {}),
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
    assert [name for name, _ in layer.named_buffers()] == ["packed"]


@pytest.mark.parametrize("way", ["in place", "through the CPU", "assign", "to_empty"])
def test_a_model_loads_a_checkpoint(device, way):
    tensors, weight = checkpoint(device, act_order=True)
    place = {"in place": device, "through the CPU": "cpu"}.get(way, "meta")
    model = torch.nn.Sequential(cw.QuantizedLinear(K, N, format="gptq", bits=4, group_size=32, device=place))
    if way == "to_empty":
        model.to_empty(device=device)
    model.load_state_dict({f"0.{name}": tensor for name, tensor in tensors.items()}, assign=way == "assign")
    assert_computes(model.to(device), tensors, weight)


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_loader_may_set_the_buffers_itself(device, is_packed):
    tensors, weight = checkpoint(device)
    layer = cw.QuantizedLinear(K, N, format="gptq", bits=4, group_size=32, device=device if is_packed else "meta")
    for name, tensor in tensors.items():
        setattr(layer, name, torch.nn.Parameter(tensor) if name == "bias" else tensor)
    assert_computes(layer, tensors, weight)


def test_g_idx_is_optional(device):
    tensors, _ = checkpoint(device)
    first, _ = checkpoint(device, act_order=True)
    layer, before = gptq_layer(first), copy.deepcopy(first)
    layer.load_state_dict({name: tensor for name, tensor in tensors.items() if name != "g_idx"})
    assert_holds(layer, tensors)
    torch.testing.assert_close(first, before, rtol=0, atol=0)


def test_moves_and_casts(device):
    tensors, weight = checkpoint(device, act_order=True)
    layer = gptq_layer(tensors).cpu().to(device).float().half()
    assert_holds(layer, tensors)
    assert_computes(layer.bfloat16(), tensors, weight, torch.bfloat16)
    assert {name for name, buffer in layer.to("meta").named_buffers() if buffer.is_meta} == set(tensors) - {"bias"}
    with pytest.raises(crosswave.InvalidArgumentError, match="the layer is on meta"):
        layer(torch.ones(K, device="meta"))


def test_a_pickle_holds_no_packed_bytes(device):
    tensors, weight = checkpoint(device, act_order=True)
    layer, file = gptq_layer(tensors), io.BytesIO()
    torch.save(layer, file)
    assert layer.packed.cpu().numpy().tobytes() not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
    for twin in loaded.to(device), copy.deepcopy(layer), layer:
        assert_computes(twin, tensors, weight)


def test_a_failed_load_changes_nothing(device):
    tensors, other = checkpoint(device)[0], checkpoint(device)[0]
    layer = gptq_layer(tensors)
    with pytest.raises(crosswave.InvalidArgumentError, match="g_idx has 48 bad entries"):
        layer.load_state_dict({**other, "g_idx": torch.zeros_like(other["g_idx"])})
    with pytest.raises(RuntimeError, match="size mismatch for scales"):
        layer.load_state_dict({**other, "scales": other["scales"][:1]})
    assert_holds(layer, tensors)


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
    assert_near(out, functional.linear(x.double(), weight))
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
