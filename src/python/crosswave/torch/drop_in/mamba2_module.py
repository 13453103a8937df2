"""mamba_ssm's `Mamba2` layer, with its arguments and the names of its parameters."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..._errors import InvalidArgumentError, UnsupportedError
from .._mamba_mixer import States, convolve
from ..causal_conv import causal_conv1d_fn
from ..models.documents import document_ids
from ..ssd import mamba_chunk_scan_combined
from ..state_pool import StatePool
from .mamba_module import draw_steps, states_of
from .norms import RMSNormGated
from .varlen import causal_conv1d_varlen_states


class Mamba2(torch.nn.Module):
    """The mixer, from [batch, length, d_model] to the same sizes. `chunk_size` and `use_mem_eff_path` do nothing."""

    def __init__(
        self,
        d_model: int,
        d_state: int = 128,
        d_conv: int = 4,
        conv_init: float | None = None,
        expand: float = 2,
        headdim: int = 64,
        d_ssm: int | None = None,
        ngroups: int = 1,
        A_init_range: tuple[float, float] = (1, 16),
        D_has_hdim: bool = False,
        rmsnorm: bool = True,
        norm_before_gate: bool = False,
        dt_min: float = 0.001,
        dt_max: float = 0.1,
        dt_init_floor: float = 1e-4,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        bias: bool = False,
        conv_bias: bool = True,
        chunk_size: int = 256,
        use_mem_eff_path: bool = True,
        layer_idx: int | None = None,
        process_group: Any = None,
        sequence_parallel: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if process_group is not None:
            raise UnsupportedError("process_group is given: the layer is not split across devices")
        inner = int(expand * d_model)
        width = inner if d_ssm is None else d_ssm  # the other channels are a gated MLP's
        if width > inner or width % headdim or (width // headdim) % ngroups:
            raise InvalidArgumentError(
                f"the recurrence has {width} of {inner} channels: they must make {ngroups} equal groups of heads of "
                f"{headdim}"
            )
        if not 0 < A_init_range[0] <= A_init_range[1]:
            raise InvalidArgumentError(f"A_init_range is {A_init_range}: it must be positive and in order")
        heads, convolved = width // headdim, width + 2 * ngroups * d_state
        self.d_model, self.d_state, self.d_conv, self.expand = d_model, d_state, d_conv, expand
        self.d_inner, self.d_ssm, self.headdim, self.nheads, self.ngroups = inner, width, headdim, heads, ngroups
        self.D_has_hdim, self.rmsnorm, self.norm_before_gate = D_has_hdim, rmsnorm, norm_before_gate
        self.dt_limit, self.activation, self.layer_idx = dt_limit, "silu", layer_idx
        self.chunk_size, self.use_mem_eff_path = chunk_size, use_mem_eff_path

        place: dict[str, Any] = {"device": device, "dtype": dtype}
        self.in_proj = torch.nn.Linear(d_model, 2 * inner - width + convolved + heads, bias, **place)
        self.conv1d = torch.nn.Conv1d(
            convolved, convolved, d_conv, padding=d_conv - 1, groups=convolved, bias=conv_bias, **place
        )
        if conv_init is not None:
            torch.nn.init.uniform_(self.conv1d.weight, -conv_init, conv_init)
        self.dt_bias = torch.nn.Parameter(torch.empty(heads, **place))
        draw_steps(self.dt_bias, dt_min, dt_max, dt_init_floor)
        rates = torch.empty(heads, device=device, dtype=torch.float32).uniform_(*A_init_range)
        self.A_log = torch.nn.Parameter(rates.log().to(self.dt_bias.dtype))
        self.D = torch.nn.Parameter(torch.ones(width if D_has_hdim else heads, device=device))
        for parameter in self.dt_bias, self.A_log, self.D:  # training scripts look for this mark
            vars(parameter)["_no_weight_decay"] = True
        if rmsnorm:
            self.norm = RMSNormGated(width, 1e-5, width // ngroups, norm_before_gate, **place)
        self.out_proj = torch.nn.Linear(inner, d_model, bias, **place)

    def forward(
        self,
        u: Tensor,
        seqlen: int | None = None,
        seq_idx: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        inference_params: Any = None,
    ) -> Tensor:
        """With `seqlen`, u is [batch * seqlen, d_model]. With `cu_seqlens`, each sequence has states of its own."""
        if seqlen is not None:
            return self.forward(u.unflatten(0, (-1, seqlen)), None, seq_idx, cu_seqlens, inference_params).flatten(0, 1)
        states = None
        if inference_params is not None:
            sequences = len(u) if cu_seqlens is None else len(cu_seqlens) - 1
            states = States(*states_of(self, inference_params, sequences), bool(inference_params.seqlen_offset))
            if states.continues:
                return self._mix(u, states)
        ids = document_ids({"seq_idx": seq_idx, "cu_seqlens": cu_seqlens}, *u.shape[:2])
        return self._mix(u, states, ids, None if states is None else cu_seqlens)

    def step(self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and the two states, which it updates."""
        return self._mix(hidden_states, States(conv_state, ssm_state, True)), conv_state, ssm_state

    def _convolve(self, x: Tensor, states: States | None, ids: Tensor | None, starts: Tensor | None) -> Tensor:
        if ids is None:
            return convolve(self.conv1d, x.mT, states).mT
        if states is not None:
            rows = torch.arange(len(x) + 1, device=x.device, dtype=torch.int32) * x.shape[1]
            ends = causal_conv1d_varlen_states(x.flatten(0, 1), rows if starts is None else starts, self.d_conv)
            states.convolution.copy_(ends)
        y: Tensor = causal_conv1d_fn(x.mT, self.conv1d.weight.squeeze(1), self.conv1d.bias, ids, activation="silu")
        return y.mT

    def _mix(self, u: Tensor, states: States | None, ids: Tensor | None = None, starts: Tensor | None = None) -> Tensor:
        paired, shared = self.d_inner - self.d_ssm, self.ngroups * self.d_state
        pair, z, xbc, dt = self.in_proj(u).split([2 * paired, self.d_ssm, self.d_ssm + 2 * shared, self.nheads], -1)
        x, b, c = self._convolve(xbc, states, ids, starts).split([self.d_ssm, shared, shared], -1)
        heads, groups = (self.nheads, self.headdim), (self.ngroups, self.d_state)
        operands = (
            x.unflatten(2, heads),
            dt,
            -self.A_log.float().exp(),
            b.unflatten(2, groups),
            c.unflatten(2, groups),
        )
        options: dict[str, Any] = {"dt_bias": self.dt_bias, "dt_softplus": True, "dt_limit": self.dt_limit}
        options["D"] = self.D.view(heads) if self.D_has_hdim else self.D
        options["z"] = None if self.rmsnorm else z.unflatten(2, heads)
        if states is None:
            y = mamba_chunk_scan_combined(*operands, **options, seq_idx=ids)
        elif states.is_step(x.mT):
            y = mamba_chunk_scan_combined(*operands, **options, pool=StatePool(states.scan))
        else:
            options |= {"sequence_starts": starts, "seq_idx": ids if starts is None else None}
            start = states.start(states.scan)
            y, last = mamba_chunk_scan_combined(*operands, **options, initial_states=start, return_final_states=True)
            states.scan.copy_(last)
        y = self.norm(y.flatten(2), z) if self.rmsnorm else y.flatten(2)
        if paired:
            gate, up = pair.chunk(2, -1)
            y = torch.cat([functional.silu(gate) * up, y], -1)
        return self.out_proj(y)  # type: ignore[no-any-return]

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The states of the convolution and of the recurrence. Their sizes do not depend on `max_seqlen`."""
        weight = self.conv1d.weight
        conv_state = weight.new_zeros((batch_size, self.d_conv, len(weight)), dtype=dtype).mT
        return conv_state, weight.new_zeros((batch_size, self.nheads, self.headdim, self.d_state), dtype=dtype)
