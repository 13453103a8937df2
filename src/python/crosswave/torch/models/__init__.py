"""Whole models of Transformers on Crosswave. Importing this does not import Transformers."""

from .patch import Patch as Patch
from .patch import patch_transformers as patch_transformers
from .quantize import quantize_model as quantize_model
