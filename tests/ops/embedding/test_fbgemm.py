"""Agreement with the real fbgemm-gpu-cpu package: its module writes the blobs, and both libraries serve them."""

import ctypes
import itertools
import os
import warnings
from pathlib import Path

import pytest

pytest.importorskip("fbgemm_gpu", reason="it needs scripts/setup.sh oracles")

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import FP8QuantizationConfig, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.tbe.utils import quantize_embs
from tool_test import ToolTest

FBGEMM = torch.ops.fbgemm
TYPES = [SparseType.FP32, SparseType.FP16, SparseType.FP8, SparseType.INT8, SparseType.INT4, SparseType.INT2]
INDEX_TYPES = [torch.int32, torch.int64]
FP8 = FP8QuantizationConfig(4, 7)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )

    @classmethod
    def of(cls, tensor):
        dtype = {torch.int32: 9, torch.int64: 10}[tensor.dtype]
        return cls(tensor.data_ptr(), dtype, tensor.dim(), tuple(tensor.shape), tensor.stride())


class InsertArgs(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("tensors", Tensor * 5), ("hash_bits", ctypes.c_int32))


def make_model(tables, fp8=FP8, **options):
    """A CPU module of random tables, each given as (rows, dimension, type)."""
    model = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *table, EmbeddingLocation.HOST) for table in tables],
        device="cpu",
        output_dtype=options.pop("output_dtype", SparseType.FP32),
        fp8_exponent_bits=fp8.get("exponent_bits"),
        fp8_exponent_bias=fp8.get("exponent_bias"),
        **options,
    )
    model.initialize_weights()
    model.assign_embedding_weights([quantize_embs(torch.randn(rows, size), kind, fp8) for rows, size, kind in tables])
    return model


def make_bags(rows, batch, dtype, longest=12):
    lengths = torch.randint(0, longest + 1, (len(rows), batch))
    indices = torch.cat([torch.randint(0, count, (int(row.sum()),)) for count, row in zip(rows, lengths, strict=True)])
    return indices.to(dtype), running_sum(lengths.flatten().tolist()).to(dtype)


def running_sum(values):
    return torch.tensor([0, *itertools.accumulate(values)])


def make_remapping(original, kept):
    remapping = torch.full((original,), -1, dtype=torch.int32)
    remapping[torch.randperm(original)[:kept]] = torch.arange(kept, dtype=torch.int32)
    return remapping


