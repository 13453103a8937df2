"""Checkpoints for the tests of QuantizedLinear."""

import torch
from support import assert_matches, leaf
from torch.nn import functional

import crosswave.torch as cw

K, N = 80, 20  # a short last group, and a short last word of zeros


def words(fields, bits, order=None):
    """Packs each row with the checkpoints' formula: field p of a word is at bit p * bits."""
    fields = functional.pad(fields, (0, -fields.shape[1] % (32 // bits))).unflatten(1, (-1, 32 // bits))
    fields = fields if order is None else fields[..., order]
    return (fields << bits * torch.arange(32 // bits, device=fields.device)).sum(-1).int()


def checkpoint(device, format="gptq", bits=4, group_size=32, act_order=False, dtype=torch.float16, groups=None):
    """A layer's tensors, and its weight [N, K]."""
    g_idx = torch.arange(K, device=device) // (group_size if group_size > 0 else K)
    groups = groups or int(g_idx[-1]) + 1
    if act_order:
        g_idx = torch.randperm(groups * group_size, device=device)[:K] // group_size
    q, zeros = (torch.randint(2**bits, (rows, N), device=device) for rows in (K, groups))
    zeros[0, :2], zeros[0, 2], zeros[0, 3], zeros[0, -1] = 0, 1, 2**bits - 1, 0
    scales = ((torch.rand(groups, N, device=device) + 0.5) / 2**bits).to(dtype)
    tensors = {"scales": scales, "bias": torch.randn(N, device=device, dtype=dtype)}
    if format == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors |= {"qweight": words(q, bits, order), "qzeros": words(zeros, bits, order)}
    else:
        # Fields are added up into their word, so one of -1 borrows from the next, as in GPTQModel.
        qzeros = words({"gptq": zeros - 1, "gptq_per_field": (zeros - 1) % 2**bits, "gptq_v2": zeros}[format], bits)
        qzeros &= words(torch.full_like(zeros, 2**bits - 1), bits)
        tensors |= {"qweight": words(q.t(), bits).t(), "qzeros": qzeros, "g_idx": g_idx.int()}
    return tensors, (scales.double()[g_idx] * (q - zeros[g_idx])).t()


def gptq_layer(tensors, **options):
    return cw.QuantizedLinear.from_gptq(**tensors, bits=4, group_size=32, **options)


def assert_computes(layer, tensors, weight, dtype=torch.float16):
    x = leaf(2, 3, K, device=weight.device, dtype=dtype)
    assert_matches(layer, lambda input: functional.linear(input, weight, tensors["bias"].double()), input=x)


def assert_holds(layer, tensors):
    torch.testing.assert_close(dict(layer.state_dict()), tensors, rtol=0, atol=0)
