"""Which library a package with two takes. scripts/check-wheel.sh builds such a package."""

import pytest

from crosswave import _emulator


@pytest.mark.parametrize(
    ("has_gpu", "wanted", "loads"), [(False, "", True), (True, "", False), (True, "emu", True), (False, "cuda", False)]
)
def test_the_emulator_stands_in_for_a_missing_gpu(monkeypatch, tmp_path, has_gpu, wanted, loads):
    (tmp_path / "emulator_for_cuda.so").touch()
    if has_gpu:
        (tmp_path / "device").touch()
    loaded = []
    monkeypatch.setattr(_emulator, "__file__", str(tmp_path / "_emulator.py"))
    monkeypatch.setattr(_emulator.ctypes, "CDLL", loaded.append)
    monkeypatch.setitem(_emulator.DEVICE_FILES, "cuda", (str(tmp_path / "device"),))
    monkeypatch.setenv("CROSSWAVE_BACKEND", wanted)
    _emulator.load_if_needed()
    assert loaded == [str(tmp_path / "emulator_for_cuda.so")] * loads

    monkeypatch.setenv("CROSSWAVE_BACKEND", "rocm")
    with pytest.raises(ImportError, match="has cuda and emu"):
        _emulator.load_if_needed()
