"""crosswave.jax's products and conversions, against jax.experimental.sparse and SciPy."""

import functools

import numpy as np
import pytest
import scipy.sparse
from jax_support import DEVICES, HOST, assert_close, cj, custom_calls, jax, on_host, random, sparse

import crosswave

jnp = jax.numpy

M, K = 13, 9
both_formats = pytest.mark.parametrize("form", ["csr", "coo"])


def dense_matrix(seed=0, dtype=np.float64, shape=(M, K)):
    dense = random(seed, shape, dtype) * (np.random.default_rng(seed + 100).random(shape) < 0.3).astype(dtype)
    dense[..., 2, :] = 0
    return dense


def matrix_of(form, dense, index_dtype=np.int32):
    a = scipy.sparse.csr_array(dense)
    if form == "csr":
        return sparse.CSR((a.data, a.indices.astype(index_dtype), a.indptr.astype(index_dtype)), shape=a.shape)
    a = a.tocoo()
    return sparse.COO((a.data, a.row.astype(index_dtype), a.col.astype(index_dtype)), shape=a.shape, rows_sorted=True)


def with_values(mat, values):
    arrays, structure = jax.tree.flatten(mat)
    return jax.tree.unflatten(structure, [values, *arrays[1:]])


def ours(form, name):
    return getattr(cj, f"{form}_{name}")


def theirs(form, name):
    return getattr(sparse, f"{form}_{name}")


@both_formats
@pytest.mark.parametrize(
    ("dtype", "index_dtype"),
    [(np.float32, np.int32), (np.float64, np.int64), (np.complex64, np.int64), (np.complex128, np.int32)],
)
def test_products_and_dense_form(form, dtype, index_dtype):
    dense = dense_matrix(dtype=dtype)
    mat = matrix_of(form, dense, index_dtype)
    x, y, b, c = (random(1, shape, dtype) for shape in [K, M, (K, 4), (M, 5)])

    def everything(find, mat):
        matvec, matmat = find(form, "matvec"), find(form, "matmat")
        products = matvec(mat, x), matvec(mat, y, True), matmat(mat, b), matmat(mat, c, transpose=True)
        return *products, find(form, "todense")(mat)

    results = jax.jit(functools.partial(everything, ours))(mat)
    assert {result.dtype for result in results} == {np.dtype(dtype)}
    assert_close(results, on_host(functools.partial(everything, theirs), mat))
    a = scipy.sparse.csr_array(dense)
    assert_close(results, (a @ x, a.T @ y, a @ b, a.T @ c, dense))


@both_formats
@pytest.mark.parametrize("spare", [-5, 0, 4])
def test_from_dense_truncates_and_pads_as_jax_does(form, spare):
    dense = dense_matrix(dtype=np.float32)
    dense[0, :3] = np.nan, -0.0, 1
    options = {"nse": np.count_nonzero(dense) + spare, "index_dtype": np.int64 if spare else np.int32}
    actual = jax.jit(functools.partial(ours(form, "fromdense"), **options))(dense)
    expected = on_host(functools.partial(theirs(form, "fromdense"), **options), dense)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def test_calls_outside_jit():
    dense, x = dense_matrix(), random(1, K)
    mat = cj.csr_fromdense(dense)
    assert mat.nse == np.count_nonzero(dense)
    with jax.disable_jit():
        assert_close(cj.csr_matvec(mat, x), dense @ x)


def test_subnormal_numbers_are_kept():
    dense = np.array([[0, 1e-40], [2, 0]], np.float32)
    assert np.asarray(cj.coo_fromdense(dense, nse=2).data).tolist() == [dense[0, 1], 2]


def test_unsorted_entries_with_duplicates():
    generator = np.random.default_rng(2)
    values, rows, columns = random(3, 900), generator.integers(M, size=900), generator.integers(K, size=900)
    mat, x = sparse.COO((values, rows, columns), shape=(M, K)), random(4, K)
    a = scipy.sparse.coo_array((values, (rows, columns)), shape=(M, K))
    results = jax.jit(
        lambda mat: (cj.coo_todense(mat), cj.coo_matvec(mat, x), cj.coo_matvec(mat, x, allow_atomics=True))
    )
    assert_close(results(mat), (a.toarray(), a @ x, a @ x), terms=200)


