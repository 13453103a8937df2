"""The modules that `provide_mamba_ssm` and `provide_fla` offer, and what each holds."""

from typing import Any

from .. import causal_conv1d_cuda, selective_scan_cuda
from ..causal_conv import causal_conv1d_fn, causal_conv1d_update
from ..delta_rule import chunk_gated_delta_rule, chunk_kda, fused_recurrent_gated_delta_rule, fused_recurrent_kda
from ..mamba import mamba_inner_fn
from ..norm import RMSNorm, _layer_norm_fwd, gated_norm, layer_norm_fn, rms_norm_fn
from ..ssd import mamba_chunk_scan_combined, mamba_split_conv1d_scan_combined
from ..ssm import selective_scan_fn, selective_state_update
from . import first_norms, norms, references, vision
from .mamba2_module import Mamba2
from .mamba_module import Mamba
from .varlen import causal_conv1d_varlen_states

# The releases whose signatures these are. Code tests them to learn what a package has.
VERSIONS = {"mamba_ssm": "2.3.2+crosswave", "causal_conv1d": "1.6.1+crosswave", "fla": "0.6.2+crosswave"}

# VMamba's. An installed one stays, unless all are to be replaced.
OPTIONAL_PACKAGES = ("selective_scan_cuda_core", "selective_scan_cuda_oflex")


def _named(*members: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members}


# Parents come before their children.
MAMBA_MODULES = {
    "mamba_ssm": _named(selective_scan_fn, mamba_inner_fn) | {"__version__": VERSIONS["mamba_ssm"]},
    "mamba_ssm.modules": {},
    "mamba_ssm.modules.mamba_simple": _named(Mamba),
    "mamba_ssm.modules.mamba2": _named(Mamba2),
    "mamba_ssm.ops": {},
    "mamba_ssm.ops.selective_scan_interface": _named(
        selective_scan_fn,
        mamba_inner_fn,
        references.selective_scan_ref,
        references.mamba_inner_ref,
        vision.mamba_inner_fn_no_out_proj,
        vision.bimamba_inner_fn,
    ),
    "mamba_ssm.ops.triton": {},
    "mamba_ssm.ops.triton.selective_state_update": _named(
        selective_state_update, references.selective_state_update_ref
    ),
    "mamba_ssm.ops.triton.ssd_combined": _named(mamba_chunk_scan_combined, mamba_split_conv1d_scan_combined),
    "mamba_ssm.ops.triton.layer_norm": _named(
        layer_norm_fn,
        rms_norm_fn,
        _layer_norm_fwd,
        RMSNorm,
        norms.layer_norm_linear_fn,
        references.layer_norm_ref,
        references.rms_norm_ref,
    ),
    "mamba_ssm.ops.triton.layernorm": _named(
        first_norms.layer_norm_fn,
        first_norms.rms_norm_fn,
        first_norms._layer_norm_fwd,
        first_norms.RMSNorm,
        norms.layer_norm_linear_fn,
        first_norms.layer_norm_ref,
        first_norms.rms_norm_ref,
    ),
    "mamba_ssm.ops.triton.layernorm_gated": {
        "layernorm_fn": gated_norm,
        "rmsnorm_fn": norms.gated_rms_norm,
        "LayerNorm": norms.GatedLayerNorm,
        "RMSNorm": norms.RMSNormGated,
        "RMSNormGated": norms.RMSNormGated,
        "rms_norm_ref": references.gated_rms_norm_ref,
    },
    "selective_scan_cuda": _named(selective_scan_cuda.fwd, selective_scan_cuda.bwd),
    **{name: _named(vision.fwd, vision.bwd) for name in OPTIONAL_PACKAGES},
    "causal_conv1d": _named(causal_conv1d_fn, causal_conv1d_update) | {"__version__": VERSIONS["causal_conv1d"]},
    "causal_conv1d.causal_conv1d_interface": _named(
        causal_conv1d_fn, causal_conv1d_update, references.causal_conv1d_ref, references.causal_conv1d_update_ref
    ),
    "causal_conv1d.causal_conv1d_varlen": {
        "causal_conv1d_varlen_states": causal_conv1d_varlen_states,
        "causal_conv1d_varlen_states_ref": references.causal_conv1d_varlen_states_ref,
    },
    "causal_conv1d.cpp_functions": _named(
        causal_conv1d_cuda.causal_conv1d_fwd_function,
        causal_conv1d_cuda.causal_conv1d_bwd_function,
        causal_conv1d_cuda.causal_conv1d_update_function,
    ),
    "causal_conv1d_cuda": _named(
        causal_conv1d_cuda.causal_conv1d_fwd,
        causal_conv1d_cuda.causal_conv1d_bwd,
        causal_conv1d_cuda.causal_conv1d_update,
    ),
}

_GATED_DELTA_RULE = _named(chunk_gated_delta_rule, fused_recurrent_gated_delta_rule)
_KDA = _named(chunk_kda, fused_recurrent_kda)
FLA_MODULES = {
    "fla": {"__version__": VERSIONS["fla"]},
    "fla.ops": _GATED_DELTA_RULE | _KDA,
    "fla.ops.gated_delta_rule": _GATED_DELTA_RULE,
    "fla.ops.kda": _KDA,
    "fla.modules": _named(norms.FusedRMSNormGated),
    "fla.modules.fused_norm_gate": _named(norms.FusedRMSNormGated),
}

# What marks these modules' specs.
ORIGIN = "crosswave"
