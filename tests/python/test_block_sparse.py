"""BSR products and conversions, against PyTorch's sparse tensors and SciPy."""

import inspect

import pytest
import scipy.sparse
import torch
from support import TOLERANCES, assert_compiles, assert_matches, assert_near, assert_within, leaf
from torch.sparse import _triton_ops
from torch.utils._python_dispatch import TorchDispatchMode

import crosswave
import crosswave.torch as cw

pytestmark = [
    pytest.mark.family("bsr_mm"),
    pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta state"),
]


def pruned(device, block=(16, 16), batch=(), dtype=torch.float32):
    """3 x 4 blocks, of which 5 are kept. One block row is empty."""
    kept = torch.zeros(*batch, 8).scatter(-1, torch.rand(*batch, 8).argsort(-1)[..., :5], 1.0).view(*batch, 2, 4)
    mask = torch.cat([kept[..., :1, :], 0 * kept[..., :1, :], kept[..., 1:, :]], -2)
    mask = mask.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return (torch.randn(mask.shape) * mask).to(device, dtype)


def expanded(pattern, values):
    """A dense matrix with the blocks of `pattern`, filled with `values`."""
    height, width = values.shape[-2:]
    tiles = pattern.unflatten(-1, (4, width)).unflatten(-3, (3, height)).transpose(-3, -2)
    filled = torch.zeros(tiles.shape, dtype=values.dtype, device=values.device)
    filled = filled.masked_scatter((tiles != 0).any((-2, -1), keepdim=True), values)
    return filled.transpose(-3, -2).reshape(pattern.shape)


@pytest.mark.parametrize("name", ["bsr_scatter_mm", "bsr_dense_addmm"])
def test_signatures_are_those_of_pytorch(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (cw, _triton_ops))
    *shared, extra = [(p.name, p.kind, p.default) for p in ours]
    assert shared == [(p.name, p.kind, p.default) for p in theirs]
    assert extra == ("bad_index", inspect.Parameter.KEYWORD_ONLY, "error")


@pytest.mark.parametrize(
    ("dtype", "block", "n"), [(torch.float16, (16, 16), 32), (torch.bfloat16, (32, 16), 5), (torch.float32, (3, 5), 7)]
)
def test_sparse_tensors(device, dtype, block, n):
    dense = pruned(device, block, dtype=dtype)
    bsr, b = dense.to_sparse_bsr(block), torch.randn(dense.shape[1], n, device=device, dtype=dtype)
    expected = scipy.sparse.bsr_array(dense.double().cpu().numpy(), blocksize=block) @ b.double().cpu().numpy()
    terms = dense.double().abs() @ b.double().abs()
    for multiply in cw.bsr_scatter_mm, cw.bsr_dense_mm:
        product = multiply(bsr, b)
        assert product.dtype == dtype
        assert_within(product.cpu(), torch.from_numpy(expected), TOLERANCES[dtype] * terms.cpu())
    assert torch.equal(cw.bsr_to_dense(bsr), bsr.to_dense())


def test_a_sparse_tensor_gets_a_sparse_gradient(device):
    dense, b = pruned(device), torch.randn(64, 8, device=device)
    bsr = dense.to_sparse_bsr(16).requires_grad_()
    (gradient,) = torch.autograd.grad(cw.bsr_dense_mm(bsr, b).sum(), bsr)
    assert gradient.layout == torch.sparse_bsr
    assert_near(gradient.to_dense(), lambda: b.sum(1) * (dense != 0))


@pytest.mark.parametrize(
    ("dtype", "block", "left", "right"),
    [
        (torch.float32, (3, 5), (), ()),
        (torch.float16, (16, 16), (), (2,)),
        (torch.bfloat16, (16, 32), (2,), ()),
        (torch.float32, (4, 2), (2, 1), (3,)),
    ],
)
def test_products_and_gradients(device, dtype, block, left, right):
    pattern = pruned(device, block, left)
    a = cw.BsrMatrix.from_torch(pattern.to_sparse_bsr(block))

    def ours(values, b, c):
        matrix = a._replace(values=values)
        return cw.bsr_dense_addmm(c, matrix, b, alpha=0.5, beta=-2), cw.bsr_to_dense(matrix)

    assert_matches(
        ours,
        lambda values, b, c: (0.5 * expanded(pattern, values) @ b - 2 * c, expanded(pattern, values)),
        values=leaf(*a.values.shape, device=device, dtype=dtype),
        b=leaf(*right, a.shape[1], 8, device=device, dtype=dtype),
        c=leaf(a.shape[0], 1, device=device, dtype=dtype),
    )