def test_a_matrix_sorted_by_column():
    dense, x, y = dense_matrix(), random(1, K), random(2, M)
    results = jax.jit(lambda mat: (cj.coo_matvec(mat, y), cj.coo_matvec(mat, x, True), cj.coo_todense(mat)))
    assert_close(results(matrix_of("coo", dense).T), (dense.T @ y, dense @ x, dense.T))


@pytest.mark.parametrize(("form", "kind"), [("csr", sparse.BCSR), ("coo", sparse.BCOO)])
def test_batched_matrices_with_padding(form, kind):
    dense, b = dense_matrix(shape=(2, 3, M, K)), random(1, (3, K, 4))
    mat = on_host(lambda dense: kind.fromdense(dense, nse=60, n_batch=2), dense)
    results = jax.jit(lambda mat: (ours(form, "todense")(mat), ours(form, "matmat")(mat, b)))(mat)
    assert_close(results, (dense, dense @ b))


@both_formats
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 2)])
def test_no_entries(form, shape):
    def run(dense, b):
        mat = ours(form, "fromdense")(dense, nse=2 if 0 in shape else 0)
        product = ours(form, "matmat")(mat, b)
        return product.sum(), (product, ours(form, "todense")(mat))

    dense, b = np.zeros(shape), np.ones((shape[1], 2))
    assert_close(jax.jit(jax.grad(run, (0, 1), has_aux=True))(dense, b), ((dense, 0 * b), (dense @ b, dense)))


@pytest.mark.parametrize(
    ("dtype", "compute_dtype"),
    [(np.float16, np.float32), (jnp.bfloat16, None), (np.float32, np.float64), (np.float32, np.complex64)],
)
def test_compute_dtype(dtype, compute_dtype):
    # Summed in the operands' own type, 1 would be lost.
    large = 2 / float(jnp.finfo(dtype).eps) if compute_dtype != np.complex64 else 2
    values = np.array([large, 1, -large, large, 1], dtype)
    mat = sparse.CSR((values, np.array([0, 1, 2, 0, 1]), np.array([0, 3, 5])), shape=(2, 3))
    y = cj.csr_matvec(mat, np.ones(3, dtype), compute_dtype=compute_dtype)
    np.testing.assert_array_equal(y, np.array([1, large + 1]).astype(compute_dtype or dtype), strict=True)


@both_formats
def test_vmap_over_any_operands_is_one_call(form):
    dense = dense_matrix()
    mat = matrix_of(form, dense)
    scales, x, b = random(1, 3), random(2, (K, 3)), random(3, (2, K, 4))
    matvec, matmat = ours(form, "matvec"), ours(form, "matmat")

    def scaled(scale):
        return with_values(mat, scale * mat.data)

    def mapped(scales, x, b):
        return (
            jax.vmap(lambda x: matvec(mat, x), 1, 1)(x),
            jax.vmap(lambda scale: matvec(scaled(scale), x[:, 0]))(scales),
            jax.vmap(lambda scale, x: matvec(scaled(scale), x), (0, 1))(scales, x),
            jax.vmap(lambda scale: jax.vmap(lambda b: matmat(scaled(scale), b))(b))(scales),
            jax.vmap(lambda x: matvec(mat, x))(x.T[:0]),
        )

    expected = (
        dense @ x,
        np.outer(scales, dense @ x[:, 0]),
        (dense @ x * scales).T,
        np.multiply.outer(scales, dense @ b),
        np.zeros((0, M)),
    )
    assert_close(jax.jit(mapped)(scales, x, b), expected)
    branches = 2 if form == "coo" else 1  # for a promise of order that holds, and for one that does not
    assert custom_calls(mapped, scales, x, b) == branches * len(expected)


@both_formats
def test_vmap_over_different_patterns(form):
    dense, y = dense_matrix(dtype=np.float32, shape=(3, M, K)), random(1, M, np.float32)

    def run(dense):
        mat = ours(form, "fromdense")(dense, nse=55)
        return ours(form, "todense")(mat), ours(form, "matvec")(mat, y, True)

    assert_close(jax.jit(jax.vmap(run))(dense), (dense, y @ dense))


