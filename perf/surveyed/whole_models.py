"""Transformers' models at published sizes, in bf16 with random weights. Times are wall-clock, Python included."""

import inspect
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from .running import DEVICE

Work = Callable[[], Tensor]

_QWEN = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "head_dim": 256}
_QWEN |= {"linear_num_value_heads": 32, "num_attention_heads": 16, "num_key_value_heads": 4, "intermediate_size": 9216}
# The configuration's name, its layers and vocabulary, and its other sizes.
MODELS: dict[str, tuple[str, int, int, dict[str, int]]] = {
    "mamba2-2.7b": ("Mamba2Config", 64, 50288, {"hidden_size": 2560, "num_heads": 80, "n_groups": 1}),
    "qwen3_5-4b": ("Qwen3_5TextConfig", 32, 248320, {"hidden_size": 2560, **_QWEN}),
    "tiny": (
        "Qwen3_5TextConfig",
        2,
        64,
        dict.fromkeys(_QWEN, 2)
        | {"hidden_size": 16, "head_dim": 8, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
    ),
}
RUNS, STEPS = 3, 20  # a run of decoding is several steps


@dataclass
class Case:
    model: str
    work: str
    batch: int
    length: int

    @classmethod
    def of(cls, arguments: list[str]) -> "Case":
        keys = dict(word.split("=") for word in arguments[1:])
        return cls(keys["model"], keys["work"], int(keys["batch"]), int(keys["length"]))

    def build(self, attention: str, short: bool = False, **changes: int) -> Any:
        """A `short` one has a layer of each kind. Further random layers would multiply either side's rounding."""
        name, layers, vocabulary, sizes = MODELS[self.model]
        options: dict[str, Any] = {"num_hidden_layers": 2 if short else layers, "tie_word_embeddings": True, **changes}
        if options["num_hidden_layers"] == 2 and name != "Mamba2Config":
            options["layer_types"] = ["linear_attention", "full_attention"]
        config = getattr(transformers, name)(
            **sizes, **options, vocab_size=min(vocabulary, 512) if short else vocabulary
        )
        chosen = {} if name == "Mamba2Config" else {"attn_implementation": attention}
        torch.manual_seed(0)
        with torch.device(DEVICE):
            return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, **chosen).eval()

    def prepare(self, model: Any) -> Work:
        """A function that does the work once, and returns logits or a gradient."""
        generator = torch.Generator(DEVICE).manual_seed(1)
        tokens = torch.randint(model.config.vocab_size, (self.batch, self.length), device=DEVICE, generator=generator)
        return {"prefill": _prefill, "train": _train, "decode": _decode}[self.work](model, tokens)


def _prefill(model: Any, tokens: Tensor) -> Work:
    return torch.no_grad()(lambda: model(tokens, use_cache=True, logits_to_keep=1).logits)  # type: ignore[no-any-return]


def _train(model: Any, tokens: Tensor) -> Work:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.0)  # so that every run has the same weights

    def step() -> Tensor:
        optimizer.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        return model.get_input_embeddings().weight.grad

    return step


def _decode(model: Any, tokens: Tensor) -> Work:
    """Each step adds a token to the static cache, which has room for all that are timed."""
    cache = transformers.StaticCache(model.config, max_cache_len=tokens.shape[1] + 256)
    given = {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}
    with torch.no_grad():
        model(tokens, **given, use_cache=True, logits_to_keep=1)
    token = tokens[:, -1:].clone()
    given["position_ids"] = torch.full_like(token, tokens.shape[1])
    return torch.no_grad()(lambda: model(token, **given, use_cache=True).logits)  # type: ignore[no-any-return]


def _captured(step: Work) -> Work:
    for _ in range(2):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return (logits, step)[0]  # the step owns the cache that the graph updates

    return replay


def _microseconds(work: Work, calls: int) -> float:
    samples = []
    for _ in range(1 + RUNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(samples[1:])  # the first is a warm-up


class Side:
    """One side of a case. Decoding is compiled while the sweep's other cases prepare; the rest needs the whole card."""

    def __init__(self, case: Case, attention: str) -> None:
        self.case, self.attention = case, attention
        self.modes: dict[str, Work] = {}
        if case.work == "decode":
            step = case.prepare(case.build(attention))
            self.modes["graph"] = _captured(step)
            try:
                self.modes["compiled graph"] = _captured(torch.compile(step))
            except Exception as error:
                print(f"it cannot be compiled: {type(error).__name__}: {error}"[:400], file=sys.stderr)

    def measure(self) -> dict[str, Any]:
        """The fastest mode's time, and the most memory that it holds."""
        modes, self.modes = self.modes or {"eager": self.case.prepare(self.case.build(self.attention))}, {}
        torch.cuda.reset_peak_memory_stats()
        times = {mode: _microseconds(work, STEPS if self.case.work == "decode" else 1) for mode, work in modes.items()}
        if len(times) > 1:
            print(", ".join(f"{mode} {us:.0f} us" for mode, us in times.items()), file=sys.stderr)
        mode = min(times, key=times.__getitem__)
        return {"us": times[mode], "mode": mode, "peak_bytes": torch.cuda.max_memory_allocated()}