def test_out_may_be_column_major_or_the_input(device):
    dense, b = pruned(device), torch.randn(64, 9, device=device)
    bsr, out = dense.to_sparse_bsr(16), torch.full((9, 48), torch.nan, device=device).T
    assert cw.bsr_dense_addmm(out, bsr, b, beta=0, out=out) is out
    assert_near(out, lambda: dense @ b)
    cw.bsr_dense_addmm(out, bsr, b, alpha=2, out=out)
    assert_near(out, lambda: 3 * dense @ b)


def test_scatter_mm(device):
    offsets, pairs = [1, 3, 3, 6], [[0, 0], [2, 1], [0, 1], [2, 0], [3, 0], [2, 1], [1, 1]]
    lists = torch.tensor(offsets, device=device), torch.tensor(pairs, device=device, dtype=torch.int32)

    def reference(a, b, c):
        sums = [a[2] @ b[:, 1] + a[0] @ b[:, 1], 0 * c.expand(2, 4, 6), a[2] @ b[:, 0] + a[2] @ b[:, 1]]
        return 2 * torch.stack(sums, 1) + c

    assert_matches(
        lambda a, b, c: cw.scatter_mm(a, b, *lists, c, alpha=2.0, bad_index="skip"),
        reference,
        a=leaf(3, 4, 5, device=device),
        b=leaf(2, 2, 5, 6, device=device),
        c=leaf(6, device=device),
    )


@pytest.mark.parametrize(
    ("a_batch", "b_batch", "list_batch"),
    [
        ((), (2, 3), ()),
        ((2, 1), (3,), ()),
        ((), (), (2,)),
        ((3,), (2, 1), (3,)),
        ((1,), (2, 3), (2, 1)),
        ((), (0,), ()),
    ],
)
def test_gradients_of_operands_that_serve_a_batch(device, a_batch, b_batch, list_batch):
    offsets = torch.tensor([0, 2, 5], device=device)
    pairs = torch.randint(-1, 4, (*list_batch, 5, 2), device=device)  # -1 and 3 name no block

    def reference(a, b):
        p, q = ((index[..., None] == torch.arange(3, device=device)).to(a.dtype) for index in pairs.unbind(-1))
        terms = torch.einsum("...tp,...pmk->...tmk", p, a) @ torch.einsum("...tq,...qkn->...tkn", q, b)
        return torch.stack([terms[..., :2, :, :].sum(-3), terms[..., 2:, :, :].sum(-3)], -3)

    assert_matches(
        lambda a, b: cw.scatter_mm(a, b, offsets, pairs, bad_index="skip"),
        reference,
        a=leaf(*a_batch, 3, 2, 4, device=device),
        b=leaf(*b_batch, 3, 4, 5, device=device),
    )


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize(
    ("pattern_batch", "values_sizes", "b_sizes"),
    [((), (2048, 64, 64), (512, 4096, 64)), ((), (512, 64, 64, 64), (4096, 64)), ((512,), (64, 64, 64), (4096, 64))],
)
def test_a_shared_operand_takes_no_temporary_for_each_batch(pattern_batch, values_sizes, b_sizes):
    rows, columns = (
        torch.empty(*pattern_batch, size, dtype=torch.int32, device="meta") for size in (65, values_sizes[-3])
    )
    values, b = (leaf(*sizes, device="meta", dtype=torch.bfloat16) for sizes in (values_sizes, b_sizes))
    product = cw.bsr_dense_mm(cw.BsrMatrix(rows, columns, values, (4096, 4096)), b)
    with LargestTensor() as largest:
        torch.autograd.grad(product, (values, b), torch.empty_like(product))
    assert largest.bytes == product.nbytes == 2**28


@pytest.mark.parametrize(("dtype", "size"), [(torch.float16, 2.0**-27), (torch.bfloat16, 1.0)])
def test_a_wide_gradient_is_not_narrowed(device, dtype, size):
    a, b = (torch.full((1, 2, 2), 1024.0, device=device, dtype=dtype, requires_grad=True) for _ in range(2))
    lists = torch.tensor([0, 1], device=device), torch.tensor([[0, 0]], device=device)
    seed = size * torch.tensor([[[1 + 2**-9, -1], [1, 1]]], device=device)
    (da,) = torch.autograd.grad(cw.scatter_mm(a, b, *lists, out_dtype=torch.float32), a, seed)
    assert torch.equal(da, (1024 * seed.sum(-1, keepdim=True)).expand(1, 2, 2).to(dtype))


