"""Every operator under each of PyTorch's features: the pair is right, or refused by name.

Right means the eager call's results and gradients, which each family's own tests hold against a reference.
"""

import contextlib

import pytest
import torch
from operator_table import ROWS, Maker
from support import assert_within, tensors
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import crosswave
import crosswave.torch as cw
from crosswave.torch._operator import Operator

FORWARD_MODE = {"gemm", "linear", "gated_activation"}
SECOND_DERIVATIVE = {"gemm", "linear", "tridiagonal", "spmv", "spmm"}


def over(condition=lambda row: True):
    rows = [pytest.param(name, marks=pytest.mark.family(row.operation)) for name, row in ROWS.items() if condition(row)]
    return pytest.mark.parametrize("name", rows)


def copies(arguments, requires_grad=False):
    return [x.detach().clone().requires_grad_(requires_grad) for x in arguments]


def loss(results):
    """Every element counts, each with a weight of its own."""
    weighted = (x * torch.arange(x.numel(), device=x.device).view(x.shape).cos() for x in tensors(results))
    return sum(x.sum() for x in weighted)


def outcome(function, arguments, has_gradient):
    """The results, the arguments afterwards, and the gradients."""
    given = copies(arguments, has_gradient)
    results = tensors(function(*given))
    return [*results, *given, *(torch.autograd.grad(loss(results), given) if has_gradient else ())]


def assert_same(ours, expected):
    """The same kernels ran, so only PyTorch's own steps between them may round otherwise."""
    for index, (x, y) in enumerate(zip(ours, expected, strict=True)):
        assert x.dtype == y.dtype
        assert_within(x, y, 64 * torch.finfo(torch.float32).eps + 4 * torch.finfo(y.dtype).eps * y.abs(), f"{index}")


def refused(pattern, unless=False):
    return contextlib.nullcontext() if unless else pytest.raises(crosswave.UnsupportedError, match=pattern)


@pytest.mark.family(*{row.operation for row in ROWS.values()})
def test_the_table_reaches_every_operator(device):
    reached = {"no_gradient"}

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            reached.add(function.overloadpacket.__name__)
            return function(*args, **(kwargs or {}))

    with Watch():
        for row in ROWS.values():
            outcome(*row.make(Maker(device)), row.has_gradient)
    modules = [module for module in vars(cw).values() if getattr(module, "__name__", "").startswith(cw.__name__)]
    defined = {each.name for module in modules for each in vars(module).values() if isinstance(each, Operator)}
    assert "norm" in defined
    assert defined - reached == set()