@both_formats
@pytest.mark.parametrize(("dtype", "transpose"), [(np.float32, False), (np.complex128, True)])
def test_derivatives_equal_those_of_jax(form, dtype, transpose):
    mat = matrix_of(form, dense_matrix(dtype=dtype))
    primals = mat.data, random(1, M if transpose else K, dtype), random(2, (M if transpose else K, 3), dtype)
    tangents = tuple(random(3, primal.shape, dtype) for primal in primals)

    def derivatives(find, *primals):
        def run(values, x, b):
            a = with_values(mat, values)
            dense = find(form, "todense")(a)
            if find is theirs and transpose:  # JAX's own gradient of the values forgets the transposition
                return dense.T @ x, dense.T @ b, dense
            return find(form, "matvec")(a, x, transpose), find(form, "matmat")(a, b, transpose=transpose), dense

        results, pull_back = jax.vjp(run, *primals)
        cotangents = tuple(jnp.asarray(random(4, result.shape, dtype)) for result in results)
        return jax.jvp(run, primals, tangents), pull_back(cotangents)

    actual = jax.jit(functools.partial(derivatives, ours))(*primals)
    assert_close(actual, on_host(functools.partial(derivatives, theirs), *primals), terms=64)


@both_formats
def test_second_derivatives_through_every_operation(form):
    dense, x = dense_matrix(shape=(4, 3)), random(1, (2, 3))

    def loss(dense, x):
        mat = ours(form, "fromdense")(dense, nse=8)
        return (ours(form, "matvec")(mat, x) ** 3).sum() + (ours(form, "todense")(mat) ** 3).sum()

    def plain(values, x):
        a = jnp.where(dense != 0, values, 0)
        return ((x @ a.T) ** 3).sum() + (a**3).sum()

    assert_close(jax.jit(jax.hessian(loss, (0, 1)))(dense, x), on_host(jax.hessian(plain, (0, 1)), dense, x), terms=200)


@pytest.mark.parametrize(("dtype", "x_dtype"), [(np.complex64, np.float32), (np.float16, np.float16)])
def test_gradients_have_their_operands_types(dtype, x_dtype):
    values, x = np.array([1, 2, 3], dtype) * (1 + 1j if dtype == np.complex64 else 1), np.array([4, 5], x_dtype)

    def loss(values, x):
        mat = sparse.CSR((values, np.array([0, 1, 1]), np.array([0, 2, 3])), shape=(2, 2))
        return cj.csr_matvec(mat, x, compute_dtype=np.result_type(dtype, np.float32)).real.sum()

    of_values, of_x = jax.jit(jax.grad(loss, (0, 1)))(values, x)
    np.testing.assert_array_equal(of_values, np.array([4, 5, 5], dtype), strict=True)
    np.testing.assert_array_equal(of_x, np.array([1, 5], x_dtype), strict=True)


@pytest.mark.parametrize(
    ("form", "mat"),
    [
        ("csr", sparse.CSR((np.array([5.0, 7, 9, 9]), np.array([0, 1, -3, 0]), np.array([0, 1, 3])), shape=(2, 2))),
        ("coo", sparse.COO((np.array([5.0, 7, 9, 9]), np.array([0, 1, 2, -3]), np.array([0, 1, 2, 0])), shape=(2, 2))),
        (
            "coo",
            sparse.COO(
                (np.array([5.0, 7, 0, 0]), np.array([0, 1, 0, 0]), np.array([0, 1, 0, 0])),
                shape=(2, 2),
                rows_sorted=True,
            ),
        ),
    ],
    ids=["csr", "out_of_range", "zeros"],
)
def test_padding_and_bad_indices_take_no_part(form, mat):
    def run(values):
        a = with_values(mat, values)
        return ours(form, "matvec")(a, np.array([2.0, 3])) + ours(form, "todense")(a).sum(1)

    results = jax.jit(lambda values: (run(values), jax.jacfwd(run)(values), jax.jacrev(run)(values)))(mat.data)
    jacobian = np.array([[3.0, 0, 0, 0], [0, 4, 0, 0]])
    assert_close(results, (np.array([15.0, 28]), jacobian, jacobian))