class Fbgemm(ToolTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(2026)
        warnings.simplefilter("ignore", UserWarning)  # about how FBGEMM's own helpers copy tensors

    def ours(self, operation, keys, inputs, *outputs):
        """Also checks our float64 reference, by asking the tool to verify."""
        arguments = ["run", operation, *keys.split(), "--verify", "--repeats", 0]
        for name, tensor in inputs.items():
            np.save(self.folder / f"{name}.npy", tensor.numpy())
            arguments += ["--in", f"{name}={self.folder / name}.npy"]
        for name in outputs:
            arguments += ["--out", f"{name}={self.folder / name}.out.npy"]
        self.bench(*arguments)
        results = [torch.from_numpy(np.load(self.folder / f"{name}.out.npy")) for name in outputs]
        return results[0] if len(results) == 1 else results

    def lookup(self, model, keys, indices, offsets, **more):
        blob = {
            "weights": model.weights_host,
            "table_offsets": model.weights_offsets,
            "row_types": model.weights_tys,
            "column_offsets": model.D_offsets,
            "rows": model.rows_per_table,
        }
        keys = f"row_alignment={model.row_alignment} out_dtype=f32 {keys}"
        return self.ours("embedding_lookup", keys, {**blob, "indices": indices, "offsets": offsets, **more}, "out")

    def assert_close(self, ours, theirs, relative=1e-5):
        """Both sum up to a dozen terms of a few units in f32, in different orders."""
        assert float(theirs.abs().max()) > 0.5
        torch.testing.assert_close(ours, theirs.float(), rtol=relative, atol=2e-5)

    def assert_same(self, ours, theirs):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    def test_lookup_of_each_row_type(self):
        for kind, pooling, weighted in itertools.product(TYPES, [PoolingMode.SUM, PoolingMode.MEAN], [False, True]):
            with self.subTest(kind=kind, pooling=pooling, weighted=weighted):
                alignment, dtype = (1, torch.int64) if weighted else (16, torch.int32)
                model = make_model([(50, 128, kind), (7, 48, kind)], pooling_mode=pooling, row_alignment=alignment)
                indices, offsets = make_bags([50, 7], 5, dtype)
                if kind != SparseType.FP8:  # FBGEMM's CPU kernel for FP8 gives garbage after a pruned index
                    indices[::7] = -1
                more = {"index_weights": torch.randn(len(indices))} if weighted else {}
                ours = self.lookup(model, f"pooling={pooling.name.lower()}", indices, offsets, **more)
                self.assert_close(ours, model(indices, offsets, *more.values()))

    def test_mixed_and_shared_tables_in_each_float_output(self):
        tables = [(20 + size, size, kind) for size, kind in zip([4, 64, 16, 260, 40, 32], TYPES, strict=True)]
        features = [0, 1, 2, 3, 4, 5, 3]
        for output, name, step in [
            (SparseType.FP32, "f32", 1e-5),
            (SparseType.FP16, "f16", 2**-10),
            (SparseType.BF16, "bf16", 2**-7),
        ]:
            with self.subTest(output=name):
                model = make_model(tables, feature_table_map=features, output_dtype=output)
                indices, offsets = make_bags([tables[table][0] for table in features], 3, torch.int32)
                self.assert_close(
                    self.lookup(model, f"out_dtype={name}", indices, offsets), model(indices, offsets), step
                )

    def test_lookup_without_pooling(self):
        for kind in TYPES:
            with self.subTest(kind=kind):
                model = make_model([(30, 48, kind), (9, 48, kind)], pooling_mode=PoolingMode.NONE)
                indices, offsets = make_bags([30, 9], 3, torch.int32)
                self.assert_close(self.lookup(model, "pooling=none", indices, offsets), model(indices, offsets))

    def test_one_launch_equals_the_pruned_and_checked_module(self):
        tables = [(40, 32, SparseType.INT4), (25, 16, SparseType.INT8), (10, 8, SparseType.FP16)]
        originals = [100, 25, 64]
        for use_array in [True, False]:
            with self.subTest(use_array=use_array):
                remappings = [make_remapping(100, 40), None, make_remapping(64, 10)]
                model = make_model(tables, index_remapping=remappings, bounds_check_mode=BoundsCheckMode.IGNORE)
                indices, offsets = make_bags(originals, 6, torch.int32)
                indices[3::11] = 1000
                more = {"original_rows": model.original_rows_per_table}
                if use_array:
                    more |= {
                        "remap_array": model.index_remappings_array,
                        "remap_offsets": model.index_remappings_array_offsets,
                    }
                else:  # on a CPU the module keeps no hash table as a tensor, so its operator fills one
                    slots = running_sum([96, 0, 32])
                    table = torch.full((128, 2), -1, dtype=torch.int32)
                    keys = torch.cat([torch.arange(100), torch.arange(64)]).int()
                    FBGEMM.pruned_hashmap_insert(
                        keys, torch.cat(remappings[::2]), running_sum([100, 0, 64]).int(), table, slots
                    )
                    more |= {"hash_table": table, "remap_offsets": slots}
                ours = self.lookup(model, "bad_index=row_zero", indices, offsets, **more)
                self.assert_close(ours, model(indices, offsets))

    def test_hashmap_bytes_and_lookups(self):
        library = ctypes.CDLL(Path(os.environ["CROSSWAVE_BENCH"]).parents[1] / "lib/libcrosswave.so")
        for key_type, table_type in itertools.product(INDEX_TYPES, INDEX_TYPES):
            with self.subTest(keys=key_type, table=table_type):
                bits = torch.iinfo(key_type).bits
                slots = running_sum([331, 0, 256])  # a prime, a table that is not pruned, and a power of two
                keys, offsets = make_bags([300, 50, 250], 4, key_type, longest=120)  # with repeats
                if key_type == table_type == torch.int64:
                    keys[::3] += 1 << 40
                rows = torch.randint(-1, 9, keys.shape, dtype=key_type)
                theirs = torch.full((int(slots[-1]), 2), -1, dtype=table_type)
                ours = theirs.clone()
                FBGEMM.pruned_hashmap_insert(keys, rows, offsets, theirs, slots)
                args = InsertArgs(
                    ctypes.sizeof(InsertArgs), tuple(map(Tensor.of, [keys, rows, offsets, ours, slots])), bits
                )
                assert library.cw_pruned_hashmap_insert(ctypes.byref(args)) == 0
                assert int((theirs[:, 0] != -1).sum()) > 100
                self.assert_same(ours, theirs)

                keys[::2] += 1  # some are now absent
                inputs = {"indices": keys, "offsets": offsets, "hash_table": theirs, "remap_offsets": slots}
                found = self.ours("pruned_hashmap_lookup", f"hash_bits={bits}", inputs, "out")
                self.assert_same(found, FBGEMM.pruned_hashmap_lookup(*inputs.values()))

    def test_array_lookup(self):
        for index_type, array_type in itertools.product(INDEX_TYPES, INDEX_TYPES):
            with self.subTest(indices=index_type, array=array_type):
                indices, offsets = make_bags([90, 1000, 33], 7, index_type)
                array = torch.cat([make_remapping(90, 40), make_remapping(33, 30)]).to(array_type)
                inputs = {
                    "indices": indices,
                    "offsets": offsets,
                    "remap_array": array,
                    "remap_offsets": running_sum([90, 0, 33]),
                }
                self.assert_same(
                    self.ours("pruned_array_lookup", "", inputs, "out"), FBGEMM.pruned_array_lookup(*inputs.values())
                )

    def test_bounds_check(self):
        rows = torch.tensor([30, 5, 100])
        for dtype, (mode, name) in itertools.product(
            INDEX_TYPES, [(BoundsCheckMode.WARNING, "warn"), (BoundsCheckMode.IGNORE, "ignore")]
        ):
            with self.subTest(dtype=dtype, mode=name):
                indices, offsets = make_bags([40, 8, 110], 9, dtype)
                indices[::9], indices[4::13] = -1, -5
                offsets[0], offsets[5], offsets[12], offsets[-3], offsets[-1] = -2, 1, offsets[15], 9999, 3
                warning = torch.zeros(1, dtype=torch.int64)
                inputs = {"rows": rows, "indices": indices, "offsets": offsets, "warning": warning}
                ours = self.ours("embedding_bounds_check", f"mode={name}", inputs, "indices", "offsets", "warning")
                FBGEMM.bounds_check_indices(rows, indices, offsets, int(mode), warning)
                self.assert_same(ours, [indices, offsets, warning])

    def test_quantised_bytes(self):
        values = torch.randn(40, 96) * torch.logspace(-3, 2.5, 40)[:, None]
        values[0], values[1] = 0, 1.5
        for kind, fp8 in [*((kind, FP8) for kind in TYPES), (SparseType.FP8, FP8QuantizationConfig(5, 15))]:
            with self.subTest(kind=kind, fp8=fp8.config):
                codes, header = quantize_embs(values, kind, fp8)
                theirs = codes if header is None else torch.cat([header, codes], dim=1)
                keys = f"type={kind.value} row_alignment=1 fp8_exponent_bits={fp8.get('exponent_bits')}"
                keys += f" fp8_exponent_bias={fp8.get('exponent_bias')}"
                ours = self.ours(
                    "embedding_quantize", f"{keys} fp8_largest={fp8.get('max_position')}", {"values": values}, "table"
                )
                self.assert_same(ours, theirs)

    def test_every_fp8_code(self):
        codes = torch.arange(256).to(torch.uint8).reshape(8, 32)
        for bits, bias in [(4, 7), (5, 15), (3, 2)]:
            keys = f"type=fp8 dimension=32 fp8_exponent_bits={bits} fp8_exponent_bias={bias}"
            self.assert_same(
                self.ours("embedding_dequantize", keys, {"table": codes}, "values"),
                FBGEMM.HFP8QuantizedToFloat(codes, bits, bias),
            )