@pytest.mark.parametrize(("beta", "expected"), [(0, 0), (0.5, 48 * 2**14)])
def test_a_wide_addend_gets_a_wide_gradient(device, beta, expected):
    bsr, c = pruned(device, dtype=torch.float16).to_sparse_bsr(16), leaf(8, device=device)
    product = cw.bsr_dense_addmm(c, bsr, torch.ones(64, 8, device=device).half(), beta=beta)
    assert torch.autograd.grad(product, c, torch.full_like(product, 2**15))[0].tolist() == [expected] * 8


def indices_data_of(bsr, b, name, split):
    """PyTorch's public function also chooses settings for a GPU, and needs one."""
    sizes = *bsr.shape, b.shape[-1], *bsr.values().shape[-2:], b.shape[:-2].numel(), split
    lists = _triton_ops._bsr_scatter_mm_indices_data.__wrapped__(name, *sizes, _triton_ops.TensorAsKey(bsr))
    return lists if name == "scatter_mm" else (*lists, {"SPLIT_N": split})


@pytest.mark.parametrize("name", ["bsr_strided_mm", "bsr_strided_mm_compressed", "scatter_mm"])
@pytest.mark.parametrize(("block", "batch", "split"), [((16, 16), (), 2), ((2, 3), (2, 2), 4), ((2, 2), (2,), 1)])
def test_pytorchs_indices_data(device, name, block, batch, split):
    dense, b = pruned(device, block), torch.randn(*batch, 4 * block[1], 2 * block[0], device=device)
    bsr = dense.to_sparse_bsr(block)
    data = indices_data_of(bsr, b, name, split)
    assert_near(cw.bsr_scatter_mm(bsr, b, indices_data=data), lambda: dense @ b)

    blocks = bsr.values()
    if name == "scatter_mm":
        tiles = b.reshape(-1, block[1], 2, block[0]).transpose(1, 2).flatten(0, 1)
        sums = cw.scatter_mm(blocks, tiles, data).unflatten(0, (-1, 2)).transpose(1, 2)
        assert_near(sums.reshape(*batch, 3 * block[0], -1), lambda: dense @ b)
        return
    assert_matches(lambda b: cw.scatter_mm(blocks, b, data), lambda b: dense.double() @ b, b=b.requires_grad_())
    accumulators = torch.ones(*batch, 4 * block[0], b.shape[-1], device=device)
    assert cw.scatter_mm(blocks, b, indices_data=data, accumulators=accumulators) is accumulators
    assert_near(accumulators, lambda: 1 + torch.cat([dense, 0 * dense[: block[0]]]) @ b)
    with pytest.raises(crosswave.BadIndexError, match="scatter_mm"):  # too few rows for the last tiles
        cw.scatter_mm(blocks, b, data, accumulators=accumulators[..., : block[0], :].clone())
        crosswave.check_indices()


@pytest.mark.parametrize(("rows", "columns"), [([0, 1, 2], [0, 2]), ([0, 1, 2], [0, -1]), ([0, 1, 3], [0, 2])])
def test_bad_indices_are_errors_unless_skipped(device, rows, columns):
    rows, columns = (torch.tensor(indices, device=device) for indices in (rows, columns))
    values, b = leaf(2, 2, 2, device=device), torch.eye(4, device=device)
    a, pairs = cw.BsrMatrix(rows, columns, values, (4, 4)), torch.stack([0 * columns, columns], 1)
    calls = [
        ("bsr_mm", lambda **mode: cw.bsr_dense_mm(a, b, **mode)),
        ("bsr_mm", lambda **mode: cw.bsr_scatter_mm(a, b, **mode)),
        ("bsr_mm", lambda **mode: cw.bsr_dense_addmm(0 * b, a, b, **mode)),
        ("bsr_to_dense", lambda **mode: cw.bsr_to_dense(a, **mode)),
        ("scatter_mm", lambda **mode: cw.scatter_mm(values, b.view(2, 2, 4), rows, pairs, **mode).view(4, 4)),
    ]
    for name, function in calls:
        with pytest.raises(crosswave.BadIndexError, match=name):
            function()
            crosswave.check_indices()
        result = function(bad_index="skip")
        assert torch.equal(result, torch.block_diag(values[0], 0 * values[1]))
        assert torch.autograd.grad(result.sum(), values)[0].sum((1, 2)).tolist() == [4, 0]
        crosswave.check_indices()


def test_blocks_that_do_not_fit_are_an_error_unless_counted(device):
    dense, count = torch.ones(4, 4, device=device), torch.zeros((), dtype=torch.int64, device=device)
    with pytest.raises(crosswave.BadIndexError, match="bsr_from_dense"):
        cw.dense_to_bsr(dense, 2, 3)
        crosswave.check_indices()
    for options in {"count": count}, {"bad_index": "skip"}:
        assert cw.dense_to_bsr(dense, 2, 3, **options).crow_indices.tolist() == [0, 2, 3]
    crosswave.check_indices()
    assert count.item() == 4


