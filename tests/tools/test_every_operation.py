"""What the bench tool promises of every operation. A new one fails here until it has its lines."""

import json

from tool_test import ToolTest

BAGS = "tables=64 batch=1048576 length=16 rows=100000000"
WEIGHTS = "k=262144 n=131072"
SIGNAL = "batch=64 channels=4096 length=65536"
HEADS = "batch=64 length=65536 heads=64"
MATRIX = "m=500000000 k=500000000 index=i64"

# Each would take gigabytes to build.
HUGE = {
    "attention": ["batch=64 heads=32 length=131072 size=128 bias=11ss"],
    "attention_backward": ["batch=64 heads=32 length=131072 size=128 causal=1"],
    "cache_append": ["batch=4096 tokens=4096 key_heads=8 heads=32 size=128 pairs=64"],
    "bsr_from_dense": ["m=262144 k=262144"],
    "bsr_mm": ["m=1048576 k=1048576 n=4096 density=0.25"],
    "bsr_to_dense": ["m=524288 k=524288"],
    "causal_conv": [SIGNAL, "batch=4096 channels=8 length=1048576 layout=channels sequence_ids=100"],
    "causal_conv_backward": [SIGNAL],
    "causal_conv_update": ["batch=1048576 channels=4096"],
    "conv2d": ["batch=4096 height=224 width=224 channels=64"],
    "convert_fp8": ["sizes=131072,131072"],
    "delta_rule": [f"{HEADS} keys=128 values=128", f"{HEADS} keys=128 values=128 gate=channel"],
    "delta_rule_backward": [f"{HEADS} keys=128 values=128"],
    "embedding_bounds_check": [BAGS],
    "embedding_dequantize": ["rows=268435456"],
    "embedding_lookup": [BAGS, f"{BAGS} ragged=1 weighted=1 remap=hashmap", f"{BAGS} placement=2 cache_hits=0.5"],
    "embedding_quantize": ["rows=268435456"],
    "gated_activation": ["rows=1073741824 n=64"],
    "gated_activation_backward": ["rows=1073741824 n=64"],
    "gemm": ["m=131072 n=131072 k=131072 beta=1 bias=rows a.pad=8"],
    "moe_gating": ["tokens=8388608 experts=1024"],
    "moe_gemm": ["tokens=16000000 top_k=64 experts=256 n=64 k=4096 combine=1"],
    "moe_weight_gradient": ["tokens=4000000 top_k=64 experts=256 n=64 k=4096"],
    "moe_sorting": ["tokens=16000000 top_k=64 experts=256 dropped=0.5"],
    "norm": ["rows=1073741824 n=64 residual=1"],
    "norm_backward": ["rows=1073741824 n=64"],
    "pack_weights": [f"{WEIGHTS} act_order=1"],
    "pruned_array_lookup": [BAGS],
    "pruned_hashmap_lookup": [BAGS],
    "quantize_rows": ["rows=16777216 n=4096"],
    "scaled_gemm": ["m=131072 n=131072 k=32768 zero_point=rows"],
    "scatter_mm": ["a_blocks=65536 b_blocks=65536 d_blocks=65536 density=0.25"],
    "sddmm": [MATRIX],
    "selective_scan": [SIGNAL],
    "selective_scan_backward": [SIGNAL],
    "selective_state_update": ["batch=1048576 channels=4096"],
    "sparse_convert": [MATRIX + " out_index=i64"],
    "sparse_from_dense": ["m=131072 k=131072"],
    "sparse_order": [MATRIX + " order_dtype=i64"],
    "sparse_to_dense": ["m=262144 k=262144 density=0.02"],
    "spmm": [MATRIX],
    "spmv": [MATRIX, "pattern=stencil27 side=400 hint=1", "pattern=rmat levels=26", f"{MATRIX} pattern=skewed"],
    "ssd": [f"{HEADS} size=64 states=128"],
    "ssd_backward": [f"{HEADS} size=64 states=128"],
    "tridiagonal": ["batch=65536 m=65536"],
    "unpack_weights": [WEIGHTS],
    "weight_only_gemm": [f"{WEIGHTS} m=4096"],
}

SCAN = "channels=4 length=6 dtype=f32"
SSD = "heads=2 length=6 size=4 states=8 dtype=f32"
DELTA = "heads=2 length=6 keys=4 values=8 dtype=f32"

