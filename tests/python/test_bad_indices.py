"""How a bad index on the device becomes an error. Each family's tests say what is bad."""

import ctypes
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import crosswave
from crosswave import _native

pytestmark = pytest.mark.family("causal_conv_update")


def step(device, slot):
    sizes = {"x": (1, 4), "y": (1, 4), "state": (2, 4, 3), "weight": (4, 4)}
    fields = {name: torch.ones(size, device=device) for name, size in sizes.items()}
    return fields | {"state_slots": torch.tensor([slot], dtype=torch.int32, device=device)}


def captured(fields):
    """A function that replays the step. That is no call, so on the emulator too the error can only come later."""
    library = ctypes.CDLL(_native.__file__)
    handle, stream, graph = (ctypes.c_void_p() for _ in range(3))
    crosswave.call("causal_conv_update", **fields)
    assert library.cw_create(ctypes.byref(handle), 0) == library.cw_stream_create(handle, ctypes.byref(stream)) == 0
    assert library.cw_capture_begin(handle, stream) == 0
    crosswave.call("causal_conv_update", **fields, stream=stream.value)
    assert library.cw_capture_end(handle, stream, ctypes.byref(graph)) == 0

    def replay(wait):
        assert library.cw_graph_launch(handle, graph, stream) == 0
        assert not wait or library.cw_stream_synchronize(handle, stream) == 0

    return replay


def test_the_error_names_the_operation_and_comes_once(device):
    with pytest.raises(crosswave.BadIndexError, match=r"causal_conv_update on device 0 \(1 found\)"):
        crosswave.call("causal_conv_update", **step(device, 2))
        crosswave.check_indices()
    crosswave.call("causal_conv_update", **step(device, 1))
    crosswave.check_indices()


@pytest.mark.family("selective_state_update", "selective_scan", "causal_conv")
@pytest.mark.parametrize(("slots", "bad"), [([2, 0, 1], 0), ([1, -1, -1], 0), ([2, 0, 2], 1), ([1, 1, 1], 2)])
def test_two_rows_may_not_write_one_state(device, slots, bad):
    def count(operation, sizes, **fields):
        counter = torch.zeros(1, dtype=torch.int64, device=device)
        fields |= {name: torch.ones(size, device=device) for name, size in sizes.items()}
        crosswave.call(operation, **fields, state_slots=torch.tensor(slots, device=device), bad_count=counter)
        return counter.item()

    rows, signals, pool = (3, 4), (3, 4, 5), (3, 4, 3)
    assert count("causal_conv_update", {"x": rows, "y": rows, "state": pool, "weight": (4, 4)}) == bad
    step = {"u": rows, "delta": rows, "out": rows, "a": (4, 3), "b": (3, 3), "c": (3, 3), "state": pool}
    assert count("selective_state_update", step) == bad
    convolution = {"x": signals, "y": signals, "weight": (4, 4)}
    scan = {"u": signals, "delta": signals, "out": signals, "a": (4, 3), "b": (3, 3, 5), "c": (3, 3, 5)}
    for operation, sizes in (("causal_conv", convolution), ("selective_scan", scan)):
        assert count(operation, sizes | {"last_state": pool}) == bad
        assert count(operation, sizes | {"initial_state": pool}) == 0  # many may start from one state


def test_the_caller_may_count_or_skip_instead(device):
    counter = torch.tensor([10], device=device)
    crosswave.call("causal_conv_update", **step(device, 2), bad_count=counter)
    crosswave.call("causal_conv_update", **step(device, 2), bad_count=False)
    crosswave.check_indices()
    assert counter.item() == 11


def test_a_replayed_graph_fails_the_next_call_which_then_writes_nothing(device):
    fields, later = step(device, 0), step(device, 0)
    replay = captured(fields)
    fields["state_slots"].fill_(2)
    replay(wait=True)
    with pytest.raises(IndexError, match="causal_conv_update"):
        crosswave.call("causal_conv_update", **later)
    assert later["y"].tolist() == [[1] * 4]


def test_an_error_that_no_call_has_raised_fails_the_program_at_exit(device, tmp_path):
    program = f"""
from test_bad_indices import captured, step
fields = step({device!r}, 0)
replay = captured(fields)
fields["state_slots"].fill_(2)
log = open({str(tmp_path / "log")!r}, "w")
log.write("kept")
replay(wait=False)
"""
    folder = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})"
    run = subprocess.run([sys.executable, "-c", folder + program], capture_output=True, text=True, check=False)
    assert "crosswave.BadIndexError: causal_conv_update" in run.stderr
    assert run.returncode == 1
    assert (tmp_path / "log").read_text() == "kept"


@pytest.mark.gpu
def test_a_call_waits_for_nothing(device):
    fields = step(device, 0)
    crosswave.call("causal_conv_update", **fields)
    torch.cuda._sleep(2_000_000_000)
    crosswave.call("causal_conv_update", **fields)
    assert not torch.cuda.current_stream().query()
