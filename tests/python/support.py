"""Comparisons that the PyTorch tests share."""

import torch

# Of the reference's largest magnitude: a few roundings to the type, or a long f32 sum.
TOLERANCES = {torch.float32: 2e-5, torch.complex64: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def leaf(*sizes, device, dtype=torch.float32):
    return torch.randn(sizes, device=device, dtype=dtype, requires_grad=True)


def tensors(result):
    return [result] if isinstance(result, torch.Tensor) else [part for part in result if part is not None]


def widened(value):
    if not isinstance(value, torch.Tensor) or not (value.is_floating_point() or value.is_complex()):
        return value
    return value.detach().to(torch.promote_types(value.dtype, torch.float64)).requires_grad_(value.requires_grad)


def assert_near(ours, reference, dtype=None, name="result", stages=1):
    """Every element, within the tolerance of `dtype`, by default that of `ours`, for each stage that rounds."""
    bound = stages * TOLERANCES[dtype or ours.dtype] * (reference.abs().max().item() if reference.numel() else 0)
    torch.testing.assert_close(widened(ours), widened(reference), rtol=0, atol=bound, msg=lambda why: f"{name}: {why}")


def assert_matches(function, reference, dtype=None, *, gradient_stages=1, **arguments):
    """The results, and the gradient of every argument that wants one, against `reference` in float64."""
    wide = {name: widened(value) for name, value in arguments.items()}
    ours, theirs = tensors(function(**arguments)), tensors(reference(**wide))
    for index, (result, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert_near(result, expected, dtype, f"result {index}")

    names = [name for name, value in arguments.items() if getattr(value, "requires_grad", False)]
    if not names:
        return
    seeds = [torch.randn_like(result) for result in ours]
    gradients = torch.autograd.grad(ours, [arguments[name] for name in names], seeds)
    expected = torch.autograd.grad(theirs, [wide[name] for name in names], [widened(seed) for seed in seeds])
    for name, gradient, wanted in zip(names, gradients, expected, strict=True):
        assert_near(gradient, wanted, dtype, f"gradient of {name}", gradient_stages)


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