@over()
def test_the_dispatcher_agrees_with_the_short_cut(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    expected = outcome(function, arguments, ROWS[name].has_gradient)
    with torch.overrides.BaseTorchFunctionMode():
        assert_same(outcome(function, arguments, ROWS[name].has_gradient), expected)


@over()
def test_compiles_with_dynamic_shapes(name, device):
    torch.compiler.reset()
    row = ROWS[name]
    function, _ = row.make(Maker(device))
    # Inductor otherwise leaves out the roundings between PyTorch's own 16-bit steps.
    how = {"backend": "aot_eager"} if device == "cpu" else {"options": {"emulate_precision_casts": True}}
    compiled = torch.compile(function, fullgraph=True, dynamic=True, **how)
    for batch in 3, 5:
        _, arguments = row.make(Maker(device, batch))
        assert_same(outcome(compiled, arguments, row.has_gradient), outcome(function, arguments, row.has_gradient))


@over(lambda row: row.writes_first)
def test_inductor_writes_to_the_right_view(name, device):
    torch.compiler.reset()
    function, _ = ROWS[name].make(Maker(device))

    def steps(cache, layer, *rest):
        copy, before = cache[2].clone(), layer.clone()
        return function(cache[1], *rest), function(copy, *rest), function(layer, *rest), copy + before

    compiled = torch.compile(steps, fullgraph=True)
    # Static sizes and a base with an offset, and then dynamic sizes.
    for batch, part, mode in (3, 1, torch.no_grad), (5, 0, torch.inference_mode):
        _, (first, *rest) = ROWS[name].make(Maker(device, batch))
        ours = [torch.randn(2, 3, *first.shape, device=device), torch.randn(2, *first.shape, device=device)]
        expected = copies(ours)
        with mode():
            results = compiled(ours[0][part], ours[1][1], *rest)
            assert_same([*results, *ours], [*steps(expected[0][part], expected[1][1], *rest), *expected])


@over(lambda row: row.writes_first)
def test_a_whole_pool_is_written_in_place_when_compiled(name, device):
    function, (first, *rest) = ROWS[name].make(Maker(device))
    traced = []
    torch.compiler.reset()

    def twice(pool, *others):
        return function(pool[0], *others), function(pool[1], *others)

    def note(graph, _):
        traced.extend(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph)

    torch.compile(twice, backend=aot_autograd(fw_compiler=note))(torch.stack([first, first]), *rest)
    assert traced.count("auto_functionalized_v2") == 2
    assert "crosswave.copy.default" not in traced


@over(lambda row: row.has_gradient)
def test_func_grad_and_vjp(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    expected = outcome(function, arguments, True)[-len(arguments) :]
    places = tuple(range(len(arguments)))
    assert_same(torch.func.grad(lambda *given: loss(function(*given)), places)(*arguments), expected)
    value, pull_back = torch.func.vjp(lambda *given: loss(function(*given)), *arguments)
    assert_same(pull_back(torch.ones_like(value)), expected)


@over(lambda row: not row.has_gradient)
def test_a_missing_gradient_is_refused(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    if name in ("embedding_indices", "embedding_rows"):  # through integers, where autograd ends
        assert not function(*copies(arguments, True)).requires_grad
        return
    for written in {False, ROWS[name].writes_first}:
        given = [x + 0 for x in copies(arguments, True)]
        with pytest.raises((crosswave.UnsupportedError, crosswave.InvalidArgumentError), match="gradient"):
            results = function(*given)
            loss(given[0] if written else results).backward()


@over()
@pytest.mark.parametrize("mapped", ["all", "first", "last"])
def test_vmap(name, device, mapped):
    row = ROWS[name]
    function, arguments = row.make(Maker(device))
    axes = tuple(-1 if mapped == "all" or x is arguments[0 if mapped == "first" else -1] else None for x in arguments)
    stacked = [x if axis is None else torch.stack([x, x / 2], -1) for x, axis in zip(arguments, axes, strict=True)]

    def in_turn(*given):
        samples = [[x if axis is None else x[..., i] for x, axis in zip(given, axes, strict=True)] for i in range(2)]
        return [torch.stack(parts) for parts in zip(*(tensors(function(*each)) for each in samples), strict=True)]

    with refused("vmap must map over", unless=not row.writes_first or axes[0] is not None):
        ours = outcome(torch.vmap(function, axes), stacked, row.has_gradient)
        assert_same(ours, outcome(in_turn, stacked, row.has_gradient))


@over(lambda row: row.has_gradient)
def test_gradients_of_each_sample(name, device):
    function, (first, *rest) = ROWS[name].make(Maker(device))
    gradient = torch.func.grad(lambda x, *others: loss(function(x, *others)), len(rest))
    samples = torch.stack([first, first / 2])
    ours = torch.vmap(gradient, (0, *[None] * len(rest)))(samples, *rest)
    assert_same([ours], [torch.stack([gradient(sample, *rest) for sample in samples])])


def directional(gradients, directions):
    """The derivative along the directions, and the size of its terms."""
    terms = torch.cat([(x.double() * y.double()).flatten() for x, y in zip(gradients, directions, strict=True)])
    return terms.sum(), terms.abs().sum()


@over(lambda row: row.has_gradient or row.writes_first)
@pytest.mark.parametrize("way", ["func", "duals"])
def test_forward_mode(name, device, way):
    function, arguments = ROWS[name].make(Maker(device))
    directions = tuple(torch.randn_like(x) for x in arguments)
    with refused("no forward-mode derivative", unless=name in FORWARD_MODE):
        if way == "func":
            tangent = torch.func.jvp(lambda *given: loss(function(*given)), arguments, directions)[1]
        else:
            with forward_ad.dual_level():
                duals = map(forward_ad.make_dual, arguments, directions)
                tangent = forward_ad.unpack_dual(loss(function(*duals))).tangent
        expected, size = directional(outcome(function, arguments, True)[-len(arguments) :], directions)
        assert_within(tangent, expected, 2e-5 * size)


@over(lambda row: row.has_gradient)
def test_second_derivatives(name, device):
    """Against central differences of the gradient. The square makes the backward pass's own input vary too."""
    function, arguments = ROWS[name].make(Maker(device))
    directions = [torch.randn_like(x) for x in arguments]

    def gradients(given, **options):
        return torch.autograd.grad(loss([x.float() ** 2 for x in tensors(function(*given))]), given, **options)

    given = copies(arguments, True)
    first = gradients(given, create_graph=True)
    try:
        ours = torch.autograd.grad(first, given, directions, materialize_grads=True)
    except crosswave.UnsupportedError as error:
        assert name not in SECOND_DERIVATIVE
        assert "has no second derivative" in str(error)
        return
    step = torch.finfo(arguments[0].dtype).eps ** (1 / 3)
    ahead, behind = (
        gradients(copies([x + sign * step * y for x, y in zip(arguments, directions, strict=True)], True))
        for sign in (1, -1)
    )
    for index, (x, high, low) in enumerate(zip(ours, ahead, behind, strict=True)):
        difference = (high.double() - low.double()) / (2 * step)
        assert (x - difference).norm() <= 40 * step**2 * difference.norm() + 4 * step**2 * high.norm(), index


@over()
def test_a_meta_tensor_beside_real_ones_is_refused(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    for place in range(len(arguments)):
        given = [x.to("meta") if index == place else x.clone() for index, x in enumerate(arguments)]
        try:
            results = tensors(function(*given))
        except RuntimeError as error:
            assert "meta" in str(error)
        else:
            assert all(result.is_meta for result in results)


@over()
@pytest.mark.gpu
def test_a_cpu_tensor_is_refused(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    for place in range(len(arguments)):
        with pytest.raises(RuntimeError, match=r"CPU|cpu"):
            function(*(x.cpu() if index == place else x.clone() for index, x in enumerate(arguments)))


@over(lambda row: row.has_gradient)
def test_autocast_in_the_backward_pass_alone_changes_nothing(name, device):
    function, arguments = ROWS[name].make(Maker(device))
    given = copies(arguments, True)
    total = loss(function(*given))
    with torch.autocast(device, torch.bfloat16):
        ours = torch.autograd.grad(total, given)
    assert_same(ours, outcome(function, arguments, True)[-len(arguments) :])


@over()
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(name, device, dtype):
    """An operator may compute in autocast's type, and its result then says so."""
    row = ROWS[name]
    function, arguments = row.make(Maker(device))
    expected = outcome(function, arguments, row.has_gradient)
    ours = outcome(torch.autocast(device, dtype)(function), arguments, row.has_gradient)
    if ours[0].dtype == expected[0].dtype != dtype:
        assert_same(ours, expected)
        return
    assert ours[0].dtype == dtype
    for x, y in zip(ours, expected, strict=True):
        assert (x.double() - y.double()).norm() <= 8 * torch.finfo(dtype).eps * y.double().norm()


@pytest.mark.family("norm")
def test_a_module_that_was_never_loaded_is_refused(device):
    with pytest.raises(crosswave.InvalidArgumentError, match="weight is on meta"):
        cw.RMSNorm(8, device="meta")(torch.ones(2, 8, device=device))


@pytest.mark.family("gemm")
def test_a_number_that_wants_a_gradient_is_refused(device):
    a, alpha = torch.ones(2, 2, device=device), torch.tensor(3.0, requires_grad=True)
    with refused("takes alpha as a number, which gets no gradient"):
        cw.gemm(a, a, alpha=alpha)
    with torch.no_grad():
        assert cw.gemm(a, a, alpha=alpha).tolist() == [[6, 6], [6, 6]]


@pytest.mark.family("gemm", "norm")
def test_transforms_inside_a_compiled_function(device):
    x, weight = torch.randn(3, 4, device=device), torch.randn(4, 4, device=device)

    def network(x):
        return loss(cw.rms_norm(cw.linear(x, weight), [4]))

    def tangent_of(function):
        return lambda x: torch.func.jvp(function, (x,), (x.cos(),))[1]

    for function in torch.func.grad(network), torch.vmap(network), tangent_of(lambda x: cw.linear(x, weight)):
        torch.compiler.reset()
        assert_same([torch.compile(function, fullgraph=True, backend="aot_eager")(x)], [function(x)])
    with pytest.raises(RuntimeError, match="norm has no forward-mode derivative"):
        torch.compile(tangent_of(network), backend="aot_eager")(x)
