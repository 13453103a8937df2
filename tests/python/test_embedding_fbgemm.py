"""FBGEMM's CPU module writes the tables, and both serve them."""

import pytest
import torch
from embedding_support import remapping, request
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu.tbe.utils import quantize_embs
from support import TOLERANCES, assert_within
from torch.nn import functional

import crosswave
import crosswave.torch as cw

SparseType, PoolingMode = inference.SparseType, inference.PoolingMode

pytestmark = pytest.mark.family("embedding_lookup")

TYPES = ["fp32", "fp16", "fp8", "int8", "int4", "int2"]
ROWS, ORIGINAL_ROWS = [5, 6, 7, 8, 9, 10], [11, 20, 7, 15, 30, 12]  # FBGEMM misreads an FP8 bag with a pruned index


def fbgemm(dimensions=(4, 8, 12, 16, 20, 24), is_pruned=False, **options):
    tables = list(zip(ROWS, dimensions, map(SparseType, TYPES), strict=True))
    if is_pruned:
        pairs = zip(ORIGINAL_ROWS, ROWS, strict=True)
        options["index_remapping"] = [
            None if original == rows else remapping(original, rows) for original, rows in pairs
        ]
    fp8 = SparseType.FP8.default_config()
    return inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *table, inference.EmbeddingLocation.HOST) for table in tables],
        weight_lists=[quantize_embs(torch.randn(rows, size), kind, fp8) for rows, size, kind in tables],
        device="cpu",
        **{"output_dtype": SparseType.FP32, **options},
    )


def term_magnitudes(module, indices, offsets, *weights):
    """Of each result's terms, added up: the module serves each bag's first index alone, then its second, and so on."""
    if module.pooling_mode == PoolingMode.NONE:
        return module(indices, offsets).abs()
    total = 0
    for place in range(offsets.diff().max()):
        has_term = offsets.diff() > place
        picked, edges = offsets[:-1][has_term] + place, functional.pad(has_term.cumsum(0), (1, 0)).to(offsets.dtype)
        total = total + module(indices[picked], edges, *(x[picked] for x in weights)).double().abs()
    return total


def assert_agree(bags, module, device, indices, offsets, *weights):
    ours = bags.to(device)(*(x.to(device) for x in (indices, offsets, *weights)))
    theirs = module(indices.clone(), offsets.clone(), *weights)
    assert ours.dtype == theirs.dtype
    assert_within(ours.cpu(), theirs, TOLERANCES[ours.dtype] * term_magnitudes(module, indices, offsets, *weights))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling_mode": PoolingMode.MEAN, "output_dtype": SparseType.FP16, "row_alignment": 16},
        {"pooling_mode": PoolingMode.NONE, "dimensions": [8] * 6},
        {"output_dtype": SparseType.BF16, "fp8_exponent_bits": 5, "fp8_exponent_bias": 14},
        {"feature_table_map": [0, 1, 2, 3, 4, 5, 3]},
        {"is_pruned": True},
        {"is_pruned": True, "indices_dtype": torch.int64},
        {"is_pruned": True, "use_array_for_index_remapping": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("row_alignment", [None, 8])
def test_from_the_module(device, options, row_alignment):
    module = fbgemm(**options)
    rows = ORIGINAL_ROWS if "is_pruned" in options else module.rows_per_table.tolist()
    indices, offsets = request(rows, dtype=module.indices_dtype)
    weights = [] if "pooling_mode" in options else [torch.randn(len(indices))]
    bags = cw.QuantizedEmbeddingBags.from_fbgemm(module, row_alignment=row_alignment)
    assert (bags.weights is module.weights_host) == (row_alignment is None)
    assert_agree(bags, module, device, indices, offsets, *weights)


def test_the_hash_table_of_a_gpu_module(device):
    module, fbgemm_operators = fbgemm(is_pruned=True), torch.ops.fbgemm
    edges, stored_rows = module.index_remappings_array_offsets, module.index_remappings_array
    keys = torch.cat([torch.arange(size) for size in edges.diff()]).int()
    theirs, ours = torch.full((2, 2 * edges[-1], 2), -1, dtype=torch.int32)
    fbgemm_operators.pruned_hashmap_insert(keys, stored_rows, edges.int(), theirs, 2 * edges)
    cw.pruned_hashmap_insert(keys, stored_rows, edges, ours, 2 * edges, hash_bits=32)
    assert torch.equal(ours, theirs)

    module.index_remapping_hash_table, module.index_remapping_hash_table_offsets = theirs, 2 * edges
    bags, arguments = cw.QuantizedEmbeddingBags.from_fbgemm(module), (*request(ORIGINAL_ROWS), theirs, 2 * edges)
    assert bags.hash_table is theirs
    assert_agree(bags, module, device, *arguments[:2])
    found = cw.pruned_hashmap_lookup(*(x.to(device) for x in arguments), hash_bits=32)
    assert torch.equal(found.cpu(), fbgemm_operators.pruned_hashmap_lookup(*arguments))


def test_features_that_share_a_pruned_table_share_its_map(device):
    plain = fbgemm(is_pruned=True)
    torch.manual_seed(0)
    bags = cw.QuantizedEmbeddingBags.from_fbgemm(fbgemm(is_pruned=True, feature_table_map=[*range(6), 0])).to(device)
    indices, offsets = request(ORIGINAL_ROWS)
    expected, sizes = (
        torch.cat([x, x[:, :4]], 1) for x in (plain(indices, offsets), term_magnitudes(plain, indices, offsets))
    )
    again = torch.cat([indices, indices[: offsets[3]]]), torch.cat([offsets, offsets[-1] + offsets[1:4]])
    assert_within(bags(*(x.to(device) for x in again)).cpu(), expected, TOLERANCES[expected.dtype] * sizes)


def test_bad_indices_are_treated_alike(device):
    module, (indices, offsets) = fbgemm(is_pruned=True), request(ORIGINAL_ROWS)
    indices[2], indices[-1] = 1000, -7
    bags = cw.QuantizedEmbeddingBags.from_fbgemm(module)
    assert_agree(bags, module, device, indices, offsets)
    assert bags.bad_count == 2


def test_from_its_tensors(device):
    module = fbgemm()
    dimensions = module.D_offsets.diff().tolist()
    buffers = module.weights_host, module.weights_offsets, module.weights_tys, module.D_offsets
    absent = {"host_weights": module.weights_uvm, "remap_array": module.index_remappings_array}
    for bags in (
        cw.QuantizedEmbeddingBags.from_tables(module.split_embedding_weights(), dimensions, TYPES),
        cw.QuantizedEmbeddingBags(*buffers, **absent, placements=module.weights_placements, row_alignment=1),
    ):
        assert_agree(bags.float(), module, device, *request(ROWS))


@pytest.mark.parametrize("row_type", TYPES)
def test_quantising_gives_its_bytes(device, row_type):
    values = 100 * torch.randn(6, 16)
    codes, header = quantize_embs(values, SparseType(row_type), SparseType.FP8.default_config())
    ours = cw.embedding_quantize(values.to(device), row_type, row_alignment=1, fp8_largest=240)
    assert torch.equal(ours.cpu(), codes if header is None else torch.cat([header, codes], 1))


@pytest.mark.parametrize("options", [{"reverse_qparam": True}, {"output_dtype": SparseType.INT8}])
def test_what_is_not_offered_raises(options):
    with pytest.raises(crosswave.UnsupportedError, match=next(iter(options))):
        cw.QuantizedEmbeddingBags.from_fbgemm(fbgemm(**options))
