"""CSR and COO products and conversions, against PyTorch's sparse tensors and SciPy."""

import pytest
import scipy.sparse
import torch
from support import assert_compiles, assert_matches, assert_near, leaf

import crosswave
import crosswave.torch as cw

pytestmark = [
    pytest.mark.family("spmm"),
    pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta state"),
]

M, K = 13, 9
both_formats = pytest.mark.parametrize("compress", [cw.dense_to_csr, cw.dense_to_coo])


def dense_matrix(device, dtype=torch.float32, sizes=(M, K)):
    dense = torch.randn(sizes, dtype=dtype) * (torch.rand(sizes[-2:]) < 0.3)
    dense[..., 2, :] = 0
    return dense.to(device)


def shuffled(device, entries=300):
    rows, columns = torch.randint(M, (entries,), device=device), torch.randint(K, (entries,), device=device)
    return cw.CooMatrix(rows, columns, leaf(entries, device=device), (M, K))


def expanded(a, values):
    """The dense form of a CooMatrix's pattern with other values, by PyTorch."""
    return values.new_zeros(a.shape).index_put((a.row_indices, a.col_indices), values, accumulate=True)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
def test_sparse_tensors(device, layout, dtype):
    dense = dense_matrix(device, dtype)
    a = dense.to_sparse(layout=layout)
    x, b = torch.randn(K, dtype=dtype, device=device), torch.randn(M, 4, dtype=dtype, device=device)
    torch.testing.assert_close(cw.spmv(a, x).cpu(), torch.mv(dense.cpu().to_sparse(), x.cpu()))
    theirs = scipy.sparse.csr_array(dense.cpu().numpy()).T @ b.cpu().numpy()
    torch.testing.assert_close(cw.spmm(a, b, transpose=True).cpu(), torch.from_numpy(theirs))
    assert torch.equal(cw.sparse_to_dense(a), dense)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_a_sparse_tensor_gets_a_sparse_gradient(device, layout):
    dense, b, seed = dense_matrix("cpu"), torch.randn(K, 3), torch.randn(M, 3)
    operands = [x.to(device).requires_grad_() for x in (dense.to_sparse(layout=layout), b.clone())]
    of_a, of_b = torch.autograd.grad(cw.spmm(*operands), operands, seed.to(device))
    assert of_a.layout == layout
    assert_near((of_a.to_dense().cpu(), of_b.cpu()), lambda: (seed @ b.T * (dense != 0), dense.T @ seed))


def test_an_uncoalesced_tensor(device):
    a, x = shuffled(device), torch.randn(K, device=device)
    tensor = torch.sparse_coo_tensor(torch.stack(a[:2]), a.values, a.shape)
    assert_near(cw.spmv(tensor.detach(), x), lambda: expanded(a, a.values) @ x)
    assert_near(torch.autograd.grad(cw.spmv(tensor, x).sum(), a.values)[0], x[a.col_indices])


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("dtype", "columns", "alpha"),
    [(torch.float32, (), 0.5), (torch.float16, (8,), 1), (torch.bfloat16, (3,), -2), (torch.complex64, (2,), 1 - 2j)],
)
def test_products_and_gradients(device, transpose, dtype, columns, alpha):
    a, (m, k) = shuffled(device), (K, M) if transpose else (M, K)
    multiply = cw.spmm if columns else cw.spmv
    assert_matches(
        lambda values, b, c: multiply(a._replace(values=values), b, c, alpha=alpha, beta=alpha, transpose=transpose),
        lambda values, b, c: alpha * (expanded(a, values).T if transpose else expanded(a, values)) @ b + alpha * c,
        values=leaf(300, device=device, dtype=dtype),
        b=leaf(k, *columns, device=device, dtype=dtype),
        c=leaf(m, *[1] * len(columns), device=device, dtype=dtype),
    )


def test_mixed_types_and_atomics(device):
    a = shuffled(device)
    assert_matches(
        lambda values, x: cw.spmv(a._replace(values=values), x, allow_atomics=True),
        lambda values, x: expanded(a, values) @ x.to(values.dtype),
        values=leaf(300, device=device, dtype=torch.complex64),
        x=leaf(K, device=device),
    )
    half, x = a.values.detach().half(), torch.randn(K, device=device).half()
    y = cw.spmv(a._replace(values=half), x, out_dtype=torch.float32, allow_atomics=True)
    assert y.dtype == torch.float32
    assert_near(y, lambda: expanded(a, half.double()) @ x.double())


def test_a_wider_addend_is_not_rounded_first(device):
    a = cw.dense_to_csr(torch.full((1, 1), -60000.0, device=device).half())
    y = torch.tensor([100001.0], device=device, requires_grad=True)
    result = cw.spmv(a, torch.ones(1, device=device).half(), y, beta=0.6)
    assert result.dtype == torch.float16
    assert abs(result.item() - 0.6) < 0.01
    assert_near(torch.autograd.grad(result, y)[0], torch.full_like(y, 0.6), torch.float16)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize(("first", "second"), [((), ()), ((3,), ()), ((2, 1), (3,))])
