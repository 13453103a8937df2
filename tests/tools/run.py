"""usage: run.py BENCH TESTS.py. Runs a file of tests against one crosswave-bench; 77 means that it has no GPU."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
os.environ["CROSSWAVE_BENCH"] = sys.argv[1]
if "found no GPU" in subprocess.run([sys.argv[1], "info"], capture_output=True, text=True, check=False).stderr:
    sys.exit(77)
tests = Path(sys.argv[2])
result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover(str(tests.parent), tests.name))
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
