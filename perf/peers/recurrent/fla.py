"""Times flash-linear-attention's chunked gated delta rule and KDA."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch_timing import TYPES, read_keys, uniform
from triton_timing import pass_to_time, rates_of_decay, tuned_microseconds

KNOWN_KEYS = {"batch", "length", "heads", "groups", "keys", "values", "dtype", "normalize", "last_state"}
KNOWN_KEYS |= {"gate", "gate_dtype", "lower_bound", "dt_bias"}


def prepare(rules: dict[str, Any], arguments: list[str]) -> Callable[[], object]:
    keys = read_keys(arguments, {"delta_rule", "delta_rule_backward"}, KNOWN_KEYS)
    batch, length, heads, key_size, value_size = (
        int(keys[key]) for key in ("batch", "length", "heads", "keys", "values")
    )
    dtype, gate = TYPES[keys.get("dtype", "bf16")], keys.get("gate", "head")
    q, k = (uniform((batch, length, int(keys.get("groups", heads)), key_size), dtype) for _ in range(2))
    v, beta = uniform((batch, length, heads, value_size), dtype), uniform((batch, length, heads), dtype, 0)
    columns = (heads, key_size) if gate == "channel" else (heads,)
    g = uniform((batch, length, *columns), TYPES[keys.get("gate_dtype", "f32")], -2, 0)

    options: dict[str, Any] = {"use_qk_l2norm_in_kernel": keys.get("normalize") == "1"}
    options["output_final_state"] = arguments[0] == "delta_rule" and keys.get("last_state") != "0"
    if "lower_bound" in keys:  # which allows its fastest kernels
        options |= {"use_gate_in_kernel": True, "safe_gate": True, "lower_bound": float(keys["lower_bound"])}
        options["A_log"] = rates_of_decay(heads).log()
        options["dt_bias"] = uniform(columns, torch.float32).flatten() if keys.get("dt_bias") == "1" else None
    else:
        g *= rates_of_decay(g[0, 0].numel()).view(columns)
    inputs = [q, k, v, g, beta]
    return pass_to_time(lambda: rules[gate](*inputs, **options)[0], inputs, arguments[0] == "delta_rule_backward")


def microseconds(arguments: list[str], library: Path | None) -> float:
    rules = {
        "head": importlib.import_module("fla.ops.gated_delta_rule").chunk_gated_delta_rule,
        "channel": importlib.import_module("fla.ops.kda").chunk_kda,
    }
    return tuned_microseconds(lambda: prepare(rules, arguments))


warm_up = microseconds
