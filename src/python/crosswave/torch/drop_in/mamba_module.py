"""mamba_ssm's `Mamba` layer, with its arguments and the names of its parameters."""

import math
from typing import Any

import torch
from torch import Tensor

from ..._errors import InvalidArgumentError
from .._mamba_mixer import States, can_fuse, fused, unfused


def states_of(layer: Any, inference_params: Any, batch: int) -> tuple[Tensor, Tensor]:
    if layer.layer_idx is None:
        raise InvalidArgumentError("inference_params is given, but the layer has no layer_idx to find its states by")
    memory = inference_params.key_value_memory_dict
    if layer.layer_idx not in memory:
        memory[layer.layer_idx] = layer.allocate_inference_cache(batch, 0)
    return memory[layer.layer_idx]  # type: ignore[no-any-return]


@torch.no_grad()
def draw_steps(bias: Tensor, least: float, most: float, floor: float) -> None:
    """Fills the bias of dt so that its softplus, the step, is spread evenly on a logarithmic scale."""
    steps = torch.empty_like(bias, dtype=torch.float32).uniform_(math.log(least), math.log(most))
    bias.copy_(steps.exp().clamp(min=floor).expm1().log())


class Mamba(torch.nn.Module):
    """The mixer, from [batch, length, d_model] to the same sizes."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: float = 2,
        dt_rank: int | str = "auto",
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init: str = "random",
        dt_scale: float = 1.0,
        dt_init_floor: float = 1e-4,
        conv_bias: bool = True,
        bias: bool = False,
        use_fast_path: bool = True,
        layer_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dt_init not in ("random", "constant"):
            raise InvalidArgumentError(f"dt_init is {dt_init!r}: it must be 'random' or 'constant'")
        channels, rank = int(expand * d_model), math.ceil(d_model / 16) if dt_rank == "auto" else int(dt_rank)
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.dt_rank, self.activation = channels, rank, "silu"
        self.use_fast_path, self.layer_idx = use_fast_path, layer_idx

        place: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_proj = torch.nn.Linear(d_model, 2 * channels, bias, **place)
        self.conv1d = torch.nn.Conv1d(
            channels, channels, d_conv, padding=d_conv - 1, groups=channels, bias=conv_bias, **place
        )
        self.x_proj = torch.nn.Linear(channels, rank + 2 * d_state, False, **place)
        self.dt_proj = torch.nn.Linear(rank, channels, **place)
        self.A_log = torch.nn.Parameter(torch.arange(1, d_state + 1, device=device).float().log().repeat(channels, 1))
        self.D = torch.nn.Parameter(torch.ones(channels, device=device, dtype=torch.float32))
        self.out_proj = torch.nn.Linear(channels, d_model, bias, **place)

        bound = dt_scale / math.sqrt(rank)
        torch.nn.init.uniform_(self.dt_proj.weight, -bound if dt_init == "random" else bound, bound)
        draw_steps(self.dt_proj.bias, dt_min, dt_max, dt_init_floor)
        # Training scripts look for these marks.
        vars(self.dt_proj.bias)["_no_reinit"] = True
        vars(self.A_log)["_no_weight_decay"] = vars(self.D)["_no_weight_decay"] = True

    def forward(self, hidden_states: Tensor, inference_params: Any = None) -> Tensor:
        """`inference_params` keeps states in its `key_value_memory_dict`, which count if its `seqlen_offset` does."""
        xz = self.in_proj(hidden_states).mT
        if inference_params is None:
            return fused(self, xz) if self.use_fast_path and can_fuse(self) else unfused(self, xz, None, None)
        conv_state, ssm_state = states_of(self, inference_params, len(hidden_states))
        return unfused(self, xz, None, States(conv_state, ssm_state, bool(inference_params.seqlen_offset)))

    def step(self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the two states, which it updates."""
        out = unfused(self, self.in_proj(hidden_states).mT, None, States(conv_state, ssm_state, True))
        return out, conv_state, ssm_state

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The states of the convolution and of the scan. Their sizes do not depend on `max_seqlen`."""
        weight, sizes = self.conv1d.weight, (batch_size, self.d_inner)
        return weight.new_zeros((*sizes, self.d_conv), dtype=dtype), weight.new_zeros(
            (*sizes, self.d_state), dtype=dtype
        )
