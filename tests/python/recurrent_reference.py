"""SSD and the delta rules, token by token, in the type of their operands."""

import torch
from torch.nn import functional


def ssd(x, dt, A, B, C, D=None, z=None, dt_bias=None, initial_states=None, seq_idx=None, dt_limit=(0, torch.inf)):
    """With softplus. Returns the output, and the state after each token, [batch, length, heads, size, states]."""
    B, C = (tensor.repeat_interleave(x.shape[2] // B.shape[2], 2) for tensor in (B, C))
    step = functional.softplus(dt if dt_bias is None else dt + dt_bias).clamp(*dt_limit)[..., None, None]
    state = x.new_zeros(len(x), *x.shape[2:], B.shape[3]) if initial_states is None else initial_states
    states = []
    for t in range(x.shape[1]):
        if seq_idx is not None and t > 0:
            state = state * (seq_idx[:, t] == seq_idx[:, t - 1])[:, None, None, None]
        state = (step[:, t] * A[:, None, None]).exp() * state + step[:, t] * x[:, t, :, :, None] * B[:, t, :, None]
        states.append(state)
    states = torch.stack(states, 1)
    y = (states * C[:, :, :, None]).sum(-1)
    y = y if D is None else y + D.view(x.shape[2], -1) * x
    return y if z is None else y * functional.silu(z), states


def unit(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def delta_rule(q, k, v, g, beta, initial_state=None, scale=None):
    """With unit q and k. Returns the output, and the last state."""
    q, k = (unit(tensor).repeat_interleave(v.shape[2] // k.shape[2], 2)[..., None] for tensor in (q, k))
    decay = (g[..., None] if g.dim() == 3 else g).exp()[..., None]
    state = v.new_zeros(len(v), v.shape[2], k.shape[3], v.shape[3]) if initial_state is None else initial_state
    outputs = []
    for t in range(v.shape[1]):
        state = decay[:, t] * state
        state = state + k[:, t] * (beta[:, t, :, None] * (v[:, t] - (state * k[:, t]).sum(2)))[:, :, None]
        outputs.append((state * q[:, t]).sum(2))
    return torch.stack(outputs, 1) * (k.shape[3] ** -0.5 if scale is None else scale), state
