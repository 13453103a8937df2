"""usage: generate.py [MODEL]. Continues a prompt with a Mamba or Falcon-Mamba model of Transformers, on Crosswave.

MODEL is a name on the Hugging Face Hub, or a folder. Without one it runs a small model with random weights.
"""

import sys

import torch
import transformers

import crosswave.torch

device = "cpu" if crosswave.backend() == "emu" else "cuda"
patch = crosswave.torch.patch_transformers()

if len(sys.argv) > 1:
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(device)
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=12)[0]))
else:
    config = transformers.MambaConfig(vocab_size=100, hidden_size=16, num_hidden_layers=2, eos_token_id=None)
    model = transformers.MambaForCausalLM(config).to(device).eval()
    print(model.generate(torch.tensor([[1, 2, 3]], device=device), max_new_tokens=5)[0].tolist())
print("the last kernel was", crosswave.last_instance())
patch.close()
