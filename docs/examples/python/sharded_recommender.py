"""Trains a small recommender on any number of ranks: torchrun --nproc-per-node 2 sharded_recommender.py

Each rank serves some of the int4 embedding tables for the whole batch. An all-to-all gives it every table's result for
its own samples, which a Mamba block under DDP reads as a sequence. The number of ranks must divide 8.
"""

import argparse
import os

import torch
from torch import distributed, nn

import crosswave
import crosswave.torch as cw

TABLES, ROWS, WIDTH, BATCH, BAG, STEPS = 8, 100, 16, 8, 4, 3


def exchange(parts):
    """Sends parts[r] to rank r, and returns what each rank sent here."""
    received = parts.new_empty(parts.shape)
    distributed.all_to_all_single(received, parts.contiguous())
    return received


class ShardedEmbeddings(nn.Module):
    def __init__(self, own_tables):
        super().__init__()
        self.bags = cw.QuantizedEmbeddingBags.from_float(own_tables, "int4", out_dtype=torch.float32)

    def forward(self, indices):
        """From this rank's samples [tables, samples, BAG], padded with -1, to [samples, tables, WIDTH]."""
        ranks, samples = distributed.get_world_size(), indices.shape[1]
        ours = exchange(indices.unflatten(0, (ranks, -1))).transpose(0, 1).flatten()  # by table, then by sample
        pooled = self.bags(ours, torch.arange(0, len(ours) + 1, BAG, device=ours.device))
        return exchange(pooled.view(ranks, samples, -1, WIDTH)).transpose(0, 1).flatten(1, 2)


class MambaScorer(nn.Module):
    def __init__(self, channels=2 * WIDTH, states=4, rank=2):
        super().__init__()
        self.norm = cw.RMSNorm(WIDTH)
        self.in_proj = nn.Linear(WIDTH, 2 * channels, bias=False)
        self.conv = nn.Conv1d(channels, channels, 4, groups=channels)
        self.x_proj = nn.Linear(channels, rank + 2 * states, bias=False)
        self.dt_proj = nn.Linear(rank, channels)
        self.out_proj = nn.Linear(channels, WIDTH)
        self.a_log = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(channels, 1))
        self.d = nn.Parameter(torch.ones(channels))
        self.score = nn.Linear(WIDTH, 1)

    def forward(self, x):
        mixed = cw.mamba_inner_fn(
            self.in_proj(self.norm(x)).mT,
            self.conv.weight,
            self.conv.bias,
            self.x_proj.weight,
            self.dt_proj.weight,
            self.out_proj.weight,
            self.out_proj.bias,
            -self.a_log.exp(),
            D=self.d,
            delta_bias=self.dt_proj.bias,
        )
        return self.score((x + mixed).mean(1)).squeeze(1)


def train(device):
    """The whole batch's loss at each step, and the trained parameters."""
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    if TABLES % ranks or BATCH % ranks:
        raise SystemExit(f"{ranks} ranks cannot share {TABLES} tables and {BATCH} samples")
    seeds = torch.arange(TABLES).chunk(ranks)[rank].tolist()  # a real model would read its shard from a file
    tables = [torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(seed)).to(device) for seed in seeds]
    embeddings = ShardedEmbeddings(tables)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(MambaScorer().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    indices = torch.randint(-1, ROWS, (TABLES, BATCH, BAG)).chunk(ranks, 1)[rank].to(device)
    clicks = torch.rand(BATCH).round().chunk(ranks)[rank].to(device)
    losses = []
    for _ in range(STEPS):
        loss = nn.functional.binary_cross_entropy_with_logits(model(embeddings(indices)), clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach() / ranks)
    losses = torch.stack(losses)
    distributed.all_reduce(losses)
    return losses, model.module.state_dict()


def main():
    is_emulator = crosswave.backend() == "emu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="gloo" if is_emulator else "nccl")
    parser.add_argument("--init-method", default="env://", help="where the ranks meet; the default is torchrun's")
    parser.add_argument("--save", metavar="FILE", help="where rank 0 writes the losses and the parameters")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, or set RANK and WORLD_SIZE")

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if not is_emulator:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count())
    distributed.init_process_group(options.backend, options.init_method, rank=rank, world_size=ranks)
    try:
        losses, parameters = train("cpu" if is_emulator else "cuda")
    finally:
        distributed.destroy_process_group()
    if rank == 0:
        print("losses:", *(f"{loss:.4f}" for loss in losses))
        if options.save:
            torch.save({"losses": losses, **parameters}, options.save)


if __name__ == "__main__":
    main()
