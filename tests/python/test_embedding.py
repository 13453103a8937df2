"""Against PyTorch's embedding_bag, which needs no FBGEMM."""

import copy
import io
from pathlib import Path

import pytest
import torch
from embedding_support import raises_bad_index, remapping, request
from support import assert_compiles, assert_near, assert_replays
from torch.nn import functional

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("embedding_lookup")

TYPES, ROWS, ORIGINAL_ROWS, FEATURES = ["int4", "fp16", "fp8"], [9, 5, 7], [20, 5, 12], [2, 0, 1, 0]
FP8 = {"fp8_exponent_bits": 5, "fp8_exponent_bias": 12}


class Model:
    """Three tables, two of them pruned, for four features."""

    def __init__(self, device, dimensions=(8, 12, 16), **options):
        tables = [torch.randn(sizes, device=device) for sizes in zip(ROWS, dimensions, strict=True)]
        self.mappings = [remapping(20, 9), None, remapping(12, 7)]
        options = {"feature_tables": FEATURES, "index_remapping": self.mappings, "out_dtype": torch.float32, **options}
        self.bags = cw.QuantizedEmbeddingBags.from_float(tables, TYPES, **FP8, **options)
        self.request = request([ORIGINAL_ROWS[table] for table in FEATURES], device=device)
        self.tables = []  # by original index
        for table, kind, mapping in zip(tables, TYPES, self.mappings, strict=True):
            values = cw.embedding_dequantize(cw.embedding_quantize(table, kind, **FP8), kind, table.shape[1], **FP8)
            assert (values - table).abs().max() <= table.abs().max() / 8
            self.tables.append(values if mapping is None else functional.pad(values, (0, 0, 0, 1))[mapping])

    def expected(self, pooling="sum", weights=None):
        indices, offsets = self.request
        parts = []
        for feature, table in enumerate(FEATURES):
            edges = offsets[3 * feature : 3 * feature + 4]
            own = slice(edges[0], edges[-1])
            if pooling == "none":
                parts.append(self.tables[table][indices[own]])
            else:
                options = {"mode": pooling, "per_sample_weights": None if weights is None else weights[own]}
                parts.append(
                    functional.embedding_bag(indices[own], self.tables[table], edges[:-1] - edges[0], **options)
                )
        return torch.cat(parts, 0 if pooling == "none" else 1)

    def assert_served_by(self, bags):
        assert_near(bags(*self.request), self.expected)


@pytest.mark.parametrize("hash_load_factor", [None, 1.0])
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
def test_pruned_and_shared_tables(device, pooling, hash_load_factor):
    dimensions = (8, 8, 8) if pooling == "none" else (8, 12, 16)
    model = Model(device, dimensions, pooling=pooling, hash_load_factor=hash_load_factor)
    weights = torch.randn(len(model.request[0]), device=device) if pooling == "sum" else None
    assert_near(model.bags(*model.request, weights), lambda: model.expected(pooling, weights))
    assert (model.bags.hash_table is None) == (hash_load_factor is None)
    assert model.bags.bad_count == 0


def test_a_result_of_bytes(device):
    model = Model(device, out_dtype=torch.uint8)
    out, expected = model.bags.half()(*model.request), model.expected()
    assert out.shape == (3, 44 + 4 * 8)
    scale, bias = out[:, 16:24].contiguous().view(torch.float32).split(1, 1)
    assert ((out[:, :16] * scale + bias - expected[:, :16]).abs() <= 0.501 * scale).all()


@pytest.mark.parametrize(("bad_index", "factor"), [("skip", 0), ("row_zero", 1)])
def test_bad_indices_are_counted(device, bad_index, factor):
    table = torch.randn(4, 8, device=device)
    bags = cw.QuantizedEmbeddingBags.from_float([table], "fp32", bad_index=bad_index).float()
    indices, offsets = torch.tensor([2, 4, -1], device=device), torch.tensor([0, 3], device=device)
    for count in 1, 2:
        assert_near(bags(indices, offsets)[0], table[2] + factor * table[0])
        assert bags.bad_count == count


