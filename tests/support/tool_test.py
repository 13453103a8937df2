"""What the tests of the command-line tools share. CROSSWAVE_BENCH names the program that they run."""

import ast
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
STRUCT_CODES = {
    "f2": "e",
    "f4": "f",
    "f8": "d",
    "i2": "h",
    "i4": "i",
    "i8": "q",
    "u1": "B",
    "i1": "b",
    "b1": "?",
    "V2": "H",
}


def npy_bytes(values, shape, descr="<f4", fortran=False, version=1):
    header = f"{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    data = (
        struct.pack(f"{descr[0].replace('|', '<')}{len(values)}{STRUCT_CODES[descr[1:]]}", *values) if values else b""
    )
    return b"\x93NUMPY" + bytes([version, 0]) + length + header + data


def load_npy(path):
    """The type, the shape and the values."""
    data = Path(path).read_bytes()
    end = 10 + struct.unpack_from("<H", data, 8)[0]
    header = ast.literal_eval(data[10:end].decode())
    values = [value for (value,) in struct.iter_unpack("<" + STRUCT_CODES[header["descr"][1:]], data[end:])]
    return header["descr"], header["shape"], values


class ToolTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        info = subprocess.run([os.environ["CROSSWAVE_BENCH"], "info"], capture_output=True, text=True, check=False)
        if "found no GPU" in info.stderr:
            pytest.exit("found no GPU", returncode=77)

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def bench(self, *arguments, status=0, limits="", **environment):
        """`limits` are shell commands, such as ulimit, that come before the program."""
        command = [os.environ["CROSSWAVE_BENCH"], *map(str, arguments)]
        if limits:
            command = ["bash", "-ec", f'{limits}; exec "$@"', "bash", *command]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env={**os.environ, **environment})
        if status is not None:
            assert done.returncode == status, done.stdout + done.stderr
        return done
