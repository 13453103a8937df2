#!/usr/bin/env python3
"""Prints a pretrained language model's perplexity, as it is and after `quantize_model`, as lines of JSON.

The text is by default Python's own help topics. The emulator would take hours over it, so there the quantised weights
are spelt out and multiplied by PyTorch, in f32 and with no quantiser of inputs.
"""

import argparse
import copy
import json
import math
import typing
import warnings
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import crosswave
import crosswave.torch as cw
from crosswave.torch.quant_rounding import Format

EMULATED = crosswave.backend() == "emu"
WINDOW = 512


def perplexity(model: Any, tokens: torch.Tensor) -> float:
    windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, 1, WINDOW).to(model.device)
    return math.exp(sum(float(model(window, labels=window).loss) for window in windows) / len(windows))


def spelt_out(model: Any) -> Any:
    for name, layer in list(model.named_modules()):
        if isinstance(layer, cw.ScaledLinear):
            plain = torch.nn.Linear(layer.in_features, layer.out_features, device="meta")
            plain.weight, plain.bias = torch.nn.Parameter(layer.dequantize()), layer.bias
            model.set_submodule(name, plain)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument(
        "--formats", nargs="+", choices=typing.get_args(Format), default=["int8", "fp8", "int4", "nvfp4"]
    )
    parser.add_argument("--text", type=Path, metavar="FILE")
    parser.add_argument("--tokens", type=int, default=2048, help="how many of the text's to take (2048)")
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8-sig") if options.text else topics["types"] + topics["specialnames"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0, : max(options.tokens, 0)]
    if len(tokens) < WINDOW:
        parser.error(f"there are {len(tokens)} tokens: a window needs {WINDOW}")

    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", "layers with float32 inputs")
    dtype, device = (torch.float32, "cpu") if EMULATED else (torch.bfloat16, "cuda")
    original = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(device)
    for format in None, *options.formats:
        model = original if format is None else cw.quantize_model(copy.deepcopy(original), format, progress=False)
        value = perplexity(spelt_out(model) if EMULATED else model, tokens)
        print(
            json.dumps({"model": options.model, "format": format or "float", "perplexity": round(value, 2)}), flush=True
        )


if __name__ == "__main__":
    main()
