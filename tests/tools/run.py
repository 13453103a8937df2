"""usage: run.py BENCH TESTS.py. Runs a file of tests against one crosswave-bench.

Status 77 means a skip: there is no GPU, or a test skipped. A file that sets NEEDS_ORACLES runs under the Python that
`scripts/setup.sh oracles` installs, and skips where that is missing. If CROSSWAVE_REQUIRE_ORACLES is set, as in CI, any
skip but that for want of a GPU is a failure.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

SKIPPED = 77
INCOMPLETE = 1 if os.environ.get("CROSSWAVE_REQUIRE_ORACLES") else SKIPPED
ORACLES = Path(__file__).resolve().parents[2] / "build/tools/oracles/bin/python"

sys.dont_write_bytecode = True
os.environ["CROSSWAVE_BENCH"] = sys.argv[1]
tests = Path(sys.argv[2])
if "found no GPU" in subprocess.run([sys.argv[1], "info"], capture_output=True, text=True, check=False).stderr:
    sys.exit(SKIPPED)

if "NEEDS_ORACLES = True" in tests.read_text().splitlines() and Path(sys.executable).resolve() != ORACLES.resolve():
    if ORACLES.exists():
        os.execv(ORACLES, [ORACLES, *sys.argv])
    print(f"{tests.name} did not run: it needs scripts/setup.sh oracles")
    sys.exit(INCOMPLETE)

result = unittest.TextTestRunner().run(unittest.defaultTestLoader.discover(str(tests.parent), tests.name))
if not result.wasSuccessful() or not (result.testsRun or result.skipped):
    sys.exit(1)
sys.exit(INCOMPLETE if result.skipped or result.expectedFailures else 0)