@pytest.mark.parametrize("has_rows", [True, False])
@pytest.mark.parametrize(
    ("indices", "offsets", "columns"),
    [
        ([5, 0], [0, 1, 2], 16),  # the first table has 4 rows
        ([0, 1, 2], [0, 1, 2], 16),  # the offsets lack their end
        ([0, 1], [0, 1, 2], 24),
    ],
)
def test_a_bad_request_raises_unless_it_is_skipped(device, has_rows, indices, offsets, columns):
    tables = torch.randn(2, 4, 8, device=device)
    bags = cw.QuantizedEmbeddingBags.from_float(list(tables), "fp32")
    indices, offsets = torch.tensor(indices, device=device), torch.tensor(offsets, device=device)
    arguments = bags.weights, bags.table_offsets, bags.row_types, bags.column_offsets, indices, offsets
    options = {"columns": columns, "rows": bags.rows if has_rows else None, "out_dtype": torch.float32}
    with raises_bad_index("embedding_lookup"):
        cw.embedding_lookup(*arguments, **options)
    expected = torch.cat([tables[0, 0] * (indices[0] == 0), tables[1, indices[1]], tables.new_zeros(columns - 16)])
    assert torch.equal(cw.embedding_lookup(*arguments, **options, bad_index="skip")[0], expected)
    if columns == 16:
        with raises_bad_index("embedding_lookup"):
            bags(indices, offsets)


def test_padding_is_silent_and_a_lone_offset_is_refused(device):
    table = torch.randn(4, 8, device=device)
    bags = cw.QuantizedEmbeddingBags.from_float([table], "fp32").float()
    indices, offsets = torch.tensor([3, -1, -1], device=device), torch.tensor([0, 2], device=device)
    assert torch.equal(bags(indices, offsets), table[3:])
    with pytest.raises(crosswave.InvalidArgumentError, match="no bag holds the 3 indices"):
        bags(indices, offsets[:1])


def test_the_remappings_raise_for_bad_indices_and_not_for_pruned_ones(device):
    array, edges = torch.tensor([1, -1, 0]), torch.tensor([0, 3])
    table = torch.full((3, 2), -1)
    with pytest.raises(crosswave.InvalidArgumentError, match="pair 2 is in no bag"):
        cw.pruned_hashmap_insert(torch.arange(3), array, torch.tensor([0, 2]), table, edges, hash_bits=64)
    cw.pruned_hashmap_insert(torch.arange(3), array, edges, table, edges, hash_bits=64)
    edges = edges.to(device)
    for function, remap, options, bad in [
        (cw.pruned_array_lookup, array.to(device), {}, 3),
        (cw.pruned_hashmap_lookup, table.to(device), {"hash_bits": 64}, -2),
    ]:
        good, spoiled = torch.tensor([[0, 1, -1], [0, 1, bad]], device=device)
        assert function(good, edges, remap, edges, **options).tolist() == [1, -1, -1]
        assert function(spoiled, edges, remap, edges, **options, bad_index="skip").tolist() == [1, -1, -1]
        with raises_bad_index(function.__name__):
            function(spoiled, edges, remap, edges, **options)


def test_a_fatal_index(device):
    model = Model(device, bad_index="fatal")
    model.assert_served_by(model.bags)
    if device == "cpu":  # a GPU's assertion would end the process's use of it
        with pytest.raises(RuntimeError, match="out of bounds"):
            model.bags(model.request[0] + 20, model.request[1])
        model.assert_served_by(model.bags)


def saved_and_loaded(thing, **options):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", **options)


