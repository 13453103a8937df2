"""perf/survey.py, which compares each shape's results before it times them."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import crosswave
import crosswave.torch as cw


@pytest.fixture
def survey(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "perf")
    return importlib.import_module("survey")


@pytest.fixture
def run(survey, monkeypatch, tmp_path):
    def run_survey(*arguments):
        out = tmp_path / "survey.jsonl"
        monkeypatch.setattr(sys, "argv", ["survey.py", "--count", "60", "--out", str(out), *arguments])
        return survey.main(), [json.loads(line) for line in out.read_text().splitlines()]

    return run_survey


@pytest.mark.family(
    "gemm",
    "attention",
    "norm",
    "causal_conv",
    "conv2d",
    "moe_gemm",
    "scaled_gemm",
    "spmm",
    "weight_only_gemm",
    "bsr_mm",
    "embedding_lookup",
)
def test_every_family_agrees_with_pytorch(survey, run):
    status, lines = run()
    assert status == 0
    assert {line["family"] for line in lines} == {family.__name__ for family in survey.FAMILIES}
    assert {line["pass"] for line in lines} == {"forward", "backward"}
    assert all(("us" in line) != survey.EMULATED for line in lines)


@pytest.mark.family("norm")
def test_a_wrong_result_is_not_timed(run, monkeypatch):
    for name in ("rms_norm", "layer_norm"):
        right = getattr(cw, name)
        monkeypatch.setattr(cw, name, lambda *operands, right=right, **options: 1.1 * right(*operands, **options))
    status, lines = run("--only", "norm")
    assert status == 1
    assert {line["error"] for line in lines} == {"the results differ"}
    assert not any("us" in line for line in lines)


CHIPS = (
    ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90a", "sm_120"]
    if crosswave.backend() == "emu"
    else ["the card"]
)


@pytest.mark.family("gemm", "attention", "norm", "causal_conv", "conv2d", "moe_gemm", "scaled_gemm")
@pytest.mark.parametrize("chip", CHIPS)
def test_no_shape_selects_an_untuned_instance(chip):
    """tests/tools/test_selection.py has the families that take no meta tensors, or are not in the survey."""
    families = "linear", "attention", "norm", "causal_conv", "conv2d", "experts", "fp8", "int4"
    command = [sys.executable, "-B", Path(__file__).with_name("selected_instances.py"), *families]
    done = subprocess.run(command, env=os.environ | {"CROSSWAVE_EMU_ARCH": chip}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    calls = [line.split("\t") for line in done.stdout.splitlines()]
    assert len(calls) > 200
    untuned = [
        (words, operation, instance)
        for words, operation, instance in calls
        # Off Hopper, attention's `general` is the instance that is shaped for heads of 256.
        if re.search("general|strided", instance) and not (words.endswith("size=256") and chip != "sm_90a")
    ]
    assert untuned == []


def test_the_report(survey, capsys):
    lines = [
        {"family": "norm", "pass": "forward", "shape": shape, "us": us, "baseline_us": 8}
        for shape, us in [("fast", 1), ("slow", 16), ("middling", 4)]
    ]
    survey.report(lines, worst=1)
    printed = capsys.readouterr().out.splitlines()
    assert printed[:2] == ["0.50  norm forward: slow (16.0 us)", ""]
    assert printed[-1] == "| all | 3 | 0.50 | 2.00 | 2.00 | 1 |"


@pytest.mark.family("delta_rule", "causal_conv", "norm", "attention")
@pytest.mark.parametrize("work", ["prefill", "train", "decode"])
def test_a_whole_model_is_verified_against_pytorch(survey, monkeypatch, work):
    layer = importlib.import_module("layers.whole_model")
    case = layer.Case("tiny", work, 2, 9)
    assert layer.agrees(case)
    norms = importlib.import_module("crosswave.torch.models.norms")
    monkeypatch.setattr(norms, "general_norm", lambda x, *rest: x)
    assert not layer.agrees(case)


@pytest.mark.family("gemm", "norm", "attention")
@pytest.mark.parametrize("function", ["linear", "norm", "attention"])
def test_a_host_call_is_verified_against_pytorch(survey, function):
    line = importlib.import_module("layers.host_call").warm_up(
        ["host_call", f"function={function}", "gradient=1"], None
    )
    assert line["verified"] and line["instance"]
