"""Puts Crosswave in the place of mamba_ssm and causal_conv1d: in Transformers' models, or for any importer."""

from .models import patch_transformers as patch_transformers
from .provider import provide_mamba_ssm as provide_mamba_ssm
