"""usage: generate.py [MODEL]. Continues a prompt with a model of Transformers, and says what ran on Crosswave.

MODEL is a name on the Hugging Face Hub, or a folder. Without one it runs a small hybrid with random weights.
"""

import sys

import torch
import transformers

import crosswave.torch

device = "cpu" if crosswave.backend() == "emu" else "cuda"
patch = crosswave.torch.patch_transformers()

if len(sys.argv) > 1:
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], attn_implementation="crosswave").to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(device)
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=12)[0]))
else:
    sizes = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "mamba_n_heads": 2, "mamba_d_state": 16}
    config = transformers.BambaConfig(**sizes, **heads, attn_layer_indices=[1], eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="crosswave").to(device).eval()
    print(model.generate(torch.tensor([[1, 2, 3]], device=device), max_new_tokens=5)[0].tolist())
print(patch.report(model))
patch.close()