@pytest.mark.parametrize("kind", ["bcoo", "sorted_bcoo", "coo", "csr"])
def test_negative_indices_count_from_the_end(kind):
    rows, columns = np.array([[-1, -1, 0, 0, 1, 2], [-1, 0, -3, 1, -2, 2]])
    values, x = np.arange(1.0, 7), np.array([1.0, 10, 100])
    mat = {
        "bcoo": sparse.BCOO((values, np.stack([rows, columns], 1)), shape=(3, 3)),
        "sorted_bcoo": sparse.BCOO((values, np.stack([rows, columns], 1)), shape=(3, 3), indices_sorted=True),
        "coo": sparse.COO((values, rows, columns), shape=(3, 3)),
        "csr": sparse.CSR((values, columns, np.array([0, 2, 4, 6])), shape=(3, 3)),
    }[kind]
    matvec, todense = (ours(kind.removeprefix("sorted_").removeprefix("b"), name) for name in ("matvec", "todense"))

    def with_derivatives(results):
        return lambda values: (results(values), jax.jacrev(results)(values), jax.jacfwd(results)(values))

    def actual(values):
        a = with_values(mat, values)
        return todense(a), matvec(a, x), matvec(a, x, True)

    def expected(values):
        dense = jnp.zeros((3, 3)).at[np.repeat([0, 1, 2], 2) if kind == "csr" else rows, columns].add(values)
        return dense, dense @ x, x @ dense

    assert_close(on_host(lambda mat: mat.todense(), mat), expected(values)[0])
    assert_close(jax.jit(with_derivatives(actual))(values), on_host(with_derivatives(expected), values))


def test_a_false_promise_of_order_changes_nothing():
    mat = sparse.COO((np.array([3.0, 5, 7]), np.array([1, 0, 1]), np.array([0, 1, 1])), shape=(2, 2), rows_sorted=True)
    results = jax.jit(lambda mat: (cj.coo_todense(mat), cj.coo_matvec(mat, np.array([1.0, 10]))))(mat)
    assert_close(results, (np.array([[0.0, 5], [3, 7]]), np.array([50.0, 73])))


@both_formats
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integers_are_exact(form, dtype):
    generator = np.random.default_rng(5)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max  # sums wrap round
    dense, x, c = (generator.integers(least, most, shape, dtype, endpoint=True) for shape in [(M, K), K, (M, 3)])
    dense = np.where(dense_matrix() != 0, dense, dtype(0))

    def everything(find, dense):
        mat = find(form, "fromdense")(dense, nse=60)
        products = find(form, "matvec")(mat, x), find(form, "matmat")(mat, c, transpose=True)
        return *jax.tree.leaves(mat), *products, find(form, "todense")(mat)

    actual = jax.jit(functools.partial(everything, ours))(dense)
    for left, right in zip(actual, on_host(functools.partial(everything, theirs), dense), strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


@both_formats
def test_bools_add_by_or(form):
    dense, x = dense_matrix() != 0, np.arange(K) < 3

    def run(dense):
        mat = ours(form, "fromdense")(dense, nse=60)
        return ours(form, "todense")(mat), ours(form, "matvec")(mat, x)

    for left, right in zip(jax.jit(run)(dense), (dense, dense @ x), strict=True):
        np.testing.assert_array_equal(left, right, strict=True)


def test_integers_with_other_types_and_batches():
    dense = np.array([[[100, 0, 100], [0, 0, 0]], [[0, 1, 0], [-3, 0, 0]]], np.int8)
    mat, x = on_host(lambda dense: sparse.BCOO.fromdense(dense, nse=3, n_batch=1), dense), np.array([2, 1, 1], np.int8)
    np.testing.assert_array_equal(cj.coo_todense(mat), dense, strict=True)
    y = np.array([[300, 0], [1, -6]])
    np.testing.assert_array_equal(cj.coo_matvec(mat, x, compute_dtype=np.int32), y.astype(np.int32), strict=True)
    value, gradient = jax.jit(jax.value_and_grad(lambda x: cj.coo_matvec(mat, x).sum()))(x.astype(np.float32))
    assert (value, gradient.tolist()) == (295, [97, 1, 100])
    with pytest.raises(TypeError, match="compute_dtype is int32: it must hold int8 and float64"):
        cj.coo_matvec(mat, np.ones(3), compute_dtype=np.int32)
    with pytest.raises(ValueError, match="has 2 rows: it must have 3"):
        cj.coo_matvec(mat, x[:2])


def test_conjugate_gradients_repeat_their_bits():
    a = scipy.sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(M, M)).toarray()
    mat, b = matrix_of("coo", a), random(1, M)
    solve = jax.jit(lambda b: jax.scipy.sparse.linalg.cg(lambda x: cj.coo_matvec(mat, x, True), b, tol=1e-14)[0])
    first, *later = (solve(b) for _ in range(3))  # XLA may record a graph, then replay it
    assert_close(first, np.linalg.solve(a, b), terms=200)
    for x in later:
        np.testing.assert_array_equal(x, first)


