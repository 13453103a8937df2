"""What a GPU build promises with or without a card: it says whether it can run, and never falls back to the CPU."""

import numpy
import pytest

import crosswave

assert crosswave.backend() in ("cuda", "rocm")
if not crosswave.is_supported():
    with pytest.raises(crosswave.DeviceError, match=r"found no GPU|no code"):
        crosswave.device_info()
with pytest.raises(crosswave.InvalidArgumentError, match=f"is on the CPU, and the {crosswave.backend()} build"):
    crosswave.call(crosswave.operations()[0], workspace=numpy.zeros(1, "u1"))
