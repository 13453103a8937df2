"""Puts Crosswave in the place of mamba_ssm, causal_conv1d and fla, for any importer."""

from .provider import provide_fla as provide_fla
from .provider import provide_mamba_ssm as provide_mamba_ssm