def test_the_sampled_product_and_its_gradients(device, dtype, first, second):
    pattern = shuffled(device)
    assert_matches(
        lambda a, b: cw.sddmm(pattern, a, b, alpha=0.5),
        lambda a, b: 0.5 * (a @ b)[..., pattern.row_indices, pattern.col_indices],
        a=leaf(*first, M, 8, device=device, dtype=dtype),
        b=leaf(*second, 8, K, device=device, dtype=dtype),
    )


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo])
def test_the_sampled_product_follows_a_sparse_tensors_values(device, layout):
    dense, a, b = dense_matrix(device), torch.randn(M, 3, device=device), torch.randn(3, K, device=device)
    expected = torch.where(dense != 0, a @ b, 0).to_sparse(layout=layout).values()
    assert_near(cw.sddmm(dense.to_sparse(layout=layout), a, b), expected)


@pytest.fixture
def sorts(monkeypatch):
    names, call = [], cw._sparse_orders.call
    monkeypatch.setattr(cw._sparse_orders, "call", lambda name, **fields: names.append(name) or call(name, **fields))
    return names


def test_training_sorts_a_pattern_once_until_it_changes(device, sorts):
    pattern, x = cw.dense_to_csr(dense_matrix(device)), leaf(K, 4, device=device)

    def step():
        a = pattern._replace(values=torch.randn_like(pattern.values))
        (gradient,) = torch.autograd.grad(cw.spmm(a, x).sum(), x)
        assert_near(gradient, lambda: cw.sparse_to_dense(a).T @ torch.ones(M, 4, device=device))

    step()
    step()
    assert sorts == ["sparse_order"]
    pattern.col_indices.copy_(K - 1 - pattern.col_indices)
    step()
    assert len(sorts) == 2


def test_a_kept_sort_goes_with_its_indices(device):
    before, a = len(cw._sparse_orders._kept), shuffled(device)
    cw.spmv(a._replace(values=a.values.detach()), torch.ones(K, device=device))
    assert len(cw._sparse_orders._kept) == before + 1
    del a
    assert len(cw._sparse_orders._kept) <= before


def test_indices_that_change_behind_pytorchs_back_are_an_error(device):
    a, x = shuffled(device), torch.randn(K, device=device)
    cw.spmv(a, x)
    a.row_indices.data[0] = (a.row_indices[0] + 1) % M
    with pytest.raises(crosswave.BadIndexError):
        cw.spmv(a, x)
        crosswave.check_indices()
    torch.autograd.graph.increment_version(a.row_indices)
    assert_near(cw.spmv(a, x), lambda: expanded(a, a.values) @ x)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_shared_operand_has_one_gradient_for_the_batch(device, monkeypatch, transpose, batch):
    sizes, call = [], cw.sparse.call
    monkeypatch.setattr(
        cw.sparse,
        "call",
        lambda name, **fields: (name == "spmm" and sizes.append(fields["c"].shape)) or call(name, **fields),
    )
    a, k = shuffled(device, 20), M if transpose else K

    def reference(values, b):
        dense = torch.stack([expanded(a, row) for row in values])
        return (dense.mT if transpose else dense) @ b

    assert_matches(
        lambda values, b: cw.spmm(a._replace(values=values), b, transpose=transpose),
        reference,
        values=leaf(3, 20, device=device),
        b=leaf(*batch, k, 4, device=device),
    )
    assert sizes[1:] == [(k, 4)]


@pytest.mark.parametrize(("left", "right"), [((), (3,)), ((3,), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2, 3))])
def test_batches_broadcast(device, left, right):
    patterns = torch.rand(*left, M * K).argsort(-1)[..., :30]
    dense = torch.zeros(*left, M * K).scatter(-1, patterns, 1.0).view(*left, M, K).to(device)
    a = cw.CsrMatrix.from_torch(dense.to_sparse_csr())
    assert_matches(
        lambda values, b: cw.spmm(a._replace(values=values), b),
        lambda values, b: dense.double().masked_scatter(dense != 0, values) @ b,
        values=leaf(*left, 30, device=device),
        b=leaf(*right, K, 4, device=device),
    )


@both_formats
@pytest.mark.parametrize("spare", [None, -4, 5])
def test_from_dense(device, compress, spare):
    dense, count = dense_matrix(device), torch.zeros((), dtype=torch.int64, device=device)
    nonzeros = int(dense.count_nonzero())
    a = compress(dense, None if spare is None else nonzeros + spare, index_dtype=torch.int64, count=count)
    assert (count.item(), len(a.values)) == (nonzeros, nonzeros + (spare or 0))
    kept = dense * ((dense != 0).flatten().cumsum(0).view(M, K) <= len(a.values))
    ours = a.to_torch()
    torch.testing.assert_close(ours, kept.to_sparse(layout=ours.layout), rtol=0, atol=0)


