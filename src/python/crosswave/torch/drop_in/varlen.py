"""causal_conv1d's states of packed sequences."""

import torch
from torch import Tensor

from ..._errors import InvalidArgumentError
from ..causal_conv import causal_conv1d_fn


@torch.no_grad()
def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """[sequences, channels, state_len]: each sequence's end in x [tokens, channels], after zeros if it is short."""
    if x.dim() != 2:
        raise InvalidArgumentError(f"x has sizes {list(x.shape)}: they must be [tokens, channels]")
    states = x.new_empty((len(cu_seqlens) - 1, state_len, x.shape[1])).mT
    if state_len:  # they are a convolution's final states, whatever its weights
        causal_conv1d_fn(x.T[None], x.new_zeros((x.shape[1], 2)), final_states_out=states, sequence_starts=cu_seqlens)
    return states
