"""Puts Crosswave in the place of mamba_ssm, causal_conv1d and fla: in Transformers' models, or for any importer."""

from .models import patch_transformers as patch_transformers
from .provider import provide_fla as provide_fla
from .provider import provide_mamba_ssm as provide_mamba_ssm