def test_from_dense_lists_the_blocks_as_pytorch_does(device):
    dense, count = pruned(device, (4, 2), (2,)), torch.zeros(2, dtype=torch.int64, device=device)
    ours = cw.dense_to_bsr(dense, (4, 2), index_dtype=torch.int64, count=count)
    torch.testing.assert_close(ours.to_torch(), dense.to_sparse_bsr((4, 2)), rtol=0, atol=0)
    assert count.tolist() == [5, 5]


def through_everything(dense, b):
    a = cw.dense_to_bsr(dense, 4, 7)
    return cw.bsr_to_dense(a), cw.bsr_scatter_mm(a, b)


@pytest.mark.parametrize(("fill", "n"), [(1, 3), (0, 3), (1, 0)])
def test_gradients_pass_through_padding(device, fill, n):
    assert_matches(
        through_everything,
        lambda dense, b: (dense * (dense != 0), (dense * (dense != 0)) @ b),
        dense=(fill * pruned(device, (4, 4))).requires_grad_(),
        b=leaf(16, n, device=device),
    )


def test_autocast_picks_the_type(device):
    dense, b = pruned(device), torch.randn(64, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        product = cw.bsr_dense_mm(dense.to_sparse_bsr(16), b)
    assert product.dtype == torch.bfloat16
    assert_near(product, lambda: dense @ b)


def test_opcheck(device):
    dense = pruned(device, (4, 4))
    rows, columns, values, shape = cw.dense_to_bsr(dense, 4, 6)
    b, c, operators = leaf(16, 3, device=device), leaf(12, 3, device=device), torch.ops.crosswave
    constants = rows, columns, values.clone(), shape, b.detach(), None, 1.0, 0.0
    torch.library.opcheck(operators.bsr_mm_out, (*constants, c.detach().clone()))
    matrix = rows, columns, values.requires_grad_(), shape
    torch.library.opcheck(operators.bsr_mm, (*matrix, b, c, 0.5, 2.0))
    torch.library.opcheck(operators.bsr_to_dense, matrix)
    torch.library.opcheck(operators.bsr_from_dense, (dense.requires_grad_(), 4, 4, 6, torch.int32))
    operands = values, leaf(4, 4, 3, device=device), rows, torch.stack([columns, columns], 1)
    torch.library.opcheck(operators.scatter_mm, (*operands, None, 1.0, 0.0, torch.float32))


def test_compiles(device):
    assert_compiles(through_everything, pruned(device, (4, 4)).requires_grad_(), leaf(2, 16, 3, device=device))


@pytest.mark.gpu
def test_a_graph_replays_on_new_values(device):
    dense, b = pruned(device, (4, 4)), torch.randn(16, 3, device=device)
    through_everything(dense, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        _, product = through_everything(dense, b)
    dense.copy_(pruned(device, (4, 4)))
    graph.replay()
    assert_near(product, lambda: dense @ b)


def test_errors(device):
    dense, b, out = pruned(device), torch.ones(64, 2, device=device), torch.ones(48, 2, device=device)
    bsr = dense.to_sparse_bsr(16)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"b\.sizes\[0\] is 48: it must be 64"):
        cw.bsr_dense_mm(bsr, out)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"layout torch\.sparse_csr"):
        cw.bsr_dense_mm(dense.to_sparse_csr(), b)
    with pytest.raises(crosswave.InvalidArgumentError, match=r"out has sizes \[1, 48, 2\]"):
        cw.bsr_dense_mm(bsr, b, out=out[None])
    for name in "left_alpha", "right_alpha", "max_grid", "meta":
        with pytest.raises(crosswave.UnsupportedError, match=f"{name} must be None"):
            cw.bsr_dense_addmm(out, bsr, b, **{name: out})
    with pytest.raises(crosswave.InvalidArgumentError, match="indices_data has the format 'coo'"):
        cw.bsr_scatter_mm(bsr, b, ("coo",))
    with pytest.raises(crosswave.InvalidArgumentError, match="share memory"):
        cw.bsr_dense_mm(bsr, b, out=b[16:])
    with pytest.raises(crosswave.UnsupportedError, match="alpha as a number"):
        cw.bsr_dense_addmm(out, bsr, b, alpha=leaf(device=device))
    with pytest.raises(crosswave.UnsupportedError, match="out= has no gradient"):
        cw.bsr_dense_mm(bsr, b.requires_grad_(), out=out)
