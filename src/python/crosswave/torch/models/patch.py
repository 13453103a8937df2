"""The one line that switches Transformers to Crosswave."""

import contextlib
import importlib

import torch

from ..._errors import UnsupportedError
from . import attention, experts, fallback, switch
from .report import report


def _hook(undo: contextlib.ExitStack) -> None:
    fallback.declined.clear()
    if switch.release() >= (5, 17):
        attention.register(undo)
        experts.register()
        importlib.import_module(".loading", __package__).register(undo)  # its classes derive from Transformers'


_hooks = switch.Shared(_hook)


class Patch(contextlib.ExitStack):
    """Close it to switch back. Print it to see what runs on Crosswave, and what does not and why."""

    is_open = True

    def report(self, model: torch.nn.Module | None = None) -> str:
        """For one model, or for all that Transformers has, whose files it then imports."""
        return report(model) if self.is_open else "Crosswave's patch of Transformers has been closed"

    def __repr__(self) -> str:
        return self.report()


def patch_transformers() -> Patch:
    """Makes Transformers' recurrent and convolutional layers use Crosswave, in models that exist already too.

    It also registers "crosswave" as an attention and an experts implementation, and makes `from_pretrained` load
    quantised checkpoints onto our layers. It lasts until the result is closed, or its `with` block ends. What
    `import mamba_ssm` finds does not change.
    """
    for name in "mamba", "falcon_mamba":
        if reason := switch.refusal(switch.import_family(name)):
            raise UnsupportedError(reason)
    with Patch() as patch:
        patch.enter_context(switch.model_files.held())
        patch.enter_context(_hooks.held())
        whole = patch.pop_all()
    whole.callback(setattr, whole, "is_open", False)
    return whole