# For the operations that have optional inputs: the inputs that are given files, and small problems.
FROM_FILES = {
    "attention": ("q k v", ["length=8 dtype=f16", "length=8 dtype=f16 bias=11ss alibi=heads"]),
    "bsr_mm": ("values rows columns b", ["dtype=f32 beta=1"]),
    "causal_conv": ("x weight", [SCAN, f"{SCAN} bias=1 initial_state=1"]),
    "causal_conv_backward": ("x weight dy", [SCAN, f"{SCAN} bias=1 initial_state=1 last_state=1"]),
    "causal_conv_update": ("x weight state", [SCAN, f"{SCAN} bias=1"]),
    "conv2d": ("x filter", ["height=4 width=4", "height=4 width=4 bias=1 scale=tensor"]),
    "delta_rule": ("q k v g", [DELTA, f"{DELTA} beta=1 A_log=1 dt_bias=1 initial_state=1"]),
    "delta_rule_backward": ("q k v g dout", [DELTA, f"{DELTA} beta=1 A_log=1 dt_bias=1 dlast_state=1"]),
    "embedding_lookup": ("weights indices offsets", ["batch=2", "batch=2 weighted=1"]),
    "gemm": ("a b", ["m=2 n=3 k=4 beta=1 bias=columns"]),
    "moe_gemm": (
        "a weight sorted_token_ids sorted_expert_ids sorted_count",
        ["tokens=3 n=8 k=8 combine=1", "tokens=3 n=8 k=8 bias=1 scaled=1"],
    ),
    "moe_weight_gradient": (
        "a dd sorted_token_ids sorted_expert_ids sorted_count",
        ["tokens=3 n=8 k=8", "tokens=3 n=8 k=8 scaled=1"],
    ),
    "norm": ("x", ["rows=2 n=8", "rows=2 n=8 weight=1 bias=1 residual=1 row_scale=1"]),
    "norm_backward": ("x dy", ["rows=2 n=8", "rows=2 n=8 weight=1 bias=1 residual=1 row_scale=1"]),
    "pack_weights": ("qweight scales", ["k=128 n=8"]),
    "quantize_rows": ("x", ["rows=2 n=8", "rows=2 n=8 norm=layer weight=1 bias=1 smooth=1 residual=1"]),
    "scaled_gemm": ("a b", ["m=2 n=3 k=4", "m=2 n=3 k=4 scales=tensor zero_point=rows bias=columns"]),
    "scatter_mm": ("a b offsets pairs", ["dtype=f32 beta=1"]),
    "selective_scan": ("u delta A B C", [SCAN, f"{SCAN} D=1 delta_bias=1 initial_state=1"]),
    "selective_scan_backward": ("u delta A B C dout", [SCAN, f"{SCAN} D=1 delta_bias=1 dlast_state=1"]),
    "selective_state_update": ("state u delta A B C", ["channels=4", "channels=4 D=1 delta_bias=1"]),
    "ssd": ("x dt A B C", [SSD, f"{SSD} D=1 dt_bias=1 initial_state=1"]),
    "ssd_backward": ("x dt A B C dout", [SSD, f"{SSD} D=1 dt_bias=1 dlast_state=1"]),
    "weight_only_gemm": ("a qweight scales", ["m=2 k=128 n=8", "m=2 k=128 n=8 bias=1"]),
}


class EveryOperation(ToolTest):
    def setUp(self):
        super().setUp()
        self.info = json.loads(self.bench("info", "--json").stdout)

    def test_a_huge_problem_is_explained_in_little_memory(self):
        kibibytes = 2**16 if self.info["backend"] == "emu" else 2**22  # a GPU's driver needs its share
        for operation in self.info["operations"]:
            for keys in HUGE[operation]:
                with self.subTest(f"{operation} {keys}"):
                    explained = self.bench("explain", operation, *keys.split(), limits=f"ulimit -d {kibibytes}")
                    assert "\n* " in explained.stdout

    def saved(self, problem, names, suffix):
        paths = {name: self.folder / f"{name}.{suffix}.npy" for name in names}
        self.bench("run", *problem, *[f"--out={name}={path}" for name, path in paths.items()], "--repeats", 0)
        return paths

    def test_beside_files_no_optional_input_is_random(self):
        for operation in sorted(FROM_FILES.keys() & set(self.info["operations"])):
            given, problems = FROM_FILES[operation]
            for keys in problems:
                with self.subTest(f"{operation} {keys}"):
                    files = self.saved([operation, *keys.split()], given.split(), "given")
                    problem = [operation, *keys.split(), *[f"--in={name}={path}" for name, path in files.items()]]
                    refusal = self.bench("run", *problem, "--out", "unknown=file", status=2).stderr
                    names = refusal.partition("there are")[2].split()
                    assert len(names) > len(files), refusal
                    first, second = (self.saved([*problem, f"seed={seed}"], names, seed) for seed in (2, 3))
                    changed = [name for name in names if first[name].read_bytes() != second[name].read_bytes()]
                    assert changed == []
