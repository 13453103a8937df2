"""QuantizedLinear under each of PyTorch's ways to read, write and swap a module's state."""

import copy
import io
import itertools
import weakref
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as distributed_checkpoint
from quant_support import K, N, assert_computes, assert_holds, checkpoint, gptq_layer
from support import assert_near
from torch.distributed.checkpoint import staging

import crosswave
import crosswave.torch as cw
from crosswave.torch import quant_weights

pytestmark = [
    pytest.mark.family("weight_only_gemm", "gemm"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:TypedStorage is deprecated"),
]

RELEASED = Path(__file__).parents[1] / "data/quant"  # written by release 0.1.0, with its results


def empty_layer(device, **options):
    return cw.QuantizedLinear(K, N, **{"format": "gptq", "bits": 4, "group_size": 32, **options}, device=device)


def packed_bytes(layer):
    return layer._checkpoint().weights.data


def assert_is_packed(layer):
    """And holds its weights in no other form."""
    assert layer._checkpoint() is not None
    assert all(buffer.link.copy is None for buffer in layer.buffers())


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
    assert_is_packed(layer)
    assert_computes(layer, tensors, weight)


def test_moves_and_casts(device):
    tensors, weight = checkpoint(device, act_order=True)
    layer = gptq_layer(tensors).cpu().to(device).float().half()
    assert_holds(layer, tensors)
    assert_computes(layer.bfloat16(), tensors, weight, torch.bfloat16)
    assert {name for name, buffer in layer.to("meta").named_buffers() if buffer.is_meta} == set(tensors) - {"bias"}
    with pytest.raises(crosswave.InvalidArgumentError, match="the layer is on meta"):
        layer(torch.ones(K, device="meta"))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_holds_no_packed_bytes(device, is_zip):
    tensors, weight = checkpoint(device, act_order=True)
    layer, file = gptq_layer(tensors), io.BytesIO()
    torch.save(layer, file, _use_new_zipfile_serialization=is_zip)
    assert packed_bytes(layer).cpu().numpy().tobytes() not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
    for twin in loaded.to(device), copy.deepcopy(layer), layer:
        assert_computes(twin, tensors, weight)
        assert_is_packed(twin)


def test_a_failed_load_changes_nothing(device):
    tensors, other = checkpoint(device)[0], checkpoint(device)[0]
    layer = gptq_layer(tensors)
    with pytest.raises(crosswave.InvalidArgumentError, match="g_idx has 48 bad entries"):
        layer.load_state_dict({**other, "g_idx": torch.zeros_like(other["g_idx"])})
    with pytest.raises(RuntimeError, match="size mismatch for scales"):
        layer.load_state_dict({**other, "scales": other["scales"][:1]})
    assert_holds(layer, tensors)


@pytest.mark.parametrize("assign", [False, True])
def test_pieces_load_in_any_order(device, assign):
    tensors, _ = checkpoint(device, act_order=True)
    pieces = [["g_idx"], ["qweight", "qzeros"], ["scales", "bias"]]
    for order in [*itertools.permutations(pieces), [["g_idx"], ["qweight", "qzeros", "scales", "bias"]]]:
        layer = empty_layer("meta" if assign else device)
        for piece in order:
            layer.load_state_dict({name: tensors[name] for name in piece}, strict=False, assign=assign)
        assert_holds(layer, tensors)
        assert_is_packed(layer)


@pytest.mark.parametrize("way", ["assign", "setattr"])
def test_assigned_tensors_are_the_layers_while_they_live(device, way):
    first, second, third = (checkpoint(device, act_order=True)[0] for _ in range(3))
    layer, x = empty_layer(device), torch.randn(2, K, device=device).half()
    given = {name: tensor.clone() for name, tensor in first.items()}
    if way == "assign":
        layer.load_state_dict(given, assign=True)
    else:
        for name in given:
            setattr(layer, name, torch.nn.Parameter(given[name], False) if name == "bias" else given[name])
    for name in given:
        given[name].copy_(second[name])
    assert torch.equal(layer(x), gptq_layer(second)(x))
    layer.load_state_dict(third)
    torch.testing.assert_close(given, third, rtol=0, atol=0)

    memory = weakref.ref(given["qweight"].untyped_storage())
    for name in given:
        given[name].copy_(first[name])
    del given
    assert memory() is None
    assert_holds(layer, first)


def test_g_idx_is_optional_for_a_layer_in_order(device):
    tensors, _ = checkpoint(device)
    older = {name: tensor for name, tensor in tensors.items() if name != "g_idx"}
    layer = empty_layer(device)
    layer.load_state_dict(older)
    assert_holds(layer, tensors)
    first, _ = checkpoint(device, act_order=True)
    before = copy.deepcopy(first)
    with pytest.raises(RuntimeError, match=r'Missing key.*"g_idx"'):
        gptq_layer(first).load_state_dict(older)
    torch.testing.assert_close(first, before, rtol=0, atol=0)


def test_only_a_bias_of_zeros_loads_into_a_layer_without_one(device):
    tensors, _ = checkpoint(device)
    layer = empty_layer(device, bias=False)
    with pytest.raises(RuntimeError, match=r'Unexpected key.*"bias"'):
        layer.load_state_dict(tensors)
    bias = tensors.pop("bias")
    layer.load_state_dict({**tensors, "bias": torch.zeros_like(bias)})
    assert_holds(layer, tensors)


def copy_into_the_state(layer, tensors, folder):
    state = layer.state_dict()
    layer(torch.ones(K, dtype=torch.float16, device=layer.scales.device))
    for name, tensor in tensors.items():
        state[name].copy_(tensor)


def copy_shard_by_shard(layer, tensors, folder):
    with torch.inference_mode():
        for name, own in layer.state_dict().items():
            own.zero_()
            for shard, values in zip(own.chunk(2, -1), tensors[name].chunk(2, -1), strict=True):
                shard[...] = values


def copy_into_the_data(layer, tensors, folder):
    for name, own in [*layer.named_buffers(), *layer.named_parameters()]:
        own.data.view(torch.uint8).copy_(tensors[name].contiguous().view(torch.uint8))


def load_a_distributed_checkpoint(layer, tensors, folder):
    distributed_checkpoint.save(gptq_layer(tensors).state_dict(), checkpoint_id=folder)
    distributed_checkpoint.load(layer.state_dict(), checkpoint_id=folder)


def load_a_staged_state(layer, tensors, folder):
    stager = staging.DefaultStager(staging.StagingOptions(False, False, False, False))
    torch.save(stager.stage(dict(gptq_layer(tensors).state_dict())), folder / "state.pt")
    layer.load_state_dict(torch.load(folder / "state.pt"))


def load_a_saved_state(layer, tensors, folder):
    torch.save(gptq_layer(tensors).state_dict(), folder / "state.pt")
    state = torch.load(folder / "state.pt")
    assert {type(tensor) for tensor in state.values()} == {torch.Tensor}
    layer.load_state_dict(state)


def load_safetensors(layer, tensors, folder):
    safetensors.torch.save_model(gptq_layer(tensors), folder / "state.safetensors")
    safetensors.torch.load_model(layer, folder / "state.safetensors")


def load_by_swapping(layer, tensors, folder):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        layer.half().load_state_dict(gptq_layer(tensors).state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


@pytest.mark.parametrize(
    "write",
    [
        copy_into_the_state,
        copy_shard_by_shard,
        copy_into_the_data,
        load_a_distributed_checkpoint,
        load_a_staged_state,
        load_a_saved_state,
        load_safetensors,
        load_by_swapping,
    ],
)
def test_a_write_reaches_the_weights_at_their_address(device, tmp_path, write):
    tensors, weight = checkpoint(device, act_order=True)
    layer = empty_layer(device)
    before = packed_bytes(layer)
    write(layer, tensors, tmp_path)
    assert packed_bytes(layer).data_ptr() == before.data_ptr()
    assert_is_packed(layer)
    assert_computes(layer, tensors, weight)


@pytest.mark.parametrize("way", ["swap_tensors", "data", "as accelerate does"])
def test_tensors_that_are_put_in_place_are_packed_and_freed(device, way):
    tensors, weight = checkpoint(device, act_order=True)
    layer = empty_layer("meta" if way == "as accelerate does" else device)
    layer.bias = torch.nn.Parameter(tensors["bias"])
    for name in "g_idx", "qweight", "qzeros", "scales":
        if way == "swap_tensors":
            torch.utils.swap_tensors(getattr(layer, name), tensors[name].clone())
        elif way == "data":
            getattr(layer, name).data = tensors[name].clone()
        else:
            layer._buffers[name] = tensors[name].clone()
    given = weakref.ref(layer.qweight)
    assert_computes(layer, tensors, weight)
    assert_is_packed(layer)
    assert given() is None


@pytest.mark.parametrize("place", ["meta", None])
def test_functional_call_borrows_its_tensors(device, place):
    (own, _), (other, _) = checkpoint(device), checkpoint(device, act_order=True)
    layer, x = gptq_layer(own).to(place), torch.randn(2, K, device=device).half()
    given = dict(other)
    for state in given, gptq_layer(other).state_dict():
        assert torch.equal(torch.func.functional_call(layer, state, x, strict=True), gptq_layer(other)(x))
    assert all(given[name] is other[name] for name in other)
    if place is None:
        mixed = gptq_layer({**own, "scales": other["scales"]})
        assert torch.equal(torch.func.functional_call(layer, {"scales": other["scales"]}, x), mixed(x))
        call = torch.compile(lambda state: torch.func.functional_call(layer, state, x), fullgraph=True, backend="eager")
        assert torch.equal(call(other), gptq_layer(other)(x))
        assert_holds(layer, own)


def test_an_ensemble_is_mapped(device):
    layers = [gptq_layer(checkpoint(device, act_order=True)[0]) for _ in range(2)]
    x = torch.randn(2, K, device=device).half()
    results = torch.vmap(lambda *state: torch.func.functional_call(layers[0], state, x))(
        *torch.func.stack_module_state(layers)
    )
    assert torch.equal(results, torch.stack([layer(x) for layer in layers]))


def test_a_compiled_layer_follows_its_state(device):
    layer, x = gptq_layer(checkpoint(device)[0]), torch.randn(2, K, device=device).half()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for act_order in False, False, True:
        layer.load_state_dict(tensors := checkpoint(device, act_order=act_order)[0])
        assert torch.equal(compiled(x), gptq_layer(tensors)(x))
    torch.export.export(layer, (x,))
    assert_is_packed(layer)


def test_what_cannot_reach_the_weights_raises(device, monkeypatch):
    (tensors, _), x = checkpoint(device), torch.ones(K, device=device).half()
    layer = gptq_layer(tensors)
    with pytest.raises(crosswave.UnsupportedError, match="aten::t_ cannot change"):
        layer.qweight.t_()
    with pytest.raises(ValueError, match="read-only"):
        layer.scales.numpy(force=True)[0] = 0
    layer.g_idx[0] = 3
    with pytest.raises(crosswave.BadIndexError, match="g_idx has 1 bad"):
        layer(x)
    layer.g_idx[0] = 0
    layer.scales.requires_grad_()
    with pytest.raises(crosswave.UnsupportedError, match="pack_weights is for inference"):
        layer(x)
    layer.scales.requires_grad_(False)

    y = layer(x.clone().requires_grad_())
    layer.scales.mul_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()

    monkeypatch.setattr(quant_weights, "_is_capturing", lambda packed: True)
    layer(x)
    with pytest.raises(crosswave.UnsupportedError, match="a graph has captured the layer"):
        layer.load_state_dict(checkpoint(device, act_order=True)[0])
    assert_holds(layer, tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("act_orders", [(False, False), (True, True), (True, False)])
def test_a_graph_replays_on_loaded_weights(device, act_orders):
    first, second = (checkpoint(device, act_order=act_order)[0] for act_order in act_orders)
    layer, x = gptq_layer(first), torch.randn(4, K, device=device).half()
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    layer.load_state_dict(second)
    graph.replay()
    assert torch.equal(y, gptq_layer(second)(x))


@pytest.mark.parametrize("name", ["gptq4", "gptq8", "gptq_v2", "awq"])
def test_a_released_state_and_pickle_open_whole(device, name):
    saved = torch.load(RELEASED / "linear_states.pt")[name]
    model = torch.nn.Sequential(cw.QuantizedLinear(48, 8, **saved["options"], device=device))
    model.load_state_dict(saved["state"])
    twin = copy.deepcopy(model)
    twin.load_state_dict(model.state_dict())
    layers = [model, twin, torch.load(RELEASED / "linear_pickles.pt", weights_only=False)[name]["layer"].to(device)]
    if saved["options"]["format"] == "gptq":  # a file with no version in it, as safetensors writes
        options = {**saved["options"], "format": "gptq_per_field"}
        layers.append(torch.nn.Sequential(cw.QuantizedLinear(48, 8, **options, device=device)))
        layers[-1].load_state_dict(dict(saved["state"]))
    for layer in layers:
        assert_near(layer(saved["x"].to(device)).cpu(), saved["y"])


def test_released_plain_weights_load_with_the_defaults(device):
    saved = torch.load(RELEASED / "plain_weights.pt", map_location=device)
    assert torch.equal(cw.dequantize_weights(cw.pack_weights(*saved["weights"], group_size=32)), saved["matrix"])
