#!/usr/bin/env python3
"""Times Transformers' Mamba models with and without Crosswave, and the host cost of one call. Prints JSON lines.

Weights are random. Times are medians of wall-clock time, Python included. The emulator runs each case and gives no
time, except the host cost of a call that has no rows and so launches nothing.
"""

import argparse
import contextlib
import importlib.util
import inspect
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

import crosswave
import crosswave.torch

EMULATED = crosswave.backend() == "emu"
DEVICE = "cpu" if EMULATED else "cuda"
BASELINE = "mamba_ssm" if importlib.util.find_spec("mamba_ssm") else "pytorch"
# Transformers 5.24 renamed it.
CACHE = "cache" if "cache" in inspect.signature(transformers.MambaModel.forward).parameters else "cache_params"
MOST_DIFFERENCE = 0.1  # relative, between the two paths' bf16 logits; unrelated ones differ by 1.4
CHECKED_LAYERS = 2  # each further layer of random weights multiplies the rounding errors of either path
MOST_SECONDS = 1.5  # of a case's runs after the warm-up; PyTorch's path takes longer than this for one prefill

Work = Callable[[], object]


@dataclass(frozen=True)
class Shape:
    family: str
    width: int
    layers: int
    vocabulary: int
    prefill_length: int
    training_length: int  # short, since PyTorch's path keeps several states for every token


SHAPES = {
    "mamba-130m": Shape("Mamba", 768, 24, 50280, 1024, 256),
    "falcon-mamba-7b": Shape("FalconMamba", 4096, 64, 65024, 1024, 128),
    "tiny": Shape("FalconMamba", 16, 2, 64, 8, 8),
}


def report(case: str, **values: object) -> None:
    print(json.dumps({"case": case, "device": crosswave.device_info().name, **values}), flush=True)


def finish() -> None:
    if not EMULATED:
        torch.cuda.synchronize()


def median_microseconds(work: Work, repeats: int, calls: int = 1, waits: bool = True) -> float:
    samples = []
    for _ in range(1 + repeats):  # the first is a warm-up
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if waits:
            finish()
        samples.append((time.perf_counter() - start) * 1e6 / calls)
        if sum(samples[1:]) * calls > MOST_SECONDS * 1e6:
            break
    return round(statistics.median(samples[1:]), 1)


def make_model(shape: Shape) -> Any:
    config = getattr(transformers, f"{shape.family}Config")(
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        vocab_size=shape.vocabulary,
        initializer_range=shape.width**-0.5,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


@dataclass
class Inference:
    model: Any
    tokens: torch.Tensor
    cache: Any = None

    def __call__(self) -> Any:
        with torch.no_grad():
            return self.model(self.tokens, **{CACHE: self.cache}, use_cache=True, logits_to_keep=1)


def prefill(model: Any, tokens: torch.Tensor) -> Inference:
    return Inference(model.eval(), tokens)


def decode(model: Any, tokens: torch.Tensor) -> Inference:
    return Inference(model, tokens[:, -1:], prefill(model, tokens)()[CACHE])


def decode_in_a_graph(model: Any, tokens: torch.Tensor) -> Work:
    step, graph = decode(model, tokens), torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # the step owns the states that the graph updates


def train(model: Any, tokens: torch.Tensor) -> Work:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.0)  # so that every run has the same weights

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def agreement(model: Any, tokens: torch.Tensor) -> dict[str, object]:
    def logits() -> torch.Tensor:
        return torch.cat([prepare(model, tokens)().logits for prepare in (prefill, decode)])

    expected = logits()
    with crosswave.torch.patch_transformers():
        difference = float((logits() - expected).norm() / expected.norm())
    return {"difference": round(difference, 5), "verified": difference <= MOST_DIFFERENCE}


def time_model(name: str, batch: int, repeats: int) -> None:
    shape = SHAPES[name]
    tokens = torch.randint(shape.vocabulary, (batch, shape.prefill_length), device=DEVICE)
    checked = agreement(make_model(replace(shape, layers=CHECKED_LAYERS)), tokens[:, :32])
    model = make_model(shape)
    steps = 1 if EMULATED else 20
    cases: list[tuple[Callable[[Any, torch.Tensor], Work], int, int]] = [
        (prefill, shape.prefill_length, 1),
        (train, shape.training_length, 1),
        (decode, 8, steps),
    ]
    for prepare, length, calls in cases if EMULATED else [*cases, (decode_in_a_graph, 8, steps)]:
        times: dict[str, float | str | None] = {}
        for key, switch in ("us", crosswave.torch.patch_transformers), ("baseline_us", contextlib.nullcontext):
            try:
                with switch():
                    elapsed = median_microseconds(prepare(model, tokens[:, :length]), repeats, calls)
                times[key] = None if EMULATED else elapsed
            except torch.OutOfMemoryError:
                times[key] = "out of memory"
            model.zero_grad()
        report(f"{name}.{prepare.__name__}", batch=batch, length=length, baseline=BASELINE, **checked, **times)


def time_host_cost(repeats: int) -> None:
    """Few enough calls between waits that the device's queue never fills."""
    x = torch.randn(1, 0 if EMULATED else 1, 768, device=DEVICE, dtype=torch.bfloat16)
    weight = torch.nn.Parameter(x.new_ones(768))
    functions = {
        "rms_norm": lambda: crosswave.torch.rms_norm(x, (768,), weight),
        "rms_norm_fn": lambda: crosswave.torch.rms_norm_fn(x, weight, None),
        "rms_norm_fn.residual": lambda: crosswave.torch.rms_norm_fn(x, weight, None, x, prenorm=True),
        "pytorch_rms_norm": lambda: torch.nn.functional.rms_norm(x, (768,), weight),
    }
    for name, work in functions.items():
        with torch.no_grad():
            elapsed = median_microseconds(work, 20 * repeats, calls=100, waits=False)
        report(f"host.{name}", rows=x.shape[1], us=elapsed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = ["host", "tiny"] if EMULATED else ["host", "mamba-130m", "falcon-mamba-7b"]
    parser.add_argument("--only", nargs="+", choices=["host", *SHAPES], default=defaults)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if min(options.batch, options.repeats) < 1:
        parser.error("--batch and --repeats must be at least 1")
    for name in options.only:
        if name == "host":
            time_host_cost(options.repeats)
        else:
            time_model(name, options.batch, options.repeats)


if __name__ == "__main__":
    main()
