"""crosswave.jax.gtsv2, against SciPy and JAX's own solvers."""

import functools

import numpy as np
import pytest
import scipy.linalg
from jax_support import assert_close, cj, custom_calls, jax, on_host, random

import crosswave

gtsv2, jnp = cj.gtsv2, jax.numpy


def diagonals(shape, dtype=np.float64):
    """Well conditioned, so that solutions can be compared."""
    dl, d, du = (random(seed, shape, dtype) for seed in range(3))
    dl[..., 0] = du[..., -1] = 0
    return dl, d + 8, du


def scipy_solve(dl, d, du, b):
    return scipy.linalg.solve_banded((1, 1), np.stack([np.roll(du, 1), d, np.roll(dl, -1)]), b)


@pytest.mark.parametrize(
    ("dtype", "m", "n"),
    [(np.float32, 5000, 1), (np.float32, 1, 2), (np.float64, 2, 3), (np.complex64, 37, 2), (np.complex128, 64, 1)],
)
def test_solutions(dtype, m, n):
    arrays = *diagonals(m, dtype), random(3, (m, n), dtype)
    x = jax.jit(gtsv2)(*arrays)
    assert x.dtype == dtype
    assert_close(x, scipy_solve(*arrays))
    assert_close(x, on_host(jax.lax.linalg.tridiagonal_solve, *arrays))


def test_a_batch_pivots_and_only_a_singular_system_is_nan():
    dl, du = np.array([np.nan, 1, 1, 1]), np.array([1, 1, 1, np.nan])
    d, b = np.array([[0.0, 0, 0, 0], [1, 2, 2, 1], [0, 0, 0, 0]]), np.array([2.0, 4, 6, 3])
    x = np.array([[1, 2, 3, 4], [np.nan] * 4, [1, 2, 3, 4]])
    assert_close(gtsv2(dl, d, du, b), x)
    assert_close(jax.vmap(gtsv2, (None, 0, None, None))(dl, d, du, b), x)


def test_vmap_over_any_operands_is_one_call():
    (dl, d, du), b = diagonals((3, 12)), random(3, (2, 12, 4))

    def mapped(dl, d, du, b):
        solve_first = functools.partial(gtsv2, dl[0], d[0], du[0])
        return (
            jax.vmap(solve_first, 1, 1)(b[0]),
            jax.vmap(solve_first)(b),
            jax.vmap(lambda *a: jax.vmap(lambda b: gtsv2(*a, b))(b))(dl, d, du),
            gtsv2(dl[:0], d[:0], du[:0], b[0]),
        )

    x = np.array([[scipy_solve(*a, sides) for sides in b] for a in zip(dl, d, du, strict=True)])
    assert_close(jax.jit(mapped)(dl, d, du, b), (x[0, 0], x[0], x, np.zeros((0, 12, 4))))
    assert custom_calls(mapped, dl, d, du, b) == 4


def dense_solve(dl, d, du, b, transpose=False):
    a = jnp.diag(dl[1:], -1) + jnp.diag(d) + jnp.diag(du[:-1], 1)
    return jnp.linalg.solve(a.T if transpose else a, b)


@pytest.mark.parametrize(
    ("dtype", "m", "transpose"), [(np.float32, 7, False), (np.complex128, 7, True), (np.float64, 1, False)]
)
def test_derivatives_equal_those_of_a_dense_solve(dtype, m, transpose):
    primals = *diagonals(m, dtype), random(3, (2, m, 3), dtype)
    tangents = tuple(random(4 + i, primal.shape, dtype) for i, primal in enumerate(primals))

    def derivatives(solve, *primals):
        solve = functools.partial(solve, transpose=transpose)
        return jax.jvp(solve, primals, tangents), jax.vjp(solve, *primals)[1](tangents[3])

    actual = jax.jit(functools.partial(derivatives, gtsv2))(*primals)
    assert_close(actual, on_host(functools.partial(derivatives, dense_solve), *primals))


def test_second_derivatives():
    arrays = *diagonals(4), random(3, 4)

    def hessian(solve):
        return jax.hessian(lambda d, b: (solve(arrays[0], d, arrays[2], b) ** 2).sum(), (0, 1))

    assert_close(jax.jit(hessian(gtsv2))(*arrays[1::2]), on_host(hessian(dense_solve), *arrays[1::2]))


def test_errors_carry_the_librarys_message():
    dl, d, du = diagonals(5)
    with pytest.raises(crosswave.Error, match=r"du.sizes\[1\] is 4: it must be 5"):
        gtsv2(dl, d, du[:4], d)
    with pytest.raises(crosswave.Error, match=r"b.dtype is f32: it must be f64"):
        gtsv2(dl, d, du, d.astype(np.float32))
    with pytest.raises(ValueError, match="dl is a scalar"):
        gtsv2(1.0, d, du, d)
