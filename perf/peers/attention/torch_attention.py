"""Times a case of perf/cases/attention.tsv through PyTorch's scaled_dot_product_attention.

The inputs have the distributions that crosswave-bench draws from.
"""

import warnings

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_timing import TYPES, median_microseconds, read_keys, uniform

KNOWN_KEYS = {"batch", "heads", "key_heads", "length", "queries", "keys", "size", "value_size"} | {
    "dtype",
    "causal",
    "bias",
    "bias_dtype",
    "padding",
    "atomics",
}


def time_back_end(arguments: list[str], back_end: str) -> float:
    keys = read_keys(arguments, {"attention", "attention_backward"}, KNOWN_KEYS)
    backward = arguments[0] == "attention_backward"
    dtype = TYPES[keys.get("dtype", "bf16")]
    batch, heads, size = (int(keys[name]) for name in ("batch", "heads", "size"))
    key_heads, value_size = int(keys.get("key_heads", heads)), int(keys.get("value_size", size))
    queries, length = (int(keys.get(name) or keys["length"]) for name in ("queries", "keys"))

    inputs = [
        uniform((batch, heads, queries, size), dtype, -2, 2),
        uniform((batch, key_heads, length, size), dtype, -2, 2),
        uniform((batch, key_heads, length, value_size), dtype),
    ]
    if "padding" in keys:
        if (keys["bias"], keys.get("bias_dtype"), keys["padding"]) != ("b11s", "bool", "right"):
            raise ValueError("the only padding that it times is bias=b11s bias_dtype=bool padding=right")
        kept = torch.randint(length * 2 // 5, length + 1, (batch, 1, 1, 1), device="cuda")
        inputs.append(torch.arange(length, device="cuda") < kept)
    elif "bias_dtype" in keys:
        raise ValueError("it takes bias_dtype only with padding")
    elif "bias" in keys:
        extents = zip(keys["bias"], (batch, heads, queries, length), strict=True)
        inputs.append(uniform(tuple(1 if letter == "1" else extent for letter, extent in extents), dtype, -2, 2))
    leaves = [tensor.requires_grad_(backward) for tensor in inputs if tensor.is_floating_point()]

    def forward() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(
            *inputs, is_causal=keys.get("causal") == "1", enable_gqa=key_heads != heads
        )

    with sdpa_kernel(getattr(SDPBackend, back_end)):
        if not backward:
            return median_microseconds(forward)
        output = forward()
        gradient = torch.empty_like(output).uniform_(-1, 1)
        return median_microseconds(lambda: torch.autograd.grad(output, leaves, gradient, retain_graph=True))


def least_microseconds(arguments: list[str], back_ends: list[str]) -> float:
    """Over those of these names of SDPBackend that take the case."""
    times: list[float] = []
    refusals: list[str] = []
    for back_end in back_ends:
        try:
            with warnings.catch_warnings(), torch.cuda.stream(torch.cuda.Stream()):
                warnings.simplefilter("ignore")  # a back end explains each refusal in warnings
                times.append(time_back_end(arguments, back_end))
        except torch.cuda.OutOfMemoryError:
            raise  # no refusal: this back end may be the fastest
        except RuntimeError as error:
            refusals.append(f"{back_end}: {error}")
    if not times:
        raise RuntimeError(f"PyTorch has no GPU back end for the case. {' '.join(refusals)}")
    return min(times)
