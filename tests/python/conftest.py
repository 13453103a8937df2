"""The tests run on the build that `import crosswave` finds: with CPU tensors on the emulator, else on GPU 0."""

import os

import pytest
import torch

import crosswave
from crosswave import _native

SKIPPED = 77
DEVICE = "cpu" if crosswave.backend() == "emu" else "cuda"

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the card with PyTorch


def pytest_configure(config):
    config.addinivalue_line("markers", "family(*operations): skips in a build that leaves these operations out")
    config.addinivalue_line("markers", "gpu: is deselected on the emulator")
    config.addinivalue_line("markers", "pretrained: downloads models, and runs only with -m pretrained")


def pytest_sessionstart():
    try:
        crosswave.device_info()
    except crosswave.DeviceError as error:
        pytest.exit(str(error), SKIPPED)
    if DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.exit("this PyTorch has no GPU support: build with -DCROSSWAVE_PYTHON=ANOTHER_PYTHON", SKIPPED)
    torch.backends.cudnn.allow_tf32 = False  # the references must be exact


def pytest_collection_modifyitems(config, items):
    unwanted = {"gpu"} if DEVICE == "cpu" else set()
    unwanted |= set() if "pretrained" in config.option.markexpr else {"pretrained"}
    left_out = {item for item in items if any(mark.name in unwanted for mark in item.iter_markers())}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    missing = {name for mark in item.iter_markers("family") for name in mark.args} - set(crosswave.operations())
    if missing:
        pytest.skip(f"this build leaves out {', '.join(sorted(missing))}")


@pytest.fixture
def device():
    """Where the build takes its tensors."""
    return DEVICE


@pytest.fixture
def ran(monkeypatch):
    """The operations that reach the library."""
    names = set()
    for entry in "call", "call_on_rows":
        call = getattr(_native, entry)
        monkeypatch.setattr(_native, entry, lambda name, *rest, call=call: names.add(name) or call(name, *rest))
    return names


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_late_errors():
    """On a GPU a bad index is reported late. It must fail the test that caused it, and not the next."""
    yield
    crosswave.check_indices()