@pytest.mark.parametrize("transpose", [False, True])
def test_conversions_sort_and_keep_duplicates(device, transpose):
    a = shuffled(device)
    rows, columns = reversed(a[:2]) if transpose else a[:2]
    order = (rows * 100 + columns).argsort(stable=True)
    csr = cw.sparse_to_csr(a, transpose=transpose, index_dtype=torch.int32)
    assert csr.shape == ((K, M) if transpose else (M, K))
    assert csr.crow_indices.tolist() == [0, *rows.bincount().cumsum(0).tolist()]
    coo = cw.sparse_to_coo(csr)
    assert coo.row_indices.dtype == torch.int32
    assert [x.tolist() for x in coo[:3]] == [x[order].tolist() for x in (rows, columns, a.values)]
    by_row_alone = cw.sparse_to_coo(a, transpose=transpose, sort_columns=False)
    assert torch.equal(by_row_alone.col_indices, columns[rows.argsort(stable=True)])


def through_everything(compress, dense, b):
    transposed = cw.sparse_to_csr(compress(dense, 50), transpose=True)
    return cw.sparse_to_dense(transposed), cw.spmm(transposed, b)


@both_formats
def test_gradients_pass_through_padded_conversions(device, compress):
    assert_matches(
        lambda dense, b: through_everything(compress, dense, b),
        lambda dense, b: ((dense * (dense != 0)).T, (dense * (dense != 0)).T @ b),
        dense=dense_matrix(device).requires_grad_(),
        b=leaf(M, 3, device=device),
    )


def test_second_derivatives(device):
    a = shuffled(device, 6)
    operands = [leaf(*sizes, device=device, dtype=torch.float64) for sizes in [(6,), (K, 2)]]
    assert torch.autograd.gradgradcheck(
        lambda v, b: cw.spmm(a._replace(values=v), b), operands, fast_mode=True, nondet_tol=1e-12
    )


READERS = {
    "spmv": lambda a, **options: cw.spmv(a, a.values.new_ones(3), **options),
    "spmm": lambda a, **options: cw.spmm(a, a.values.new_ones(3, 2), transpose=True, **options),
    "sparse_to_dense": cw.sparse_to_dense,
    "sparse_convert": lambda a, **options: cw.sparse_to_coo(a, **options).values,
}


@pytest.mark.parametrize("operation", READERS)
def test_a_matrix_indexed_from_1_is_an_error_and_padding_is_not(device, operation):
    indices, read = torch.tensor([1, 2, 3], device=device), READERS[operation]
    a = cw.CooMatrix(indices, indices, torch.ones(3, device=device), (3, 3))
    with pytest.raises(crosswave.BadIndexError, match=operation):
        read(a)
        crosswave.check_indices()
    padded = a._replace(values=torch.tensor([1.0, 1, 0], device=device))
    assert torch.equal(read(a, bad_index="skip"), read(padded))
    crosswave.check_indices()


def test_to_torch_drops_only_padding(device):
    indices = torch.tensor([1, 2, 3], device=device)
    a = cw.CooMatrix(indices, indices, torch.ones(3, device=device), (3, 3))
    with pytest.raises(crosswave.BadIndexError, match="outside the 3 x 3 matrix"):
        a.to_torch()
    assert a.to_torch(bad_index="skip").to_dense().diag().tolist() == [0, 1, 1]


def test_a_plan_reports_the_bad_indices_of_its_matrix(device):
    indices, x = torch.tensor([1, 2, 3], device=device), torch.ones(3, device=device)
    a = {"format": "coo", "row_count": 3, "column_count": 3, "values": x, "rows": indices, "columns": indices}
    with pytest.raises(crosswave.BadIndexError, match="spmv"):
        crosswave.call("spmv", plan=crosswave.call("sparse_plan_create", a=a), x=x, y=torch.empty_like(x))
        crosswave.check_indices()


@both_formats
def test_nonzeros_that_do_not_fit_are_an_error(device, compress):
    ones = torch.ones(4, 4, device=device)
    with pytest.raises(crosswave.BadIndexError, match="sparse_from_dense"):
        compress(ones, 10)
        crosswave.check_indices()
    assert cw.sparse_to_dense(compress(ones, 10, bad_index="skip")).sum() == 10
    crosswave.check_indices()