def test_the_state_is_all_that_is_needed(device):
    model = Model(device, hash_load_factor=0.5)
    state = saved_and_loaded(model.bags.state_dict())
    model.assert_served_by(cw.QuantizedEmbeddingBags.from_state_dict(state, out_dtype=torch.float32).to(device))
    for prepare, assign in (lambda x: x, False), (lambda x: x.to("meta"), True):
        other = prepare(Model(device, hash_load_factor=0.5).bags)
        other.fp8_exponent_bias = 3
        torch.nn.Sequential(other).load_state_dict({f"0.{key}": value for key, value in state.items()}, assign=assign)
        model.assert_served_by(other.to(device))


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "mean", "out_dtype": torch.bfloat16, "bad_index": "row_zero"},
        {"pooling": "none", "out_dtype": torch.uint8, "bad_index": "fatal"},
    ],
)
def test_the_state_holds_the_options(device, options):
    model = Model(device, (8, 8, 8), hash_load_factor=0.5, **options)
    state = saved_and_loaded(model.bags.state_dict())
    twin = cw.QuantizedEmbeddingBags.from_state_dict(state).to(device)
    assert {name: getattr(twin, name) for name in options} == options
    assert torch.equal(twin(*model.request), model.bags(*model.request))
    summing = cw.QuantizedEmbeddingBags.from_state_dict(state, pooling="sum", out_dtype=torch.float32).to(device)
    summing.load_state_dict(state)
    model.assert_served_by(summing)


def test_a_released_state_and_pickle_open_whole(device):
    folder = Path(__file__).parents[1] / "data/embedding"  # written by release 0.1.0, with its results
    saved = torch.load(folder / "state.pt", map_location=device)
    bags = cw.QuantizedEmbeddingBags.from_state_dict(saved["state"])
    assert_near(bags(*saved["request"]), saved["sums"])
    bags.load_state_dict(saved["state"])
    assert_near(bags(*saved["request"]), saved["sums"])

    saved = torch.load(folder / "pickle.pt", map_location=device, weights_only=False)
    assert_near(saved["bags"](*saved["request"]), saved["means"])  # it skips the request's bad index, as it did
    assert saved["bags"].bad_count == 2


def test_other_tables_are_refused_whole(device):
    model = Model(device)
    with pytest.raises(RuntimeError, match="use from_state_dict"):
        model.bags.load_state_dict(Model(device, (64, 8, 8)).bags.state_dict())
    model.assert_served_by(model.bags)


def test_host_tables_stay_on_the_host(device):
    model = Model(device)
    state = model.bags.state_dict()
    state |= {"host_weights": state["weights"].cpu(), "weights": state["weights"][:0]}
    state["placements"] = torch.ones(4, dtype=torch.int32, device=device)
    bags = cw.QuantizedEmbeddingBags.from_state_dict(state).cpu().to(device, torch.bfloat16)
    emptied = copy.deepcopy(bags).to("meta").to_empty(device=device)
    emptied.load_state_dict(state)
    for twin in bags, copy.deepcopy(bags), saved_and_loaded(bags, weights_only=False).to(device), emptied:
        assert twin.host_weights.is_cpu
        assert twin(*model.request).dtype == torch.bfloat16
        model.assert_served_by(twin)
        assert twin.bad_count == 0


def test_a_cache_serves_its_rows(device):
    tables = torch.randn(2, 3, 4, device=device)
    host, cache = (cw.embedding_quantize(table, "fp32") for table in tables)
    one = torch.ones(1, dtype=torch.int64, device=device)
    out = cw.embedding_lookup(
        None,
        0 * one,
        0 * one.byte(),
        None,
        torch.tensor([0, 1], device=device),
        torch.tensor([0, 2], device=device),
        columns=4,
        pooling="none",
        out_dtype=torch.float32,
        host_weights=host.flatten(),
        placements=2 * one.int(),
        cache=cache,
        cache_locations=torch.tensor([2, -1], device=device),
    )
    assert torch.equal(out, torch.stack([tables[1, 2], tables[0, 1]]))


