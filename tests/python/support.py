"""Comparisons that the PyTorch tests share."""

import torch
from sensitivity import with_sensitivity
from torch.utils import _pytree as pytree

# Of an element's magnitude: a few roundings to the type, or a long f32 sum.
TOLERANCES = {torch.float32: 2e-5, torch.complex64: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def leaf(*sizes, device, dtype=torch.float32):
    return torch.randn(sizes, device=device, dtype=dtype, requires_grad=True)


def tensors(result):
    return [result] if isinstance(result, torch.Tensor) else [part for part in result if part is not None]


def widened(value):
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return value
    return value.detach().to(torch.promote_types(value.dtype, torch.float64)).requires_grad_(value.requires_grad)


def activated(x, activation):
    if activation == "gelu":  # step by step, as its negative tail is a difference of terms that are far larger
        return x * (1 + torch.erf(x * 0.5**0.5)) / 2
    if activation == "gelu_tanh":
        return x * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2
    if activation == "squared_relu":
        return x.relu() * x.relu()
    return getattr(torch.nn.functional, activation)(x) if activation else x


def assert_within(ours, reference, bound, name="result"):
    """Each element, within its own bound. Infinities must be equal, and a NaN always fails."""
    assert ours.shape == reference.shape, f"{name} has sizes {list(ours.shape)}, not {list(reference.shape)}"
    ours, reference = widened(ours.detach()), widened(reference.detach())
    wrong = ~((ours == reference) | (((ours - reference).abs() <= bound) & reference.isfinite()))
    if wrong.any():
        place = tuple(wrong.nonzero()[0].tolist())
        allowed = torch.as_tensor(bound).expand(ours.shape)[place].item()
        raise AssertionError(
            f"{name}: {wrong.sum().item()} of {wrong.numel()} elements are wrong. At {list(place)} it is "
            f"{ours[place].item():.9g}, not {reference[place].item():.9g} within {allowed:.3g}"
        )


def assert_near(ours, reference, dtype=None, name="result"):
    """Each element, within the tolerance of `dtype`, by default that of `ours`, times the element's own magnitude.

    Where terms may cancel, give the reference as a function of no arguments, in f32 or wider. An element's magnitude
    then includes that of its terms. `ours` may be a nest of tuples, lists and dicts, if the reference is the same.
    """
    if callable(reference):
        values, spreads = with_sensitivity(reference)
    else:
        values = [leaf for leaf in pytree.tree_leaves(reference) if leaf is not None]
        spreads = [0] * len(values)
    results = [(path, leaf) for path, leaf in pytree.tree_flatten_with_path(ours)[0] if leaf is not None]
    for (path, result), value, spread in zip(results, values, spreads, strict=True):
        size = widened(value.detach()).abs().nan_to_num(0, 0)
        # A reference of many steps gathers more noise than a fused kernel may, so the largest value is the limit.
        magnitude = (size + spread).clamp(max=size.max().item() if size.numel() else 0)
        limits = torch.finfo(dtype or result.dtype)
        bound = TOLERANCES[dtype or result.dtype] * magnitude + limits.tiny * limits.eps * (magnitude != 0)
        assert_within(result, value, bound, name + pytree.keystr(path))


def assert_matches(function, reference, dtype=None, **arguments):
    """The results, and the gradient of every argument that wants one, against `reference` in float64."""
    names = [name for name, value in arguments.items() if getattr(value, "requires_grad", False)]
    seeds = []

    def outcome(variant, given, cast):
        results = tensors(variant(**given))
        if not names:
            return {"results": results}
        seeds[:] = seeds or [torch.randn_like(result) for result in results]
        gradients = torch.autograd.grad(results, [given[name] for name in names], [cast(seed) for seed in seeds])
        return {"results": results, "gradients": dict(zip(names, gradients, strict=True))}

    ours = outcome(function, arguments, lambda seed: seed)
    assert_near(
        ours, lambda: outcome(reference, {name: widened(x) for name, x in arguments.items()}, widened), dtype, ""
    )


def assert_compiles(function, *arguments, backend="aot_eager", dynamic=None):
    """One graph, whose results and gradients are those of eager mode."""
    torch.compiler.reset()
    leaves = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
    outcomes = []
    for variant in torch.compile(function, fullgraph=True, backend=backend, dynamic=dynamic), function:
        results = tensors(variant(*arguments))
        torch.manual_seed(1)
        seeds = [torch.randn(result.shape, device=result.device, dtype=result.dtype) for result in results]
        outcomes.append([*results, *(torch.autograd.grad(results, leaves, seeds) if leaves else ())])
    for compiled, eager in zip(*outcomes, strict=True):
        assert compiled.dtype == eager.dtype
        assert_near(compiled, eager)


def assert_replays(function, first, *others):
    """A CUDA graph of the function gives its eager results once the first argument has changed."""
    function(first, *others)  # loads the kernels
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = function(first, *others)
    first.copy_(first.flip(0))
    graph.replay()
    torch.testing.assert_close(results, function(first, *others), rtol=0, atol=0)
