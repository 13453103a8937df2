"""The sharded example on two gloo ranks, which meet in a file and talk on loopback, against one rank."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import assert_near

pytestmark = pytest.mark.family("embedding_lookup", "selective_scan", "causal_conv", "norm")

EXAMPLE = str(Path(__file__).parents[2] / "docs/examples/python/sharded_recommender.py")


def command(folder, name):
    return [EXAMPLE, "--backend=gloo", f"--init-method=file://{folder}/{name}.store", f"--save={folder}/{name}.pt"]


def test_two_ranks_train_as_one_does(tmp_path, monkeypatch):
    for name, value in {"GLOO_SOCKET_IFNAME": "lo", "RANK": "0", "WORLD_SIZE": "1", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", command(tmp_path, "one"))
    runpy.run_path(EXAMPLE, run_name="__main__")

    ranks = [
        subprocess.Popen(
            [sys.executable, *command(tmp_path, "two")], env={**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    one, two = (torch.load(tmp_path / f"{name}.pt") for name in ("one", "two"))
    assert one["losses"][-1] < one["losses"][0]
    for name, expected in one.items():
        assert_near(two[name], expected, name=name)
