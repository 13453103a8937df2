"""`crosswave-bench check`."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

from tool_test import ToolTest

# One of each set of instances.
CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx908", "gfx1030", "sm_80", "sm_120", "sm_90a"]


class Check(ToolTest):
    def setUp(self):
        super().setUp()
        self.report = self.folder / "report.json"
        self.info = json.loads(self.bench("info", "--json").stdout)

    def test_its_problems_reach_every_instance(self):
        built = self.info["built_for"].split(",")
        for chip in [chip for chip in CHIPS if chip in built] if self.info["backend"] == "emu" else [""]:
            lines = self.bench("check", "--list", CROSSWAVE_EMU_ARCH=chip).stdout.splitlines()
            missing = [line for line in lines if not line.startswith("crosswave-bench run ")]
            assert [line for line in missing if not line.endswith((" cusparse", " hipsparse"))] == [], chip

    def test_the_report_describes_the_machine_and_counts_the_checks(self):
        problems = self.write("problems.txt", b"gemm m=40 n=48 k=256\n")
        commands = self.bench("check", "--problems", problems, "--list").stdout.splitlines()
        commands = [command for command in commands if not command.startswith("#")]
        done = self.bench("check", "--problems", problems, "--out", self.report)
        report = json.loads(self.report.read_text())
        assert "[1/1] gemm m=40 n=48 k=256" in done.stderr
        assert (report["checks"], report["failures"]) == (len(commands), [])
        assert len(report["not_reached"]) == report["instances"] - len(commands)
        assert all(report[key] == self.info[key] for key in ("version", "backend", "architecture", "device"))
        assert report["kernel_compiler"].strip()
        assert "verified" in self.bench(*shlex.split(commands[-1])[1:]).stdout

    def test_it_goes_on_after_a_check_has_ended_the_process(self):
        problems = self.write("problems.txt", b"gemm m=1024 n=1024 k=512\ngemm m=8 n=8 k=8\n")
        command = [os.environ["CROSSWAVE_BENCH"], "check", "--problems", problems, "--out", self.report]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as check:
            assert "[1/2]" in check.stderr.readline()
            for child in Path(f"/proc/{check.pid}/task/{check.pid}/children").read_text().split():
                os.kill(int(child), signal.SIGKILL)
            output, progress = check.communicate()
        assert check.returncode == 1
        assert "[2/2]" in progress
        (failure,) = json.loads(self.report.read_text())["failures"]
        assert failure["command"].startswith("crosswave-bench run gemm m=1024 n=1024 k=512 ")
        assert "Killed" in failure["fault"]
        assert failure["command"] in output

    def test_bad_input_is_refused_and_keeps_an_earlier_report(self):
        self.report.write_text("earlier")
        problems = self.write("problems.txt", b"gemm m=8 $(x)'=1\n")
        error = self.bench("check", "--problems", problems, "--out", self.report, status=2).stderr
        assert "gemm m=8 '$(x)'\\''=1' --verify" in error
        assert "no operation 'gem'" in self.bench("check", "gem", "--out", self.report, status=2).stderr
        assert "cannot write" in self.bench("check", "--out", self.folder / "none/report.json", status=2).stderr
        assert self.report.read_text() == "earlier"
