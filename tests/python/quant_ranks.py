"""usage: quant_ranks.py STORE. One of two ranks, each with its own QuantizedLinear, which DDP makes rank 0's."""

import os
import sys

import torch
from quant_support import K, N, assert_holds, checkpoint, gptq_layer
from torch import distributed, nn

import crosswave

if __name__ == "__main__":
    rank, device = int(os.environ["RANK"]), "cpu" if crosswave.backend() == "emu" else "cuda"
    distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
    torch.manual_seed(0)
    checkpoints = [checkpoint(device, act_order=True)[0], checkpoint(device)[0]]
    layer, x = gptq_layer(checkpoints[rank]), torch.randn(2, K, device=device).half()
    model = nn.parallel.DistributedDataParallel(nn.Sequential(layer, nn.LayerNorm(N, device=device).half()))
    model(x).sum().backward()
    assert_holds(layer, checkpoints[0])
    assert torch.equal(layer(x), gptq_layer(checkpoints[0])(x))
    distributed.destroy_process_group()
