"""Times mamba-ssm's Triton kernels for SSD, or for one token its state update. It needs no compiled extension."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch_timing import TYPES, read_keys, uniform
from triton_timing import pass_to_time, rates_of_decay, tuned_microseconds

KNOWN_KEYS = {"batch", "length", "heads", "groups", "size", "states", "dtype"}
KNOWN_KEYS |= {"softplus", "D", "dt_bias", "last_state", "update_state"}
CHUNK_SIZE = 256  # Mamba-2's own


def prepare(scan: Any, update: Any, arguments: list[str]) -> Callable[[], object]:
    keys = read_keys(arguments, {"ssd", "ssd_backward"}, KNOWN_KEYS)
    batch, length, heads, size, states = (int(keys[key]) for key in ("batch", "length", "heads", "size", "states"))
    groups, dtype = int(keys.get("groups", 1)), TYPES[keys.get("dtype", "bf16")]
    softplus = keys.get("softplus") == "1"
    x, dt = uniform((batch, length, heads, size), dtype), uniform((batch, length, heads), dtype, -2 * softplus)
    b, c = (uniform((batch, length, groups, states), dtype) for _ in range(2))
    a = -rates_of_decay(heads)
    vectors = {name: uniform((heads,), torch.float32, 0, 0.5) for name in ("D", "dt_bias") if keys.get(name) == "1"}
    if keys.get("update_state") != "1":
        return pass_to_time(
            lambda: scan(x, dt, a, b, c, CHUNK_SIZE, **vectors, dt_softplus=softplus),
            [x, dt, a, b, c, *vectors.values()],
            arguments[0] == "ssd_backward",
        )
    if length != 1:
        raise ValueError("the peer updates a state in place for one token only")
    # Strides of 0 tell it that a head has one rate, which is its fast path.
    state, steps = uniform((batch, heads, size, states), torch.float32), dt[:, 0, :, None].expand(-1, -1, size)
    rates = a[:, None, None].expand(-1, size, states)
    columns = {name: vector[:, None].expand(-1, size) for name, vector in vectors.items()}
    return lambda: update(state, x[:, 0], steps, rates, b[:, 0], c[:, 0], **columns, dt_softplus=softplus)


def microseconds(arguments: list[str], library: Path | None) -> float:
    scan = importlib.import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    update = importlib.import_module("mamba_ssm.ops.triton.selective_state_update").selective_state_update
    return tuned_microseconds(lambda: prepare(scan, update, arguments))


warm_up = microseconds
