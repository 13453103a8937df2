"""The selective scan as its recurrence, in the type of the arguments."""

import torch
from torch.nn import functional


def by_channel(coefficients, u, a):
    """[batch, channels, states, length], from any of the forms."""
    if coefficients.dim() == 2:
        return coefficients[None, :, :, None].expand(u.shape[0], -1, -1, u.shape[2])
    if a.is_complex():
        coefficients = torch.complex(coefficients[..., 0::2], coefficients[..., 1::2])
    grouped = coefficients if coefficients.dim() == 4 else coefficients[:, None]
    return grouped.repeat_interleave(u.shape[1] // grouped.shape[1], 1)


def scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False, initial_state=None):
    """The output and the last state."""
    dt = delta if delta_bias is None else delta + delta_bias[:, None]
    dt = functional.softplus(dt) if delta_softplus else dt
    decays = torch.exp(dt[:, :, None] * A[..., None])
    inputs = (dt * u)[:, :, None] * by_channel(B, u, A)
    states = [0 if initial_state is None else initial_state]
    for decay, added in zip(decays.unbind(3), inputs.unbind(3), strict=True):
        states.append(decay * states[-1] + added)
    y = (torch.stack(states[1:], 3) * by_channel(C, u, A)).sum(2)
    y = 2 * y.real if A.is_complex() else y
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * functional.silu(z), states[-1]
