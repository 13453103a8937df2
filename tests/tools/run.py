"""Runs the tests of the command-line tools against one crosswave-bench. Exits with 77 if that has no GPU."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
os.environ["CROSSWAVE_BENCH"] = sys.argv[1]
if "found no GPU" in subprocess.run([sys.argv[1], "info"], capture_output=True, text=True, check=False).stderr:
    sys.exit(77)
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover(str(Path(__file__).parent)))
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
