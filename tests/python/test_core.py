"""The C API by name."""

import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch
from support import assert_near
from torch._subclasses import FakeTensorMode

import crosswave
from crosswave._torch_runtime import check_runtime

HEADERS = Path(__file__).parents[2] / "include/crosswave"

pytestmark = pytest.mark.family("gemm")


@pytest.fixture
def product(device):
    return {name: torch.randn(sizes, device=device) for name, sizes in {"a": (5, 7), "b": (7, 3), "d": (5, 3)}.items()}


def test_describes_the_build():
    assert crosswave.backend() in ("cuda", "rocm", "emu")
    assert crosswave.is_supported()
    assert not crosswave.is_supported(1000)
    assert crosswave.device_info().wave_size in (32, 64)
    assert crosswave.version() == ".".join(re.findall(r"CW_VERSION_\w+ (\d+)", (HEADERS / "core.h").read_text()))
    assert crosswave.constant("CW_WINDOW_UNBOUNDED") == -1


def test_every_operation_is_bound():
    for operation in crosswave.operations():
        with pytest.raises(TypeError, match=f"{operation} has no field 'colour': it has instance, "):
            crosswave.call(operation, colour=1)


def test_views_cross_without_a_copy(device):
    a, b = torch.randn(9, 12, device=device)[1:6, 2:9], torch.randn(3, 7, device=device).t()
    buffer = torch.zeros(5, 6, device=device)
    crosswave.call("gemm", a=a, b=b, c=None, d=buffer[:, 1::2], alpha=2, activation="relu")
    assert_near(buffer[:, 1::2], lambda: (2 * a @ b).relu())
    assert not buffer[:, ::2].any()


def test_instances_are_explained_and_forced(product):
    candidates = crosswave.explain("gemm", **{name: tensor.to("meta") for name, tensor in product.items()})
    assert [candidate.instance for candidate in candidates] == crosswave.instances("gemm")
    crosswave.call("gemm", **product)
    assert [candidate.instance for candidate in candidates if candidate.selected] == [crosswave.last_instance()]
    for candidate in candidates:
        if candidate.refusal:
            with pytest.raises(crosswave.UnsupportedError, match=re.escape(candidate.refusal)):
                crosswave.call("gemm", **product, instance=candidate.instance)
        else:
            crosswave.call("gemm", **product, instance=candidate.instance)
            assert crosswave.last_instance() == candidate.instance


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a: {"a": a.double()}, crosswave.InvalidArgumentError, "cw_gemm.*a.dtype is f64"),
        (lambda a: {"a": a.short()}, ValueError, "a is of torch.int16, which the library lacks"),
        (lambda a: {"a": a.view(*[1] * 7, 5, 7)}, ValueError, "a has 9 axes"),
        (lambda a: {"a": a.to("meta")}, ValueError, r"a\.data is null"),
        (lambda a: {"a": torch.complex(a, a).conj().imag}, ValueError, "a is a lazily conjugated or negated view"),
        (lambda a: {"a": a.tolist()}, TypeError, "a is of type list: it must be a torch.Tensor"),
        (lambda a: {"alpha": "one"}, TypeError, "alpha is of type str: it must be a real number"),
        (lambda a: {"activation": "tanh"}, ValueError, "activation is 'tanh': it must be one of none, relu, gelu"),
        (lambda a: {"activation": 2**40}, ValueError, "activation is 1099511627776: it is out of range"),
        (lambda a: {"instance": 3}, TypeError, "instance is of type int"),
        (lambda a: {"workspace": a}, ValueError, "workspace must be a contiguous u8 array"),
        (lambda a: {"stream": -1}, TypeError, "stream is of type int: it must be a stream's address"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(product, change, error, message):
    before = product["d"].clone()
    with pytest.raises(error, match=message):
        crosswave.call("gemm", **product | change(product["a"]))
    assert torch.equal(product["d"], before)


def test_a_write_to_a_saved_tensor_fails_the_backward_pass(product):
    weight = torch.ones_like(product["d"], requires_grad=True)
    read, written = (weight[:, :1] * product["a"]).sum(), (weight * product["d"]).sum()
    crosswave.call("gemm", **product)
    read.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        written.backward()


def test_an_output_may_be_interleaved_with_an_input_but_not_overlap_it(device):
    buffer, b = torch.ones(6, 8, device=device), torch.ones(4, 4, device=device)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"d\.data is .* overlaps a"):
        crosswave.call("gemm", a=buffer[:4, :4], b=b, d=buffer[2:, 3:7])
    crosswave.call("gemm", a=buffer[:4, :4], b=b, d=buffer[2:, 4:])
    assert buffer.sum().item() == 32 + 4 * 16


