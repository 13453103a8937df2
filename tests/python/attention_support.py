"""The bound for attention's results and gradients."""

import torch
from sensitivity import with_sensitivity
from support import assert_within, tensors, widened


def weights_of(scores):
    return (scores - scores.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)).exp()


def assert_matches(function, reference, dtype=None, **arguments):
    """Each element of the results and gradients, within two roundings of its own terms.

    Where a row is nearly one key, the terms of a gradient far exceed all its elements, so those set no limit here.
    """

    def differentiated(results, given, seeds):
        leaves = [x for x in given.values() if getattr(x, "requires_grad", False)]
        return [*results, *torch.autograd.grad(results, leaves, seeds)]

    def formula():
        wide = {name: widened(x) for name, x in arguments.items()}
        return differentiated(tensors(reference(**wide)), wide, [widened(seed) for seed in seeds])

    results = tensors(function(**arguments))
    seeds = [torch.randn_like(result) for result in results]
    ours = differentiated(results, arguments, seeds)
    for place, (found, value, terms) in enumerate(zip(ours, *with_sensitivity(formula), strict=True)):
        limits, size = torch.finfo(dtype or found.dtype), value.abs() + terms
        assert_within(found, value, limits.eps * (size + limits.tiny * (size != 0)), f"result or gradient {place}")