def test_skipped_entries_get_no_gradient(device):
    rows, columns = torch.tensor([[0, 1, 2, -1, 1], [0, 1, 0, 0, 2**40]], device=device)
    a = cw.CooMatrix(rows, columns, torch.ones(5, device=device, requires_grad=True), (2, 2))
    y = cw.spmv(a, torch.tensor([2.0, 3.0], device=device), bad_index="skip") + cw.sparse_to_dense(
        a, bad_index="skip"
    ).sum(1)
    assert y.tolist() == [3, 4]
    assert torch.autograd.grad(y.sum(), a.values)[0].tolist() == [3, 4, 0, 0, 0]


@both_formats
@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 2), (3, 0, 2), (3, 2, 0), (3, 2, 2)])
@pytest.mark.parametrize("capacity", [0, 2])
def test_no_entries(device, compress, m, k, n, capacity):
    dense, b = torch.zeros(m, k, device=device, requires_grad=True), leaf(k, n, device=device)
    a = compress(dense, capacity)
    results = cw.spmm(a, b), cw.sparse_to_dense(a)
    gradients = torch.autograd.grad(results[0].sum() + results[1].sum(), (dense, b))
    for ours, sizes in zip((*results, *gradients), [(m, n), (m, k), (m, k), (k, n)], strict=True):
        assert torch.equal(ours, torch.zeros(sizes, device=device))


def test_autocast_picks_the_type(device):
    a, b = shuffled(device), leaf(K, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        c = cw.spmm(a, b)
    assert c.dtype == torch.bfloat16
    assert_near(c, lambda: expanded(a, a.values) @ b)


def test_opcheck(device):
    a = cw.sparse_to_csr(shuffled(device, 20))
    matrix = a.values.detach().requires_grad_(), a.crow_indices, a.col_indices, "csr", [M, K]
    operands = leaf(M, 3, device=device), leaf(K, 3, device=device)
    operators = torch.ops.crosswave
    torch.library.opcheck(operators.sparse_product, (*matrix, 0, *operands, 0.5, 2, True, torch.float32, False))
    torch.library.opcheck(operators.sparse_to_dense, (*matrix, True))
    torch.library.opcheck(operators.sparse_convert, (*matrix, "sorted_coo", True, True, torch.int32))
    torch.library.opcheck(operators.sparse_from_dense, (dense_matrix(device).requires_grad_(), "csr", 50, torch.int32))


def test_compiles(device):
    def run(a, dense, b):
        return *through_everything(cw.dense_to_coo, dense, b), cw.spmv(a, dense[0], alpha=2)

    assert_compiles(run, shuffled(device), dense_matrix(device).requires_grad_(), leaf(M, 3, device=device))


@pytest.mark.parametrize(("layout", "kind"), [(torch.sparse_csr, cw.CsrMatrix), (torch.sparse_coo, cw.CooMatrix)])
def test_sparse_tensors_reach_compiled_code(device, layout, kind):
    torch.compiler.reset()
    dense, b = dense_matrix(device), torch.randn(K, 3, device=device)
    a = dense.to_sparse(layout=layout).requires_grad_()
    assert_near(torch.compile(cw.spmm, backend="eager")(a.detach(), b), lambda: dense @ b)  # with a break in the graph
    torch.compile(cw.spmm, backend="aot_eager", fullgraph=True)(kind.from_torch(a), b).sum().backward()
    assert_near(a.grad.to_dense(), lambda: b.sum(1) * (dense != 0))


@pytest.mark.gpu
def test_a_graph_replays_on_new_values(device):
    dense, b = dense_matrix(device), torch.randn(M, 3, device=device)
    through_everything(cw.dense_to_csr, dense, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        _, product = through_everything(cw.dense_to_csr, dense, b)
    dense.copy_(dense_matrix(device))
    graph.replay()
    assert_near(product, lambda: dense.T @ b)


def test_errors(device):
    dense = dense_matrix(device)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"x\.sizes\[0\] is 13: it must be 9"):
        cw.spmv(dense.to_sparse_csr(), dense[:, 0])
    with pytest.raises(crosswave.InvalidArgumentError, match=r"layout torch\.strided"):
        cw.spmm(dense, dense.T)
    with pytest.raises(crosswave.UnsupportedError, match="1 sparse and 1 dense axes"):
        cw.sparse_to_dense(dense.to_sparse(1))
    with pytest.raises(crosswave.InvalidArgumentError, match="the addend is complex"):
        cw.spmv(dense.to_sparse(), dense[0], dense[:, 0] * 1j)
    with pytest.raises(crosswave.InvalidArgumentError, match="capacity is -1"):
        cw.dense_to_csr(dense, -1)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"count is torch\.int8"):
        cw.dense_to_csr(dense, 5, count=torch.zeros((), dtype=torch.int8, device=device))
    with pytest.raises(crosswave.UnsupportedError, match="takes alpha as a number"):
        cw.spmv(dense.to_sparse(), dense[0], alpha=leaf(device=device))