def test_a_pytorch_on_another_runtime_is_refused():
    check_runtime("rocm", 6, "6.4.43482-0f2d60242", None)
    check_runtime("cuda", 13, None, "12.8")
    with pytest.raises(ImportError, match=r"built with ROCm 7, and this PyTorch with ROCm 6\.4"):
        check_runtime("rocm", 7, "6.4.43482-0f2d60242", None)
    with pytest.raises(ImportError, match=r"the rocm build of Crosswave, and this PyTorch is for CUDA 13\.0"):
        check_runtime("rocm", 7, None, "13.0")


def test_an_unknown_operation_is_refused():
    with pytest.raises(crosswave.InvalidArgumentError, match="there is no operation 'gem'"):
        crosswave.call("gem")


def test_arrays_of_the_other_kind_of_device_are_refused(product, device):
    if device == "cpu":
        with FakeTensorMode():
            stranger, message = torch.empty(5, 7, device="cuda"), "a is on a GPU, and this is the emu build"
    else:
        stranger, message = torch.empty(5, 7), "a is on the CPU, and the (cuda|rocm) build"
    with pytest.raises(crosswave.InvalidArgumentError, match=message):
        crosswave.call("gemm", **product | {"a": stranger})


def test_numpy_works_on_the_emulator_without_pytorch(device):
    program = """
import sys, numpy, crosswave
a, d = numpy.arange(6, dtype="f4").reshape(2, 3), numpy.empty((2, 2), "f4")
crosswave.call("gemm", a=a, b=a.T, d=d)
print(d.tolist(), "torch" in sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert run.stdout == "[[5.0, 14.0], [14.0, 50.0]] False\n" if device == "cpu" else "is on the CPU" in run.stderr


def test_a_read_only_array_is_refused(product):
    frozen = numpy.broadcast_to(numpy.float32(0), (5, 3))
    with pytest.raises(TypeError, match="writable"):
        crosswave.call("gemm", **product | {"d": frozen})


@pytest.mark.family("spmv")
@pytest.mark.parametrize("options", [{}, {"stream": 0}], ids=["workspace from PyTorch", "workspace of its own"])
def test_structs_complex_numbers_and_plans(device, options):
    dense = torch.randn(40, 30, dtype=torch.complex64, device=device) * (torch.rand(40, 30, device=device) < 0.3)
    rows, columns = dense.nonzero().flip(0).unbind(1)
    a = {"format": "coo", "row_count": 40, "column_count": 30, "values": dense[rows, columns]}
    a |= {"rows": rows, "columns": columns}
    x, y = torch.randn_like(dense[:, 0]), torch.empty_like(dense[0])
    assert crosswave.workspace_size("spmv", a=a, x=x, y=y, transpose=True) > 0
    for matrix in {"a": a, "transpose": True}, {"plan": crosswave.call("sparse_plan_create", a=a, transpose=1)}:
        crosswave.call("spmv", **matrix, **options, x=x, y=y.zero_(), alpha=2 - 1j, compute_type=torch.complex64)
        assert_near(y, lambda: (2 - 1j) * dense.t() @ x)
    with pytest.raises(crosswave.InvalidArgumentError, match="plan and a are both given"):
        crosswave.call("spmv", **matrix, a=a, transpose=True, x=x, y=y)


@pytest.mark.family("pack_weights", "embedding_lookup")
def test_plain_functions_return_what_they_write(device):
    assert crosswave.call("embedding_row_bytes", row_type="int4", dimension=64, row_alignment=16) == 48
    qweight = torch.empty(256, 64, dtype=torch.uint8, device=device)
    scales = torch.empty(2, 64, dtype=torch.float16, device=device)
    descriptor = crosswave.call("pack_weights_describe", qweight=qweight, scales=scales, k=256)
    assert descriptor.items() >= {"bits": 4, "k": 256, "n": 64, "dtype": crosswave.constant("CW_F16")}.items()

    table = torch.full((8, 2), -1)
    pairs = {"indices": torch.tensor([70]), "stored_rows": torch.tensor([3]), "offsets": torch.tensor([0, 1])}
    crosswave.call("pruned_hashmap_insert", **pairs, hash_table=table, remap_offsets=torch.tensor([0, 8]), hash_bits=64)
    assert table[table[:, 0] >= 0].tolist() == [[70, 3]]


@pytest.mark.gpu
def test_work_goes_to_the_current_stream(product):
    crosswave.call("gemm", **product)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # on any other stream the product would read a before it is filled
        product["a"].fill_(1)
        crosswave.call("gemm", **product)
        assert_near(product["d"], lambda: product["b"].sum(0).expand(5, 3))


@pytest.mark.family("norm")
def test_a_repeated_call_runs_the_instance_that_was_chosen_for_its_arguments(device):
    x, y = torch.randn(2, 4, 64, device=device, dtype=torch.bfloat16)
    for columns in 64, 63, 64, 63:
        fields = {"x": x[:, :columns], "y": y[:, :columns]}
        chosen = next(each.instance for each in crosswave.explain("norm", **fields) if each.selected)
        for instance in None, "general", None:
            crosswave.call("norm", **fields, instance=instance)
            assert crosswave.last_instance() == (instance or chosen)
