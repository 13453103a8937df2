"""Two gloo ranks, which meet in a file and talk on loopback."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import assert_near

EXAMPLE = str(Path(__file__).parents[2] / "docs/examples/python/sharded_recommender.py")
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def command(folder, name):
    return [EXAMPLE, "--backend=gloo", f"--init-method=file://{folder}/{name}.store", f"--save={folder}/{name}.pt"]


def run_two_ranks(*arguments):
    environment = {**os.environ, **ENVIRONMENT, "WORLD_SIZE": "2"}
    ranks = [subprocess.Popen([sys.executable, *arguments], env={**environment, "RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.family("embedding_lookup", "selective_scan", "causal_conv", "norm")
def test_two_ranks_train_as_one_does(tmp_path, monkeypatch):
    for name, value in {**ENVIRONMENT, "RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", command(tmp_path, "one"))
    runpy.run_path(EXAMPLE, run_name="__main__")

    run_two_ranks(*command(tmp_path, "two"))

    one, two = (torch.load(tmp_path / f"{name}.pt") for name in ("one", "two"))
    assert one["losses"][-1] < one["losses"][0]
    for name, expected in one.items():
        assert_near(two[name], expected, name=name)


@pytest.mark.family("weight_only_gemm")
def test_ddp_broadcasts_a_quantized_layer(tmp_path):
    run_two_ranks(Path(__file__).with_name("quant_ranks.py"), tmp_path / "store")
