"""Chooses between the two libraries of a package that was built with a toolkit but no GPU.

Both have one SONAME, so the extension modules bind to the emulator if that is loaded first, and else to the GPU's.
"""

import ctypes
import os
from pathlib import Path

# Asking the driver would initialise it, after which a forked child could not use the GPU. /dev/dxg is WSL's.
DEVICE_FILES = {"cuda": ("/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"), "rocm": ("/dev/kfd", "/dev/dxg")}


def load_if_needed() -> None:
    for backend, devices in DEVICE_FILES.items():
        emulator = Path(__file__).with_name(f"emulator_for_{backend}.so")
        if not emulator.exists():
            continue
        wanted = os.environ.get("CROSSWAVE_BACKEND") or (backend if any(map(os.path.exists, devices)) else "emu")
        if wanted == "emu":
            ctypes.CDLL(str(emulator))
        elif wanted != backend:
            raise ImportError(f"CROSSWAVE_BACKEND is {wanted!r}: this package has {backend} and emu")