def test_shard_map():
    dense, x = dense_matrix(), random(1, (2, K))
    mat = matrix_of("csr", dense)
    mesh = jax.sharding.Mesh(DEVICES[:2], ("devices",))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(jax.P(), jax.P("devices")), out_specs=jax.P())
    def loss(values, x):
        return jax.lax.psum((cj.csr_matvec(with_values(mat, values), x) ** 2).sum(), "devices")

    y = x @ dense.T
    gradients = jax.jit(jax.grad(loss, (0, 1)))(np.asarray(mat.data), x)
    assert_close(gradients, ((2 * y.T @ x)[dense != 0], 2 * y @ dense), terms=100)


def test_errors_carry_the_librarys_message():
    mat = matrix_of("csr", dense_matrix())
    with pytest.raises(crosswave.Error, match=r"x.sizes\[0\] is 13: it must be 9"):
        cj.csr_matvec(mat, np.ones(M))
    with pytest.raises(crosswave.Error, match=r"compute_type is f32 but a.values.dtype is f64"):
        jax.jit(lambda b: cj.csr_matmat(mat, b, compute_dtype=np.float32))(np.ones((K, 2)))


def test_the_handler_reports_errors_too():
    names = ("format", "sorted", "row_count", "column_count", "transpose", "compute_type", "allow_atomics")
    call = jax.ffi.ffi_call("crosswave_tridiagonal", [np.ones((1, 4, 1)), np.ones(0, np.uint8)])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"cw_tridiagonal: .*workspace"):
        arrays = *[np.ones((1, 4))] * 3, np.ones((1, 4, 1))
        jax.block_until_ready(call(*arrays, operation="tridiagonal", options=dict.fromkeys(names, np.int64(0))))


def test_what_is_not_offered_is_refused():
    dense = dense_matrix()
    mat = matrix_of("csr", dense)
    with pytest.raises(TypeError, match="mat is a CSC"):
        cj.csr_matvec(mat.T, np.ones(M))
    with pytest.raises(ValueError, match="1 sparse and 1 dense axes"):
        cj.coo_todense(sparse.BCOO((np.ones((1, 2)), np.zeros((1, 1), np.int32)), shape=(2, 2)))
    with pytest.raises(TypeError, match="does not take uint16"):
        cj.csr_fromdense(dense, nse=3, index_dtype=np.uint16)
    with pytest.raises(ValueError, match="nse is -1"):
        cj.csr_fromdense(dense, nse=-1)
    with pytest.raises(jax.errors.ConcretizationTypeError, match="give nse"):
        jax.jit(cj.csr_fromdense)(dense)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        cj.csr_fromdense(dense, nse=3, index_dtype=np.int64)
    other = "cuda" if HOST in DEVICES else "cpu"
    with pytest.raises(ValueError, match=f"platform {other}, but Crosswave's back end is {crosswave.backend()}"):
        jax.jit(cj.csr_todense).trace(mat).lower(lowering_platforms=(other,))
