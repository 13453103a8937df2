"""mamba_ssm's extension module of this name, for code that writes its own autograd functions around it."""

import torch
from torch import Tensor

from .._core import workspace_size
from .._errors import InvalidArgumentError
from ._operator import call
from .ssm import scan_gradients

CHUNK = 2048


def _tokens(tensor: Tensor | None, start: int, parts: int = 1) -> Tensor | None:
    """One chunk of a per-token tensor; a constant one as it is."""
    return tensor if tensor is None or tensor.dim() < 3 else tensor[..., parts * start : parts * (start + CHUNK)]


@torch.no_grad()
def fwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> list[Tensor]:
    """[y, x], and the gated output if there is a z.

    x is [batch, channels, chunks, 2 states]. After each 2048 tokens its even entries are the product of all the decays
    so far, and its odd entries the state.
    """
    if u.dim() != 3 or A.dim() != 2:
        raise InvalidArgumentError(f"u and A have {u.dim()} and {A.dim()} axes: they must have 3 and 2")
    parts = 2 if A.is_complex() else 1
    starts = range(0, u.shape[2], CHUNK)
    y, gated = torch.empty_like(delta), None if z is None else torch.empty_like(z)
    x = A.new_empty((*u.shape[:2], len(starts), 2 * A.shape[1]))
    shared = {"a": A, "d": D, "delta_bias": delta_bias, "softplus": delta_softplus}
    signals = {"u": u, "delta": delta, "z": z} | ({"out": y} if gated is None else {"y": y, "out": gated})
    if len(starts) != 1:  # the library sees only chunks, whose sizes can agree where the whole tensors' do not
        workspace_size("selective_scan", **shared, **signals, b=B, c=C)

    state, elapsed = None, u.new_zeros((), dtype=torch.float32)
    for index, start in enumerate(starts):
        chunk = {name: _tokens(signal, start) for name, signal in signals.items()}
        chunk |= {"b": _tokens(B, start, parts), "c": _tokens(C, start, parts)}
        last = A.new_empty((*u.shape[:2], A.shape[1]))
        call("selective_scan", **shared, **chunk, initial_state=state, last_state=last)
        x[:, :, index, 1::2] = state = last

        steps = delta[..., start : start + CHUNK].float()
        steps = steps if delta_bias is None else steps + delta_bias[:, None]
        elapsed = elapsed + (torch.nn.functional.softplus(steps) if delta_softplus else steps).sum(-1, keepdim=True)
        x[:, :, index, 0::2] = torch.exp(elapsed * A)
    return [y, x] if gated is None else [y, x, gated]


@torch.no_grad()
def bwd(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    dout: Tensor,
    x: Tensor | None,
    out: Tensor | None,
    dz: Tensor | None,
    delta_softplus: bool,
    recompute_out_z: bool,
) -> list[Tensor | None]:
    """[du, ddelta, dA, dB, dC, dD, ddelta_bias], then dz if there is a z, then the output if it is asked for.

    `x` and `out` are results of `fwd` that this computes again. A `dz` that is given is written in place.
    """
    again = torch.empty_like(delta if out is None else out) if recompute_out_z else None
    inputs = {"u": u, "delta": delta, "a": A, "b": B, "c": C, "d": D, "z": z, "delta_bias": delta_bias}
    gradients = scan_gradients({"dz": dz}, **inputs, dout=dout, out=again, softplus=delta_softplus)
    always = [gradients[name] for name in ("du", "ddelta", "da", "db", "dc", "dd", "ddelta_bias")]
    return always + [extra for extra in (gradients["dz"], again) if extra is not None]