def test_the_steps_in_turn_compile_and_equal_one_launch(device):
    model = Model(device, bad_index="row_zero")
    bags, (indices, offsets) = model.bags, model.request
    indices[1] = 99

    def in_turn(indices, offsets):
        indices, offsets = indices.clone(), offsets.clone()
        repairs = cw.embedding_bounds_check(bags.original_rows, indices, offsets)
        stored = cw.pruned_array_lookup(indices, offsets, bags.remap_array, bags.remap_offsets)
        tables = bags.weights, bags.table_offsets, bags.row_types, bags.column_offsets
        return cw.embedding_lookup(*tables, stored, offsets, columns=44, out_dtype=torch.float32, **FP8), repairs

    for function in in_turn, torch.compile(in_turn, fullgraph=True, backend="aot_eager"):
        out, repairs = function(indices, offsets)
        assert torch.equal(out, bags(indices, offsets))
        assert repairs == 1


def test_compiles_and_still_counts(device):
    model = Model(device, hash_load_factor=0.5, bad_index="skip")
    model.request[0][0] = 99
    assert_compiles(model.bags, *model.request, dynamic=True)
    assert model.bags.bad_count == 2


def test_exports(device):
    model = Model(device)
    model.assert_served_by(torch.export.export(model.bags, model.request).module())


@pytest.mark.gpu
def test_a_graph_replays_on_new_indices(device):
    model = Model(device)
    indices, offsets = model.request
    assert_replays(model.bags, indices % min(ORIGINAL_ROWS), offsets)  # so that any index suits any table


def test_opcheck(device):
    model, hashed = Model(device), Model(device, hash_load_factor=0.5).bags
    bags, (indices, offsets), operators = model.bags, model.request, torch.ops.crosswave
    tables = bags.weights, bags.table_offsets, bags.row_types, bags.column_offsets
    pruning = None, bags.remap_array, bags.remap_offsets, bags.original_rows
    lookup = *tables, indices, offsets, None, bags.rows, None, None, *pruning, None, None, bags.bad_count
    empty, edges = torch.full((8, 2), -1), torch.tensor([0, 8])
    for name, arguments in {
        "embedding_lookup": (*lookup, "mean", "skip", 16, 5, 12, None, 44, torch.float16),
        "pruned_array_lookup": (indices, offsets, bags.remap_array, bags.remap_offsets),
        "pruned_hashmap_lookup": (indices, offsets, hashed.hash_table, hashed.remap_offsets, 32),
        "pruned_hashmap_insert": (torch.arange(8), torch.arange(8), edges, empty, edges, 64),
        "embedding_bounds_check": (bags.rows, indices, offsets, None, "warn"),
        "embedding_quantize": (model.tables[0], "int2", 4, 4, 7, None),
        "embedding_dequantize": (cw.embedding_quantize(model.tables[0], "int8"), "int8", 8, 4, 7, torch.float16),
    }.items():
        torch.library.opcheck(getattr(operators, name), arguments)


def test_errors(device):
    model, table = Model(device), torch.zeros(3, 8, dtype=torch.uint8, device=device)
    weights = torch.ones(len(model.request[0]), device=device, requires_grad=True)
    with pytest.raises(crosswave.UnsupportedError, match="embedding_lookup is for inference"):
        model.bags(*model.request, weights)
    with pytest.raises(crosswave.UnsupportedError, match="only pooled rows are weighted"):
        Model(device, (8, 8, 8), pooling="none").bags(*model.request, weights.detach())
    with pytest.raises(crosswave.InvalidArgumentError, match="with no pooling they must share one"):
        Model(device, pooling="none")
    with pytest.raises(crosswave.InvalidArgumentError, match="8 int8 values need u8 rows of 12"):
        cw.QuantizedEmbeddingBags.from_tables([table], [8], "int8")
    with pytest.raises(crosswave.InvalidArgumentError, match="row_type is 'int3'"):
        cw.QuantizedEmbeddingBags.from_tables([table], [8], "int3")
    with pytest.raises(crosswave.InvalidArgumentError, match="offsets"):
        model.bags(model.request[0], model.request[1][:-1])
