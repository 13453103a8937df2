"""The tridiagonal solve, against SciPy and PyTorch's dense solver."""

import functools

import numpy as np
import pytest
import scipy.linalg
import torch
from support import assert_compiles, assert_matches, assert_near, leaf

import crosswave
import crosswave.torch as cw

pytestmark = pytest.mark.family("tridiagonal")


def system(device, sizes, b_sizes, dtype=torch.float32):
    """Well conditioned, so that solutions can be compared."""
    operands = {name: leaf(*sizes, device=device, dtype=dtype) for name in ("dl", "d", "du")}
    operands["d"].detach().add_(8)
    return operands | {"b": leaf(*b_sizes, device=device, dtype=dtype)}


def dense_solve(dl, d, du, b, transpose=False):
    a = dl[..., 1:].diag_embed(-1) + d.diag_embed() + du[..., :-1].diag_embed(1)
    return torch.linalg.inv(a.mT if transpose else a) @ b


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
def test_a_long_system_in_columns(device, dtype):
    dl, d, du, b = (x.detach() for x in system(device, (5000,), (2, 5000), dtype).values())
    x = cw.tridiagonal_solve(dl, d, du, b.T)
    assert x.T.is_contiguous()
    bands = torch.stack([du.roll(1), d, dl.roll(-1)]).cpu().numpy()
    torch.testing.assert_close(x.cpu(), torch.from_numpy(scipy.linalg.solve_banded((1, 1), bands, b.T.cpu().numpy())))


@pytest.mark.parametrize(("dtype", "transpose"), [(torch.float32, False), (torch.complex64, True)])
@pytest.mark.parametrize(
    ("sizes", "b_sizes"),
    [((7,), (7,)), ((1,), (1, 2)), ((3, 7), (7,)), ((7,), (3, 7, 2)), ((2, 1, 7), (3, 7, 2)), ((0, 4), (4, 2))],
)
def test_solutions_and_gradients(device, dtype, transpose, sizes, b_sizes):
    assert_matches(
        functools.partial(cw.tridiagonal_solve, transpose=transpose),
        functools.partial(dense_solve, transpose=transpose),
        **system(device, sizes, b_sizes, dtype),
    )


def test_second_derivatives(device):
    operands = list(system(device, (4,), (4, 2), torch.float64).values())
    assert torch.autograd.gradgradcheck(cw.tridiagonal_solve, operands, fast_mode=True)


def test_a_batch_pivots_and_only_a_singular_system_is_nan(device):
    tensor = functools.partial(torch.tensor, dtype=torch.float32, device=device)
    dl, du, d = tensor([np.nan, 1, 1, 1]), tensor([1, 1, 1, np.nan]), tensor([[0, 0, 0, 0], [1, 2, 2, 1]])
    x, singular = cw.tridiagonal_solve_ex(dl, d, du, tensor([2, 4, 6, 3]))
    torch.testing.assert_close(x, tensor([[1, 2, 3, 4], [np.nan] * 4]), equal_nan=True)
    assert singular.tolist() == [False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("m", [20, 64, 300])
def test_singular_systems_are_those_of_lapack(device, dtype, m):
    """Markov chains' generators, whose rows sum to zero, and the same with a leak at the end that they drift to."""
    dl, du = (torch.tensor(rates, dtype=dtype)[:, None].repeat(2, m) for rates in ([5, 1, 3], [7, 9, 3]))
    dl[:, 0] = du[:, -1] = 0
    d = -dl - du
    d[3:, -1] -= 1
    b = torch.ones(m, dtype=dtype)
    gtsv = scipy.linalg.get_lapack_funcs("gtsv", [d.numpy()])
    expected = [gtsv(*(x.numpy() for x in (du[i, :-1], d[i], dl[i, 1:], b)))[-1] > 0 for i in range(6)]
    x, singular = cw.tridiagonal_solve_ex(*(operand.to(device) for operand in (dl, d, du, b)), transpose=True)
    assert singular.tolist() == x.isnan().all(1).tolist() == expected == [True] * 3 + [False] * 3


def test_autocast_solves_in_f32(device):
    operands = system(device, (7,), (7,), torch.bfloat16)
    with torch.autocast(device, torch.bfloat16):
        x = cw.tridiagonal_solve(**operands)
    assert x.dtype == torch.float32
    assert_near(x, lambda: dense_solve(*(operand.double() for operand in operands.values())))


def test_opcheck(device):
    torch.library.opcheck(torch.ops.crosswave.tridiagonal, (*system(device, (3, 7), (7, 2)).values(), True))


def test_compiles(device):
    assert_compiles(cw.tridiagonal_solve, *system(device, (2, 3, 7), (7,)).values())


def test_errors(device):
    dl, d, du, b = system(device, (5,), (5,)).values()
    with pytest.raises(crosswave.InvalidArgumentError, match=r"du\.sizes\[0\] is 4: it must be 5"):
        cw.tridiagonal_solve(dl, d, du[:4], b)
    with pytest.raises(crosswave.InvalidArgumentError, match="rank must be at least 1"):
        cw.tridiagonal_solve(dl[0], d, du, b)
